"""What bound inference found for each stage, as figures."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..bounds.tables import counting
from ..codegen.target import Target, resolve_target
from ..driver import make_program
from ..ir.displayable import Displayable
from ..ir.errors import ArgumentError
from ..ir.exact import evaluate
from ..ir.expr import Expr, Var
from ..ir.memory import Buffer
from ..lowering.program import Program
from ..passes.memory.scalarize import Verdict
from ..schedule.frozen.stage import LoweredStage
from ..schedule.lookup import only_match
from ..schedule.schedule import Schedule
from ..tables import format_table
from ..tensor.tensor import Operation, Tensor

COLUMNS = ("stage", "computed at", "box", "evaluations", "allocation", "storage", "exact")


class StageReport(Displayable):
    """One stage's figures. Those that depend on a size that was not given are expressions."""

    def __init__(self, report: Report, stage: LoweredStage) -> None:
        self._report, self._stage = report, stage
        self._bounds = report.program.bounds[stage]
        self._space = report.program.bounds.space
        self._buffer = report.program.storage.buffer(stage.tensors[0])

    @property
    def name(self) -> str:
        return self._stage.name

    @property
    def place(self) -> str:
        """The loop in which it is computed."""
        return self._stage.place_name

    @cached_property
    def box(self) -> tuple[Any, ...]:
        """The largest extent of each dimension over all iterations."""
        if self._missing_sizes:
            return (*map(self._report.evaluate, self._bounds.box.extents), *self._slab)
        return (*counting.largest_box(self._space, self._bounds, self._report.sizes), *self._slab)

    @cached_property
    def _slab(self) -> tuple[Any, ...]:
        """The dimensions that each point computes whole: an extern's, and some of a scan's."""
        shape = self._report.program.schedule.shape(self._stage.tensors[0])
        return tuple(map(self._report.evaluate, shape[len(self._stage.point) :]))

    @property
    def evaluations(self) -> int:
        """The elements computed in one call. A reduction's element counts once."""
        if self._missing_sizes:
            names = ", ".join(f"{var.name}: ..." for var in self._missing_sizes)
            raise ArgumentError(
                f"stage {self.name}: its evaluations depend on sizes. Pass sizes={{{names}}}."
            )
        if self._count is None:
            raise ArgumentError(
                f"stage {self.name}: it is computed inside a loop whose range is loaded from a "
                "tensor, so its evaluations depend on data. Count them with build(profile=True)."
            )
        return self._count

    @cached_property
    def _count(self) -> int | None:
        if self._missing_sizes:
            return None
        count = counting.evaluations(self._space, self._bounds, self._report.sizes)
        repeats = self._report.program.bounds.repeats(self._stage)
        return count and count * repeats * math.prod(self._slab)

    @property
    def allocation(self) -> Any:
        """The elements in its buffer; in each thread's, if it is inside a parallel loop."""
        extents = [self._report.evaluate(extent) for extent in self._buffer.shape]
        if all(isinstance(extent, int) for extent in extents):
            return math.prod(max(extent, 0) for extent in extents)
        return self._report.evaluate(self._buffer.size)

    @property
    def exact(self) -> bool:
        """Whether it computes only elements that are read."""
        return not self._bounds.region.reason

    @property
    def reason(self) -> str:
        """Why it is not exact, or why `store_at` saves it no work."""
        note = self._bounds.reuse_note and f"it is recomputed: {self._bounds.reuse_note}"
        return "; ".join(filter(None, (self._bounds.region.reason, note)))

    @property
    def storage(self) -> str:
        """One of "scalars", "vectors", "stack", "heap" or "argument"; "none" if it is unused."""
        if self._buffer in self._report.program.function.outputs:
            return "argument"
        places, verdicts = self._report.placement
        verdict = verdicts.get(self._buffer)
        return (verdict and verdict.storage) or places.get(self._buffer, "none")

    @property
    def storage_reason(self) -> str:
        """Why its buffer stayed an array."""
        if self.storage not in ("stack", "heap"):
            return ""
        verdict = self._report.placement[1].get(self._buffer)
        return verdict.reason if verdict else "scalarize=False keeps every array"

    @property
    def variables(self) -> int:
        """How many scalar or vector variables its buffer became."""
        verdict = self._report.placement[1].get(self._buffer)
        return verdict.variables if verdict else 0

    @cached_property
    def _missing_sizes(self) -> list[Var]:
        frozen, space = self._report.program.schedule, self._space
        shape = map(self._report.program.size_names.spelled_out, self._buffer.shape)
        terms = [*space.terms_of(self._bounds.region.points), *shape]
        sources = frozenset().union(*map(space.sources, terms))
        return [
            v for v in frozen.variables.values() if v in sources and v not in self._report.sizes
        ]

    def row(self) -> tuple[str, ...]:
        """The text for each of `COLUMNS`."""
        box = f"({', '.join(map(str, self.box))})"
        count = "?" if self._count is None else f"{self._count:,}"
        size = f"{self.allocation:,}" if isinstance(self.allocation, int) else str(self.allocation)
        verdict = ("yes" if self.exact else "no") + (self.reason and f": {self.reason}")
        return self.name, self.place, box, count, size, self.storage, verdict

    def __repr__(self) -> str:
        return format_table(COLUMNS, [self.row()])


class Report(Mapping[Any, StageReport], Displayable):
    """A `StageReport` for each stage that has loops, by tensor or by name. Prints as a table."""

    def __init__(
        self, program: Program, sizes: dict[Expr, Expr], target: Target, scalarize: bool
    ) -> None:
        self.program, self.sizes = program, sizes
        self._target, self._scalarize = target, scalarize
        self._stages = {stage: StageReport(self, stage) for stage in program.schedule.stages}

    def evaluate(self, size: Expr) -> Any:
        return evaluate(self.program.size_names.spelled_out(size), self.sizes)

    @cached_property
    def placement(self) -> tuple[Mapping[Buffer, str], Mapping[Buffer, Verdict]]:
        done = self.program.optimized(self._target.vector_bytes, self._scalarize, strict_fp=False)
        return done.storage, done.verdicts

    def __getitem__(self, key: Any) -> StageReport:
        schedule = self.program.schedule.source
        if isinstance(key, Tensor | Operation):
            found = [s for s in self._stages if key in schedule and s.source is schedule[key]]
        else:
            found = [s for s in self._stages if key in (s.name, *(t.name for t in s.tensors))]
        return self._stages[only_match(found, key, (stage.name for stage in self._stages))]

    def __iter__(self) -> Iterator[Any]:
        """Each stage's name, or its tensor if another stage has that name too."""
        names = [stage.name for stage in self._stages]
        return (s.name if names.count(s.name) == 1 else s.tensors[0] for s in self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    def rows(self) -> list[tuple[str, ...]]:
        return [stage.row() for stage in self._stages.values()]

    def __repr__(self) -> str:
        return format_table(COLUMNS, self.rows())


def analyze(
    schedule: Schedule,
    args: Sequence[Any],
    sizes: Mapping[Any, int] | None = None,
    *,
    target: str | Target = "native",
    scalarize: bool = True,
) -> Report:
    """Each stage's box, evaluations and buffer. `sizes` gives values to symbolic sizes."""
    program = make_program(schedule, args, "main")
    return Report(program, program.schedule.size_values(sizes), resolve_target(target), scalarize)
