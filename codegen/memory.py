"""Aligned arrays, their addresses, and the scratch blocks that calls share."""

from __future__ import annotations

import ctypes
import math
import os
from collections import deque
from typing import Any, TypeAlias

import numpy as np

from ..ir.arrays import numpy_type
from ..ir.errors import OutOfMemoryError
from ..ir.limits import MAX_BUFFER_BYTES
from ..ir.memory import ALIGNMENT

Array: TypeAlias = "np.ndarray[Any, Any]"

MAX_KEPT_SCRATCH_BYTES = 1 << 30

pointer_at = ctypes.c_void_p.from_address
DATA_FIELD = object.__basicsize__
"""NumPy's ABI puts an array's data pointer right after the object header (PyArray_DATA)."""


def address(array: Array) -> int:
    """As `array.ctypes.data`, which alone takes longer than a small kernel."""
    return pointer_at(id(array) + DATA_FIELD).value or 0


def aligned_empty(shape: tuple[int, ...], dtype: str, purpose: str) -> Array:
    """An uninitialised C-ordered array. `purpose` names it if there is no room."""
    element = numpy_type(dtype)
    size = math.prod(shape) * element.itemsize
    try:
        block = _bytes(min(size, MAX_BUFFER_BYTES) + ALIGNMENT)
        return np.ndarray(shape, element, block, -address(block) % ALIGNMENT)
    except (MemoryError, TypeError, ValueError):
        raise OutOfMemoryError(
            f"{purpose} needs {size:,} bytes, which cannot be allocated. "
            "Use smaller sizes, or compute large stages in tiles with compute_at."
        ) from None


def aligned(array: Array, purpose: str) -> Array:
    """`array`, or a copy if it does not start on a cache line."""
    if address(array) % ALIGNMENT == 0:
        return array
    copy = aligned_empty(array.shape, array.dtype.name, purpose)
    copy[...] = array
    return copy


def _bytes(count: int) -> Array:
    try:
        return np.empty(count, np.uint8)
    except MemoryError:
        release_scratch()  # what is kept only for speed may be what takes the room
        return np.empty(count, np.uint8)


_idle_scratch: deque[Array] = deque(maxlen=2 * (os.cpu_count() or 1))
"""Fresh pages fault on first touch, which can cost more than the kernel, so blocks are kept.

No lock guards them: a deque's pop and append are atomic.
"""


def borrow_scratch(size: int, purpose: str) -> Array:
    try:
        block = _idle_scratch.pop()
        if block.size >= size:
            return block
        del block  # freed before its larger replacement is allocated
    except IndexError:
        pass
    return aligned_empty((size,), "uint8", purpose)


def return_scratch(block: Array) -> None:
    if block.size <= MAX_KEPT_SCRATCH_BYTES:
        _idle_scratch.append(block)


def release_scratch() -> None:
    """Frees the scratch blocks that are kept between calls."""
    _idle_scratch.clear()
