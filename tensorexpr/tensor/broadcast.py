"""Arithmetic on whole tensors, with NumPy's broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from ..ir.expr import Expr, binary
from .compute import compute
from .extents import Preconditions, known
from .tensor import Tensor

_STAGE_NAMES = {
    "+": "T_add",
    "-": "T_subtract",
    "*": "T_multiply",
    "/": "T_divide",
    "**": "T_power",
}


def _broadcast_shape(tensors: Sequence[Tensor], needs: Preconditions) -> list[Expr]:
    """The common shape. Only a constant 1 is stretched."""
    listed = " and ".join(f"{tensor.name} {list(tensor.shape)}" for tensor in tensors)
    shape = []
    for position in range(-max(tensor.ndim for tensor in tensors), 0):
        extents = [tensor.shape[position] for tensor in tensors if tensor.ndim >= -position]
        refusal = (
            f"{listed} cannot be broadcast: they differ in dimension {position}. "
            "Make the extents equal, or declare one of them as 1"
        )
        shape.append(needs.common_extent([n for n in extents if known(n) != 1] or extents, refusal))
    return shape


def broadcast_read(tensor: Tensor, indices: Sequence[Expr]) -> Expr:
    """The element of `tensor` that broadcasts to `indices`."""
    own = zip(indices[len(indices) - tensor.ndim :], tensor.shape, strict=True)
    return tensor(*(0 if known(extent) == 1 else position for position, extent in own))


def elementwise(function: Callable[..., Any], operands: Sequence[Any], name: str) -> Tensor:
    """A stage that applies `function` to broadcast tensors and scalars."""
    tensors = [operand for operand in operands if isinstance(operand, Tensor)]
    needs = Preconditions()
    shape = _broadcast_shape(tensors, needs)

    def body(*indices: Expr) -> Any:
        return function(
            *(broadcast_read(o, indices) if isinstance(o, Tensor) else o for o in operands)
        )

    names = [f"ax{position}" for position in range(len(shape))]
    result: Tensor = compute(shape, body, name, varargs_names=names)
    result.op.tag = result.op.tag or ("broadcast" if len(tensors) > 1 else "elemwise")
    return needs.attached_to(result)


def combine(op: str, left: Any, right: Any) -> Tensor | Expr:
    """`left op right`. Without a tensor of rank 1 or more, that is a scalar expression."""
    if not any(isinstance(side, Tensor) and side.ndim for side in (left, right)):
        return binary(op, left, right)
    return elementwise(lambda a, b: binary(op, a, b), (left, right), _STAGE_NAMES[op])


def map_elements(function: Callable[[Expr], Expr], tensor: Tensor, name: str) -> Tensor | Expr:
    return elementwise(function, [tensor], name) if tensor.ndim else function(tensor())
