"""Which nodes of an expression are arithmetic, and of what kind."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir import dtypes
from ..ir.dtypes import BOOL, HANDLE, INDEX
from ..ir.expr import COMPARISONS, DIVISIONS, Binary, Call, Const, Expr, Var
from ..ir.memory import Load
from ..ir.node import postorder

DIVISION, FUNCTION = "division", "functions"
"""The kinds that are not named after a type. Each has a peak of its own, far below the others."""
KINDS = ("float32", "float64", "int8", "int16", "int32", "int64", DIVISION, FUNCTION)
EITHER = "either"
"""The name of a call that stands for a choice of which both sides are computed."""

_FREE = {"reinterpret", "unlikely", EITHER}
_ROOTS = {"sqrt", "rsqrt"}
_CHEAP = set("neg fabs copysign floor ceil trunc round nearbyint popcount".split())


def operations(roots: Sequence[Expr]) -> dict[Expr, str]:
    """Each with its kind. Indices and tests of them, conversions and choices are not arithmetic."""
    # Integers that are widened for safety's sake still go as many to an instruction as were loaded.
    loaded_bits: dict[Expr, int] = {}
    found: dict[Expr, str] = {}
    values: set[Expr] = set()
    for node in postorder(roots, operands=_values_in):
        is_loaded = isinstance(node, Load) and dtypes.is_integer(node.dtype)
        own = dtypes.bits(node.dtype) if is_loaded else 64
        loaded_bits[node] = min([own, *(loaded_bits[each] for each in _values_in(node))])
        is_number = node.dtype != BOOL and not isinstance(node, Const)
        is_data = isinstance(node, Load | Var) or not values.isdisjoint(node.operands)
        if node.dtype not in (INDEX, HANDLE) and (is_number or is_data):
            values.add(node)
            if isinstance(node, Binary) or (isinstance(node, Call) and node.name not in _FREE):
                found[node] = _kind(node, loaded_bits[node])
    return found


def _values_in(node: Expr) -> Sequence[Expr]:
    return () if isinstance(node, Load) or node.dtype == INDEX else node.operands


def _kind(node: Expr, loaded_bits: int) -> str:
    dtype = node.dtype
    match node:
        case Call(_, name) if name not in _CHEAP:
            return DIVISION if name in _ROOTS else FUNCTION
        case Binary(op, _, divisor) if op == "/" or op in DIVISIONS:
            if not isinstance(divisor, Const):  # or else it may well become a product
                return DIVISION
        case Binary(op, a) if op in COMPARISONS:
            dtype = a.dtype
    if dtypes.is_float(dtype):
        return "float64" if dtype == "float64" else "float32"
    return f"int{min(8 * dtypes.itemsize(dtype), loaded_bits)}"
