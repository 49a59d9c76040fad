#!/usr/bin/env python3
"""The transformer and hybrid networks that the benchmarks time, with seeded weights.

As a program, it writes their ONNX exports to a folder. It needs torch, torchvision, onnx and
Transformers 5.
"""

import argparse
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
import torchvision
import transformers


class TensorOutputs(torch.nn.Module):  # type: ignore[misc]
    """Gives some outputs of a Transformers model as a tuple."""

    def __init__(self, model: torch.nn.Module, names: tuple[str, ...]) -> None:
        super().__init__()
        self.model = model
        self.names = names

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.model(pixel_values=images)
        return tuple(outputs[name] for name in self.names)


def tokens_of(backbone: torch.nn.Module) -> torch.nn.Module:
    return TensorOutputs(backbone, ("last_hidden_state",))


def dinov2_small(side: int) -> torch.nn.Module:
    config = transformers.Dinov2Config(image_size=side, hidden_size=384, num_attention_heads=6)
    return tokens_of(transformers.Dinov2Model(config))


def vit_base(side: int) -> torch.nn.Module:
    config = transformers.ViTConfig(image_size=side)
    return tokens_of(transformers.ViTModel(config, add_pooling_layer=False))


def owl_vit_backbone(side: int) -> torch.nn.Module:
    config = transformers.OwlViTVisionConfig(image_size=side, patch_size=16)
    return tokens_of(transformers.OwlViTVisionModel(config))


def rf_detr(side: int) -> torch.nn.Module:
    backbone = transformers.RfDetrDinov2Config(
        image_size=side,
        patch_size=14,
        hidden_size=384,
        num_attention_heads=6,
        num_windows=4,
        out_indices=[2, 5, 8, 11],
    )
    config = transformers.RfDetrConfig(num_labels=91, backbone_config=backbone)
    return TensorOutputs(transformers.RfDetrForObjectDetection(config), ("logits", "pred_boxes"))


@dataclass(frozen=True)
class Network:
    side: int  # Of the square input.
    build: Callable[[int], torch.nn.Module]


NETWORKS = {
    "rf-detr": Network(560, rf_detr),
    "vit-s14": Network(518, dinov2_small),
    "vit-b16": Network(640, vit_base),
    "clip-b16": Network(768, owl_vit_backbone),
    "swin-t": Network(672, lambda _: torchvision.models.swin_t().features),
    "convnext-t": Network(640, lambda _: torchvision.models.convnext_tiny().features),
}


def make_module(name: str) -> torch.nn.Module:
    """It takes [batch, 3, side, side], and has the same weights each time."""
    torch.manual_seed(0)
    return NETWORKS[name].build(NETWORKS[name].side).eval()


def export_onnx(name: str, module: torch.nn.Module, path: Path) -> None:
    """At batch 1, from a module on the CPU."""
    side = NETWORKS[name].side
    # When RF-DETR knows that it is traced, it resizes its positions in a way that ONNX lacks.
    is_tracing = (lambda: False) if name == "rf-detr" else torch.jit.is_tracing
    with torch.no_grad(), mock.patch("torch.jit.is_tracing", is_tracing):
        torch.onnx.export(
            module,
            (torch.rand(1, 3, side, side),),
            path,
            input_names=["images"],
            opset_version=17,
            dynamo=False,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", help=f"default: {' '.join(NETWORKS)}")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NETWORKS):
        parser.error(f"unknown networks: {', '.join(sorted(unknown))}")
    options.folder.mkdir(parents=True, exist_ok=True)
    for name in options.names or NETWORKS:
        export_onnx(name, make_module(name), options.folder / f"{name}.onnx")


if __name__ == "__main__":
    main()
