"""Expressions and stores as C. Every operand's text appears once, so it is evaluated once."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from ...ir.dtypes import BOOL, INDEX, is_stored_as_bits
from ...ir.expr import (
    COMPARISONS,
    Binary,
    Call,
    Cast,
    Const,
    Expr,
    ExternCall,
    Not,
    Select,
    Text,
    Var,
    chain,
    variables,
)
from ...ir.memory import Address, Buffer, Fail, Load
from ...ir.node import postorder
from ...ir.stmt import Store
from ...ir.vector import (
    Broadcast,
    DotProduct,
    FirstLanes,
    Gather,
    Lane,
    Pack,
    Shuffle,
    VectorLoad,
    VectorReduce,
)
from .operations import arithmetic, lanes, narrow_floats, vector_memory
from .operations.casts import convert, inserted, opaque, reinterpreted
from .operations.dot_products import dot_product
from .operations.externs import Externs
from .operations.math_calls import math_call
from .text.prelude import Prelude, Type
from .text.syntax import c_cast, conditional, infix, literal, prefix, string_literal

_LOADS = Load, VectorLoad, Gather
_INDEX_OPERATORS = {"+": "+", "-": "-", "*": "*", "truncdiv": "/", "truncmod": "%"}
_NEVER_ROUNDED = frozenset("min max neg fabs copysign floor ceil trunc round nearbyint".split())
_MAX_SHORT_CIRCUITS = 12
"""In one statement. Each is a branch, and gcc's time grows with the square of their number."""


class Value(NamedTuple):
    code: str
    type: Type


Scope = dict[Var | Buffer, Value]
"""The C of each variable and buffer. An array's type is that of its elements."""


