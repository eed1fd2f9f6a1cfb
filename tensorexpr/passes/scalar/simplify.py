"""Simplifies indices, conditions and loops with the ranges that isl knows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

from ...bounds.sets.analyzer import Analyzer
from ...ir.arith.polynomial import from_terms, normalize, simplify_node, terms
from ...ir.dtypes import INDEX
from ...ir.expr import (
    COMPARISONS,
    FALSE,
    TRUE,
    Binary,
    Const,
    Expr,
    Select,
    Var,
    index,
    logical_not,
)
from ...ir.node import rewrite
from ...ir.stmt import (
    NOTHING,
    Block,
    For,
    If,
    Let,
    Stmt,
    block,
    children,
    map_children,
    map_own_expressions,
    when,
    with_children,
)
from ..analysis.accesses import has_effect
from .dce import eliminate_dead_code

Recurse = Callable[[Stmt, Analyzer], Stmt]

_DECIDABLE = frozenset[object]({*COMPARISONS, "min", "max", "//", "%", Select})


def map_with_analyzer(statement: Stmt, analyzer: Analyzer, change: Recurse) -> Stmt:
    """As `map_children`, giving each child what is known inside it."""
    if not (parts := children(statement)):
        return statement
    changed = []
    if isinstance(statement, For):
        changed.append(
            change(parts[0], analyzer.in_loop(statement.var, statement.start, statement.stop))
        )
    elif isinstance(statement, If):
        conditions = statement.condition, simplify_node(logical_not(statement.condition))
        changed += map(change, parts, map(analyzer.assuming, conditions))
    else:
        for inner in parts:
            changed.append(change(inner, analyzer))
            if isinstance(inner, Let):
                analyzer = analyzer.given(inner.var, inner.value)
    return with_children(statement, changed)


def simplify(body: Stmt, analyzer: Analyzer) -> Stmt:
    """Also removes loops of one iteration or none, and names that nothing uses."""
    return eliminate_dead_code(_Simplifier(analyzer, {}).statement(body))


class _Simplifier:
    def __init__(self, analyzer: Analyzer, values: dict[Expr, Expr]) -> None:
        self._analyzer, self._values = analyzer, values
        self._done = dict(values)
        self._concerns = _DECIDABLE.union(values) if values else _DECIDABLE

    def _with(self, analyzer: Analyzer, values: dict[Expr, Expr] | None = None) -> _Simplifier:
        return _Simplifier(analyzer, self._values | values if values else self._values)

    def expression(self, expr: Expr) -> Expr:
        return rewrite(normalize(expr), self._node, self._done, self._concerns)

    def statement(self, statement: Stmt) -> Stmt:
        match statement:
            case For():
                return self._loop(statement)
            case If(condition, body, otherwise):
                return self._branch(self.expression(condition), body, otherwise)
            case Block(body) if any(isinstance(inner, Let) for inner in body):
                return self._block(body)
            case Block():
                return map_children(statement, self.statement)
        return map_own_expressions(statement, self.expression)

    def _loop(self, loop: For) -> Stmt:
        analyzer = self._analyzer
        start, stop = (self._settled(self.expression(end)) for end in (loop.start, loop.stop))
        least, most = analyzer.range(stop if start is index(0) else normalize(stop - start))
        if most is not None and most <= 0:
            return NOTHING
        if least == most == 1:
            return self._block((Let(loop.var, start), loop.body))
        body = self._with(analyzer.in_loop(loop.var, start, stop)).statement(loop.body)
        if start is not loop.start or stop is not loop.stop:
            loop = replace(loop, start=start, stop=stop)
        return with_children(loop, [body])

    def _settled(self, value: Expr) -> Expr:
        least, most = self._analyzer.range(value)
        return index(least) if least is not None and least == most else value

    def _branch(self, condition: Expr, body: Stmt, otherwise: Stmt) -> Stmt:
        is_pure = not has_effect(condition)
        is_compound = not (isinstance(condition, Binary) and condition.op in COMPARISONS)
        decided = self._analyzer.decide(condition) if is_pure and is_compound else None
        if decided is not None:
            return self.statement(body if decided else otherwise)
        taken = self._with(self._analyzer.assuming(condition)).statement(body)
        if otherwise is not NOTHING:
            failed = self._analyzer.assuming(simplify_node(logical_not(condition)))
            otherwise = self._with(failed).statement(otherwise)
        return when(condition, taken, otherwise)

    def _block(self, body: tuple[Stmt, ...]) -> Stmt:
        scope, result = self, list[Stmt]()
        for inner in body:
            if not (isinstance(inner, Let) and inner.var.dtype == INDEX):
                result.append(scope.statement(inner))
                continue
            value = scope._settled(scope.expression(inner.value))
            if _is_linear(value):
                scope = scope._with(scope._analyzer, {inner.var: value})
            else:
                scope = scope._with(scope._analyzer.given(inner.var, value))
                result.append(Let(inner.var, value))
        return block(result)

    def _node(self, node: Expr) -> Expr:
        node, analyzer = simplify_node(node), self._analyzer
        if isinstance(node, Select) and node.dtype == INDEX and not has_effect(node):
            return self._choice(node)
        if not (isinstance(node, Binary) and node.a.dtype == INDEX):
            return node
        op, a, b = node.op, node.a, node.b
        if op in ("+", "-", "*") or has_effect(node):
            return node
        if op in COMPARISONS:
            decided = analyzer.decide(node)
            return node if decided is None else TRUE if decided else FALSE
        if op in ("min", "max"):
            for smaller, larger in ((a, b), (b, a)):
                if analyzer.implies(simplify_node(smaller <= larger)):
                    return smaller if op == "min" else larger
        return self._division(node) if op in ("//", "%") else node

    def _choice(self, node: Select) -> Expr:
        """isl sees only the value of a select. Between two constants, that may tell which it is."""
        taken = self._with(self._analyzer.assuming(node.condition))._settled(node.true_value)
        node = Select(node.condition, taken, node.false_value)
        if isinstance(a := taken, Const) and isinstance(b := node.false_value, Const):
            low, high = sorted((a, b), key=int)
            if self._analyzer.implies(low < node):
                return high
            if self._analyzer.implies(node < high):
                return low
        return node

    def _division(self, node: Binary) -> Expr:
        op, a, b, analyzer = node.op, node.a, node.b, self._analyzer
        if not isinstance(b, Const):
            is_small = analyzer.implies(normalize((index(0) <= a) & (a < b)))
            return node if not is_small else index(0) if op == "//" else a
        if b.value <= 0:
            return node
        # What is less than a common factor of the divisor and the other terms carries nothing.
        factors = {math.gcd(b.value, scale) for monomial, scale in terms(a).items() if monomial}
        for factor in sorted({b.value, *factors} - {1}, reverse=True):
            small = from_terms({m: c for m, c in terms(a).items() if c % factor})
            least, most = analyzer.range(small)
            if least is not None and most is not None and least // factor == most // factor:
                rest = normalize(small - least // factor * factor)
                coarse = simplify_node(Binary(op, normalize(a - rest), b))
                return coarse if op == "//" else normalize(coarse + rest)
        return node


def _is_linear(value: Expr) -> bool:
    return all(isinstance(atom, Var) for monomial in terms(value) for atom in monomial)
