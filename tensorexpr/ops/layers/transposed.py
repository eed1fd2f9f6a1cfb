"""Transposed convolution and col2im, which add overlapping windows up into an image.

Position i sends its tap k to the pixel `i * stride + k * dilation`. The taps that can meet in one
pixel are a period apart, and make up a phase. So each phase is a dense convolution with its own
taps, and a last stage interleaves the phases. No zeros are put between the positions.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...ir.dtypes import working_type
from ...ir.errors import ArgumentError
from ...ir.expr import Expr, all_of, cast, lift
from ...tensor import reduction
from ...tensor.axis import IterVar, reduce_axis
from ...tensor.extents import Preconditions, known
from ...tensor.scalar import if_then_else
from ...tensor.tensor import Tensor, as_shape
from ..operands import takes_arrays
from ..precision import result_type, rounded
from ..shapes import as_list, check_tensor, describe, integer, product, stage
from ..sizes import simplest
from ..transforms import reshape
from .parameters import with_bias
from .windows import (
    of_rank,
    padded_along,
    padding_widths,
    per_dimension,
    sliding_window,
    spatial_letters,
    tap_axes,
)


class _Phases(NamedTuple):
    """A run of phases that have equally many taps. A phase is numbered by its first tap."""

    first: int
    end: int
    taps: int


class _Spread(NamedTuple):
    """How windows are laid down along one dimension."""

    positions: Expr
    taps: int
    stride: int
    dilation: int
    cropped: Any
    """How many pixels are cut off before the result's first."""
    extent: Expr

    @property
    def grain(self) -> int:
        """Only the multiples of this are reached."""
        return math.gcd(self.stride, self.dilation)

    @property
    def period(self) -> int:
        return self.stride // self.grain

    @property
    def lag(self) -> int:
        """How many positions apart the neighbouring taps of a phase read."""
        return self.dilation // self.grain

    @property
    def runs(self) -> list[_Phases]:
        taps, longer = divmod(self.taps, self.period)
        both = _Phases(0, longer, taps + 1), _Phases(longer, self.period, taps)
        return [run for run in both if run.first < run.end and run.taps]

    @property
    def margin(self) -> int:
        return (self.runs[0].taps - 1) * self.lag

    def length(self, run: _Phases) -> Expr:
        return self.positions + (run.taps - 1) * self.lag

    def source(self, index: Expr, run: _Phases) -> tuple[list[Expr], Expr, Expr]:
        """On what conditions the result's `index` belongs to `run`, and its phase and place."""
        pixel = index + lift(self.cropped)
        phase = pixel // self.grain * pow(self.lag, -1, self.period) % self.period
        place = (pixel if self.dilation == 1 else pixel - phase * self.dilation) // self.stride
        tests = [(pixel % self.grain).equal(0)] * (self.grain > 1)
        tests += [phase >= run.first] * (run.first > 0)
        tests += [phase < run.end] * (run.end < self.period)
        excess = known(self.extent + self.cropped - self.positions * self.stride)
        if self.dilation > 1 or excess is None or excess > self.taps - self.stride:
            tests += [place >= 0, place < self.length(run)]
        return tests, phase - run.first, place


_Total = Callable[[Sequence[Expr], Sequence[Expr], Sequence[Expr], list[IterVar]], Any]
"""A sum over some reduce axes, given the batch and channel, the taps, and the padded positions."""


def _with_margins(source: Tensor, spreads: Sequence[_Spread]) -> Tensor:
    margins = [spread.margin for spread in spreads]
    return padded_along(source, range(source.ndim)[-len(spreads) :], margins, margins, 0)


def _overlap_add(
    name: str, leading: Sequence[Expr], spreads: Sequence[_Spread], total: _Total
) -> Tensor:
    """A sum for each combination of runs, of which a dimension has at most two, interleaved."""
    rank, letters = len(spreads), "dhw"[-len(spreads) :]

    def summed(runs: Sequence[_Phases]) -> Tensor:
        over = tap_axes([run.taps for run in runs])

        def body(*at: Expr) -> Any:
            each = list(zip(spreads, runs, at[2:], at[2 + rank :], over, strict=False))
            taps = [phase + run.first + lift(k) * s.period for s, run, phase, _, k in each]
            positions = [place + s.margin - lift(k) * s.lag for s, _, _, place, k in each]
            return total(at[:2], taps, positions, over)

        phases = [run.end - run.first for run in runs]
        shape = [*leading, *phases, *map(_Spread.length, spreads, runs)]
        names = ["n", "c", *(f"phase_{letter}" for letter in letters), *letters]
        return stage(shape, body, f"{name}_phases", name, names)

    sums = {runs: summed(runs) for runs in itertools.product(*(s.runs for s in spreads))}

    def interleaved(*at: Expr) -> Expr:
        value = None
        for runs, tensor in sums.items():
            tests, phases, places = zip(*map(_Spread.source, spreads, at[2:], runs), strict=True)
            element, other = tensor(*at[:2], *phases, *places), cast(0, tensor.dtype)
            belongs = all_of(itertools.chain(*tests))
            value = if_then_else(belongs, element, other if value is None else value)
        assert value is not None
        return value

    shape = [*leading, *(spread.extent for spread in spreads)]
    return stage(shape, interleaved, name, "injective", ["n", "c", *letters])


