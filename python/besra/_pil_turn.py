"""Turns a PIL image by its EXIF, unless that has been done.

PIL hands the EXIF on to whatever is made from an image, even by `rotate` or `transpose`.
"""

from __future__ import annotations

import io
import math
import sys
from typing import Any

import numpy as np

_WIDTH, _HEIGHT, _ORIENTATION, _THUMBNAIL_AT, _THUMBNAIL_BYTES = 256, 257, 274, 513, 514
_PHOTO_IFD, _THUMBNAIL_IFD, _PIXEL_WIDTH, _PIXEL_HEIGHT = 0x8769, -1, 0xA002, 0xA003

_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE", 6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip


def _turned_by_shape(image: Any, exif: Any) -> bool | None:
    """After a quarter turn, the sides are those of the stored picture the other way round."""
    photo = exif.get_ifd(_PHOTO_IFD)
    width = photo.get(_PIXEL_WIDTH, exif.get(_WIDTH))
    height = photo.get(_PIXEL_HEIGHT, exif.get(_HEIGHT))
    if not (isinstance(width, int) and isinstance(height, int)):
        return None
    as_stored = math.isclose(image.width * height, image.height * width, rel_tol=0.02)
    swapped = math.isclose(image.width * width, image.height * height, rel_tol=0.02)
    return None if as_stored == swapped else swapped


def _likeness(first: Any, second: Any) -> float:
    """The correlation of two pictures, seen coarsely."""
    pil = sys.modules["PIL.Image"]
    coarse = (
        picture.resize((64, 64), pil.Resampling.NEAREST).convert("L").reduce(8)
        for picture in (first, second)
    )
    a, b = (np.ravel(picture) - np.mean(picture) for picture in coarse)
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b) + 1))


def _turned_by_thumbnail(image: Any, exif: Any, turn: int) -> bool:
    """A camera stores its thumbnail the same way up as the picture."""
    block = image.info.get("exif", b"").removeprefix(b"Exif\0\0")
    try:
        place = exif.get_ifd(_THUMBNAIL_IFD)
        content = block[place[_THUMBNAIL_AT] :][: place[_THUMBNAIL_BYTES]]
        thumbnail = sys.modules["PIL.Image"].open(io.BytesIO(content), formats=["JPEG"])
        as_stored, turned = (_likeness(image, t) for t in (thumbnail, thumbnail.transpose(turn)))
    except (KeyError, TypeError, ValueError, OSError):
        return False
    return turned > 0.7 and 1 - turned < (1 - as_stored) / 2


def upright(image: Any) -> Any:
    exif = image.getexif()
    orientation = exif.get(_ORIENTATION)
    if orientation not in _TURNS:
        return image
    turn = sys.modules["PIL.Image"].Transpose[_TURNS[orientation]]
    # Only what `open` gave has a format, and none of its methods turns it in place.
    if image.format is None:
        is_turned = _turned_by_shape(image, exif) if orientation >= 5 else None
        if is_turned or (is_turned is None and _turned_by_thumbnail(image, exif, turn)):
            return image
    return image.transpose(turn)
