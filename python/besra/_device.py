"""What Detector.enqueue takes."""

from __future__ import annotations

from dataclasses import dataclass, fields

from ._images import Array, lent_to


@dataclass(frozen=True)
class DeviceDetections:
    """Your own arrays on the GPU, or from `pinned`, for the detections of a batch.

    Each image has `capacity` places, filled best score first. The places past its count hold
    zeros, and -1 as the class. `Detector.info` says which of the optional arrays a model gives.
    """

    counts: Array
    """int32 (images,); -1 where FP16 overflowed: enqueue it again."""
    boxes: Array
    """float32 (images, capacity, 4): x1, y1, x2, y2."""
    scores: Array
    """float32 (images, capacity)"""
    class_ids: Array
    """int32 (images, capacity)"""
    truncated: Array | None = None
    """int32 (images,): 1 where the capacity or an option left out boxes."""
    rotated: Array | None = None
    """float32 (images, capacity, 5): cx, cy, width, height and radians."""
    keypoints: Array | None = None
    """float32 (images, capacity, keypoint_count, 3): x, y and score."""
    mask_pixels: Array | None = None
    """uint8 (images, any number): an image's masks, one after another."""
    mask_rects: Array | None = None
    """int32 (images, capacity, 4): left, top, width and height."""
    mask_offsets: Array | None = None
    """int64 (images, capacity): where a mask starts in its image's row; -1 if it had no room."""


def native_arrays(results: DeviceDetections, stream: int) -> dict[str, object]:
    return {field.name: lent_to(stream, getattr(results, field.name)) for field in fields(results)}
