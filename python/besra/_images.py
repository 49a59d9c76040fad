"""Everything that counts as an image."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._detections import Detection, native_detections
from ._errors import Error
from ._options import NO_OPTIONS, Preprocess, StrPath, native_options

if TYPE_CHECKING:
    from typing_extensions import Unpack

# Both are in the order of the library's enumerations.
PixelFormat = Literal[
    "rgb", "bgr", "rgba", "bgra", "argb", "gray", "gray-alpha",
    "nv12", "nv21", "i420", "nv16", "yuyv", "ayuv",
]  # fmt: skip
ColorSpace = Literal["bt601-narrow", "bt601-full", "bt709-narrow", "bt709-full"]
_FORMATS = get_args(PixelFormat)
_COLOR_SPACES = get_args(ColorSpace)

_DLPACK_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1


class Array(Protocol):
    """An array of NumPy, PyTorch, CuPy, JAX, or any other library that speaks DLPack."""

    def __dlpack_device__(self) -> Any: ...


class PilImage(Protocol):
    def getbands(self) -> tuple[str, ...]: ...


Pixels: TypeAlias = "StrPath | bytes | bytearray | Array | PilImage"
Image: TypeAlias = "Pixels | Frame"


class Frame:
    """An image with its own format, crop or pre-processing. It refers to the pixels it is given.

    `image` may be a list of planes. A planar image may also be one array, with the chroma below
    the luma. Without a `format`, 1 to 4 channels are gray, gray-alpha, rgb and rgba. `crop` is
    left, top, width and height; results are still in pixels of the whole image.
    """

    def __init__(
        self,
        image: Pixels | list[Any] | tuple[Any, ...],
        format: PixelFormat | None = None,
        *,
        color_space: ColorSpace = "bt601-narrow",
        crop: tuple[int, int, int, int] | None = None,
        **preprocess: Unpack[Preprocess],
    ) -> None:
        planes = image if isinstance(image, (list, tuple)) else [image]
        self._native = _native.Frame(
            [_array_of(plane) for plane in planes],
            None if format is None else _index(format, _FORMATS),
            _index(color_space, _COLOR_SPACES),
            crop,
            native_options(preprocess),
        )


def _index(name: str, names: tuple[str, ...]) -> int:
    if name.lower() not in names:
        raise Error(f"expected one of {', '.join(names)}, not {name!r}")
    return names.index(name.lower())


def _pil_pixels(image: Any) -> NDArray[np.uint8]:
    if image.mode.startswith(("I", "F")):
        raise Error(f"a PIL image in mode {image.mode} has more than 8 bits: scale it first")
    if image.mode not in ("L", "RGB", "RGBA"):
        image = image.convert("RGB")
    image.load()
    # Pillow 11.2 and later lend the pixels that they hold in one unpadded block of their own.
    lends = hasattr(image, "__arrow_c_array__") and not image.readonly and 0 not in image.size
    if lends and sys.modules["PIL.Image"].core.get_alignment() == 1:
        try:
            capsule = image.__arrow_c_array__()[1]
        except ValueError:
            return np.asarray(image)
        return _native.arrow_bytes(capsule).reshape(image.height, image.width, -1)
    return np.asarray(image)


def _array_of(image: Any) -> object:
    if isinstance(image, np.ndarray):
        return image
    if isinstance(image, (str, os.PathLike, bytes)):
        return read_image(image)
    if isinstance(image, bytearray) or (isinstance(image, memoryview) and image.ndim == 1):
        return read_image(bytes(image))
    if hasattr(image, "getbands"):
        return _pil_pixels(image)
    if hasattr(image, "__dlpack_device__") and image.__dlpack_device__()[0] == _DLPACK_CUDA:
        # The owner orders its pending work before this stream, for which Besra waits.
        return image.__dlpack__(stream=_LEGACY_DEFAULT_STREAM)
    return image


def native_frame(image: Image) -> _native.Frame:
    if isinstance(image, Frame):
        return image._native
    return _native.Frame([_array_of(image)], None, 0, None, NO_OPTIONS)


def read_image(source: StrPath | bytes) -> NDArray[np.uint8]:
    """Decodes a JPEG, PNG, WebP, BMP or TIFF file, or its content, to upright RGB."""
    return _native.decode_image(source) if isinstance(source, bytes) else _native.read_image(source)


def write_image(path: StrPath, image: Image) -> None:
    """Writes JPEG or PNG, by the path's extension. The file appears whole or not at all."""
    _native.write_image(path, native_frame(image))


def draw(image: Image, detections: Iterable[Detection]) -> NDArray[np.uint8]:
    """An RGB copy of the image, with the boxes, labels, masks and keypoints drawn on it."""
    return _native.draw(native_frame(image), native_detections(detections))
