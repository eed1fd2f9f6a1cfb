"""Float sums whose error does not grow with their length.

A long sum is added up in blocks. The loops inside a block are the schedule's own, so a register
tile stays one. After each block the partial sums are spilled, and join running totals by Kahan's
compensated addition. That is done in memory and in rolled loops, since it is rare and a tile's code
is long.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

from ..bounds.inference import Bounds
from ..bounds.scan.loop_domains import Level, LoopDomain, start_domain
from ..bounds.scan.scanning import Context
from ..ir.arith.intervals import Intervals
from ..ir.arith.polynomial import ceil_div, normalize
from ..ir.dtypes import BOOL
from ..ir.expr import (
    FALSE,
    TRUE,
    Call,
    Const,
    Expr,
    Var,
    cast,
    constant,
    index,
    maximum,
    minimum,
    select,
)
from ..ir.limits import LONGEST_SERIAL_SUM
from ..ir.memory import Buffer, Load, product
from ..ir.stmt import NOTHING, Allocate, For, Let, Stmt, Store, block, map_children, when
from ..passes.bindings import bind
from ..schedule.frozen.stage import LoweredStage
from .storage import Storage

_BLOCK_TERMS = 1024
_MIN_ITERATIONS = 4
"""A loop over the schedule's own long panels has a large tile in memory, which is slow to flush."""

Inside: TypeAlias = Callable[[Context], Stmt]
Loops: TypeAlias = Callable[[LoweredStage, Sequence[Level], Context, Inside, bool], Stmt]
Point: TypeAlias = tuple[Expr, ...]


class _Total(NamedTuple):
    high: Buffer
    low: Buffer
    """What has yet to be added to `high`: the latest block, and what rounding has left over."""


