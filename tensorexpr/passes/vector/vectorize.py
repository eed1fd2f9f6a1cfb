"""Replaces each vectorized loop by statements on vectors, or else by a serial loop."""

from __future__ import annotations

from dataclasses import replace

from ...ir.arith.intervals import Interval, Intervals
from ...ir.arith.polynomial import normalize, simplify_node
from ...ir.dtypes import BOOL
from ...ir.expr import Call, Const, Expr, ExternCall, Select, Var, all_of, chain, index, mentions
from ...ir.memory import Address, Buffer, Fail, Load, line_length
from ...ir.node import nodes_with
from ...ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    For,
    If,
    Let,
    Prefetch,
    Stmt,
    Store,
    all_nodes,
    allocated_buffers,
    block,
    is_vectorized,
    map_children,
    rewrite_expressions,
    specialize,
    transform,
    when,
)
from ..analysis.accesses import certain_nodes, has_effect, is_pure
from ..bindings import bind, freeze
from ..remarks import UNWANTED, Reason, Remark, Remarks
from ..scalar.inline_lets import with_lane_indices_inlined
from .masks import Mask
from .vector_memory import scatter, store_pattern
from .vector_values import NotVectorizable, VectorValues, lane_offsets


def vectorize(body: Stmt, remarks: Remarks = UNWANTED) -> Stmt:
    """Lanes are a power of two; those outside the loop's bounds are masked."""

    def visit(statement: Stmt, ranges: dict[Expr, Interval], within: Var | None) -> Stmt:
        if "vectorized" not in statement.symbols:
            return statement
        if isinstance(statement, For):
            known = Intervals(ranges)
            values = known.of(statement.start)[0], known.of(statement.stop - 1)[1]
            ranges = {**ranges, statement.var: values}
            within = statement.var if statement.width is None else within
        statement = map_children(statement, lambda child: visit(child, ranges, within))
        if not is_vectorized(statement):
            return statement
        by_lane: list[Remark] = []
        try:
            vectors = _vectorize_loop(statement, ranges, by_lane)
        except NotVectorizable as refusal:
            return remarks.serial(statement, *refusal.remark)
        remarks.note(statement, by_lane, within)
        return vectors

    return visit(body, {}, None)


def _vectorize_loop(loop: For, ranges: dict[Expr, Interval], by_lane: list[Remark]) -> Stmt:
    assert loop.width is not None
    result: list[Stmt] = []
    start = freeze(f"{loop.var.name}.start", loop.start, result)
    stop = freeze(f"{loop.var.name}.stop", loop.stop, result)
    width = stop.value if isinstance(stop, Const) else loop.width
    if width < 1:
        return NOTHING
    if width == 1:
        inside = specialize(loop.body, {loop.var: index(0)})
    else:
        mask, body = Mask.between(start, stop, width), with_lane_indices_inlined(loop).body
        checks, unchecked = _without_checks(body, loop.var)
        inside = _all_lanes(unchecked, loop.var, mask, ranges, by_lane)
        if checks:
            failing = VectorValues(loop.var, mask.lanes, ranges).vector(~all_of(checks), mask)
            serial = For(loop.var, start, stop, body)
            inside = when(Call(BOOL, "unlikely", (mask.where(failing).any,)), serial, inside)
    return block([*result, when(simplify_node(start < stop), inside)])


def _without_checks(body: Stmt, lane: Var) -> tuple[list[Expr], Stmt]:
    """The index checks that a store is sure to make in each lane, and the store if all pass.

    One test of all lanes then replaces a branch around each one's load.
    """
    if not isinstance(body, Store) or Fail not in body.symbols:
        return [], body
    checks = {
        node.condition: None
        for node in certain_nodes(body)
        if isinstance(node, Select) and isinstance(node.false_value, Fail)
        if mentions(node.condition, lane) and not has_effect(node.condition)
    }

    def passed(node: Expr) -> Expr:
        return node.true_value if isinstance(node, Select) and node.condition in checks else node

    return list(checks), rewrite_expressions(body, passed)


def _all_lanes(
    body: Stmt, lane: Var, mask: Mask, ranges: dict[Expr, Interval], by_lane: list[Remark]
) -> Stmt:
    if any(node.lanes > 1 for node in all_nodes(body)):
        raise NotVectorizable(Reason.NESTED)
    body = _give_lanes_their_buffers(body, lane, mask.lanes)
    values = VectorValues(lane, mask.lanes, ranges)
    vectors = _VectorStatements(values).convert(body, mask)
    by_lane += values.by_lane
    return vectors


