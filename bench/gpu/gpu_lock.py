"""Turns on the GPU, among the processes that time something on it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class GpuLock:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_held = False

    @contextmanager
    def held(self) -> Iterator[None]:
        with self.path.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            self.is_held = True
            try:
                yield
            finally:
                self.is_held = False
