"""Reads at computed indices. A negative one counts from the end, and one out of range fails."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ...ir import dtypes
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast
from ...tensor.extents import Preconditions, known
from ...tensor.scalar import if_then_else
from ...tensor.tensor import Tensor
from ..operands import takes_arrays
from ..shapes import (
    check_indices,
    check_tensor,
    common_extent,
    describe,
    integer,
    replaced,
    several_axes,
    stage,
)
from ..transforms import flat_or_along


def from_either_end(index: Expr, extent: Expr) -> Expr:
    if not dtypes.is_signed(index.dtype):
        return index
    wide = cast(index, "int64")
    return if_then_else(index < 0, wide + extent, wide)


@takes_arrays
def take(a: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    """The elements at `indices`, along `axis` or else in row-major order. -1 is the last."""
    return gather(a, indices, axis, from_either_end)


def gather(
    a: Tensor, indices: Tensor, axis: int | None, place: Callable[[Expr, Expr], Expr]
) -> Tensor:
    """`take`, where an index stands for the position `place(index, extent)`."""
    a, first = flat_or_along("take", a, axis)
    check_indices("take", indices)
    end = first + indices.ndim
    shape = [*a.shape[:first], *indices.shape, *a.shape[first + 1 :]]

    def body(*at: Expr) -> Expr:
        return a(*at[:first], place(indices(*at[first:end]), a.shape[first]), *at[end:])

    return stage(shape, body, "T_take", "injective")


@takes_arrays
def take_along_axis(
    arr: Tensor, indices: Tensor, axis: int | None = -1, broadcast: bool = True
) -> Tensor:
    """For each of `indices`, the element of `arr` at its own place but for `axis`.

    The other dimensions broadcast, as in NumPy. Without `broadcast` the result has the shape of
    `indices`, which may be smaller than `arr`, as in torch's `gather`.
    """
    owner, needs = "take_along_axis", Preconditions()
    arr, along = flat_or_along(owner, arr, axis)
    check_indices(owner, indices, arr.ndim)
    shape = list(indices.shape)
    for at, extents in enumerate(zip(arr.shape, indices.shape, strict=True)):
        if at != along and broadcast:
            stretched = [n for n in extents if known(n) != 1] or extents
            shape[at] = common_extent(needs, owner, f"dimension {at}", stretched)
        elif at != along:
            cause = f"the indices {describe(indices)} exceed {describe(arr)} in dimension {at}"
            needs.at_least(*extents, f"{owner}: {cause}. Slice them")

    def within(tensor: Tensor, at: Sequence[Expr]) -> list[Expr | int]:
        return [0 if known(n) == 1 else i for i, n in zip(at, tensor.shape, strict=True)]

    def body(*at: Expr) -> Expr:
        place = from_either_end(indices(*within(indices, at)), arr.shape[along])
        return arr(*replaced(within(arr, at), [along], [place]))

    return needs.attached_to(stage(shape, body, "T_take_along_axis", "injective"))


def tuple_length(owner: str, indices: Tensor, most: int) -> int:
    """The last extent of `indices`, along which lie the coordinates of one place."""
    check_indices(owner, indices)
    length = known(indices.shape[-1]) if indices.ndim else None
    if length is None or length > most:
        raise ArgumentError(
            f"{owner}: the last dimension of {describe(indices)} must hold the coordinates of one "
            f"place. Give it a constant extent of at most {most}."
        )
    return length


def coordinates(indices: Tensor, at: Sequence[Expr], extents: Sequence[Expr]) -> list[Expr]:
    return [from_either_end(indices(*at, part), extent) for part, extent in enumerate(extents)]


@takes_arrays
def gather_nd(data: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    """The slice of `data` at each tuple of coordinates that lies along the last axis of `indices`.

    Both share their first `batch_dims` dimensions, which the tuples leave out.
    """
    check_tensor("gather_nd", data)
    check_indices("gather_nd", indices)
    batch, needs = integer("gather_nd", "batch_dims", batch_dims, least=0), Preconditions()
    if batch and batch >= min(data.ndim, indices.ndim):
        raise ArgumentError(
            f"gather_nd: batch_dims is {batch}, which leaves nothing of {describe(data)} or of "
            f"{describe(indices)}. Use fewer."
        )
    end, outer = batch + tuple_length("gather_nd", indices, data.ndim - batch), indices.ndim - 1
    for at in range(batch):
        common_extent(needs, "gather_nd", f"dimension {at}", [data.shape[at], indices.shape[at]])

    def body(*at: Expr) -> Expr:
        place = coordinates(indices, at[:outer], data.shape[batch:end])
        return data(*at[:batch], *place, *at[outer:])

    shape = [*indices.shape[:outer], *data.shape[end:]]
    return needs.attached_to(stage(shape, body, "T_gather_nd", "injective"))


@takes_arrays
def reverse_sequence(
    a: Tensor, seq_lengths: Tensor, seq_axis: int = 1, batch_axis: int = 0
) -> Tensor:
    """`a`, with the first `seq_lengths[b]` steps of each sequence `b` in reverse order."""
    owner, needs = "reverse_sequence", Preconditions()
    check_tensor(owner, a)
    check_indices(owner, seq_lengths, 1)
    time, batch = several_axes(owner, [seq_axis, batch_axis], a.ndim)
    common_extent(needs, owner, "the batch", [a.shape[batch], *seq_lengths.shape])

    def body(*at: Expr) -> Expr:
        length = cast(seq_lengths(at[batch]), "int64")
        step = if_then_else(at[time] < length, length - 1 - at[time], at[time])
        return a(*replaced(at, [time], [step]))

    return needs.attached_to(stage(a.shape, body, "T_reverse_sequence", "injective"))
