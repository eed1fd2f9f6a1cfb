"""Building vectors, taking them apart, and choosing between them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..text.prelude import Prelude, Type
from ..text.syntax import ATOM, LOOSE, Code, Lines, bind, c_cast, call, conditional, guarded
from .instructions import AVX512, as_operand, builtin, gcc_only, has, has_vectors


def broadcast(c: Prelude, t: Type, value: str) -> str:
    if t.lanes == 1:
        return value

    def lines() -> Lines:
        if c.is_wide(t):
            half = broadcast(c, t.half, "a")
            return [f"return {c.join(t, half, half)};"]
        return [f"return a - ({c.type(t)}){{0}};"]  # adding zero would change -0.0

    return call(c.function(f"tx_splat_{t.tag}", c.type(t), {"a": c.type(t.element)}, lines), value)


def pack(c: Prelude, t: Type, values: Sequence[str]) -> str:
    if c.is_wide(t):
        middle = t.lanes // 2
        return c.join(t, pack(c, t.half, values[:middle]), pack(c, t.half, values[middle:]))
    return f"({c.type(t)}){{{', '.join(values)}}}"


def _piece(c: Prelude, t: Type, vector: str, position: int) -> tuple[Type, str, int]:
    """The machine vector that holds a lane, and the lane's position in it."""
    vector = bind(vector, ATOM)
    while c.is_wide(t):
        t = t.half
        vector += ".low" if position < t.lanes else ".high"
        position %= t.lanes
    return t, vector, position


def lane(c: Prelude, t: Type, vector: str, position: int) -> str:
    t, piece, position = _piece(c, t, vector, position)
    test = gcc_only(has_vectors(c, t))
    if t.dtype != "int32" or not test:
        return f"{piece}[{position}]"

    def lines() -> Lines:
        """The indices of a lookup leave their vector in pairs, which is a third faster."""
        pair = f"uint64_t pair = (({c.type(Type('uint64', t.lanes // 2))})a)[{position // 2}];"
        half = f"return (int32_t)(pair >> {position % 2 * 32});"
        return guarded(test, [pair, '__asm__("" : "+r"(pair));', half], [f"return a[{position}];"])

    name = f"tx_lane_{position}_of_{t.tag}"
    return call(c.function(name, "int32_t", {"a": c.type(t)}, lines), piece)


def shuffle(c: Prelude, t: Type, a: str, b: str, positions: Sequence[int]) -> str:
    result = Type(t.dtype, len(positions))
    if not c.is_wide(t) and not c.is_wide(result):
        is_window = list(positions) == list(range(positions[0], positions[0] + t.lanes))
        if is_window and t.size == 64 and t.bits >= 32 and 0 < positions[0] < t.lanes:
            return _window(c, t, a, b, positions)
        return c.pick("shuffle", t, positions, a, b)

    def gather(part: Type, chosen: Sequence[int]) -> str:
        if c.is_wide(part):
            middle = part.lanes // 2
            halves = (gather(part.half, each) for each in (chosen[:middle], chosen[middle:]))
            return c.join(part, *halves)
        places = [_piece(c, t, "ab"[at // t.lanes], at % t.lanes) for at in chosen]
        pieces = list(dict.fromkeys(piece for _, piece, _ in places))
        if len(pieces) > 2:
            return pack(c, part, [f"{piece}[{at}]" for _, piece, at in places])
        within = [pieces.index(piece) * each.lanes + at for each, piece, at in places]
        return c.pick("shuffle", places[0][0], within, *pieces)

    def lines() -> Lines:
        return ["(void)a, (void)b;", f"return {gather(result, positions)};"]

    name = c.numbered(f"tx_shuffle_halves_{t.tag}", tuple(positions))
    return call(c.function(name, c.type(result), dict.fromkeys("ab", c.type(t)), lines), a, b)


def _window(c: Prelude, t: Type, a: str, b: str, positions: Sequence[int]) -> str:
    """gcc would use a general permutation, which needs a copy and a register of indices."""

    def lines() -> Lines:
        words = Type("int32", t.size // 4)
        low, high = (as_operand(c, words, name) for name in "ab")
        aligned = builtin("alignd512_mask", high, low, positions[0] * t.bits // 32, low, -1)
        general = [f"return {c.pick('shuffle', t, positions, 'a', 'b')};"]
        native = [f"return {c_cast(c.type(t), aligned)};"]
        return guarded(gcc_only(has(c, *AVX512)), native, general)

    name = f"tx_window_{t.tag}_from_{positions[0]}"
    return call(c.function(name, c.type(t), dict.fromkeys("ab", c.type(t)), lines), a, b)


def select(c: Prelude, t: Type, mask: str, a: str, b: str) -> str:
    """Where `t` is a vector, `mask` has type `t.signed`."""
    if t.lanes == 1:
        return conditional(mask, a, b)
    return c.lanewise("select", t, _blend, [(t.signed, mask), (t, a), (t, b)])


def _blend(c: Prelude, t: Type) -> Lines:
    """A sum, which gcc turns into one blend. It rewrites a `|` as two exclusive ors."""
    bits = c.type(t.signed)
    return [f"return ({c.type(t)})((a & ({bits})b) + (~a & ({bits})c));"]


def where(c: Prelude, t: Type, comparison: str, a: str, b: str) -> str:
    """In a helper's body, `a` where a C comparison of values as wide as `t` holds, else `b`."""
    test = Code(comparison, LOOSE)
    return select(c, t, test if t.lanes == 1 else c_cast(c.type(t.signed), test), a, b)


def lane_by_lane(c: Prelude, result: Type, scalar: Callable[..., str], operands: str) -> Lines:
    """A helper's body that applies `scalar` to the variables whose letters are `operands`."""
    value = scalar(*(f"{name}[i]" for name in operands))
    return [
        f"{c.type(result)} result = {{0}};",
        f"for (int i = 0; i < {result.lanes}; ++i) result[i] = {value};",
        "return result;",
    ]


def clamp_count(c: Prelude, count: str, lanes: int) -> str:
    parameters = {"count": "int64_t", "lanes": "int"}
    # gcc lifts a min and a max out of a loop, but makes nested tests into branches inside it.
    body = ["count = count < lanes ? count : lanes;", "return (int)(count > 0 ? count : 0);"]
    return call(c.function("tx_clamp_count", "int", parameters, lambda: body), count, lanes)


def first_lanes(c: Prelude, t: Type, count: str) -> str:
    """The mask of type `t` that is on in the lanes below `count`."""

    def lines() -> Lines:
        if c.is_wide(t):
            rest = f"{clamp_count(c, 'count', t.lanes)} - {t.lanes // 2}"
            halves = (first_lanes(c, t.half, each) for each in ("count", rest))
            return [f"return {c.join(t, *halves)};"]
        positions = pack(c, t, list(map(str, range(t.lanes))))
        limit = broadcast(c, t, c_cast(c.type(t.element), clamp_count(c, "count", t.lanes)))
        return [f"return ({c.type(t)})({positions} < {limit});"]

    return call(
        c.function(f"tx_first_lanes_{t.tag}", c.type(t), {"count": "int64_t"}, lines), count
    )
