"""Integers have 32 or 64 bits, but isl's have no end: the sizes at which that would show."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeAlias

from ..ir.dtypes import INDEX, integer_range
from ..ir.expr import COMPARISONS, Binary, Cast, Expr, Select, Var
from ..ir.limits import MAX_BUFFER_BYTES, MAX_INDEX
from ..ir.magnitudes import Magnitudes, fits
from ..ir.memory import Failure
from ..ir.node import postorder
from ..schedule.plan import Plan, Step
from ..tensor.extern import ExternOp
from ..tensor.tensor import Tensor
from .proofs import size_failure

Side: TypeAlias = tuple[Var, str]
"""A scalar argument, and the operation, "min" or "max", that would cut off one end of its range."""


def size_tests(plan: Plan, step: Step) -> Iterator[tuple[Expr, Failure]]:
    """The tests on entry, if the step's indices, counts or positions overflow at some sizes."""
    magnitudes, nodes = _magnitudes(plan, step), postorder(step.body)
    scalars = {plan.variables.get(arg) for arg in plan.args if isinstance(arg, Var)}
    for node in nodes:
        match node:
            case Cast("int32", Var() as var) if var.dtype == INDEX and var not in scalars:
                if any(magnitude := magnitudes.of(var)):
                    test = fits(magnitude, {}, integer_range("int32")[1])
                    text = (
                        f"{var.name} would not fit in the int32 value that stage {step.name} makes "
                        'of it. Cast it with astype("int64").'
                    )
                    yield test, size_failure("value", text, test)
    most = magnitudes.of_arithmetic(nodes)
    if any(len(m) > 1 or (m and c * MAX_BUFFER_BYTES > MAX_INDEX) for m, c in most.items()):
        test = fits(most, {})
        text = (
            f"a part of an index or a condition of stage {step.name} would not fit in 64 bits. "
            'Take remainders earlier, or let it wrap with astype("uint64").'
        )
        yield test, size_failure("value", text, test)


def idle_sides(plan: Plan) -> set[Side]:
    """Where one huge value of an int64 argument is as good as another, as in `i < limit`."""
    if any(isinstance(step.op, ExternOp) or step.is_tensorized for step in plan.steps):
        return set()
    scalars = {exact for var, exact in plan.variables.items() if var.dtype == "int64"}
    idle = {(var, op) for var in scalars for op in ("min", "max")}
    tensors = (arg for arg in plan.args if isinstance(arg, Tensor))
    shapes = [extent for tensor in tensors for extent in plan.shape(tensor)]
    for step in plan.steps if scalars else ():
        used = [*shapes, *_ends(step), *(size for each in step.relations for size in each.sizes)]
        magnitudes = _magnitudes(plan, step)
        shown: dict[Expr, set[Side]] = {}
        for node in postorder([*step.body, *used]):
            parts = [shown[operand] for operand in node.operands]
            either, shown[node] = set[Side]().union(*parts), set()
            match node:
                case Var() if node in scalars:
                    shown[node] = {(node, "min"), (node, "max")}
                case Select() if node.dtype == INDEX:
                    shown[node] = either
                case Binary(op, a, b) if either and op in (*COMPARISONS, "min", "max"):
                    other = magnitudes.of(b if parts[0] else a)
                    if all(parts) or max(other.values()) > MAX_BUFFER_BYTES:
                        idle -= either
                    elif op not in COMPARISONS:
                        shown[node] = {side for side in either if side[1] != op}
                case Binary():
                    idle -= either
        idle.difference_update(*(shown[each] for each in used))
    return idle


def _ends(step: Step) -> list[Expr]:
    return [end for both in (step.ranges | step.sequential_ranges).values() for end in both]


def _magnitudes(plan: Plan, step: Step) -> Magnitudes:
    ranges = step.ranges | step.sequential_ranges
    ends = {step.coordinates[axis]: both for axis, both in ranges.items()}
    return Magnitudes(lambda var: ends.get(var, ()), plan.is_given)
