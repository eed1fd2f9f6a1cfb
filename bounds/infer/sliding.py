"""store_at: each iteration computes only what is new, into a circular buffer."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

from ...ir.arith.inequalities import precedes
from ...ir.arith.polynomial import difference, normalize
from ...ir.expr import Var, index
from ...schedule.frozen.stage import LoweredStage
from ..sets.operations import DIV, Set, TooHard, simplified
from ..sets.space import Space
from .boxes import box_of, whole_box
from .layouts import aligned
from .region import BufferLayout, Region

_MAX_DIVISIONS = 3
"""In a piece of what was needed before. With more, isl takes seconds to make them explicit."""

InUse: TypeAlias = Callable[[Set], Set]
"""From an iteration's new points, all that it touches, if that is less than all that it needs."""


class CannotSlide(Exception):
    """Says why a stage is recomputed in each iteration instead."""


@dataclass(frozen=True, eq=False)
class Slide:
    new_points: Set
    layout: BufferLayout
    depth: int
    """How many of the loops around the stage stand outside the one along which it slides."""


def slide(space: Space, stage: LoweredStage, needed: Set, in_use: InUse | None = None) -> Slide:
    """Slides along the innermost loop that allows it. Every iteration with a need must run."""
    assert stage.store_depth is not None
    between = stage.path[stage.store_depth :]
    if not between:
        raise CannotSlide("no serial loop lies between where it is stored and where it is computed")
    loop_vars = [loop.var for loop in between]
    try:
        with space.budget():
            defined = space.defined(needed)
            moving = [
                t for t in space.terms_of(defined) if not space.sources(t).isdisjoint(loop_vars)
            ]
            if not all(isinstance(term, Var) for term in moving):
                raise CannotSlide(f"what it needs is not affine in {between[-1]}")
            named = {term for term in moving if space.is_opaque(term)}
            defined = simplified(space.eliminate(defined, named.__contains__))
            for at in reversed(range(len(between))):
                if found := _slide_along(space, stage, defined, in_use, stage.store_depth + at):
                    return found
    except TooHard:
        raise CannotSlide(
            f"what it needs in each iteration of {between[-1]} is too intricate to follow"
        ) from None
    loops = ", ".join(loop.axis.name for loop in between)
    raise CannotSlide(f"no two iterations of {loops} need the same element")


def _slide_along(
    space: Space, stage: LoweredStage, needed: Set, in_use: InUse | None, depth: int
) -> Slide | None:
    point, times = stage.point, [loop.var for loop in stage.path[depth:]]
    earlier = space.where(precedes([space.prime(var) for var in times], times, or_equal=False))
    seen = space.primed(needed, times).intersect(earlier)
    seen = space.without(seen, map(space.prime, times))
    if any(piece.dim(DIV) > _MAX_DIVISIONS for piece in seen.get_basic_sets()):
        raise TooHard
    seen = simplified(seen)
    if seen.intersect(needed).is_empty():
        return None
    box = box_of(space, Region(simplified(space.without(needed, times))), point, whole_box(stage))
    extents, indices = list(box.extents), box.offsets(point)
    # Two elements share a slot only if they are a whole fold apart. If no element is that far
    # ahead of one that is needed then or later, nothing is overwritten too soon.
    not_later = earlier.union(space.all(space.prime(var).equal(var) for var in times))
    new = simplified(needed.subtract(seen))
    used = needed if in_use is None else simplified(space.defined(in_use(new)))
    pairs = space.primed(used, [*times, *point]).intersect(used).intersect(not_later)
    for at, var in enumerate(point):
        leads = [space.maximum(pairs, normalize((space.prime(var) - var) * way)) for way in (1, -1)]
        fold = min((lead + 1 for lead in leads if lead is not None), default=None)
        saving = None if fold is None else difference(extents[at], index(fold))
        if fold is not None and (saving is None or saving > 0):
            extents[at], indices[at] = index(fold), normalize(indices[at] % fold)
            break
    else:
        after_first = needed.intersect(space.without(seen, point))
        if after_first.is_subset(seen) and depth > (stage.store_depth or 0):
            return None  # an outer loop may move it, and covers this one too
    layout = aligned(stage, BufferLayout(tuple(extents), tuple(indices)))
    return Slide(new, layout, depth)
