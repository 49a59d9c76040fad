"""Makes an untrained PyTorch model respond to its input, as a trained one does."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn


def calibrate(
    model: nn.Module,
    run: Callable[[], Any],
    heads: Mapping[nn.Module, tuple[float, float]],
    keep: Sequence[nn.Module] = (),
) -> None:
    """Scales each layer, in the order that `run` reaches them, to a steady spread of outputs.

    `heads` gives the last layers a mean and a standard deviation of their own. The layers in
    `keep` have fixed weights.
    """
    done = {layer for module in keep for layer in module.modules()}

    def rescale(layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor | None:
        if layer in done:
            return None
        done.add(layer)
        mean, spread = heads.get(layer, (0.0, 0.7))
        nn.init.normal_(layer.weight)
        if layer.bias is not None:
            layer.bias.zero_()
        output = layer.forward(*inputs)
        channels = output.movedim(1, -1) if isinstance(layer, nn.Conv2d) else output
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

    layers = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Linear)]
    hooks = [layer.register_forward_hook(rescale) for layer in layers]
    torch.manual_seed(0)
    model.eval()
    with torch.no_grad():
        run()
    for hook in hooks:
        hook.remove()
    model.requires_grad_(False)
