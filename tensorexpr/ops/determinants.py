"""The determinant, by elimination."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir.dtypes import working_type
from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast
from ..tensor import reduction
from ..tensor.axis import reduce_axis
from ..tensor.extents import Preconditions
from ..tensor.recurrence import recurrence
from ..tensor.scalar import if_then_else
from ..tensor.surrogates import differentiated_as
from ..tensor.tensor import Tensor
from .precision import real_type
from .reductions import multiplication
from .shapes import check_tensor, common_extent, describe, stage

_NUDGE = 2.0**-200


def det(a: Tensor) -> Tensor:
    """The determinant of each matrix in the last two dimensions. Integers give floats.

    It pivots pairwise, so that no index depends on data. In each step the pivot row meets the rows
    below it one by one. Of the two, that with the greater head goes on, and clears the other's.
    """
    check_tensor("det", a)
    if a.ndim < 2:
        raise ArgumentError(f"det: {describe(a)} is not a matrix. Give it rank 2 or more.")
    needs, result = Preconditions(), real_type(a.dtype)
    n = common_extent(needs, "det", "a square matrix", a.shape[-2:])
    _, products = _eliminated(a, n, working_type(result))

    def last(*batch: Expr) -> Expr:
        return cast(if_then_else(n > 0, products(*batch, n - 1, n - 1, n - 1), 1), result)

    found = needs.attached_to(stage(a.shape[:-2], last, "T_det", "injective"))
    # Elimination skips zeros, and so would lose their slopes.
    return differentiated_as(found, _paired, a, differentiated_as(_cofactors(a), _minors, a))


def _eliminated(a: Tensor, n: Expr, working: str) -> tuple[Tensor, Tensor]:
    """At [step, last row, j]: the pivot row, and that times the heads of all earlier ones."""
    *batches, _, columns = a.shape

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
    pivots, _, products = recurrence([*batches, n, n, columns], body, types, "T_eliminate")
    return pivots, products


def _paired(a: Tensor, cofactors: Tensor) -> Tensor:
    over = [reduce_axis((0, a.shape[-1]), name) for name in "ij"]

    def body(*batch: Expr) -> Any:
        return reduction.sum(cast(a(*batch, *over), "float64") * cofactors(*batch, *over), over)

    return stage(a.shape[:-2], body, "T_det", "comm_reduce")


def _cofactors(a: Tensor) -> Tensor:
    """The determinant times the inverse, transposed. A pivot of 0 is nudged, and cancels."""
    *batches, _, n = a.shape

    def augmented(*at: Expr) -> Expr:
        given = cast(a(*at), "float64")
        return if_then_else(at[-1] < n, given, cast(at[-1].equal(at[-2] + n), "float64"))

    beside = stage([*batches, n, n * 2], augmented, "T_beside", "injective")
    rows, _ = _eliminated(beside, n, "float64")

    def head(*at: Expr) -> Expr:
        value = rows(*at, n - 1, at[-1])
        return if_then_else(value.equal(0), _NUDGE, value)

    def solved(inverse: Tensor, *at: Expr) -> Expr:
        (*batch, i, j), k = at, reduce_axis((at[-2] + 1, n), "k")
        later = reduction.sum(rows(*batch, i, n - 1, k) * inverse(*batch, k, j), k)
        value: Expr = (rows(*batch, i, n - 1, n + j) - later) / head(*batch, i)
        return value

    inverse = recurrence([*batches, n, n], solved, "float64", "T_inverse")
    k = reduce_axis((0, n), "k")
    scale = stage(
        batches, lambda *at: multiplication(head(*at, k.var), k), "T_heads", "comm_reduce"
    )

    def cofactor(*at: Expr) -> Expr:
        *batch, i, j = at
        return if_then_else(scale(*batch).equal(0), 0, scale(*batch) * inverse(*batch, j, i))

    return stage([*batches, n, n], cofactor, "T_cofactors", "injective")


def _minors(a: Tensor) -> Tensor:
    """The cofactors by their definition, which is slow but holds for every derivative."""
    *batches, _, n = a.shape

    def replaced_row(*at: Expr) -> Expr:
        *batch, i, j, row, column = at
        unit = cast(column.equal(j), "float64")
        return if_then_else(row.equal(i), unit, cast(a(*batch, row, column), "float64"))

    return det(stage([*batches, n, n, n, n], replaced_row, "T_minors", "injective"))
