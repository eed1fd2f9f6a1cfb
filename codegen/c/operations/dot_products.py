"""`DotProduct` as the target's instruction, or else as pairs of int16, or else as shifts."""

from __future__ import annotations

from ...target import DotInstruction
from ..text.prelude import Prelude, Type
from ..text.syntax import Lines, c_cast, call, guarded
from . import lanes
from .fma import multiply_add
from .instructions import as_operand, gcc_only, has, integer_instruction

_PAIR, _MIXED = "int16", ("uint8", "int8")
_BY_PAIRS = DotInstruction(2)
_PMADDWD_FEATURES = {16: "sse2", 32: "avx2", 64: "avx512bw"}


def dot_product(
    c: Prelude, t: Type, start: str, a: tuple[Type, str], b: tuple[Type, str], has_short_pairs: bool
) -> str:
    """`t` is the type of the sums. The helpers take each lane's elements as one int32."""
    if t.is_float:
        factors = [(t.unsigned, _as_words(c, t.unsigned, *each)) for each in (a, b)]
        return c.lanewise("dot_bf16", t, _bfloat16_pairs, [(t, start), *factors])
    if b[0].dtype == "uint8":  # x86 takes the unsigned operand first
        a, b = b, a
    elements, operands = (a[0].dtype, b[0].dtype), (start, _as_words(c, t, *a), _as_words(c, t, *b))
    if has_short_pairs and elements == _MIXED:
        return c.apply("dot_short_pairs", t, _short_pairs, *operands)
    return _call(c, t, elements, *operands)


def _as_words(c: Prelude, t: Type, source: Type, code: str) -> str:
    if source.size == t.element.size:
        return lanes.broadcast(c, t, c_cast(c.type(t.element), code))

    def lines() -> Lines:
        if c.is_wide(t):
            halves = (_as_words(c, t.half, source.half, f"a.{side}") for side in ("low", "high"))
            return [f"return {c.join(t, *halves)};"]
        return [f"return ({c.type(t)})a;"]

    return call(c.function(f"tx_words_{source.tag}", c.type(t), {"a": c.type(source)}, lines), code)


def _call(c: Prelude, t: Type, elements: tuple[str, str], *operands: str) -> str:
    """In the helper, `a` is the start, and `b` and `c` are the factors."""

    def body(c: Prelude, t: Type) -> Lines:
        return _pairs(c, t) if _PAIR in elements else _bytes(c, t, elements)

    return c.apply("dot_" + "_".join(Type(each).tag for each in elements), t, body, *operands)


def _bytes(c: Prelude, t: Type, elements: tuple[str, str]) -> Lines:
    unsigned = c.type(Type("uint16", t.lanes * 2))

    def widened(name: str, dtype: str, shift: int) -> str:
        """The low or the high byte of each 16 bits."""
        pairs = c.type(Type(dtype.replace("8", "16"), t.lanes * 2))
        return f"({c.type(t)})(({pairs})(({unsigned}){name} << {shift}) >> 8)"

    total = "a"
    for shift in (8, 0):
        factors = (widened(*pair, shift) for pair in zip("bc", elements, strict=True))
        total = _call(c, t, (_PAIR, _PAIR), total, *factors)
    by_pairs = [f"return {total};"]
    if elements[0] != elements[1]:
        return _prefer_vnni(c, t, "vpdpbusd", by_pairs)
    if "dotprod" not in c.target.features or t.size not in (8, 16):
        return by_pairs
    name = "sdot" if elements[0] == "int8" else "udot"
    text = f"{name} %0.{t.lanes}s, %1.{t.size}b, %2.{t.size}b"
    native = [f'__asm__("{text}" : "+w"(a) : "w"(b), "w"(c));', "return a;"]
    return guarded("defined(__ARM_FEATURE_DOTPROD)", native, by_pairs)


def _short_pairs(c: Prelude, t: Type) -> Lines:
    """pmaddubsw would saturate a longer pair. With VNNI there is no need of it."""
    lines = [f"return {_call(c, t, _MIXED, *'abc')};"]
    if t.size not in _PMADDWD_FEATURES or c.target.dot_instruction(*_MIXED, "int32") != _BY_PAIRS:
        return lines
    factors = (as_operand(c, Type("int8", t.size), name) for name in "bc")
    pairs, ones = integer_instruction(c, "pmaddubsw", t, *factors), lanes.broadcast(c, t, "0x10001")
    native = [f"return {_call(c, t, (_PAIR, _PAIR), 'a', pairs, ones)};"]
    test = has(c, "ssse3", _PMADDWD_FEATURES[t.size])
    return guarded(gcc_only(test) if t.size == 64 else test, native, lines)


def _pairs(c: Prelude, t: Type) -> Lines:
    signed, unsigned = c.type(t), c.type(t.unsigned)
    low = " * ".join(f"(({signed})(({unsigned}){name} << 16) >> 16)" for name in "bc")
    sums = f"({unsigned})a + ({unsigned})({low}) + ({unsigned})((b >> 16) * (c >> 16))"
    lines = [f"return ({signed})({sums});"]
    if t.size in _PMADDWD_FEATURES:
        factors = (as_operand(c, Type(_PAIR, t.lanes * 2), name) for name in "bc")
        products = integer_instruction(c, "pmaddwd", t, *factors)
        native = [f"return ({signed})(({unsigned})a + ({unsigned}){products});"]
        test = has(c, _PMADDWD_FEATURES[t.size])
        lines = guarded(gcc_only(test) if t.size == 64 else test, native, lines)
    return _prefer_vnni(c, t, "vpdpwssd", lines)


def _bfloat16_pairs(c: Prelude, t: Type) -> Lines:
    total = "a"
    for half in ("<< 16", "& 0xffff0000"):
        x, y = (f"({c.type(t)})({name} {half})" for name in "bc")
        total = multiply_add(c, t, x, y, total)
    test = has(c, "avx512bf16", "avx512vl") if t.size >= 16 else None
    return guarded(test, _accumulate("vdpbf16ps", "v"), [f"return {total};"])


def _accumulate(instruction: str, register: str) -> Lines:
    """In assembly, because gcc copies the sums between registers around each of its builtins."""
    operands = f'"+{register}"(a) : "{register}"(b), "{register}"(c)'
    return [f'__asm__("{instruction} %2, %1, %0" : {operands});', "return a;"]


def _prefer_vnni(c: Prelude, t: Type, instruction: str, otherwise: Lines) -> Lines:
    if t.size < 16:
        return otherwise
    test, prefix, register = has(c, "avx512vnni", "avx512vl"), "", "v"
    if test is None:
        test, prefix, register = has(c, "avxvnni"), "%{vex%} ", "x"
    return guarded(test, _accumulate(prefix + instruction, register), otherwise)
