"""Builds the loop nest of a schedule from its bounds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial, reduce

from ..bounds.infer.region import Turns
from ..bounds.inference import Bounds
from ..bounds.scan.loop_domains import Level, LoopDomain, start_domain, update_domain
from ..bounds.scan.rows import Row, rows
from ..bounds.scan.scanning import Context, LoopPiece
from ..bounds.sets.operations import Set
from ..ir.arith.inequalities import conjuncts
from ..ir.arith.polynomial import ceil_div, normalize
from ..ir.errors import ScheduleError
from ..ir.expr import Const, Var, all_of, index, maximum
from ..ir.memory import product
from ..ir.stmt import NOTHING, Allocate, For, Let, LoopKind, Stmt, block, when
from ..passes.bindings import assign
from ..schedule.frozen.stage import Loop, LoweredStage
from ..tensor.extern import ExternOp
from ..tensor.tensor import Tensor
from .elements import first_value, step
from .prefetches import add_prefetches
from .scatters import Scattering
from .storage import Storage
from .sums import Accumulators, Inside
from .tensorize import Tensorized
from .views import Window, bind_views

_COPIES_PER_STAGE = 3
"""Into how many loops a region with long holes may cut a stage."""


class NestBuilder:
    """Subclasses may wrap `stage`, `loop` and `element`, to measure them.

    With `strict_fp`, the terms of a sum are added in the schedule's order, however many they are.
    """

    def __init__(self, bounds: Bounds, strict_fp: bool = False) -> None:
        self.strict_fp = strict_fp
        self.bounds, self.schedule, self.space = bounds, bounds.schedule, bounds.space
        self.storage = Storage(bounds)
        self._attached: dict[Loop | None, list[LoweredStage]] = defaultdict(list)
        self._stored: dict[Loop | None, list[LoweredStage]] = defaultdict(list)
        for stage in self.schedule.stages:
            self._attached[stage.place].append(stage)
            depth = len(stage.path) if stage.store_depth is None else stage.store_depth
            self._stored[stage.path[depth - 1] if depth else None].append(stage)
        self._scope: list[Var] = []
        self._turns: dict[LoweredStage, Collection[int]] = {}
        """For each recurrence whose tensors run in turn, those whose loops are being built."""
        self._copies = _COPIES_PER_STAGE

    def build(self) -> Stmt:
        context = Context(self.space, self.bounds.domains.assumed)
        stages = self._stages(None, context)
        return block([*self._definitions(None, stages), *self._allocations(None), *stages])

    def stage(self, stage: LoweredStage, context: Context) -> Stmt:
        """All of a stage's loops, with the stages that are attached to them."""
        if stage.is_tensorized:
            return Tensorized(self.bounds, self.storage, stage, self._loops, self.strict_fp).stage(
                context
            )
        return self.written_out(stage, context)

    def written_out(self, stage: LoweredStage, context: Context) -> Stmt:
        """As `stage`, with no intrinsic in the place of any loop."""
        start = start_domain(self.space, self.bounds[stage])
        if turns := self.bounds[stage].in_turns:
            return self._in_turns(stage, start, turns, context)
        outer, inner = start.levels[: stage.start_position], start.levels[stage.start_position :]
        outer = outer[len(stage.partners) :]
        if stage.scatter is not None:
            scatter = Scattering(
                self.bounds, self.storage, stage, start, self._loops, self.strict_fp
            )
            inside = partial(scatter.inside, partial(self.element, stage, start))
            return scatter.around(self._loops(stage, outer, context, inside, is_last=not inner))
        sums = Accumulators(self.bounds, self.storage, stage, start, self._loops, self.strict_fp)

        def first_values(context: Context) -> Stmt:
            if isinstance(stage.op, ExternOp):
                first = self._extern(stage, stage.op)
            else:
                first = first_value(self.storage, stage, start, sums)
            return self.storage.guarded(start.points, self.element(stage, start, first), context)

        def rest(context: Context) -> Stmt:
            started = self._loops(stage, inner, context, first_values, is_last=True)
            if stage.reduction is None:
                return started
            domain = update_domain(self.space, self.bounds[stage])
            update = partial(
                self.storage.guarded, domain.points, step(self.storage, stage, domain, sums)
            )
            updates = sums.in_blocks(domain, domain.levels, context, update, True)
            return sums.around(context, block([started, updates]))

        return self._loops(stage, outer, context, rest, is_last=not inner)

    def _in_turns(
        self, stage: LoweredStage, domain: LoopDomain, turns: Turns, context: Context
    ) -> Stmt:
        """The tensors of a recurrence, each turn of them with inner loops of its own."""
        shared, inner = domain.levels[: turns.shared], domain.levels[turns.shared :]
        cells = self.storage.cells(stage, domain.coordinates)
        values = self.storage.values(stage.body, domain.coordinates)
        served = self.bounds.recurrences[stage].dependences.served
        last = stage.loops[turns.shared - 1] if turns.shared else None
        attached = self._attached[last] if last else []

        def one_turn(turn: int, context: Context) -> Stmt:
            own = self._turns[stage] = [at for at, n in enumerate(turns.of_tensors) if n == turn]
            due = [s for s in attached if min(turns.of_tensors[at] for at in served[s]) == turn]
            facts = self.bounds.required.iteration(last).facts if last and due else []
            before = self._families(due, context.assuming(facts))
            stores = assign(
                [cells[at] for at in own], [values[at] for at in own], stage.source.streams
            )
            stores = stores if turn else self.element(stage, domain, stores)
            loops = self._loops(
                stage, inner, context, partial(self.storage.guarded, domain.points, stores), True
            )
            del self._turns[stage]
            return block([*before, loops])

        def all_turns(context: Context) -> Stmt:
            return block(one_turn(turn, context) for turn in sorted(set(turns.of_tensors)))

        return self._loops(stage, shared, context, all_turns, is_last=not inner)

    def element(self, stage: LoweredStage, domain: LoopDomain, statement: Stmt) -> Stmt:
        """The statement that runs once for each element that the stage computes."""
        return statement

    # Loops

    def _loops(
        self,
        stage: LoweredStage,
        levels: Sequence[Level],
        context: Context,
        inside: Inside,
        is_last: bool,
    ) -> Stmt:
        if not levels:
            return inside(context)
        if (found := rows(context, levels, self._row_copies(stage, levels))) is not None:
            return self._rows(stage, levels, found, inside, is_last)
        level, deeper = levels[0], levels[1:]
        kind, width = self._kind(stage, level)
        copies = self._copies
        # A range that is loaded from memory must not be read in a tail iteration.
        is_strict = (is_last and not deeper) or bool(self.bounds[stage].loop_ranges.opens_at)
        pieces = context.pieces(level, copies * (width is None), is_strict)
        self._copies = max(copies // max(len(pieces), 1), 1)
        self._scope.append(level.var)
        loop = next((each for each in stage.loops if each.var is level.var), None)
        loops = []
        for piece in pieces:
            body = self._iteration(
                loop, piece.context, lambda k: self._loops(stage, deeper, k, inside, is_last)
            )
            loops.append(self.loop(stage, level, piece, body, kind, width))
        self._scope.pop()
        self._copies = copies
        return block(loops)

    def _row_copies(self, stage: LoweredStage, levels: Sequence[Level]) -> int:
        """Two rows may share an iteration of an outer piece, and would both run its stages."""
        axis = levels[0].split_axis
        outer = {level.var for level in levels[: axis.pieces - 1]} if axis else set()
        is_shared = any(loop.var in outer and self._has_stages(loop) for loop in stage.loops)
        return 1 if is_shared else self._copies

    def _rows(
        self,
        stage: LoweredStage,
        levels: Sequence[Level],
        found: list[Row],
        inside: Inside,
        is_last: bool,
    ) -> Stmt:
        control, copies = self.storage.control, self._copies
        self._copies = max(copies // max(len(found), 1), 1)
        statements = []
        for row in found:
            ends = [Let(name, control(value)) for name, value in row.ends.items()]
            inner = [*row.levels, *levels[len(row.levels) :]]
            loops = self._loops(stage, inner, row.context, inside, is_last)
            statements.append(when(control(row.before), block([*ends, loops])))
        self._copies = copies
        return block(statements)

    def _kind(self, stage: LoweredStage, level: Level) -> tuple[LoopKind, int | None]:
        kind = stage.kind(level.axis)
        if kind not in ("vectorized", "unrolled"):
            return kind, None
        if not isinstance(level.extent, Const):
            raise ScheduleError(
                f"stage {stage.name}: axis {level.axis.name} cannot be {kind}: its extent "
                f"{level.extent} is not a constant. Split it by a constant factor, and use the "
                "inner piece."
            )
        return kind, level.extent.value

    def loop(
        self,
        stage: LoweredStage,
        level: Level,
        piece: LoopPiece,
        body: Stmt,
        kind: LoopKind,
        width: int | None,
    ) -> Stmt:
        control, var, attributes = self.storage.control, level.var, stage.attributes(level.axis)
        body = when(control(piece.inside), body)
        if body is NOTHING:
            return NOTHING
        body = block([*self._definitions(var, [body]), body])
        sharers = [own for each in stage.loops if each.var is var for own in each.sharers[1:]]
        requests = [attributes, *(each.stage.attributes(each.axis) for each in sharers)]
        for tensor, offset in (
            pair
            for each in requests
            for pair in zip(each.prefetch_data, each.prefetch_offset, strict=True)
        ):
            if (producer := self.schedule.stage_of.get(tensor)) and producer.is_inlined:
                continue  # it has no memory to fetch
            if level.extent is index(1) and stage.declared_extent(level.axis) is not index(1):
                continue  # its readers need no later iteration
            if level.extent is index(1):
                raise ScheduleError(
                    f"stage {stage.name}: axis {level.axis.name} has one iteration, so there is no "
                    f"later one to prefetch {tensor.name} for. Prefetch on an outer axis."
                )
            body = add_prefetches(
                body, self.storage.buffer(tensor), var, self.schedule.size(offset)
            )
        start, stop = control(piece.start), control(piece.stop)
        if piece.step > 1:
            counter = Var(f"{var.name}.step")
            body = block([Let(var, normalize(start + counter * piece.step)), body])
            var, start, stop = counter, index(0), ceil_div(stop - start, index(piece.step))
        thread = attributes.bind_thread
        note = "" if thread is None else f"bound to {thread.thread_tag}"
        return when(control(piece.before), For(var, start, stop, body, kind, width, note))

    def _definitions(self, var: Var | None, users: Sequence[Stmt]) -> list[Stmt]:
        """The named values that `users` need, of those that become available with `var`."""
        space, scope = self.space, set(self._scope)
        symbols = (symbol for user in users if space.definitions for symbol in user.symbols)
        lets: list[Stmt] = []
        for name in space.names_in(*(each for each in symbols if isinstance(each, Var))):
            value = space.definitions[name]
            loops = {
                source
                for source in space.sources(value)
                if isinstance(source, Var)
                and not (self.schedule.is_parameter(source) or source in space.definitions)
            }
            if loops <= scope and (var is None or var in loops):
                lets.append(Let(name, self.storage.control(value)))
        return lets

    # Attached stages

    def _has_stages(self, loop: Loop) -> bool:
        return bool(self._attached[loop] or self._stored[loop])

    def _iteration(self, loop: Loop | None, context: Context, inside: Inside) -> Stmt:
        if loop is None or not self._has_stages(loop):
            return inside(context)
        if loop.sharers[1:]:
            return block([*self._allocations(loop), *self._stages(loop, context), inside(context)])
        iteration = self.bounds.required.iteration(loop)
        missing = context.missing(iteration.conditions)
        context = context.assuming(missing)
        stages = self._stages(loop, context.assuming(iteration.facts))
        body = block([*self._allocations(loop), *stages, inside(context)])
        return when(self.storage.control(all_of(missing)), body)

    def _stages(self, loop: Loop | None, context: Context) -> list[Stmt]:
        stages = self._attached[loop]
        if loop and (turns := self.bounds[loop.stage].in_turns):
            if loop.position == turns.shared - 1:
                return []  # each runs before the first turn that needs it
            if (turn := self._turns.get(loop.stage)) is not None:
                served = self.bounds.recurrences[loop.stage].dependences.served
                stages = [stage for stage in stages if not served[stage].isdisjoint(turn)]
        return self._families(stages, context)

    def _families(
        self, stages: Sequence[LoweredStage], context: Context, depth: int = 0
    ) -> list[Stmt]:
        """The loops of `stages` from `depth` inward, as one where `compute_with` says so."""
        nests = []
        for stage in stages:
            if depth >= len(stage.partners):
                nests.append(self._if_needed(stage, context))
            elif stage is stage.partners[depth][0]:
                nests.append(self._shared_loop(stage, context, depth))
        return nests

    def _shared_loop(self, first: LoweredStage, context: Context, depth: int) -> Stmt:
        """It reaches the iterations of all its stages, each of which then picks out its own."""
        members = first.partners[depth]
        own = [start_domain(self.space, self.bounds[each]).levels[depth] for each in members]
        extent = normalize(reduce(maximum, (each.extent for each in own)))
        points = reduce(Set.union, (each.points for each in own)).coalesce()
        level = Level(own[0].axis, own[0].var, extent, points, [])

        def inside(context: Context) -> Stmt:
            return block(self._families(members, context, depth + 1))

        return self._loops(first, [level], context, inside, is_last=False)

    def _if_needed(self, stage: LoweredStage, context: Context) -> Stmt:
        """A derived size may be positive where nothing is needed, so no loop would be empty."""
        if not self.bounds.domains.sizes:
            return self.stage(stage, context)
        space, bounds = self.space, self.bounds[stage]
        needed = space.eliminate(bounds.region.points, lambda term: not space.is_invariant(term))
        filled = context.assuming([normalize(extent > 0) for extent in bounds.box.extents])
        tests = list(conjuncts(filled.guard(needed.remove_divs().coalesce())))
        return when(all_of(tests), self.stage(stage, context.assuming(tests)))

    def _allocations(self, loop: Loop | None) -> list[Stmt]:
        elsewhere = {*self.schedule.args, *self.schedule.stored_in}
        tensors = (tensor for stage in self._stored[loop] for tensor in self._owned(stage))
        return [Allocate(self.storage.buffer(t)) for t in tensors if t not in elsewhere]

    def _owned(self, stage: LoweredStage) -> list[Tensor]:
        return [*stage.tensors, *(t for t in stage.marks if self.schedule.stage_of[t] is stage)]

    def _extern(self, stage: LoweredStage, op: ExternOp) -> Stmt:
        views = (*op.input_placeholders, *op.output_placeholders)
        windows = {}
        for view, tensor in zip(views, (*op.inputs, *stage.tensors), strict=True):
            buffer = self.storage.buffer(tensor)
            strides = [product(buffer.shape[at + 1 :]) for at in range(tensor.ndim)]
            windows[view] = Window(buffer, index(0), strides)
        return bind_views(self.schedule, stage.name, op.body, windows, {})
