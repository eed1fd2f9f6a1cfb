"""A schedule frozen for one lowering: own variables, exact indices and resolved places."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..ir.dtypes import INDEX
from ..ir.errors import ArgumentError, ArgumentTypeError, ScheduleError
from ..ir.exact import ExactIndices
from ..ir.expr import Expr, SizeVar, Var, index
from ..ir.magnitudes import hash_finder
from ..ir.stmt import LoopKind
from ..tensor.axis import IterVar
from ..tensor.compute import ComputeOp, PlaceholderOp
from ..tensor.reduction import Reduce
from ..tensor.scan import ScanOp
from ..tensor.sizes import given_sizes
from ..tensor.tensor import Operation, Tensor
from .inlining import Inliner, inlined_stages
from .loops import IterVarAttr, root_axes
from .placement import Place, Placement, resolve_place
from .products import mark_plan
from .relations import Relation
from .scan_parts import unshare_scan_parts
from .schedule import Schedule
from .stage import Stage

_KINDS: dict[int, LoopKind] = {
    IterVar.Unrolled: "unrolled",
    IterVar.Vectorized: "vectorized",
    IterVar.Parallelized: "parallel",
}


class Loop(NamedTuple):
    step: Step
    position: int

    @property
    def axis(self) -> IterVar:
        return self.step.leaves[self.position]

    @property
    def var(self) -> Var:
        return self.step.vars[self.axis]

    @property
    def kind(self) -> LoopKind:
        return self.step.kind(self.axis)

    def __str__(self) -> str:
        return f"axis {self.axis.name} of {self.step.name}"


@dataclass(eq=False, repr=False)
class Step:
    """One stage. Expressions are in terms of `coordinates`; loops count in `vars`."""

    stage: Stage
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
        self.leaves = tuple(self.stage.leaf_iter_vars)

    @property
    def name(self) -> str:
        return self.stage.name

    @property
    def op(self) -> Operation:
        return self.stage.op

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.stage.origin_op.outputs

    @property
    def axes(self) -> tuple[IterVar, ...]:
        """The dimensions of a compute."""
        return tuple(axis for axis in self.ranges if axis.iter_type == IterVar.DataPar)

    @property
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
        return "root" if self.place is None else f"{self.place.step.name}: {self.place.axis.name}"

    @property
    def loops(self) -> list[Loop]:
        return [Loop(self, position) for position in range(len(self.leaves))]

    @property
    def start_position(self) -> int:
        """How many loops stand outside the initialisation of a reduction."""
        kinds = [leaf.iter_type == IterVar.DataPar for leaf in self.leaves]
        return [*kinds, False].index(False)

    @property
    def computes_box(self) -> bool:
        return self.stage.computes_box

    @property
    def is_tensorized(self) -> bool:
        return any(self.attributes(leaf).tensor_intrin for leaf in self.leaves)

    def kind(self, axis: IterVar) -> LoopKind:
        is_loop = any(axis is leaf for leaf in self.leaves)
        return _KINDS.get(self.attributes(axis).iter_type, "serial") if is_loop else "serial"

    def attributes(self, axis: IterVar) -> IterVarAttr:
        return self.stage.iter_var_attrs.get(axis) or IterVarAttr()

    def __repr__(self) -> str:
        return f"Step({self.name})"


class Plan:
    """The steps of a schedule, producers first. Later changes to the schedule do not reach it."""

    def __init__(self, schedule: Schedule, args: Sequence[Any]) -> None:
        self.schedule = schedule = schedule.copy()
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
            for stage in schedule.stages
            for condition, meaning in stage.declared_op.preconditions.items()
        }

        inlined = inlined_stages(schedule)
        placement = Placement(schedule, inlined)
        # Consumers first, so that the variables of outer loops are the older ones.
        stages = [s for s in reversed(schedule.stages) if not isinstance(s.op, PlaceholderOp)]
        steps = {stage: self._step(stage, stage in inlined) for stage in stages}
        self.steps = list(reversed(steps.values()))
        mark_plan(self.steps)
        self.step_of = {tensor: step for step in self.steps for tensor in step.tensors}
        listed = set(self.args)
        for stage, step in steps.items():
            step.is_whole = stage.is_output or not listed.isdisjoint(step.tensors)
            if not step.is_inlined:
                path = placement.path(stage)
                step.path = tuple(Loop(steps[place.stage], place.position) for place in path)
                step.store_depth = _store_depth(step, path)
            elif step.is_whole:
                raise ScheduleError(
                    f"stage {step.name} is inlined, so the argument {step.name} would be left "
                    "unwritten. Drop it from args, or use compute_root."
                )
        self.refusals: list[ArgumentError] = []
        """Why the plan can be printed but not built."""
        self.stored_in = dict(self._scan_storage(listed))
        """For a scan's states, inits and updates, the result whose buffer they share."""

    def size(self, expr: Expr) -> Expr:
        """An expression of the user's variables, as an exact index."""
        return self._sizes.index(expr)

    def size_values(self, sizes: Mapping[Any, int] | None) -> dict[Expr, Expr]:
        """The user's `sizes=`, for the plan's own variables."""
        given = given_sizes(sizes, self.variables)
        return {exact: index(given[var]) for var, exact in self.variables.items() if var in given}

    def is_given(self, var: Var) -> bool:
        """Whether `var` is a size or a scalar argument, and so is constant during a call."""
        return var.dtype != INDEX or var in self._exact_variables

    def shape(self, tensor: Tensor) -> tuple[Expr, ...]:
        return tuple(map(self.size, tensor.shape))

    def inline(self) -> None:
        """Substitutes the inlined steps into their readers, and drops them."""
        inliner = Inliner()
        for step in self.steps:
            if step.is_inlined:
                inliner.define(step.tensors[0], step.point, step.body[0])
            else:
                step.body = inliner.apply(step.name, step.body)
        self.steps = [step for step in self.steps if not step.is_inlined]

    def _size(self, var: Var) -> Var:
        if var not in self.variables:
            self.variables[var] = (SizeVar if isinstance(var, SizeVar) else Var)(var.name, INDEX)
            self._exact_variables.add(self.variables[var])
        return self.variables[var]

    def _argument(self, arg: Any) -> Tensor | Var:
        if isinstance(arg, Tensor):
            return self.schedule.key(arg) if arg in self.schedule else arg
        if isinstance(arg, Var):
            return arg
        raise ArgumentTypeError(f"args holds {arg!r}. List tensors, and variables from te.var.")

    def _check_repeats(self) -> None:
        seen: set[Tensor | Var] = set()
        for arg in self.args:
            if arg in seen:
                raise ArgumentError(f"args lists {arg.name} twice. List each once.")
            seen.add(arg)

    def _step(self, stage: Stage, is_inlined: bool) -> Step:
        op, roots = stage.op, root_axes(stage.op)
        ordered = dict.fromkeys([*stage.leaf_iter_vars, *stage.all_iter_vars])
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
        relations = tuple(relation.with_sizes(self.size) for relation in stage.relations)
        values = tuple(_exact_body(value, exact) for value in body)
        return Step(stage, relations, loop_vars, coordinates, ranges, values, is_inlined)

    def _scan_storage(self, listed: set[Tensor | Var]) -> Iterator[tuple[Tensor, Tensor]]:
        for step in self.steps:
            if isinstance(op := step.op, ScanOp):
                for result, *parts in zip(
                    step.tensors, op.state_placeholder, op.init, op.update, strict=True
                ):
                    for part in parts:
                        if part in listed or (part in self.step_of and self.step_of[part].is_whole):
                            error = ArgumentError(
                                f"{part.name} is part of scan {step.name} and lives in its buffer, "
                                f"so it cannot be an argument or an output. Use {result.name}."
                            )
                            if part in self.step_of:
                                raise error
                            self.refusals.append(error)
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


def _store_depth(step: Step, path: tuple[Place, ...]) -> int | None:
    stage = step.stage
    shared = [at for at, loop in enumerate(step.path) if loop.kind in ("parallel", "vectorized")]
    private_depth = shared[-1] + 1 if shared else 0
    if stage.store_place is None:
        return private_depth if stage.rolls else None
    place = resolve_place(stage, *stage.store_place)
    if place not in path:
        legal = "; ".join(map(str, path[max(private_depth - 1, 0) :]))
        raise ScheduleError(
            f"stage {step.name} cannot be stored at {place}: it is not computed inside that loop. "
            + (f"Store it at one of: {legal}." if legal else "Call compute_at as well.")
        )
    if path.index(place) + 1 < private_depth:
        loop = step.path[private_depth - 1]
        raise ScheduleError(
            f"stage {step.name} cannot be stored at {place}: {loop} is {loop.kind} and lies "
            f"between there and where it is computed, so its iterations would race on the buffer. "
            f"Store it at {loop} or further in."
        )
    return path.index(place) + 1
