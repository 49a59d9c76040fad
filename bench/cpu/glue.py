"""The OpenCV and NumPy code that usually surrounds a general runtime."""

from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Candidates = tuple[Array, Array, Array]  # Boxes as x, y, width, height; scores; classes.
SCORE = 0.25
IOU = 0.45
MOST = 300


def letterbox(photo: Array, shape: tuple[int, ...]) -> tuple[Array, float, Array]:
    """Returns the network's input, and the scale and the offset of the photo in it."""
    height, width = shape[2:]
    scale = min(height / photo.shape[0], width / photo.shape[1])
    small = cv2.resize(photo, (round(photo.shape[1] * scale), round(photo.shape[0] * scale)))
    tall, wide = height - small.shape[0], width - small.shape[1]
    margins = (tall // 2, tall - tall // 2, wide // 2, wide - wide // 2)
    padded = cv2.copyMakeBorder(small, *margins, cv2.BORDER_CONSTANT, value=(114, 114, 114))
    blob = cv2.dnn.blobFromImage(padded, 1 / 255, swapRB=True)
    return blob, scale, np.array([wide // 2, tall // 2, 0, 0])


def decode_yolo(outputs: list[Array], _: int) -> Candidates:
    table = outputs[0][0]
    scores = table[4:].max(axis=0)
    passed = table[:, scores > SCORE]
    boxes = np.concatenate([passed[:2] - passed[2:4] / 2, passed[2:4]]).T
    return boxes, scores[scores > SCORE], passed[4:].argmax(axis=0)


def decode_retinanet(outputs: list[Array], input_width: int) -> Candidates:
    ratios = np.sqrt(np.tile([1.0, 2.0, 0.5], 3))
    scales = np.repeat(4 * 2 ** (np.arange(3) / 3), 3)
    anchor_sizes = np.stack([scales / ratios, scales * ratios], axis=1)
    levels = []
    for scores, deltas in zip(outputs[:5], outputs[5:], strict=True):
        grid = scores.shape[2:]
        stride = input_width // grid[1]
        scores = scores.reshape(9, -1, *grid)
        best = scores.max(axis=1)
        anchor, y, x = np.nonzero(best > SCORE)
        delta = deltas.reshape(9, 4, *grid)[anchor, :, y, x]
        prior = anchor_sizes[anchor] * stride + 1  # ODTK counts a box's last pixel in.
        centre = (np.stack([x, y], axis=1) + 0.5) * stride + 0.5 + delta[:, :2] * prior
        half = np.exp(delta[:, 2:]) * prior / 2
        low, high = np.clip([centre - half, centre + half], 0, np.array(grid[::-1]) * stride)
        classes = scores[anchor, :, y, x].argmax(axis=1)
        levels.append((np.hstack([low, high - low]), best[anchor, y, x], classes))
    boxes, scores, classes = map(np.concatenate, zip(*levels, strict=True))
    return boxes, scores, classes


def find_decoder(outputs: list[Array]) -> Callable[[list[Array], int], Candidates] | None:
    """Knows the outputs of YOLOv8 and its successors with COCO's classes, and of RetinaNet."""
    if len(outputs) == 1 and outputs[0].shape[1] == 84:
        return decode_yolo
    is_retinanet = len(outputs) == 10 and all(box.shape[1] == 36 for box in outputs[5:])
    return decode_retinanet if is_retinanet else None


def detect(network: Callable[[Array], list[Array]], photo: Array, shape: tuple[int, ...]) -> Array:
    blob, scale, offset = letterbox(photo, shape)
    outputs = network(blob)
    decode = find_decoder(outputs)
    assert decode is not None
    boxes, scores, classes = decode(outputs, shape[3])
    kept = cv2.dnn.NMSBoxesBatched(boxes.tolist(), scores.tolist(), classes.tolist(), SCORE, IOU)
    x, y, width, height = ((boxes[list(kept[:MOST])] - offset) / scale).T
    corners = np.stack([x, y, x + width, y + height], axis=1)
    return np.asarray(corners.clip(0, 2 * photo.shape[1::-1]))


def mask_in_box(padded: Array, box: Array) -> Array:
    """torchvision's pasting of a mask that has a border of one pixel, without the empty picture."""
    size = (box[2:] - box[:2]) * len(padded) / (len(padded) - 2)
    width, height = np.maximum(size.astype(int) + 1, 1)
    return np.asarray(cv2.resize(padded, (int(width), int(height))) > 0.5)


def detect_two_stage(
    network: Callable[[Array], list[Array]], photo: Array, shape: tuple[int, ...]
) -> tuple[Array, list[Array]]:
    """The boxes and masks of a torchvision R-CNN, which normalises and resizes the photo itself."""
    blob = cv2.dnn.blobFromImage(photo, 1 / 255, swapRB=True)
    boxes, _, _, *masks = network(blob.reshape(shape))
    return boxes, list(map(mask_in_box, masks[0][:, 0], boxes)) if masks else []
