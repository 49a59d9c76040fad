"""What the exporters share: the picture, and the folder that compare.py reads.

A case is a folder with model.onnx, any side files, picture.png and expected.json.
"""

import json
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Detection = dict[str, Any]

IMAGENET_MEAN = np.array([123.675, 116.28, 103.53])
IMAGENET_STD = np.array([58.395, 57.12, 57.375])


def picture(width: int = 300, height: int = 200, seed: int = 0) -> Array:
    """RGB ellipses on a colour field, with edges sharp enough to tell resize filters apart."""
    random = np.random.default_rng(seed)
    coarse = random.integers(0, 256, (4, 6, 3), dtype=np.uint8)
    pixels = cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    for _ in range(40):
        centre = (int(random.integers(width)), int(random.integers(height)))
        radii = (int(random.integers(4, width // 7)), int(random.integers(4, height // 7)))
        color = random.integers(0, 256, 3).tolist()
        cv2.ellipse(pixels, centre, radii, random.uniform(0, 180), 0, 360, color, -1)
    return np.asarray(cv2.GaussianBlur(pixels, (0, 0), 1.0))


def planar(pixels: Array) -> Array:
    """[H, W, C] to a batch of one, [1, C, H, W]."""
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32)


def detections(boxes: Any, scores: Any, classes: Any) -> list[Detection]:
    return [
        {"box": [float(v) for v in box], "score": float(score), "class_id": int(class_id)}
        for box, score, class_id in zip(boxes, scores, classes, strict=True)
    ]


def run_lengths(mask: Array) -> dict[str, list[int]]:
    """COCO's uncompressed code: down the columns, starting with a run of zeros."""
    pixels = np.concatenate([[0], mask.T.ravel() > 0, [2]])
    ends = np.flatnonzero(np.diff(pixels))
    return {"size": list(mask.shape), "counts": np.diff(ends, prepend=0).tolist()}


def write_case(
    folder: Path, pixels: Array, family: str, found: list[Detection], flags: Sequence[str] = ()
) -> None:
    """`found` is in pixels of the picture, and holds everything down to its own lowest score."""
    cv2.imwrite(str(folder / "picture.png"), pixels[..., ::-1])
    found = sorted(found, key=lambda detection: -detection["score"])
    if not found:
        raise RuntimeError(f"{folder.name}: the oracle found nothing, so there is nothing to check")
    record = {"family": family, "flags": list(flags), "detections": found}
    (folder / "expected.json").write_text(json.dumps(record))
    print(f"{folder.name}: {len(found)} from {found[0]['score']:.3f} to {found[-1]['score']:.3f}")


def main(makers: Mapping[str, Callable[[Path], None]]) -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(makers):
        sys.exit(f"usage: {sys.argv[0]} FOLDER [{' '.join(makers)}]")
    for name in sys.argv[2:] or makers:
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        makers[name](folder)
