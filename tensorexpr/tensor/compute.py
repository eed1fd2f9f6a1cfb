"""Placeholders, and tensors defined element by element."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from ..ir import dtypes
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Expr, lift, mentions, tracing
from ..ir.memory import Packing
from ..ir.node import postorder
from .axis import IterVar, spatial_axis
from .reduction import Reduce
from .tags import resolve_tag
from .tensor import Operation, Tensor, as_shape, tensors_read


class PlaceholderOp(Operation):
    """An input."""

    def __init__(
        self, name: str, shape: tuple[Expr, ...], dtype: str, packing: Packing | None = None
    ) -> None:
        super().__init__(name, [(shape, dtype)])
        self.shape, self.dtype, self.packing = shape, dtype, packing


class ComputeOp(Operation):
    """Output `i` holds `body[i]` at each point of `axis`."""

    def __init__(
        self,
        name: str,
        axis: Sequence[IterVar],
        body: Sequence[Expr],
        tag: str = "",
        attrs: Mapping[str, Any] | None = None,
    ) -> None:
        self.axis = list(axis)
        self.body = list(body)
        self.shape = tuple(each.bounds[1] for each in axis if each.bounds)
        super().__init__(name, [(self.shape, value.dtype) for value in body], tag, attrs)

    @property
    def reduction(self) -> Reduce | None:
        return self.body[0] if isinstance(self.body[0], Reduce) else None

    @property
    def reduce_axis(self) -> list[IterVar]:
        return [] if self.reduction is None else list(self.reduction.axis)

    def _inputs(self) -> Iterable[Tensor]:
        return tensors_read(self.body)


def placeholder(shape: Any, dtype: Any = None, name: str = "placeholder") -> Tensor:
    """An input tensor, float32 unless `dtype` says otherwise."""
    element = "float32" if dtype is None else dtypes.canonical(dtype)
    return PlaceholderOp(name, as_shape(shape, name), element).output(0)


def compute(
    shape: Any,
    fcompute: Callable[..., Any],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, Any] | None = None,
    varargs_names: Sequence[str] | None = None,
) -> Any:
    """The tensor whose element at some indices is `fcompute` of them.

    If `fcompute` returns several values, the result is a tuple of tensors that share one stage.
    """
    extents = as_shape(shape, name)
    names = axis_names(fcompute, len(extents), varargs_names, name)
    axes = [spatial_axis(*pair) for pair in zip(names, extents, strict=False)]
    with tracing(axis.var for axis in axes):
        result = fcompute(*(axis.var for axis in axes))
    if hasattr(result, "as_operation"):  # a tensor intrinsic, called on slices
        op = result.as_operation(name, axes, extents)
    else:
        op = ComputeOp(name, axes, _checked_body(result, name), resolve_tag(tag), attrs)
    return op.outputs if op.num_outputs > 1 else op.output(0)


def axis_names(
    fcompute: Callable[..., Any], rank: int, varargs_names: Sequence[str] | None, name: str
) -> list[str]:
    if not callable(fcompute):
        raise ArgumentTypeError(f"stage {name}: its body is not a function. Write lambda i: ...")
    names: list[str] = []
    for parameter in inspect.signature(fcompute).parameters.values():
        if parameter.kind is parameter.VAR_POSITIONAL:
            rest = [f"i{n}" for n in range(rank - len(names))]
            if varargs_names is not None and len(varargs_names) != len(rest):
                raise ArgumentError(
                    f"stage {name}: {len(varargs_names)} varargs_names for {len(rest)} axes. "
                    "Give one for each."
                )
            names += varargs_names or rest
        elif parameter.default is parameter.empty and parameter.kind < parameter.KEYWORD_ONLY:
            names.append(parameter.name)
        else:
            raise ArgumentError(
                f"stage {name}: parameter {parameter} of its body is not a plain index. "
                "Remove it, and capture the value in a closure."
            )
    if len(names) > rank:
        raise ArgumentError(
            f"stage {name}: its body takes {len(names)} indices but its shape has {rank} "
            "dimensions. Give it one index for each dimension."
        )
    return names


def _checked_body(result: Any, name: str) -> list[Expr]:
    values = list(result) if isinstance(result, tuple | list) else [result]
    if not values or any(value is None for value in values):
        raise ArgumentTypeError(f"stage {name}: its body returns nothing. Return an expression.")
    for value in values:
        if isinstance(value, Tensor) and value.ndim:
            raise ArgumentError(
                f"stage {name}: its body returns the whole tensor {value.name}. "
                "Index each tensor that it reads, as in A[i]."
            )
    body = [lift(value) for value in values]
    for value in body:
        if value.dtype not in dtypes.ELEMENT_TYPES:
            raise ArgumentTypeError(
                f"stage {name}: {value} has no value to store. Give it a dtype."
            )
    inner = postorder(operand for value in body for operand in value.operands)
    if any(isinstance(node, Reduce) for node in inner):
        raise ArgumentError(
            f"stage {name}: a reduction must be the whole body of a compute. "
            "Give the reduction a stage of its own, and read that here."
        )
    reductions = [value for value in body if isinstance(value, Reduce)]
    if reductions:
        _check_reduction(reductions, len(body), name)
    return body


def _check_reduction(values: list[Reduce], count: int, name: str) -> None:
    first = values[0]
    if len(values) < count or any(
        v.replace(value_index=first.value_index) is not first for v in values
    ):
        raise ArgumentError(
            f"stage {name}: its values do not all come from one call of a reducer. "
            "Use one comm_reducer on a tuple, or separate stages."
        )
    for position, axis in enumerate(first.axis):
        later = [each.var for each in first.axis[position:]]
        if any(mentions(end, *later) for end in (first.starts[position], first.stops[position])):
            raise ArgumentError(
                f"stage {name}: the range of axis {axis.name} depends on an axis listed after it. "
                "List that axis first."
            )
        if any(mentions(value, axis.var) for value in first.start_values):
            raise ArgumentError(
                f"stage {name}: its start value depends on the reduce axis {axis.name}. "
                "Index it by the compute's own axes only."
            )
