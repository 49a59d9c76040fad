"""Results, in pixels of the upright original image."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from . import _native


@dataclass(frozen=True, eq=False)
class Mask:
    """The pixels of one object, within a rectangle of the image."""

    left: int
    top: int
    pixels: NDArray[np.bool_]


@dataclass(frozen=True, eq=False)
class Detection:
    class_id: int
    label: str
    score: float
    box: tuple[float, float, float, float]
    """x1, y1, x2, y2, clipped to the image."""
    rotated: tuple[float, float, float, float, float] | None = None
    """cx, cy, width, height, and radians clockwise on the screen."""
    keypoints: NDArray[np.float32] | None = None
    """A row of x, y and score for each."""
    mask: Mask | None = None
    track_id: int | None = None
    """From a Tracker, which counts from 1."""


class Detections(Sequence[Detection]):
    """What was found in one image, best score first."""

    def __init__(
        self, items: Iterable[Detection], width: int = 0, height: int = 0, truncated: bool = False
    ) -> None:
        self._native = _native.Detections(width, height, truncated)
        for d in items:
            keypoints = [] if d.keypoints is None else d.keypoints.tolist()
            rect = d.mask and (d.mask.left, d.mask.top, *d.mask.pixels.shape[::-1])
            pixels = d.mask.pixels.tobytes() if d.mask else b""
            self._native.append(
                d.class_id, d.label, d.score, d.box, d.rotated, keypoints, rect, pixels, d.track_id
            )

    @property
    def boxes(self) -> NDArray[np.float32]:
        """A row of x1, y1, x2, y2 for each."""
        return self._columns[0]

    @property
    def scores(self) -> NDArray[np.float32]:
        return self._columns[1]

    @property
    def class_ids(self) -> NDArray[np.int32]:
        return self._columns[2]

    @property
    def width(self) -> int:
        """Of the image."""
        return self._native.width

    @property
    def height(self) -> int:
        return self._native.height

    @property
    def truncated(self) -> bool:
        """Whether top_k or max_detections left out boxes that passed the score threshold."""
        return self._native.truncated

    @cached_property
    def _columns(self) -> tuple[NDArray[np.float32], NDArray[np.float32], NDArray[np.int32]]:
        return self._native.columns()

    @cached_property
    def _items(self) -> list[Detection]:
        rows = map(self._native.row, range(len(self)))
        return [Detection(*row[:6], row[6] and Mask(*row[6]), row[7]) for row in rows]

    def __len__(self) -> int:
        return len(self._native)

    def __iter__(self) -> Iterator[Detection]:
        return iter(self._items)

    @overload
    def __getitem__(self, index: int | np.integer[Any]) -> Detection: ...
    @overload
    def __getitem__(self, index: slice | Sequence[int] | NDArray[Any]) -> Detections: ...
    def __getitem__(self, index: Any) -> Detection | Detections:
        """A slice, a list of positions or an array of booleans gives Detections again."""
        if isinstance(index, (int, np.integer)):
            return self._items[index]
        chosen = (self._items[i] for i in np.arange(len(self))[index])
        return Detections(chosen, self.width, self.height, self.truncated)

    def __reduce__(self) -> tuple[Any, ...]:
        return Detections, (self._items, self.width, self.height, self.truncated)

    def __repr__(self) -> str:
        best = [f"{d.label} {d.score:.2f}" for d in self._items[:5]] + ["..."] * (len(self) > 5)
        return f"<{len(self)} detections in {self.width}x{self.height}: {', '.join(best)}>"


def from_native(native: _native.Detections) -> Detections:
    found = Detections.__new__(Detections)
    found._native = native
    return found


def native_detections(found: Iterable[Detection]) -> _native.Detections:
    return (found if isinstance(found, Detections) else Detections(found))._native
