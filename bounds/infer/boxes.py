"""The box around a region."""

from __future__ import annotations

from collections.abc import Sequence

from ...ir.arith.inequalities import within
from ...ir.arith.polynomial import normalize
from ...ir.expr import Expr, Var, index
from ..sets.space import Set, Space, TooHard
from .measure import Measure
from .region import Box, Region


def box_of(space: Space, region: Region, element: Sequence[Var], shape: Sequence[Expr]) -> Box:
    """Where isl finds no bound in time, a dimension keeps its declared extent."""
    origins, extents = [], []
    for var, declared in zip(element, shape, strict=True):
        origin, extent = _side(space, region, element, var) or (index(0), declared)
        origins.append(origin)
        extents.append(extent)
    return Box(tuple(origins), tuple(extents))


def _side(
    space: Space, region: Region, element: Sequence[Var], var: Var
) -> tuple[Expr, Expr] | None:
    try:
        with space.budget():
            measure = Measure(space, region.points, element, var)
            if (extent := measure.extent()) is None:
                return None
            return measure.origin(extent, var.name, region.starts.get(var, ())), extent
    except TooHard:
        return None


def box_hull(box: Box, element: Sequence[Var]) -> dict[Expr, tuple[Expr, Expr]]:
    return {
        var: (origin, normalize(origin + extent - 1))
        for var, origin, extent in zip(element, box.origins, box.extents, strict=True)
    }


def box_points(space: Space, box: Box, element: Sequence[Var]) -> Set:
    return space.all(within(var, *ends) for var, ends in box_hull(box, element).items())
