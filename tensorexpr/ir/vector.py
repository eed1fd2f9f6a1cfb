"""Expressions that exist only on vectors. The scalar nodes also apply lane by lane."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

from .dtypes import BOOL, bits
from .expr import Binary, Const, Expr, chain
from .memory import Address, Buffer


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


@dataclass(frozen=True, eq=False, repr=False)
class Gather(Expr):
    """The elements at `base` plus each of `offsets`, with a `mask` like that of `VectorLoad`.

    It takes its buffer's address, so that passes assume that it may read any element.
    """

    start: Address
    base: Expr
    offsets: Expr
    mask: Expr

    def _result_dtype(self) -> str:
        return self.start.buffer.dtype

    def _result_lanes(self) -> int:
        return self.offsets.lanes


@dataclass(frozen=True, eq=False, repr=False)
class VectorReduce(Expr):
    """All the lanes combined by a commutative operator, in any order."""

    op: str
    vector: Expr

    def _result_lanes(self) -> int:
        return 1


@dataclass(frozen=True, eq=False, repr=False)
class DotProduct(Expr):
    """Adds to each lane of `start` the products of the elements that lie in its 32 bits.

    This is x86's VNNI, pmaddwd and vdpbf16ps, and Arm's sdot. For int32 sums, which wrap, `a` and
    `b` both hold bytes of either sign, or both int16. For float32 sums they hold the bits of
    bfloat16s. One that is only 32 bits long is shared by all lanes.
    """

    a: Expr
    b: Expr
    start: Expr
    has_short_pairs: bool = False
    """Whether the sum of each two adjacent products is known to fit 16 bits."""

    @property
    def depth(self) -> int:
        """How many products go into a lane."""
        return 32 // bits(self.a.dtype)


def reach(mask: Expr | None, lanes: int) -> int:
    """How many leading lanes `mask` may leave on."""
    terms = chain("&", mask) if isinstance(mask, Binary) else [mask]
    counts = [
        t.count.value for t in terms if isinstance(t, FirstLanes) and isinstance(t.count, Const)
    ]
    return min([lanes, *counts])
