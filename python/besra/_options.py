"""Keyword arguments, which are the command line's flags with underscores for dashes."""

import functools
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from . import _native
from ._errors import Error

StrPath = str | os.PathLike[str]
Size = int | tuple[int, int] | str
"""Width and height."""


class Preprocess(TypedDict, total=False):
    size: Size | None
    resize: Literal["letterbox", "top-left", "stretch"] | None
    interpolation: (
        Literal[
            "bilinear",
            "bicubic",
            "nearest",
            "antialias",
            "antialias-bicubic",
            "align-corners",
            "asymmetric",
            "nearest-exact",
            "gaussian",
            "gaussian-scipy",
        ]
        | None
    )
    pad_value: float | None
    color: Literal["rgb", "bgr"] | None
    mean: float | Sequence[float] | None
    std: float | Sequence[float] | None


class Load(Preprocess, total=False):
    device: str | None
    backend: str | None
    precision: Literal["fp32", "fp16", "bf16", "int8"] | None
    threads: int | None
    performance: Literal["low", "normal", "high"] | None
    batch: int | tuple[int, int, int] | None
    workspace_limit: int | None
    weights: StrPath | None
    text_model: StrPath | None
    labels: StrPath | None
    head: str | None
    anchors: Sequence[float] | Sequence[Sequence[float]] | None
    plugin: StrPath | Sequence[StrPath] | None
    key: bytes | str | None
    key_file: StrPath | None
    levels: tuple[float, float] | Literal["auto"] | None


class Selection(TypedDict, total=False):
    prompt: str | Sequence[str] | None
    score: float | None
    iou: float | None
    top_k: int | None
    max_detections: int | None
    classes: int | Iterable[int] | Literal["all"] | None
    nms: Literal["class", "agnostic", "none"] | None
    multi_label: bool | None
    tile: Size | None
    tile_overlap: float | None


class InputOptions(Preprocess, total=False):
    crop: tuple[int, int, int, int] | None


class DetectorLoad(Load, Selection, total=False):
    """Thresholds that are given at load are the defaults of every call."""


class Build(DetectorLoad, total=False):
    allow_batches: str | Iterable[int] | None
    allow_sizes: str | Iterable[Size] | None
    inputs: Mapping[str, InputOptions] | None
    calibration: StrPath | Sequence[StrPath] | None
    calibration_table: StrPath | None
    calibration_method: Literal["percentile", "minmax", "entropy"] | None
    recursive: bool | None


class Serving(DetectorLoad, total=False):
    instances: int | None
    batch_delay_us: int | None


NO_OPTIONS = _native.Options()
_REPEATED = frozenset(("plugin", "calibration", "input_option", "prompt"))
_NOT_TEXT = frozenset(("key", "inputs"))


def _text(value: Any) -> str:
    if isinstance(value, (int, float, str)):
        return str(value)
    if isinstance(value, (bytes, os.PathLike)):
        return os.fsdecode(value)
    if hasattr(value, "tolist"):
        return _text(value.tolist())
    return ",".join(map(_text, value))


def _prompt(item: Any) -> str:
    if not isinstance(item, (str, bytes)):
        raise TypeError(f"prompt takes a text or one flat list of texts, but holds {item!r}")
    return _text(item)


def _settings(keywords: Mapping[str, Any]) -> tuple[tuple[str, str], ...]:
    settings = []
    for name, value in keywords.items():
        if value is None or name in _NOT_TEXT:
            continue
        if name in _REPEATED and not isinstance(value, (str, bytes, os.PathLike)):
            settings += [(name, (_prompt if name == "prompt" else _text)(item)) for item in value]
        elif name == "allow_sizes" and not isinstance(value, str):
            settings.append((name, ",".join(_text(size).replace(",", "x") for size in value)))
        else:
            settings.append((name, _text(value)))
    return tuple(settings)


def _parse(settings: tuple[tuple[str, str], ...]) -> _native.Options:
    options = _native.Options()
    for name, text in settings:
        # A prompt is UTF-8 whatever the locale is. The library refuses a lone surrogate.
        encoded = text.encode(errors="surrogatepass") if name == "prompt" else os.fsencode(text)
        options.set(name.replace("_", "-"), encoded)
    return options


# A loop gives the same keywords to every call.
_parse_once = functools.lru_cache(maxsize=64)(_parse)


def native_options(keywords: Mapping[str, Any]) -> _native.Options:
    if not keywords:
        return NO_OPTIONS
    if _NOT_TEXT.isdisjoint(keywords):
        return _parse_once(_settings(keywords))
    options = _parse(_settings(keywords))
    if (key := keywords.get("key")) is not None:
        options.set_key(key.encode() if isinstance(key, str) else key)
    for name, given in (keywords.get("inputs") or {}).items():
        options.set_input(name, given.get("crop"), native_options({**given, "crop": None}))
    return options


def milliseconds(timeout: float | None) -> int:
    """Seconds as the library's timeout, in which 0 is none."""
    if timeout is None or timeout == math.inf:
        return 0
    if not timeout > 0:
        raise Error(f"a timeout is more than 0 seconds, or None, and not {timeout}")
    return math.ceil(timeout * 1000)
