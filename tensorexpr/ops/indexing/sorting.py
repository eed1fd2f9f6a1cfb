"""Sorting along an axis. It is stable, the zeros are equal, and NaN is the greatest value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

from ...ir import dtypes
from ...ir.expr import Expr, cast, constant, lift, minimum
from ...tensor import reduction
from ...tensor.axis import reduce_axis
from ...tensor.extents import Preconditions, known
from ...tensor.math import clamp, isnan, reinterpret
from ...tensor.recurrence import recurrence
from ...tensor.scalar import if_then_else, max_value
from ...tensor.tensor import Tensor, as_shape
from ..elementwise import apply
from ..shapes import describe, replaced, stage
from ..transforms import flat_or_along

_SHORTEST_BLOCK, _BLOCK_OF_UNKNOWN_ROW = 8, 32


class _Rows(NamedTuple):
    """Rows of entries, each an integer key and a position. Entries compare in that order."""

    shape: Sequence[Expr]
    """That of the leading dimensions, which number the rows."""
    length: Expr
    entry: Callable[[Sequence[Expr], Expr], tuple[Expr, Expr]]
    types: tuple[str, str]


def sort(a: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The elements in order along `axis`, or else all of them."""
    a, along = flat_or_along("sort", a, axis)
    return _first("sort", a, along, a.shape[along], descending)[0]


def argsort(a: Tensor, axis: int | None = -1, descending: bool = False) -> Tensor:
    """The int64 positions from which `sort` takes its elements."""
    a, along = flat_or_along("argsort", a, axis)
    return _first("argsort", a, along, a.shape[along], descending)[1]


def topk(a: Tensor, k: Any, axis: int | None = -1, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The `k` greatest or least elements along `axis` in order, and their int64 positions."""
    a, along = flat_or_along("topk", a, axis)
    return _first("topk", a, along, as_shape([k], "topk")[0], largest)


def _first(owner: str, a: Tensor, along: int, k: Expr, descending: bool) -> tuple[Tensor, Tensor]:
    length, needs = a.shape[along], Preconditions()
    diagnostic = f"{owner}: {describe(a)} has fewer than {k} elements along axis {along}"
    needs.at_least(length, k, f"{diagnostic}. Ask for fewer")
    keys = apply(f"{owner}_key", lambda x: ~_key(x) if descending else _key(x), a)
    counter = length.dtype if dtypes.bits(length.dtype) == 64 else "int32"

    def entry(row: Sequence[Expr], i: Expr) -> tuple[Expr, Expr]:
        return keys(*row[:along], i, *row[along:]), cast(i, counter)

    rows = _Rows([*a.shape[:along], *a.shape[along + 1 :]], length, entry, (keys.dtype, counter))
    block = _block_length(length, k)
    ordered = _merge_sorted(_candidates(rows, k, block) if block else rows, f"T_{owner}_runs")

    def place(*at: Expr) -> Expr:
        return cast(ordered.entry([*at[:along], *at[along + 1 :]], at[along])[1], "int64")

    shape = replaced(a.shape, [along], [k])
    places = needs.attached_to(stage(shape, place, f"T_{owner}_place", "injective"))

    def value(*at: Expr) -> Expr:
        return a(*replaced(at, [along], [clamp(places(*at), 0, length - 1)]))

    return stage(shape, value, f"T_{owner}", "injective"), places


def _key(x: Expr) -> Expr:
    """An integer that is ordered as `x` is."""
    if not dtypes.is_float(x.dtype):
        return cast(x, "int32") if dtypes.bits(x.dtype) < 32 else x
    wide = cast(x, dtypes.working_type(x.dtype))
    size = reinterpret(abs(wide), f"int{dtypes.bits(wide.dtype)}")
    return if_then_else(isnan(wide), max_value(size.dtype), if_then_else(wide < 0, -size, size))


def _block_length(length: Expr, k: Expr) -> int | None:
    """It balances the two sorts of `_candidates`. None if they would gain little over one."""
    n, count = known(length), known(k)
    if not count:
        return None
    block = _BLOCK_OF_UNKNOWN_ROW if n is None else 1 << math.isqrt(n // count).bit_length() >> 1
    return block if block >= _SHORTEST_BLOCK else None


def _candidates(rows: _Rows, k: Expr, block: int) -> _Rows:
    """The entries of the `k` blocks whose least keys come first. The first `k` are among them."""
    count, last = (rows.length + (block - 1)) // block, rows.length - 1

    def least(*at: Expr) -> Any:
        offset = reduce_axis((0, block), "offset")
        return reduction.min(rows.entry(at[:-1], minimum(at[-1] * block + offset, last))[0], offset)

    minima = stage([*rows.shape, count], least, "T_block_min", "comm_reduce")
    blocks = rows._replace(
        length=count, entry=lambda row, i: (minima(*row, i), cast(i, rows.types[1]))
    )
    best = _merge_sorted(blocks, "T_block_runs")

    def entry(row: Sequence[Expr], i: Expr) -> tuple[Expr, Expr]:
        rank = i // block  # a short row has fewer than k blocks
        number = if_then_else(rank < count, best.entry(row, rank)[1], rank)
        position = number * block + i % block
        key, _ = rows.entry(row, clamp(position, 0, last))
        return if_then_else(position <= last, key, max_value(key.dtype)), position

    return rows._replace(length=k * block, entry=entry)


def _merge_sorted(rows: _Rows, name: str) -> _Rows:
    """Level 0 has the entries. Each later one merges pairs of the sorted runs of the one before.

    Beside its entry, an element counts how many the left run has given so far.
    """
    length, levels = rows.length, _levels(rows.length)

    def body(state: Sequence[Tensor], *at: Expr) -> list[Expr]:
        (keys, places, given), (*row, level, i) = state, at
        run = constant(1, "int64") << cast(level - 1, "int64")
        offset = cast(i, "int64") & run * 2 - 1
        count = if_then_else(i > 0, if_then_else(offset > 0, given(*row, level, i - 1), 0), 0)
        left, right = i - offset + count, i + run - count
        (a, a_place), (b, b_place) = (
            [each(*row, level - 1, clamp(head, 0, length - 1)) for each in (keys, places)]
            for head in (left, right)
        )
        is_less = (a < b) | (a.equal(b) & (a_place < b_place))
        is_left = (right >= length) | (right >= i - offset + run * 2) | ((count < run) & is_less)
        merged = (
            if_then_else(is_left, a, b),
            if_then_else(is_left, a_place, b_place),
            count + cast(is_left, count.dtype),
        )
        first = (*rows.entry(row, i), 0)
        return [if_then_else(level > 0, *pair) for pair in zip(merged, first, strict=True)]

    shape, types = [*rows.shape, levels + 1, length], [*rows.types, rows.types[1]]
    keys, places, _ = recurrence(shape, body, types, name)
    return rows._replace(entry=lambda row, i: (keys(*row, levels, i), places(*row, levels, i)))


def _levels(length: Expr) -> Expr:
    """The base-2 logarithm, rounded up."""
    if (n := known(length)) is not None:
        return lift(max(n - 1, 0).bit_length())
    # In an unsigned type the count is one opaque size, and not a case for each power.
    size, powers = cast(length, "uint64"), range(dtypes.bits(length.dtype) - 1)
    exceeded = (cast(size > 1 << power, "uint8") for power in powers)
    return cast(reduce(operator.add, exceeded), "int32")
