"""Losses."""

from __future__ import annotations

from ...ir.dtypes import working_type
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast
from ...tensor.broadcast import elementwise
from ...tensor.extents import Preconditions
from ...tensor.scalar import if_then_else
from ...tensor.tensor import Tensor
from .. import reductions
from ..operands import takes_arrays
from ..precision import rounded
from ..shapes import check_float, check_indices, check_tensor, integer, stage
from .parameters import check_shape


@takes_arrays
def nll_loss(
    log_probabilities: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Minus the weighted log-probability of each target, whose classes lie along axis 1.

    `reduction` is "none", "sum", or "mean", which divides by the sum of the targets' weights.
    """
    check_float("nll_loss", log_probabilities)
    check_indices("nll_loss", target)
    check_tensor("nll_loss", log_probabilities, rank=target.ndim + 1)
    if reduction not in ("none", "sum", "mean"):
        raise ArgumentError(f"nll_loss: reduction is {reduction!r}. Use 'none', 'sum' or 'mean'.")
    needs, dtype = Preconditions(), log_probabilities.dtype
    shape, wide, axis = list(log_probabilities.shape), working_type(dtype), min(target.ndim, 1)
    classes = shape.pop(axis)
    check_shape(needs, "nll_loss", target, shape)
    if weight is not None:
        check_shape(needs, "nll_loss", weight, [classes])

    def weighted(at: tuple[Expr, ...], value: Expr) -> Expr:
        value = value if weight is None else value * cast(weight(target(*at)), wide)
        if ignore_index is None:
            return value
        return if_then_else(
            target(*at).equal(integer("nll_loss", "ignore_index", ignore_index)), 0, value
        )

    def loss(*at: Expr) -> Expr:
        return weighted(at, -cast(log_probabilities(*at[:axis], target(*at), *at[axis:]), wide))

    losses = needs.attached_to(stage(shape, loss, "T_nll_loss", "injective"))
    if reduction != "mean":
        return rounded(losses if reduction == "none" else reductions.sum(losses), dtype)
    weights = stage(shape, lambda *at: weighted(at, cast(1, wide)), "T_nll_weight", "injective")
    totals = [reductions.sum(losses), reductions.sum(weights)]
    return elementwise(lambda total, count: cast(total / count, dtype), totals, "T_nll_mean")
