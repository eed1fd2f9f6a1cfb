"""Builds the loop nest of a plan from its bounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from ..bounds.inference import Bounds
from ..bounds.loop_domains import Level, LoopDomain, start_domain, update_domain
from ..bounds.rows import Row, rows
from ..bounds.scanning import Known, Run
from ..ir.errors import ScheduleError
from ..ir.expr import Const, Expr, Var, all_of, cast, index
from ..ir.memory import Load, product
from ..ir.node import postorder
from ..ir.polynomial import canonical, ceil_div
from ..ir.stmt import NOTHING, Allocate, For, Let, LoopKind, Stmt, Store, block, when
from ..schedule.plan import Loop, Step
from ..tensor.extern import ExternOp
from ..tensor.tensor import Tensor
from .accesses import bind
from .prefetch import add_prefetches
from .storage import Storage
from .sums import Accumulators, Inside
from .tensorize import Tensorized
from .views import Window, bind_views

_COPIES_PER_STAGE = 3
"""Into how many loops a region with long holes may cut a stage."""


class NestBuilder:
    """Subclasses may wrap `stage` and `element`, to measure them.

    With `strict_fp`, the terms of a sum are added in the schedule's order, however many they are.
    """

    def __init__(self, bounds: Bounds, strict_fp: bool = False) -> None:
        self.strict_fp = strict_fp
        self.bounds, self.plan, self.space = bounds, bounds.plan, bounds.space
        self.storage = Storage(bounds)
        self._attached: dict[Loop | None, list[Step]] = defaultdict(list)
        self._stored: dict[Loop | None, list[Step]] = defaultdict(list)
        for step in self.plan.steps:
            self._attached[step.place].append(step)
            depth = len(step.path) if step.store_depth is None else step.store_depth
            self._stored[step.path[depth - 1] if depth else None].append(step)
        self._scope: list[Var] = []
        self._copies = _COPIES_PER_STAGE

    def build(self) -> Stmt:
        known = Known(self.space, self.bounds.domains.assumed)
        body = block([*self._allocations(None), *self._stages(None, known)])
        return block([*self._definitions(None), body])

    def stage(self, step: Step, known: Known) -> Stmt:
        """All of a step's loops, with the stages that are attached to them."""
        if step.is_tensorized:
            return Tensorized(self.bounds, self.storage, step, self._loops, self.strict_fp).stage(
                known
            )
        return self.written_out(step, known)

    def written_out(self, step: Step, known: Known) -> Stmt:
        """As `stage`, with no intrinsic in the place of any loop."""
        start = start_domain(self.space, self.bounds[step])
        outer, inner = start.levels[: step.start_position], start.levels[step.start_position :]
        sums = Accumulators(self.bounds, self.storage, step, start, self._loops, self.strict_fp)

        def first_values(known: Known) -> Stmt:
            return self._innermost(start, known, self.element(step, self._start(step, start, sums)))

        def rest(known: Known) -> Stmt:
            started = self._loops(step, inner, known, first_values, is_last=True)
            if not step.sequential_ranges and step.reduction is None:
                return started
            domain = update_domain(self.space, self.bounds[step])
            update = self._update(step, domain, sums)
            updates = sums.in_blocks(
                domain, domain.levels, known, lambda k: self._innermost(domain, k, update), True
            )
            return sums.around(known, block([started, updates]))

        return self._loops(step, outer, known, rest, is_last=not inner)

    def element(self, step: Step, statement: Stmt) -> Stmt:
        """The statement that runs once for each element that the step computes."""
        return statement

    def _innermost(self, domain: LoopDomain, known: Known, statement: Stmt) -> Stmt:
        return when(self.storage.control(known.guard(domain.points)), statement)

    # Loops

    def _loops(
        self, step: Step, levels: Sequence[Level], known: Known, inside: Inside, is_last: bool
    ) -> Stmt:
        if not levels:
            return inside(known)
        if (found := rows(known, levels, self._row_copies(step, levels))) is not None:
            return self._rows(step, levels, found, inside, is_last)
        level, deeper = levels[0], levels[1:]
        kind, width = self._kind(step, level)
        copies = self._copies
        # A range that is loaded from memory must not be read in a surplus iteration.
        is_strict = (is_last and not deeper) or bool(self.bounds[step].frame.opens_at)
        runs = known.runs(level, copies * (width is None), is_strict)
        self._copies = max(copies // max(len(runs), 1), 1)
        self._scope.append(level.var)
        loop = next((each for each in step.loops if each.var is level.var), None)
        loops = []
        for run in runs:
            body = self._iteration(
                loop, run.known, lambda k: self._loops(step, deeper, k, inside, is_last)
            )
            loops.append(self._loop(step, level, run, body, kind, width))
        self._scope.pop()
        self._copies = copies
        return block(loops)

    def _row_copies(self, step: Step, levels: Sequence[Level]) -> int:
        """Two rows may share an iteration of an outer piece, and would both run its stages."""
        axis = levels[0].split_axis
        outer = {level.var for level in levels[: axis.pieces - 1]} if axis else set()
        is_shared = any(loop.var in outer and self._has_stages(loop) for loop in step.loops)
        return 1 if is_shared else self._copies

    def _rows(
        self, step: Step, levels: Sequence[Level], found: list[Row], inside: Inside, is_last: bool
    ) -> Stmt:
        control, copies = self.storage.control, self._copies
        self._copies = max(copies // max(len(found), 1), 1)
        statements = []
        for row in found:
            ends = [Let(name, control(value)) for name, value in row.ends.items()]
            inner = [*row.levels, *levels[len(row.levels) :]]
            loops = self._loops(step, inner, row.known, inside, is_last)
            statements.append(when(control(row.before), block([*ends, loops])))
        self._copies = copies
        return block(statements)

    def _kind(self, step: Step, level: Level) -> tuple[LoopKind, int | None]:
        kind = step.kind(level.axis)
        if kind not in ("vectorized", "unrolled"):
            return kind, None
        if not isinstance(level.extent, Const):
            raise ScheduleError(
                f"stage {step.name}: axis {level.axis.name} cannot be {kind}: its extent "
                f"{level.extent} is not a constant. Split it by a constant factor, and use the "
                "inner piece."
            )
        return kind, level.extent.value

    def _loop(
        self, step: Step, level: Level, run: Run, body: Stmt, kind: LoopKind, width: int | None
    ) -> Stmt:
        control, var, attributes = self.storage.control, level.var, step.attributes(level.axis)
        body = when(control(run.inside), body)
        if body is NOTHING:
            return NOTHING
        body = block([*self._definitions(var), body])
        for tensor, offset in zip(
            attributes.prefetch_data, attributes.prefetch_offset, strict=True
        ):
            if (producer := self.plan.step_of.get(tensor)) and producer.is_inlined:
                continue  # it has no memory to fetch
            if level.extent is index(1):
                raise ScheduleError(
                    f"stage {step.name}: axis {level.axis.name} has one iteration, so there is no "
                    f"later one to prefetch {tensor.name} for. Prefetch on an outer axis."
                )
            body = add_prefetches(body, self.storage.buffer(tensor), var, self.plan.size(offset))
        start, stop = control(run.start), control(run.stop)
        if run.step > 1:
            counter = Var(f"{var.name}.step")
            body = block([Let(var, canonical(start + counter * run.step)), body])
            var, start, stop = counter, index(0), ceil_div(stop - start, index(run.step))
        thread = attributes.bind_thread
        note = "" if thread is None else f"bound to {thread.thread_tag}"
        return when(control(run.before), For(var, start, stop, body, kind, width, note))

    def _definitions(self, var: Var | None) -> list[Stmt]:
        """The named values that become available with `var`. Those that go unused are dropped."""
        space, scope = self.space, set(self._scope)
        lets: list[Stmt] = []
        for name, value in space.definitions.items():
            loops = {
                source
                for source in space.sources(value)
                if isinstance(source, Var)
                and not (self.plan.is_given(source) or source in space.definitions)
            }
            if isinstance(name, Var) and loops <= scope and (var is None or var in loops):
                lets.append(Let(name, self.storage.control(value)))
        return lets

    # Attached stages

    def _has_stages(self, loop: Loop) -> bool:
        return bool(self._attached[loop] or self._stored[loop])

    def _iteration(self, loop: Loop | None, known: Known, inside: Inside) -> Stmt:
        if loop is None or not self._has_stages(loop):
            return inside(known)
        iteration = self.bounds.needs.iteration(loop)
        missing = known.missing(iteration.conditions)
        known = known.assuming(missing)
        stages = self._stages(loop, known.assuming(iteration.facts))
        body = block([*self._allocations(loop), *stages, inside(known)])
        return when(self.storage.control(all_of(missing)), body)

    def _stages(self, loop: Loop | None, known: Known) -> list[Stmt]:
        return [self.stage(step, known) for step in self._attached[loop]]

    def _allocations(self, loop: Loop | None) -> list[Stmt]:
        elsewhere = {*self.plan.args, *self.plan.stored_in}
        tensors = (tensor for step in self._stored[loop] for tensor in self._owned(step))
        return [Allocate(self.storage.buffer(t)) for t in tensors if t not in elsewhere]

    def _owned(self, step: Step) -> list[Tensor]:
        return [*step.tensors, *(t for t in step.marks if self.plan.step_of[t] is step)]

    # Statements

    def _start(self, step: Step, domain: LoopDomain, sums: Accumulators) -> Stmt:
        if isinstance(step.op, ExternOp):
            return self._extern(step, step.op)
        if not step.body:
            return NOTHING
        values = step.body if step.reduction is None else step.reduction.start_values
        stored = self.storage.values(values, domain.coordinates)
        return _stores(sums.cells(domain), stored, step.stage.streams and step.reduction is None)

    def _update(self, step: Step, domain: LoopDomain, sums: Accumulators) -> Stmt:
        if step.reduction is None:
            return NOTHING
        reduction = step.reduction.widened()
        count = len(reduction.source)
        condition, *parts = self.storage.values(
            [reduction.condition, *reduction.source, *reduction.combined], domain.coordinates
        )
        terms, combined = parts[:count], parts[count:]
        lets: list[Stmt] = []
        if any(node.impure for node in postorder(terms)):  # the reducer may use a term lazily
            terms = [bind("term", term, lets) for term in terms]
        cells = sums.cells(domain)
        values = reduction.replace(combined=tuple(combined)).step(cells, terms)
        return when(condition, block([*lets, _stores(cells, values, False)]))

    def _extern(self, step: Step, op: ExternOp) -> Stmt:
        views = (*op.input_placeholders, *op.output_placeholders)
        windows = {}
        for view, tensor in zip(views, (*op.inputs, *step.tensors), strict=True):
            buffer = self.storage.buffer(tensor)
            strides = [product(buffer.shape[at + 1 :]) for at in range(tensor.ndim)]
            windows[view] = Window(buffer, index(0), strides)
        return bind_views(self.plan, step.name, op.body, windows, {})


def _stores(cells: Sequence[Load], values: Sequence[Expr], streaming: bool) -> Stmt:
    lets: list[Stmt] = []
    pairs = list(zip(cells, values, strict=True))
    if len(pairs) > 1:  # compute all, then store: no value may see another's new value
        pairs = [(cell, bind(cell.buffer.name, value, lets)) for cell, value in pairs]
    stores = (Store(c.buffer, c.indices, cast(v, c.dtype), None, streaming) for c, v in pairs)
    return block([*lets, *stores])
