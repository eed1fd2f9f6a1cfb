"""Expressions that exist only on vectors. The scalar nodes also apply lane by lane."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from .dtypes import BOOL
from .expr import Binary, Const, Expr, chain
from .memory import Buffer


@dataclass(frozen=True, eq=False, repr=False)
class Broadcast(Expr):
    value: Expr
    lanes: int


@dataclass(frozen=True, eq=False, repr=False)
class Pack(Expr):
    """A vector of separately computed scalars."""

    values: tuple[Expr, ...]

    def _result_lanes(self) -> int:
        return len(self.values)


@dataclass(frozen=True, eq=False, repr=False)
class Lane(Expr):
    vector: Expr
    position: int

    def _result_lanes(self) -> int:
        return 1


@dataclass(frozen=True, eq=False, repr=False)
class Shuffle(Expr):
    """The chosen lanes of `a` followed by `b`."""

    a: Expr
    b: Expr
    positions: tuple[int, ...]

    def _result_lanes(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False, repr=False)
class FirstLanes(Expr):
    """True in the lanes below `count`, which may be any integer."""

    count: Expr
    lanes: int

    def _result_dtype(self) -> str:
        return BOOL


@dataclass(frozen=True, eq=False, repr=False)
class VectorLoad(Expr):
    """Consecutive elements. A lane whose `mask` is false touches no memory and is unspecified."""

    symbol_field: ClassVar[str] = "buffer"
    buffer: Buffer
    offset: Expr
    lanes: int
    mask: Expr | None

    def _result_dtype(self) -> str:
        return self.buffer.dtype


def reach(mask: Expr | None, lanes: int) -> int:
    """How many leading lanes `mask` may leave on."""
    terms = chain("&", mask) if isinstance(mask, Binary) else [mask]
    counts = [
        t.count.value for t in terms if isinstance(t, FirstLanes) and isinstance(t.count, Const)
    ]
    return min([lanes, *counts])
