"""Placeholders for a graph's inputs, and variables for their named dimensions."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from typing import Any

from ..ir.errors import ArgumentError, ArgumentTypeError, ModelError, UnknownNameError
from ..ir.expr import Var
from ..tensor.compute import placeholder
from ..tensor.scalar import size_var
from ..tensor.tensor import Tensor
from .package import onnx
from .values import Coded, storage_type, type_name, typed


def fed_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Older exporters list the weights among the inputs too."""
    weights = {each.name for each in graph.initializer}
    weights |= {each.values.name for each in graph.sparse_initializer}
    return [each for each in graph.input if each.name not in weights]


def typed_placeholder(shape: Any, element: str, name: str) -> Tensor | Coded:
    return typed(placeholder(shape, storage_type(element), name), element)


def declared_inputs(
    graph: onnx.GraphProto, sizes: Mapping[str, int] | None
) -> tuple[dict[str, Tensor | Coded], dict[str, Var]]:
    """The placeholders, and the variables for the dimensions that `sizes` leaves open."""
    infos = fed_inputs(graph)
    shapes = [_declared_shape(info) for info in infos]
    names = list(dict.fromkeys(n for shape in shapes for n in shape if isinstance(n, str)))
    fixed = _checked_sizes({} if sizes is None else sizes, names)
    variables: dict[str, Var] = {name: size_var(name) for name in names if name not in fixed}
    extents: dict[Any, Any] = {**fixed, **variables}
    inputs = {}
    for info, shape in zip(infos, shapes, strict=True):
        try:
            element = type_name(info.type.tensor_type.elem_type)
        except ModelError as error:
            raise ModelError(f"input {info.name!r}: {error}") from None
        inputs[info.name] = typed_placeholder(
            [extents.get(n, n) for n in shape], element, info.name
        )
    return inputs, variables


def _declared_shape(info: onnx.ValueInfoProto) -> list[int | str]:
    """A dimension with neither a size nor a name is named after its place, as in "x.0"."""
    if not info.type.HasField("tensor_type"):
        raise ModelError(
            f"input {info.name!r} is not a tensor. Export the model with an input for each of its "
            "tensors, or run it through tensorexpr.onnx.backend."
        )
    if not info.type.tensor_type.HasField("shape"):
        raise ModelError(
            f"input {info.name!r} has no declared rank. Export the model with a shape for it."
        )
    return [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else (dim.dim_param if dim.dim_param not in ("", "?") else f"{info.name}.{at}")
        for at, dim in enumerate(info.type.tensor_type.shape.dim)
    ]


def _checked_sizes(sizes: Mapping[str, int], names: list[str]) -> dict[str, int]:
    if not isinstance(sizes, Mapping):
        raise ArgumentTypeError(f"sizes is {sizes!r}. Pass a dict, as in sizes={{'batch': 1}}.")
    for name, size in sizes.items():
        if name not in names:
            choice = f"Choose from {', '.join(map(repr, names))}" if names else "It has none"
            raise UnknownNameError(f"the model has no dimension named {name!r}. {choice}.")
        if not isinstance(size, numbers.Integral) or size < 0:
            raise ArgumentError(f"the size of {name!r} is {size!r}. Use an integer, 0 or more.")
    return {name: int(size) for name, size in sizes.items()}
