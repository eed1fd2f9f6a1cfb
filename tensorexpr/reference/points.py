"""Sets of elements, in batches that are small enough to evaluate at once."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .operators import Array


@dataclass(frozen=True)
class Points:
    """One array for each dimension. Together they broadcast to `shape`."""

    coordinates: tuple[Array, ...]
    shape: tuple[int, ...]


def distinct(values: Array) -> Array:
    """Sorted, without repeats. Several times quicker than np.unique on nearly sorted input."""
    ordered = np.sort(values, axis=None)
    is_first = np.ones(ordered.size, bool)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def flatten(coordinates: Sequence[Array], shape: Sequence[int]) -> Array:
    """Row-major positions. Past 64 bits they are Python's integers."""
    dtype = np.int64 if math.prod(shape) < 1 << 63 else object
    positions = np.zeros((), dtype)
    for coordinate, extent in zip(coordinates, shape, strict=True):
        positions = positions * extent + np.asarray(coordinate, dtype)
    return np.asarray(positions, dtype)


def unflatten(positions: Array, shape: Sequence[int]) -> tuple[Array, ...]:
    coordinates = []
    for extent in reversed(shape[1:]):
        coordinates.append(positions % extent)
        positions = positions // extent
    return tuple(np.asarray(each, np.int64) for each in (positions, *coordinates[::-1]) if shape)


def grid_batches(ticks: Sequence[Array], limit: int) -> Iterator[Points]:
    """Every combination of `ticks`. An index is then computed once a tick, not once a point."""
    pending = [list(ticks)]
    while pending:
        grid = pending.pop()
        lengths = [len(each) for each in grid]
        if math.prod(lengths) > limit:
            longest = lengths.index(max(lengths))
            for half in reversed(np.array_split(grid[longest], 2)):
                pending.append([*grid[:longest], half, *grid[longest + 1 :]])
        elif all(lengths):
            varying = iter(np.ix_(*(each for each in grid if len(each) > 1)))
            yield Points(
                tuple(next(varying) if len(each) > 1 else each.reshape(()) for each in grid),
                tuple(length for length in lengths if length > 1),
            )


def batches(positions: Array, shape: Sequence[int], limit: int) -> Iterator[Points]:
    """The elements at these distinct row-major positions."""
    ticks = [distinct(coordinate) for coordinate in unflatten(positions, shape)]
    if math.prod(map(len, ticks)) == len(positions):
        yield from grid_batches(ticks, limit)
    else:
        for part in np.array_split(positions, -(-len(positions) // limit)):
            yield Points(unflatten(part, shape), part.shape)
