"""Compares trained models from the hub with Transformers: the bare network, and photo to boxes.

    python tests/oracles/detr.py [--model OWNER/NAME] PHOTO...
    python tests/oracles/detr.py --model microsoft/table-transformer-detection

Without a photo it draws a page with a table. It needs torch, transformers and timm.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont, ImageOps
from transformers import AutoConfig, AutoImageProcessor, AutoModelForObjectDetection

# In pixels and in score. Besra resizes as Pillow does; torchvision rounds differently.
PILLOW_GAPS = 0.5, 0.002
TORCHVISION_GAPS = 1.0, 0.01


def uses_pillow(processor: Any) -> bool:
    return not any("Torchvision" in base.__name__ for base in type(processor).__mro__)


def draw_page(path: Path) -> Path:
    page = Image.new("RGB", (850, 1100), "white")
    pen = ImageDraw.Draw(page)
    font = ImageFont.load_default(15)
    line = (
        "The yield of each field is given in the table, in tonnes for each of the last four years."
    )
    for top in [*range(90, 300, 24), *range(720, 1000, 24)]:
        pen.text((110, top), line, "black", font)
    for row, top in enumerate(range(360, 660, 30)):
        cells = [f"{(row * 37 + column * 91) % 500 / 7:.2f}" for column in range(4)]
        cells = [f"Field {row}", *cells] if row else ["Name", "2021", "2022", "2023", "2024"]
        for left, cell in zip(range(110, 740, 126), cells, strict=True):
            pen.rectangle((left, top, left + 126, top + 30), outline="black")
            pen.text((left + 10, top + 6), cell, "black", font)
    page.save(path)
    return path


def network_error(besra: str, source: str, pixels: torch.Tensor, theirs: Any, work: Path) -> float:
    """The larger of the two outputs' relative L2 errors."""
    np.save(work / "x.npy", np.ascontiguousarray(pixels))
    subprocess.check_output([besra, "run", source, "--input", work / "x.npy", "--output-dir", work])
    return max(
        float(np.linalg.norm(np.load(work / f"{index}.npy") - output) / np.linalg.norm(output))
        for index, output in enumerate((theirs.logits.numpy(), theirs.pred_boxes.numpy()))
    )


def check(besra: str, source: str, model: Any, processor: Any, path: Path, work: Path) -> bool:
    photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    pixels = processor(photo, return_tensors="pt").pixel_values
    outputs = model(pixels)
    error = network_error(besra, source, pixels, outputs, work)
    theirs = processor.post_process_object_detection(outputs, 0.5, [photo.size[::-1]])[0]
    order = theirs["scores"].argsort(descending=True)
    line = subprocess.check_output([besra, "detect", source, path, "--format", "jsonl"])
    ours = json.loads(line)["detections"]
    if not ours or [found["class_id"] for found in ours] != theirs["labels"][order].tolist():
        print(f"{path.name}: the classes differ, or nothing was found")
        return False
    boxes = theirs["boxes"][order].numpy().clip(0, photo.size * 2)
    box_gap = np.abs(boxes - [found["box"] for found in ours]).max()
    score_gap = np.abs(theirs["scores"][order].numpy() - [found["score"] for found in ours]).max()
    print(
        f"{path.name}: outputs within {error:.1e}; {len(ours)} objects, "
        f"boxes within {box_gap:.3f} px, scores within {score_gap:.5f}"
    )
    most_pixels, most_score = PILLOW_GAPS if uses_pillow(processor) else TORCHVISION_GAPS
    return bool(error < 1e-3 and box_gap < most_pixels and score_gap < most_score)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="facebook/detr-resnet-50")
    parser.add_argument("--besra", default="build/release/bin/besra")
    parser.add_argument("photos", type=Path, nargs="*")
    options = parser.parse_args()
    torch.set_grad_enabled(False)
    config = AutoConfig.from_pretrained(options.model)
    config.use_pretrained_backbone = False  # Version 4 would download timm's weights too.
    model = AutoModelForObjectDetection.from_pretrained(options.model, config=config)
    processors = [AutoImageProcessor.from_pretrained(options.model)]
    if not uses_pillow(processors[0]):
        processors.append(AutoImageProcessor.from_pretrained(options.model, backend="pil"))
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        passed = [
            check(options.besra, f"hf:{options.model}", model, processor, path, work)
            for path in options.photos or [draw_page(work / "page.png")]
            for processor in processors
        ]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