class Accumulators:
    """Where a stage keeps its values while it reduces, and the loops that keep its sums accurate.

    The *tile* is the results that are under way at one time: those of the loops inside the first
    reduce axis. With `intrinsic_at`, the loops from that position on are the user's code, which
    accumulates in the stage's own buffer.
    """

    def __init__(
        self,
        bounds: Bounds,
        storage: Storage,
        stage: LoweredStage,
        start: LoopDomain,
        loops: Loops,
        strict_fp: bool,
        intrinsic_at: int | None = None,
    ) -> None:
        self._bounds, self._storage, self._stage, self._loops = bounds, storage, stage, loops
        self._start, self._tree = start, bounds[stage].loop_ranges.tree
        self._tile = start.levels[stage.start_position :]
        sums = {} if stage.reduction is None else stage.reduction.sum_types
        narrow = [at for at, dtype in sums.items() if dtype != stage.tensors[at].dtype]
        self._wide = {at: self._buffer(at, "wide", sums[at]) for at in narrow}
        self._limit = LONGEST_SERIAL_SUM
        if intrinsic_at is not None and narrow:  # each call's float16 result is spilled at once
            self._wide, self._limit = {}, 1
        self._blocked = None if strict_fp or not sums else self._blocked_loop(intrinsic_at)
        self._test = FALSE if self._blocked is None else self._test_of_length()
        self._is_long = self._test if isinstance(self._test, Const) else Var("is_long", BOOL)
        self._totals = {
            at: _Total(self._buffer(at, "high", dtype), self._buffer(at, "low", dtype))
            for at, dtype in sums.items()
            if self._test is not FALSE
        }

    def _buffer(self, at: int, role: str, dtype: str) -> Buffer:
        shape = tuple(normalize(maximum(level.extent, 0)) for level in self._tile)
        return Buffer(f"{self._stage.tensors[at].name}.{role}", dtype, shape)

    def _blocked_loop(self, intrinsic_at: int | None) -> tuple[int, int] | None:
        """The position of the innermost loop that may cover too many terms, and its block size."""
        leaves, inside = self._stage.leaves, 1
        for position in reversed(range(len(leaves))):
            if leaves[position].is_reduction:
                _, most = Intervals({}).of(self._tree.extent(leaves[position]))
                terms = inside * (math.inf if most is None else max(most, 1))
                if terms > self._limit and (intrinsic_at is None or position < intrinsic_at):
                    size = max(_BLOCK_TERMS // inside, _MIN_ITERATIONS)
                    return position, max(min(size, self._limit // inside), 1)
                inside = int(min(terms, self._limit + 1))
        return None

    def _test_of_length(self) -> Expr:
        """Whether the sum is long. It is taken to be, if that cannot be told before it starts."""
        stage = self._stage
        if any(
            at != stage.start_position for at in self._bounds[stage].loop_ranges.opens_at.values()
        ):
            return TRUE
        terms = product([self._tree.extent(axis) for axis in stage.reduce_ranges])
        test = normalize(terms > self._limit)
        if isinstance(test, Const) or not self._bounds.space.is_invariant(test):
            return self._storage.control(test)
        return Call(BOOL, "unlikely", (test,))  # which keeps the flush out of a short sum's way

    def cells(self, domain: LoopDomain) -> list[Load]:
        """Where each value of the element that `domain` is at is accumulated."""
        cells = self._results(domain)
        for at, buffer in self._wide.items():
            cells[at] = Load(buffer, self._in_tile(domain))
        return cells

    def _results(self, domain: LoopDomain) -> list[Load]:
        return self._storage.cells(self._stage, domain.coordinates)

    def _in_tile(self, domain: LoopDomain) -> Point:
        own = {level.axis: level.var for level in domain.levels}
        axes = (level.axis for level in self._tile)
        values = (own[axis] if axis in own else self._tree.value(axis) for axis in axes)
        return tuple(self._storage.control(normalize(value)) for value in values)

    def around(self, context: Context, reducing: Stmt) -> Stmt:
        """`reducing`, which starts and updates the cells, with what comes before and after it."""
        if reducing is NOTHING or not (self._wide or self._totals):
            return reducing
        start, tile = self._start, self._tile
        cells, results, point = self.cells(start), self._results(start), self._in_tile(start)
        parts = [buffer for total in self._totals.values() for buffer in total]
        cleared = block(Store(part, point, constant(-0.0, part.dtype)) for part in parts)
        added = block(
            _set(cells[at], Load(total.high, point) + cells[at])
            for at, total in self._totals.items()
        )
        rounded = block(_set(results[at], cells[at]) for at in self._wide)
        return block(
            [
                *map(Allocate, (*self._wide.values(), *parts)),
                *([Let(self._is_long, self._test)] if isinstance(self._is_long, Var) else []),
                when(self._is_long, self._rolled(tile, cleared)),
                reducing,
                when(self._is_long, self._for_each(start, tile, context, added)),
                self._for_each(start, tile, context, rounded),
            ]
        )

    def in_blocks(
        self,
        domain: LoopDomain,
        levels: Sequence[Level],
        context: Context,
        inside: Inside,
        last: bool,
    ) -> Stmt:
        """The loops `levels` of the update, which start at the first reduce axis."""
        stage = self._stage
        if not self._totals or self._blocked is None:
            return self._loops(stage, levels, context, inside, last)
        if not set(stage.leaves).issuperset(level.axis for level in self._tile):
            # A loop that is fused with an output axis has no blocks of one element's terms.
            def each_term(context: Context) -> Stmt:
                return block([inside(context), self._flush(domain, (), context)])

            return self._loops(stage, levels, context, each_term, last)
        position, size = self._blocked
        outer = position - stage.start_position
        elements = start_domain(self._bounds.space, self._bounds[stage], position)
        within = elements.levels[sum(not leaf.is_reduction for leaf in stage.leaves[:position]) :]

        def blocks(context: Context) -> Stmt:
            loops = self._loops(stage, levels[outer:], context, inside, last)
            blocked = _strip_mined(loops, size, self._flush(elements, within, context))
            # Where lengths vary, as in a sparse matrix, most are too short to hide the blocks.
            varies = not self._bounds.space.is_invariant(self._test)
            return when(self._is_long, blocked, loops) if varies else blocked

        return self._loops(stage, levels[:outer], context, blocks, False)

    def _flush(self, domain: LoopDomain, levels: Sequence[Level], context: Context) -> Stmt:
        """Moves into the totals the partial sums of the elements that `levels` reach."""
        cells, point = self.cells(domain), self._in_tile(domain)
        spilled: list[Stmt] = []
        joined: list[Stmt] = []
        for at, total in self._totals.items():
            high, low = Load(total.high, point), Load(total.low, point)
            spilled += _set(low, low + cells[at]), _set(cells[at], constant(-0.0, low.dtype))
            both = bind("both", high + low, joined)
            lost = low - (both - high)
            joined += (
                _set(low, select(abs(lost) < math.inf, lost, cast(0, low.dtype))),
                _set(high, both),
            )
        spills = self._for_each(domain, levels, context, block(spilled))
        joins = self._rolled(levels, block(joined))
        if not levels:
            joins = self._for_each(domain, levels, context, joins)
        return when(self._is_long, block([spills, joins]))

    def _for_each(
        self, domain: LoopDomain, levels: Sequence[Level], context: Context, statement: Stmt
    ) -> Stmt:
        """`statement` for each element that is computed, in the schedule's kinds of loops."""
        if statement is NOTHING:
            return NOTHING
        guarded = partial(self._storage.guarded, domain.points, statement)
        return self._loops(self._stage, levels, context, guarded, True)

    def _rolled(self, levels: Sequence[Level], statement: Stmt) -> Stmt:
        """`statement` over the whole extents of `levels`, with no tails and nothing unrolled."""
        for level in reversed(levels) if statement is not NOTHING else ():
            statement = For(level.var, index(0), level.extent, statement)
            if self._stage.kind(level.axis) == "vectorized" and isinstance(level.extent, Const):
                statement = replace(statement, kind="vectorized", width=int(level.extent))
        return statement


def _set(cell: Load, value: Expr) -> Stmt:
    return Store(cell.buffer, cell.indices, cast(value, cell.dtype))


def _strip_mined(statement: Stmt, size: int, flush: Stmt) -> Stmt:
    """Has the outermost loops of `statement` run `flush` after every `size` iterations."""
    if not isinstance(loop := statement, For):
        return map_children(statement, lambda child: _strip_mined(child, size, flush))
    if size == 1:
        return replace(loop, body=block([loop.body, flush]))
    if loop.kind == "unrolled":
        is_due = normalize((loop.var % size).equal(size - 1))
        return block([replace(loop, body=block([loop.body, when(is_due, flush)])), flush])
    number = Var(f"{loop.var.name}.block")
    first = normalize(loop.start + number * size)
    inner = replace(loop, start=first, stop=normalize(minimum(first + size, loop.stop)))
    count = ceil_div(loop.stop - loop.start, index(size))
    return For(number, index(0), count, block([inner, flush]))
