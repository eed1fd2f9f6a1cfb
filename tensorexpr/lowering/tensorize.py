"""The loops of a tensorized stage: the outer ones as usual, and the intrinsic for the rest.

A partial tile, which the intrinsic cannot do, runs the stage's own loops.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial

from ..bounds.inference import Bounds
from ..bounds.scan.loop_domains import Level, LoopDomain, start_domain, update_domain
from ..bounds.scan.scanning import Context
from ..ir.arith.polynomial import linear_in, normalize
from ..ir.errors import ScheduleError
from ..ir.expr import FALSE, TRUE, Const, Expr, Var, all_of, index, mentions
from ..ir.node import substitute
from ..ir.stmt import NOTHING, Stmt, block, specialize, when
from ..schedule.frozen.stage import LoweredStage
from ..schedule.relations import Span, point, whole
from ..tensor.axis import IterVar
from ..tensor.extern import BufferView
from ..tensor.tensor import Tensor
from .elements import first_value, step
from .match_intrinsic import Match, Placement, Tile
from .storage import Storage
from .sums import Accumulators, Inside, Loops
from .views import Window, bind_views


class Tensorized:
    """`loops` builds the loops that are not covered, with the stages attached to them."""

    def __init__(
        self, bounds: Bounds, storage: Storage, stage: LoweredStage, loops: Loops, strict_fp: bool
    ) -> None:
        self._bounds, self._storage, self._stage, self._loops = bounds, storage, stage, loops
        marked = [loop for loop in stage.loops if stage.attributes(loop.axis).tensor_intrin]
        self._position, axis = marked[0].position, marked[0].axis
        intrin = stage.attributes(axis).tensor_intrin
        assert intrin is not None
        self._intrin = intrin
        self._subject = (
            f"stage {stage.name}: axis {axis.name} cannot be tensorized by {self._intrin.name}"
        )
        self._covered = set(stage.leaves[self._position :])
        self._start = start_domain(bounds.space, bounds[stage])
        is_plain = stage.reduction is None
        self._update = self._start if is_plain else update_domain(bounds.space, bounds[stage])
        if len(marked) > 1:
            raise self._error(f"{marked[1].axis.name} is tensorized too. Keep one of the two")
        self._check_loops()
        self._tiles = self._find_tiles()
        self._match = Match(bounds.schedule, stage, self._intrin, self._tiles, self._subject)
        self._sums = Accumulators(
            bounds, storage, stage, self._start, loops, strict_fp, self._position
        )

    def stage(self, context: Context) -> Stmt:
        outer = self._start.levels[: min(self._position, self._stage.start_position)]

        def inside(context: Context) -> Stmt:
            return self._sums.around(context, self._inside_spatial_loops(context))

        return self._loops(self._stage, outer, context, inside, False)

    def _inside_spatial_loops(self, context: Context) -> Stmt:
        stage, intrin = self._stage, self._intrin
        reducing = [leaf for leaf in stage.leaves[: self._position] if leaf.is_reduction]
        if not reducing and intrin.body is not None:
            return self._call(self._update, self._bound(intrin.body), self._whole, context)
        if intrin.reduce_update is None or stage.reduction is None:
            raise self._error(
                "the intrinsic has no statement for these loops. Return (body, reset, update) "
                "from its function, or tensorize outside all reduce loops"
            )
        update = self._bound(intrin.reduce_update)
        if intrin.reduce_init is not None:
            reset = self._reset(self._bound(intrin.reduce_init))
            return block(
                [
                    self._nest(self._start, context, reset, self._starts),
                    self._nest(self._update, context, update, self._steps),
                ]
            )
        ends = [end for pair in stage.reduce_ranges.values() for end in pair]
        is_regular = all(isinstance(end, Const) for end in ends) and all(
            start < stop for start, stop in stage.reduce_ranges.values()
        )
        if intrin.body is None or not is_regular or stage.reduction.condition is not TRUE:
            raise self._error(
                "nothing would start the reduction, whose first step may never come. "
                "Give the intrinsic a reset"
            )
        is_first = all_of(stage.vars[leaf].equal(index(0)) for leaf in reducing)

        def remainder(context: Context) -> Stmt:
            return self._whole(context, is_first)

        call = when(is_first, self._bound(intrin.body), update)
        return self._nest(self._update, context, call, remainder)

    def _nest(self, domain: LoopDomain, context: Context, call: Stmt, remainder: Inside) -> Stmt:
        """The loops of `domain` from the first reduce axis to the covered ones, around `call`."""
        stage = self._stage
        levels = self._levels(domain)[stage.start_position :]
        outer = [level for level in levels if level.axis not in self._covered]
        inside = partial(self._call, domain, call, remainder)
        if domain is self._start:
            return self._loops(stage, outer, context, inside, False)
        return self._sums.in_blocks(domain, outer, context, inside, False)

    def _call(self, domain: LoopDomain, call: Stmt, remainder: Inside, context: Context) -> Stmt:
        running, is_full = context.tile_tests(domain.points, self._inner(self._levels(domain)))
        if running is FALSE:
            return NOTHING
        if is_full is FALSE:
            raise self._error(
                "every tile is partial, so the intrinsic would never run. Split by smaller "
                "factors, or pad the tensors"
            )
        control = self._storage.control
        if is_full is TRUE:
            return when(control(running), call)
        return when(control(is_full & running), call, remainder(context))

    # Partial tiles

    def _inner(self, levels: Sequence[Level]) -> list[Level]:
        return [level for level in levels if level.axis in self._covered]

    def _over(self, levels: Sequence[Level], context: Context, inside: Inside) -> Stmt:
        return self._loops(self._stage, self._inner(levels), context, inside, False)

    def _starts(self, context: Context, depth: int = 0) -> Stmt:
        storage, start = self._storage, self._start
        first = first_value(storage, self._stage, start, self._sums)
        return self._over(
            start.levels[depth:], context, partial(storage.guarded, start.points, first)
        )

    def _steps(self, context: Context, depth: int = 0) -> Stmt:
        storage, update = self._storage, self._update
        each = partial(
            storage.guarded, update.points, step(storage, self._stage, update, self._sums)
        )
        return self._over(self._levels(update)[depth:], context, each)

    def _whole(self, context: Context, is_first: Expr = TRUE) -> Stmt:
        """What the intrinsic's body does, or its update unless `is_first`."""
        stage, levels = self._stage, self._start.levels
        shared = stage.start_position
        outer = (level for level in levels if level.axis not in self._covered)
        own: dict[Expr, Expr] = {level.var: stage.vars[level.axis] for level in outer}

        def inside(context: Context) -> Stmt:
            started = when(is_first, specialize(self._starts(context, shared), own))
            return block([started, self._steps(context, shared)])

        return self._over(levels[:shared], context, inside)

    def _levels(self, domain: LoopDomain) -> list[Level]:
        """With the loops that the start and the update share."""
        shared = [] if domain is self._start else self._start.levels[: self._stage.start_position]
        return [*shared, *domain.levels]

    def _reset(self, statement: Stmt) -> Stmt:
        """Moves a statement to the loops that start the reduction, as if at its first step."""
        stage = self._stage
        values: dict[Expr, Expr] = {stage.vars[leaf]: index(0) for leaf in stage.leaves}
        values |= {stage.vars[level.axis]: level.var for level in self._start.levels}
        return specialize(statement, values)

    # Checks

    def _error(self, text: str) -> ScheduleError:
        return ScheduleError(f"{self._subject}: {text}.")

    def _check_loops(self) -> None:
        stage = self._stage
        for other in self._bounds.schedule.stages:
            if other.place and other.place.stage is stage and other.place.axis in self._covered:
                raise self._error(
                    f"{other.name} is computed inside {other.place}, which the intrinsic "
                    "replaces. Attach it further out"
                )
        if stage.scatter is not None or self._bounds[stage].in_turns:
            raise self._error(
                "an intrinsic is declared by a te.compute, which neither scatters nor has its "
                "tensors wait for each other. Tensorize a stage that feeds this one"
            )
        if not {level.axis for level in self._start.levels} <= set(stage.leaves):
            raise self._error("an output axis is fused with a reduce axis. Leave them apart")

    def _find_tiles(self) -> dict[IterVar, Tile]:
        stage, loop_ranges = self._stage, self._bounds[self._stage].loop_ranges
        tree = loop_ranges.tree

        @cache
        def span(axis: IterVar) -> Span | None:
            if axis in tree.used_by:
                return tree.used_by[axis].parent_span(axis, tree, span)
            if axis not in self._covered:
                return point(stage.vars[axis])
            return None if axis in tree.starts else whole(tree.extent(axis))

        tiles = {}
        for axis in stage.coordinates:
            origin = loop_ranges.origins[axis]
            if (covered := span(axis)) is not None:
                tiles[axis] = Tile(normalize(origin + covered.first), covered.length, index(1))
                continue
            value = normalize(origin + tree.value(axis))
            moving = [leaf for leaf in self._covered if mentions(value, stage.vars[leaf])]
            linear = linear_in(value, stage.vars[moving[0]]) if len(moving) == 1 else None
            if linear is None:
                raise self._error(
                    f"the covered loops do not run over evenly spaced {axis.name}. "
                    "Tensorize the inner pieces of splits"
                )
            tiles[axis] = Tile(linear[1], tree.extent(moving[0]), linear[0])
        return tiles

    # Buffers

    def _bound(self, statement: Stmt) -> Stmt:
        stage, intrin, storage = self._stage, self._intrin, self._storage
        places = [*(self._match.inputs[tensor] for tensor in intrin.inputs), *self._match.outputs]
        windows = {
            view: self._window(view, place)
            for view, place in zip(intrin.buffers, places, strict=True)
        }
        given = self._match.values
        values = dict(zip(given, storage.values(list(given.values()), {}), strict=True))
        return bind_views(self._bounds.schedule, stage.name, statement, windows, values)

    def _window(self, view: BufferView, place: Placement) -> Window:
        storage, tensor = self._storage, place.tensor
        assert isinstance(tensor, Tensor)
        buffer, offsets = storage.buffer(tensor), [Var("offset") for _ in view.shape]
        element = storage.values(place.element(offsets), {})
        position = buffer.offset(storage.indices(tensor, element))
        strides = []
        for offset in offsets:
            linear = linear_in(position, offset)
            if linear is None or mentions(linear[0], *offsets):
                raise self._error(
                    f"a tile of {tensor.name} has no fixed strides, as its buffer wraps around. "
                    "Drop store_at, or copy the tile with cache_read"
                )
            strides.append(linear[0])
        first = normalize(substitute(position, dict.fromkeys(offsets, index(0))))
        return Window(buffer, first, strides)
