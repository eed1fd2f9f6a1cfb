"""Machine instructions, reached without <immintrin.h>, which takes longer than a kernel to compile.

Each use stands under a test of the feature macros, beside portable code that does the same.
"""

from __future__ import annotations

from ...target import AARCH64
from ..text.prelude import Prelude, Type
from ..text.syntax import Lines, c_cast, call, guarded

AVX512 = ("avx512f", "avx512bw", "avx512dq", "avx512vl")
CURRENT_ROUNDING = 4

INTEGER_LETTERS = {8: "b", 16: "w", 32: "d", 64: "q"}
_NEON_LETTERS = {8: "b", 16: "h", 32: "s", 64: "d"}
_BUILTIN_ELEMENTS = {8: "char", 16: "short", 32: "int", 64: "long long"}
_FEATURES_BY_SIZE = {16: ("sse4.1",), 32: ("avx2",), 64: AVX512}


def has(c: Prelude, *features: str) -> str | None:
    """The preprocessor's test for `features`, or None if the target lacks one."""
    if not c.target.features.issuperset(features):
        return None
    return " && ".join(f"defined(__{name.upper().replace('.', '_')}__)" for name in features)


def has_vectors(c: Prelude, t: Type) -> str | None:
    """The test for x86 instructions on vectors of this size."""
    return has(c, *_FEATURES_BY_SIZE[t.size]) if t.size in _FEATURES_BY_SIZE else None


def has_neon(c: Prelude) -> str | None:
    return "defined(__aarch64__)" if c.target.arch == AARCH64 else None


def gcc_only(test: str | None) -> str | None:
    """For builtins that clang spells otherwise, and whose instruction it finds by itself."""
    return test and f"{test} && !defined(__clang__)"


def builtin(name: str, *arguments: object) -> str:
    return call(f"__builtin_ia32_{name}", *arguments)


def as_operand(c: Prelude, t: Type, code: str) -> str:
    """A vector as the builtins take it: they tell `char` from `int8_t`."""
    if t.is_float:
        return code
    element = _BUILTIN_ELEMENTS[t.bits]
    name = f"tx_{element.replace(' ', '_')}_x{t.lanes}"
    return c_cast(c.vector_typedef(name, element, t.size), code)


def float_letters(t: Type) -> str:
    return "ps" if t.bits == 32 else "pd"


def float_instruction(name: str, t: Type, *operands: str) -> str:
    if t.size == 64:
        return builtin(f"{name}{float_letters(t)}512_mask", *operands, "a", -1, CURRENT_ROUNDING)
    return builtin(f"{name}{float_letters(t)}{'256' if t.size == 32 else ''}", *operands)


def integer_instruction(c: Prelude, name: str, result: Type, *operands: str) -> str:
    if result.size == 64:
        zeros = as_operand(c, result, f"({c.type(result)}){{0}}")
        return c_cast(c.type(result), builtin(f"{name}512_mask", *operands, zeros, -1))
    return c_cast(c.type(result), builtin(f"{name}{result.size * 8}", *operands))


def prefer_neon(c: Prelude, t: Type, instruction: str, operands: str, otherwise: Lines) -> Lines:
    """Returns the result of one instruction on the variables whose letters are `operands`."""
    if t.size not in (8, 16) or t.lanes == 1:
        return otherwise
    shape = f"{t.lanes}{_NEON_LETTERS[t.bits]}"
    registers = ", ".join(f"%{number}.{shape}" for number in range(len(operands) + 1))
    inputs = ", ".join(f'"w"({name})' for name in operands)
    native = [f'__asm__("{instruction} {registers}" : "=w"(a) : {inputs});', "return a;"]
    return guarded(has_neon(c), native, otherwise)
