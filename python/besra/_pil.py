"""A PIL image, taken as its file would be."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native

# The tags of EXIF and TIFF.
_BITS, _PHOTOMETRIC, _ORIENTATION, _SAMPLE_FORMAT, _NO_DATA = 258, 262, 274, 339, 42113
_MIN, _MAX, _SMIN, _SMAX = 280, 281, 340, 341
_UNSIGNED, _SIGNED = 1, 2

_TURNS = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM",
    5: "TRANSPOSE", 6: "ROTATE_270", 7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip

# As the library's enumerations: the count of colours, and no, straight or premultiplied alpha.
_LAYOUTS = {
    "L": (1, 0), "LA": (1, 1), "La": (1, 2),
    "RGB": (3, 0), "RGBA": (3, 1), "RGBa": (3, 2), "CMYK": (4, 0),
}  # fmt: skip


def _upright(image: Any) -> Any:
    turn = _TURNS.get(image.getexif().get(_ORIENTATION))
    return image if turn is None else image.transpose(sys.modules["PIL.Image"].Transpose[turn])


def _bytes_of(image: Any) -> NDArray[np.uint8]:
    # Pillow 11.2 and later lend the pixels that they hold in one unpadded block of their own.
    lends = hasattr(image, "__arrow_c_array__") and not image.readonly and 0 not in image.size
    if lends and sys.modules["PIL.Image"].core.get_alignment() == 1:
        try:
            capsule = image.__arrow_c_array__()[1]
        except ValueError:
            return np.asarray(image)
        return _native.arrow_bytes(capsule).reshape(image.height, image.width, -1)
    return np.asarray(image)


def _render_deep(
    image: Any, tags: Any, profile: bytes, levels: tuple[float, float] | None
) -> NDArray[np.uint8]:
    def number(tag: int, default: float) -> float:
        try:
            return float(np.ravel(tags.get(tag, default))[0])
        except ValueError:
            return default

    samples = np.asarray(image)
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)[..., None]
    bits, kind = int(number(_BITS, 0)), number(_SAMPLE_FORMAT, _UNSIGNED)
    if image.mode == "I" and bits in (16, 32):  # PIL keeps them all as signed 32 bits.
        samples = samples.astype(f"{'i' if kind == _SIGNED else 'u'}{bits // 8}")
    low, high = (number(_MIN, 0), number(_MAX, 0)) if samples.dtype == np.uint16 else (0, 0)
    clear = image.info.get("transparency")
    if clear is not None:
        samples = np.dstack([samples, np.where(samples == clear, 0, 65535)]).astype(np.uint16)
    return _native.render_samples(
        samples,
        1,
        int(clear is not None),
        tags.get(_PHOTOMETRIC) == 0,
        bits,
        (number(_SMIN, low), number(_SMAX, high)),
        number(_NO_DATA, math.nan),
        profile,
        levels,
    )


def pil_pixels(
    image: Any, as_stored: bool, levels: tuple[float, float] | None
) -> NDArray[np.uint8]:
    """Upright pixels. With `as_stored`, the caller says what their channels are."""
    image.load()  # Some formats are turned here, and then lose the tag.
    tags = getattr(image, "tag_v2", {})
    profile = image.info.get("icc_profile") or b""
    image = _upright(image)
    if image.mode.startswith(("I", "F")):
        shown = _render_deep(image, tags, profile, levels)
        return shown[..., 0] if as_stored else shown
    if as_stored and image.mode in ("L", "RGB", "RGBA"):
        return _bytes_of(image)

    if image.mode not in _LAYOUTS or "transparency" in image.info and image.mode in ("L", "RGB"):
        has_alpha = "transparency" in image.info or image.mode in ("P", "PA")
        image = image.convert("RGBA" if has_alpha else "RGB")
    colors, alpha = _LAYOUTS[image.mode]
    if image.mode in ("L", "RGB") and not levels and not _native.profile_counts(profile, colors):
        return _bytes_of(image)
    samples = np.atleast_3d(np.asarray(image) if colors == 1 else _bytes_of(image))
    return _native.render_samples(
        samples, colors, alpha, False, 0, (0, 0), math.nan, profile, levels
    )
