"""Arithmetic on whole tensors, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.errors import ArgumentError
from ..ir.expr import Const, Expr, binary
from .compute import compute
from .tensor import Tensor

_STAGE_NAMES = {"+": "T_add", "-": "T_subtract", "*": "T_multiply", "/": "T_divide"}


def _is_one(extent: Expr) -> bool:
    return isinstance(extent, Const) and extent.value == 1


def broadcast_shape(tensors: Sequence[Tensor]) -> tuple[Expr, ...]:
    """The common shape. A symbolic extent is never stretched; the kernel tests that it suffices."""
    shape = []
    for position in range(-max(tensor.ndim for tensor in tensors), 0):
        extents = [tensor.shape[position] for tensor in tensors if tensor.ndim >= -position]
        stretched = [extent for extent in extents if not _is_one(extent)] or extents
        fixed = [extent for extent in stretched if isinstance(extent, Const)]
        if len({extent.value for extent in fixed}) > 1:
            listed = " and ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors)
            raise ArgumentError(
                f"{listed} cannot be broadcast: they differ in dimension {position}. "
                "Make the extents equal, or one of them 1."
            )
        shape.append(fixed[0] if fixed else stretched[0])
    return tuple(shape)


def broadcast_read(tensor: Tensor, indices: Sequence[Expr]) -> Expr:
    """The element of `tensor` that broadcasts to `indices`."""
    own = zip(indices[len(indices) - tensor.ndim :], tensor.shape, strict=True)
    return tensor(*(0 if _is_one(extent) else position for position, extent in own))


def elementwise(function: Callable[..., Any], operands: Sequence[Any], name: str) -> Tensor:
    """A stage that applies `function` to broadcast tensors and scalars."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    shape = broadcast_shape(tensors)

    def body(*indices: Expr) -> Any:
        return function(
            *(broadcast_read(o, indices) if isinstance(o, Tensor) else o for o in operands)
        )

    names = [f"ax{position}" for position in range(len(shape))]
    result: Tensor = compute(shape, body, name, varargs_names=names)
    result.op.tag = result.op.tag or ("broadcast" if len(tensors) > 1 else "elemwise")
    return result


def combine(op: str, left: Any, right: Any) -> Tensor | Expr:
    """`left op right`. Without a tensor of rank 1 or more, that is a scalar expression."""
    if not any(isinstance(side, Tensor) and side.ndim for side in (left, right)):
        return binary(op, left, right)
    return elementwise(lambda a, b: binary(op, a, b), (left, right), _STAGE_NAMES[op])


def map_elements(function: Callable[[Expr], Expr], tensor: Tensor, name: str) -> Tensor | Expr:
    return elementwise(function, [tensor], name) if tensor.ndim else function(tensor())
