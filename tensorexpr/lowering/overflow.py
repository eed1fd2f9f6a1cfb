"""Indices are exact to isl but 64-bit in C, so whatever would tell the two apart is refused."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import reduce
from operator import add, mul
from typing import TypeAlias

from ..bounds.proofs import size_failure
from ..ir.dtypes import INDEX
from ..ir.errors import LimitError
from ..ir.expr import Binary, Const, Expr, Var, cast, constant, maximum
from ..ir.limits import MAX_BUFFER_BYTES, MAX_INDEX
from ..ir.memory import Failure
from ..ir.node import postorder
from ..ir.stmt import Function, Let, Scalar, all_nodes, walk
from ..schedule.plan import Plan, Step

_Bound: TypeAlias = dict[tuple[Var, ...], float]
"""On a magnitude: a polynomial in the magnitudes of sizes and scalars, by its monomials."""


def check_indices(plan: Plan) -> tuple[list[LimitError], list[tuple[Expr, Failure]]]:
    """Refuses the stages that overflow at any sizes, and has the kernel test for the others."""
    refusals, tests = [], []
    for step in plan.steps:
        bound = _step_bound(plan, step)
        text = (
            f"stage {step.name} has an index with a part that does not fit in 64 bits. Take "
            "remainders earlier, or compute it from a tensor's int64 values, which wrap."
        )
        if bound.get((), 0) > MAX_INDEX:
            refusals.append(LimitError(text))
        elif any(len(m) > 1 or (m and c * MAX_BUFFER_BYTES > MAX_INDEX) for m, c in bound.items()):
            tests.append(_test(bound, text))
    return refusals, tests


def limit_scalars(function: Function) -> Function:
    """Loop bounds do sums of their own, for which an int64 argument must leave room."""
    scalars = {p.var for p in function.params if isinstance(p, Scalar) and p.dtype == "int64"}
    if not scalars:
        return function
    names = {each.var: each.value for each in walk(function.body) if isinstance(each, Let)}
    bounds = _Bounds(lambda var: [names[var]] if var in names else [], scalars.__contains__)
    tests = postorder(test for test, _ in function.requirements)
    bound = bounds.of_arithmetic([*tests, *all_nodes(function.body)])
    bound.pop((), None)
    if not bound:
        return function
    text = "an index or a loop bound would not fit in 64 bits. Pass a value nearer to 0."
    return replace(function, requirements=(_test(bound, text), *function.requirements))


def _step_bound(plan: Plan, step: Step) -> _Bound:
    ranges = step.ranges | step.sequential_ranges
    ends = {step.coordinates[axis]: both for axis, both in ranges.items()}
    bounds = _Bounds(lambda var: ends.get(var, ()), plan.is_given)
    return bounds.of_arithmetic(postorder(step.body))


def _test(bound: _Bound, text: str) -> tuple[Expr, Failure]:
    def magnitude(var: Var) -> Expr:
        return maximum(cast(var, "float64"), -cast(var, "float64"))

    parts = (reduce(mul, map(magnitude, m), constant(c, "float64")) for m, c in bound.items())
    fits = reduce(add, parts) <= constant(MAX_INDEX, "float64")
    return fits, size_failure("value", text, fits)


class _Bounds:
    """A variable that is not given lies among its `limits`. What is still unknown counts as 1."""

    def __init__(
        self, limits: Callable[[Var], Iterable[Expr]], is_given: Callable[[Var], bool]
    ) -> None:
        self._limits, self._is_given = limits, is_given
        self._known: dict[Expr, _Bound] = {}

    def of_arithmetic(self, nodes: Iterable[Expr]) -> _Bound:
        """One bound for all the sums, differences and products of indices among `nodes`."""
        indices = (node for node in nodes if node.dtype == INDEX)
        found = [n for n in indices if isinstance(n, Binary) and n.op in ("+", "-", "*")]
        for node in postorder(found, self._known, self._parts):
            self._known[node] = self._combine(node)
        return _greatest(self._known[node] for node in found)

    def _parts(self, node: Expr) -> list[Expr]:
        parts = self._limits(node) if isinstance(node, Var) else node.operands
        return [part for part in parts if part.dtype == INDEX]

    def _combine(self, node: Expr) -> _Bound:
        parts = [self._known[part] for part in self._parts(node)]
        match node:
            case Const(value):
                return {(): abs(float(value))}
            case Var() if self._is_given(node):
                return {(node,): 1.0}
            case Binary("+" | "-"):
                return _sum(term for part in parts for term in part.items())
            case Binary("*"):
                pairs = ((a, b) for a in parts[0].items() for b in parts[1].items())
                return _sum((_product(a[0], b[0]), a[1] * b[1]) for a, b in pairs)
            case Binary("//" | "truncdiv", _, Const(divisor)) if divisor:
                return {monomial: scale / abs(divisor) for monomial, scale in parts[0].items()}
            case Binary("//" | "truncdiv"):
                return parts[0]
            case Binary("%" | "truncmod"):
                return parts[1]
        return _greatest(parts) or {(): 1.0}


def _product(a: tuple[Var, ...], b: tuple[Var, ...]) -> tuple[Var, ...]:
    return tuple(sorted((*a, *b), key=lambda var: var.name))


def _sum(terms: Iterable[tuple[tuple[Var, ...], float]]) -> _Bound:
    total: _Bound = defaultdict(float)
    for monomial, scale in terms:
        total[monomial] += scale
    return dict(total)


def _greatest(bounds: Iterable[_Bound]) -> _Bound:
    greatest: _Bound = {}
    for monomial, scale in (term for bound in bounds for term in bound.items()):
        greatest[monomial] = max(greatest.get(monomial, 0.0), scale)
    return greatest
