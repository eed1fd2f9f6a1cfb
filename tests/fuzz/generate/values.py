"""Random arithmetic whose result does not depend on rounding or on the order of a sum.

Integers wrap. Floats hold whole numbers, and are clamped before they could outgrow their mantissa.
"""

import math
from typing import NamedTuple

DTYPES = {
    "float32": 10, "int32": 8, "float64": 2, "int64": 2, "int8": 1, "uint8": 2, "int16": 1,
    "uint16": 1, "uint32": 1, "uint64": 1, "float16": 1,
}  # fmt: skip
_LARGEST_OPERAND = {"float16": 40, "float32": 100, "float64": 100}

_CURVES = (
    "te.exp({x})",
    "te.log(te.abs({x}) + 1)",
    "te.tanh({x})",
    "te.sigmoid({x})",
    "te.erf({x})",
)


class Value(NamedTuple):
    text: str
    dtype: str
    peak: float = math.inf
    """For a float, a bound on its magnitude."""


def is_float(dtype):
    return "float" in dtype


def constant(number, dtype):
    number = abs(number) if dtype.startswith("u") else number
    return Value(f'te.const({number}, "{dtype}")', dtype, abs(number))


def tame(value):
    """Small enough for a product of two, or a long sum of such products, to be exact."""
    limit = _LARGEST_OPERAND.get(value.dtype)
    if limit is None or value.peak <= limit:
        return value
    return Value(f"te.max(te.min({value.text}, {limit}), -{limit})", value.dtype, limit)


def cast(value, dtype):
    if value.dtype == dtype:
        return value
    text, _, peak = tame(value)
    if value.dtype == "bool":
        peak = 1
    elif is_float(dtype) and not is_float(value.dtype):
        text, peak = f"({text} % 13)", 12
    elif is_float(value.dtype) and dtype.startswith("u"):  # a negative float has no such value
        text = f'{text}.astype("int32")'
    return Value(f'{text}.astype("{dtype}")', dtype, peak)


def choose(condition, a, b):
    return Value(f"te.if_then_else({condition}, {a.text}, {b.text})", a.dtype, max(a.peak, b.peak))


def product(a, b):
    a, b = tame(a), tame(b)
    return Value(f"({a.text} * {b.text})", a.dtype, a.peak * b.peak if a.peak and b.peak else 0)


def combine(script, a, b):
    """One value from two of the same dtype."""
    operators = {"+": 8, "-": 3, "*": 2, "max": 1, "min": 1, "select": 1}
    if not is_float(a.dtype):
        operators |= {"^": 1, "//": 1, "%": 1}
    a, b = tame(a), tame(b)
    match script.weighted(operators):
        case "*":
            return product(a, b)
        case "max" | "min" as name:
            return Value(f"te.{name}({a.text}, {b.text})", a.dtype, max(a.peak, b.peak))
        case "select":
            return choose(f"{a.text} > 2", b, constant(3, a.dtype))
        case operator:
            return Value(f"({a.text} {operator} {b.text})", a.dtype, a.peak + b.peak)


def vary(script, value):
    """A function of one value."""
    text, dtype, peak = tame(value)
    if is_float(dtype) and script.chance(0.15):
        return curved(script, value)
    if is_float(dtype):
        forms = ["-{x}", "te.abs({x})", "te.floor({x} / 2)", "{x} * {k}", "te.ceil({x} / 4)"]
        forms += ['te.call_extern("float64", "fabs", {x})'] * (dtype == "float64")
    else:
        forms = ["{x} * {k}", "{x} // {k}", "{x} % {k}", "te.abs({x})"]
        forms += ["({x} >> {k})", "({x} << {k})", "({x} | {k})"]
    k, one = (constant(number, dtype).text for number in (script.between(2, 5), 1))
    return Value(f"({script.pick(forms).format(x=text, k=k)} + {one})", dtype, 5 * peak + 1)


def curved(script, value):
    """A math function, in quarters. From -4 to 4, none comes within 0.02 of a step of the floor."""
    curve = script.pick(_CURVES).format(x=f"te.max(te.min({value.text}, 4), -4)")
    quarter = constant(0.25, value.dtype).text
    return Value(f"te.floor({curve} * 4 + {quarter})", value.dtype, 218)
