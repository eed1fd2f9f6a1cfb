"""The buffer of a stage: its box, or the smaller window that each iteration really spans."""

from __future__ import annotations

from ..ir.expr import Const, Expr
from ..ir.memory import linearize, product
from ..ir.polynomial import canonical
from ..schedule.plan import Step
from ..schedule.relations import Fuse
from .chunks import Footprint
from .measure import Measure
from .region import Box, Layout, Region
from .sizes import never_exceeds
from .space import Space, TooHard

_MAX_REGISTER_ELEMENTS = 1024
_MAX_WINDOW_DIVISIONS = 24
"""With more, isl's count of steps does not bound its time, and a window only saves memory."""


def box_layout(step: Step, box: Box) -> Layout:
    """The box in row-major order, padded as `storage_align` asks."""
    offsets = tuple(
        canonical(v - origin) for v, origin in zip(step.point, box.origins, strict=True)
    )
    return aligned(step, Layout(box.extents, offsets))


def aligned(step: Step, layout: Layout) -> Layout:
    requests = [step.attributes(axis) for axis in step.axes]
    padded = [at for at, request in enumerate(requests[:-1]) if request.dim_align_factor]
    shape, indices = list(layout.shape), list(layout.indices)
    for at in reversed(padded):
        stride, request = product(shape[at + 1 :]), requests[at]
        padding = (request.dim_align_offset - stride) % request.dim_align_factor
        indices[at + 1 :] = [linearize(indices[at + 1 :], shape[at + 1 :])]
        shape[at + 1 :] = [canonical(stride + padding)]
    return Layout(tuple(shape), tuple(indices))


def smallest_layout(space: Space, step: Step, region: Region, box: Box) -> Layout:
    best = box_layout(step, box)
    if _is_padded(step) or _suits_registers(step, box):
        return best
    plain, hints = best, []
    if region.footprint is not None:
        chunked = _chunk_layout(step, region.footprint, best)
        if _is_smaller(product(chunked.shape), product(best.shape)):
            best = chunked
            hints = [
                canonical(
                    linearize(plain.indices, plain.shape) - linearize(best.indices, best.shape)
                )
            ]
    lengths = [extent.value for extent in box.extents if isinstance(extent, Const)]
    if len(lengths) < len(box.extents) or sum(length > 1 for length in lengths) < 2:
        return best
    try:
        with space.budget():
            position = linearize(step.point, box.extents)
            measure = Measure(space, region.points, step.point, position)
            size = measure.extent() if measure.division_count <= _MAX_WINDOW_DIVISIONS else None
            if size is None or not _is_smaller(size, product(best.shape)):
                return best
            shift = linearize(box.origins, box.extents)
            usable = [
                canonical(h + shift) for h in hints if space.sources(h).isdisjoint(step.point)
            ]
            return Layout((size,), (canonical(position - measure.origin(size, step.name, usable)),))
    except TooHard:
        return best


def _is_smaller(size: Expr, other: Expr) -> bool:
    if isinstance(other, Const) and not isinstance(size, Const):
        return False
    return not never_exceeds(other, size)


def _chunk_layout(step: Step, footprint: Footprint, box: Layout) -> Layout:
    """The chunk's dimensions as one, in the place of the last of them."""
    digits = {halo.var for halo in footprint.halos}
    last = max(at for at, var in enumerate(step.point) if var in digits)
    dimensions = [
        footprint.window() if at == last else (box.shape[at], box.indices[at])
        for at, var in enumerate(step.point)
        if at == last or var not in digits
    ]
    return Layout(tuple(size for size, _ in dimensions), tuple(at for _, at in dimensions))


def _is_padded(step: Step) -> bool:
    return any(step.attributes(axis).dim_align_factor for axis in step.axes)


def _suits_registers(step: Step, box: Box) -> bool:
    """Whether every index into the box will be a constant, once its loops are written out."""
    size = product(box.extents)
    if not isinstance(size, Const) or size.value > _MAX_REGISTER_ELEMENTS:
        return False
    if any(isinstance(relation, Fuse) for relation in step.relations):
        return False
    single = {
        a
        for a, extent in zip(step.axes, box.extents, strict=True)
        if never_exceeds(extent, product([]))
    }
    spatial = [
        loop for loop in step.loops if not loop.axis.is_reduction and loop.axis not in single
    ]
    return bool(spatial) and all(loop.kind in ("unrolled", "vectorized") for loop in spatial)
