"""Reads a PIL image from its file, where PIL would lose depth, bands or tags."""

from __future__ import annotations

import io
import os
import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import Error

_BITS, _STRIP_OFFSETS, _BANDS, _TILE_OFFSETS, _SAMPLE_FORMAT = 258, 273, 277, 324, 339
_DEEP_FORMATS = ("TIFF", "PNG", "PPM", "JPEG2000", "AVIF", "HEIF")


def _is_plain(unloaded: Any) -> bool:
    """Whether the header shows that PIL holds all that the file does."""
    if unloaded.format == "TIFF":
        tags = unloaded.tag_v2
        return bool(
            unloaded.mode in ("1", "L", "P", "RGB", "CMYK")
            and tags.get(_BANDS, 1) == len(unloaded.getbands())
            and max(tags.get(_BITS, [1])) <= 8
            and max(tags.get(_SAMPLE_FORMAT, [1])) == 1
            and 0 not in tags.get(_TILE_OFFSETS, tags.get(_STRIP_OFFSETS, []))  # A sparse file.
        )
    if unloaded.format == "PNG":
        return "16" not in str(unloaded.tile[0][3])
    if unloaded.format == "PPM":
        return unloaded.mode in ("1", "L", "RGB") and unloaded.tile[0][0] == "raw"
    return bool(unloaded.format == "HEIF" and unloaded.info.get("bit_depth", 8) <= 8)


def _source_of(stream: Any) -> str | bytes:
    """The path while it still leads to the stream's file, else the content."""
    name = stream.name if isinstance(stream, io.BufferedReader) else None
    if (
        isinstance(name, str)
        and os.path.exists(name)
        and os.path.samestat(os.stat(name), os.fstat(stream.fileno()))
    ):
        return name
    position = stream.tell()
    stream.seek(0)
    content: bytes = stream.read()
    stream.seek(position)
    return content


def _source_worth_reading(image: Any) -> str | bytes | None:
    # After loading, PIL keeps the stream of a format with pages under another name.
    stream = image.fp or getattr(image, "_fp", None)
    is_open = isinstance(stream, io.IOBase) and not stream.closed
    if is_open and image.tile:
        return None if _is_plain(image) else _source_of(stream)

    # Once it is loaded, the image may have been drawn on, and the file may have been replaced.
    source = _source_of(stream) if is_open else os.fsdecode(image.filename)
    opened = io.BytesIO(source) if isinstance(source, bytes) else source
    with sys.modules["PIL.Image"].open(opened) as twin:
        twin.seek(image.tell())
        if _is_plain(twin) or twin.tobytes() != image.tobytes():
            return None
        return source if (twin.mode, twin.size) == (image.mode, image.size) else None


def file_pixels(image: Any, levels: tuple[float, float] | None) -> NDArray[np.uint8] | None:
    """The picture in the image's file, or None if the image's own pixels are to be used."""
    if image.format not in _DEEP_FORMATS or not hasattr(image, "tile"):
        return None
    try:
        source = _source_worth_reading(image)
        if source is None:
            return None
        if image.format == "TIFF":
            return _native.read_tiff_directory(source, image.tag_v2.offset, levels)
        reader = _native.ImageReader(source, levels)
        return reader.next() if reader.page_count() == 1 else None
    except (Error, OSError, EOFError, ValueError):
        return None  # The file is gone, or only PIL reads it. PIL reports any damage itself.
