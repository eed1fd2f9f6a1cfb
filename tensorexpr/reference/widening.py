"""Spells out which integer arithmetic is exact and which wraps.

A term made only of axes, sizes and constants is exact where it picks an element or is compared
with another such term, and where it becomes a float or gets 64 bits. Anywhere else it has its
declared width.
"""

from __future__ import annotations

from collections.abc import Container, Sequence

from ..ir.dtypes import INDEX, bits, is_float
from ..ir.expr import COMPARISONS, Binary, Cast, Const, Expr, Read, Select, Var
from ..ir.memory import Address, Load
from ..ir.node import postorder

_ALWAYS_EXACT = {"+", "-", "*", "//", "%", "truncdiv", "truncmod", "min", "max"}


def widen(
    values: Sequence[Expr], indices: Sequence[Expr], data: Container[Expr] = ()
) -> list[Expr]:
    """`values`, then `indices`, with exact terms in 64 bits. Variables in `data` always wrap."""
    narrow: dict[Expr, Expr] = {}
    wide: dict[Expr, Expr] = {}

    def as_index(node: Expr) -> Expr:
        return wide[node] if node in wide else Cast(INDEX, narrow[node])

    for node in postorder([*values, *indices]):
        if isinstance(node, Var):
            narrow[node] = Cast(node.dtype, node)  # axes and sizes are bound in 64 bits
        elif isinstance(node, Read | Load | Address):
            narrow[node] = node.with_operands([as_index(each) for each in node.operands])
        elif isinstance(node, Binary) and node.op in COMPARISONS:
            forms = wide if node.a in wide and node.b in wide else narrow
            narrow[node] = Binary(node.op, forms[node.a], forms[node.b])
        elif isinstance(node, Cast) and node.value in wide:
            forms = wide if is_float(node.dtype) or bits(node.dtype) == 64 else narrow
            narrow[node] = Cast(node.dtype, forms[node.value])
        else:
            narrow[node] = node.with_operands([narrow[each] for each in node.operands])

        if node.dtype not in ("int32", "int64", INDEX) or node in data:
            continue
        match node:
            case Var() | Const():
                wide[node] = Cast(INDEX, node)
            case Cast(dtype, value) if value in wide and bits(dtype) >= bits(value.dtype):
                wide[node] = wide[value]
            case Select(condition, a, b) if a in wide and b in wide:
                wide[node] = Select(narrow[condition], wide[a], wide[b])
            case Binary(op, a, b) if a in wide and b in wide and _is_arithmetic(op, wide[b]):
                wide[node] = Binary(op, wide[a], wide[b])
    return [*(narrow[value] for value in values), *map(as_index, indices)]


def _is_arithmetic(op: str, right: Expr) -> bool:
    """Shifts by a constant and masks of low bits count, as products, quotients and remainders."""
    match op, right:
        case "<<" | ">>", Cast(_, Const(count)):
            return bool(0 <= count < 63)
        case "&", Cast(_, Const(mask)):
            return bool(mask >= 0 and (mask + 1).bit_count() == 1)
    return op in _ALWAYS_EXACT
