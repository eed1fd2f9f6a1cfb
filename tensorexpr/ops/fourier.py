"""Fourier transforms. A last dimension of extent 2 holds real and imaginary parts, or 1 a real.

They are computed in float64, and rounded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast, lift
from ..tensor import reduction
from ..tensor.axis import reduce_axis
from ..tensor.extents import Preconditions, known
from ..tensor.math import cos, sin
from ..tensor.scalar import if_then_else
from ..tensor.tensor import Tensor, as_shape
from .operands import takes_arrays
from .shapes import check_float, check_tensor, common_extent, describe, integer, one_axis, stage

_Signal: TypeAlias = Callable[[Sequence[Expr], Expr, Any], Expr]
"""Gives a float64 for the indices of a row, a position in it, and 0 or 1 for the part."""

_LARGEST_RADIX = 8


def dft(
    x: Tensor, n: Any = None, axis: int = -2, inverse: bool = False, onesided: bool = False
) -> Tensor:
    """NumPy's `fft` or `ifft` of `n` points along `axis`, or with `onesided` `rfft` or `irfft`."""
    _check_signal("dft", x)
    along, needs = one_axis("dft", axis, x.ndim), Preconditions()
    if along == x.ndim - 1:
        raise ArgumentError(f"dft: axis {axis} holds the parts of a number. Use an earlier one.")
    given, is_mirrored = x.shape[along], inverse and onesided
    (length,) = as_shape([n if n is not None else given * 2 - 2 if is_mirrored else given], "dft")
    needs.at_least(length, 1, f"dft: a transform of {length} points has no result. Use 1 or more")

    def padded(row: Sequence[Expr], i: Expr, part: Any) -> Expr:
        return if_then_else(i < given, _part(x, [*row[:along], i, *row[along:]], part), 0)

    def mirrored(row: Sequence[Expr], i: Expr, part: Any) -> Expr:
        conjugate = padded(row, length - i, part) * (1 - 2 * part)
        return if_then_else(i * 2 <= length, padded(row, i, part), conjugate)

    rows = [*x.shape[:along], *x.shape[along + 1 : -1]]
    spectrum = _transformed(mirrored if is_mirrored else padded, rows, length, inverse)

    def body(*at: Expr) -> Expr:
        value = spectrum([*at[:along], *at[along + 1 : -1]], at[along], at[-1])
        return cast(value / length if inverse else value, x.dtype)

    kept = length // 2 + 1 if onesided and not inverse else length
    shape = [*rows[:along], kept, *rows[along:], 1 if is_mirrored else 2]
    return needs.attached_to(stage(shape, body, "T_dft", "injective"))


@takes_arrays
def stft(
    x: Tensor, n_fft: Any, hop_length: int, window: Tensor | None = None, onesided: bool = True
) -> Tensor:
    """The `dft` of each whole frame of `x`, times `window`, as [..., frames, frequencies, 2]."""
    _check_signal("stft", x)
    (length,), needs = as_shape([n_fft], "stft"), Preconditions()
    hop = integer("stft", "hop_length", hop_length, least=1)
    if window is not None:
        check_tensor("stft", window, 1)
        common_extent(needs, "stft", "a frame", [length, *window.shape])
    diagnostic = f"stft: {describe(x)} has no frame of {length} points. Use from 1 to its length"
    needs.at_least(length, 1, diagnostic)
    needs.at_least(x.shape[-2], length, diagnostic)

    def framed(row: Sequence[Expr], i: Expr, part: Any) -> Expr:
        value = _part(x, [*row[:-1], row[-1] * hop + i], part)
        return value if window is None else value * window(i)

    rows = [*x.shape[:-2], (x.shape[-2] - length) // hop + 1]
    spectrum = _transformed(framed, rows, length, inverse=False)

    def body(*at: Expr) -> Expr:
        return cast(spectrum(at[:-2], *at[-2:]), x.dtype)

    shape = [*rows, length // 2 + 1 if onesided else length, 2]
    return needs.attached_to(stage(shape, body, "T_stft", "injective"))


def _check_signal(owner: str, x: Tensor) -> None:
    check_float(owner, x)
    if x.ndim < 2 or known(x.shape[-1]) not in (1, 2):
        raise ArgumentError(
            f"{owner}: {describe(x)} is no signal. Give it a last dimension of extent 1 for real "
            "numbers, or 2 for complex ones."
        )


def _part(x: Tensor, at: Sequence[Expr], part: Any) -> Expr:
    if known(x.shape[-1]) == 2:
        return cast(x(*at, part), "float64")
    return if_then_else(lift(part).equal(0), cast(x(*at, 0), "float64"), 0)


def _radices(length: Expr) -> Iterator[Any]:
    """Factors of `length`, small where it has such. A symbolic one is its own only factor."""
    if (rest := known(length)) is None:
        yield length
        return
    while rest > 1:
        trials = [*range(_LARGEST_RADIX, 1, -1), *range(_LARGEST_RADIX, math.isqrt(rest) + 1), rest]
        yield (radix := next(each for each in trials if rest % each == 0))
        rest //= radix


def _transformed(signal: _Signal, rows: Sequence[Expr], length: Expr, inverse: bool) -> _Signal:
    """Stockham's form of the fast transform, with a stage for each radix."""

    def root(i: Expr, part: Expr) -> Expr:
        angle = cast(i, "float64") * (math.tau if inverse else -math.tau) / length
        return if_then_else(part.equal(0), cos(angle), sin(angle))

    roots, done = stage([length, 2], root, "T_roots", ""), 1
    for radix in _radices(length):
        signal = _butterflies(signal, rows, roots, done, radix)
        done *= radix
    return signal


def _butterflies(
    before: _Signal, rows: Sequence[Expr], roots: Tensor, done: Any, radix: Any
) -> _Signal:
    """Joins transforms of `done` points into ones of `done * radix`.

    A row holds `stride` transforms, interleaved: that of every `stride`-th sample from each start.
    """
    length = roots.shape[0]
    stride = 1 if known(length) is None else known(length // (done * radix))

    def body(*at: Expr) -> Any:
        (*row, high, low, start, part), j = at, reduce_axis((0, radix), "j")
        source = (low * radix + j) * stride + start
        turn = cast(j, "int64") * (high * done + low) * stride % length
        crossed = before(row, source, 1) * roots(turn, 1 - part) * (part * 2 - 1)
        return reduction.sum(before(row, source, 0) * roots(turn, part) + crossed, j)

    after = stage([*rows, radix, done, stride, 2], body, "T_butterflies", "")
    return lambda row, i, part: after(
        *row, i // (done * stride), i // stride % done, i % stride, part
    )
