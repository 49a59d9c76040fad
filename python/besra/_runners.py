"""Detector and Session."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypeVar, overload

from numpy.typing import NDArray

from . import _native
from ._detections import Detections, from_native
from ._device import DeviceDetections, native_arrays
from ._errors import Error
from ._images import Array, Frame, Image, lent_to, native_frame
from ._info import DetectorInfo, Statistics, TensorInfo, Timing, model_info
from ._models import Model, native_model
from ._options import DetectorLoad, Load, Selection, StrPath, native_options

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Input: TypeAlias = "Array | Frame | Sequence[Frame]"
"""A tensor, or a batch of frames that pre-processing makes into one."""
Inputs: TypeAlias = "Array | Frame | Sequence[Input] | Mapping[str, Input]"
"""The only input, all of them in order, or all of them by name."""

_Native = TypeVar("_Native", _native.Detector, _native.Session)


def _native_input(value: Any) -> object:
    if isinstance(value, Frame):
        return [value._native]
    if not isinstance(value, (list, tuple)):
        return value
    if not all(isinstance(item, Frame) for item in value):
        raise TypeError("an input is an array, a Frame, or a list of Frames")
    return [frame._native for frame in value]


def native_inputs(inputs: Inputs, expected: Callable[[], list[TensorInfo]]) -> list[object]:
    if isinstance(inputs, (list, tuple)):
        return [_native_input(value) for value in inputs]
    if not isinstance(inputs, Mapping):
        return [_native_input(inputs)]
    names = [info.name for info in expected()]
    if set(inputs) != set(names):
        raise Error(f"the model's inputs are {names}, not {list(inputs)}")
    return [_native_input(inputs[name]) for name in names]


class _Runner(Generic[_Native]):
    _native: _Native

    def clone(self) -> Self:
        """One with its own buffers and threads or stream, which shares this one's weights."""
        clone = object.__new__(type(self))
        clone._native = self._native.clone()
        return clone

    def statistics(self) -> Statistics:
        calls, *stages = self._native.statistics()
        return Statistics(calls, *(Timing(*stage) for stage in stages))

    def reset_statistics(self) -> None:
        self._native.reset_statistics()

    def release_buffers(self) -> None:
        """Frees the memory that runs reuse. The next run makes it again."""
        self._native.release_buffers()


class Detector(_Runner[_native.Detector]):
    """Images in, detections out. Threads that call one detector take turns; clones run at once."""

    def __init__(self, model: Model, **options: Unpack[DetectorLoad]) -> None:
        self._native = _native.Detector(native_model(model), native_options(options))

    @overload
    def detect(self, images: Image, **options: Unpack[Selection]) -> Detections: ...
    @overload
    def detect(
        self, images: list[Any] | tuple[Image, ...], **options: Unpack[Selection]
    ) -> list[Detections]: ...
    def detect(self, images: Any, **options: Unpack[Selection]) -> Detections | list[Detections]:
        """An image is a path, a file's bytes, an RGB array, a PIL image or a Frame.

        A list of images runs as a batch, and gives a list of results.
        """
        many = isinstance(images, (list, tuple))
        batch = list(images) if many else [images]
        selection = native_options(options)
        if all(isinstance(image, bytes) for image in batch):
            found = self._native.detect_encoded(batch, selection)
        else:
            found = self._native.detect(
                [native_frame(image, self._levels) for image in batch], selection
            )
        return list(map(from_native, found)) if many else from_native(found[0])

    def enqueue(
        self,
        images: Iterable[Array | Frame],
        results: DeviceDetections,
        stream: int = 0,
        **options: Unpack[Selection],
    ) -> None:
        """Puts the detection of images on the GPU on a CUDA stream, and does not wait for it.

        `stream` is a cudaStream_t. Keep the images and the results until it has done the work.
        """
        frames = [native_frame(lent_to(stream, image)) for image in images]
        arrays = native_arrays(results, stream)
        self._native.enqueue(frames, arrays, stream, native_options(options))

    def evaluate(
        self,
        annotations: StrPath,
        images: StrPath = "",
        *,
        batch: int = 1,
        results: StrPath = "",
        overwrite: bool | None = None,
        **options: Unpack[Selection],
    ) -> dict[str, Any]:
        """What `besra eval --format json` prints: "map", "map50", and more.

        A data.yaml needs no `images`. `results` gets the detections as a COCO result file.
        """
        given = native_options({**options, "overwrite": overwrite})
        text = self._native.evaluate(annotations, images, given, batch, results)
        return dict(json.loads(text))

    def _levels(self) -> tuple[float, float] | None:
        return self.info.levels

    @cached_property
    def info(self) -> DetectorInfo:
        return DetectorInfo(*self._native.info()["detector"])

    @cached_property
    def labels(self) -> list[str]:
        """Class names by class id."""
        return model_info(self._native.info()).labels


class Session(_Runner[_native.Session]):
    """The bare network: tensors in and out, in the source model's own order, types and layout."""

    def __init__(self, model: Model, **options: Unpack[Load]) -> None:
        self._native = _native.Session(native_model(model), native_options(options))

    def run(self, inputs: Inputs, outputs: Sequence[Array] = ()) -> list[NDArray[Any]]:
        """Results go into the arrays of `outputs`, which must have their types and shapes."""
        return self._native.run(native_inputs(inputs, lambda: self.inputs), list(outputs))

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        return model_info(self._native.info()).inputs

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        return model_info(self._native.info()).outputs
