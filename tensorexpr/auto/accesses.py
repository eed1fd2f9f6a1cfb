"""How a read moves with its reader's loops: an estimate, which only guides choices."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from ..ir.expr import Binary, Cast, Const, Expr, Var
from ..ir.node import postorder
from ..tensor.tensor import Tensor

Span: TypeAlias = tuple[float, float]
"""The first and the last position."""

UNKNOWN_SIZE = 512
"""Stands for a size that has no estimate, or that depends on data."""


class Index(NamedTuple):
    """`offset` plus a multiple of each loop. Loops are known by their positions."""

    offset: float = 0
    steps: tuple[tuple[int, float], ...] = ()
    scattered: frozenset[int] = frozenset()
    """The loops on which it depends in some other way."""

    @property
    def loops(self) -> frozenset[int]:
        return self.scattered.union(loop for loop, _ in self.steps)

    def step(self, loop: int) -> float:
        return math.inf if loop in self.scattered else dict(self.steps).get(loop, 0)

    def span(self, loops: Sequence[Span]) -> Span:
        first = last = self.offset
        for loop, step in self.steps:
            first += step * loops[loop][step < 0]
            last += step * loops[loop][step > 0]
        return first, last

    def through(self, indices: Sequence[Index]) -> Index:
        """This index, once each loop is replaced by one of `indices`."""
        parts = [(step, indices[loop]) for loop, step in self.steps]
        scattered = _scattered(indices[loop] for loop in self.scattered)
        return _sum([(1, Index(self.offset)), (1, scattered), *parts])


def own_index(loop: int) -> Index:
    return Index(0, ((loop, 1),))


def _scattered(parts: Iterable[Index]) -> Index:
    return Index(0, (), frozenset().union(*(part.loops for part in parts)))


def _sum(parts: Sequence[tuple[float, Index]]) -> Index:
    steps: dict[int, float] = {}
    for scale, part in parts:
        for loop, step in part.steps:
            steps[loop] = steps.get(loop, 0) + scale * step
    return Index(
        sum(scale * part.offset for scale, part in parts),
        tuple(sorted(item for item in steps.items() if item[1])),
        frozenset().union(*(part.scattered for _, part in parts)),
    )


class IndexedRead(NamedTuple):
    tensor: Tensor
    indices: tuple[Index, ...]

    @property
    def loops(self) -> frozenset[int]:
        return frozenset().union(*(index.loops for index in self.indices))

    @property
    def is_affine(self) -> bool:
        return not any(index.scattered for index in self.indices)

    def stride(self, loop: int) -> float:
        """The elements between one iteration's read and the next's; infinite if rows apart."""
        if any(index.step(loop) for index in self.indices[:-1]):
            return math.inf
        return abs(self.indices[-1].step(loop)) if self.indices else 0

    def distance(self, loop: int) -> float:
        """As `stride`, but rows of a known length are that far apart."""
        total, pitch = 0.0, 1.0
        for index, extent in zip(self.indices[::-1], self.tensor.shape[::-1], strict=True):
            total += abs(index.step(loop)) * pitch if index.step(loop) else 0
            pitch *= max(extent.value, 1) if isinstance(extent, Const) else math.inf
        return total

    def walks_pixels(self, loop: int, lanes: int) -> bool:
        """Whether `loop` goes from one row to the next, and rows are shorter than a vector."""
        steps = [index.step(loop) for index in self.indices]
        if steps[-2:] != [1, 0] or any(steps[:-2]):
            return False
        width = self.tensor.shape[-1]
        return isinstance(width, Const) and bool(width.value < lanes)

    def through(self, indices: Sequence[Index]) -> IndexedRead:
        return IndexedRead(self.tensor, tuple(index.through(indices) for index in self.indices))


def corners(accesses: Iterable[IndexedRead]) -> list[IndexedRead]:
    """Fewer accesses that span the same boxes: of the taps of a stencil, two are enough."""
    families: dict[object, list[IndexedRead]] = defaultdict(list)
    for access in accesses:
        movement = tuple(index._replace(offset=0) for index in access.indices)
        families[access.tensor, movement].append(access)
    ends = (
        IndexedRead(
            taps[0].tensor, tuple(map(end, zip(*(tap.indices for tap in taps), strict=True)))
        )
        for taps in families.values()
        for end in (min, max)
    )
    return list(dict.fromkeys(ends))


class IndexReader:
    """Turns expressions of `loops` into `Index`es, with `sizes` for the other variables."""

    def __init__(self, loops: Sequence[Var], sizes: Mapping[Expr, int]) -> None:
        self._sizes = sizes
        self._known: dict[Expr, Index] = {var: own_index(at) for at, var in enumerate(loops)}

    def __call__(self, expr: Expr) -> Index:
        for node in postorder([expr], self._known):
            self._known[node] = self._read(node, [self._known[each] for each in node.operands])
        return self._known[expr]

    def _read(self, node: Expr, parts: list[Index]) -> Index:
        is_fixed = not any(part.loops for part in parts)
        match node:
            case Const(value):
                return Index(value if math.isfinite(value) else 0)
            case Var():
                return Index(self._sizes.get(node, UNKNOWN_SIZE))
            case Cast():
                return parts[0]
            case Binary("+" | "-" as op):
                return _sum([(1, parts[0]), (1 if op == "+" else -1, parts[1])])
            case Binary("*", a, b) if is_fixed or isinstance(a, Const) or isinstance(b, Const):
                scale, scaled = sorted(parts, key=lambda part: bool(part.loops))
                return _sum([(scale.offset, scaled)])
            case Binary("//" | "truncdiv" | "%" | "truncmod" as op) if is_fixed and parts[1].offset:
                return Index(divmod(parts[0].offset, parts[1].offset)[op in ("%", "truncmod")])
            case Binary("//" | "truncdiv", _, Const(divisor)) if divisor:
                return _sum([(1 / divisor, parts[0])])
            case Binary("min" | "max" as op) if is_fixed:
                return Index((min if op == "min" else max)(part.offset for part in parts))
            case Binary("min" | "max") if not all(part.loops for part in parts):
                return parts[0] if parts[0].loops else parts[1]  # a clamp: right but at the borders
        return Index(UNKNOWN_SIZE) if is_fixed else _scattered(parts)
