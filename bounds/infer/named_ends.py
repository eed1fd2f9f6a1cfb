"""A region of the whole call, in terms of as few derived sizes as can be.

Otherwise each stage would hand its producers the sizes and the cases of all its consumers.
"""

from __future__ import annotations

from ...ir.arith.polynomial import normalize
from ...ir.expr import select
from ...schedule.frozen.schedule import LoweredStage
from ..sets.expressions import condition_expr, piecewise_expr
from ..sets.space import Set, gist
from .domains import Domains


def with_named_ends(domains: Domains, stage: LoweredStage, points: Set) -> Set:
    """`points`, and if they are a box, with the tensor's own sizes or new ones for its ends."""
    space, sizes, element = domains.space, domains.sizes, stage.point
    if not all(map(space.is_invariant, set(space.terms_of(points)).difference(element))):
        return points
    declared = domains.declared(stage)
    needed = sizes.tidied(space.without(points, element), space.without(declared, element))
    spelled = whole = sizes.tidied(needed, declared)
    if sizes.is_empty(whole.subtract(points)):
        return whole
    # Where nothing is needed, the new sizes say so too.
    is_needed = condition_expr(space, gist(needed, space.without(declared, element)))
    box = declared
    for var in element:
        side = space.without(points, (other for other in element if other is not var))
        if not sizes.is_empty(whole.subtract(side)):
            side = gist(side, needed)
            first, last = space.first(side, var), space.last(side, var)
            spelled = spelled.intersect(space.between(first, var, last))
            start, stop = (piecewise_expr(space, end) for end in (first, last.add_constant_val(1)))
            stop = normalize(select(is_needed, stop, start))
            sizes.add(start, stop)
            box = box.intersect(space.all([start <= var, var < stop]))
    return box if box is not declared and sizes.is_empty(spelled.subtract(points)) else points
