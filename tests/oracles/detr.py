"""Compares Besra's native DETR with transformers: the bare network, and photo to boxes.

    python tests/oracles/detr.py [--model OWNER/NAME] PHOTO...

It needs a release build, torch, transformers and timm. It also checks, with small random models,
the backbones that the trained one does not use.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps
from transformers import DetrConfig, DetrForObjectDetection, DetrImageProcessor, ResNetConfig

BESRA = Path(__file__).parents[2] / "build/release/bin/besra"
VARIANTS = {
    "dilated resnet50": {"dilation": True},
    "resnet18": {"backbone": "resnet18"},
    "transformers' basic ResNet": {
        "use_timm_backbone": False,
        "backbone": None,
        "backbone_config": ResNetConfig(
            layer_type="basic", depths=[1, 2], hidden_sizes=[32, 48], out_features=["stage2"]
        ),
    },
}


def besra(*arguments):
    return subprocess.run([BESRA, *arguments], stdout=subprocess.PIPE, check=True).stdout


def network_error(source, pixels, theirs):
    """The larger of the two outputs' relative L2 errors."""
    with tempfile.TemporaryDirectory() as folder:
        np.save(f"{folder}/x.npy", np.ascontiguousarray(pixels))
        besra("run", source, "--input", f"{folder}/x.npy", "--output-dir", folder)
        return max(
            np.linalg.norm(np.load(f"{folder}/{index}.npy") - output) / np.linalg.norm(output)
            for index, output in enumerate((theirs.logits.numpy(), theirs.pred_boxes.numpy()))
        )


def check_variant(name, settings):
    torch.manual_seed(1)
    config = DetrConfig(
        use_pretrained_backbone=False, encoder_layers=1, decoder_layers=1, d_model=32, **settings
    )
    model = DetrForObjectDetection(config).eval()
    for weight in model.parameters():  # The usual start would hide most layers from the outputs.
        if weight.dim() > 1:
            torch.nn.init.kaiming_normal_(weight, nonlinearity="linear")
    for buffer_name, buffer in model.named_buffers():
        if buffer_name.endswith("weight"):
            buffer.uniform_(0.8, 1.2)
    pixels = torch.randn(1, 3, 97, 130)
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        error = network_error(folder, pixels, model(pixels))
    print(f"{name}: outputs within {error:.1e}")
    return error < 1e-4


def check_photo(name, model, processor, path):
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = processor(photo, return_tensors="pt").pixel_values
    outputs = model(pixels)
    error = network_error(f"hf:{name}", pixels, outputs)
    theirs = processor.post_process_object_detection(outputs, 0.5, [photo.size[::-1]])[0]
    order = theirs["scores"].argsort(descending=True)
    line = besra("detect", f"hf:{name}", path, "--score", "0.5", "--format", "jsonl")
    ours = json.loads(line)["detections"]
    if [found["class_id"] for found in ours] != theirs["labels"][order].tolist():
        print(f"{path}: the classes differ")
        return False
    boxes = theirs["boxes"][order].numpy().clip(0, photo.size * 2)
    box_gap = np.abs(boxes - np.reshape([found["box"] for found in ours], (-1, 4))).max(initial=0)
    scores = theirs["scores"][order].numpy()
    score_gap = np.abs(scores - [found["score"] for found in ours]).max(initial=0)
    print(
        f"{path}: outputs within {error:.1e}; {len(ours)} objects, "
        f"boxes within {box_gap:.3f} px, scores within {score_gap:.5f}"
    )
    return error < 1e-3 and box_gap < 0.5 and score_gap < 0.002


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("photos", nargs="+")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    passed = [check_variant(name, settings) for name, settings in VARIANTS.items()]
    model = DetrForObjectDetection.from_pretrained(options.model, use_pretrained_backbone=False)
    processor = DetrImageProcessor.from_pretrained(options.model)
    passed += [check_photo(options.model, model, processor, path) for path in options.photos]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
