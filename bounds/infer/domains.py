"""The declared shapes of a schedule's tensors as sets, and what may be assumed of the sizes."""

from __future__ import annotations

from functools import cached_property

from ...ir.arith.inequalities import in_shape
from ...ir.arith.intervals import Intervals
from ...ir.arith.polynomial import normalize
from ...ir.expr import Const, Expr, SizeVar, Var
from ...schedule.frozen.schedule import FrozenSchedule, LoweredStage
from ...tensor.compute import ComputeOp
from ...tensor.tensor import Tensor
from ..sets.derived_sizes import DerivedSizes
from ..sets.space import Set, Space


class Domains:
    def __init__(self, schedule: FrozenSchedule) -> None:
        self.schedule = schedule
        self.space = Space(schedule.is_parameter, follows_int64=False)
        self.restricted: dict[Tensor, Set] = {}
        """The elements whose reads are in range, for tensors in which not all are."""
        self._elements: dict[Tensor, tuple[Var, ...]] = {}
        self._shapes: dict[Tensor, Set] = {}
        tensors = (t for s in schedule.stages for t in (*s.op.input_tensors, *s.tensors))
        extents = dict.fromkeys(extent for tensor in tensors for extent in schedule.shape(tensor))
        self.intervals = Intervals({}).assuming(self.assumptions)
        self.sizes = DerivedSizes(self.space, self.intervals)
        self.sizes.add(*extents)

    @cached_property
    def assumptions(self) -> dict[Expr, str]:
        """Conditions on the sizes that the kernel tests on entry, each with what it means."""
        schedule = self.schedule
        found = {
            normalize(size > 0): f"the split size {size} of stage {stage.name} must be positive"
            for stage in schedule.stages
            for relation in stage.relations
            for size in relation.sizes
        }
        found |= {normalize(test): meaning for test, meaning in schedule.preconditions.items()}
        for tensor in (arg for arg in schedule.args if isinstance(arg, Tensor)):
            for extent in schedule.shape(tensor):
                meaning = f"the extent {extent} of {tensor.name} must not be negative"
                found.setdefault(normalize(extent >= 0), meaning)
        for var in schedule.variables.values():
            if isinstance(var, SizeVar):
                found.setdefault(normalize(var >= 0), f"the size {var} must not be negative")
        return {test: meaning for test, meaning in found.items() if not isinstance(test, Const)}

    @cached_property
    def assumed(self) -> Set:
        return self.space.all(self.assumptions)

    def ordinary_sizes(self, *tensors: Tensor) -> Set:
        """The sizes at which neither an argument nor one of `tensors` is empty."""
        every = [*tensors, *(arg for arg in self.schedule.args if isinstance(arg, Tensor))]
        extents = (extent for tensor in every for extent in self.schedule.shape(tensor))
        filled = self.assumed.intersect(self.space.all(extent > 0 for extent in extents))
        return self.assumed if filled.is_empty() else filled

    def element(self, tensor: Tensor) -> tuple[Var, ...]:
        """The variables in which sets of `tensor`'s elements are written."""
        if tensor not in self._elements:
            stage = self.schedule.stage_of.get(tensor)
            if stage is not None and isinstance(stage.op, ComputeOp):
                self._elements[tensor] = stage.point
            else:
                self._elements[tensor] = tuple(Var(f"ax{at}") for at in range(tensor.ndim))
        return self._elements[tensor]

    def shape(self, tensor: Tensor) -> Set:
        if tensor not in self._shapes:
            inside = in_shape(self.element(tensor), self.schedule.shape(tensor))
            self._shapes[tensor] = self.space.where(inside)
        return self._shapes[tensor]

    def valid(self, tensor: Tensor) -> Set:
        return self.restricted[tensor] if tensor in self.restricted else self.shape(tensor)

    def declared(self, stage: LoweredStage) -> Set:
        """Every point of a compute. A scan or an extern has one point, at which it does all."""
        is_compute = isinstance(stage.op, ComputeOp)
        return self.assumed.intersect(self.shape(stage.tensors[0])) if is_compute else self.assumed

    def hull(self, stage: LoweredStage) -> dict[Expr, tuple[Expr, Expr]]:
        """The first and the last declared value of each of the stage's coordinates."""
        ranges = stage.ranges | stage.sequential_ranges
        return {stage.coordinates[a]: (lo, normalize(hi - 1)) for a, (lo, hi) in ranges.items()}
