"""The loops of a product so narrow that packing its large operand would cost more than it saves."""

from __future__ import annotations

from ..ir import dtypes
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from ..tensor.tensor import Tensor
from . import tuning
from .contraction import Contraction
from .layout import Layout
from .tasks import Tasks, axes_of


def is_better_unpacked(contraction: Contraction, layout: Layout, narrow: int | None) -> bool:
    """A matvec uses each element once. A few long dot products spare the pack's transposition."""
    if narrow is None or layout.grid_roles[1] not in contraction.extents:
        return False
    is_deep = (contraction.size("K") or 0) >= tuning.LEAST_DOT_PRODUCT_DEPTH
    is_few = narrow <= tuning.MOST_DOT_PRODUCTS
    return narrow == 1 or (is_few and is_deep and layout.columns.access.runs_along_k)


def schedule_unpacked(s: Schedule, out: Tensor, contraction: Contraction, layout: Layout) -> None:
    product, (narrow, wide) = contraction.result.tensor, layout.grid_roles
    if product is out:
        product = s.cache_write(out, "local")
    tasks, roles = Tasks(contraction, layout), contraction.result.roles
    lanes = tuning.vector_lanes(layout.target, product.dtype)
    runs_along_k = layout.columns.access.runs_along_k
    if runs_along_k:
        sums = layout.target.registers // 2
        block = min(tuning.MATVEC_ROWS, sums // (contraction.size(narrow) or 1))
    else:
        size = contraction.size(wide) or tuning.ASSUMED_SIZE
        most = tuning.MATVEC_BLOCK_BYTES // dtypes.itemsize(product.dtype)
        block = tuning.even_share(-(-size // lanes), most // lanes, tasks.threads) * lanes

    stage = s[out]
    loops = dict(zip(roles, axes_of(stage), strict=True))
    few = [loops.pop(narrow)] if narrow in loops else []
    loops[wide], inner = stage.split(loops.pop(wide), block)
    stage.reorder(*loops.values(), *few, inner)
    task = tasks.share(stage, loops)
    s[product].compute_at(stage, task)
    if runs_along_k:
        _dot_products(s, product, lanes).compute_at(stage, task)
    else:
        stage.vectorize(stage.split(inner, lanes)[1])
        _scaled_rows(s[product], roles.index(wide), lanes)


def _dot_products(s: Schedule, product: Tensor, lanes: int) -> Stage:
    """Each lane sums its own share of K, for all of a task's few elements at once."""
    _, lane = s[product].split(axes_of(s[product])[-1], lanes)
    partial = s[s.rfactor(product, lane, factor_axis=product.ndim)]
    *elements, lane, depth = axes_of(partial)
    partial.reorder(depth, *elements, lane)
    for axis in elements:
        partial.unroll(axis)
    partial.vectorize(lane)
    return partial


def _scaled_rows(stage: Stage, at: int, lanes: int) -> None:
    """Adds a few whole rows at a time into sums that stay in the L1 cache."""
    *others, depth = axes_of(stage)
    vector, lane = stage.split(others.pop(at), lanes)
    rows, row = stage.split(depth, tuning.MATVEC_ROWS)
    stage.reorder(*others, rows, vector, row, lane)
    stage.unroll(row)
    stage.vectorize(lane)
