"""What the optimiser knows of one stage."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ...datatiling.layout import Layout
from ...ir import dtypes
from ...ir.expr import Const, Expr, lift
from ...ir.limits import MAX_EXPRESSION_NODES
from ...schedule.stage import AttachType, Stage
from ...tensor.compute import ComputeOp
from ...tensor.reduction import Reduce
from ...tensor.tensor import Tensor
from .accesses import Index, IndexedRead, Span, corners, own_index
from .dependences import DependenceSummary

MAX_NODES = MAX_EXPRESSION_NODES // 10
"""In an inlined or unrolled body. The rest is room for the tails and borders that lowering adds."""
MAX_PLANES = 4
LONGEST_AXIS = 1 << 30


@dataclass
class Packed:
    """That a contraction is to be computed by `Schedule.pack`."""

    layout: Layout
    prepacked: Sequence[Tensor] = ()
    stages: Sequence[Tensor] = ()
    """What that call has returned."""


@dataclass(eq=False)
class StageNode:
    """A compute stage. Its loops are numbered: the output's axes, then the reduce axes."""

    number: int
    stage: Stage
    shape: tuple[int, ...]
    extents: tuple[Expr, ...]
    """What `shape` is an estimate of."""
    ranges: list[Span]
    """Of the reduce axes."""
    accesses: list[IndexedRead]
    cost: float
    """The operations in one iteration of all its loops, loads included."""
    size: int
    """The nodes of its body, of whatever kind."""
    itemsize: int
    """Of the widest values that it computes with."""
    is_pure: bool
    ragged: frozenset[int]
    """The loops on which the range of a reduce axis depends."""
    has_loaded_range: bool
    """Whether that depends on them by way of data, or of anything else that is not affine."""
    reducer: Stage | None
    """The stage that reduces: this one, or one whose epilogue this is."""
    is_reorderable: bool
    """Whether its terms may be taken in any order."""
    testing_stages: int
    """How many of the stages in its body, itself included, choose a branch by their data."""
    is_conditional: bool
    """Whether a test, a clamp or a varying range may keep it from reading all that it seems to."""
    scan: Stage | None = None
    """The recurrence in each of whose steps it runs."""
    is_pinned: bool = False
    """Whether it must keep its buffer and its place."""
    is_weight: bool = False
    """Whether it runs at build time."""
    weights: frozenset[Tensor] = frozenset()
    """Of what it reads, that which can be packed at build time."""
    is_fused: bool = False
    """Whether it has been placed in the tiles of another."""
    packed: Packed | None = None
    readers: dict[StageNode, None] = field(default_factory=dict)
    recurrence: DependenceSummary | None = None
    """If it is one, how its elements depend on each other."""
    whole: frozenset[int] = frozenset()
    """The axes along which it cannot be computed in parts, without doing the same work again."""
    spreads: Sequence[int] = ()
    """For each axis of a scatter's domain, over how many elements its range is shared out."""

    @property
    def is_scatter(self) -> bool:
        return bool(self.spreads)

    @property
    def steps(self) -> tuple[list[int], list[int]]:
        """The axes that run in order: those outside its tiles, and those inside."""
        if self.recurrence is None:
            return [0] * (self.stage.attach_type == AttachType.SCAN_UPDATE), []
        return self.recurrence.steps

    @property
    def jammed(self) -> int | None:
        return self.recurrence.jammed if self.recurrence else None

    @property
    def host(self) -> Stage | None:
        """The recurrence whose cells alone may join its tiles, if those lie within one step."""
        return self.stage if self.recurrence and self.steps[0] else self.scan

    @property
    def op(self) -> ComputeOp:
        assert isinstance(self.stage.op, ComputeOp)
        return self.stage.op

    @property
    def reduction(self) -> Reduce | None:
        op = self.reducer and self.reducer.op
        return op.reduction if isinstance(op, ComputeOp) else None

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def reduce_extents(self) -> list[int]:
        return [plausible(last - first + 1) for first, last in self.ranges]

    @cached_property
    def depth(self) -> int:
        """The terms in one element."""
        return math.prod(self.reduce_extents)

    @property
    def most_copies(self) -> int:
        """How many times its body may be written out."""
        return max(MAX_NODES // self.size, 1)

    @cached_property
    def corners(self) -> list[IndexedRead]:
        return corners(self.accesses)

    @property
    def is_stencil(self) -> bool:
        """Whether it reads some tensor at several places, in no reduction."""
        return not self.ranges and len(self.accesses) > len({each.tensor for each in self.accesses})

    @property
    def has_constant_rows(self) -> bool:
        return all(isinstance(extent, Const) for extent in self.extents[-2:])

    @property
    def plane_axis(self) -> int:
        """The first; but the channels of a batch of images, which share indices from data."""
        is_warp = self.rank > 3 and not all(access.is_affine for access in self.accesses)
        return self.rank - 3 if is_warp and self.shape[-3] <= MAX_PLANES else 0

    @property
    def planes(self) -> int:
        """The extent of `plane_axis` if it is short, as are the colours of an image. Else 1."""
        extent = self.extents[self.plane_axis] if self.rank > 2 else None
        is_plain = not (self.ranges or self.recurrence or self.scan or self.is_scatter)
        is_short = isinstance(extent, Const) and 1 < extent.value <= MAX_PLANES
        return self.shape[self.plane_axis] if is_plain and is_short else 1

    def is_read_in_place(self, reader: StageNode, read: IndexedRead) -> bool:
        """Whether each element of `reader` takes the one of this stage at its own indices."""
        return reader.shape == self.shape and all(
            index == own_index(axis) or (index == Index() and self.extents[axis] is lift(1))
            for axis, index in enumerate(read.indices)
        )

    def is_term(self, access: IndexedRead) -> bool:
        return max(access.loops, default=-1) >= self.rank

    @cached_property
    def terms(self) -> list[IndexedRead]:
        """The reads that move with a reduce axis."""
        return list(filter(self.is_term, self.accesses))

    @cached_property
    def element_bytes(self) -> int:
        return sum(dtypes.itemsize(tensor.dtype) for tensor in self.op.outputs)


def plausible(extent: float) -> int:
    """A product of guesses can be any size, but tiles are cut from it and must fit in int32."""
    return max(round(min(LONGEST_AXIS, extent)), 1)
