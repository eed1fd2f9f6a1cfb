"""A schedule frozen for one lowering: own variables, exact indices and resolved places."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ...ir.arith.magnitudes import hash_finder
from ...ir.dtypes import INDEX
from ...ir.errors import ArgumentError, ArgumentTypeError, ScheduleError
from ...ir.exact import ExactIndices
from ...ir.expr import Expr, SizeVar, Var, index
from ...ir.stmt import LoopKind
from ...tensor.axis import IterVar
from ...tensor.compute import ComputeOp, PlaceholderOp
from ...tensor.reduction import Reduce
from ...tensor.scan import ScanOp
from ...tensor.sizes import given_sizes
from ...tensor.tensor import Operation, Tensor
from ..inlining import Inliner, inlined_stages
from ..loops import IterVarAttr, root_axes
from ..placement import Place, Placement, resolve_place
from ..relations import Relation
from ..schedule import Schedule
from ..stage import Stage
from .products import mark_stages
from .scan_parts import unshare_scan_parts

_KINDS: dict[int, LoopKind] = {
    IterVar.Unrolled: "unrolled",
    IterVar.Vectorized: "vectorized",
    IterVar.Parallelized: "parallel",
}


class Loop(NamedTuple):
    stage: LoweredStage
    position: int

    @property
    def axis(self) -> IterVar:
        return self.stage.leaves[self.position]

    @property
    def var(self) -> Var:
        return self.stage.vars[self.axis]

    @property
    def kind(self) -> LoopKind:
        return self.stage.kind(self.axis)

    def __str__(self) -> str:
        return f"axis {self.axis.name} of {self.stage.name}"


@dataclass(eq=False, repr=False)
class LoweredStage:
    """One stage. Expressions are in terms of `coordinates`; loops count in `vars`."""

    source: Stage
    relations: tuple[Relation, ...]
    vars: dict[IterVar, Var]
    coordinates: dict[IterVar, Var]
    """For each root axis, the variable that holds its true position."""
    ranges: dict[IterVar, tuple[Expr, Expr]]
    """The declared [start, stop) of each root axis that is not a reduction."""
    body: tuple[Expr, ...]
    is_inlined: bool
    path: tuple[Loop, ...] = ()
    """The loops around the stage, the outermost first."""
    store_depth: int | None = None
    """How many of those loops stand outside its buffer, if `store_at` says so."""
    is_whole: bool = False
    """Whether it is an output or an argument."""
    marks: tuple[Tensor, ...] = ()
    """Tensors beside its own that say which elements have failed an index check."""
    leaves: tuple[IterVar, ...] = field(init=False)

    def __post_init__(self) -> None:
        self.leaves = tuple(self.source.leaf_iter_vars)

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def op(self) -> Operation:
        return self.source.op

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.source.origin_op.outputs

    @cached_property
    def axes(self) -> tuple[IterVar, ...]:
        """The dimensions of a compute."""
        return tuple(axis for axis in self.ranges if axis.iter_type == IterVar.DataPar)

    @cached_property
    def point(self) -> tuple[Var, ...]:
        """The indices of the element being computed."""
        return tuple(self.coordinates[axis] for axis in self.axes)

    @property
    def reduction(self) -> Reduce | None:
        return self.body[0] if self.body and isinstance(self.body[0], Reduce) else None

    @property
    def sequential_ranges(self) -> dict[IterVar, tuple[Expr, Expr]]:
        """The [start, stop) of each reduce axis, or of a scan's time."""
        if (reduction := self.reduction) is None:
            return {a: ends for a, ends in self.ranges.items() if a.iter_type == IterVar.Ordered}
        bounds = zip(reduction.starts, reduction.stops, strict=True)
        return dict(zip(reduction.axis, bounds, strict=True))

    @property
    def place(self) -> Loop | None:
        return self.path[-1] if self.path else None

    @property
    def place_name(self) -> str:
        return "root" if self.place is None else f"{self.place.stage.name}: {self.place.axis.name}"

    @cached_property
    def loops(self) -> list[Loop]:
        return [Loop(self, position) for position in range(len(self.leaves))]

    @cached_property
    def start_position(self) -> int:
        """How many loops stand outside the initialisation of a reduction."""
        kinds = [leaf.iter_type == IterVar.DataPar for leaf in self.leaves]
        return [*kinds, False].index(False)

    @property
    def computes_box(self) -> bool:
        return self.source.computes_box

    @property
    def is_tensorized(self) -> bool:
        return any(self.attributes(leaf).tensor_intrin for leaf in self.leaves)

    def kind(self, axis: IterVar) -> LoopKind:
        is_loop = any(axis is leaf for leaf in self.leaves)
        return _KINDS.get(self.attributes(axis).iter_type, "serial") if is_loop else "serial"

    def attributes(self, axis: IterVar) -> IterVarAttr:
        return self.source.iter_var_attrs.get(axis) or IterVarAttr()

    def __repr__(self) -> str:
        return f"LoweredStage({self.name})"


