"""Conversions among the integer and float types, for scalars and vectors."""

from __future__ import annotations

from collections.abc import Sequence

from ....ir.dtypes import truncation_type
from ..text.prelude import Prelude, Type
from ..text.syntax import Lines, c_cast, call, guarded, literal
from .instructions import (
    AVX512,
    CURRENT_ROUNDING,
    INTEGER_LETTERS,
    as_operand,
    builtin,
    gcc_only,
    has,
    has_vectors,
    integer_instruction,
)
from .lanes import broadcast, pack, where


def convert(c: Prelude, source: Type, dtype: str, value: str) -> str:
    """Integers wrap. A float is truncated to int32 or int64 first, as NumPy does on x86."""
    result = source.of(dtype)
    if result == source:
        return value
    if step := _stepping_stone(source, result):
        return convert(c, source.of(step), dtype, convert(c, source, step, value))
    truncates = source.is_float and not result.is_float
    is_relabelled = source.bits == result.bits and not source.is_float and not result.is_float
    if not truncates and (source.lanes == 1 or (is_relabelled and not c.is_wide(source))):
        return c_cast(c.type(result), value)

    def body(c: Prelude, t: Type) -> Lines:
        return (_truncate if truncates else _convert_vector)(c, t, t.of(dtype))

    return c.lanewise(f"{result.element.tag}_from", source, body, [(source, value)], result)


def reinterpreted(c: Prelude, source: Type, result: Type, value: str) -> str:
    """The same bits in another type of their width."""

    def body(c: Prelude, t: Type) -> Lines:
        own = c.type(t.of(result.dtype))
        return [f"{own} b;", "__builtin_memcpy(&b, &a, sizeof b);", "return b;"]

    return c.lanewise(f"{result.element.tag}_bits_of", source, body, [(source, value)], result)


def opaque(c: Prelude, t: Type, value: str) -> str:
    """`value`, of whose origin gcc knows nothing."""
    in_memory = guarded("!defined(__clang__)", ['__asm__("" : "+m"(a));'], [])
    test = gcc_only(has(c, "avx2")) if t.lanes == 1 else None
    lines = [*guarded(test, ['__asm__("" : "+x"(a));'], in_memory), "return a;"]
    return c.apply("opaque", t, lambda c, t: lines, value)


def _stepping_stone(source: Type, result: Type) -> str | None:
    """The type to pass through, where no instruction goes straight from one to the other."""
    if source.is_float and not result.is_float:
        return step if (step := truncation_type(result.dtype)) != result.dtype else None
    return "int32" if result.is_float and source.bits < 32 and source.lanes > 1 else None


def _directly(c: Prelude, result: Type, value: str) -> str:
    if result.lanes == 1:
        return c_cast(c.type(result), value)
    return f"__builtin_convertvector({value}, {c.type(result)})"


def _truncate(c: Prelude, t: Type, result: Type) -> Lines:
    """NaN, and whatever is out of range, gives the least signed integer."""
    limit = literal(2.0 ** (result.bits - 1), t.dtype)
    if not result.is_signed:  # uint64: the upper half of its range is moved to the negative numbers
        is_upper = f"(a >= {limit}) & (a < 2 * {limit})"
        moved = where(c, t, is_upper, f"a - 2 * {limit}", "a")
        return [f"return ({c.type(result)}){convert(c, t, 'int64', moved)};"]
    safe = where(c, t, f"(a > -{limit}) & (a < {limit})", "a", broadcast(c, t, f"-{limit}"))
    # x86's instruction does the same, but gcc saturates a value that it knows.
    test = gcc_only(has_vectors(c, t)) if t.lanes > 1 else None
    hidden = guarded(test, ['__asm__("" : "+v"(a));'], [f"a = {safe};"])
    return [*hidden, f"return {_directly(c, result, 'a')};"]


def _convert_vector(c: Prelude, t: Type, result: Type) -> Lines:
    value, bits = "a", t.bits
    # gcc goes lane by lane unless the width is just doubled or halved.
    while max(bits, result.bits) > 2 * min(bits, result.bits):
        bits = bits * 2 if bits < result.bits else bits // 2
        value = _directly(c, t.of(f"{'' if t.is_signed else 'u'}int{bits}"), value)
    test, native = _resizing_instruction(c, t, result)
    return guarded(
        gcc_only(test), [f"return {native};"], [f"return {_directly(c, result, value)};"]
    )


