"""Operators that move elements without changing them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from ..ir.arith.type_rules import promoted
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Expr, lift
from ..tensor.broadcast import broadcast_read
from ..tensor.extents import Preconditions, difference, known
from ..tensor.scalar import if_then_else
from ..tensor.tensor import Tensor, as_shape
from .operands import takes_arrays
from .shapes import (
    as_list,
    check_tensor,
    common_extent,
    delinearize,
    describe,
    integer,
    linearize,
    one_axis,
    product,
    replaced,
    several_axes,
    stage,
)
from .sizes import quotient


def broadcast_to(data: Tensor, shape: Any) -> Tensor:
    """`data` repeated along new leading dimensions, and along those of constant extent 1."""
    check_tensor("broadcast_to", data)
    extents = as_shape(shape, "broadcast_to")
    diagnostic = (
        f"broadcast_to: {describe(data)} cannot be broadcast to {list(extents)}. "
        "Each of its extents must be the constant 1, or equal the one that it meets from the right"
    )
    needs = Preconditions()
    needs.at_least(len(extents), data.ndim, diagnostic)
    for old, new in zip(reversed(data.shape), reversed(extents), strict=False):
        if known(old) != 1:
            needs.equal(old, new, diagnostic)
    return needs.attached_to(
        stage(extents, lambda *at: broadcast_read(data, at), "T_broadcast_to", "broadcast")
    )


def transpose(a: Tensor, axes: Any = None) -> Tensor:
    """Dimension `i` of the result is dimension `axes[i]` of `a`. By default they are reversed."""
    check_tensor("transpose", a)
    order = several_axes("transpose", range(a.ndim)[::-1] if axes is None else axes, a.ndim)
    if len(order) != a.ndim:
        raise ArgumentError(f"transpose: axes {axes} leave out some of {describe(a)}. List all.")
    shape = [a.shape[axis] for axis in order]
    return stage(shape, lambda *at: a(*replaced(at, order, at)), "T_transpose", "injective")


def flip(a: Tensor, axis: Any = 0) -> Tensor:
    """`a` in reverse order along one axis, several, or all for None."""
    check_tensor("flip", a)
    axes = several_axes("flip", axis, a.ndim)

    def body(*at: Expr) -> Expr:
        return a(*replaced(at, axes, (a.shape[each] - 1 - at[each] for each in axes)))

    return stage(a.shape, body, "T_flip", "injective")


def reshape(a: Tensor, newshape: Any) -> Tensor:
    """The same elements in row-major order. One extent may be -1, for whatever remains."""
    check_tensor("reshape", a)
    shape = _complete_shape(a, as_list(newshape))
    needs = Preconditions()
    needs.equal(
        product(a.shape),
        product(shape),
        f"reshape: {describe(a)} has {product(a.shape)} elements, but {list(shape)} has "
        f"{product(shape)}. Make them equal",
    )

    def body(*at: Expr) -> Expr:
        if 0 in map(known, (*shape, *a.shape)):
            return a(*[0] * a.ndim)
        indices: list[Expr] = []
        for (old, new), (old_end, new_end) in pairwise(_common_cuts(a.shape, shape)):
            position = linearize(at[new:new_end], shape[new:new_end])
            indices += delinearize(position, a.shape[old:old_end])
        return a(*indices)

    return needs.attached_to(stage(shape, body, "T_reshape", "injective"))


def _complete_shape(a: Tensor, given: list[Any]) -> tuple[Expr, ...]:
    free = [at for at, n in enumerate(given) if hasattr(n, "__index__") and int(n) == -1]
    rest = as_shape([n for at, n in enumerate(given) if at not in free], "reshape")
    if not free:
        return rest
    if len(free) > 1 or 0 in map(known, rest):
        raise ArgumentError(f"reshape: the -1 in {given} could be anything. Give that extent.")
    factors, divisors = list(a.shape), []
    for extent in rest:
        if matches := [at for at, factor in enumerate(factors) if difference(factor, extent) == 0]:
            del factors[matches[0]]
        else:
            divisors.append(extent)
    left = quotient(product(factors), product(divisors))
    return as_shape(replaced(given, free, [left]), "reshape")


def _common_cuts(old: Sequence[Expr], new: Sequence[Expr]) -> list[tuple[int, int]]:
    """Where both shapes have had equally many elements. Indices mix only between such cuts."""
    cuts = [(0, 0)]
    for i in range(1, len(old)):
        for j in range(cuts[-1][1] + 1, len(new)):
            if difference(product(old[:i]), product(new[:j])) == 0:
                cuts.append((i, j))
                break
    return [*cuts, (len(old), len(new))]


def expand_dims(a: Tensor, axis: int, num_newaxis: int = 1) -> Tensor:
    """`a` with new dimensions of extent 1 at `axis`."""
    check_tensor("expand_dims", a)
    first = one_axis("expand_dims", axis, a.ndim + 1)
    count = integer("expand_dims", "num_newaxis", num_newaxis, least=0)
    shape = [*a.shape[:first], *[1] * count, *a.shape[first:]]
    return stage(
        shape, lambda *at: a(*at[:first], *at[first + count :]), "T_expand_dims", "broadcast"
    )


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    """`a` without the given dimensions of extent 1, or without all whose extent is a constant 1."""
    check_tensor("squeeze", a)
    ones = [at for at, extent in enumerate(a.shape) if known(extent) == 1]
    dropped = ones if axis is None else several_axes("squeeze", axis, a.ndim)
    needs = Preconditions()
    for at in dropped:
        diagnostic = (
            f"squeeze: axis {at} of {describe(a)} does not have extent 1. Leave it out of axis"
        )
        needs.equal(a.shape[at], 1, diagnostic)
    kept = [at for at in range(a.ndim) if at not in dropped]
    shape = [a.shape[at] for at in kept]
    return needs.attached_to(
        stage(shape, lambda *at: a(*replaced([0] * a.ndim, kept, at)), "T_squeeze", "injective")
    )


@takes_arrays
def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    """The tensors one after another along `axis`, in their common dtype."""
    if not isinstance(a_tuple, tuple | list) or not a_tuple:
        raise ArgumentTypeError(f"concatenate was given {a_tuple!r}. Pass a list of tensors.")
    for tensor in a_tuple:
        check_tensor("concatenate", tensor, getattr(a_tuple[0], "ndim", None))
    along = one_axis("concatenate", axis, a_tuple[0].ndim)
    starts = list(accumulate((tensor.shape[along] for tensor in a_tuple), initial=lift(0)))
    needs = Preconditions()
    shape = [
        starts[-1]
        if at == along
        else common_extent(needs, "concatenate", f"dimension {at}", extents)
        for at, extents in enumerate(zip(*(tensor.shape for tensor in a_tuple), strict=True))
    ]

    def body(*at: Expr) -> Expr:
        parts = zip(a_tuple, starts, strict=False)
        reads = promoted(*(t(*replaced(at, [along], [at[along] - start])) for t, start in parts))
        result: Expr = reads.pop()
        for read, end in reversed(list(zip(reads, starts[1:], strict=False))):
            result = if_then_else(at[along] < end, read, result)
        return result

    return needs.attached_to(stage(shape, body, "T_concat", "injective"))


def flat_or_along(owner: str, a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    """`a` and the position of `axis`. For None, that is the one axis of `a` in row-major order."""
    check_tensor(owner, a)
    if axis is None:
        return a if a.ndim == 1 else reshape(a, -1), 0
    return a, one_axis(owner, axis, a.ndim)
