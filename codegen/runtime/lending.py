"""Arrays for a Python callback that stay valid if it keeps them.

A kernel's own buffers lie on the stack or in a scratch block, where the next stage or call
overwrites them. A view of those cannot be taken back, so the callback works on a copy.
"""

from __future__ import annotations

import ctypes
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...ir.arrays import numpy_type
from ..memory import Array, address, aligned_empty


class MemoryWindow(NamedTuple):
    """Dense elements in a kernel's memory."""

    start: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def stop(self) -> int:
        return self.start + math.prod(self.shape) * numpy_type(self.dtype).itemsize


class Loan:
    """The memory of one callback's windows: the caller's own `arrays`, and copies of the rest."""

    def __init__(self, windows: Iterable[MemoryWindow], arrays: Sequence[Array]) -> None:
        self._blocks = [(address(array), array) for array in arrays]
        self._copies: list[tuple[Array, Array, Array]] = []
        for start, stop, dtype in _runs(each for each in windows if self._block_of(each) is None):
            bits = f"uint{8 * numpy_type(dtype).itemsize}"
            raw = memoryview((ctypes.c_char * (stop - start)).from_address(start))
            memory = np.frombuffer(raw, bits)
            before, copy = memory.copy(), aligned_empty(memory.shape, bits, "a callback's array")
            copy[...] = before
            self._blocks.append((start, copy))
            self._copies.append((memory, before, copy))

    def array(self, window: MemoryWindow) -> Array:
        if (found := self._block_of(window)) is None:
            return np.empty(window.shape, window.dtype)
        start, block = found
        return np.ndarray(window.shape, window.dtype, block, window.start - start)

    def settle(self) -> None:
        """Writes back just what has changed, since other threads may have written the rest."""
        for memory, before, copy in self._copies:
            np.copyto(memory, copy, where=copy != before)

    def _block_of(self, window: MemoryWindow) -> tuple[int, Array] | None:
        stop = window.stop
        for start, block in self._blocks:
            if start <= window.start < stop <= start + block.nbytes:
                return start, block
        return None


def _runs(windows: Iterable[MemoryWindow]) -> Iterator[tuple[int, int, str]]:
    """Windows that overlap share one copy, in which each sees what is written through another."""
    pending = sorted((each for each in windows if all(each.shape)), reverse=True)
    while pending:
        first = pending.pop()
        stop = first.stop
        while pending and pending[-1].start < stop:
            stop = max(stop, pending.pop().stop)
        yield first.start, stop, first.dtype
