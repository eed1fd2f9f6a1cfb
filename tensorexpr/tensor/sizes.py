"""Symbolic sizes, and the `sizes=` argument by which users give them values."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Mapping
from typing import Any

from ..ir.arith.polynomial import constant_stride
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.exact import ExactIndices
from ..ir.expr import Const, Expr, Var, index, variables
from .axis import INFERRED
from .compute import ComputeOp
from .tensor import Operation


def given_sizes(sizes: Mapping[Any, int] | None, known: Iterable[Var]) -> dict[Var, int]:
    """A key is a variable, the name of one of `known`, or an extent such as n + 2."""
    if not isinstance(sizes, Mapping | None):
        raise ArgumentTypeError(f"sizes is {sizes!r}. Pass a dict, as in sizes={{n: 12}}.")
    candidates, values = list(known), dict[Var, int]()
    for key, number in sorted((sizes or {}).items(), key=lambda item: not isinstance(item[0], Var)):
        if not isinstance(number, numbers.Integral):
            raise ArgumentTypeError(f"sizes gives {key} the value {number!r}. Pass an integer.")
        extent = key if isinstance(key, Expr) else _named(key, candidates)
        unknown = [var for var in variables(extent) if var not in values]
        if len(unknown) == 1:
            values |= _solved(extent, unknown[0], int(number), values)
    return values


def _named(name: Any, known: list[Var]) -> Var:
    found = [var for var in known if var.name == name]
    if len(found) != 1:
        raise ArgumentError(
            f"sizes holds {name!r}, which names {len(found)} of the computation's variables "
            f"({', '.join(var.name for var in known)}). Use the te.var itself as the key."
        )
    return found[0]


def _solved(extent: Expr, var: Var, number: int, values: Mapping[Var, int]) -> dict[Var, int]:
    if extent is var:
        return {var: number}
    unknown = Var(var.name)
    exact = ExactIndices(lambda each: unknown if each is var else index(values[each]))
    stride, base = constant_stride(exact.index(extent), unknown) or (0, extent)
    return {var: (number - base.value) // stride} if stride and isinstance(base, Const) else {}


def free_variables(ops: Iterable[Operation]) -> list[Var]:
    """The sizes and scalars that a computation depends on."""
    roots: list[Expr] = []
    bound: set[Var] = {INFERRED}
    for op in ops:
        roots += [extent for tensor in op.outputs for extent in tensor.shape]
        if isinstance(op, ComputeOp):
            roots += op.body
            bound.update(axis.var for axis in (*op.axis, *op.reduce_axis))
            if op.reduction is not None:
                bound.update(op.reduction.accumulators, op.reduction.terms)
    return [var for var in variables(*roots) if var not in bound]
