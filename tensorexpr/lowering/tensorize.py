"""The loops of a tensorized stage: the outer ones as usual, and the intrinsic for the rest."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache

from ..bounds.inference import Bounds
from ..bounds.scan.loop_domains import Level, LoopDomain, start_domain, update_domain
from ..bounds.scan.scanning import Context
from ..ir.arith.inequalities import within
from ..ir.arith.polynomial import linear_in, normalize
from ..ir.errors import ScheduleError
from ..ir.expr import TRUE, Const, Expr, Var, all_of, index, mentions
from ..ir.node import substitute
from ..ir.stmt import Stmt, block, specialize, when
from ..schedule.frozen.stage import LoweredStage
from ..schedule.relations import Span, point, whole
from ..tensor.axis import IterVar
from ..tensor.extern import BufferView
from ..tensor.tensor import Tensor
from .match_intrinsic import Match, Tile
from .storage import Storage
from .sums import Accumulators, Loops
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
        stages = [leaf for leaf in stage.leaves[: self._position] if leaf.is_reduction]
        if not stages and intrin.body is not None:
            self._check_full(self._update, context)
            return self._nest(self._start, context, self._bound(intrin.body))
        if intrin.reduce_update is None or stage.reduction is None:
            raise self._error(
                "the intrinsic has no statement for these loops. Return (body, reset, update) "
                "from its function, or tensorize outside all reduce loops"
            )
        update = self._bound(intrin.reduce_update)
        if intrin.reduce_init is not None:
            reset = self._reset(self._bound(intrin.reduce_init))
            return block(
                [self._nest(self._start, context, reset), self._nest(self._update, context, update)]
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
        is_first = all_of(stage.vars[leaf].equal(index(0)) for leaf in stages)
        return self._nest(self._update, context, when(is_first, self._bound(intrin.body), update))

    def _nest(self, domain: LoopDomain, context: Context, call: Stmt) -> Stmt:
        """The loops of `domain` from the first reduce axis to the covered ones, around `call`."""
        stage = self._stage
        levels = self._levels(domain)[stage.start_position :]

        def inside(context: Context) -> Stmt:
            running = self._check_full(domain, context)
            return when(self._storage.control(running), call)

        outer = [level for level in levels if level.axis not in self._covered]
        if domain is self._start:
            return self._loops(stage, outer, context, inside, False)
        return self._sums.in_blocks(domain, outer, context, inside, False)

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
        if not {level.axis for level in self._start.levels} <= set(stage.leaves):
            raise self._error("an output axis is fused with a reduce axis. Leave them apart")

    def _check_full(self, domain: LoopDomain, context: Context) -> Expr:
        """The condition for the covered loops to run at all. Where they do, it must be in full."""
        space = self._bounds.space
        covered = [level for level in self._levels(domain) if level.axis in self._covered]
        running = space.without(domain.points, [level.var for level in covered])
        ranges = space.all(within(c.var, index(0), normalize(c.extent - 1)) for c in covered)
        guard = Context(space, context.points.intersect(running).intersect(ranges)).guard(
            domain.points
        )
        if guard is not TRUE:
            raise self._error(
                f"some tiles are partial: the covered loops run only where {guard}. Split by "
                "factors that divide the extents, or pad the tensors"
            )
        return context.guard(running)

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
            if (covered := span(axis)) is None:
                raise self._error(
                    f"the covered loops do not run over a block of consecutive {axis.name}. "
                    "Tensorize the inner pieces of splits"
                )
            tiles[axis] = Tile(normalize(loop_ranges.origins[axis] + covered.first), covered.length)
        return tiles

    # Buffers

    def _bound(self, statement: Stmt) -> Stmt:
        stage, intrin, storage = self._stage, self._intrin, self._storage
        read = [self._match.inputs[tensor] for tensor in intrin.inputs]
        corner = [self._tiles[axis].first for axis in stage.axes]
        places = [*((r.producer, r.indices) for r in read), *((t, corner) for t in stage.tensors)]
        windows = {}
        for view, (tensor, origin) in zip(intrin.buffers, places, strict=True):
            assert isinstance(tensor, Tensor)
            windows[view] = self._window(view, tensor, storage.values(origin, {}))
        given = self._match.values
        values = dict(zip(given, storage.values(list(given.values()), {}), strict=True))
        return bind_views(self._bounds.schedule, stage.name, statement, windows, values)

    def _window(self, view: BufferView, tensor: Tensor, origin: Sequence[Expr]) -> Window:
        buffer, rank = self._storage.buffer(tensor), min(len(view.shape), tensor.ndim)
        offsets = [Var("offset") for _ in range(rank)]
        shifts = [*[index(0)] * (tensor.ndim - rank), *offsets]
        element = [normalize(start + shift) for start, shift in zip(origin, shifts, strict=True)]
        position = buffer.offset(self._storage.indices(tensor, element))
        strides = [index(0)] * (len(view.shape) - rank)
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
