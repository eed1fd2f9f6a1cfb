"""Builds vectors out of the lanes of others."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

from ...ir.expr import Cast, Expr, constant
from ...ir.vector import Broadcast, Lane, Pack, Shuffle

Pick: TypeAlias = tuple[Expr, int]
"""A vector and one of its lanes, or a scalar and 0."""


def spread(value: Expr, lanes: int) -> Expr:
    return value if value.lanes == lanes else Broadcast(value, lanes)


def zero(dtype: str, lanes: int = 1) -> Expr:
    return spread(constant(0, dtype), lanes)


def power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()


def lane_of(vector: Expr, position: int) -> Expr:
    match vector:
        case _ if vector.lanes == 1:
            return vector
        case Cast(dtype, value) if dtype == "index":
            return Cast(dtype, Lane(value, position))
    return Lane(vector, position)


def interleaved(sources: Sequence[Expr]) -> Expr:
    """Each lane from the same lane of its source, in one shuffle even if those are shuffles."""

    def origin(vector: Expr, lane: int) -> Pick:
        if isinstance(vector, Shuffle) and vector.a is vector.b:
            return vector.a, vector.positions[lane] % vector.a.lanes
        return vector, lane

    return rearrange([origin(source, lane) for lane, source in enumerate(sources)])


def rearrange(picks: Sequence[Pick | None]) -> Expr:
    """The picked lanes as one value. Where there is no pick, the lane is unspecified."""
    lanes = len(picks)
    sources = list(dict.fromkeys(pick[0] for pick in picks if pick))
    if lanes == 1 or any(source.lanes == 1 for source in sources):
        values = tuple(lane_of(*pick) if pick else zero(sources[0].dtype) for pick in picks)
        return values[0] if lanes == 1 else Pack(values)

    def take(a: Expr, b: Expr, kept: set[Expr]) -> Expr:
        """Picks from `a` and `b`; those from `kept` are in their final lanes of `a` already."""
        positions = [lane % a.lanes for lane in range(lanes)]
        for lane, pick in enumerate(picks):
            if pick and pick[0] not in kept and (pick[0] is a or pick[0] is b):
                positions[lane] = pick[1] + (0 if pick[0] is a else a.lanes)
        return a if positions == list(range(a.lanes)) else Shuffle(a, b, tuple(positions))

    first = sources[:2] if len({source.lanes for source in sources[:2]}) == 1 else sources[:1]
    result, placed = take(first[0], first[-1], set()), set(first)
    for source in sources[len(first) :]:
        if source.lanes == lanes:
            result = take(result, source, placed)
        else:
            blend = (k + lanes * bool(pick and pick[0] is source) for k, pick in enumerate(picks))
            result = Shuffle(result, take(source, source, set()), tuple(blend))
        placed.add(source)
    return result
