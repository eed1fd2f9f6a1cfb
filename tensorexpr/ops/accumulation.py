"""Running sums, and sums at computed indices."""

from __future__ import annotations

from typing import Any

from ..ir import dtypes
from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast
from ..ir.limits import LONGEST_SERIAL_SUM
from ..tensor import reduction
from ..tensor.extents import Preconditions, known
from ..tensor.recurrence import recurrence
from ..tensor.scalar import if_then_else
from ..tensor.scatter import scatter
from ..tensor.tensor import Tensor
from .elementwise import full
from .precision import rounded, total_type
from .shapes import check_indices, check_tensor, common_extent, describe, one_axis, replaced
from .transforms import from_either_end, reshape


def cumsum(
    data: Tensor, axis: int | None = None, dtype: Any = None, exclusive: bool = False
) -> Tensor:
    """The running sums along `axis`, or else in row-major order, in the `dtype` of `sum`.

    With `exclusive`, each leaves out its own element.
    """
    check_tensor("cumsum", data)
    if axis is None:
        data, axis = data if data.ndim == 1 else reshape(data, -1), 0
    along, result = one_axis("cumsum", axis, data.ndim), total_type(data, dtype)
    length = known(data.shape[along])
    is_long = dtypes.is_float(result) and (length is None or length > LONGEST_SERIAL_SUM)
    working = "float64" if is_long else dtypes.working_type(result)

    def body(total: Tensor, *at: Expr) -> Expr:
        before = replaced(at, [along], [at[along] - 1])
        term = cast(cast(data(*(before if exclusive else at)), result), working)
        return if_then_else(
            at[along] > 0, total(*before) + term, cast(0, working) if exclusive else term
        )

    return rounded(recurrence(data.shape, body, working, f"{data.name}_cumsum"), result)


def bincount(x: Tensor, minlength: Any, weights: Tensor | None = None) -> Tensor:
    """How often each of 0 to `minlength - 1` occurs in `x`, or the sum of its `weights`.

    A shape cannot depend on data, so any other value in `x` is an error.
    """
    check_indices("bincount", x)
    needs, dtype = Preconditions(), "int64"
    if weights is not None:
        check_tensor("bincount", weights, x.ndim)
        dtype = weights.dtype if dtypes.is_float(weights.dtype) else "float64"
        for at, extents in enumerate(zip(x.shape, weights.shape, strict=True)):
            common_extent(needs, "bincount", f"dimension {at} of x and weights", extents)

    def sent(*at: Expr) -> tuple[Expr, Any]:
        return x(*at), 1 if weights is None else weights(*at)

    zeros = full((minlength,), dtype, 0)
    return needs.attached_to(scatter(zeros, x.shape, sent, reduction.sum, f"{x.name}_bincount"))


def scatter_add(data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0) -> Tensor:
    """`data`, with each of `updates` added where its index says along `axis`. -1 is the last.

    `indices` has the rank of `data`, as in torch's `scatter_add`. Or it is a vector with an index
    for each slice of `updates`, as in `index_add`.
    """
    check_tensor("scatter_add", data)
    check_tensor("scatter_add", updates, data.ndim)
    check_indices("scatter_add", indices)
    along, needs = one_axis("scatter_add", axis, data.ndim), Preconditions()
    if indices.ndim not in (1, data.ndim):
        raise ArgumentError(
            f"scatter_add: the indices {describe(indices)} do not suit {describe(data)}. Give them "
            "its rank, or rank 1."
        )
    is_whole = indices.ndim == data.ndim
    domain = indices.shape if is_whole else replaced(data.shape, [along], indices.shape)
    for at, extent in enumerate(domain):
        for tensor in (updates,) if at == along else (updates, data):
            diagnostic = (
                f"scatter_add: dimension {at} of {describe(tensor)} does not suit the indices "
                f"{describe(indices)}. Give it the extent {extent}"
            )
            (needs.at_least if is_whole else needs.equal)(tensor.shape[at], extent, diagnostic)

    def sent(*at: Expr) -> tuple[list[Expr], Expr]:
        index = indices(*at) if is_whole else indices(at[along])
        return replaced(at, [along], [from_either_end(index, data.shape[along])]), updates(*at)

    return needs.attached_to(scatter(data, domain, sent, reduction.sum, "T_scatter_add"))
