"""Vector loads and stores: unaligned, masked, gathered or streaming."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from ....ir import dtypes
from ..text.prelude import Prelude, Type
from ..text.syntax import Lines, c_cast, call, guarded
from . import instructions
from .casts import leading, padded
from .instructions import AVX512, as_operand, builtin, gcc_only, has, has_vectors
from .lanes import clamp_count, shuffle

Place = tuple[str, str]
"""An array and an offset, kept apart because lanes that are off may lie outside the array."""

_AVX512_INTEGERS = {8: "dquqi", 16: "dquhi", 32: "dqusi", 64: "dqudi"}
_GATHERS = {
    (32, 32, 8): "siv8sf",
    (32, 32, 4): "siv4sf",
    (64, 32, 4): "div4sf256",
    (32, 64, 4): "siv4df",
    (64, 64, 4): "div4df",
}
"""By the bits of an offset, those of an element, and the lanes."""
_MAX_INLINED_LANES = 512
"""In one kernel. Where lanes are masked one by one, a branch for each makes gcc very slow."""


class MaskCode(NamedTuple):
    """Which lanes of a load or a store are on."""

    code: str
    in_bits: bool
    """Whether it is an integer with a bit for each lane, or else a signed vector."""
    inline: bool = True


def vector_mask(c: Prelude, t: Type, code: str, is_constant: bool) -> MaskCode:
    """Counts the branches that an access to `t` needs, if it has no instruction."""
    if is_constant or (t.bits >= 32 and has(c, "avx2")):
        return MaskCode(code, False)
    c.lane_branches += t.lanes
    return MaskCode(code, False, c.lane_branches <= _MAX_INLINED_LANES)


def takes_bits(c: Prelude, lanes: int) -> bool:
    """Whether the mask of a load or a store is an integer with a bit for each lane."""
    return has(c, *AVX512) is not None and lanes <= 64


def first_bits(c: Prelude, count: str, lanes: int) -> str:
    body = ["return count == 64 ? UINT64_MAX : (UINT64_C(1) << count) - 1;"]
    helper = c.function("tx_low_bits", "uint64_t", {"count": "int"}, lambda: body)
    return call(helper, clamp_count(c, count, lanes))


def mask_bits(c: Prelude, t: Type, mask: str) -> str:
    def lines() -> Lines:
        if c.is_wide(t):
            low, high = (mask_bits(c, t.half, f"a.{side}") for side in ("low", "high"))
            return [f"return {low} | {high} << {t.lanes // 2};"]
        whole, operand = padded(c, t, "a")
        name = f"cvt{instructions.INTEGER_LETTERS[t.bits]}2mask{whole.size * 8}"
        portable = [
            "uint64_t bits = 0;",
            f"for (int i = 0; i < {t.lanes}; ++i) bits |= (uint64_t)(a[i] & 1) << i;",
            "return bits;",
        ]
        native = [f"return {builtin(name, as_operand(c, whole, operand))};"]
        return guarded(has(c, *AVX512), native, portable)

    return call(c.function(f"tx_bits_of_{t.tag}", "uint64_t", {"a": c.type(t)}, lines), mask)


def address(c: Prelude, dtype: str, start: str, offset: str) -> str:
    """For an instruction whose operand may start outside its array. C may not index from it."""
    parameters = {"start": "const void *", "offset": "int64_t", "size": "size_t"}
    body = ["return (void *)((uintptr_t)start + (uintptr_t)offset * size);"]
    helper = c.function("tx_address", "void *", parameters, lambda: body)
    return call(helper, start, offset, dtypes.itemsize(dtype))


def _unaligned(c: Prelude, t: Type) -> str:
    name = f"tx_unaligned_{t.tag}"
    return c.vector_typedef(name, c.type(t.element), t.size, "aligned(1)", "may_alias")


def _halves(t: Type) -> list[tuple[str, str]]:
    return [("low", "p"), ("high", f"p + {t.lanes // 2}")]


def load(c: Prelude, t: Type, pointer: str) -> str:
    def lines() -> Lines:
        if c.is_wide(t):
            return [f"return {c.join(t, *(load(c, t.half, p) for _, p in _halves(t)))};"]
        return [f"return *(const {_unaligned(c, t)} *)p;"]

    parameters = {"p": f"const {c.type(t.element)} *"}
    return call(c.function(f"tx_load_{t.tag}", c.type(t), parameters, lines), pointer)


def _storing(
    c: Prelude, op: str, t: Type, body: Callable[[Type], Lines], pointer: str, value: str
) -> str:
    def lines() -> Lines:
        if c.is_wide(t):
            return [f"{_storing(c, op, t.half, body, p, f'a.{side}')};" for side, p in _halves(t)]
        return body(t)

    parameters = {"p": f"{c.type(t.element)} *", "a": c.type(t)}
    return call(c.function(f"tx_{op}_{t.tag}", "void", parameters, lines), pointer, value)


def store(c: Prelude, t: Type, pointer: str, value: str) -> str:
    return _storing(c, "store", t, lambda t: [f"*({_unaligned(c, t)} *)p = a;"], pointer, value)


def stream(c: Prelude, t: Type, pointer: str, value: str) -> str:
    """A store that bypasses the caches if it is aligned. A `fence` must follow it."""

    def body(t: Type) -> Lines:
        plain = [f"{store(c, t, 'p', 'a')};"]
        if not (test := has_vectors(c, t)):
            return plain
        words = Type("int64", t.size // 8)
        name = f"movntdq{t.size * 8 if t.size > 16 else ''}"
        bypass = guarded(
            "defined(__clang__)",
            [f"  __builtin_nontemporal_store(a, ({c.type(t)} *)p);"],
            [f"  {builtin(name, '(void *)p', as_operand(c, words, 'a'))};"],
        )
        aligned = [f"if ((uintptr_t)p % {t.size} == 0) {{", *bypass, "  return;", "}"]
        return [*guarded(test, aligned, []), *plain]

    return _storing(c, "stream", t, body, pointer, value)


def fence(c: Prelude) -> str:
    """Makes this thread's streaming stores visible to the others."""
    body = guarded(has(c, "sse2"), [f"{builtin('sfence')};"], [])
    return call(c.function("tx_fence", "void", {}, lambda: body))


