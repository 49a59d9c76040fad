"""What the library reports: errors, and messages for the logger "besra"."""

import enum
import logging


class ErrorCode(enum.IntEnum):
    INVALID_ARGUMENT = 1
    INVALID_DATA = 2
    UNSUPPORTED = 3
    LIMIT_EXCEEDED = 4
    IO = 5
    OUT_OF_MEMORY = 6
    DEVICE_UNAVAILABLE = 7
    DEVICE_LOST = 8
    INTERNAL = 9
    TIMED_OUT = 10
    CANCELLED = 11
    QUEUE_FULL = 12


class Error(Exception):
    """What Besra raises. The message names the file, the place and the cause."""

    __module__ = "besra"

    def __init__(self, message: str, code: int = ErrorCode.INVALID_ARGUMENT) -> None:
        super().__init__(message)
        self.code = ErrorCode(code)


def log(level: int, message: str) -> None:
    levels = (logging.DEBUG, logging.INFO, logging.WARNING)
    logging.getLogger("besra").log(levels[level], "%s", message)