def _give_lanes_their_buffers(body: Stmt, lane: Var, lanes: int) -> Stmt:
    """Adds the lane as the last dimension of each buffer that `body` allocates."""
    wide = {each: each.reshaped((*each.shape, index(lanes))) for each in allocated_buffers(body)}

    def element(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Buffer, tuple[Expr, ...]]:
        return wide[buffer], (normalize(indices[0] * lanes + lane),)

    def in_expression(node: Expr) -> Expr:
        match node:
            case Address(buffer) if buffer in wide:
                raise NotVectorizable(Reason.STATEMENT)
            case Load(buffer, indices) if buffer in wide:
                return Load(*element(buffer, indices))
        return node

    def in_statement(statement: Stmt) -> Stmt:
        match statement:
            case Allocate(buffer):
                return Allocate(wide[buffer])
            case Store(buffer, indices, value) if buffer in wide:
                return Store(*element(buffer, indices), value)
            case Prefetch(buffer, indices) if buffer in wide:
                return Prefetch(*element(buffer, indices))
        return statement

    return transform(rewrite_expressions(body, in_expression), in_statement) if wide else body


class _VectorStatements:
    def __init__(self, values: VectorValues) -> None:
        self.values = values

    def convert(self, statement: Stmt, mask: Mask) -> Stmt:
        values = self.values
        match statement:
            case Block(body):
                return block([self.convert(inner, mask) for inner in body])
            case Allocate():
                return statement
            case Let(var, value) if values.varies(value):
                vector = values.vector(value, mask)
                return Let(values.declare(var, values.lanes), vector)
            case Let(var, value):
                return Let(values.declare(var, 1), values.uniform(value, mask))
            case For(var, start, stop, body) if not (values.varies(start) or values.varies(stop)):
                start, stop = values.uniform(start, mask), values.uniform(stop, mask)
                return replace(statement, start=start, stop=stop, body=self.convert(body, mask))
            case For(var):
                raise NotVectorizable(Reason.RAGGED, var.name)
            case If(condition) if values.varies(condition):
                return self._diverge(statement, mask)
            case If(condition, body, otherwise):
                branches = self.convert(body, mask), self.convert(otherwise, mask)
                return when(values.uniform(condition, mask), *branches)
            case Store():
                return self._store(statement, mask)
            case Prefetch():
                return self._prefetch(statement)
        raise NotVectorizable(Reason.STATEMENT)

    def _diverge(self, branch: If, mask: Mask) -> Stmt:
        result: list[Stmt] = []
        condition = self.values.vector(branch.condition, mask)
        if not is_pure(condition):  # the branches may overwrite what it reads
            terms = chain("&", condition)
            loaded = [term for term in terms if not is_pure(term)]
            frozen = bind("taken", all_of(loaded), result)
            condition = all_of([*filter(is_pure, terms), frozen])
        result.append(self.convert(branch.body, mask.where(condition)))
        result.append(self.convert(branch.otherwise, mask.unless(condition)))
        return block(result)

    def _store(self, store: Store, mask: Mask) -> Stmt:
        values, (offset,) = self.values, store.indices
        if _share_a_call(offset, store.value):
            raise NotVectorizable(Reason.SHARED_CALL)
        store = replace(store, value=values.vector(store.value, mask))
        if pattern := values.pattern(offset):
            dense = store_pattern(store, values.uniform(pattern[0], mask), pattern[1], mask)
            if dense is not None:
                return dense
        elif mask.others:
            raise NotVectorizable(Reason.GUARDED_STORE, store.buffer)
        values.by_lane.append(Remark(Reason.STORE, store.buffer))
        result: list[Stmt] = []
        offsets = values.scalar_offsets(offset)
        if offsets is None:
            vector = bind(f"{store.buffer.name}.index", values.vector(offset, mask), result)
            offsets = lane_offsets(index(0), vector)
        return block([*result, scatter(store, offsets, mask)])

    def _prefetch(self, prefetch: Prefetch) -> Stmt:
        """One prefetch for each cache line. One whose address needs a load is dropped."""
        (offset,) = prefetch.indices
        offsets = self.values.scalar_offsets(offset) or []
        if offsets and (pattern := self.values.pattern(offset)):
            line = line_length(prefetch.buffer.dtype)
            first_in_line: dict[int, Expr] = {}
            for step, element in zip(pattern[1], offsets, strict=True):
                first_in_line.setdefault(abs(step) // line, element)
            offsets = list(first_in_line.values())
        return block(Prefetch(prefetch.buffer, (element,)) for element in offsets)


def _share_a_call(offset: Expr, value: Expr) -> bool:
    calls = [node for node in nodes_with({ExternCall}, [offset]) if isinstance(node, ExternCall)]
    return bool(calls) and mentions(value, *calls)
