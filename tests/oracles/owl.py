"""Compares `besra detect` with Transformers on a trained OWL-ViT or OWLv2, photo to boxes.

    python tests/oracles/owl.py [--model OWNER/NAME] [--prompt TEXT]... [--as-owlv2] PHOTO...

Every detection needs a partner within a pixel and 0.01. It needs a release build, torch,
torchvision and transformers, and scipy for OWLv2 under version 4.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from PIL import Image, ImageOps

THRESHOLD = 0.1
SCORE_TOLERANCE = 0.01
PIXEL_TOLERANCE = 1.0


def save_as_owlv2(model: Any, processor: Any, folder: str) -> None:
    """OWLv2 differs only by a head that detection does not use, and by its pre-processing."""
    towers = {key: getattr(model.config, key).to_dict() for key in ("text_config", "vision_config")}
    for tower in towers.values():
        del tower["model_type"]
    second = hf.Owlv2ForObjectDetection(
        hf.Owlv2Config(**towers, projection_dim=model.config.projection_dim)
    )
    weights = {key.replace("owlvit.", "owlv2."): value for key, value in model.state_dict().items()}
    second.load_state_dict(second.state_dict() | weights)
    second.save_pretrained(folder)
    images = hf.Owlv2ImageProcessor(size=processor.image_processor.size)
    hf.Owlv2Processor(images, processor.tokenizer).save_pretrained(folder)


def load(source: str) -> tuple[Any, Any]:
    model = hf.AutoModelForZeroShotObjectDetection.from_pretrained(source)
    return model.eval(), hf.AutoProcessor.from_pretrained(source)


def compare(model: Any, processor: Any, prompts: list[str], photo: str, ours: list[Any]) -> bool:
    image = ImageOps.exif_transpose(Image.open(photo)).convert("RGB")
    outputs = model(**processor(text=[prompts], images=image, return_tensors="pt"))
    # Also those just below the threshold, which may be partners of ours just above it.
    theirs = processor.post_process_grounded_object_detection(
        outputs, THRESHOLD - SCORE_TOLERANCE, target_sizes=[image.size[::-1]]
    )[0]
    boxes = theirs["boxes"].clamp(min=0).minimum(torch.tensor(image.size * 2))
    free = torch.ones(len(boxes), dtype=torch.bool)
    pixels, score = 0.0, 0.0
    for found in ours:
        gaps = (boxes - torch.tensor(found["box"])).abs().amax(1)
        gaps[~free | (theirs["labels"] != found["class_id"])] = torch.inf
        if len(gaps) == 0:
            pixels = torch.inf
            break
        partner = gaps.argmin()
        free[partner] = False
        pixels = max(pixels, float(gaps[partner]))
        score = max(score, abs(float(theirs["scores"][partner]) - found["score"]))
    missing = int((theirs["scores"][free] > THRESHOLD + SCORE_TOLERANCE).sum())
    print(f"{photo}: {len(ours)} within {pixels:.3f} pixels and {score:.5f}, {missing} missing")
    return pixels <= PIXEL_TOLERANCE and score <= SCORE_TOLERANCE and missing == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", nargs="+")
    parser.add_argument("--model", default="google/owlvit-base-patch32")
    parser.add_argument("--prompt", action="append")
    parser.add_argument("--as-owlv2", action="store_true", help="put OWL-ViT's weights in an OWLv2")
    parser.add_argument("--besra", default=Path(__file__).parents[2] / "build/release/bin/besra")
    options = parser.parse_args()
    prompts = options.prompt or ["a dog", "a bicycle"]
    torch.set_grad_enabled(False)
    model, processor = load(options.model)
    source = options.model if Path(options.model).is_dir() else f"hf:{options.model}"
    with tempfile.TemporaryDirectory() as folder:
        if options.as_owlv2:
            save_as_owlv2(model, processor, folder)
            source, (model, processor) = folder, load(folder)
        command = [options.besra, "detect", source, *options.photos, "--format", "jsonl"]
        printed = subprocess.check_output(command + [f"--prompt={prompt}" for prompt in prompts])
        found = [json.loads(line)["detections"] for line in printed.splitlines()]
        pairs = zip(options.photos, found, strict=True)
        agreed = [compare(model, processor, prompts, *pair) for pair in pairs]
    return int(not (all(agreed) and any(found)))


if __name__ == "__main__":
    sys.exit(main())
