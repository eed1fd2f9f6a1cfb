"""Writes at computed indices. One out of range fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir import dtypes
from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.expr import Expr, cast, is_operand, lift
from ...tensor import reduction as reducers
from ...tensor.extents import Preconditions
from ...tensor.scatter import scatter as scattered
from ...tensor.tensor import Tensor
from ..elementwise import apply, full
from ..operands import takes_arrays
from ..precision import rounded
from ..reductions import multiplication
from ..shapes import check_indices, check_tensor, common_extent, describe, one_axis, replaced
from .gathers import coordinates, from_either_end, tuple_length

_REDUCERS = {
    "none": None,
    "add": reducers.sum,
    "mul": multiplication,
    "max": reducers.max,
    "min": reducers.min,
}


def _combined(
    owner: str,
    data: Tensor,
    updates: Tensor,
    domain: Sequence[Expr],
    place: Callable[[Sequence[Expr]], Sequence[Expr]],
    reduction: str,
) -> Tensor:
    """`data`, after each of `updates` within `domain` has gone to its `place`."""

    def sent(base: Tensor, value: Callable[..., Any], how: str, name: str) -> Tensor:
        return scattered(base, domain, lambda *at: (place(at), value(*at)), _REDUCERS[how], name)

    if reduction in _REDUCERS:
        return sent(data, updates, reduction, f"T_{owner}")
    if reduction != "mean" or data.dtype == dtypes.BOOL:
        raise ArgumentError(
            f"{owner}: there is no reduction {reduction!r} of {data.dtype}. "
            f"Use one of {', '.join(_REDUCERS)}, or mean for numbers."
        )
    counts = sent(full(data.shape, "int64", 1), lambda *_: 1, "add", f"T_{owner}_count")
    if dtypes.is_float(data.dtype):
        total = sent(rounded(data, "float64"), updates, "add", f"T_{owner}_sum")
        return apply("mean", lambda t, n: cast(t / n, data.dtype), total, counts)
    wide = "int64" if dtypes.is_signed(data.dtype) else "uint64"

    def total_of(part: Callable[[Expr, Expr], Expr], name: str) -> Tensor:
        def of(value: Expr, count: Expr) -> Expr:
            return part(cast(value, wide), cast(count, wide))

        base = apply(name, of, data, counts)
        return sent(base, lambda *at: of(updates(*at), counts(*place(at))), "add", f"T_{name}_sum")

    # The terms are divided first, since their own sum could wrap.
    parts = total_of(lambda x, n: x // n, "quotient"), total_of(lambda x, n: x % n, "remainder")
    return apply("mean", lambda q, r, n: cast(q + r // cast(n, wide), data.dtype), *parts, counts)


@takes_arrays
def scatter(
    data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: str = "none"
) -> Tensor:
    """`data`, with each of `updates` put where its index says along `axis`. -1 is the last.

    `indices` has the rank of `data`, as in torch's `scatter`. Or it is a vector with an index for
    each slice of `updates`, as in `index_copy`. What meets in one place, `data` included, is
    combined by "add", "mul", "max", "min" or "mean". With "none", the last one stays.
    """
    return _along_axis("scatter", data, indices, updates, axis, reduction)


@takes_arrays
def scatter_add(data: Tensor, indices: Tensor, updates: Tensor, axis: int = 0) -> Tensor:
    """`scatter` with the reduction "add"."""
    return _along_axis("scatter_add", data, indices, updates, axis, "add")


def _along_axis(
    owner: str, data: Tensor, indices: Tensor, updates: Tensor, axis: int, reduction: str
) -> Tensor:
    check_tensor(owner, data)
    check_tensor(owner, updates, data.ndim)
    check_indices(owner, indices)
    along, needs = one_axis(owner, axis, data.ndim), Preconditions()
    if indices.ndim not in (1, data.ndim):
        raise ArgumentError(
            f"{owner}: the indices {describe(indices)} do not suit {describe(data)}. Give them "
            "its rank, or rank 1."
        )
    is_whole = indices.ndim == data.ndim
    domain = indices.shape if is_whole else replaced(data.shape, [along], indices.shape)
    for at, extent in enumerate(domain):
        for tensor in (updates,) if at == along else (updates, data):
            diagnostic = (
                f"{owner}: dimension {at} of {describe(tensor)} does not suit the indices "
                f"{describe(indices)}. Give it the extent {extent}"
            )
            (needs.at_least if is_whole else needs.equal)(tensor.shape[at], extent, diagnostic)

    def place(at: Sequence[Expr]) -> list[Expr]:
        index = indices(*at) if is_whole else indices(at[along])
        return replaced(at, [along], [from_either_end(index, data.shape[along])])

    return needs.attached_to(_combined(owner, data, updates, domain, place, reduction))


@takes_arrays
def scatter_nd(data: Tensor, indices: Tensor, updates: Tensor, reduction: str = "none") -> Tensor:
    """`data`, with `updates` put where `gather_nd` would read them, combined as in `scatter`."""
    check_tensor("scatter_nd", data)
    length, needs = tuple_length("scatter_nd", indices, data.ndim), Preconditions()
    outer = indices.ndim - 1
    domain = [*indices.shape[:outer], *data.shape[length:]]
    check_tensor("scatter_nd", updates, len(domain))
    for given, extent in zip(updates.shape, domain, strict=True):
        cause = f"the updates {describe(updates)} do not suit the indices {describe(indices)}"
        needs.equal(given, extent, f"scatter_nd: {cause}. Give them the shape {domain}")

    def place(at: Sequence[Expr]) -> list[Expr]:
        return [*coordinates(indices, at[:outer], data.shape[:length]), *at[outer:]]

    return needs.attached_to(_combined("scatter_nd", data, updates, domain, place, reduction))


@takes_arrays
def update_slice(
    data: Tensor, update: Tensor, start: Tensor | Expr | int, axis: int = 0, wrap: bool = False
) -> Tensor:
    """`data`, with `update` in the place of its slices from `start` on along `axis`.

    `start` is one integer, or a vector with one for each position in the first dimension. With
    `wrap`, what would pass the end goes on at the beginning.
    """
    owner, needs = "update_slice", Preconditions()
    check_tensor(owner, data)
    check_tensor(owner, update, data.ndim)
    along = one_axis(owner, axis, data.ndim)
    is_batched = isinstance(start, Tensor) and start.ndim > 0
    if isinstance(start, Tensor) and is_batched and along:
        check_indices(owner, start, 1)
        common_extent(needs, owner, "the batch", [data.shape[0], *start.shape])
    elif not (is_operand(start) and dtypes.is_integer(lift(start).dtype)):
        raise ArgumentTypeError(
            f"{owner}: start is {start!r}. Use an integer, or past axis 0 a vector of them."
        )
    for at, extents in enumerate(zip(data.shape, update.shape, strict=True)):
        if at == along:
            cause = f"{describe(update)} is longer than {describe(data)} along axis {at}"
            needs.at_least(*extents, f"{owner}: {cause}. Make room for it")
        else:
            common_extent(needs, owner, f"dimension {at}", extents)

    def place(at: Sequence[Expr]) -> list[Expr]:
        first = start(at[0]) if isinstance(start, Tensor) and is_batched else start
        position = cast(first, "int64") + at[along]
        return replaced(at, [along], [position % data.shape[along] if wrap else position])

    return needs.attached_to(_combined(owner, data, update, update.shape, place, "none"))


@takes_arrays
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
    return needs.attached_to(scattered(zeros, x.shape, sent, reducers.sum, f"{x.name}_bincount"))
