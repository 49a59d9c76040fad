"""Compares Besra with its reference back end and with OpenCV 4's Darknet reader.

Each cfg gets seeded weights. The convolution before each head is compared, and then the boxes.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float32]
Section = tuple[str, dict[str, str]]

ROOT = Path(__file__).resolve().parents[2]
TENSOR_TOLERANCE = 1e-3  # Relative, in the L2 norm.
BOX_TOLERANCE = 0.1  # Pixels.
SCORE_TOLERANCE = 1e-3


def read_layers(cfg: str) -> list[Section]:
    sections: list[Section] = []
    for line in cfg.splitlines():
        text = re.sub(r"\s|#.*", "", line)
        if text.startswith("["):
            sections.append((text[1:-1], {}))
        elif text:
            key, value = text.split("=", 1)
            sections[-1][1].setdefault(key, value)
    return sections[1:]


def seeded_weights(layers: list[Section], rng: np.random.Generator) -> list[Array]:
    """The arrays of a .weights file, sized without Besra's help."""

    def uniform(count: int, middle: float, spread: float) -> Array:
        return (middle + spread * (2 * rng.random(count, np.float32) - 1)).astype(np.float32)

    arrays: list[Array] = []
    channels: list[int] = []
    for index, (kind, keys) in enumerate(layers):
        count = channels[-1] if channels else 3
        following = layers[index + 1][0] if index + 1 < len(layers) else ""
        if kind == "convolutional":
            inputs = count // int(keys.get("groups", 1)) * int(keys["size"]) ** 2
            count = int(keys["filters"])
            arrays.append(uniform(count, 0, 0.2))
            if keys.get("batch_normalize") == "1":
                arrays += [uniform(count, middle, 0.2) for middle in (1, 0, 1)]
            # These gains keep activations near 1 at any depth.
            gain = 0.5 if following == "shortcut" else 3 if keys["activation"] == "linear" else 6
            arrays.append(uniform(count * inputs, 0, (gain / inputs) ** 0.5))
        elif kind.startswith("implicit"):
            count = int(keys["filters"])
            arrays.append(uniform(count, kind == "implicit_mul", 0.2))
        elif kind == "route":
            count = sum(channels[int(layer)] for layer in keys["layers"].split(","))
            count //= int(keys.get("groups", 1))
        elif kind == "reorg":
            count *= int(keys.get("stride", 2)) ** 2
        channels.append(count)
    return arrays


def relative_error(actual: list[Array], expected: list[Array]) -> float:
    pairs = zip(actual, expected, strict=True)
    return float(np.max([np.linalg.norm(a - e) / np.linalg.norm(e) for a, e in pairs]))


class Case:
    """One cfg, its weights and a picture, in a folder."""

    def __init__(self, besra: Path, source: Path, size: list[int], folder: Path) -> None:
        self.besra, self.size, self.folder = besra, size, folder
        text = source.read_text()
        for key, side in zip(("width", "height"), size, strict=True):
            text = re.sub(rf"(?m)^{key} *=.*", f"{key}={side}", text)
        self.text, self.layers = text, read_layers(text)
        self.cfg, self.weights = folder / "model.cfg", folder / "model.weights"
        self.cfg.write_text(text)
        rng = np.random.default_rng(1)
        with self.weights.open("wb") as file:
            np.array([0, 2, 5, 0, 0], np.int32).tofile(file)
            for array in seeded_weights(self.layers, rng):
                array.tofile(file)
        picture = rng.integers(0, 256, (size[1], size[0], 3), np.uint8)
        cv2.imwrite(str(folder / "picture.png"), picture)
        self.input = cv2.dnn.blobFromImage(picture, 1 / 255, swapRB=True)

    def call(self, command: str, *flags: str | Path) -> str:
        words = [self.besra, command, self.cfg, *flags]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    def tensors(self, blob: Array, *flags: str) -> list[Array]:
        np.save(self.folder / "input.npy", blob)
        self.call("run", "--input", self.folder / "input.npy", "--output-dir", self.folder, *flags)
        return [np.load(path) for path in sorted(self.folder.glob("[0-9].npy"))]

    def opencv(self) -> tuple[list[Array], Array]:
        """The inputs of the heads, and their rows of centre, size, objectness and class scores."""
        # OpenCV's heads apply a threshold of their own unless told not to.
        text = re.sub(r"(?m)^thresh *=.*", "", self.text)
        text = re.sub(r"(?m)^\[(yolo|region)\]", r"\g<0>\nthresh=0", text)
        (self.folder / "opencv.txt").write_text(text)
        net = cv2.dnn.readNetFromDarknet(str(self.folder / "opencv.txt"), str(self.weights))
        names, heads = net.getLayerNames(), net.getUnconnectedOutLayersNames()
        before = [names[names.index(head) - 2] for head in heads]  # A permutation lies between.
        net.setInput(self.input)
        outputs = net.forward([*before, *heads])
        return list(outputs[: len(heads)]), np.concatenate(outputs[len(heads) :])

    def box_errors(self, rows: Array) -> tuple[float, float]:
        """How far Besra's 100 best boxes and their scores are from OpenCV's."""
        flags = ["--format=jsonl", "--nms=none", "--score=0", "--max-detections=100"]
        found = json.loads(self.call("detect", self.folder / "picture.png", *flags))["detections"]
        corners = np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2])
        corners = corners.clip(0, 1) * np.tile(self.size, 2)
        errors = []
        for item in found:
            box = np.abs(corners - item["box"]).max(axis=1)
            scores = rows[:, 5 + item["class_id"]]
            # OpenCV's [region] always applies NMS, which sets a dropped box's score to 0.
            dropped = (scores == 0) & (self.layers[-1][0] == "region") & (item is not found[0])
            score = np.where(dropped, 0, np.abs(scores - item["score"]))
            nearest = np.argmin(box / BOX_TOLERANCE + score / SCORE_TOLERANCE)
            errors.append((box[nearest], score[nearest]))
        worst = np.max(errors, axis=0)
        return float(worst[0]), float(worst[1])


def check(case: Case) -> tuple[bool, str]:
    tuned = case.tensors(case.input)
    error = relative_error(tuned, case.tensors(case.input, "--backend", "reference"))
    # Agreement means nothing unless the input reaches the outputs.
    reach = relative_error(case.tensors(1 - case.input), tuned)
    passed = error < TENSOR_TOLERANCE and reach > 100 * error
    report = f"reference {error:.1e} (another input {reach:.1e}); "
    try:
        tensors, rows = case.opencv()
    except cv2.error as refusal:
        return passed, report + f"skipped OpenCV, which refuses it: {refusal.err}"
    error = relative_error(tuned, tensors)
    box, score = case.box_errors(rows)
    passed &= error < TENSOR_TOLERANCE and box < BOX_TOLERANCE and score < SCORE_TOLERANCE
    return passed, report + f"OpenCV {error:.1e}, boxes {box:.3f} px, scores {score:.1e}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfgs", type=Path, nargs="+")
    parser.add_argument("--size", type=int, nargs=2, default=[192, 128], metavar=("W", "H"))
    parser.add_argument("--besra", type=Path, default=ROOT / "build/release/bin/besra")
    arguments = parser.parse_args()
    failures = 0
    for cfg in arguments.cfgs:
        with tempfile.TemporaryDirectory() as folder:
            passed, report = check(Case(arguments.besra, cfg, arguments.size, Path(folder)))
        failures += not passed
        print(f"{'ok    ' if passed else 'FAILED'} {cfg.stem:<20} {report}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