def masked_load(c: Prelude, t: Type, place: Place, mask: MaskCode) -> str:
    def lines() -> Lines:
        if c.is_wide(t):
            halves = (masked_load(c, t.half, p, half) for _, p, half in _masks(t, mask))
            return [f"return {c.join(t, *halves)};"]
        portable = [f"{_each_lane_on(t, mask)} a[i] = p[at + i];", "return a;"]
        test, native = _masked_instruction(c, "load", t, mask.in_bits)
        lines = guarded(test, [f"a = {leading(c, t, native)};", "return a;"], portable)
        return [f"{c.type(t)} a = {{0}};", *lines]

    parameters = {"p": f"const {c.type(t.element)} *", "at": "int64_t"}
    return call(_masked(c, "load", t, mask, c.type(t), parameters, lines), *place, mask.code)


def gather(c: Prelude, t: Type, place: Place, index: Type, offsets: str, mask: str) -> str:
    """`mask` is a signed vector. AVX2's instructions are as fast as the wider ones."""

    def half(first: int) -> str:
        part = range(first, first + t.lanes // 2)
        at, on = shuffle(c, index, "to", "to", part), shuffle(c, t.signed, "mask", "mask", part)
        return gather(c, t.half, ("p", "at"), index.half, at, on)

    def lines() -> Lines:
        if max(t.size, index.size) > min(c.target.vector_bytes, 32):
            return [f"return {c.join(t, half(0), half(t.lanes // 2))};"]
        portable = [f"{_each_lane_on(t, MaskCode('mask', False))} a[i] = p[at + to[i]];"]
        name, floats = _GATHERS.get((index.bits, t.bits, t.lanes)), c.type(t.of(f"float{t.bits}"))
        operands = (address(c, t.dtype, "p", "at"), as_operand(c, index, "to"))
        native = builtin(
            f"gather{name}", c_cast(floats, "a"), *operands, c_cast(floats, "mask"), t.bits // 8
        )
        test = gcc_only(has(c, "avx2")) if name else None
        loads = guarded(test, [f"a = {c_cast(c.type(t), native)};"], portable)
        return [f"{c.type(t)} a = {{0}};", *loads, "return a;"]

    parameters = {"p": f"const {c.type(t.element)} *", "at": "int64_t"}
    parameters |= {"to": c.type(index), "mask": c.type(t.signed)}
    helper = c.function(f"tx_gather_{t.tag}_by_{index.tag}", c.type(t), parameters, lines)
    return call(helper, *place, offsets, mask)


def masked_store(c: Prelude, t: Type, place: Place, value: str, mask: MaskCode) -> str:
    def lines() -> Lines:
        if c.is_wide(t):
            return [f"{masked_store(c, t.half, p, f'a.{s}', m)};" for s, p, m in _masks(t, mask)]
        test, native = _masked_instruction(c, "store", t, mask.in_bits)
        return guarded(test, [f"{native};"], [f"{_each_lane_on(t, mask)} p[at + i] = a[i];"])

    parameters = {"p": f"{c.type(t.element)} *", "at": "int64_t", "a": c.type(t)}
    return call(_masked(c, "store", t, mask, "void", parameters, lines), *place, value, mask.code)


def _masked(
    c: Prelude,
    op: str,
    t: Type,
    mask: MaskCode,
    result: str,
    parameters: dict[str, str],
    body: Callable[[], Lines],
) -> str:
    name = c.numbered(f"tx_masked_{op}_{t.tag}", (mask.in_bits, mask.inline))
    parameters = {**parameters, "mask": "uint64_t" if mask.in_bits else c.type(t.signed)}
    return c.function(name, result, parameters, body, mask.inline or c.is_wide(t))


def _masks(t: Type, mask: MaskCode) -> list[tuple[str, Place, MaskCode]]:
    codes = ("mask", f"mask >> {t.lanes // 2}") if mask.in_bits else ("mask.low", "mask.high")
    low, high = (mask._replace(code=code) for code in codes)
    return [("low", ("p", "at"), low), ("high", ("p", f"at + {t.lanes // 2}"), high)]


def _each_lane_on(t: Type, mask: MaskCode) -> str:
    is_on = "mask >> i & 1" if mask.in_bits else "mask[i]"
    return f"for (int i = 0; i < {t.lanes}; ++i) if ({is_on})"


def _masked_instruction(c: Prelude, op: str, t: Type, in_bits: bool) -> tuple[str | None, str]:
    """The test for an instruction that loads or stores `a` under `mask`, and its call."""
    pointer = address(c, t.dtype, "p", "at")
    whole, value = padded(c, t, "a")
    value = as_operand(c, whole, value)
    if in_bits:
        kind = f"u{instructions.float_letters(t)}" if t.is_float else _AVX512_INTEGERS[t.bits]
        name = f"{op}{kind}{whole.size * 8}_mask"
        return has(c, *AVX512), builtin(name, pointer, value, "mask")
    if t.bits < 32 or t.size > 32:
        return None, ""
    kind = instructions.float_letters(t) if t.is_float else instructions.INTEGER_LETTERS[t.bits]
    mask = as_operand(c, *padded(c, t.signed, "mask"))
    name = f"mask{op}{kind}{'256' if t.size == 32 else ''}"
    return has(c, "avx2"), builtin(name, pointer, mask, *([value] if op == "store" else []))
