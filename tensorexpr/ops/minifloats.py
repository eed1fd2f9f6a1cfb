"""Floats of eight bits or fewer, each held as its bits in a uint8."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

from ..ir import dtypes
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Expr, cast, constant, minimum
from ..tensor.math import clamp, isnan, nearbyint, reinterpret
from ..tensor.scalar import if_then_else
from ..tensor.tensor import Tensor
from .elementwise import apply
from .precision import real_type
from .shapes import check_tensor


class _Format(NamedTuple):
    """A sign, an exponent and a mantissa, with subnormals."""

    exponent_bits: int
    mantissa_bits: int
    specials: Literal["ieee", "fn", "fnuz", "none"]
    """Which codes are no numbers. "fn" has all ones for NaN, and "fnuz" the negative zero."""

    @property
    def bias(self) -> int:
        return (1 << self.exponent_bits - 1) - (self.specials != "fnuz")

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.mantissa_bits

    @property
    def greatest(self) -> int:
        """The code of the greatest finite value."""
        return self.sign - 1 - {"ieee": 1 << self.mantissa_bits, "fn": 1}.get(self.specials, 0)

    @property
    def least_step(self) -> float:
        return 2.0 ** (1 - self.bias - self.mantissa_bits)


_FORMATS = {
    "float8_e4m3fn": _Format(4, 3, "fn"),
    "float8_e4m3fnuz": _Format(4, 3, "fnuz"),
    "float8_e5m2": _Format(5, 2, "ieee"),
    "float8_e5m2fnuz": _Format(5, 2, "fnuz"),
    "float6_e2m3fn": _Format(2, 3, "none"),
    "float6_e3m2fn": _Format(3, 2, "none"),
    "float4_e2m1fn": _Format(2, 1, "none"),
}
_SCALE = "float8_e8m0fnu"
"""Only an exponent: the code c stands for 2^(c - 127), and 255 for NaN."""
_SCALE_CARRIES = {"nearest": 1 << 51, "up": (1 << 52) - 1, "down": 0}
"""What to add to a double's bits before its mantissa is cut off."""


def encode_float(
    x: Tensor, format: str, saturate: bool = True, rounding: str = "nearest"
) -> Tensor:
    """The bits of each element in a `format` of ml_dtypes, such as "float8_e4m3fn".

    With `saturate`, what is too large becomes the greatest finite value, and else an infinity or
    NaN, if the format has one. "float8_e8m0fnu" also has the `rounding` "up" and "down".
    """
    check_tensor("encode_float", x)
    _check_format("encode_float", format)
    if rounding not in (_SCALE_CARRIES if format == _SCALE else ["nearest"]):
        raise ArgumentError(f'encode_float: {format} has no rounding {rounding!r}. Use "nearest".')
    working = dtypes.working_type(real_type(x.dtype))

    def bits(value: Expr) -> Expr:
        if format == _SCALE:
            return cast(_scale_code(cast(value, "float64"), saturate, rounding), "uint8")
        return cast(_code(cast(value, working), _FORMATS[format], saturate), "uint8")

    return apply("encode_float", bits, x)


def decode_float(bits: Tensor, format: str, dtype: Any = "float32") -> Tensor:
    """The numbers that the uint8 `bits` stand for in a `format` of ml_dtypes."""
    check_tensor("decode_float", bits)
    _check_format("decode_float", format)
    if bits.dtype != "uint8":
        raise ArgumentTypeError(f"decode_float: {bits.name} is {bits.dtype}. Hold bits in uint8.")

    def number(byte: Expr) -> Expr:
        code = cast(byte, "int32")
        return (_scale(code) if format == _SCALE else _value(code, _FORMATS[format])).astype(dtype)

    return apply("decode_float", number, bits)


def _check_format(owner: str, format: str) -> None:
    if format not in (*_FORMATS, _SCALE):
        raise ArgumentError(
            f"{owner}: there is no format {format!r}. Use one of {', '.join([*_FORMATS, _SCALE])}."
        )


def _code(x: Expr, to: _Format, saturate: bool) -> Expr:
    source = dtypes.TYPES[x.dtype]
    word, dropped = f"int{source.bits}", source.precision - 1 - to.mantissa_bits
    size = reinterpret(abs(x), word)
    rebias = source.max_exponent - 1 - to.bias << to.mantissa_bits
    normal = (size + ((1 << dropped - 1) - 1) + (size >> dropped & 1) >> dropped) - rebias
    steps = abs(x) * (1 / to.least_step)
    code = if_then_else(steps < 1 << to.mantissa_bits, cast(nearbyint(steps), word), normal)
    # The code after the greatest is the infinity, or else NaN.
    code = minimum(code, to.greatest + (not saturate and to.specials != "none"))
    signed = code | if_then_else(reinterpret(x, word) < 0, to.sign, 0)
    if to.specials in ("fnuz", "none"):  # a format without NaN gives the negative zero for it
        signed = if_then_else(code.equal(0), 0, signed) if to.specials == "fnuz" else signed
        return if_then_else(isnan(x), to.sign, signed)
    return if_then_else(isnan(x), to.sign - 1, signed)


def _value(code: Expr, of: _Format) -> Expr:
    size = code & of.sign - 1
    normal = reinterpret((size << 23 - of.mantissa_bits) + (127 - of.bias << 23), "float32")
    value = if_then_else(
        size < 1 << of.mantissa_bits, cast(size, "float32") * of.least_step, normal
    )
    if of.specials in ("ieee", "fn"):
        first = math.inf if of.specials == "ieee" else math.nan
        special = if_then_else(size.equal(of.greatest + 1), first, math.nan)
        value = if_then_else(size > of.greatest, special, value)
    value = if_then_else((code & of.sign).equal(0), value, -value)
    return if_then_else(code.equal(of.sign), math.nan, value) if of.specials == "fnuz" else value


def _scale_code(x: Expr, saturate: bool, rounding: str) -> Expr:
    code = (reinterpret(abs(x), "int64") + _SCALE_CARRIES[rounding] >> 52) - (1023 - 127)
    if saturate:
        return if_then_else(isnan(x), 255, clamp(code, 0, 254))
    return if_then_else((abs(x) >= 2.0**-127) & (abs(x) <= 2.0**127), code, 255)


def _scale(code: Expr) -> Expr:
    power = if_then_else(
        code.equal(0), constant(2.0**-127, "float32"), reinterpret(code << 23, "float32")
    )
    return if_then_else(code.equal(255), math.nan, power)
