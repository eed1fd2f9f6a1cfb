"""Axes and their ranges."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..ir import dtypes
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Expr, Operand, Var, lift


class _Inferred(Var):
    def __reduce__(self) -> str:
        return "INFERRED"


INFERRED = _Inferred("?", "int32")
"""In a shape, a dimension that is defined at all integers. Its readers decide its range."""


def check_has_value(expr: Expr, subject: str) -> None:
    if INFERRED in expr.symbols:
        raise ArgumentError(
            f"{subject} uses an extent of a tensor that has no shape. Give it one first, with a "
            "slice such as T[0:n, 0:m] or with te.compute."
        )


@dataclass(frozen=True, eq=False)
class Range:
    min: Expr
    extent: Expr

    def __repr__(self) -> str:
        return f"Range(min={self.min}, extent={self.extent})"


class IterVar(Operand):
    """An axis of a stage. One made by split or fuse has no `dom`."""

    DataPar, ThreadIndex, CommReduce, Ordered, Opaque = range(5)
    Unrolled, Vectorized, Parallelized, Tensorized = range(5, 9)

    def __init__(
        self,
        var: Var,
        iter_type: int,
        bounds: tuple[Expr, Expr] | None = None,
        thread_tag: str = "",
    ) -> None:
        self.var = var
        self.iter_type = iter_type
        self.bounds = bounds
        self.thread_tag = thread_tag

    @property
    def dom(self) -> Range | None:
        return self.bounds and Range(self.bounds[0], self.bounds[1] - self.bounds[0])

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def dtype(self) -> str:
        return self.var.dtype

    @property
    def is_reduction(self) -> bool:
        return self.iter_type == IterVar.CommReduce

    @property
    def is_inferred(self) -> bool:
        return self.bounds is not None and self.bounds[1] is INFERRED

    def as_expr(self) -> Expr:
        return self.var

    def __repr__(self) -> str:
        return (
            self.name
            if self.bounds is None
            else f"{self.name} in [{self.bounds[0]}, {self.bounds[1]})"
        )


def ranged_axis(
    name: str, start: Expr, stop: Expr, iter_type: int, thread_tag: str = ""
) -> IterVar:
    dtype = "int64" if max(dtypes.bits(start.dtype), dtypes.bits(stop.dtype)) > 32 else "int32"
    return IterVar(Var(str(name), dtype), iter_type, (start, stop), thread_tag)


def spatial_axis(name: str, extent: Expr) -> IterVar:
    return ranged_axis(name, lift(0), extent, IterVar.DataPar)


def reduce_axis(dom: Any, name: str = "rv", thread_tag: str = "", span: Any = None) -> IterVar:
    """An axis to reduce over, from `dom[0]` up to but not including `dom[1]`."""
    return ranged_axis(name, *_bounds(dom, name), IterVar.CommReduce, thread_tag)


def thread_axis(dom: Any = None, tag: str = "", name: str = "", span: Any = None) -> IterVar:
    """A GPU thread index. A schedule bound to one can be printed, but not built."""
    if isinstance(dom, str):
        dom, tag = None, dom
    if not tag:
        raise ArgumentError("thread_axis needs a tag. Pass one such as 'threadIdx.x'.")
    bounds = None if dom is None else _bounds(dom, tag)
    return IterVar(Var(name or tag, "int32"), IterVar.ThreadIndex, bounds, tag)


def _bounds(dom: Any, name: str) -> tuple[Expr, Expr]:
    if isinstance(dom, Range):
        return dom.min, dom.min + dom.extent
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise ArgumentTypeError(f"axis {name}: its range is {dom!r}. Pass a pair (begin, end).")
    start, stop = (lift(int(end) if isinstance(end, float) else end) for end in dom)
    if not (dtypes.is_integer(start.dtype) and dtypes.is_integer(stop.dtype)):
        raise ArgumentTypeError(
            f"axis {name}: its range ({start}, {stop}) is not made of integers. Cast with astype."
        )
    for end in (start, stop):
        check_has_value(end, f"the range of axis {name}")
    return start, stop
