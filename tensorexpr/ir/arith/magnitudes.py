"""How far from 0 an index can be, given how far the sizes and the scalar arguments are."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import reduce
from operator import add, mul
from typing import TypeAlias

from ..dtypes import INDEX
from ..expr import Binary, Const, Expr, Var, cast, constant, maximum, variables
from ..limits import MAX_BUFFER_BYTES, MAX_INDEX
from ..node import postorder

Magnitude: TypeAlias = dict[tuple[Var, ...], float]
"""A polynomial in the magnitudes of variables, by its monomials."""
_GREATEST_STRIDE = 1 << 30
"""A greater factor of an int64 argument, or of a product of sizes, is taken for a hash's."""
_MAX_TERMS, _HIGHEST_POWER = 256, 4
"""A product beyond these is not worked out, and counts as infinite."""

Side: TypeAlias = tuple[Var, str]
"""A scalar argument, and the operation, "min" or "max", that would cut off one end of its range."""


def can_overflow(node: Expr) -> bool:
    return isinstance(node, Binary) and node.dtype == INDEX and node.op in ("+", "-", "*")


def fits(magnitude: Magnitude, values: Mapping[Expr, Expr], limit: int = MAX_INDEX) -> Expr:
    """The test that it is within `limit`, with `values` in the place of some variables."""

    def of(var: Var) -> Expr:
        value = cast(values.get(var, var), "float64")
        return maximum(value, -value)

    parts = (reduce(mul, map(of, m), constant(c, "float64")) for m, c in magnitude.items())
    total: Expr = reduce(add, parts)
    return total <= constant(limit, "float64")


class Magnitudes:
    """A variable that is not given lies among its `limits`.

    Data, and a quotient by a variable, count as 1: their bounds would refuse ordinary programs.
    """

    def __init__(
        self,
        limits: Callable[[Var], Iterable[Expr]],
        is_parameter: Callable[[Var], bool],
        dtypes: Collection[str] = (INDEX,),
    ) -> None:
        self._limits, self._is_parameter, self._dtypes = limits, is_parameter, dtypes
        self._known: dict[Expr, Magnitude] = {}

    def of(self, expr: Expr) -> Magnitude:
        for node in postorder([expr], self._known, self._parts):
            self._known[node] = self._combine(node)
        return self._known[expr]

    def of_arithmetic(self, nodes: Iterable[Expr]) -> Magnitude:
        """One for all the sums, differences and products of indices among `nodes` that have one."""
        each = map(self.of, filter(can_overflow, nodes))
        return _greatest(found for found in each if all(map(math.isfinite, found.values())))

    def _parts(self, node: Expr) -> list[Expr]:
        parts = self._limits(node) if isinstance(node, Var) else node.operands
        return [part for part in parts if part.dtype in self._dtypes]

    def _combine(self, node: Expr) -> Magnitude:
        parts = [self._known[part] for part in self._parts(node)]
        match node:
            case Const(value):
                return {(): abs(float(value))}
            case Var() if self._is_parameter(node):
                return {(node,): 1.0}
            case Binary("+" | "-"):
                return _sum(term for part in parts for term in part.items())
            case Binary("*"):
                return _product(*parts)
            case Binary("//" | "truncdiv", _, Const(divisor)) if divisor:
                return {monomial: scale / abs(divisor) for monomial, scale in parts[0].items()}
            case Binary("<<" | ">>" as op, _, Const(bits)) if 0 <= bits < 64:
                factor = 2.0 ** (bits if op == "<<" else -bits)
                return {monomial: scale * factor for monomial, scale in parts[0].items()}
            case Binary("//" | "truncdiv"):
                return {(): 1.0}
            case Binary("%" | "truncmod" | "&"):
                return parts[1]
        return _greatest(parts) or {(): 1.0}


def hash_finder(ranges: Mapping[Expr, tuple[Expr, Expr]]) -> Callable[[Expr], bool]:
    """Tells the user's terms that are bound to overflow, given the range of each axis."""
    sizes = set(variables(*(end for ends in ranges.values() for end in ends)))
    magnitudes = Magnitudes(
        lambda var: ranges.get(var, ()), lambda var: var not in ranges, ("int32", "int64", INDEX)
    )

    def greatest_factor(monomial: tuple[Var, ...]) -> int:
        has_seed = any(var.dtype == "int64" and var not in sizes for var in monomial)
        if has_seed or len(monomial) > 1:
            return _GREATEST_STRIDE
        return MAX_BUFFER_BYTES if monomial else MAX_INDEX

    return lambda term: any(c > greatest_factor(m) for m, c in magnitudes.of(term).items())


def _product(a: Magnitude, b: Magnitude) -> Magnitude:
    if len(a) * len(b) > _MAX_TERMS:
        return {(): math.inf}
    total = _sum(
        (tuple(sorted((*x, *y), key=lambda var: var.name)), a[x] * b[y]) for x in a for y in b
    )
    powers = (power for monomial in total for power in Counter(monomial).values())
    return total if max(powers, default=0) <= _HIGHEST_POWER else {(): math.inf}


def _sum(terms: Iterable[tuple[tuple[Var, ...], float]]) -> Magnitude:
    total: Magnitude = defaultdict(float)
    for monomial, scale in terms:
        total[monomial] += scale
    return dict(total)


def _greatest(bounds: Iterable[Magnitude]) -> Magnitude:
    greatest: Magnitude = {}
    for monomial, scale in (term for bound in bounds for term in bound.items()):
        greatest[monomial] = max(greatest.get(monomial, 0.0), scale)
    return greatest
