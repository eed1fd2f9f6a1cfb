"""Cutting tensors into pieces, and putting pieces together."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from ...ir.errors import ArgumentError, ArgumentTypeError
from ...ir.expr import Expr
from ...tensor.extents import Preconditions, known
from ...tensor.tensor import Tensor, as_shape
from ..operands import takes_arrays
from ..shapes import (
    as_list,
    check_tensor,
    describe,
    integer,
    one_axis,
    replaced,
    several_axes,
    stage,
)
from ..transforms import concatenate, expand_dims


def strided_slice(a: Tensor, begin: Any, end: Any, strides: Any = None, axes: Any = None) -> Tensor:
    """`a[begin:end:strides]` along each of `axes`, which are by default the first ones."""
    check_tensor("strided_slice", a)
    starts, stops = as_list(begin), as_list(end)
    steps = [1] * len(starts) if strides is None else as_list(strides)
    along = several_axes("strided_slice", range(len(starts)) if axes is None else axes, a.ndim)
    if not len(starts) == len(stops) == len(steps) == len(along):
        raise ArgumentError(
            "strided_slice: begin, end, strides and axes differ in length. Make them equal."
        )
    key = replaced([slice(None)] * a.ndim, along, map(slice, starts, stops, steps))
    result: Tensor = a[(*key, ...)]
    return result


def split(
    ary: Tensor, indices_or_sections: Any = None, axis: int = 0, sizes: Any = None
) -> list[Tensor]:
    """That many equal pieces along `axis`, or those between a list of cuts, as in NumPy.

    Or pieces of the given `sizes`, as in torch.
    """
    check_tensor("split", ary)
    along, needs = one_axis("split", axis, ary.ndim), Preconditions()
    if (indices_or_sections is None) == (sizes is None):
        raise ArgumentTypeError("split needs indices_or_sections, or else sizes. Give one of them.")
    if sizes is None:
        cuts = as_list(indices_or_sections)
        if not cuts or cuts[0] is not indices_or_sections:
            return [strided_slice(ary, [a], [b], axes=along) for a, b in pairwise([0, *cuts, None])]
        count = integer("split", "the number of pieces", indices_or_sections, least=1)
        sizes = [ary.shape[along] // count] * count
    extents = [as_shape([size], "split")[0] for size in as_list(sizes)]
    *starts, total = accumulate(extents, initial=0)
    cause = f"pieces of {extents} do not make up axis {along} of {describe(ary)}"
    needs.equal(total, ary.shape[along], f"split: {cause}. Give sizes that add up to it")

    def piece(start: Any, extent: Expr) -> Tensor:
        def body(*at: Expr) -> Expr:
            return ary(*replaced(at, [along], [at[along] + start]))

        return stage(replaced(ary.shape, [along], [extent]), body, "T_split", "injective")

    return [needs.attached_to(piece(*pair)) for pair in zip(starts, extents, strict=True)]


@takes_arrays
def stack(arrays: Sequence[Tensor], axis: int = 0) -> Tensor:
    """Tensors of one shape side by side along a new `axis`, in their common dtype."""
    if not isinstance(arrays, tuple | list) or not arrays:
        raise ArgumentTypeError(f"stack was given {arrays!r}. Pass a list of tensors.")
    for tensor in arrays:
        check_tensor("stack", tensor, getattr(arrays[0], "ndim", None))
    along = one_axis("stack", axis, arrays[0].ndim + 1)
    return concatenate([expand_dims(tensor, along) for tensor in arrays], along)


def tile(a: Tensor, reps: Any) -> Tensor:
    """`a`, repeated whole so many times along each of the last dimensions, or along new ones."""
    check_tensor("tile", a)
    counts = as_shape(as_list(reps), "tile")
    rank = max(a.ndim, len(counts))
    extents, times = ([1] * (rank - len(each)) + list(each) for each in (a.shape, counts))

    def body(*at: Expr) -> Expr:
        parts = zip(at, extents, times, strict=True)
        places = [i if known(count) == 1 or known(n) == 0 else i % n for i, n, count in parts]
        return a(*places[rank - a.ndim :])

    shape = [n * count for n, count in zip(extents, times, strict=True)]
    return stage(shape, body, "T_tile", "injective")


def _block(owner: str, data: Tensor, block_size: int, mode: str) -> int:
    check_tensor(owner, data, 4)
    if mode not in ("DCR", "CRD"):
        raise ArgumentError(f'{owner}: there is no mode {mode!r}. Use "DCR" or "CRD".')
    return integer(owner, "block_size", block_size, least=1)


def _divided(owner: str, data: Tensor, axis: int, by: int, needs: Preconditions) -> Expr:
    diagnostic = f"{owner}: axis {axis} of {describe(data)} is no multiple of {by}. Pad it"
    needs.equal(data.shape[axis] % by, 0, diagnostic)
    return data.shape[axis] // by


def depth_to_space(data: Tensor, block_size: int, mode: str = "DCR") -> Tensor:
    """NCHW images in which channels have become the pixels of square blocks.

    The place in a block is the major part of a channel's number for "DCR", and the minor part for
    "CRD", which is torch's `pixel_shuffle`.
    """
    side, needs = _block("depth_to_space", data, block_size, mode), Preconditions()
    depth = _divided("depth_to_space", data, 1, side * side, needs)

    def body(n: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
        place = y % side * side + x % side
        channel = place * depth + c if mode == "DCR" else c * (side * side) + place
        return data(n, channel, y // side, x // side)

    shape = [data.shape[0], depth, data.shape[2] * side, data.shape[3] * side]
    return needs.attached_to(stage(shape, body, "T_depth_to_space", "injective"))


def space_to_depth(data: Tensor, block_size: int, mode: str = "DCR") -> Tensor:
    """The inverse of `depth_to_space`."""
    side, needs = _block("space_to_depth", data, block_size, mode), Preconditions()
    height, width = (_divided("space_to_depth", data, axis, side, needs) for axis in (2, 3))
    depth, area = data.shape[1], side * side

    def body(n: Expr, c: Expr, y: Expr, x: Expr) -> Expr:
        place, channel = (c // depth, c % depth) if mode == "DCR" else (c % area, c // area)
        return data(n, channel, y * side + place // side, x * side + place % side)

    shape = [data.shape[0], depth * area, height, width]
    return needs.attached_to(stage(shape, body, "T_space_to_depth", "injective"))
