"""A layer's parameters: their shapes, and the scale and shift that end many layers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ...ir.dtypes import working_type
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast
from ...tensor.extents import Preconditions
from ...tensor.tensor import Tensor
from ..precision import rounded
from ..shapes import check_tensor, common_extent, describe, replaced, stage

Element = Callable[[Sequence[Any]], Expr]
"""A value, given indices into a tensor."""


def affine(
    owner: str,
    data: Tensor,
    axes: Sequence[int],
    value: Element,
    scale: Tensor | None,
    shift: Tensor | None,
    dtype: str,
    tag: str = "injective",
) -> Tensor:
    """A stage of `value * scale + shift`, whose parameters have the dimensions `axes` of `data`."""
    given, needs = [tensor for tensor in (scale, shift) if tensor is not None], Preconditions()
    for tensor in given:
        check_tensor(owner, tensor, rank=len(axes))
    listed = " and ".join(map(describe, given))
    extents = [
        common_extent(
            needs,
            owner,
            f"axis {axis} of {data.name}, with its gamma, beta or bias {listed},",
            [data.shape[axis], *(tensor.shape[position] for tensor in given)],
        )
        for position, axis in enumerate(axes)
    ]

    def body(*at: Expr) -> Expr:
        within = [at[axis] for axis in axes]
        scaled = value(at) if scale is None else value(at) * scale(*within)
        return cast(scaled if shift is None else scaled + shift(*within), dtype)

    return needs.attached_to(stage(replaced(data.shape, axes, extents), body, f"T_{owner}", tag))


def with_bias(owner: str, total: Tensor, bias: Tensor | None, axis: int, dtype: str) -> Tensor:
    """A sum of the working type, plus a bias along `axis`, rounded once to `dtype`."""
    if bias is None:
        return rounded(total, dtype)

    def value(at: Sequence[Any]) -> Expr:
        return cast(total(*at), working_type(dtype))

    return affine(f"{owner}_bias", total, [axis], value, None, bias, dtype, "broadcast")


def check_shape(needs: Preconditions, owner: str, tensor: Tensor, shape: Sequence[Any]) -> None:
    check_tensor(owner, tensor)
    diagnostic = (
        f"{owner}: {describe(tensor)} does not suit the other operands. Give it the shape "
        f"{list(shape)}"
    )
    needs.equal(tensor.ndim, len(shape), diagnostic)
    for found, wanted in zip(tensor.shape, shape, strict=True):
        needs.equal(found, wanted, diagnostic)


def chosen(owner: str, what: str, name: Any, choices: dict[str, Any]) -> Any:
    if not isinstance(name, str) or name not in choices:
        raise ArgumentError(f"{owner}: {what} is {name!r}. Use one of {', '.join(choices)}.")
    return choices[name]
