"""Makes the arithmetic on axes and sizes exact where it picks an element, and evaluates it.

The DSL types an axis as int32, and an int32 value computed from it wraps. In an index, a shape, a
comparison of such terms or a conversion to a float or to 64 bits it must not, so there it moves to
the `index` type.
"""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

from . import dtypes
from .arith.magnitudes import can_overflow
from .arith.polynomial import simplify_node
from .dtypes import INDEX
from .expr import (
    COMPARISONS,
    FOLD,
    Binary,
    Cast,
    Const,
    Expr,
    Read,
    Select,
    Var,
    cast,
    constant,
    index,
)
from .memory import Address, Load
from .node import postorder, rewrite, substitute

Values: TypeAlias = Mapping[Any, Any]
"""A number or a constant for some variables."""

_NO_VALUES: Values = MappingProxyType({})
_WIDE = ("int32", "int64", INDEX)
_ARITHMETIC = frozenset({"+", "-", "*", "//", "%", "min", "max"})


class ExactIndices:
    """Converts expressions. `rename` gives the index expression that a variable stands for.

    A term that `overflows` even 64 bits, as a hash does, wraps there and is opaque to isl.
    """

    def __init__(
        self,
        rename: Callable[[Var], Expr | None],
        overflows: Callable[[Expr], bool] = lambda term: False,
    ) -> None:
        self._rename, self._overflows = rename, overflows
        self._values: dict[Expr, Expr] = {}
        self._wrapped: set[Expr] = set()
        self._exact: dict[Expr, Expr] = {}

    def value(self, expr: Expr) -> Expr:
        """`expr` in its own dtype."""
        for node in postorder([expr], self._values):
            if node.dtype in _WIDE and (exact := self._exact_form(node)) is not None:
                self._exact[node] = simplify_node(self._wrapped_if_need_be(node, exact))
            self._values[node] = simplify_node(self._value_form(node))
        return self._values[expr]

    def index(self, expr: Expr) -> Expr:
        """`expr` as an index."""
        value = self.value(expr)
        return self._exact[expr] if expr in self._exact else cast(value, INDEX)

    def _wrapped_if_need_be(self, node: Expr, exact: Expr) -> Expr:
        """What is computed from a wrapped term is as opaque as that term."""
        is_opaque = not self._wrapped.isdisjoint(node.operands)
        if not (is_opaque or (can_overflow(exact) and self._overflows(node))):
            return exact
        self._wrapped.add(node)
        if not isinstance(exact, Binary):
            return exact
        return cast(Binary(exact.op, *map(_wrapping, exact.operands)), INDEX)

    def _value_form(self, node: Expr) -> Expr:
        match node:
            case Var() if node in self._exact:
                return cast(self._exact[node], node.dtype)
            case Cast(dtype, value) if value.dtype == "int32" and value in self._exact:
                if isinstance(value, Var) or dtypes.is_float(dtype) or dtypes.bits(dtype) == 64:
                    return cast(self._exact[value], dtype)
            case Read(producer, indices):
                return Read(producer, tuple(map(self.index, indices)))
            case Load(buffer, indices):
                return Load(buffer, tuple(map(self.index, indices)))
            case Address(buffer, offset, shape):
                return Address(buffer, self.index(offset), tuple(map(self.index, shape)))
            case Binary(op, a, b) if op in COMPARISONS and a in self._exact and b in self._exact:
                return Binary(op, self._exact[a], self._exact[b])
        return node.with_operands([self._values[operand] for operand in node.operands])

    def _exact_form(self, node: Expr) -> Expr | None:
        exact = self._exact
        match node:
            case Const(value):
                return index(value)
            case Var():
                return self._rename(node)
            case Cast(dtype, value) if dtypes.bits(dtype) >= dtypes.bits(value.dtype):
                return exact.get(value)
            case Select(condition, a, b) if a in exact and b in exact:
                return Select(self._values[condition], exact[a], exact[b])
            case Binary(op, a, b) if a in exact and b in exact:
                return _exact_operation(op, exact[a], exact[b])
        return None


def _wrapping(term: Expr) -> Expr:
    """An index as an int64, in whose arithmetic it is defined to overflow."""
    wide: dict[Expr, Expr] = {}
    for node in postorder([term], operands=lambda n: n.operands if can_overflow(n) else ()):
        if isinstance(node, Binary) and can_overflow(node):
            wide[node] = Binary(node.op, wide[node.a], wide[node.b])
        else:
            wide[node] = cast(node, "int64")
    return wide[term]


def _exact_operation(op: str, a: Expr, b: Expr) -> Expr | None:
    if op in _ARITHMETIC:
        return Binary(op, a, b)
    if op == "truncdiv":
        size = simplify_node(Binary("//", _magnitude(a), _magnitude(b)))
        positive = (
            simplify_node(a * (index(1 if b.value > 0 else -1) if isinstance(b, Const) else b)) >= 0
        )
        return Select(simplify_node(positive), size, simplify_node(-size))
    if op == "truncmod":
        size = simplify_node(Binary("%", _magnitude(a), _magnitude(b)))
        return Select(simplify_node(a >= 0), size, simplify_node(-size))
    if isinstance(b, Const) and op in ("<<", ">>") and 0 <= b.value < 63:
        return Binary("*" if op == "<<" else "//", a, index(1 << b.value))
    if isinstance(b, Const) and op == "&" and b.value >= 0 and b.value & (b.value + 1) == 0:
        return Binary("%", a, index(b.value + 1))
    return None


def _magnitude(value: Expr) -> Expr:
    return simplify_node(Binary("max", value, simplify_node(-value)))


def folded(expr: Expr, values: Values) -> Expr:
    """`expr` with `values` in the place of variables, and all that they decide worked out."""
    known: dict[Expr, Expr] = {
        var: value if isinstance(value, Expr) else constant(value, var.dtype)
        for var, value in values.items()
        if var in expr.symbols
    }
    return rewrite(expr, _folded_node, known)


def _folded_node(node: Expr) -> Expr:
    match node:
        case Binary("+" | "-" | "*" as op, Const(a), Const(b)) if dtypes.is_integer(node.dtype):
            return constant(FOLD[op](a, b), node.dtype)  # a value wraps, as a hash does
    return simplify_node(node)


def evaluate(size: Expr | int, values: Values = _NO_VALUES) -> Any:
    """The number that `size` comes to, or the expression that remains. It does not wrap.

    It is an index or a condition, or the user's own arithmetic on sizes.
    """
    if isinstance(size, Var):  # as most are, in each call of a kernel
        size = values.get(size, size)
    elif isinstance(size, Expr) and size.operands:
        size = _exactly(size, values) if size.dtype in ("int32", "int64") else folded(size, values)
    return size.value if isinstance(size, Const) else size


def _exactly(size: Expr, values: Values) -> Expr:
    size = substitute(size, {var: constant(value, "int64") for var, value in values.items()})
    exact = ExactIndices(lambda var: None).index(size)
    return exact if isinstance(exact, Const) else size


def exact_constant(size: Expr, values: Values = _NO_VALUES) -> int | None:
    """As `evaluate`, with None for all but an integer."""
    value = evaluate(size, values)
    return int(value) if isinstance(value, numbers.Integral) else None
