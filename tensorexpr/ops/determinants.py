"""The determinant, by elimination."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.dtypes import working_type
from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast
from ..tensor.extents import Preconditions
from ..tensor.recurrence import recurrence
from ..tensor.scalar import if_then_else
from ..tensor.tensor import Tensor
from .precision import real_type
from .shapes import check_tensor, common_extent, describe, stage


def det(a: Tensor) -> Tensor:
    """The determinant of each matrix in the last two dimensions. Integers give floats.

    It pivots pairwise, so that no index depends on data. In each step the pivot row meets the rows
    below it one by one. Of the two, that with the greater head goes on, and clears the other's.
    """
    check_tensor("det", a)
    if a.ndim < 2:
        raise ArgumentError(f"det: {describe(a)} is not a matrix. Give it rank 2 or more.")
    needs, result = Preconditions(), real_type(a.dtype)
    n, working = common_extent(needs, "det", "a square matrix", a.shape[-2:]), working_type(result)

    def body(state: Sequence[Tensor], *at: Expr) -> list[Expr]:
        (pivots, rests, products), (*batch, step, i, j) = state, at

        def below(column: Expr) -> Expr:
            given = cast(a(*batch, i, column), working)
            return if_then_else(step > 0, rests(*batch, step - 1, i, column), given)

        def exchanged(column: Expr) -> tuple[Expr, Expr]:
            """An exchange that negates one row keeps the determinant."""
            upper, lower = pivots(*batch, step, i - 1, column), below(column)
            swaps = abs(below(step)) > abs(pivots(*batch, step, i - 1, step))
            return if_then_else(swaps, lower, upper), if_then_else(swaps, -upper, lower)

        (head, other_head), (pivot, other) = exchanged(step), exchanged(j)
        rest = other - if_then_else(other_head.equal(0), 0, other_head / head) * pivot
        pivot = if_then_else(i > step, pivot, below(j))
        # Carried along, so that only the last step is read and two are stored.
        earlier = if_then_else(step > 0, products(*batch, step - 1, n - 1, step - 1), 1)
        return [pivot, if_then_else(i > step, rest, 0), earlier * pivot]

    types = [working, working, "float64"]
    *_, products = recurrence([*a.shape[:-2], n, n, n], body, types, "T_eliminate")

    def last(*batch: Expr) -> Expr:
        return cast(if_then_else(n > 0, products(*batch, n - 1, n - 1, n - 1), 1), result)

    return needs.attached_to(stage(a.shape[:-2], last, "T_det", "injective"))
