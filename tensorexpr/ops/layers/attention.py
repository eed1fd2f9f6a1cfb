"""Scaled dot-product attention."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from ...ir import dtypes
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, cast, constant, minimum
from ...tensor import math as scalar_math
from ...tensor import reduction
from ...tensor.axis import reduce_axis
from ...tensor.broadcast import broadcast_read
from ...tensor.extents import Preconditions, difference, known
from ...tensor.scalar import if_then_else
from ...tensor.surrogates import without_gradient
from ...tensor.tensor import Tensor, as_shape
from ..operands import takes_arrays
from ..precision import result_type
from ..shapes import check_float, check_tensor, common_extent, describe, stage


@takes_arrays
def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    is_causal: bool = False,
    scale: Any = None,
    past: Any = 0,
) -> Tensor:
    """`softmax(query @ key.T * scale + mask) @ value` over the last two dimensions, as in torch.

    A bool `mask` hides the keys where it is false. With `is_causal`, query i sees the keys up to
    `past + i`, and the others are never read. A query that sees no key gives zeros.
    """
    for tensor in query, key, value:
        check_float("attention", tensor)
        check_tensor("attention", tensor, rank=max(query.ndim, 2))
    dtype, needs = result_type("attention", None, query, key, value), Preconditions()
    wide, (*batch, queries, _) = dtypes.working_type(dtype), query.shape
    depth = common_extent(
        needs, "attention", "the depth of query and key", [query.shape[-1], key.shape[-1]]
    )
    keys = common_extent(
        needs, "attention", "the length of key and value", [key.shape[-2], value.shape[-2]]
    )
    key_at, value_at = (_shared(needs, query, tensor) for tensor in (key, value))
    factor = cast(scalar_math.rsqrt(cast(depth, wide)) if scale is None else scale, wide)
    (past,) = as_shape([past], "attention")
    ends_together = difference(keys, queries + past) == 0
    masked = _masking(needs, mask, [*batch, queries, keys])

    def product(*at: Expr) -> Any:
        *outer, i, j = at
        d = reduce_axis((0, depth), "d")
        return reduction.sum(
            cast(query(*outer, i, d), wide) * cast(key(*key_at(outer), j, d), wide), d
        )

    def over_keys(reducer: reduction.Reducer, i: Expr, term: Callable[[Any], Expr]) -> Any:
        seen = i + past + 1 if ends_together else minimum(i + past + 1, keys)
        j = reduce_axis((0, seen if is_causal else keys), "j")
        return reducer(term(j), j)

    def staged(name: str, last: Sequence[Expr], body: Callable[..., Any]) -> Tensor:
        return stage([*batch, queries, *last], body, f"T_attention_{name}", "attention")

    products = staged("products", [keys], product)
    scores = staged("scores", [keys], lambda *at: masked(products(*at) * factor, at))
    peak = staged(
        "peak", [], lambda *at: over_keys(reduction.max, at[-1], lambda j: scores(*at, j))
    )
    without_gradient(peak)
    floor = constant(dtypes.limits(wide)[0], wide)  # so that a row of -inf gives zeros, not NaN
    weights = staged(
        "weights",
        [keys],
        lambda *at: scalar_math.exp(scores(*at) - reduction.max(peak(*at[:-1]), floor)),
    )
    total = staged(
        "total", [], lambda *at: over_keys(reduction.sum, at[-1], lambda j: weights(*at, j))
    )
    share = staged(
        "share", [], lambda *at: if_then_else(total(*at).equal(0), total(*at), 1 / total(*at))
    )

    def mix(*at: Expr) -> Any:
        *outer, i, d = at
        return over_keys(
            reduction.sum,
            i,
            lambda j: weights(*outer, i, j) * cast(value(*value_at(outer), j, d), wide),
        )

    mixed = staged("mixed", [value.shape[-1]], mix)
    result = stage(
        mixed.shape,
        lambda *at: cast(mixed(*at) * share(*at[:-1]), dtype),
        "T_attention",
        "attention",
    )
    return needs.attached_to(result)


def _shared(
    needs: Preconditions, query: Tensor, tensor: Tensor
) -> Callable[[Sequence[Expr]], list[Any]]:
    """The leading indices of `tensor` for those of a query. Groups of heads may share one."""
    groups: list[int | None] = []
    for at, (wanted, found) in enumerate(zip(query.shape[:-2], tensor.shape, strict=False)):
        heads, own = known(wanted), known(found)
        if own == 1:
            groups.append(None)
        elif at == query.ndim - 3 and heads and own and heads % own == 0:
            groups.append(heads // own)
        else:
            what = f"dimension {at} of {describe(query)} and {describe(tensor)}"
            common_extent(needs, "attention", what, [wanted, found])
            groups.append(1)
    return lambda outer: [
        0 if n is None else at if n == 1 else at // n for at, n in zip(outer, groups, strict=True)
    ]


def _masking(
    needs: Preconditions, mask: Tensor | None, shape: Sequence[Expr]
) -> Callable[[Expr, Sequence[Expr]], Expr]:
    if mask is None:
        return lambda score, at: score
    check_tensor("attention", mask)
    if mask.ndim > len(shape):
        raise ArgumentError(
            f"attention: the mask {describe(mask)} has more dimensions than the scores, "
            f"{list(shape)}. Reshape it."
        )
    for extent, wanted in zip(mask.shape[::-1], shape[::-1], strict=False):
        if known(extent) != 1:
            common_extent(needs, "attention", f"the mask {describe(mask)}", [wanted, extent])

    def masked(score: Expr, at: Sequence[Expr]) -> Expr:
        element = broadcast_read(mask, at)
        if mask.dtype == dtypes.BOOL:
            return if_then_else(element, score, -math.inf)
        return score + cast(element, score.dtype)

    return masked
