"""Other definitions of a tensor, for its derivative.

A formula that is made for accuracy may have kinks and cases that its function lacks, and at a real
kink torch may take another slope than `min` and `max` give.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..ir.expr import constant
from .compute import compute
from .tensor import Tensor


def differentiated_as(tensor: Tensor, define: Callable[..., Tensor], *arguments: Any) -> Tensor:
    """`tensor`, with the derivative of `define(*arguments)`, which is not called until needed.

    `define` is pickled with the tensor, and must find all the tensors that it reads in `arguments`.
    """
    tensor.op.surrogate = define, *arguments
    return tensor


def without_gradient(tensor: Tensor) -> Tensor:
    """For a shift or the like, on whose value no result depends."""
    return differentiated_as(tensor, _zeros, tensor.shape, tensor.dtype)


def _zeros(shape: Any, dtype: str) -> Tensor:
    zeros: Tensor = compute(shape, lambda *_: constant(0, dtype), "zeros")
    return zeros
