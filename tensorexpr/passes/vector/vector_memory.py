"""Loads and stores for all the lanes of a vectorized loop. Masked lanes touch no memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from ...ir.arith.polynomial import simplify_node
from ...ir.dtypes import BOOL
from ...ir.expr import Expr, index
from ...ir.memory import Buffer, Load
from ...ir.stmt import Stmt, Store, block, when
from ...ir.vector import FirstLanes, Pack, VectorLoad
from ..bindings import bind
from .masks import Mask, only_if
from .shuffles import Pick, lane_of, power_of_two_from, rearrange, zero

_MAX_SHUFFLED_LOADS = 4


def load_pattern(
    buffer: Buffer, base: Expr, steps: Sequence[int], mask: Mask, room: int = 0
) -> Expr | None:
    """The elements at `base + steps[lane]` from whole vectors, if they lie close enough together.

    Nothing is read before the first running lane's element, or after the last one's, unless it
    is among the `room` elements from `base` that are known to lie in the buffer.
    """
    lanes = mask.lanes
    if _is_run(steps, 1):
        return VectorLoad(buffer, simplify_node(base + steps[0]), lanes, mask.vector)
    wanted = {lane: steps[lane] for lane in mask.possible_lanes}
    if not wanted:
        return zero(buffer.dtype, lanes)
    reader = {step: lane for lane, step in wanted.items()}
    if len(reader) < len(wanted) and not mask.is_constant:
        return None
    first, span = min(reader), max(reader) - min(reader) + 1
    if mask.is_constant and span < lanes <= room - first:
        span = lanes
    width = min(lanes, max(power_of_two_from(span), 2))

    def start_of(step: int) -> int:
        """Where the vector that holds `step` starts. The last is pulled back inside the span."""
        return first + min((step - first) // width * width, max(span - width, 0))

    def vector_at(start: int) -> Expr:
        inside: Expr | None = FirstLanes(index(span), width) if span < width else None
        if not mask.is_constant:
            inside = _moved_mask(mask, [reader.get(start + k) for k in range(width)])
        return VectorLoad(buffer, simplify_node(base + start), width, inside)

    starts = {start_of(step) for step in reader}
    if len(starts) > min(_MAX_SHUFFLED_LOADS, max(lanes // 2, 1)):
        return None
    vectors = {start: vector_at(start) for start in starts}
    picks: list[Pick | None] = [None] * lanes
    for lane, step in wanted.items():
        picks[lane] = vectors[start_of(step)], step - start_of(step)
    return rearrange(picks)


def _is_run(steps: Sequence[int], stride: int) -> bool:
    return all(step == steps[0] + stride * lane for lane, step in enumerate(steps))


def _moved_mask(mask: Mask, sources: Sequence[int | None]) -> Expr | None:
    """For each element, whether the lane that `sources` gives for it is running."""
    if mask.vector is None:
        return None
    off = zero(BOOL, mask.lanes), 0
    return rearrange([off if lane is None else (mask.vector, lane) for lane in sources])


def gather(buffer: Buffer, offsets: Sequence[Expr], mask: Mask) -> Expr:
    loads = (Load(buffer, (offset,)) for offset in offsets)
    return Pack(tuple(only_if(mask.runs(lane), load) for lane, load in enumerate(loads)))


def store_pattern(store: Store, base: Expr, steps: Sequence[int], mask: Mask) -> Stmt | None:
    """`store`, whose value is a vector, to `base + steps[lane]`, if those are consecutive."""
    if _is_run(steps, 1):
        value, first, inside = store.value, steps[0], mask.vector
    elif _is_run(steps, -1):
        backward = range(mask.lanes - 1, -1, -1)
        value = rearrange([(store.value, lane) for lane in backward])
        first, inside = steps[-1], _moved_mask(mask, backward)
    else:
        return None
    streaming = store.streaming and inside is None
    return replace(
        store, indices=(simplify_node(base + first),), value=value, mask=inside, streaming=streaming
    )


def scatter(store: Store, offsets: Sequence[Expr], mask: Mask) -> Stmt:
    result: list[Stmt] = []
    value = bind(f"{store.buffer.name}.value", store.value, result)
    mask = replace(mask, others=tuple(bind("runs", each, result) for each in mask.others))
    for lane in mask.possible_lanes:
        element = Store(store.buffer, (offsets[lane],), lane_of(value, lane))
        result.append(when(mask.runs(lane), element))
    return block(result)
