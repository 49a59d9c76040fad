"""What the exporters share: the picture, and the folder that compare.py reads.

A case is a folder with model.onnx, any side files, picture.png and expected.json.
"""

import json
import sys
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Array = NDArray[Any]
Detection = dict[str, Any]

IMAGENET_MEAN = np.array([123.675, 116.28, 103.53])
IMAGENET_STD = np.array([58.395, 57.12, 57.375])


def picture(width: int = 301, height: int = 187) -> Array:
    """RGB ellipses on a colour field, with edges sharp enough to tell resize filters apart.

    The sides are odd and share no factor, so that every rule of rounding and padding matters.
    """
    random = np.random.RandomState(0)  # Its numbers are the same in every version of NumPy.
    y, x = np.mgrid[:height, :width]
    pixels = 128 + 100 * np.sin(x[..., None] / [31, -47, 59] + y[..., None] / [43, 29, -37])
    for _ in range(40):
        dx, dy = x - random.randint(width), y - random.randint(height)
        a, b = random.randint(4, width // 7), random.randint(4, height // 7)
        turn = random.uniform(0, np.pi)
        along, across = dx * np.cos(turn) + dy * np.sin(turn), dy * np.cos(turn) - dx * np.sin(turn)
        inside = np.clip((1 - np.hypot(along / a, across / b)) * min(a, b) / 3, 0, 1)[..., None]
        pixels += inside * (random.randint(0, 256, 3) - pixels)
    return np.asarray(pixels.round(), dtype=np.uint8)


def planar(pixels: Array) -> Array:
    """[H, W, C] to a batch of one, [1, C, H, W]."""
    return np.ascontiguousarray(pixels.transpose(2, 0, 1)[None], dtype=np.float32)


def rounded(values: Any) -> Any:
    return np.asarray(values, dtype=np.float64).round(4).tolist()


def detections(boxes: Any, scores: Any, classes: Any) -> list[Detection]:
    return [
        {"box": rounded(box), "score": rounded(score), "class_id": int(class_id)}
        for box, score, class_id in zip(boxes, scores, classes, strict=True)
    ]


def run_lengths(mask: Array) -> dict[str, list[int]]:
    """COCO's uncompressed code: down the columns, starting with a run of zeros."""
    pixels = np.concatenate([[0], mask.T.ravel() > 0, [2]])
    ends = np.flatnonzero(np.diff(pixels))
    return {"size": list(mask.shape), "counts": np.diff(ends, prepend=0).tolist()}


def pattern(count: int, random: np.random.RandomState) -> Array:
    """Weights that compress to almost nothing: a short run of small integers, repeated.

    The run's length is a prime, so that the rows of a layer still differ from one another.
    """
    run = random.permutation(np.resize(np.float32([-2, -1, 1, 2]), 251))
    return np.resize(run, count)


def aim(shift: Callable[[float], None], count: Callable[[], int], wanted: int = 25) -> None:
    """Moves the class scores by `shift` until about `wanted` detections pass the threshold."""
    step, last = 1.0, 0
    for _ in range(30):
        found = count()
        if abs(found - wanted) <= wanted // 5:
            return
        direction = 1 if found < wanted else -1
        step /= 2 if direction == -last else 1
        shift(direction * step)
        last = direction
    raise RuntimeError(f"no shift of the scores gives about {wanted} detections")


def write_case(
    folder: Path,
    pixels: Array,
    family: str,
    found: list[Detection],
    threshold: float,
    flags: Sequence[str] = (),
) -> None:
    """`found` is in pixels of the picture, and holds everything above the score `threshold`."""
    Image.fromarray(pixels).save(folder / "picture.png")
    found = sorted(found, key=lambda detection: -detection["score"])
    if not found:
        raise RuntimeError(f"{folder.name}: the oracle found nothing, so there is nothing to check")
    record = {"family": family, "threshold": threshold, "flags": list(flags), "detections": found}
    (folder / "expected.json").write_text(json.dumps(record))
    print(f"{folder.name}: {len(found)} from {found[0]['score']:.3f} to {found[-1]['score']:.3f}")


def main(makers: Mapping[str, Callable[[Path], None]]) -> None:
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= set(makers):
        sys.exit(f"usage: {sys.argv[0]} FOLDER [{' '.join(makers)}]")
    failed = []
    for name in sys.argv[2:] or makers:
        folder = Path(sys.argv[1]) / name
        folder.mkdir(parents=True, exist_ok=True)
        try:
            makers[name](folder)
        except Exception:  # Exports are slow, so one failure does not stop the others.
            traceback.print_exc()
            failed.append(name)
    if failed:
        sys.exit(f"failed: {' '.join(failed)}")
