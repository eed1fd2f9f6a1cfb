"""The binary operators on scalars and vectors, with NumPy's values and no undefined behaviour."""

from __future__ import annotations

import math
from functools import partial

from ....ir.expr import COMPARISONS
from ..text.prelude import Prelude, Type
from ..text.syntax import Lines, c_cast, call, guarded, infix
from . import instructions
from .instructions import CURRENT_ROUNDING, builtin, gcc_only, has_vectors
from .lanes import broadcast, where

_ORDERED = 7  # vcmpps: true unless an operand is NaN
_WORDS = {
    "+": "add", "-": "sub", "*": "mul", "/": "div", "&": "and", "|": "or", "^": "xor",
    "==": "equal", "!=": "unequal", "<": "less", "<=": "at_most",
    "<<": "shift_left", ">>": "shift_right", "//": "floordiv", "%": "floormod",
    "truncdiv": "truncdiv", "truncmod": "truncmod",
}  # fmt: skip


def binary(c: Prelude, op: str, t: Type, a: str, b: str, known: float | None = None) -> str:
    """`a op b` for operands of type `t`. `known` is the value of `b`, if that is a constant."""
    if op in COMPARISONS:
        return compare(c, op, t, a, b)
    if op in ("min", "max"):
        return _extremum(c, op, t, a, b, known)
    if op in "&|^" or t.is_float:
        return _plain(c, op, t, a, b)
    if op in "+-*":
        if not t.is_signed and (t.lanes > 1 or t.bits >= 32):
            return _plain(c, op, t, a, b)
        return c.apply(_WORDS[op], t, partial(_wrapping, op), a, b)
    if op in ("<<", ">>"):
        return c.apply(_WORDS[op], t, partial(_shift, op), a, b)
    if known is not None and known > 0:
        return _divide_by_constant(c, op, t, a, b, int(known))
    return c.apply(_WORDS[op], t, partial(_divide, op), a, b)


def reduced(c: Prelude, op: str, t: Type, vector: str) -> str:
    """All the lanes of `vector` combined by `op`, halving it at each step."""

    def lines() -> Lines:
        if t.lanes == 2:
            return [f"return {binary(c, op, t.element, 'a[0]', 'a[1]')};"]
        halves = binary(c, op, t.half, c.part("low", t, "a"), c.part("high", t, "a"))
        return [f"return {reduced(c, op, t.half, halves)};"]

    name = f"tx_reduce_{_WORDS.get(op, op)}_{t.tag}"
    return call(c.function(name, c.type(t.element), {"a": c.type(t)}, lines), vector)


def compare(c: Prelude, op: str, t: Type, a: str, b: str) -> str:
    """A bool, or a mask of type `t.signed`."""
    if t.lanes == 1:
        return infix(a, op, b)
    if not c.is_wide(t):
        return c_cast(c.type(t.signed), infix(a, op, b))

    def body(c: Prelude, t: Type) -> Lines:
        return [f"return {compare(c, op, t, 'a', 'b')};"]

    return c.lanewise(_WORDS[op], t, body, [(t, a), (t, b)], t.signed)


def _plain(c: Prelude, op: str, t: Type, a: str, b: str) -> str:
    if c.is_wide(t):
        return c.apply(_WORDS[op], t, lambda c, t: [f"return a {op} b;"], a, b)
    return infix(a, op, b)


def _modular(c: Prelude, t: Type) -> str:
    """The type in which arithmetic wraps. C would promote a narrow scalar to a signed int."""
    return c.type(Type("uint32") if t.lanes == 1 and t.bits < 32 else t.unsigned)


def _wrapping(op: str, c: Prelude, t: Type) -> Lines:
    modular = _modular(c, t)
    return [f"return ({c.type(t)})(({modular})a {op} ({modular})b);"]


def _shift(op: str, c: Prelude, t: Type) -> Lines:
    """A count that is negative, or not below the width, shifts every bit out."""
    own, last = c.type(t), t.bits - 1
    fits = f"({c.type(t.unsigned)})b <= {last}"
    if op == ">>" and t.is_signed:
        return [f"return a >> ({where(c, t, fits, 'b', broadcast(c, t, str(last)))});"]
    modular = _modular(c, t)
    shifted = f"({own})(({modular})a {op} ({modular})(b & {last}))"
    return [f"return {where(c, t, fits, shifted, broadcast(c, t, '0'))};"]


