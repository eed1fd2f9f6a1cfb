"""Multiply-add. It rounds once if the machine has the instruction, in scalars and vectors alike."""

from __future__ import annotations

from functools import partial

from ...target import AARCH64, X86_64
from ..text.prelude import Prelude, Type
from ..text.syntax import Lines, call, guarded
from .instructions import CURRENT_ROUNDING, builtin, float_letters
from .lanes import lane_by_lane

_HAS_FMA = """\
#if (defined(__FMA__) || defined(__aarch64__) || defined(__FP_FAST_FMA)) && !defined(TX_STRICT_FP)
#define TX_HAS_FMA 1
#else
#define TX_HAS_FMA 0
#endif"""


def multiply_add(c: Prelude, t: Type, x: str, y: str, z: str) -> str:
    return c.apply("fma", t, _multiply_add, x, y, z)


def _multiply_add(c: Prelude, t: Type) -> Lines:
    has_fma, plain = c.define("TX_HAS_FMA", _HAS_FMA), "return a * b + c;"
    fused = guarded("defined(__clang__)", ["#pragma clang fp contract(on)", plain], _for_gcc(c, t))
    return guarded(has_fma, fused, [plain])


def _for_gcc(c: Prelude, t: Type) -> Lines:
    scalar = partial(call, f"__builtin_fma{'f' if t.bits == 32 else ''}")
    if t.lanes == 1:
        return [f"return {scalar(*'abc')};"]
    lines = lane_by_lane(c, t, scalar, "abc")
    if t.size <= 16 and c.target.arch != X86_64:
        native = call(f"__builtin_aarch64_fmav{t.lanes}{'s' if t.bits == 32 else 'd'}f", *"abc")
        lines = guarded("defined(__aarch64__)", [f"return {native};"], lines)
    if t.size >= 16 and c.target.arch != AARCH64:
        name = f"vfmadd{float_letters(t)}"
        test, native = "defined(__FMA__)", builtin(name + ("256" if t.size == 32 else ""), *"abc")
        if t.size == 64:
            test = "defined(__AVX512F__)"
            native = builtin(f"{name}512_mask", *"abc", -1, CURRENT_ROUNDING)
        lines = guarded(test, [f"return {native};"], lines)
    return lines
