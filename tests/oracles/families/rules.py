"""Each family's published pre- and post-processing, in NumPy and OpenCV around ONNX Runtime.

This is the oracle where a framework cannot be installed, and for trained files. As a command, it
makes a case of any model and photo. Needs onnxruntime, pillow and opencv-python-headless.
"""

import argparse
import shutil
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import cases
import cv2
import numpy as np
import onnxruntime
from cases import IMAGENET_MEAN, IMAGENET_STD, Array, Detection
from PIL import Image

LOWEST_SCORE = 0.1


class Network:
    def __init__(self, path: Path) -> None:
        self.path = path
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        self.session = onnxruntime.InferenceSession(path, options)
        shape = self.session.get_inputs()[0].shape
        self.height, self.width = (side if isinstance(side, int) else 640 for side in shape[2:])

    def run(self, pixels: Array, *others: Array) -> list[Array]:
        names = [entry.name for entry in self.session.get_inputs()]
        feeds = dict(zip(names, [cases.planar(pixels), *others], strict=False))
        return list(self.session.run(None, feeds))

    def stretch(self, pixels: Array, method: int = cv2.INTER_LINEAR) -> tuple[Array, Array]:
        """Also gives the factors that take a box back to the photo."""
        back = np.tile([pixels.shape[1] / self.width, pixels.shape[0] / self.height], 2)
        return cv2.resize(pixels, (self.width, self.height), interpolation=method), back

    def fit(self, pixels: Array, rounding: float = 1e-6) -> tuple[tuple[int, int], float]:
        ratio = min(self.width / pixels.shape[1], self.height / pixels.shape[0])
        return (
            int(pixels.shape[1] * ratio + rounding),
            int(pixels.shape[0] * ratio + rounding),
        ), ratio

    def pad(self, pixels: Array) -> Array:
        rows, columns = pixels.shape[:2]
        return np.pad(pixels, ((0, self.height - rows), (0, self.width - columns), (0, 0)))

    def points(self, strides: Sequence[int], offset: float, repeats: int = 1) -> Array:
        """x, y and the stride, for each candidate."""
        rows = [
            ((column + offset) * stride, (row + offset) * stride, stride)
            for stride in strides
            for row in range(-(-self.height // stride))
            for column in range(-(-self.width // stride))
        ]
        return np.repeat(np.array(rows), repeats, axis=0)


def upright_iou(a: Detection, b: Detection, extra: float = 0) -> float:
    p, q = np.array(a["box"]), np.array(b["box"])
    common = np.prod((np.minimum(p[2:], q[2:]) - np.maximum(p[:2], q[:2]) + extra).clip(0))
    total = np.prod(p[2:] - p[:2] + extra) + np.prod(q[2:] - q[:2] + extra) - common
    return float(common / total) if total > 0 else 0


def opencv_rectangle(found: Detection) -> cv2.typing.RotatedRect:
    x, y, width, height, angle = found["rotated"]
    return (x, y), (width, height), np.degrees(angle)


def rotated_iou(a: Detection, b: Detection) -> float:
    if 0 in (*a["rotated"][2:4], *b["rotated"][2:4]):
        return 0
    _, corners = cv2.rotatedRectangleIntersection(opencv_rectangle(a), opencv_rectangle(b))
    common = 0 if corners is None else cv2.contourArea(cv2.convexHull(corners))
    return float(common / (np.prod(a["rotated"][2:4]) + np.prod(b["rotated"][2:4]) - common))


def suppress(
    found: list[Detection],
    limit: float,
    overlap: Callable[[Detection, Detection], float] = upright_iou,
) -> list[Detection]:
    kept: list[Detection] = []
    for one in sorted(found, key=lambda entry: -entry["score"]):
        rivals = (other for other in kept if other["class_id"] == one["class_id"])
        if len(kept) < 100 and all(overlap(other, one) <= limit for other in rivals):
            kept.append(one)
    return kept


def candidates(boxes: Array, scores: Array, keypoints: Array | None = None) -> list[Detection]:
    rows, classes = np.nonzero(scores > LOWEST_SCORE)
    found = cases.detections(boxes[rows], scores[rows, classes], classes)
    if keypoints is not None:
        for one, row in zip(found, rows, strict=True):
            one["keypoints"] = keypoints[row].tolist()
    return found


def scaled(found: list[Detection], factors: Array | float) -> list[Detection]:
    return [one | {"box": (np.array(one["box"]) * factors).tolist()} for one in found]


def around(points: Array, distances: Array) -> Array:
    sides = distances * points[:, 2:]
    return np.hstack([points[:, :2] - sides[:, :2], points[:, :2] + sides[:, 2:]])


def expectation(logits: Array) -> Array:
    weights = np.exp(logits.reshape(len(logits), 4, -1).astype(np.float64))
    return np.asarray(weights @ np.arange(weights.shape[-1]) / weights.sum(-1))


def joined(outputs: Sequence[Array]) -> Array:
    return np.vstack([output.reshape(-1, output.shape[-1]) for output in outputs])


def distributions(network: Network, outputs: list[Array], offset: float) -> list[Detection]:
    half = len(outputs) // 2
    outputs = sorted(outputs, key=lambda output: output.shape[-1] == 32)
    table = np.hstack([joined(outputs[:half]), joined(outputs[half:])]) if half else outputs[0][0]
    points = network.points([8, 16, 32, 64], offset)[: len(table)]
    boxes = around(points, expectation(table[:, -32:]))
    boxes = boxes.clip(0, [network.width, network.height] * 2)
    return suppress(candidates(boxes, table[:, :-32]), 0.6)


def nanodet(network: Network, pixels: Array, offset: float) -> list[Detection]:
    """The first kind keeps the picture's proportions, between black bars."""
    canvas, back = network.stretch(pixels)
    corner = np.zeros(2, int)
    if offset:
        size, ratio = network.fit(pixels, 0.5)
        corner, back = (np.array([network.width, network.height]) - size) // 2, 1 / ratio
        canvas = np.roll(network.pad(cv2.resize(pixels, size)), corner, (1, 0))
    outputs = network.run(((canvas - IMAGENET_MEAN) / IMAGENET_STD)[..., ::-1])
    found = distributions(network, outputs, offset)
    return scaled([one | {"box": one["box"] - np.tile(corner, 2)} for one in found], back)


def picodet(network: Network, pixels: Array) -> list[Detection]:
    resized, back = network.stretch(pixels, cv2.INTER_CUBIC)
    scale_factor = 1 / back[None, 1::-1].astype(np.float32)
    outputs = network.run((resized - IMAGENET_MEAN) / IMAGENET_STD, scale_factor)
    if len(outputs) > 2:
        return scaled(distributions(network, outputs, 0.5), back)
    rows = outputs[0][outputs[0][:, 1] > LOWEST_SCORE]
    return cases.detections(rows[:, 2:], rows[:, 1], rows[:, 0])


def damo_yolo(network: Network, pixels: Array) -> list[Detection]:
    resized, back = network.stretch(pixels)
    scores, boxes = network.run(resized)
    return scaled(suppress(candidates(boxes[0], scores[0]), 0.7), back)


def rt_detr(network: Network, pixels: Array) -> list[Detection]:
    size = (network.width, network.height)
    resized = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    labels, boxes, scores = network.run(resized / 255, np.array([pixels.shape[1::-1]]))
    return cases.detections(boxes[0], scores[0], labels[0])


def scrfd(network: Network, pixels: Array) -> list[Detection]:
    size, ratio = network.fit(pixels)
    outputs = network.run((network.pad(cv2.resize(pixels, size)) - 127.5) / 128)
    levels = 3 if len(outputs) in (6, 9) else 5
    points = network.points([8, 16, 32, 64, 128][:levels], 0, repeats=2 if levels == 3 else 1)
    scores, sides, *marks = (
        joined(outputs[i : i + levels]) for i in range(0, len(outputs), levels)
    )
    keypoints = None
    if marks:
        keypoints = (points[:, None, :2] + marks[0].reshape(-1, 5, 2) * points[:, None, 2:]) / ratio
    found = candidates(around(points, sides) / ratio, scores, keypoints)
    return suppress(found, 0.4, partial(upright_iou, extra=1))


def ultraface(network: Network, pixels: Array, decoded: bool) -> list[Detection]:
    resized, _ = network.stretch(pixels)
    scores, boxes = (output[0] for output in network.run((resized - 127.0) / 128))
    if not decoded:
        size = np.array([network.width, network.height])
        priors = np.array(
            [
                [*(point[:2] / stride / np.ceil(size / stride)), *(side / size)]
                for stride, sides in {
                    8: (10, 16, 24),
                    16: (32, 48),
                    32: (64, 96),
                    64: (128, 192, 256),
                }.items()
                for point in network.points([stride], 0.5)
                for side in sides
            ]
        ).clip(0, 1)
        centres = priors[:, :2] + 0.1 * boxes[:, :2] * priors[:, 2:]
        halves = priors[:, 2:] * np.exp(0.2 * boxes[:, 2:]) / 2
        boxes = np.hstack([centres - halves, centres + halves])
    scores[:, 0] = 0
    return scaled(suppress(candidates(boxes, scores), 0.3), np.tile(pixels.shape[1::-1], 2))


def yunet(network: Network, pixels: Array) -> list[Detection]:
    """OpenCV has this one built in."""
    size, ratio = network.fit(pixels)
    canvas = network.pad(cv2.resize(pixels[..., ::-1], size))
    detector = cv2.FaceDetectorYN.create(str(network.path), "", canvas.shape[1::-1], 0.3, 0.3)
    return [
        {
            "box": (np.r_[face[:2], face[:2] + face[2:4]] / ratio).tolist(),
            "keypoints": (face[4:14].reshape(5, 2) / ratio).tolist(),
            "score": float(face[14]),
            "class_id": 0,
        }
        for face in detector.detect(canvas)[1]
    ]


def odtk_anchors(stride: int, rotated: bool) -> Array:
    """[anchor, corners]"""
    ratios = np.tile([1, 2, 0.5], 3)
    scales = np.repeat(4 * 2 ** (np.arange(3) / 3), 3)
    widths = stride / np.sqrt(ratios)
    widths = widths.round() if rotated else widths
    heights = (widths * ratios).round() if rotated else widths * ratios
    sizes = np.stack([widths, heights], 1) * scales[:, None]
    corners = np.hstack([(stride - sizes) / 2, (stride + sizes) / 2 - rotated])
    return np.tile(corners, (3 if rotated else 1, 1))


def odtk_level(scores: Array, deltas: Array, stride: int, rotated: bool) -> list[Detection]:
    anchors = odtk_anchors(stride, rotated)
    grid = scores.shape[2:]
    scores = scores.reshape(len(anchors), -1, *grid)
    deltas = deltas.reshape(len(anchors), -1, *grid).astype(np.float64)
    found = []
    for index in np.argsort(-scores, axis=None)[: min(1000, (scores > LOWEST_SCORE).sum())]:
        anchor, class_id, row, column = np.unravel_index(index, scores.shape)
        delta = deltas[anchor, :, row, column]
        size = anchors[anchor, 2:] - anchors[anchor, :2] + 1
        centre = anchors[anchor, :2] + np.array([column, row]) * stride + (0.5 + delta[:2]) * size
        size = size * np.exp(delta[2:4])
        near = np.maximum(centre - size / 2, 0)
        # The last pixel is inclusive upstream; its results add the 1 back, as this does.
        far = np.minimum(centre + size / 2 - 1, np.array(grid[::-1]) * stride - 1) + 1
        [one] = cases.detections([[*near, *far]], [scores.flat[index]], [class_id])
        if rotated:
            size = (far - near).clip(0)  # A box that lay wholly outside has been turned inside out.
            one["rotated"] = [*(near + far) / 2, *size, np.arctan2(delta[4], delta[5])]
        found.append(one)
    return found


def odtk(network: Network, pixels: Array, rotated: bool) -> list[Detection]:
    size, ratio = network.fit(pixels)
    resized = np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))
    outputs = network.run(network.pad((resized - IMAGENET_MEAN) / IMAGENET_STD))
    found = [
        one for i in range(5) for one in odtk_level(outputs[i], outputs[i + 5], 8 << i, rotated)
    ]
    found = scaled(suppress(found, 0.5, rotated_iou if rotated else upright_iou), 1 / ratio)
    for one in found if rotated else []:
        one["rotated"] = (np.array(one["rotated"]) / [ratio, ratio, ratio, ratio, 1]).tolist()
        corners = cv2.boxPoints(opencv_rectangle(one))
        one["box"] = [*corners.min(0).tolist(), *corners.max(0).tolist()]
    return found


# The name of a rule is Besra's name for the family, and then any variant after a colon.
RULES: dict[str, Callable[[Network, Array], list[Detection]]] = {
    "damo-yolo": damo_yolo,
    "nanodet": partial(nanodet, offset=0.5),
    "nanodet-plus": partial(nanodet, offset=0),
    "odtk": partial(odtk, rotated=False),
    "odtk-rotated": partial(odtk, rotated=True),
    "picodet": picodet,
    "rt-detr": rt_detr,
    "scrfd": scrfd,
    "ultraface": partial(ultraface, decoded=True),
    "ultraface:raw": partial(ultraface, decoded=False),
    "yunet": yunet,
}


def write_case(folder: Path, rule: str, pixels: Array) -> None:
    found = RULES[rule](Network(folder / "model.onnx"), pixels)
    lowest = min(one["score"] for one in found)
    flags = ["--multi-label", "--score", str(lowest)]
    cases.write_case(folder, pixels, rule.partition(":")[0], found, lowest, flags)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="the case goes in a folder within this one")
    parser.add_argument("rule", choices=RULES)
    parser.add_argument("model", type=Path)
    parser.add_argument("photo", type=Path)
    arguments = parser.parse_args()
    folder = arguments.folder / f"{arguments.model.stem}-{arguments.photo.stem}"
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(arguments.model, folder / "model.onnx")
    write_case(folder, arguments.rule, np.asarray(Image.open(arguments.photo).convert("RGB")))


if __name__ == "__main__":
    main()
