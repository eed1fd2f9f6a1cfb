"""Keeps in registers the elements that a serial loop updates over and over."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations, pairwise
from typing import TypeAlias

from ...bounds.sets.analyzer import Analyzer
from ...ir.arith.polynomial import simplify_node, split_constant
from ...ir.expr import FALSE, TRUE, Expr, all_of, chain, logical_not
from ...ir.memory import Address, Buffer, Load
from ...ir.stmt import (
    Allocate,
    For,
    If,
    Stmt,
    Store,
    block,
    children,
    substitute_in,
    transform,
    when,
)
from ..analysis.accesses import MEMORY, MemoryAccess, access_of, is_invariant, own_parts
from ..bindings import freeze
from ..scalar.simplify import map_with_analyzer
from .scalarize import MAX_VARIABLES

_MAX_RUNTIME_TESTS = 32

_Path: TypeAlias = tuple[Expr | None, ...]
"""The conditions under which a statement runs. None is one that changes as the loop goes."""


@dataclass
class _Cell:
    """Elements that a loop accesses at an offset, and under a mask, that it does not change."""

    access: MemoryAccess
    reads: list[_Path] = field(default_factory=list)
    writes: list[_Path] = field(default_factory=list)
    streaming: bool = False

    def guard(self) -> Expr | None:
        """The condition that the loop touches the cell, if it then writes the cell for certain."""
        paths = [set(path) for path in self.reads + self.writes]
        for path in self.writes:
            terms = [term for term in path if term is not None]
            if len(terms) == len(path) and all(other.issuperset(terms) for other in paths):
                return all_of(terms)
        return None


def promote_accumulators(body: Stmt, analyzer: Analyzer | None = None) -> Stmt:
    """Where only the sizes can tell whether rows overlap, a test picks one of two loops."""
    return _visit(body, analyzer or Analyzer(), may_test=True)


def _visit(statement: Stmt, analyzer: Analyzer, may_test: bool) -> Stmt:
    if "serial" not in statement.symbols:
        return statement
    if isinstance(statement, For) and statement.kind == "serial":
        cells, apart = _accumulators(statement, may_test)
        if cells:
            promoted = _promote(statement, cells, analyzer, may_test)
            apart = all_of(test for test in chain("&", apart) if not analyzer.implies(test))
            if apart is TRUE:
                return promoted
            return when(apart, promoted, _visit(statement, analyzer, may_test=False))
    return map_with_analyzer(
        statement, analyzer, lambda child, known: _visit(child, known, may_test)
    )


def _accumulators(loop: For, may_test: bool) -> tuple[dict[Expr, tuple[_Cell, Expr]], Expr]:
    """The cells to promote, each with its guard, and the condition that they do not overlap."""
    chosen: dict[Expr, tuple[_Cell, Expr]] = {}
    tests: list[Expr] = []
    for cells in _invariant_cells(loop).values():
        guarded = {
            key: (cell, guard)
            for key, cell in cells.items()
            if cell.reads and (guard := cell.guard()) is not None
        }
        if not guarded or len(chosen) + len(cells) > MAX_VARIABLES:
            continue
        apart = _disjoint([cell.access for cell in cells.values()])
        if apart is TRUE or (may_test and apart is not FALSE):
            chosen |= guarded
            tests.append(apart)
    return chosen, all_of(tests)


def _invariant_cells(loop: For) -> dict[Buffer, dict[Expr, _Cell]]:
    """The cells of each outer buffer that `loop` accesses in no other way."""
    if "parallel" in loop.symbols:
        return {}

    def paths(statement: Stmt, path: _Path) -> Iterator[tuple[Stmt, _Path]]:
        yield statement, path
        for child, condition in zip(children(statement), _entry_conditions(statement), strict=True):
            terms = [term for term in chain("&", condition) if term is not TRUE]
            yield from paths(child, (*path, *(t if is_invariant(loop, t) else None for t in terms)))

    found: dict[Buffer, dict[Expr, _Cell]] = defaultdict(dict)
    excluded: set[Buffer] = set()
    for statement, path in paths(loop.body, ()):
        for item in own_parts(statement, MEMORY):
            if isinstance(item, Allocate | Address):
                excluded.add(item.buffer)
            elif (access := access_of(item)) and access.buffer not in excluded:
                key = access.load()
                if not is_invariant(loop, *key.operands):
                    excluded.add(access.buffer)
                cell = found[access.buffer].setdefault(key, _Cell(access))
                (cell.writes if item is statement else cell.reads).append(path)
                cell.streaming |= isinstance(item, Store) and item.streaming
    return {buffer: cells for buffer, cells in found.items() if buffer not in excluded}


def _entry_conditions(statement: Stmt) -> list[Expr]:
    """For each child of `statement`, the condition that it runs."""
    match statement:
        case If(condition):
            return [condition, logical_not(condition)]
        case For(_, start, stop):
            return [simplify_node(start < stop)]
    return [TRUE] * len(children(statement))


def _disjoint(accesses: list[MemoryAccess]) -> Expr:
    """A condition under which no two of `accesses` overlap."""
    rows: dict[Expr, list[tuple[int, int]]] = defaultdict(list)
    for access in accesses:
        base, first = split_constant(access.offset)
        rows[base].append((first, first + access.reach))
    for spans in rows.values():
        spans.sort()
        if any(left[1] > right[0] for left, right in pairwise(spans)):
            return FALSE
    tests: dict[Expr, None] = {}
    for (a, left), (b, right) in combinations(rows.items(), 2):
        gap = simplify_node(b - a)
        tests[(gap >= left[-1][1] - right[0][0]) | (gap <= left[0][0] - right[-1][1])] = None
    return all_of(tests) if len(tests) <= _MAX_RUNTIME_TESTS else FALSE


def _promote(
    loop: For, cells: dict[Expr, tuple[_Cell, Expr]], analyzer: Analyzer, may_test: bool
) -> Stmt:
    registers: dict[Expr, Buffer] = {}
    before: list[Stmt] = []
    after: list[Stmt] = []
    for key, (cell, guard) in cells.items():
        buffer, offset, lanes, mask = cell.access
        register = registers[key] = Buffer(f"{buffer.name}.acc", buffer.dtype, (), lanes)
        before += Allocate(register, "register"), when(guard, Store(register, (), key))
        after.append(
            when(guard, Store(buffer, (offset,), Load(register, ()), mask, cell.streaming))
        )

    def write(statement: Stmt) -> Stmt:
        access = access_of(statement)
        if isinstance(statement, Store) and access and access.load() in registers:
            return Store(registers[access.load()], (), statement.value)
        return statement

    buffers = {cell.access.buffer for cell, _ in cells.values()}
    reads: dict[Expr, Expr] = {key: Load(register, ()) for key, register in registers.items()}
    body = transform(substitute_in(loop.body, reads, buffers), write, buffers)
    bounds: list[Stmt] = []
    start = freeze(f"{loop.var.name}.start", loop.start, bounds)
    stop = freeze(f"{loop.var.name}.stop", loop.stop, bounds)
    loop = replace(loop, start=start, stop=stop, body=_visit(body, analyzer, may_test))
    return block([*bounds, when(simplify_node(start < stop), block([*before, loop, *after]))])
