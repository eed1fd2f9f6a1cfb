"""Loop bounds do sums of their own, for which an int64 argument must leave room."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from ...ir.arith.magnitudes import Magnitudes, Side, fits
from ...ir.expr import Binary, Cast, Expr, Var, index
from ...ir.limits import MAX_BUFFER_BYTES
from ...ir.memory import size_failure
from ...ir.node import postorder, substitute
from ...ir.stmt import Function, Let, Scalar, all_nodes, substitute_in, walk

_CUTS = {"min": 2 * MAX_BUFFER_BYTES, "max": -2 * MAX_BUFFER_BYTES}


def int64_scalars(function: Function) -> set[Var]:
    return {p.var for p in function.params if isinstance(p, Scalar) and p.dtype == "int64"}


def limit_scalars(function: Function, idle: Collection[Side]) -> Function:
    """Cuts off the `idle` ends of their ranges, and tests the others on entry."""
    scalars = int64_scalars(function)
    if not scalars:
        return function
    names = {each.var: each.value for each in walk(function.body) if isinstance(each, Let)}
    magnitudes = Magnitudes(lambda var: [names[var]] if var in names else [], scalars.__contains__)
    nodes = [*postorder(test for test, _ in function.preconditions), *all_nodes(function.body)]
    most = {m: scale for m, scale in magnitudes.of_arithmetic(nodes).items() if m}
    if not most:
        return function
    cut: dict[Expr, Expr] = {var: _cut(var, idle) for monomial in most for var in monomial}
    test = fits(most, cut)
    text = "an index or a loop bound would not fit in 64 bits. Pass a value nearer to 0."
    done = cut | {node: node for node in nodes if isinstance(node, Cast) and node.value in cut}
    others = ((substitute(each, done), failure) for each, failure in function.preconditions)
    return replace(
        function,
        preconditions=((test, size_failure("value", text, test)), *others),
        body=substitute_in(function.body, done),
    )


def _cut(var: Var, idle: Collection[Side]) -> Expr:
    value: Expr = var
    for op, end in _CUTS.items():
        if (var, op) in idle:
            value = Binary(op, value, index(end))
    return value
