"""Integer arithmetic in 8 or 16 bits, where that gives the same value. More lanes then fit."""

from __future__ import annotations

from collections.abc import Sequence

from .. import dtypes
from ..expr import COMPARISONS, Binary, Cast, Const, Expr, Select, cast, chain, constant
from ..node import postorder
from .intervals import Intervals

_TYPES = ("uint8", "int8", "int16", "uint16")
_WRAPPING = {8: ("+", "-", "&", "|", "^"), 16: ("+", "-", "&", "|", "^", "*")}
"""The low bits of their result need only those of their operands. x86 cannot multiply bytes."""


def narrowed(roots: Sequence[Expr]) -> list[Expr]:
    narrowing, nodes = _Narrowing(), postorder(roots, operands=_operands)
    if not any(_is_integer(node) and dtypes.bits(node.dtype) <= 16 for node in nodes):
        return list(roots)
    for node in nodes:
        narrowing.add(node)
    return [narrowing.same[root] for root in roots]


def _operands(node: Expr) -> tuple[Expr, ...]:
    return () if node.dtype == dtypes.INDEX else node.operands


def _is_integer(node: Expr) -> bool:
    return node.dtype not in (dtypes.INDEX, dtypes.BOOL) and dtypes.is_integer(node.dtype)


def _as(value: Expr, dtype: str) -> Expr:
    """Without a cast before it that keeps all the bits that this one needs."""
    while isinstance(value, Cast) and _is_integer(value.value):
        if dtypes.bits(value.dtype) < dtypes.bits(dtype):
            break
        value = value.value
    return cast(value, dtype)


class _Narrowing:
    def __init__(self) -> None:
        self._intervals = Intervals({})
        self.same: dict[Expr, Expr] = {}
        self._low: dict[tuple[Expr, int], Expr] = {}
        """So many low bits of a wider node, computed in no more than that."""

    def add(self, node: Expr) -> None:
        operands = [self.same[operand] for operand in _operands(node)]
        same = node.with_operands(operands) if operands else node
        match node:
            case Cast(dtype, value) if _is_integer(node) and _is_integer(value):
                lows = (self._low.get((value, n)) for n in (8, 16) if n >= dtypes.bits(dtype))
                same = next((_as(low, dtype) for low in lows if low is not None), same)
            case Binary(op, a, b) if op in COMPARISONS and _is_integer(a):
                found = (self._exactly(dtype, a, b) for dtype in _TYPES)
                same = next((Binary(op, *both) for both in found if both), same)
        self.same[node] = same
        for bits in (8, 16) if _is_integer(node) else ():
            if bits < dtypes.bits(node.dtype) and (low := self._lowest(node, bits)) is not None:
                self._low[node, bits] = low

    def _bits(self, node: Expr, dtype: str) -> Expr | None:
        """`node` wrapped to `dtype`."""
        bits = dtypes.bits(dtype)
        if dtypes.bits(node.dtype) <= bits:
            return cast(self.same[node], dtype)
        return None if (low := self._low.get((node, bits))) is None else _as(low, dtype)

    def _exactly(self, dtype: str, *nodes: Expr) -> list[Expr]:
        """All of them in a narrower type that holds their values, or none."""
        if dtypes.bits(dtype) >= dtypes.bits(nodes[0].dtype):
            return []
        fitting = (self._bits(node, dtype) for node in nodes if self._intervals.fits(node, dtype))
        found = [each for each in fitting if each is not None]
        return found if len(found) == len(nodes) else []

    def _lowest(self, node: Expr, bits: int) -> Expr | None:
        dtype = f"uint{bits}"
        if bits == 16 and (byte := self._exactly("uint8", node) or self._exactly("int8", node)):
            return cast(byte[0], dtype)
        match node:
            case Const():
                return cast(node, dtype)
            case Cast(_, value) if _is_integer(value):
                return self._bits(value, dtype)
            case Cast(_, value) if value.dtype == dtypes.BOOL:
                return cast(self.same[value], dtype)
            case Select(condition, a, b):
                x, y = self._bits(a, dtype), self._bits(b, dtype)
                return None if x is None or y is None else Select(self.same[condition], x, y)
            case Binary(op, a, b) if op in _WRAPPING[bits] or (op == "<<" and _is_count(b, bits)):
                x, y = self._bits(a, dtype), self._bits(b, dtype)
                return None if x is None or y is None else Binary(op, x, y)
            case Binary():
                found = (self._in(node, each) for each in _TYPES if dtypes.bits(each) == bits)
                return next((each for each in found if each is not None), None)
        return None

    def _in(self, node: Binary, dtype: str) -> Expr | None:
        """An operation that needs the whole of its operands."""
        op, a, b = node.op, node.a, node.b
        is_division = op in ("//", "%", ">>") and isinstance(b, Const) and b.value > 0
        if (op in ("min", "max") or is_division) and (both := self._exactly(dtype, a, b)):
            return Binary(op, *both)
        if not (isinstance(b, Const) and (op, b.value) in (("//", 2), (">>", 1))):
            return None
        terms = chain("+", a)
        rest = [term for term in terms if term is not constant(1, a.dtype)]
        if len(rest) != 2 or len(terms) > 3 or not (pair := self._exactly(dtype, *rest)):
            return None
        # A mean without its carry: the bits that both have, and half of the others.
        half = Binary(">>", Binary("^", *pair), constant(1, dtype))
        return Binary("|", *pair) - half if len(terms) == 3 else Binary("&", *pair) + half


def _is_count(shift: Expr, bits: int) -> bool:
    return isinstance(shift, Const) and bool(0 <= shift.value < bits)
