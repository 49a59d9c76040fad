"""Many models by name, with futures for the asynchronous calls."""

from __future__ import annotations

import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from typing import TYPE_CHECKING, Any, Literal

from numpy.typing import NDArray

from . import _native
from ._detections import Detections, from_native
from ._errors import Error, ErrorCode
from ._images import Array, Image, native_frame
from ._info import ModelInfo, model_info
from ._models import Model, native_model
from ._options import Selection, Serving, milliseconds, native_options
from ._runners import Inputs, native_inputs

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_Gives = Literal["nothing", "detections", "outputs"]


class _Task(Future[Any]):
    def __init__(self, manager: _native.Manager, gives: _Gives) -> None:
        super().__init__()
        self._manager = manager
        self.gives = gives
        self.stamp = 0
        # Makes the library's cancellation and the future's one step, as the task's event sees it.
        self._cancelling = threading.RLock()

    def cancel(self) -> bool:
        with self._cancelling:
            if self.done():
                return self.cancelled()
            try:
                stopped = self._manager.cancel(self.stamp)
            except Error:  # The manager is closing, and ends the task itself.
                return False
            return stopped and super().cancel()

    def fail(self, error: Error) -> None:
        with self._cancelling:
            if error.code == ErrorCode.CANCELLED:
                super().cancel()
        # This also wakes those who wait for a cancelled future.
        if self.set_running_or_notify_cancel():
            self.set_exception(error)


class _Events:
    """Ends the futures, on the manager's thread. It must not keep the Manager alive."""

    def __init__(self, on_device_lost: Callable[[str, Error], object] | None) -> None:
        self.on_device_lost = on_device_lost
        self.tickets = itertools.count(1)
        self.pending: dict[int, tuple[_Task, object]] = {}
        self.thread: int | None = None

    def __call__(
        self,
        ticket: int,
        model: str,
        error: Error | None,
        found: _native.Detections,
        outputs: list[NDArray[Any]],
    ) -> None:
        self.thread = threading.get_ident()
        if ticket == 0:
            if self.on_device_lost and error:
                self.on_device_lost(model, error)
            return
        task, _ = self.pending.pop(ticket)
        if error:
            task.fail(error)
        elif task.gives == "detections":
            task.set_result(from_native(found))
        else:
            task.set_result(outputs if task.gives == "outputs" else None)


def _close(manager: _native.Manager, events: _Events) -> None:
    if events.thread == threading.get_ident():
        # The manager's thread cannot wait for its own end.
        threading.Thread(target=manager.close, daemon=False).start()
    else:
        manager.close()


class Manager:
    """Any thread may call it. Tasks for a model that is loading wait for it.

    Timeouts are in seconds. A future's callbacks run on the manager's thread, so they may start
    tasks, but not wait for a future. `on_device_lost` gets a model's name and the error when its
    device is lost.
    """

    def __init__(
        self,
        *,
        queue_limit: int | None = None,
        on_device_lost: Callable[[str, Error], object] | None = None,
    ) -> None:
        self._events = _Events(on_device_lost)
        self._loads: weakref.WeakValueDictionary[str, _Task] = weakref.WeakValueDictionary()
        self._native = _native.Manager(self._events, native_options({"queue_limit": queue_limit}))
        self._finalizer = weakref.finalize(self, _close, self._native, self._events)

    def close(self) -> None:
        """Cancels the tasks that have not started, and waits for the others."""
        self._finalizer()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def load(self, name: str, model: Model, **options: Unpack[Serving]) -> None:
        self._native.load(name, native_model(model), native_options(options))

    def detect(
        self, name: str, image: Image, *, timeout: float | None = None, **options: Unpack[Selection]
    ) -> Detections:
        frame, selection = self._frame(name, image), native_options(options)
        return from_native(self._native.detect(name, frame, selection, milliseconds(timeout)))

    def run(self, name: str, inputs: Inputs, *, timeout: float | None = None) -> list[NDArray[Any]]:
        given = native_inputs(inputs, lambda: self.info(name).inputs)
        return self._native.run(name, given, milliseconds(timeout))

    def unload(self, name: str) -> None:
        """The name is free at once. The model goes when the tasks that it has accepted are done."""
        self._native.unload(name)

    def load_async(
        self, name: str, model: Model, *, timeout: float | None = None, **options: Unpack[Serving]
    ) -> Future[None]:
        arguments = name, native_model(model), native_options(options), milliseconds(timeout)
        self._loads[name] = load = self._submit("nothing", self._native.load_async, arguments)
        return load

    def detect_async(
        self, name: str, image: Image, *, timeout: float | None = None, **options: Unpack[Selection]
    ) -> Future[Detections]:
        """The pixels are not copied, so they must not change until the future is done."""
        arguments = name, self._frame(name, image), native_options(options), milliseconds(timeout)
        return self._submit("detections", self._native.detect_async, arguments)

    def run_async(
        self,
        name: str,
        inputs: Inputs,
        outputs: Sequence[Array] = (),
        *,
        timeout: float | None = None,
    ) -> Future[list[NDArray[Any]]]:
        given = native_inputs(inputs, lambda: self.info(name).inputs)
        arguments = name, given, list(outputs), milliseconds(timeout)
        return self._submit("outputs", self._native.run_async, arguments)

    def unload_async(self, name: str) -> Future[None]:
        return self._submit("nothing", self._native.unload_async, (name,))

    def models(self) -> list[str]:
        """The names of the models that are ready."""
        return self._native.models()

    def info(self, name: str) -> ModelInfo:
        return model_info(self._native.info(name))

    def _frame(self, name: str, image: Image) -> _native.Frame:
        return native_frame(image, lambda: self._levels(name))

    def _levels(self, name: str) -> tuple[float, float] | None:
        """An engine may store them, so a file cannot be decoded before its model is loaded."""
        if (load := self._loads.get(name)) and not load.done() and name not in self.models():
            if self._events.thread == threading.get_ident():
                raise Error(f"a callback cannot read a file for '{name}', which is still loading")
            wait([load])
        detector = self.info(name).detector
        return detector.levels if detector else None

    def _submit(
        self, gives: _Gives, start: Callable[..., int], arguments: tuple[Any, ...]
    ) -> _Task:
        # The event may come before the stamp does. Until it comes, `pending` holds the pixels.
        ticket, task = next(self._events.tickets), _Task(self._native, gives)
        self._events.pending[ticket] = task, arguments
        try:
            task.stamp = start(ticket, *arguments)
        except (Error, TypeError):
            del self._events.pending[ticket]
            raise
        return task