def _divide_by_constant(c: Prelude, op: str, t: Type, a: str, b: str, divisor: int) -> str:
    is_quotient = op in ("//", "truncdiv")
    rounds_down = t.is_signed and op in ("//", "%")
    if rounds_down and divisor & (divisor - 1) == 0:
        if not is_quotient:
            return _plain(c, "&", t, a, broadcast(c, t, str(divisor - 1)))
        count = broadcast(c, t, str(divisor.bit_length() - 1))
        if t.lanes > 1:
            return binary(c, ">>", t, a, count)
        # A small int64 constant is spelled as an `int`, which has too few bits for a long shift.
        return infix(c_cast(c.type(t), a) if divisor >> 32 else a, ">>", count)

    def body(c: Prelude, t: Type) -> Lines:
        if not rounds_down:
            return [f"return a {'/' if is_quotient else '%'} b;"]
        # A negative number's complement is not negative, and its quotient is the complement too.
        own, modular = c.type(t), _modular(c, t)
        result = f"({own})(({modular})(a ^ sign) {'/' if is_quotient else '%'} ({modular})b) ^ sign"
        return [
            f"{own} sign = a >> {t.bits - 1};",
            f"return {result};" if is_quotient else f"return ({result}) + (b & sign);",
        ]

    return c.apply(f"{_WORDS[op]}_by_positive", t, body, a, b)


def _divide(op: str, c: Prelude, t: Type) -> Lines:
    """The two divisors that can trap, 0 and -1, are replaced by 1."""
    own, zero, one = c.type(t), broadcast(c, t, "0"), broadcast(c, t, "1")
    traps = "(b == 0) | (b == -1)" if t.is_signed else "b == 0"
    lines = [f"{own} divisor = {where(c, t, traps, one, 'b')};"]
    is_quotient = op in ("//", "truncdiv")
    lines.append(f"{own} result = a {'/' if is_quotient else '%'} divisor;")
    if t.is_signed and op in ("//", "%"):
        rest = "a % divisor" if is_quotient else "result"
        rounded_up = f"({rest} != 0) & ((a ^ b) < 0)"
        step = where(c, t, rounded_up, one if is_quotient else "b", zero)
        lines.append(f"result {'-' if is_quotient else '+'}= {step};")
    if not is_quotient:
        return [*lines, "return result;"]
    if t.is_signed:
        lines.append(f"result = {where(c, t, 'b == -1', binary(c, '-', t, zero, 'a'), 'result')};")
    return [*lines, f"return {where(c, t, 'b == 0', zero, 'result')};"]


def _extremum(c: Prelude, op: str, t: Type, a: str, b: str, known: float | None) -> str:
    if not t.is_float:
        return c.apply(op, t, partial(_integer_extremum, op), a, b)
    may_be_nan = known is None or math.isnan(known)
    name = op if may_be_nan else f"{op}_with_number"
    return c.apply(name, t, partial(_float_extremum, op, may_be_nan), a, b)


def _choose(op: str, c: Prelude, t: Type) -> str:
    return where(c, t, f"b {'<' if op == 'min' else '>'} a", "b", "a")


def _integer_extremum(op: str, c: Prelude, t: Type) -> Lines:
    portable = [f"return {_choose(op, c, t)};"]
    sign = "s" if t.is_signed else "u"
    test = gcc_only(has_vectors(c, t))
    if test and (t.bits < 64 or t.size == 64):
        name = f"p{op}{sign}{instructions.INTEGER_LETTERS[t.bits]}"
        operands = (instructions.as_operand(c, t, each) for each in "ab")
        native = instructions.integer_instruction(c, name, t, *operands)
        return guarded(test, [f"return {native};"], portable)
    return portable if t.bits == 64 else instructions.prefer_neon(c, t, sign + op, "ab", portable)


def _float_extremum(op: str, may_be_nan: bool, c: Prelude, t: Type) -> Lines:
    """x86's instruction, like the comparison, keeps a NaN in `a`, so only `b` needs care.

    An accumulator is usually `a`, so that care stays off the chain of dependencies.
    """

    def finish(result: str) -> Lines:
        if not may_be_nan:
            return [f"return {result};"]
        if t.lanes == 1:
            return [f"return b != b ? b : {result};"]
        bits = c.type(t.signed)
        return [f"return ({c.type(t)})(({bits}){result} | ({bits})(b != b));"]  # all ones is a NaN

    native = finish(instructions.float_instruction(op, t, "b", "a"))
    if may_be_nan and t.size == 64:
        letters = instructions.float_letters(t)
        is_number = builtin(f"cmp{letters}512_mask", "b", "b", _ORDERED, -1, CURRENT_ROUNDING)
        masked = builtin(f"{op}{letters}512_mask", "b", "a", "b", is_number, CURRENT_ROUNDING)
        native = [f"return {masked};"]
    lines = guarded(gcc_only(has_vectors(c, t)), native, finish(_choose(op, c, t)))
    return instructions.prefer_neon(c, t, f"f{op}", "ab", lines)
