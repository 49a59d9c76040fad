"""torchvision's Faster and Mask R-CNN (ResNet-50 FPN) at 800x1088, seeded to find about 50 objects.

They are too large to store, and are for benchmarks and for checks at full size. Beside each export
is weights.pt, the state of torchvision's own module. Needs torch, torchvision and onnx.
"""

import math
from functools import partial
from pathlib import Path
from typing import Any

import cases
import numpy as np
import torch
from export_torchvision import aim_r_cnn, as_tensor, results, seed_r_cnn
from PIL import Image
from torchvision.models import detection
from torchvision.ops.poolers import LevelMapper

PHOTO = Path(__file__).parents[3] / "docs" / "coffee.jpg"
WIDTH, HEIGHT = 1088, 800


def spread_over_levels(model: Any, image: torch.Tensor) -> None:
    """Strengthens the coarse levels: the finest has the most anchors, and would give every box."""
    # Twice the anchors' size, so that a proposal is pooled from the level that made it.
    model.rpn.head.bbox_pred.bias.view(-1, 4)[:, 2:] += math.log(2)
    images, _ = model.transform(image)
    features = model.backbone(images.tensors)
    masks, model.roi_heads.mask_head = model.roi_heads.mask_head, None  # To save their time.

    def run() -> None:
        model.roi_heads(features, model.rpn(images, features)[0], images.image_sizes)

    for _ in range(20):
        counts = LevelMapper(2, 5)([aim_r_cnn(model, run, wanted=50)]).bincount(minlength=4)
        print("boxes on each level of the pyramid:", counts.tolist())
        if counts.min() >= 4:
            model.roi_heads.mask_head = masks
            return
        gains = (15 / (counts + 3)) ** 0.07
        for layer, gain in zip(model.backbone.fpn.layer_blocks, gains, strict=True):
            layer[0].weight *= gain
        for level, gain in zip(features.values(), [*gains, gains[-1]], strict=True):
            level *= gain
    raise RuntimeError("some level of the pyramid gives too few boxes")


def export(folder: Path, make: Any) -> None:
    pixels = np.array(Image.open(PHOTO).convert("RGB").resize((WIDTH, HEIGHT)))
    image = as_tensor(pixels)
    torch.manual_seed(0)
    model = make(weights=None, weights_backbone=None)
    seed_r_cnn(model, image, compressible=False)
    spread_over_levels(model, image)
    torch.save(model.state_dict(), folder / "weights.pt")
    found = results(model, image)
    cases.write_case(folder, pixels, "torchvision", found, model.roi_heads.score_thresh)
    path = str(folder / "model.onnx")
    torch.onnx.export(model, (image,), path, input_names=["images"], dynamo=False)


if __name__ == "__main__":
    cases.main(
        {
            "faster-r-cnn": partial(export, make=detection.fasterrcnn_resnet50_fpn),
            "mask-r-cnn": partial(export, make=detection.maskrcnn_resnet50_fpn),
        }
    )