def _resizing_instruction(c: Prelude, t: Type, result: Type) -> tuple[str | None, str]:
    """The test for one instruction that does what gcc would do in several, and its call."""
    if result.dtype == "float64" and t.dtype in ("float32", "int32") and result.size >= 32:
        name = f"cvt{'ps' if t.is_float else 'dq'}2pd"
        if result.size == 32:
            return has_vectors(c, result), builtin(f"{name}256", "a")
        rest = [f"({c.type(result)}){{0}}", -1, *([CURRENT_ROUNDING] if t.is_float else [])]
        return has_vectors(c, result), builtin(f"{name}512_mask", "a", *rest)
    if t.is_float or result.is_float or t.bits == result.bits:
        return None, ""
    letters = INTEGER_LETTERS[t.bits] + INTEGER_LETTERS[result.bits]
    whole, operand = padded(c, t, "a")
    operand = as_operand(c, whole, operand)
    if result.bits > t.bits:
        name = f"pmov{'s' if t.is_signed else 'z'}x{letters}"
        return has_vectors(c, result), integer_instruction(c, name, result, operand)
    if not has(c, *AVX512):
        return has_vectors(c, whole), _low_bytes(c, whole, result, operand)
    room = Type(result.dtype, max(result.lanes, 128 // result.bits))
    zeros = as_operand(c, room, f"({c.type(room)}){{0}}")
    narrowed = builtin(f"pmov{letters}{whole.size * 8}_mask", operand, zeros, -1)
    return has(c, *AVX512), leading(c, result, narrowed)


def _low_bytes(c: Prelude, t: Type, result: Type, value: str) -> str:
    """Gathers them within each 16 bytes, and then joins the halves."""
    kept = [at for at in range(16) if at % (t.bits // 8) < result.bits // 8]
    if t.size > 32 or (t.size == 32 and len(kept) < 4):
        return _directly(c, result, "a")

    def shuffled(name: str, unit: Type, vector: str, picks: list[int]) -> str:
        listed = as_operand(c, unit, pack(c, unit, list(map(str, picks))))
        return builtin(name, as_operand(c, unit, vector), listed)

    picks = [*kept, *[0] * (16 - len(kept))] * (t.size // 16)
    value = shuffled(f"pshufb{t.size * 8}", Type("int8", t.size), value, picks)
    if t.size == 32:
        words, count = Type("int32", 8), len(kept) // 4
        picks = [*range(count), *range(4, 4 + count), *[0] * (8 - 2 * count)]
        value = shuffled("permvarsi256", words, value, picks)
        value = c.part("low", words, c_cast(c.type(words), value))
    return leading(c, result, value)


def inserted(c: Prelude, t: Type, values: Sequence[str]) -> str:
    """As `pack`, for computed values. gcc would join narrow ones by shifts."""
    whole = Type(t.dtype, 128 // t.bits)
    if t.bits > 16 or t.size > 16 or not (test := gcc_only(has_vectors(c, whole))):
        return pack(c, t, values)
    names = [f"a{at}" for at in range(t.lanes)]

    def lines() -> Lines:
        vector = as_operand(c, whole, f"({c.type(whole)}){{0}}")
        for at, name in enumerate(names):
            vector = builtin(f"vec_set_v{whole.lanes}{'qh'[t.bits // 16]}i", vector, name, at)
        return guarded(test, [f"return {leading(c, t, vector)};"], [f"return {pack(c, t, names)};"])

    parameters = dict.fromkeys(names, c.type(t.element))
    return call(c.function(f"tx_pack_{t.tag}", c.type(t), parameters, lines), *values)


def padded(c: Prelude, t: Type, vector: str) -> tuple[Type, str]:
    """A vector of at least 16 bytes that starts with `vector`."""
    if t.size >= 16:
        return t, vector
    whole, word = Type(t.dtype, 128 // t.bits), Type(f"uint{t.size * 8}")
    words = c.type(Type(word.dtype, 16 // t.size))
    return whole, c_cast(c.type(whole), f"({words}){{{c_cast(c.type(word), vector)}}}")


def leading(c: Prelude, t: Type, vector: str) -> str:
    """The inverse of `padded`."""
    if t.size >= 16:
        return c_cast(c.type(t), vector)
    words = c.type(Type(f"uint{t.size * 8}", 16 // t.size))
    return c_cast(c.type(t), f"({c_cast(words, vector)})[0]")
