"""The loops of a scatter: a copy of its base, and then each term to the element that it names."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from operator import is_

from ..bounds.inference import Bounds
from ..bounds.order.scatters import Collisions, scattering_depth
from ..bounds.scan.loop_domains import LoopDomain, update_domain
from ..bounds.scan.scanning import Context
from ..ir.arith.inequalities import in_shape
from ..ir.arith.polynomial import is_affine, normalize
from ..ir.dtypes import BOOL
from ..ir.errors import ScheduleError
from ..ir.expr import (
    FALSE,
    TRUE,
    Binary,
    Const,
    Expr,
    Read,
    Select,
    Var,
    cast,
    constant,
    index,
    select,
)
from ..ir.limits import LONGEST_SERIAL_SUM
from ..ir.memory import Address, Buffer, Fail, Load
from ..ir.node import EFFECT, substitute
from ..ir.stmt import NOTHING, Allocate, Let, Stmt, Store, block, when
from ..passes.bindings import assign, bind
from ..schedule.axis_tree import descendants
from ..schedule.frozen.stage import LoweredStage
from ..tensor.tensor import Tensor
from .storage import Storage
from .sums import Loops


class Scattering:
    """A float sum of many terms, or of narrow ones, has a second buffer.

    That holds float64 totals. Where those would be no wider, or would cost a call in place two
    more passes over its result, it holds what rounding has lost.
    """

    def __init__(
        self,
        bounds: Bounds,
        storage: Storage,
        stage: LoweredStage,
        start: LoopDomain,
        loops: Loops,
        strict_fp: bool,
    ) -> None:
        assert stage.scatter is not None
        self._bounds, self._storage = bounds, storage
        self._stage, self._scatter = stage, stage.scatter
        self._space, self._start, self._loops = bounds.space, start, loops
        self._depth = scattering_depth(stage)
        self._iteration = bounds.required.iteration(stage.loops[self._depth - 1])
        self._check_loops()
        result, wide = storage.buffer(stage.tensors[0]), stage.scatter.sum_types.get(0)
        self._test = (
            FALSE if wide is None else TRUE if wide != result.dtype else self._is_long(strict_fp)
        )
        self._has_second = self._test if isinstance(self._test, Const) else Var("is_long", BOOL)
        self._has_totals = result.dtype != "float64" and self._is_apart(result) is TRUE
        role, dtype = ("totals", "float64") if self._has_totals else ("lost", wide or result.dtype)
        self._second = Buffer(f"{result.name}.{role}", dtype, result.shape)

    def _check_loops(self) -> None:
        stage = self._stage
        pieces = (
            descendants(list(axes), stage.relations) for axes in (stage.axes, stage.reduce_ranges)
        )
        if mixed := set.intersection(*pieces):
            raise ScheduleError(
                f"stage {stage.name}: axis {min(axis.name for axis in mixed)} fuses the domain of "
                "a scatter with a dimension of its result. Leave the two apart."
            )
        if reason := self._iteration.region.reason:
            raise ScheduleError(
                f"stage {stage.name}: it is not known which elements an iteration may write, as "
                f"{reason}. Split by constants, and put outer pieces outside inner ones."
            )

    def _is_long(self, strict_fp: bool) -> Expr:
        if strict_fp:
            return FALSE
        terms = Collisions(self._space, self._bounds[self._stage]).most_terms()
        return normalize(terms > LONGEST_SERIAL_SUM)

    def around(self, nest: Stmt) -> Stmt:
        if self._test is FALSE:
            return nest
        named = [Let(self._has_second, self._test)] if isinstance(self._has_second, Var) else []
        return block([Allocate(self._second), *named, nest])

    def inside(self, element: Callable[[Stmt], Stmt], context: Context) -> Stmt:
        """All from the first loop over the domain. `element` wraps each element's start."""
        stage, storage, start = self._stage, self._storage, self._start
        (cell,) = storage.cells(stage, start.coordinates)
        (base,) = storage.values(self._scatter.start_values, start.coordinates)
        domain = update_domain(self._space, self._bounds[stage])
        levels = domain.levels[: self._depth - stage.start_position]

        def send(context: Context) -> Stmt:
            return storage.guarded(levels[-1].points, self._send(domain, context), context)

        def each(target: Load, value: Expr, is_start: bool = False) -> Stmt:
            store = assign([target], [cast(value, target.dtype)])
            return self._for_each(context, element(store) if is_start else store)

        sending = self._loops(stage, levels, context, send, True)
        second = Load(self._second, cell.indices)
        if self._has_totals and self._test is not FALSE:
            copying = NOTHING if self._test is TRUE else each(cell, base, is_start=True)
            before = when(self._has_second, each(second, base, is_start=True), copying)
            return block([before, sending, when(self._has_second, each(cell, second))])
        copying = when(self._is_apart(cell.buffer), each(cell, base, is_start=True))
        clearing = NOTHING if self._test is FALSE else each(second, constant(-0.0, second.dtype))
        return block([copying, when(self._has_second, clearing), sending])

    def _is_apart(self, result: Buffer) -> Expr:
        """Whether the base is another array than the result, and so must be copied."""
        match self._scatter.start_values:
            case [Read(Tensor() as base, indices)] if all(map(is_, indices, self._stage.point)):
                pairs = self._bounds.in_place
                if any(a is self._stage.tensors[0] and b is base for a, b in pairs):
                    buffers = result, self._storage.buffer(base)
                    return Binary("!=", *(Address(each, index(0), ()) for each in buffers))
        return TRUE

    def _for_each(self, context: Context, statement: Stmt) -> Stmt:
        inside = partial(self._storage.guarded, self._start.points, statement)
        levels = self._start.levels[self._stage.start_position :]
        return self._loops(self._stage, levels, context, inside, True)

    def _send(self, domain: LoopDomain, context: Context) -> Stmt:
        """One term. Where loops over the result stand outside, each takes only its own."""
        stage, space, storage, scatter = self._stage, self._space, self._storage, self._scatter
        shape = self._bounds.schedule.shape(stage.tensors[0])
        at, lets, valid = dict(domain.coordinates), list[Stmt](), TRUE
        for dimension, (var, target) in enumerate(zip(stage.point, scatter.targets, strict=True)):
            if is_affine(target):
                at[var] = normalize(substitute(target, domain.coordinates))
            else:
                at[var] = bind(var.name, storage.values([target], domain.coordinates)[0], lets)
            if failure := stage.target_checks.get(dimension):
                inside = storage.control(in_shape((at[var],), (shape[dimension],)))
                valid = select(valid, Select(inside, TRUE, Fail(BOOL, failure)), FALSE)
        element = tuple(at[var] for var in stage.point)
        over = [stage.coordinates[axis] for axis in scatter.axis]
        own = space.without(self._iteration.region.points, over)
        own &= space.all(var.equal(at[var]) for var in stage.point)
        known = context.assuming([in_shape(element, shape), *self._iteration.facts])
        is_own = storage.control(known.guard(space.eliminate(own, set(stage.point).__contains__)))
        (condition,) = storage.values([scatter.condition], domain.coordinates)
        return when(condition, block([*lets, when(valid, when(is_own, self._combine(at)))]))

    def _combine(self, at: dict[Expr, Expr]) -> Stmt:
        scatter, storage, lets = self._scatter, self._storage, list[Stmt]()
        (cell,) = storage.cells(self._stage, at)
        term, *combined = storage.values([*scatter.source, *scatter.combined], at)
        if EFFECT in term.symbols:  # the reducer may use a term lazily
            term = bind("term", term, lets)
        plain = assign([cell], scatter.replace(combined=tuple(combined)).step([cell], [term]))
        if self._test is FALSE:
            return block([*lets, plain])
        total = Load(self._second, cell.indices)
        if self._has_totals:
            careful = assign([total], [total + cast(term, total.dtype)])
        else:
            careful = self._kahan(cell, term)
        return block([*lets, when(self._has_second, careful, plain)])

    def _kahan(self, cell: Load, term: Expr) -> Stmt:
        lets: list[Stmt] = []
        lost, wide = Load(self._second, cell.indices), self._second.dtype
        old = bind("old", cast(cell, wide), lets)
        added = bind("added", cast(term, wide) + lost, lets)
        new = bind("new", cast(old + added, cell.dtype), lets)
        left = added - (cast(new, wide) - old)
        kept = select(abs(left) < math.inf, left, constant(-0.0, wide))
        return block(
            [*lets, Store(cell.buffer, cell.indices, new), Store(self._second, cell.indices, kept)]
        )