class FrozenSchedule:
    """The stages of a schedule, producers first. Later changes to the schedule do not reach it."""

    def __init__(self, schedule: Schedule, args: Sequence[Any]) -> None:
        self.source = schedule = schedule.copy()
        unshare_scan_parts(schedule)
        self.args: list[Tensor | Var] = [self._argument(arg) for arg in _arguments(args)]
        self.variables: dict[Var, Var] = {}
        """The user's integer variables, and the exact ones that stand for them."""
        self._exact_variables: set[Var] = set()
        self._sizes = ExactIndices(self._size)
        for arg in self.args:
            self.shape(arg) if isinstance(arg, Tensor) else self.size(arg)
        self._check_repeats()
        self.preconditions = {
            self._sizes.value(condition): meaning
            for source in schedule.stages
            for condition, meaning in source.declared_op.preconditions.items()
        }

        inlined = inlined_stages(schedule)
        placement = Placement(schedule, inlined)
        # Consumers first, so that the variables of outer loops are the older ones.
        sources = [s for s in reversed(schedule.stages) if not isinstance(s.op, PlaceholderOp)]
        stages = {source: self._stage(source, source in inlined) for source in sources}
        self.stages = list(reversed(stages.values()))
        mark_stages(self.stages)
        self.stage_of = {tensor: stage for stage in self.stages for tensor in stage.tensors}
        listed = set(self.args)
        for source, stage in stages.items():
            stage.is_whole = source.is_output or not listed.isdisjoint(stage.tensors)
            if not stage.is_inlined:
                path = placement.path(source)
                stage.path = tuple(Loop(stages[place.stage], place.position) for place in path)
                stage.store_depth = _store_depth(stage, path)
            elif stage.is_whole:
                raise ScheduleError(
                    f"stage {stage.name} is inlined, so the argument {stage.name} would be left "
                    "unwritten. Drop it from args, or use compute_root."
                )
        self.diagnostics: list[ArgumentError] = []
        """Why the schedule can be printed but not built."""
        self.stored_in = dict(self._scan_storage(listed))
        """For a scan's states, inits and updates, the result whose buffer they share."""

    def size(self, expr: Expr) -> Expr:
        """An expression of the user's variables, as an exact index."""
        return self._sizes.index(expr)

    def size_values(self, sizes: Mapping[Any, int] | None) -> dict[Expr, Expr]:
        """The user's `sizes=`, for the schedule's own variables."""
        given = given_sizes(sizes, self.variables)
        return {exact: index(given[var]) for var, exact in self.variables.items() if var in given}

    def is_parameter(self, var: Var) -> bool:
        """Whether `var` is a size or a scalar argument, and so is constant during a call."""
        return var.dtype != INDEX or var in self._exact_variables

    def new_parameter(self, name: str) -> Var:
        """One that is computed from others. In a normal form it stands before every loop."""
        var = Var(name, INDEX, 1, -2 - len(self._exact_variables))
        self._exact_variables.add(var)
        return var

    def shape(self, tensor: Tensor) -> tuple[Expr, ...]:
        return tuple(map(self.size, tensor.shape))

    def inline(self) -> None:
        """Substitutes the inlined stages into their readers, and drops them."""
        inliner = Inliner()
        for stage in self.stages:
            if stage.is_inlined:
                inliner.define(stage.tensors[0], stage.point, stage.body[0])
            else:
                stage.body = inliner.apply(stage.name, stage.body)
        self.stages = [stage for stage in self.stages if not stage.is_inlined]

    def _size(self, var: Var) -> Var:
        if var not in self.variables:
            self.variables[var] = (SizeVar if isinstance(var, SizeVar) else Var)(var.name, INDEX)
            self._exact_variables.add(self.variables[var])
        return self.variables[var]

    def _argument(self, arg: Any) -> Tensor | Var:
        if isinstance(arg, Tensor):
            return self.source.key(arg) if arg in self.source else arg
        if isinstance(arg, Var):
            return arg
        raise ArgumentTypeError(f"args holds {arg!r}. List tensors, and variables from te.var.")

    def _check_repeats(self) -> None:
        seen: set[Tensor | Var] = set()
        for arg in self.args:
            if arg in seen:
                raise ArgumentError(f"args lists {arg.name} twice. List each once.")
            seen.add(arg)

    def _stage(self, source: Stage, is_inlined: bool) -> LoweredStage:
        op, roots = source.op, root_axes(source.op)
        ordered = dict.fromkeys([*source.leaf_iter_vars, *source.all_iter_vars])
        loop_vars = {axis: Var(axis.name) for axis in ordered}
        coordinates = {axis: Var(axis.name) for axis in roots}
        renamed = {axis.var: coordinates[axis] for axis in roots}
        body = op.body if isinstance(op, ComputeOp) else []
        # A reducer's own variables hold values, which wrap.
        reducing = {
            var
            for value in body
            if isinstance(value, Reduce)
            for var in (*value.accumulators, *value.terms)
        }

        def rename(var: Var) -> Expr | None:
            if var in reducing:
                return None
            return renamed[var] if var in renamed else self._size(var)

        exact = ExactIndices(rename, hash_finder(_declared_ranges(roots, body)))
        ranges = {
            axis: (self.size(axis.bounds[0]), self.size(axis.bounds[1]))
            for axis in roots
            if axis.bounds and not axis.is_reduction
        }
        relations = tuple(relation.with_sizes(self.size) for relation in source.relations)
        values = tuple(_exact_body(value, exact) for value in body)
        return LoweredStage(source, relations, loop_vars, coordinates, ranges, values, is_inlined)

    def _scan_storage(self, listed: set[Tensor | Var]) -> Iterator[tuple[Tensor, Tensor]]:
        for stage in self.stages:
            if isinstance(op := stage.op, ScanOp):
                for result, *parts in zip(
                    stage.tensors, op.state_placeholder, op.init, op.update, strict=True
                ):
                    for part in parts:
                        if part in listed or (
                            part in self.stage_of and self.stage_of[part].is_whole
                        ):
                            error = ArgumentError(
                                f"{part.name} is part of scan {stage.name} and lives in its "
                                "buffer, so it cannot be an argument or an output. "
                                f"Use {result.name}."
                            )
                            if part in self.stage_of:
                                raise error
                            self.diagnostics.append(error)
                        yield part, result


