"""The loops of a matrix times a vector, where each element is used once and so is not packed."""

from __future__ import annotations

from ..ir import dtypes
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.tensor import Tensor
from . import tuning
from .contraction import Contraction
from .layout import Layout
from .tasks import Tasks, axes_of


def schedule_matvec(s: Schedule, out: Tensor, contraction: Contraction, layout: Layout) -> None:
    product, role = contraction.result.tensor, layout.grid_roles[1]
    if product is out:
        product = s.cache_write(out, "local")
    tasks = Tasks(contraction, layout)
    lanes = tuning.vector_lanes(layout.target, product.dtype)
    runs_along_depth = layout.columns.access.runs_along_k
    if runs_along_depth:
        block = tuning.MATVEC_ROWS
    else:
        size = contraction.size(role) or tuning.ASSUMED_SIZE
        most = tuning.MATVEC_BLOCK_BYTES // dtypes.itemsize(product.dtype)
        block = tuning.even_share(-(-size // lanes), most // lanes, tasks.threads) * lanes

    stage, at = s[out], contraction.result.roles.index(role)
    loops = dict(zip(contraction.result.roles, axes_of(stage), strict=True))
    outer, inner = stage.split(loops.pop(role), block)
    stage.reorder(*loops.values(), outer, inner)
    task = tasks.share(stage, {**loops, role: outer})
    s[product].compute_at(stage, task)
    if runs_along_depth:
        _dot_products(s, product, at, lanes, (stage, task))
    else:
        stage.vectorize(stage.split(inner, lanes)[1])
        _scaled_rows(s[product], at, lanes)


def _dot_products(
    s: Schedule, product: Tensor, at: int, lanes: int, place: tuple[Stage, IterVar]
) -> None:
    """Each lane sums its own share of K, for a few rows at once."""
    _, lane = s[product].split(axes_of(s[product])[-1], lanes)
    partial = s[s.rfactor(product, lane, factor_axis=product.ndim)]
    partial.compute_at(*place)
    *others, lane, depth = axes_of(partial)
    row = others.pop(at)
    partial.reorder(*others, depth, row, lane)
    partial.unroll(row)
    partial.vectorize(lane)


def _scaled_rows(stage: Stage, at: int, lanes: int) -> None:
    """Adds a few whole rows at a time into sums that stay in the L1 cache."""
    *others, depth = axes_of(stage)
    vector, lane = stage.split(others.pop(at), lanes)
    rows, row = stage.split(depth, tuning.MATVEC_ROWS)
    stage.reorder(*others, rows, vector, row, lane)
    stage.unroll(row)
    stage.vectorize(lane)
