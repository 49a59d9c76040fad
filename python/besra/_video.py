"""Video files, streams and cameras, and the objects in them."""

from __future__ import annotations

import contextlib
import os
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._detections import Detection, Detections, from_native, native_detections
from ._errors import Error
from ._images import Frame, Image, native_frame
from ._options import StrPath, native_options

if TYPE_CHECKING:
    from typing_extensions import Self

_INTERRUPT_LATENCY_MS = 100


class VideoFrame(Frame):
    """A frame as a player shows it, in YUV or RGB. It counts as an image anywhere."""

    source: int
    """Its place in the reader's list."""
    index: int
    """From 0, counting skipped and dropped frames too."""
    time: float
    """Seconds since the source's first frame."""

    def __init__(self, native: _native.Frame, source: int, index: int, time: float) -> None:
        self._native, self.source, self.index, self.time = native, source, index, time

    def to_rgb(self) -> NDArray[np.uint8]:
        return _native.to_rgb(self._native)


@dataclass(frozen=True)
class VideoStatus:
    name: str
    """The given name, or else the path or the URL without its secrets."""
    live: bool
    ended: bool
    frame_rate: float
    """0 while unknown, as is `length`, in frames."""
    length: int
    dropped: int
    reconnects: int
    stream: int | None = None
    """As `streams` chose it."""


def _input_options(options: Mapping[str, object] | None) -> list[str]:
    return [f"{name}={value}" for name, value in (options or {}).items()]


def count_video_streams(
    source: StrPath,
    *,
    timeout: float | None = None,
    input_options: Mapping[str, object] | None = None,
) -> int:
    """Cover art and thumbnails are no streams, and the renditions of one programme are one."""
    options = {"timeout": timeout, "input_option": _input_options(input_options)}
    return _native.count_video_streams(os.fsencode(source), native_options(options))


class VideoReader(Iterator[VideoFrame]):
    """Decodes one source or several side by side: files, URLs or V4L2 devices.

    A source that fails or is damaged raises its error once, after its last frame; reading on gives
    the others. `names` has what to call each source. `streams` says which video stream to read,
    from 0: one number for all sources, or an entry for each.
    """

    def __init__(
        self,
        sources: StrPath | Sequence[StrPath],
        *,
        decoder: str | None = None,
        every: int = 1,
        live: bool | None = None,
        timeout: float | None = None,
        reconnects: int | None = None,
        input_options: Mapping[str, object] | None = None,
        names: str | Sequence[str | None] = (),
        streams: int | Sequence[int | None] = (),
        levels: tuple[float, float] | None = None,
    ) -> None:
        listed = [sources] if isinstance(sources, (str, os.PathLike)) else sources
        options = {
            "decoder": decoder,
            "every": every,
            "levels": levels,
            "live": live,
            "timeout": timeout,
            "reconnects": reconnects,
            "input_option": _input_options(input_options),
        }
        self._native = _native.VideoReader(
            list(map(os.fsencode, listed)),
            [os.fsencode(name or "") for name in ([names] if isinstance(names, str) else names)],
            [streams] if isinstance(streams, int) else list(streams),
            native_options(options),
        )
        weakref.finalize(self, self._native.stop)  # Also at the interpreter's exit.

    def read(self, most: int = 1) -> list[VideoFrame]:
        """Waits for a frame, and gives up to `most` of those that are ready; none after the end."""
        while True:
            frames = self._native.read(most, _INTERRUPT_LATENCY_MS)
            if frames or self._native.ended():
                return [VideoFrame(*frame) for frame in frames]

    def status(self, source: int = 0) -> VideoStatus:
        return VideoStatus(*self._native.status(source))

    def stop(self) -> None:
        """Ends every source, and a read that is waiting on another thread."""
        self._native.stop()

    def __next__(self) -> VideoFrame:
        for frame in self.read():
            return frame
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


class VideoWriter:
    """Writes an MP4 file, which plays up to its last second whatever ends the program.

    An older file stays until there is a frame to put in its place. A `with` block finishes it.
    """

    def __init__(self, path: StrPath) -> None:
        self._native = _native.VideoWriter(path)
        self._lock = threading.Lock()
        self._is_finished = False

    def write(self, image: Image, time: float) -> None:
        """`time` is in seconds. Images are fitted into the size of the first."""
        with self._lock:
            self._native.write(native_frame(image), time)

    def finish(self) -> None:
        with self._lock:
            self._is_finished = True
            self._native.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *details: object) -> None:
        if self._is_finished:
            return
        # The error that ended the block says more.
        with contextlib.suppress(*([Error] if kind else [])):
            self.finish()


class Tracker:
    """Follows the objects of one video, by ByteTrack.

    A box above `score` may start a track, and a weaker one can only continue one. An unseen object
    keeps its id for `lost_seconds`.
    """

    def __init__(self, *, score: float = 0.25, lost_seconds: float = 1) -> None:
        options = {"track_score": score, "lost_seconds": lost_seconds}
        self._native = _native.Tracker(native_options(options))

    def update(self, detections: Iterable[Detection], time: float) -> Detections:
        """The next frame's detections with their track ids. `time` is in seconds."""
        return from_native(self._native.update(native_detections(detections), time))
