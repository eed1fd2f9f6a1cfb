"""The ranges of the stages that have no shape: intervals around all that their readers may read.

They stand where a shape would. Bound inference then finds the exact region inside them, and tests
any read that it cannot prove to be there.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from fractions import Fraction
from functools import reduce
from typing import TypeAlias

from ..ir import dtypes
from ..ir.arith.intervals import UNBOUNDED, Intervals, SymbolicInterval, SymbolicIntervals
from ..ir.arith.polynomial import from_terms, normalize, subtract, terms
from ..ir.arith.reals import real_interval
from ..ir.dtypes import INDEX
from ..ir.errors import ArgumentError
from ..ir.expr import Binary, Cast, Const, Expr, Read, Select, Var, index, lift
from ..ir.node import postorder
from .axis import INFERRED
from .compute import ComputeOp
from .exact_terms import ExactTerms
from .tensor import Operation, Tensor

Ranges: TypeAlias = tuple[tuple[Expr, Expr], ...]
"""The [start, stop) of each dimension."""
Loops: TypeAlias = Mapping[Expr, tuple[Expr, Expr]]
"""The [start, stop) of each variable, the outermost first."""

MAX_ELEMENTS = 1 << 31
_FARTHEST = 1 << 62


class InferredRanges:
    """`stages` are producers first: each operation as bodies know it, and as it is computed."""

    def __init__(self, stages: Sequence[tuple[Operation, Operation]]) -> None:
        self._exact = ExactTerms()
        self._ranges: dict[Operation, Ranges] = {}
        self.vast: set[Operation] = set()
        """Those that data may index almost anywhere, and that so cannot be computed beforehand."""
        self._reads: dict[Operation, list[list[SymbolicInterval]]] = defaultdict(list)
        for known, op in reversed(stages):
            if op.outputs and op.output(0).is_shapeless:
                self._settle(known, op.output(0).shape)
            if any(tensor.is_shapeless for tensor in op.input_tensors):
                self._note_reads(known, op)

    def of(self, tensor: Tensor) -> Ranges:
        """In the user's variables."""
        return self._ranges.get(tensor.op) or tuple((lift(0), each) for each in tensor.shape)

    def _settle(self, known: Operation, shape: Sequence[Expr]) -> None:
        if not self._reads[known]:
            raise shapeless_error(known, "an output")
        self._ranges[known], is_vast = enclosing(self._exact, shape, self._reads[known])
        if is_vast:
            self.vast.add(known)

    def _note_reads(self, known: Operation, op: Operation) -> None:
        if not isinstance(op, ComputeOp):
            culprit = next(tensor for tensor in op.input_tensors if tensor.is_shapeless)
            raise shapeless_error(culprit.op, f"an input of {op.name}")
        loops = list(zip(op.axis, self.of(known.output(0)), strict=True))
        if op.reduction is not None:
            loops += op.reduction.ranges.items()
        interval = intervals_in(self._exact, {axis.var: ends for axis, ends in loops})
        for read in postorder(op.body):
            if isinstance(read, Read) and isinstance(tensor := read.producer, Tensor):
                if tensor.is_shapeless:
                    self._reads[tensor.op].append(list(map(interval, read.indices)))


def intervals_in(exact: ExactTerms, loops: Loops) -> Callable[[Expr], SymbolicInterval]:
    """What gives the ends of an index while `loops` run."""
    moving: dict[Expr, SymbolicInterval] = {}
    ends = _Ends(moving)
    for var, (start, stop) in loops.items():
        moving[exact.index(var)] = ends.of(exact.index(start))[0], ends.of(exact.index(stop) - 1)[1]
    return lambda position: ends.of(exact.index(position))


def enclosing(
    exact: ExactTerms, shape: Sequence[Expr], reads: Sequence[Sequence[SymbolicInterval]]
) -> tuple[Ranges, bool]:
    """The ranges around `reads` where `shape` has none, and whether they are vast."""
    hull, ranges, least = _Ends({}).hull, [], 1
    for extent, intervals in zip(shape, zip(*reads, strict=True), strict=True):
        if extent is not INFERRED:
            ranges.append((lift(0), extent))
            continue
        first, last = reduce(hull, intervals)
        start = index(-_FARTHEST) if first is None else _within_reach(first)
        stop = index(_FARTHEST) if last is None else _within_reach(normalize(last + 1))
        least *= max(_least(stop, start) or 1, 1)
        ranges.append((exact.restore(start), exact.restore(stop)))
    return tuple(ranges), least >= MAX_ELEMENTS


