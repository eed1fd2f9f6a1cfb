"""bfloat16's conversions. Its bits are the upper half of a float's."""

from __future__ import annotations

from ..text.prelude import Prelude, Type
from ..text.syntax import Lines
from .casts import convert, reinterpreted
from .lanes import where

_QUIET = 0x400000


def widen(c: Prelude, t: Type) -> Lines:
    words = convert(c, t.of("uint16"), "uint32", "a")
    return [f"return {reinterpreted(c, t.unsigned, t, f'{words} << 16')};"]


def narrow(c: Prelude, t: Type) -> Lines:
    """Of a float that has been rounded."""
    upper = f"({reinterpreted(c, t, t.unsigned, 'a')} >> 16)"
    return [f"return {convert(c, t.unsigned, 'uint16', upper)};"]


def nearest(c: Prelude, t: Type) -> Lines:
    """A NaN is set apart: a carry could make it an infinity, or a zero."""
    u = t.unsigned
    return [
        f"{c.type(u)} bits = {reinterpreted(c, t, u, 'a')};",
        f"{c.type(u)} carried = bits + 0x7fff + (bits >> 16 & 1);",  # ties to even
        f"bits = {where(c, u, 'a != a', f'bits | {_QUIET:#x}', 'carried')};",
        f"return {reinterpreted(c, u, t, 'bits & 0xffff0000')};",
    ]
