"""float16 and bfloat16: stored as their bits, and computed as floats rounded after each step.

Not every compiler has these types, and gcc neither rounds them at each step nor vectorizes them.
"""

from __future__ import annotations

from typing import NamedTuple

from ....ir import dtypes
from ..text.prelude import Body, Prelude, Type
from ..text.syntax import Lines, literal
from . import bfloat16, float16
from .casts import convert
from .lanes import lane_by_lane, where

_SCALAR = Type("float32")


class _Format(NamedTuple):
    """The bodies of a type's helpers, each for some number of floats."""

    tag: str
    widen: Body
    narrow: Body
    nearest: Body


_FORMATS = {
    "float16": _Format("f16", float16.widen, float16.narrow, float16.nearest),
    dtypes.BFLOAT16: _Format("bf16", bfloat16.widen, bfloat16.narrow, bfloat16.nearest),
}


def from_bits(c: Prelude, dtype: str, lanes: int, bits: str) -> str:
    t, own = Type("float32", lanes), _FORMATS[dtype]
    return c.lanewise(f"from_{own.tag}_bits", t, own.widen, [(t.of("uint16"), bits)])


def to_bits(c: Prelude, dtype: str, lanes: int, value: str) -> str:
    t, own = Type("float32", lanes), _FORMATS[dtype]
    return c.lanewise(f"to_{own.tag}_bits", t, own.narrow, [(t, value)], t.of("uint16"))


def rounded(c: Prelude, dtype: str, t: Type, value: str) -> str:
    """The `dtype` nearest to a value of any type."""
    if not t.is_float and t.bits > 16 and dtypes.limits(dtype)[1] > 2**24:
        value = c.apply("shorten", t, _shorten, value) if t.bits == 64 else value
        t, value = t.of("float64"), convert(c, t, "float64", value)
    if t.dtype == "float64":
        value = c.lanewise("round_to_odd", t, _round_to_odd, [(t, value)], t.of("float32"))
    else:
        value = convert(c, t, "float32", value)
    own = _FORMATS[dtype]
    return c.apply(f"round_to_{own.tag}", t.of("float32"), own.nearest, value)


def next_after(c: Prelude, dtype: str, t: Type, a: str, b: str) -> str:
    row = dtypes.TYPES[dtype]
    least = literal(2.0 ** (3 - row.max_exponent - row.precision), t.dtype)

    def body(c: Prelude, t: Type) -> Lines:
        if t.lanes > 1:
            return lane_by_lane(c, t, lambda a, b: next_after(c, dtype, _SCALAR, a, b), "ab")
        neighbour = f"(uint16_t)({to_bits(c, dtype, 1, 'a')} + ((a < b) == (a > 0) ? 1 : -1))"
        return [
            "if (a != a || b != b) return a + b;",
            "if (a == b) return b;",
            f"if (a == 0) return __builtin_copysignf({least}, b);",
            f"return {from_bits(c, dtype, 1, neighbour)};",
        ]

    return c.apply(f"next_{_FORMATS[dtype].tag}", t, body, a, b)


def _shorten(c: Prelude, t: Type) -> Lines:
    """To an integer that a double holds, in which one bit stands for all that are lost."""
    own, limit = c.type(t), literal(1 << 53, t.dtype)
    is_long = f"(a > {limit}) | (a < -{limit})" if t.is_signed else f"a > {limit}"
    return [
        f"{own} odd = (a | ((a & 0x7ff) + 0x7ff)) & ~{literal(0x7FF, t.dtype)};",
        f"return {where(c, t, is_long, 'odd', 'a')};",
    ]


def _round_to_odd(c: Prelude, t: Type) -> Lines:
    """To a float whose last bit records any loss, so that rounding it again is right."""
    if t.lanes > 1:

        def scalar(a: str) -> str:
            return c.lanewise("round_to_odd", t.element, _round_to_odd, [(t.element, a)], _SCALAR)

        return lane_by_lane(c, t.of("float32"), scalar, "a")
    return [
        "union { float real; uint32_t bits; } near = {(float)a};",
        "if (near.real != a && a == a)",
        "  near.bits = (near.bits - (__builtin_fabs(near.real) > __builtin_fabs(a))) | 1;",
        "return near.real;",
    ]