def shapeless_error(op: Operation, role: str) -> ArgumentError:
    return ArgumentError(
        f"stage {op.name} has no shape, so it cannot be {role}. Give it one with a slice, as in "
        f"{op.name}[0:n], or read it in a te.compute that has one."
    )


def _within_reach(end: Expr) -> Expr:
    return index(max(min(end.value, _FARTHEST), -_FARTHEST)) if isinstance(end, Const) else end


class _Ends(SymbolicIntervals):
    """Sees into data too. It takes sizes to be positive, and 32 bits not to wrap."""

    def __init__(self, moving: dict[Expr, SymbolicInterval]) -> None:
        super().__init__(moving.get)
        self._moving, self._numbers = moving, Intervals({})

    def _node(self, node: Expr, parts: list[SymbolicInterval]) -> SymbolicInterval:
        dtype = node.dtype
        if not (dtypes.is_integer(dtype) or dtype == dtypes.BOOL):
            return UNBOUNDED
        if isinstance(node, Var) and dtype == INDEX:
            return self._moving.get(node, (node, node))
        ends: SymbolicInterval = UNBOUNDED
        match node:
            case Cast(_, value) if dtypes.is_float(value.dtype):
                ends = _truncated(real_interval(value), dtype)
            case Cast() if dtypes.bits(dtype) >= 32 and dtypes.is_signed(dtype):
                ends = parts[0]
            case Binary(op) if dtypes.bits(dtype) >= 32 and (op != "-" or dtypes.is_signed(dtype)):
                ends = self._operation(op, parts[0], parts[1])
            case Select():
                ends = self.hull(parts[1], parts[2])
        low, high = (None if end is None else index(end) for end in self._numbers.of(node))
        return low if ends[0] is None else ends[0], high if ends[1] is None else ends[1]

    def _apply(self, op: str, a: Expr | None, b: Expr | None) -> Expr | None:
        """Keeps the ends of a pyramid's levels short: one quotient, and no cases."""
        if a is not None and b is not None and op in ("min", "max"):
            for low, high in ((a, b), (b, a)):
                if _is_past_sizes(high, 1) or _is_past_sizes(low, -1):
                    if not (isinstance(low, Const) and isinstance(high, Const)):
                        return low if op == "min" else high
                if (gap := _least(high, low)) is not None and gap >= 0:
                    return low if op == "min" else high
        if a is not None and op == "//" and isinstance(b, Const):
            return _one_quotient(a, b.value)
        return super()._apply(op, a, b)

    def _is_at_least(self, end: Expr | None, least: int) -> bool:
        return end is not None and (found := _least(end, index(least))) is not None and found >= 0


def _is_past_sizes(end: Expr, sign: int) -> bool:
    return isinstance(end, Const) and bool(end.value * sign >= MAX_ELEMENTS - 1)


def _truncated(reals: tuple[float, float], dtype: str) -> SymbolicInterval:
    if not all(math.isfinite(end) and dtypes.fits(int(end), dtype) for end in reals):
        return UNBOUNDED
    return index(int(reals[0])), index(int(reals[1]))


def _one_quotient(dividend: Expr, divisor: int) -> Expr:
    polynomial = terms(dividend)
    for monomial, scale in polynomial.items():
        match monomial:
            case (Binary("//", inner, Const(first)),) if scale == 1 and first > 0:
                rest = from_terms({m: c for m, c in polynomial.items() if m is not monomial})
                return normalize((inner + rest * first) // (first * divisor))
    return normalize(dividend // divisor)


def _least(a: Expr, b: Expr) -> int | None:
    """A bound below `a - b` at all positive sizes. A quotient counts as a fraction."""
    slopes: dict[tuple[Expr, ...], Fraction] = defaultdict(Fraction)
    pending = [(monomial, Fraction(scale)) for monomial, scale in subtract(a, b).items()]
    while pending:
        monomial, scale = pending.pop()
        match monomial:
            case (Binary("//", inner, Const(divisor)),) if divisor > 0:
                pending += [(m, scale * c / divisor) for m, c in terms(inner).items()]
                slopes[()] -= max(scale, 0) * (divisor - 1) / divisor
            case _:
                slopes[monomial] += scale
    rising = (slope >= 0 and _are_sizes(m) for m, slope in slopes.items() if m and slope)
    return math.ceil(sum(slopes.values())) if all(rising) else None


def _are_sizes(atoms: Iterable[Expr]) -> bool:
    return all(isinstance(atom, Var) for atom in atoms)
