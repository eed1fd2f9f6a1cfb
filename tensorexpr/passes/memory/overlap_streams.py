"""Has a loop that computes prefetch for its neighbours, which only move memory.

Stages that are attached at one loop take turns. While one of them keeps the arithmetic units busy
no memory is on its way, and then the next waits for all of its own.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from ...ir import dtypes
from ...ir.arith.polynomial import (
    constant_stride,
    difference,
    normalize,
    simplify_node,
    split_constant,
)
from ...ir.expr import Binary, Call, Const, Expr, variables
from ...ir.memory import Buffer, line_length
from ...ir.node import rewrite, substitute
from ...ir.stmt import (
    Allocate,
    Block,
    For,
    Let,
    Prefetch,
    Stmt,
    Store,
    all_nodes,
    block,
    map_children,
    statements_of,
    walk,
)
from ..analysis.accesses import access_of, defined_variables, is_pure, own_parts

_CACHED_BYTES = 1 << 20
"""A buffer of this size is likely to be in the L2 cache already, on any machine of a target."""
_FEWEST_LINES, _MOST_LINES = 8, 512
_OPERATIONS_PER_HINT = 6
"""With fewer, the loop is itself busy with memory."""
_OPERATIONS_PER_CALL = 20


class _Stream(NamedTuple):
    """Consecutive elements that a loop reads or writes."""

    buffer: Buffer
    start: Expr
    length: int


def overlap_streams(body: Stmt) -> Stmt:
    """A buffer that the schedule prefetches or streams is left as it is."""

    def visit(statement: Stmt, around: _Iteration | None) -> Stmt:
        inside = _Iteration(statement) if isinstance(statement, For) else around
        statement = map_children(statement, lambda child: visit(child, inside))
        return around.overlap(statement) if around and isinstance(statement, Block) else statement

    return visit(body, None)


class _Iteration:
    """The body of a loop, in which inner loops take turns."""

    def __init__(self, loop: For) -> None:
        self._loop = loop

    def overlap(self, turns: Block) -> Stmt:
        phases = [each for each in turns.body if isinstance(each, For) and _is_phase(each)]
        if len(phases) < 2:
            return turns
        busiest = max(phases, key=lambda phase: _operations(phase) * _trips(phase))
        prefetches = self._prefetches(phases, busiest)
        if not prefetches or len(prefetches) * _OPERATIONS_PER_HINT > _operations(busiest):
            return turns
        hinting = replace(busiest, body=block([*prefetches, busiest.body]))
        return block(hinting if each is busiest else each for each in turns.body)

    def _prefetches(self, phases: list[For], busiest: For) -> list[Stmt]:
        """For one step of `busiest`, its share of what is needed until it has run again."""
        first_use: dict[tuple[Buffer, Expr], tuple[_Stream, int]] = {}
        for turn, phase in enumerate(phases):
            for stream in filter(self._is_far, self._streams(phase)):
                first_use.setdefault((stream.buffer, stream.start), (stream, turn))
        own_turn, var = phases.index(busiest), self._loop.var
        if all(turn == own_turn for _, turn in first_use.values()):
            return []  # the hardware follows a single loop well enough
        prefetches: list[Stmt] = []
        for (buffer, start, length), turn in first_use.values():
            start = start if turn > own_turn else substitute(start, {var: var + 1})
            share = -(-length // _trips(busiest))
            first = start + (busiest.var - busiest.start) * share
            lines = range(0, share, line_length(buffer.dtype))
            prefetches += (Prefetch(buffer, (normalize(first + at),)) for at in lines)
        return prefetches

    def _streams(self, phase: For) -> Iterator[_Stream]:
        """The accesses whose elements follow one another, from each step to the next."""
        reached: dict[tuple[Buffer, Expr], list[range]] = defaultdict(list)
        for part in (part for each in statements_of(phase.body) for part in own_parts(each)):
            if (access := access_of(part)) is not None:
                base, offset = split_constant(self._without_names(access.offset))
                reached[access.buffer, base].append(range(offset, offset + access.lanes))
        for (buffer, base), runs in reached.items():
            first, stop = min(run.start for run in runs), max(run.stop for run in runs)
            stride, origin = constant_stride(base, phase.var) or (0, base)
            if stride <= stop - first <= 2 * stride:  # a stencil's taps reach a little further
                start = origin + self._without_names(phase.start) * stride + first
                yield _Stream(buffer, normalize(start), stride * _trips(phase))

    def _is_far(self, stream: _Stream) -> bool:
        """Whether it lies elsewhere in each iteration, and is unlikely to be in the cache."""
        buffer, start, length = stream
        size, item = buffer.size, dtypes.itemsize(buffer.dtype)
        return (
            _FEWEST_LINES <= length // line_length(buffer.dtype) <= _MOST_LINES
            and not (isinstance(size, Const) and size.value * item <= _CACHED_BYTES)
            and buffer not in self._tended
            and self._defined.intersection(variables(start)) == {self._loop.var}
            and is_pure(start)
        )

    def _without_names(self, expr: Expr) -> Expr:
        return rewrite(expr, simplify_node, self._values)

    @cached_property
    def _values(self) -> dict[Expr, Expr]:
        values: dict[Expr, Expr] = {}
        for statement in walk(self._loop):
            if isinstance(statement, Let) and is_pure(statement.value):
                values[statement.var] = rewrite(statement.value, simplify_node, values)
        return values

    @cached_property
    def _defined(self) -> set[Expr]:
        return defined_variables(self._loop)

    @cached_property
    def _tended(self) -> set[Buffer]:
        """The buffers that are new in each iteration, or that the schedule has seen to."""
        return {
            each.buffer
            for each in walk(self._loop)
            if isinstance(each, Allocate | Prefetch) or (isinstance(each, Store) and each.streaming)
        }


def _is_phase(loop: For) -> bool:
    is_straight = all(isinstance(s, Let | Store | Prefetch) for s in statements_of(loop.body))
    return is_straight and loop.kind == "serial" and _trips(loop) > 1 and is_pure(loop.start)


def _trips(loop: For) -> int:
    """0 if it is not a constant."""
    return difference(loop.stop, loop.start) or 0


def _operations(loop: For) -> int:
    """About how many instructions one step spends on values."""
    values = [node for node in all_nodes(loop.body) if node.dtype != dtypes.INDEX]
    calls, others = (sum(isinstance(each, kind) for each in values) for kind in (Call, Binary))
    return calls * _OPERATIONS_PER_CALL + others