def _arguments(args: Any) -> Sequence[Any]:
    if not isinstance(args, list | tuple):
        raise ArgumentTypeError(
            f"args is {args!r}. Pass a list of the input and output tensors, as in [A, B, C]."
        )
    return args


def _declared_ranges(
    roots: Sequence[IterVar], body: Sequence[Expr]
) -> dict[Expr, tuple[Expr, Expr]]:
    ranges: dict[Expr, tuple[Expr, Expr]] = {axis.var: axis.bounds for axis in roots if axis.bounds}
    if body and isinstance(reduction := body[0], Reduce):
        ends = zip(reduction.starts, reduction.stops, strict=True)
        ranges.update(zip((axis.var for axis in reduction.axis), ends, strict=True))
    return ranges


def _exact_body(value: Expr, exact: ExactIndices) -> Expr:
    converted = exact.value(value)
    if not (isinstance(value, Reduce) and isinstance(converted, Reduce)):
        return converted
    starts, stops = (tuple(map(exact.index, ends)) for ends in (value.starts, value.stops))
    return converted.replace(starts=starts, stops=stops)


def _store_depth(stage: LoweredStage, path: tuple[Place, ...]) -> int | None:
    source = stage.source
    shared = [at for at, loop in enumerate(stage.path) if loop.kind in ("parallel", "vectorized")]
    private_depth = shared[-1] + 1 if shared else 0
    if source.store_place is None:
        return private_depth if source.rolls else None
    place = resolve_place(source, *source.store_place)
    if place not in path:
        legal = "; ".join(map(str, path[max(private_depth - 1, 0) :]))
        raise ScheduleError(
            f"stage {stage.name} cannot be stored at {place}: it is not computed inside that loop. "
            + (f"Store it at one of: {legal}." if legal else "Call compute_at as well.")
        )
    if path.index(place) + 1 < private_depth:
        loop = stage.path[private_depth - 1]
        raise ScheduleError(
            f"stage {stage.name} cannot be stored at {place}: {loop} is {loop.kind} and lies "
            f"between there and where it is computed, so its iterations would race on the buffer. "
            f"Store it at {loop} or further in."
        )
    return path.index(place) + 1
