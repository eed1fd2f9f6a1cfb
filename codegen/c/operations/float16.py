"""float16's conversions, by an instruction where there is one."""

from __future__ import annotations

from ..text.prelude import Prelude, Type
from ..text.syntax import Lines, call, guarded
from . import instructions
from .casts import convert, leading, padded
from .instructions import CURRENT_ROUNDING, builtin
from .lanes import broadcast, pack, where

_FOUR = Type("float32", 4)
_REBIAS = (127 - 15) << 23
_INFINITY, _MIN_NORMAL, _OVERFLOW = 0x7F800000, (127 - 14) << 23, (127 + 16) << 23
_ONE_HALF = 126 << 23  # in a sum with 0.5f, the last bit is worth 2^-24, as in a subnormal float16

# x86-64 and AArch64 pass a _Float16 as they would a float whose low half holds its bits.
_PASSED = guarded(
    "defined(__FLT16_MAX__)", ["typedef _Float16 tx_half;"], ["typedef float tx_half;"]
)


def passed_type(c: Prelude) -> str:
    """The type in which a C function that is compiled elsewhere takes and gives a `_Float16`."""
    return c.define("tx_half", "\n".join(_PASSED))


def to_passed(c: Prelude, value: str) -> str:
    body = [
        f"union {{ uint32_t bits; {passed_type(c)} half; }} both = {{{_to_bits(c, 1, 'a')}}};",
        "return both.half;",
    ]
    return call(c.function("tx_to_half", passed_type(c), {"a": "float"}, lambda: body), value)


def from_passed(c: Prelude, value: str) -> str:
    body = [
        f"union {{ {passed_type(c)} half; uint16_t bits; }} both = {{a}};",
        f"return {_from_bits(c, 1, 'both.bits')};",
    ]
    return call(c.function("tx_from_half", "float", {"a": passed_type(c)}, lambda: body), value)


def nearest(c: Prelude, t: Type) -> Lines:
    return [f"return {_from_bits(c, t.lanes, _to_bits(c, t.lanes, 'a'))};"]


def _from_bits(c: Prelude, lanes: int, bits: str) -> str:
    t = Type("float32", lanes)
    return c.lanewise("from_f16_bits", t, widen, [(t.of("uint16"), bits)])


def _to_bits(c: Prelude, lanes: int, value: str) -> str:
    t = Type("float32", lanes)
    return c.lanewise("to_f16_bits", t, narrow, [(t, value)], t.of("uint16"))


def _instruction_test(c: Prelude, t: Type) -> str | None:
    return instructions.has(c, "avx512f" if t.size == 64 else "f16c")


def widen(c: Prelude, t: Type) -> Lines:
    if t.lanes < 4:
        lanes = ["a"] if t.lanes == 1 else ["a[0]", "a[1]"]
        return _through_four(c, t, _from_bits(c, 4, pack(c, _FOUR.of("uint16"), lanes)))
    own, u = c.type(t), t.unsigned
    words = c.type(u)
    subnormal = f"({words})(({own})(size | {_ONE_HALF:#x}) - 0.5f)"
    portable = [
        f"{words} bits = {convert(c, t.of('uint16'), 'uint32', 'a')}, size = bits & 0x7fff;",
        f"{words} wide = (size << 13) + {_REBIAS:#x};",
        f"wide = {where(c, u, 'size >= 0x7c00', f'wide | {_INFINITY:#x}', 'wide')};",
        f"wide = {where(c, u, 'size < 0x400', subnormal, 'wide')};",
        f"return ({own})(wide | (bits ^ size) << 16);",
    ]
    operand = instructions.as_operand(c, *padded(c, t.of("uint16"), "a"))
    if t.size == 64:
        native = builtin("vcvtph2ps512_mask", operand, f"({own}){{0}}", -1, CURRENT_ROUNDING)
    else:
        native = builtin(f"vcvtph2ps{'256' if t.size == 32 else ''}", operand)
    # Recent versions of clang have no builtin for it, and old ones no _Float16.
    assembly = _assembly(c, t, "vcvtph2ps %1, %0", "v" if t.size == 64 else "x", operand)
    either = guarded("defined(__clang__)", assembly, [f"return {native};"])
    lines = guarded(_instruction_test(c, t), either, portable)
    return _prefer_neon(c, t, "fcvtl %0.4s, %1.4h", lines)


def narrow(c: Prelude, t: Type) -> Lines:
    result = t.of("uint16")
    if t.lanes < 4:
        lanes = ["a"] if t.lanes == 1 else ["a[0]", "a[1]"]
        return _through_four(c, result, _to_bits(c, 4, pack(c, _FOUR, lanes)))
    u = t.unsigned
    words = c.type(u)
    subnormal = f"({words})(({c.type(t)})size + 0.5f) - {_ONE_HALF:#x}"
    infinity, nan = broadcast(c, u, "0x7c00"), "(size >> 13 & 0x3ff) | 0x7e00"
    portable = [
        f"{words} size = ({words})a & 0x7fffffff;",
        f"{words} bits = (size - {_REBIAS:#x} + 0xfff + (size >> 13 & 1)) >> 13;",  # ties to even
        f"bits = {where(c, u, f'size < {_MIN_NORMAL:#x}', subnormal, 'bits')};",
        f"bits = {where(c, u, f'size >= {_OVERFLOW:#x}', infinity, 'bits')};",
        f"bits = {where(c, u, f'size > {_INFINITY:#x}', nan, 'bits')};",
        f"bits |= (({words})a ^ size) >> 16;",
        f"return {convert(c, u, 'uint16', 'bits')};",
    ]
    if t.size == 64:
        zeros = instructions.as_operand(c, result, f"({c.type(result)}){{0}}")
        native = builtin("vcvtps2ph512_mask", "a", 0, zeros, -1)
    else:
        native = builtin(f"vcvtps2ph{'256' if t.size == 32 else ''}", "a", 0)
    lines = guarded(_instruction_test(c, t), [f"return {leading(c, result, native)};"], portable)
    return _prefer_neon(c, result, "fcvtn %0.4h, %1.4s", lines)


def _through_four(c: Prelude, result: Type, four: str) -> Lines:
    first = "four[0]" if result.lanes == 1 else pack(c, result, ["four[0]", "four[1]"])
    return [f"{c.type(Type(result.dtype, 4))} four = {four};", f"return {first};"]


def _prefer_neon(c: Prelude, result: Type, instruction: str, otherwise: Lines) -> Lines:
    return guarded(instructions.has_neon(c), _assembly(c, result, instruction, "w", "a"), otherwise)


def _assembly(c: Prelude, result: Type, instruction: str, register: str, operand: str) -> Lines:
    return [
        f"{c.type(result)} result;",
        f'__asm__("{instruction}" : "={register}"(result) : "{register}"({operand}));',
        "return result;",
    ]
