"""NumPy arrays in the place of tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from ..ir.errors import ArgumentTypeError
from ..tensor.broadcast import as_tensor
from ..tensor.tensor import Tensor

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


def takes_arrays(operator: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Makes a constant of each array that is given for a `Tensor` parameter, beside a tensor."""
    signature = inspect.signature(operator)
    names = {name for name, each in signature.parameters.items() if "Tensor" in each.annotation}

    @wraps(operator)
    def call(*args: _Parameters.args, **options: _Parameters.kwargs) -> _Result:
        try:
            bound = signature.bind(*args, **options)
        except TypeError as error:
            raise ArgumentTypeError(
                f"{operator.__name__}: {error}. It takes {', '.join(signature.parameters)}."
            ) from None
        given = {name: value for name, value in bound.arguments.items() if name in names}
        if any(map(_has_tensor, given.values())):
            bound.arguments.update({name: _converted(value, name) for name, value in given.items()})
        return operator(*bound.args, **bound.kwargs)

    return call


def _has_tensor(value: Any) -> bool:
    items = value if isinstance(value, tuple | list) else [value]
    return any(isinstance(item, Tensor) for item in items)


def _converted(value: Any, name: str) -> Any:
    if isinstance(value, tuple | list):
        return tuple(as_tensor(item, name) for item in value)
    return as_tensor(value, name)
