"""Tensors that are defined by their own elements."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import is_operand, lift, tracing
from .axis import spatial_axis
from .compute import ComputeOp, checked_values, every_axis_name, lifted, placeholder
from .tags import resolve_tag
from .tensor import Tensor, as_shape


def recurrence(
    shape: Any,
    fcompute: Callable[..., Any],
    dtype: Any = None,
    name: str = "recurrence",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
) -> Any:
    """The tensor `T` whose element at some indices is `fcompute(T, *indices)`, as a `dtype`.

    A list of dtypes gives a tuple of tensors, which `fcompute` takes and defines together.
    Without `dtype` it is float32, or float64 if the body reads that.
    """
    if shape is None or not as_shape(shape, name) or not callable(fcompute):
        raise ArgumentTypeError(
            f"recurrence {name} needs a shape and a function, as in (n,), lambda T, i: ..."
        )
    extents, is_tuple = as_shape(shape, name), isinstance(dtype, tuple | list)
    states = _states(name, extents, dtype if is_tuple else [dtype])
    body = partial(fcompute, tuple(states) if is_tuple else states[0])
    names = every_axis_name(_with_signature(body, name), len(extents), name)
    axes = [spatial_axis(*pair) for pair in zip(names, extents, strict=True)]
    with tracing(axis.var for axis in axes):
        result = body(*(axis.var for axis in axes))
    if dtype is None and is_operand(result) and lift(result).dtype == "float64":
        return recurrence(shape, fcompute, "float64", name, tag, attrs)
    values = lifted(name, axes, checked_values(result, name, states), keeps_whole=False)
    op = ComputeOp(name, axes, values, resolve_tag(tag), attrs, states)
    return op.outputs if is_tuple else op.output(0)


def _states(name: str, shape: Any, types: Sequence[Any]) -> list[Tensor]:
    if not types:
        raise ArgumentError(f"recurrence {name}: its list of dtypes is empty. Give at least one.")
    return [
        placeholder(shape, each, f"{name}.v{at}" if types[1:] else name)
        for at, each in enumerate(types)
    ]


def _with_signature(body: partial[Any], name: str) -> partial[Any]:
    try:
        inspect.signature(body)
    except ValueError:
        raise ArgumentError(
            f"recurrence {name}: its body has no parameter for the tensor. Write lambda T, i: ..."
        ) from None
    return body
