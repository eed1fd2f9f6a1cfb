"""Pieces of C text, with no more parentheses than a reader and -Wall ask for."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from ....ir import dtypes

Lines: TypeAlias = list[str]

LOOSE, CONJUNCTION, COMPARISON, SUM, PRODUCT, UNARY, ATOM = range(7)

# For each operator: its own precedence, and the least that its left and right operands may have.
_INFIX = {
    **dict.fromkeys(("*", "/", "%"), (PRODUCT, PRODUCT, UNARY)),
    **dict.fromkeys(("+", "-"), (SUM, SUM, PRODUCT)),
    **dict.fromkeys(("==", "!=", "<", "<="), (COMPARISON, SUM, SUM)),
    **dict.fromkeys(("&", "|", "^", "<<", ">>"), (LOOSE, UNARY, UNARY)),
    "&&": (CONJUNCTION, CONJUNCTION, COMPARISON),
    "||": (LOOSE, COMPARISON, COMPARISON),
}
_LINE_WIDTH = 100


class Code(str):
    """A C expression that may need parentheses. A plain `str` is taken to need none."""

    precedence: int

    def __new__(cls, text: str, precedence: int) -> Code:
        code = super().__new__(cls, text)
        code.precedence = precedence
        return code


def bind(code: str, precedence: int) -> str:
    return f"({code})" if isinstance(code, Code) and code.precedence < precedence else code


def infix(a: str, op: str, b: str) -> str:
    own, left, right = _INFIX[op]
    return Code(f"{bind(a, left)} {op} {bind(b, right)}", own)


def prefix(op: str, a: str) -> str:
    return Code(op + bind(a, ATOM), COMPARISON if op == "!" else UNARY)


def c_cast(type_name: str, a: str) -> str:
    return Code(f"({type_name}){bind(a, UNARY)}", UNARY)


def conditional(condition: str, a: str, b: str) -> str:
    return Code(
        " ? ".join([bind(condition, CONJUNCTION), f"{bind(a, SUM)} : {bind(b, SUM)}"]), LOOSE
    )


def call(function: str, *arguments: object) -> str:
    return f"{function}({', '.join(map(str, arguments))})"


def declare(type_name: str, name: str) -> str:
    return type_name + name if type_name.endswith("*") else f"{type_name} {name}"


def indent(lines: Iterable[str]) -> Lines:
    return [line if line.startswith("#") else f"  {line}" for line in lines]


def define(head: str, parameters: Iterable[str], body: Iterable[str]) -> str:
    listed = list(parameters) or ["void"]
    opening = f"{head}({', '.join(listed)}) {{"
    if len(opening) > _LINE_WIDTH:
        opening = f"{head}(\n    " + ",\n    ".join(listed) + ") {"
    return "\n".join([opening, *indent(body), "}"])


def guarded(condition: str | None, preferred: Lines, otherwise: Lines) -> Lines:
    """`preferred` where the preprocessor finds that `condition` holds; never, if it is None."""
    if condition is None:
        return otherwise
    return [f"#if {condition}", *preferred, *(["#else", *otherwise] if otherwise else []), "#endif"]


def literal(value: float, dtype: str) -> str:
    """A constant with every bit of `value`. A small integer is left an `int`."""
    if dtype == dtypes.BOOL:
        return "true" if value else "false"
    if dtypes.is_float(dtype):
        return _float_literal(value, "" if dtype == "float64" else "f")
    if dtype in ("uint32", "uint64"):
        return f"{value}u" if dtype == "uint32" else f"UINT64_C({value})"
    if dtypes.is_signed(dtype):
        value = int(dtypes.convert(value, "int64"))
        if dtypes.bits(dtype) >= 32 and value == dtypes.integer_range(dtype)[0]:
            return f"INT{dtypes.bits(dtype)}_MIN"
    return Code(str(value), UNARY if value < 0 else ATOM)


def _float_literal(value: float, suffix: str) -> str:
    if math.copysign(1, value) < 0:
        return prefix("-", _float_literal(-value, suffix))
    if math.isnan(value):
        return f'__builtin_nan{suffix}("")'
    if math.isinf(value):
        return f"__builtin_inf{suffix}()"
    return f"{np.float32(value)!s}f" if suffix else repr(float(value))


def string_literal(text: str) -> str:
    """`?` is escaped as well, because C11 has trigraphs."""
    characters = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}"
        for byte in text.encode(errors="replace")
    )
    return f'"{"".join(characters)}"'
