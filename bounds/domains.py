"""The declared shapes of a plan's tensors as sets, and what may be assumed of the sizes."""

from __future__ import annotations

from functools import cached_property

from ..ir.expr import Const, Expr, SizeVar, Var
from ..ir.inequalities import in_shape
from ..ir.polynomial import canonical
from ..schedule.plan import Plan, Step
from ..tensor.compute import ComputeOp
from ..tensor.tensor import Tensor
from .space import Set, Space


class Domains:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.space = Space(plan.is_given, follows_int64=False)
        self.restricted: dict[Tensor, Set] = {}
        """The elements whose reads are in range, for tensors in which not all are."""
        self._elements: dict[Tensor, tuple[Var, ...]] = {}

    @cached_property
    def assumptions(self) -> dict[Expr, str]:
        """Conditions on the sizes that the kernel tests on entry, each with what it means."""
        plan = self.plan
        found = {
            canonical(size > 0): f"the split size {size} of stage {step.name} must be positive"
            for step in plan.steps
            for relation in step.relations
            for size in relation.sizes
        }
        found |= {canonical(test): meaning for test, meaning in plan.preconditions.items()}
        for tensor in (arg for arg in plan.args if isinstance(arg, Tensor)):
            for extent in plan.shape(tensor):
                meaning = f"the extent {extent} of {tensor.name} must not be negative"
                found.setdefault(canonical(extent >= 0), meaning)
        for var in plan.variables.values():
            if isinstance(var, SizeVar):
                found.setdefault(canonical(var >= 0), f"the size {var} must not be negative")
        return {test: meaning for test, meaning in found.items() if not isinstance(test, Const)}

    @cached_property
    def assumed(self) -> Set:
        return self.space.all(self.assumptions)

    def ordinary_sizes(self, *tensors: Tensor) -> Set:
        """The sizes at which neither an argument nor one of `tensors` is empty."""
        every = [*tensors, *(arg for arg in self.plan.args if isinstance(arg, Tensor))]
        extents = (extent for tensor in every for extent in self.plan.shape(tensor))
        filled = self.assumed.intersect(self.space.all(extent > 0 for extent in extents))
        return self.assumed if filled.is_empty() else filled

    def element(self, tensor: Tensor) -> tuple[Var, ...]:
        """The variables in which sets of `tensor`'s elements are written."""
        if tensor not in self._elements:
            step = self.plan.step_of.get(tensor)
            if step is not None and isinstance(step.op, ComputeOp):
                self._elements[tensor] = step.point
            else:
                self._elements[tensor] = tuple(Var(f"ax{at}") for at in range(tensor.ndim))
        return self._elements[tensor]

    def shape(self, tensor: Tensor) -> Set:
        return self.space.where(in_shape(self.element(tensor), self.plan.shape(tensor)))

    def valid(self, tensor: Tensor) -> Set:
        return self.restricted[tensor] if tensor in self.restricted else self.shape(tensor)

    def declared(self, step: Step) -> Set:
        """Every point of a compute. A scan or an extern has one point, at which it does all."""
        is_compute = isinstance(step.op, ComputeOp)
        return self.assumed.intersect(self.shape(step.tensors[0])) if is_compute else self.assumed

    def hull(self, step: Step) -> dict[Expr, tuple[Expr, Expr]]:
        """The first and the last declared value of each of the step's coordinates."""
        ranges = step.ranges | step.sequential_ranges
        return {step.coordinates[a]: (lo, canonical(hi - 1)) for a, (lo, hi) in ranges.items()}
