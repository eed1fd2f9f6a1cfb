"""The adjoint of a strided read has other taps for each remainder of its index."""

from __future__ import annotations

from collections.abc import Sequence

from ..ir.expr import Binary, Expr, lift, mentions
from ..ir.node import postorder, substitute
from ..tensor.axis import IterVar, spatial_axis
from ..tensor.exact_terms import ExactTerms
from ..tensor.extents import known

_LONGEST_PERIOD = 8


def by_phases(axes: Sequence[IterVar], body: Expr) -> tuple[list[IterVar], Expr, list[Expr]]:
    """Axes and a body for the same values, and where an element of `axes` then lies.

    An axis that is divided becomes a remainder and a quotient, along which the reads are dense.
    """
    divisions = [n for n in postorder([body]) if isinstance(n, Binary) and n.op in ("//", "%")]
    phases, rest, values = dict[IterVar, Expr](), dict[IterVar, Expr](), {}
    for axis in axes:
        periods = {known(node.b) for node in divisions if mentions(node.a, axis.var)}
        period = periods.pop() if len(periods) == 1 else None
        if period is None or not 1 < period <= _LONGEST_PERIOD or not axis.bounds:
            rest[axis] = axis.var
            continue
        stop = None if axis.is_inferred else (axis.bounds[1] + (period - 1)) // period
        phase = spatial_axis(f"{axis.name}.phase", lift(period))
        step = spatial_axis(axis.name, axis.bounds[1] if stop is None else stop)
        phases[phase], rest[step] = axis.var % period, axis.var // period
        values[axis.var] = step.var * period + phase.var
    if values:
        exact = ExactTerms()
        body = exact.restore(exact.value(substitute(body, values)))
    return [*phases, *rest], body, [*phases.values(), *rest.values()]
