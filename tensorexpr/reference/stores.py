"""The elements of a tensor that are known so far."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ..ir.arrays import numpy_type
from ..ir.errors import OutOfMemoryError
from .operators import Array
from .points import flatten

_MAX_DENSE_ELEMENTS = 1 << 27


class ElementStore(Protocol):
    shape: tuple[int, ...]

    def get(self, coordinates: Sequence[Array]) -> tuple[Array, Array | None]:
        """The values, and which of them are not known yet; None if all are."""

    def put(self, coordinates: Sequence[Array], values: Array) -> None:
        """Records values at distinct coordinates."""


class DenseStore:
    def __init__(self, array: Array, complete: bool) -> None:
        self.array, self.shape = array, array.shape
        self.absent_count = 0 if complete else array.size
        self._known = np.zeros(array.shape if self.absent_count else (), bool)

    def get(self, coordinates: Sequence[Array]) -> tuple[Array, Array | None]:
        where = tuple(coordinates)
        absent = np.asarray(~self._known[where]) if self.absent_count else None
        return np.asarray(self.array[where]), absent

    def put(self, coordinates: Sequence[Array], values: Array) -> None:
        if self.absent_count:
            where = tuple(coordinates)
            self.absent_count -= int(np.count_nonzero(~self._known[where]))
            self.array[where], self._known[where] = values, True


class SparseStore:
    """For a stage that is too large to hold, of which few elements are needed."""

    def __init__(self, shape: tuple[int, ...], dtype: str) -> None:
        self.shape = shape
        # A last entry past every element, so that each search finds a slot.
        size = math.prod(shape)
        self._positions = np.array([size], np.int64 if size < 1 << 63 else object)
        self._values = np.zeros(1, numpy_type(dtype))

    def get(self, coordinates: Sequence[Array]) -> tuple[Array, Array | None]:
        positions = flatten(coordinates, self.shape)
        slots = np.searchsorted(self._positions, positions)
        absent = np.asarray(self._positions[slots] != positions, bool)
        return np.asarray(self._values[slots]), absent

    def put(self, coordinates: Sequence[Array], values: Array) -> None:
        positions, values = np.broadcast_arrays(flatten(coordinates, self.shape), values)
        order = np.argsort(positions, axis=None)
        slots = np.searchsorted(self._positions, positions.ravel()[order])
        self._positions = np.insert(self._positions, slots, positions.ravel()[order])
        self._values = np.insert(self._values, slots, values.ravel()[order])


def zeros(name: str, shape: tuple[int, ...], dtype: str) -> Array:
    try:
        return np.zeros(shape, numpy_type(dtype))
    except (MemoryError, ValueError):
        raise OutOfMemoryError(
            f"evaluate: {name}, of shape {shape}, does not fit in memory. Use smaller sizes."
        ) from None


def empty_store(name: str, shape: tuple[int, ...], dtype: str, needed_whole: bool) -> ElementStore:
    size = math.prod(shape)
    if needed_whole or size <= _MAX_DENSE_ELEMENTS:
        return DenseStore(zeros(name, shape, dtype), complete=False)
    return SparseStore(shape, dtype)
