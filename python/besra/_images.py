"""Everything that counts as an image."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, get_args

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._detections import Detection, native_detections
from ._errors import Error
from ._options import NO_OPTIONS, Preprocess, StrPath, native_options
from ._pil import pil_pixels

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
Levels: TypeAlias = "Callable[[], tuple[float, float] | None]"
"""Gives a model's levels. It is asked only for an image that needs them."""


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
        as_stored = format is not None and format.lower() != "rgb"
        self._native = _native.Frame(
            [_array_of(plane, as_stored) for plane in planes],
            None if format is None else _index(format, _FORMATS),
            _index(color_space, _COLOR_SPACES),
            crop,
            native_options(preprocess),
        )


def _index(name: str, names: tuple[str, ...]) -> int:
    if name.lower() not in names:
        raise Error(f"expected one of {', '.join(names)}, not {name!r}")
    return names.index(name.lower())


def _array_of(image: Any, as_stored: bool = False, levels: Levels = lambda: None) -> object:
    if isinstance(image, np.ndarray):
        return image
    if isinstance(image, (str, os.PathLike, bytes)):
        return read_image(image, levels=levels())
    if isinstance(image, bytearray) or (isinstance(image, memoryview) and image.ndim == 1):
        return read_image(bytes(image), levels=levels())
    if hasattr(image, "getbands"):
        return pil_pixels(image, as_stored, levels())
    return lent_to(0, image)  # Besra waits for that stream.


def lent_to(stream: int, array: Any) -> Any:
    """The owner of an array on a GPU orders its pending work before `stream`."""
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA:
        return array.__dlpack__(stream=stream or _LEGACY_DEFAULT_STREAM)
    return array


def native_frame(image: Image, levels: Levels = lambda: None) -> _native.Frame:
    if isinstance(image, Frame):
        return image._native
    return _native.Frame([_array_of(image, levels=levels)], None, 0, None, NO_OPTIONS)


def read_image(
    source: StrPath | bytes, *, levels: tuple[float, float] | None = None
) -> NDArray[np.uint8]:
    """Decodes a picture's file, or its content, to RGB as a viewer shows it.

    `levels` are the samples that are black and white. Of several pages, this gives the first.
    """
    if isinstance(source, bytes):
        return _native.decode_image(source, levels)
    return _native.read_image(source, levels)


class ImageReader:
    """The pages or frames of a file, or of its content, in turn, as read_image gives one."""

    def __init__(
        self, source: StrPath | bytes, *, levels: tuple[float, float] | None = None
    ) -> None:
        self._native = _native.ImageReader(source, levels)

    @property
    def page_count(self) -> int:
        return self._native.page_count()

    @property
    def is_animation(self) -> bool:
        return self._native.is_animation()

    def __iter__(self) -> ImageReader:
        return self

    def __next__(self) -> NDArray[np.uint8]:
        page = self._native.next()
        if page is None:
            raise StopIteration
        return page


def write_image(path: StrPath, image: Image) -> None:
    """Writes JPEG or PNG, by the path's extension. The file appears whole or not at all."""
    _native.write_image(path, native_frame(image))


def draw(image: Image, detections: Iterable[Detection]) -> NDArray[np.uint8]:
    """An RGB copy of the image, with the boxes, labels, masks and keypoints drawn on it."""
    return _native.draw(native_frame(image), native_detections(detections))
