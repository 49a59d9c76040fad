"""Where models come from, and engines."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from . import _native
from ._errors import Error
from ._images import Array
from ._info import DTYPES, Compatibility
from ._options import Build, DetectorLoad, StrPath, native_options

if TYPE_CHECKING:
    from typing_extensions import Unpack


class ModelSource:
    """A model's path, or a model in memory."""

    def __init__(self, path: StrPath | _native.ModelSource) -> None:
        self._native = path if isinstance(path, _native.ModelSource) else _native.ModelSource(path)

    @staticmethod
    def from_memory(model: bytes, weights: bytes = b"", folder: StrPath = "") -> ModelSource:
        """`weights` is the second file of a two-file model; `folder` holds any others."""
        return ModelSource(_native.ModelSource.from_memory(model, weights, folder))


Model: TypeAlias = "StrPath | bytes | ModelSource"
"""A model, engine or config file, "hf:OWNER/NAME", or the content of such a file."""


def native_model(model: Model) -> _native.ModelSource:
    if isinstance(model, bytes):
        model = ModelSource.from_memory(model)
    return (model if isinstance(model, ModelSource) else ModelSource(model))._native


def build_engine(model: Model, **options: Unpack[Build]) -> bytes:
    """The model with its pre-processing, head, labels and thresholds. A key encrypts it."""
    return _native.build_engine(native_model(model), native_options(options))


def write_engine(
    path: StrPath, model: Model, *, overwrite: bool | None = None, **options: Unpack[Build]
) -> None:
    """The same as build_engine, as a file that appears whole or not at all."""
    given = native_options({**options, "overwrite": overwrite})
    _native.write_engine(path, native_model(model), given)


def check_compatibility(model: Model, **options: Unpack[DetectorLoad]) -> Compatibility:
    """Whether the model would run with these options. Nothing is compiled."""
    return Compatibility(*_native.check_compatibility(native_model(model), native_options(options)))


def _dtype_index(dtype: DTypeLike) -> int:
    name = dtype if isinstance(dtype, str) and dtype in DTYPES else np.dtype(dtype).name
    if name not in DTYPES:
        raise Error(f"a tensor's elements cannot be {name}")
    return DTYPES.index(name)


def _plain(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    return int(value) if isinstance(value, bool) else value


class ModelBuilder:
    """Makes a model from ONNX's operators. Values are known by name."""

    def __init__(self, opset: int = 17) -> None:
        self._native = _native.ModelBuilder(opset)

    def add_input(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        """-1 marks an extent that is not fixed."""
        self._native.add_input(name, _dtype_index(dtype), shape)

    def add_weight(self, name: str, value: Array) -> None:
        """The elements are read by build()."""
        self._native.add_weight(name, value)

    def add_node(
        self, type: str, inputs: Sequence[str], outputs: Sequence[str], /, **attributes: Any
    ) -> None:
        """An attribute is an int, a float, a string, a list of one of those, or an array."""
        plain = {name: _plain(value) for name, value in attributes.items()}
        self._native.add_node(type, inputs, outputs, plain)

    def add_output(self, name: str, dtype: DTypeLike, shape: Sequence[int]) -> None:
        self._native.add_output(name, _dtype_index(dtype), shape)

    def build(self) -> ModelSource:
        """Faults in the model show when it is loaded."""
        return ModelSource(self._native.build())
