"""Running totals along an axis, or else in row-major order.

With `exclusive` each leaves out its own element, and with `reverse` they run from the end.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from ..ir import dtypes
from ..ir.expr import Expr, cast
from ..ir.limits import LONGEST_SERIAL_SUM
from ..tensor.extents import known
from ..tensor.recurrence import recurrence
from ..tensor.scalar import if_then_else
from ..tensor.tensor import Tensor
from .exponentials import log_add_exp
from .precision import real_type, rounded, total_type
from .shapes import replaced
from .transforms import flat_or_along

_STEPS: dict[str, tuple[Callable[[Expr, Expr], Expr], float]] = {
    "cumsum": (operator.add, 0),
    "cumprod": (operator.mul, 1),
    "logcumsumexp": (log_add_exp, -math.inf),
}
"""How each one takes in a term, and its total of no terms."""


def cumsum(
    data: Tensor,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running sums, in the `dtype` of `sum`."""
    data, along = flat_or_along("cumsum", data, axis)
    return _running("cumsum", data, along, total_type(data, dtype), exclusive, reverse)


def cumprod(
    data: Tensor,
    axis: int | None = None,
    dtype: Any = None,
    exclusive: bool = False,
    reverse: bool = False,
) -> Tensor:
    """The running products, in the `dtype` of `prod`."""
    data, along = flat_or_along("cumprod", data, axis)
    return _running("cumprod", data, along, total_type(data, dtype), exclusive, reverse)


def logcumsumexp(
    data: Tensor, axis: int | None = None, exclusive: bool = False, reverse: bool = False
) -> Tensor:
    """log(cumsum(exp(data))), in which nothing overflows."""
    data, along = flat_or_along("logcumsumexp", data, axis)
    return _running("logcumsumexp", data, along, real_type(data.dtype), exclusive, reverse)


def _running(
    owner: str, data: Tensor, along: int, result: str, exclusive: bool, reverse: bool
) -> Tensor:
    (step, empty), length = _STEPS[owner], known(data.shape[along])
    # A logarithm grows so slowly that even a short run of float32 steps would lose its terms.
    is_long = length is None or length > LONGEST_SERIAL_SUM or step is log_add_exp
    working = "float64" if dtypes.is_float(result) and is_long else dtypes.working_type(result)

    def body(total: Tensor, *at: Expr) -> Expr:
        before = replaced(at, [along], [at[along] + 1 if reverse else at[along] - 1])
        has_begun = at[along] < data.shape[along] - 1 if reverse else at[along] > 0
        term = cast(cast(data(*(before if exclusive else at)), result), working)
        first = cast(empty, working) if exclusive else term
        return if_then_else(has_begun, step(total(*before), term), first)

    return rounded(recurrence(data.shape, body, working, f"{data.name}_{owner}"), result)
