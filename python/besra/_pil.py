"""A PIL image, taken as its file would be."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._pil_file import file_pixels
from ._pil_turn import upright

# As the library's enumerations: the count of colours, and no, straight or premultiplied alpha.
_LAYOUTS = {
    "L": (1, 0), "LA": (1, 1), "La": (1, 2),
    "RGB": (3, 0), "RGBA": (3, 1), "RGBa": (3, 2), "CMYK": (4, 0),
}  # fmt: skip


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
    image: Any, profile: bytes, levels: tuple[float, float] | None
) -> NDArray[np.uint8]:
    samples = np.asarray(image)
    samples = samples.astype(samples.dtype.newbyteorder("="), copy=False)[..., None]
    clear = image.info.get("transparency")
    if clear is not None:
        samples = np.dstack([samples, np.where(samples == clear, 0, 65535)]).astype(np.uint16)
    return _native.render_samples(samples, 1, int(clear is not None), profile, levels)


def pil_pixels(
    image: Any, as_stored: bool, levels: tuple[float, float] | None
) -> NDArray[np.uint8]:
    """Upright pixels. With `as_stored`, the caller says what their channels are."""
    is_deep = image.mode.startswith(("I", "F"))
    shown = file_pixels(image, levels) if is_deep or not as_stored else None
    if shown is not None:
        return shown[..., 0] if as_stored else shown

    image.load()  # Some formats are turned here, and then lose the tag.
    profile = image.info.get("icc_profile") or b""
    image = upright(image)
    if is_deep:
        shown = _render_deep(image, profile, levels)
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
    return _native.render_samples(samples, colors, alpha, profile, levels)
