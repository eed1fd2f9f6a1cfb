"""Tensors as operators of torch. Only the modules of this package import `torch`, on use."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .operator import Operator


def to_torch(
    outputs: Any,
    inputs: Any,
    schedule: Any = None,
    sizes: Mapping[Any, int] | None = None,
    *,
    name: str = "kernel",
    **options: Any,
) -> Operator:
    """A differentiable torch operator that takes `inputs` and returns `outputs`.

    Each is one tensor, a list or a dict. An input is a placeholder, or a variable for a number.
    `schedule` is that of the outputs, or a function that makes one for any list of tensors, the
    gradients too. By default it is `auto_schedule`, for `sizes` or else those of the first call.
    `options` are those of `build`.
    """
    from .operator import Operator
    from .program import Program, Settings

    return Operator(Program.given(outputs, inputs, Settings(name, schedule, sizes, options)))
