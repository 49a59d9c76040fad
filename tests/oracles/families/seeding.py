"""Makes an untrained PyTorch model respond to its input, as a trained one does."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import cases
import numpy as np
import torch
from torch import Tensor, nn


def calibrate(
    model: nn.Module,
    run: Callable[[], Any],
    heads: Mapping[nn.Module, tuple[float, float]],
    keep: Sequence[nn.Module] = (),
    smooth: Sequence[nn.Module] = (),
    compressible: bool = True,
) -> None:
    """Scales each layer, in the order that `run` reaches them, to a steady spread of outputs.

    `heads` gives the last layers a mean and a standard deviation of their own. The layers in
    `keep` have fixed weights. The filters in `smooth` only blur, so that masks are not mere noise.
    """
    done = {layer for module in keep for layer in module.modules()}
    blurring = {layer for module in smooth for layer in module.modules()}
    random = np.random.RandomState(0)

    def fill(weights: Tensor, spread: float = 1.0) -> None:
        count = weights.numel()
        values = cases.pattern(count, random) if compressible else random.randn(count)
        weights.copy_(torch.from_numpy(values).view(weights.shape) * spread)

    def rescale(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        if layer in done:
            return None
        done.add(layer)
        mean, spread = heads.get(layer, (0.0, 0.7))
        fill(layer.weight)
        if layer in blurring:
            layer.weight.copy_(layer.weight[..., :1, :1].clone())
        if layer.bias is not None:
            layer.bias.zero_()
        output = layer.forward(*inputs)
        channels = output if isinstance(layer, nn.Linear) else output.movedim(1, -1)
        channels = channels.reshape(-1, channels.shape[-1])
        # Centring every layer would make the network chaotic, and any comparison meaningless.
        # Nor would anything be left of a map with one cell.
        centred = layer in heads and len(channels) > 1
        centre = channels.mean(0) if centred else torch.zeros(channels.shape[-1])
        gain = spread / (channels - centre).square().mean().sqrt().clamp(min=1e-6)
        layer.weight *= gain
        if layer.bias is not None:
            layer.bias += mean - gain * centre
        rescaled: Tensor = layer.forward(*inputs)
        return rescaled

    kinds = (nn.Conv2d, nn.ConvTranspose2d, nn.Linear)
    layers = [m for m in model.modules() if isinstance(m, kinds)]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    model.eval()
    with torch.no_grad():
        for weights in model.parameters():  # Also those of embeddings and attention.
            if weights.dim() > 1 and weights.numel() > 256:
                fill(weights, 0.6 * float(weights.std()))
        run()
    for hook in hooks:
        hook.remove()
    model.requires_grad_(False)


def aim(
    layers: Collection[Any],
    count: Callable[[], int],
    wanted: int = 25,
    background: int | slice | None = None,
) -> None:
    """Shifts the biases of the class layers until about `wanted` detections are found.

    Scores from a softmax move against their `background` class.
    """

    def shift(by: float) -> None:
        for layer in set(layers):
            layer.bias += by
            if background is not None:
                layer.bias[background] -= by

    cases.aim(shift, count, wanted)