class Expressions:
    """The C of the expressions of one statement."""

    def __init__(self, c: Prelude, externs: Externs, scope: Scope, roots: Iterable[Expr]) -> None:
        self._c, self._externs, self._scope = c, externs, scope
        self._code: dict[Expr, str] = {}
        self._types: dict[Expr, Type] = {}
        self._touches_memory: set[Expr] = set()
        nodes = postorder(roots)
        tests = sum(isinstance(n, Binary) and n.op in "&|" and n.dtype == BOOL for n in nodes)
        self._short_circuits = tests <= _MAX_SHORT_CIRCUITS
        for node in nodes:
            touches = node.impure or (isinstance(node, _LOADS) and bool(node.operands))
            if touches or not self._touches_memory.isdisjoint(node.operands):
                self._touches_memory.add(node)
            self._types[node] = self._type_of(node)
            self._code[node] = self._spell(node, self._types[node])

    def __getitem__(self, node: Expr) -> str:
        return self._code[node]

    def value(self, node: Expr) -> Value:
        return Value(self._code[node], self._types[node])

    def _type_of(self, node: Expr) -> Type:
        """A mask is as wide as what was compared, and changes width only where it has to."""
        if isinstance(node, Var):
            return self._scope[node].type
        if node.dtype == BOOL and node.lanes > 1:
            sources = node.operands[1:] if isinstance(node, Select) else node.operands
            for operand in () if isinstance(node, VectorLoad) else sources:
                if operand.lanes > 1 and not (operand.dtype == BOOL and _has_any_width(operand)):
                    return Type(self._types[operand].signed.dtype, node.lanes)
            if _has_any_width(node):
                bits = min(64, max(8, self._c.target.vector_bytes * 8 // node.lanes))
                return Type(f"int{bits}", node.lanes)
        return Type.held(node.dtype, node.lanes)

    def _as(self, node: Expr, t: Type) -> str:
        """`node` as type `t`, which differs from its own only for a mask."""
        if self._types[node] == t:
            return self._code[node]
        if _has_any_width(node):
            return self._spell(node, t)
        return convert(self._c, self._types[node], t.dtype, self._code[node])

    def _spell(self, node: Expr, t: Type) -> str:
        c, code = self._c, self._code
        match node:
            case Const(value, dtype):
                return literal(value, dtype)
            case Var():
                name = self._scope[node].code
                # A parameter is a _Float16, whose own arithmetic differs between compilers.
                is_narrow = is_stored_as_bits(node.dtype) and t.lanes == 1
                return c_cast("float", name) if is_narrow else name
            case Binary():
                return self._binary(node, t)
            case Not(a):
                if t.lanes == 1:
                    return prefix("!", code[a])
                if not c.is_wide(t):
                    return prefix("~", self._as(a, t))
                return arithmetic.binary(c, "^", t, self._as(a, t), lanes.broadcast(c, t, "-1"))
            case Cast(dtype, value):
                return self._cast(value, dtype, t)
            case Select(condition, a, b):
                if condition.lanes > 1:
                    mask = self._as(condition, t.signed)
                    return lanes.select(c, t, mask, self._as(a, t), self._as(b, t))
                return conditional(code[condition], self._typed(a, t, b), self._as(b, t))
            case Call(dtype, "reinterpret", (value,)):
                stored = Type.stored(value.dtype, t.lanes)
                bits = reinterpreted(c, stored, Type.stored(dtype, t.lanes), self._to_memory(value))
                return self._from_memory(dtype, t.lanes, bits)
            case Call():
                return self._call(node, t)
            case Load(buffer, ()):
                return self._scope[buffer].code
            case Load(buffer, (offset,)):
                element = f"{self._scope[buffer].code}[{code[offset]}]"
                return self._from_memory(buffer.dtype, 1, element)
            case Address(buffer, offset):
                return self._pointer(buffer, offset)
            case Text(text):
                return string_literal(text)
            case ExternCall():
                return self._rounded(node, "", self._externs.call(node, code))
            case Fail(_, failure):
                return c_cast(c.type(t), self._externs.fail(self._externs.status_of(failure)))
        return self._spell_vector(node, t)

    def _spell_vector(self, node: Expr, t: Type) -> str:
        c, code = self._c, self._code
        match node:
            case Broadcast(value):
                return lanes.broadcast(c, t, self._in_lane(value))
            case Pack(values):
                packed = inserted if all(isinstance(each, Load) for each in values) else lanes.pack
                return packed(c, t, list(map(self._in_lane, values)))
            case Lane(vector, position):
                element = lanes.lane(c, self._types[vector], code[vector], position)
                return infix(element, "!=", "0") if node.dtype == BOOL else element
            case VectorReduce(op, vector):
                total = arithmetic.reduced(c, op, self._types[vector], code[vector])
                if node.dtype == BOOL:
                    return infix(total, "!=", "0")
                return self._rounded(node, op, total)
            case Shuffle(a, b, positions):
                source = Type(t.dtype, a.lanes)
                return lanes.shuffle(c, source, self._as(a, source), self._as(b, source), positions)
            case DotProduct(a, b, start, has_short_pairs):
                first, second = ((self._types[each], code[each]) for each in (a, b))
                return dot_product(c, t, code[start], first, second, has_short_pairs)
            case FirstLanes(count):
                return lanes.first_lanes(c, t, code[count])
            case Gather(start, base, offsets, mask):
                place, on = self._place(start.buffer, base), self._as(mask, t.signed)
                return vector_memory.gather(c, t, place, self._types[offsets], code[offsets], on)
            case VectorLoad(buffer, _, count):
                return self._from_memory(buffer.dtype, count, self._loaded(node))
        raise AssertionError(f"a {type(node).__name__} should have been lowered")

    def _loaded(self, load: VectorLoad) -> str:
        """The elements as they are stored."""
        c, stored = self._c, Type.stored(load.dtype, load.lanes)
        if load.mask is None:
            return vector_memory.load(c, stored, self._pointer(load.buffer, load.offset))
        place = self._place(load.buffer, load.offset)
        return vector_memory.masked_load(c, stored, place, self._mask(load.mask, stored))

    def _in_lane(self, scalar: Expr) -> str:
        code = self._code[scalar]
        return conditional(code, "-1", "0") if scalar.dtype == BOOL else code

    def _typed(self, node: Expr, t: Type, beside: Expr) -> str:
        """`node`, with a cast if it and the other operand would both be a mere `int`."""
        if node.dtype == INDEX and isinstance(node, Const) and isinstance(beside, Const):
            return c_cast("int64_t", self._code[node])
        return self._as(node, t)

    def _binary(self, node: Binary, result: Type) -> str:
        c, op, a, b = self._c, node.op, node.a, node.b
        if op in ("min", "max") and _constant(a) is not None:
            a, b = b, a
        t = result if a.dtype == BOOL else self._types[a]
        if op in COMPARISONS and t.lanes == 1 and not t.is_float:
            if a is b or a.dtype != INDEX or isinstance(a, Cast) or isinstance(b, Cast):
                c.silence("type-limits", "tautological-compare")  # the user may write x >= 0u
        left, right = self._typed(a, t, b), self._as(b, t)
        if a.dtype == BOOL:
            return self._logical(node, t, left, right)
        if a.dtype == INDEX and t.lanes == 1 and op in _INDEX_OPERATORS:
            return infix(left, _INDEX_OPERATORS[op], right)
        code = arithmetic.binary(c, op, t, left, right, _constant(b))
        return self._rounded(node, op, code)

    def _logical(self, node: Binary, t: Type, left: str, right: str) -> str:
        op = {"min": "&", "max": "|"}.get(node.op, node.op)
        if t.lanes > 1:
            if op in ("<", "<="):  # true is -1
                left, right = right, left
            return arithmetic.binary(self._c, op, t, left, right)
        if op in "&|" and self._short_circuits and node.b not in self._touches_memory:
            return infix(left, op * 2, right)
        return infix(c_cast("int", left), "!=" if op == "^" else op, c_cast("int", right))

    def _rounded(self, node: Expr, op: str, code: str) -> str:
        if not is_stored_as_bits(node.dtype) or op in _NEVER_ROUNDED:
            return code
        return narrow_floats.rounded(self._c, node.dtype, self._types[node], code)

    def _call(self, node: Call, t: Type) -> str:
        arguments = [(self._types[arg], self._code[arg]) for arg in node.args]
        if node.name == "nextafter" and is_stored_as_bits(node.dtype):
            return narrow_floats.next_after(
                self._c, node.dtype, t, *map(self._code.__getitem__, node.args)
            )
        return self._rounded(node, node.name, math_call(self._c, node.name, t, arguments))

    def _cast(self, value: Expr, dtype: str, t: Type) -> str:
        c, (code, source) = self._c, self.value(value)
        if dtype == BOOL:
            return arithmetic.compare(c, "!=", source, code, lanes.broadcast(c, source, "0"))
        if value.dtype == BOOL and t.lanes > 1:
            one = lanes.broadcast(c, t, "1")
            return lanes.select(c, t, self._as(value, t.signed), one, lanes.broadcast(c, t, "0"))
        if is_stored_as_bits(dtype):
            return narrow_floats.rounded(c, dtype, source, code)
        if dtype == INDEX and t.lanes == 1 and source == t:
            return c_cast("int64_t", code)  # an int64 may have been spelled as an `int`
        if (value.dtype, dtype) == ("float32", "float64") and c.narrows_doubles:
            code = opaque(c, source, code)  # gcc 12 drops a vector's trip to float and back
        return convert(c, source, t.dtype, code)

    def _place(self, buffer: Buffer, offset: Expr) -> tuple[str, str]:
        return self._scope[buffer].code, self._code[offset]

    def _pointer(self, buffer: Buffer, offset: Expr) -> str:
        start, position = self._place(buffer, offset)
        return start if _constant(offset) == 0 else infix(start, "+", position)

    def _from_memory(self, dtype: str, count: int, code: str) -> str:
        if dtype == BOOL:
            t = Type.stored(BOOL, count)
            return arithmetic.compare(self._c, "!=", t, code, lanes.broadcast(self._c, t, "0"))
        if is_stored_as_bits(dtype):
            return narrow_floats.from_bits(self._c, dtype, count, code)
        return code

    def _to_memory(self, value: Expr) -> str:
        if value.dtype == BOOL and value.lanes > 1:
            return self._cast(value, "uint8", Type.stored(BOOL, value.lanes))
        code = self._code[value]
        if is_stored_as_bits(value.dtype) and isinstance(value, VectorLoad):
            return self._loaded(value)
        if is_stored_as_bits(value.dtype):
            return narrow_floats.to_bits(self._c, value.dtype, value.lanes, code)
        return code

    def _mask(self, mask: Expr, t: Type) -> vector_memory.MaskCode:
        """The mask for a load or a store of `t`."""
        c = self._c
        if not vector_memory.takes_bits(c, t.lanes):
            return vector_memory.vector_mask(c, t, self._as(mask, t.signed), not variables(mask))
        first, *rest = (
            self._first_bits(term.count, t.lanes)
            if isinstance(term, FirstLanes)
            else vector_memory.mask_bits(c, self._types[term], self._code[term])
            for term in chain("&", mask)
        )
        return vector_memory.MaskCode(" & ".join([first, *rest]), in_bits=True)

    def _first_bits(self, count: Expr, lanes: int) -> str:
        if isinstance(count, Const):
            return f"{(1 << min(max(count.value, 0), lanes)) - 1:#x}u"
        return vector_memory.first_bits(self._c, self._code[count], lanes)

    def store(self, store: Store) -> str:
        c, value, mask = self._c, store.value, store.mask
        name, t = self._scope[store.buffer]
        if not store.indices:
            code = self._as(value, t)
            if mask is not None:
                code = lanes.select(c, t, self._as(mask, t.signed), code, name)
            return f"{name} = {code}" if code != name else f"(void){name}"
        (offset,), code = store.indices, self._to_memory(value)
        if value.lanes == 1:
            assert mask is None, "a scalar store is guarded by an If"
            return f"{name}[{self._code[offset]}] = {code}"
        t = Type(t.dtype, value.lanes)
        if mask is not None:
            place = self._place(store.buffer, offset)
            return vector_memory.masked_store(c, t, place, code, self._mask(mask, t))
        write = vector_memory.stream if store.streaming else vector_memory.store
        return write(c, t, self._pointer(store.buffer, offset), code)


def _has_any_width(mask: Expr) -> bool:
    return isinstance(mask, FirstLanes | Broadcast | Pack)


def _constant(node: Expr) -> float | None:
    scalar = node.value if isinstance(node, Broadcast) else node
    return scalar.value if isinstance(scalar, Const) else None