@takes_arrays
def conv_transpose(
    input: Tensor,
    filter: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    output_padding: Any = 0,
    out_dtype: Any = None,
    groups: int = 1,
    bias: Tensor | None = None,
) -> Tensor:
    """The gradient of `conv` by its input. Channels come first, and the filter is IOHW.

    `padding` is cut off the result, and `output_padding` is added to its far side.
    """
    rank = len(spatial_letters("conv_transpose", input))
    owner, needs = f"conv_transpose{rank}d", Preconditions()
    check_tensor(owner, filter, rank=input.ndim)
    dtype = result_type(owner, out_dtype, input, filter)
    groups = integer(owner, "groups", groups, least=1)
    (batch, channels, *extents), (inputs, outputs, *_) = input.shape, filter.shape
    diagnostic = (
        f"{owner}: {describe(input)} and {describe(filter)} do not fit groups={groups}. The "
        "filter's first extent must be the input's channels, and groups must divide it"
    )
    needs.equal(channels, inputs, diagnostic)
    needs.equal(inputs % groups, 0, diagnostic)
    spreads = []
    for positions, taps, stride, gap, before, after, extra in zip(
        extents,
        _constant_taps(owner, filter),
        per_dimension(owner, "stride", strides, rank),
        per_dimension(owner, "dilation", dilation, rank),
        *padding_widths(owner, padding, rank),
        per_dimension(owner, "output_padding", output_padding, rank, least=0),
        strict=True,
    ):
        extent = positions * stride + ((taps - 1) * gap + 1 - stride + extra - before - after)
        diagnostic = f"{owner}: padding {padding!r} leaves nothing of {describe(input)}. Use less"
        needs.at_least(extent, 1, diagnostic)
        spreads.append(_Spread(positions, taps, stride, gap, before, simplest(extent)))
    padded, depth, wide = _with_margins(input, spreads), inputs // groups, working_type(dtype)

    def total(
        at: Sequence[Expr], taps: Sequence[Expr], positions: Sequence[Expr], over: list[IterVar]
    ) -> Any:
        rc = reduce_axis((0, depth), "rc")
        source, own = (
            (rc, at[1]) if groups == 1 else (at[1] // outputs * depth + rc, at[1] % outputs)
        )
        element, weight = padded(at[0], source, *positions), filter(source, own, *taps)
        return reduction.sum(cast(element, wide) * cast(weight, wide), [rc, *over])

    result = needs.attached_to(_overlap_add(owner, [batch, outputs * groups], spreads, total))
    return with_bias(owner, result, bias, 1, dtype)


conv_transpose1d, conv_transpose2d, conv_transpose3d = (
    of_rank(conv_transpose, rank) for rank in (1, 2, 3)
)


def _constant_taps(owner: str, filter: Tensor) -> list[int]:
    taps = [known(extent) or 0 for extent in filter.shape[2:]]
    if not all(taps):
        raise ArgumentError(
            f"{owner}: the window of {describe(filter)} is empty or symbolic. Give it constant "
            "extents of 1 or more."
        )
    return taps


def col2im(
    data: Tensor, size: Any, kernel: Any, stride: Any = 1, padding: Any = 0, dilation: Any = 1
) -> Tensor:
    """Images of `size`, added up from windows of shape (batch, channels * taps, positions)."""
    check_tensor("col2im", data, rank=3)
    extents, needs = as_shape(as_list(size), "col2im"), Preconditions()
    if not 1 <= len(extents) <= 3:
        raise ArgumentError(f"col2im: the size is {list(extents)}. Give one to three extents.")
    taps, axes = per_dimension("col2im", "kernel", kernel, len(extents)), range(len(extents))
    window = sliding_window(needs, "col2im", extents, axes, taps, stride, dilation, padding)
    diagnostic = (
        f"col2im: {describe(data)} does not hold windows of {taps} at {window.positions} "
        "positions. Check the size, the stride and the padding"
    )
    needs.equal(data.shape[1] % math.prod(taps), 0, diagnostic)
    needs.equal(data.shape[2], product(window.positions), diagnostic)
    leading = [data.shape[0], data.shape[1] // math.prod(taps)]
    spreads = [
        _Spread(slide.positions, count, slide.stride, slide.dilation, slide.before, slide.extent)
        for slide, count in zip(window.slides, taps, strict=True)
    ]
    padded = _with_margins(reshape(data, [*leading, *taps, *window.positions]), spreads)

    def total(
        at: Sequence[Expr], taps: Sequence[Expr], positions: Sequence[Expr], over: list[IterVar]
    ) -> Any:
        return reduction.sum(cast(padded(*at, *taps, *positions), working_type(data.dtype)), over)

    return rounded(needs.attached_to(_overlap_add("col2im", leading, spreads, total)), data.dtype)
