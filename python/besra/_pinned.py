"""Host memory that a GPU reads where it lies."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._errors import Error
from ._info import DTYPES


def pinned(
    shape: int | Sequence[int], dtype: DTypeLike = np.uint8, *, device: str = "cuda"
) -> NDArray[Any]:
    """A zeroed array in page-locked memory, from which a GPU reads images and tensors in place.

    It is slow to allocate, so keep it from call to call. For "cpu" the memory is ordinary.
    """
    element = np.dtype(dtype)
    if element.name not in DTYPES or element.kind not in "biuf" or not element.isnative:
        raise Error(f"a pinned array's elements cannot be {element}")
    extents = [operator.index(extent) for extent in np.atleast_1d(shape)]
    return _native.pinned(extents, DTYPES.index(element.name), device)
