"""Loop partitioning: the interior of a loop gets a body without tails, padding or clamps.

A serial loop is cut into a prologue, a steady part and an epilogue. Where that cannot be done,
as in a parallel loop, each iteration picks its version of the body.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import reduce

from ...bounds.sets.analyzer import Analyzer
from ...ir.arith.inequalities import nonnegative
from ...ir.arith.polynomial import ceil_div, constant_stride, difference, normalize, simplify_node
from ...ir.dtypes import INDEX
from ...ir.expr import (
    Expr,
    Select,
    Var,
    all_of,
    index,
    logical_not,
    maximum,
    mentions,
    minimum,
)
from ...ir.stmt import (
    Block,
    For,
    If,
    Let,
    Stmt,
    allocated_buffers,
    block,
    children,
    statements_of,
    transform,
    walk,
    when,
)
from ..analysis.code_size import copies_of, intricacy, node_count
from ..memory.scalarize import may_fit_registers
from ..remarks import UNWANTED, Remarks
from ..scalar.simplify import map_with_analyzer, simplify
from .edges import serialize_gathers
from .likely import Likely, likely_conditions

_GROWTH = 40_000
"""How many expression nodes the copies may add, counted as unrolled."""
_INTRICATE_GROWTH = 400
"""How many of those may be intricate."""
_COPIES = 8
"""How many copies may be made, beyond two for each loop."""
_RARE = 2
"""The depth of an edge of an edge. From there on, only innermost loops are worth their copies."""
_LONG_LOOP = 12
"""An edge is as rare as that if its loop is this many times as long."""
_MAX_STAGES = 3
"""In a body that is copied. More of them are left to find the edges of their own loops."""
_SEPARATE_TAILS = 2
_CONDITIONAL = frozenset({For, If, Select, "min", "max"})


def partition(
    body: Stmt, analyzer: Analyzer, is_parameter: Callable[[Var], bool], remarks: Remarks = UNWANTED
) -> Stmt:
    return _Partitioner(body, is_parameter, remarks).visit(body, analyzer, 0)


class _Partitioner:
    def __init__(self, body: Stmt, is_parameter: Callable[[Var], bool], remarks: Remarks) -> None:
        self._is_parameter, self._remarks = is_parameter, remarks
        loops = sum(isinstance(each, For) for each in walk(body))
        self._budget: tuple[int, ...] = _GROWTH, _INTRICATE_GROWTH, _COPIES + 2 * loops
        self._unrolled = 1
        """How many copies the unrolled loops make of the statement that is being visited."""
        self._tiles = set(filter(may_fit_registers, allocated_buffers(body)))

    def _afford(self, body: Stmt, copies: int) -> bool:
        if len(set(allocated_buffers(body)) - self._tiles) > _MAX_STAGES:
            return False
        costs = self._unrolled * node_count(body), self._unrolled * intricacy(body), 1
        left = tuple(most - copies * cost for most, cost in zip(self._budget, costs, strict=True))
        if min(left) < 0:
            return False
        self._budget = left
        return True

    def visit(self, statement: Stmt, analyzer: Analyzer, depth: int) -> Stmt:
        """`depth` counts the edges that `statement` stands in."""
        if statement.symbols.isdisjoint(_CONDITIONAL):
            return statement
        is_open = depth < _RARE or not any("serial" in s.symbols for s in children(statement))
        if not (isinstance(statement, For) and statement.width is None and is_open):
            return self._visit_children(statement, analyzer, depth)
        loop, inside = statement, analyzer.in_loop(statement.var, statement.start, statement.stop)
        names, rest = _leading_names(loop.body)
        likely = likely_conditions(
            rest, {loop.var, *(name.var for name in names)}, self._is_parameter
        )
        likely = _undecided(likely, _with_names(inside, names))
        linear = [
            each.constraint
            for each in likely
            if loop.kind == "serial"
            and constant_stride(each.constraint, loop.var)
            and not mentions(each.constraint, *(name.var for name in names))
        ]
        if linear and self._afford(loop, min(len(linear), 2)):
            return self._cut(loop, linear, analyzer, depth)
        body = self._versions(rest, _with_names(inside, names), likely, depth, self._step(loop))
        return replace(loop, body=block([*names, body]))

    def _visit_children(self, statement: Stmt, analyzer: Analyzer, depth: int) -> Stmt:
        around = self._unrolled
        self._unrolled *= copies_of(statement)
        result = map_with_analyzer(statement, analyzer, lambda s, f: self.visit(s, f, depth))
        self._unrolled = around
        return result

    def _step(self, loop: For, iterations: int = 1) -> int:
        """How much deeper an edge of `loop` is. With unknown sizes, a tile's may be all it has."""
        if (count := difference(loop.stop, loop.start)) is None:
            return _RARE if iterations < _LONG_LOOP and self._tiles.isdisjoint(loop.symbols) else 1
        return _RARE if count >= _LONG_LOOP * iterations else 1

    def _cut(self, loop: For, constraints: list[Expr], analyzer: Analyzer, depth: int) -> Stmt:
        starts, stops = [loop.start], [loop.stop]
        for constraint in constraints:
            stride, base = constant_stride(constraint, loop.var) or (0, constraint)
            if stride > 0:
                starts.append(ceil_div(-base, index(stride)))
            else:
                stops.append(normalize(base // -stride + 1))
        first, end = normalize(reduce(maximum, starts)), normalize(reduce(minimum, stops))
        steady = simplify(
            replace(loop, start=first, stop=end, body=_assume(loop.body, constraints)), analyzer
        )
        edges = [
            replace(loop, stop=normalize(minimum(first, loop.stop))) if starts[1:] else block([]),
            replace(loop, start=normalize(maximum(first, end))) if stops[1:] else block([]),
        ]
        steady = self._inside(steady, loop.var, analyzer, depth, is_steady=True)

        def finished(edge: Stmt) -> Stmt:
            edge, most = simplify(edge, analyzer), None
            if isinstance(edge, For) and edge.var is loop.var:
                _, most = analyzer.range(normalize(edge.stop - edge.start))
            deeper = depth + self._step(loop, most or 1)
            edge = self._inside(edge, loop.var, analyzer, deeper, is_steady=False)
            return serialize_gathers(edge, self._tiles, self._remarks)

        return block([finished(edges[0]), steady, finished(edges[1])])

    def _inside(
        self, part: Stmt, var: Var, analyzer: Analyzer, depth: int, is_steady: bool
    ) -> Stmt:
        """Goes on within one part of a loop, without cutting that loop again."""
        if not (isinstance(part, For) and part.var is var):
            return self.visit(part, analyzer, depth)
        names, rest = _leading_names(part.body)
        inside = _with_names(analyzer.in_loop(var, part.start, part.stop), names)
        own: set[Expr] = {var, *(name.var for name in names)}
        likely = likely_conditions(rest, own, self._is_parameter) if is_steady else []
        body = self._versions(rest, inside, _undecided(likely, inside), depth, self._step(part))
        return replace(part, body=block([*names, body]))

    def _versions(
        self, body: Stmt, analyzer: Analyzer, likely: list[Likely], depth: int, step: int
    ) -> Stmt:
        if not likely or depth >= _RARE or not self._afford(body, 1):
            return self.visit(body, analyzer, depth)
        # A tail is decided by itself, so that its remainder is a constant in its own version.
        tiles = [each for each in likely if each.is_tile]
        chosen = likely[:1] if 0 < len(tiles) <= _SEPARATE_TAILS else likely
        constraints, left = [each.constraint for each in chosen], likely[len(chosen) :]
        condition = all_of(map(nonnegative, constraints))
        held, failed = (
            analyzer.assuming(condition),
            analyzer.assuming(simplify_node(logical_not(condition))),
        )
        steady = self._versions(
            simplify(_assume(body, constraints), held), held, _undecided(left, held), depth, step
        )
        left = _undecided([each for each in left if each.is_tile], failed)
        edge = self._versions(simplify(body, failed), failed, left, depth + step, step)
        return when(condition, steady, serialize_gathers(edge, self._tiles, self._remarks))


def _leading_names(body: Stmt) -> tuple[list[Let], Stmt]:
    names: list[Let] = []
    while isinstance(body, Block) and body.body:
        first = body.body[0]
        if not (isinstance(first, Let) and first.var.dtype == INDEX):
            break
        names.append(first)
        body = block(statements_of(body)[1:])
    return names, body


def _with_names(analyzer: Analyzer, names: list[Let]) -> Analyzer:
    for name in names:
        analyzer = analyzer.given(name.var, name.value)
    return analyzer


def _undecided(likely: list[Likely], analyzer: Analyzer) -> list[Likely]:
    """The conditions that neither hold already nor rule out an earlier one."""
    kept, assumed = [], analyzer
    for each in likely:
        condition = nonnegative(each.constraint)
        if assumed.decide(condition) is None:
            kept.append(each)
            assumed = assumed.assuming(condition)
    return kept


def _assume(body: Stmt, constraints: list[Expr]) -> Stmt:
    """Gives full bounds to the loops that need just these, however intricate the bound."""
    held = set(constraints)

    def fill(statement: Stmt) -> Stmt:
        if not (isinstance(statement, For) and statement.width is not None):
            return statement
        start = index(0) if normalize(-statement.start) in held else statement.start
        is_full = normalize(statement.stop - statement.width) in held
        return replace(
            statement, start=start, stop=index(statement.width) if is_full else statement.stop
        )

    return transform(body, fill, only={For})
