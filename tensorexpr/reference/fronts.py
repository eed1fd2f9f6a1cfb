"""A recurrence's elements in fronts: sets that can be computed at once, found by trying."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from ..ir.errors import ArgumentError
from ..tensor.tensor import Tensor
from .operators import Array
from .points import unflatten
from .program import Task

_MAX_SIGNED_AXES = 3


class Fronts:
    """A front is the elements of one level, a weighted sum of their indices.

    When one turns out to need some of its own elements, the next weights are taken. At last each
    element is a front by itself, and one that needs itself is an error.
    """

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._shape, self._choices = shape, _weights(len(shape))
        self._weights = next(self._choices, None)
        self._open: dict[tuple[Tensor, int], list[Array]] = defaultdict(list)
        self._stack: list[tuple[Tensor, int, Array]] = []

    def run(
        self, tensor: Tensor, positions: Array, fill: Callable[[Array], Task[None]]
    ) -> Task[None]:
        """Has `fill` compute `positions`, front by front."""
        while any(self._is_open(tensor, *each) for each in self._split(positions)):
            if self._weights is None:
                raise self._cycle(tensor, positions)
            self._weights, self._open = next(self._choices, None), defaultdict(list)
        weights, fronts = self._weights, self._split(positions)
        if self._stack:  # the nearest needs much of what the others do, and so makes wide fronts
            fronts.sort(key=lambda each: abs(each[0] - self._stack[-1][1]))
        for done, (level, front) in enumerate(fronts):
            if self._weights is not weights:
                rest = np.concatenate([each for _, each in fronts[done:]])
                return (yield from self.run(tensor, np.sort(rest), fill))
            (waiting := self._open[tensor, level]).append(front)
            self._stack.append((tensor, level, front))
            yield from fill(front)
            self._stack.pop()
            waiting.pop()
        return None

    def _split(self, positions: Array) -> list[tuple[int, Array]]:
        levels = positions
        if self._weights is not None:
            levels = np.dot(self._weights, unflatten(positions, self._shape))
        order = np.argsort(levels, kind="stable")
        parts = np.split(order, np.flatnonzero(np.diff(levels[order])) + 1)
        return [(int(levels[part[0]]), positions[part]) for part in parts]

    def _is_open(self, tensor: Tensor, level: int, front: Array) -> bool:
        return any(np.isin(front, each).any() for each in self._open.get((tensor, level), ()))

    def _cycle(self, tensor: Tensor, positions: Array) -> ArgumentError:
        again = next(
            front for level, front in self._split(positions) if self._is_open(tensor, level, front)
        )
        last, _, latest = self._stack[-1]
        first, second = (
            f"{owner.name}{[int(at[0]) for at in unflatten(front, self._shape)]}"
            for owner, front in ((tensor, again), (last, latest))
        )
        cycle = (
            f"{first} waits for itself"
            if first == second
            else f"{first} and {second} wait for each other"
        )
        return ArgumentError(
            f"recurrence {tensor.op.name} has no order: {cycle}. Read only earlier elements."
        )


def _weights(rank: int) -> Iterator[tuple[int, ...]]:
    """Each axis alone, and then diagonals."""
    yield from (tuple(int(at == axis) for at in range(rank)) for axis in range(rank) if rank > 1)
    for base in (1, 2, 4) if rank > 1 else ():
        for signs in itertools.islice(
            itertools.product((1, -1), repeat=rank - 1), 1 << _MAX_SIGNED_AXES
        ):
            yield tuple(sign * base ** (rank - 1 - at) for at, sign in enumerate((1, *signs)))
