"""A stage: the loops of one operation, and where they stand."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from ..ir import dtypes
from ..ir.errors import ArgumentError, ArgumentTypeError, LimitError, ScheduleError
from ..ir.exact import exact_constant
from ..ir.expr import Expr, Var, is_operand, lift
from ..ir.limits import MAX_LOOP_DEPTH
from ..tensor.axis import IterVar
from ..tensor.compute import ComputeOp, PlaceholderOp
from ..tensor.intrinsic import TensorComputeOp, TensorIntrin
from ..tensor.scan import ScanOp
from ..tensor.tensor import Operation, Tensor, tensors_read
from .history import StageKey, recorded
from .layout import LayoutMap, transform_layout
from .relations import BalancedSplit, Fuse, Relation, Singleton, Split

if TYPE_CHECKING:
    from .schedule import Schedule

_HINT_PRAGMAS = frozenset({
    "auto_unroll_max_step", "unroll_explicit", "parallel_launch_point",
    "parallel_barrier_when_finish", "parallel_stride_pattern",
})  # fmt: skip
_PRAGMAS = _HINT_PRAGMAS | {"import_c", "import_llvm", "debug_skip_region"}


class AttachType(IntEnum):
    ROOT = 1
    INLINE = 2
    INLINED_ALREADY = 3
    AT_LOOP = 4
    SCAN_UPDATE = 5


class _PragmaKey(str):
    @property
    def value(self) -> str:
        return str(self)


@dataclass
class IterVarAttr:
    """What has been asked of one axis."""

    iter_type: int = IterVar.DataPar
    bind_thread: IterVar | None = None
    pragma_keys: list[str] = field(default_factory=list)
    pragma_values: list[Any] = field(default_factory=list)
    prefetch_data: list[Tensor] = field(default_factory=list)
    prefetch_offset: list[Expr] = field(default_factory=list)
    tensor_intrin: TensorIntrin | None = None
    dim_align_factor: int = 0
    dim_align_offset: int = 0

    def copy(self) -> IterVarAttr:
        lists: dict[str, Any] = {k: [*v] for k, v in vars(self).items() if isinstance(v, list)}
        return replace(self, **lists)


def root_axes(op: Operation) -> list[IterVar]:
    if isinstance(op, ComputeOp):
        return [*op.axis, *op.reduce_axis]
    return [op.scan_axis] if isinstance(op, ScanOp) else []


class Stage:
    """How one operation is computed. Get it from a schedule, as `s[tensor]`."""

    def __init__(self, schedule: Schedule, op: Operation) -> None:
        self.schedule = schedule
        self.origin_op = op
        self.key = StageKey(op)
        self.earlier_layouts: tuple[tuple[Operation, Sequence[Var], Sequence[Expr]], ...] = ()
        """For each transform_layout: the operation before it, its indices, and the new ones."""
        self.is_output = False
        self.scope = ""
        self.group: Stage | None = None
        self.num_child_stages = 0
        self.attach_type = AttachType.ROOT
        self.attach_stage: Stage | None = None
        self.attach_ivar: IterVar | None = None
        self.store_place: tuple[Stage, IterVar] | None = None
        self.rolls = self.computes_box = self.streams = False
        self.gpu_request = ""
        self.restart(op)

    def restart(self, op: Operation) -> None:
        """Computes the stage by `op` from now on, with that operation's loops as declared."""
        self.op = op
        self.leaf_iter_vars = root_axes(op)
        self.all_iter_vars = root_axes(op)
        self.relations: list[Relation] = []
        self.iter_var_attrs: dict[IterVar, IterVarAttr] = {}
        if isinstance(op, TensorComputeOp):
            covered = op.covered or [self._singleton()]
            self.leaf_iter_vars.sort(key=set(covered).__contains__)
            self.iter_var_attrs[covered[0]] = IterVarAttr(
                IterVar.Tensorized, tensor_intrin=op.intrin
            )

    @property
    def name(self) -> str:
        return self.origin_op.name

    def same_as(self, other: object) -> bool:
        return self is other

    def __repr__(self) -> str:
        return f"Stage({self.name}: {', '.join(axis.name for axis in self.leaf_iter_vars)})"

    # Loops

    @recorded
    def split(
        self,
        parent: IterVar,
        factor: Any = None,
        nparts: Any = None,
        disable_predication: bool = False,
    ) -> tuple[IterVar, IterVar]:
        """Cuts a loop into (outer, inner), with `factor` inner or `nparts` outer iterations."""
        self.position(parent, "split")
        if (factor is None) == (nparts is None):
            raise ArgumentError(
                f"stage {self.name}: split of axis {parent.name} is given "
                f"{'neither' if factor is None else 'both'} of factor and nparts. Pass one."
            )
        sizes = [
            None if size is None else self._positive(size, what, parent)
            for what, size in (("factor", factor), ("nparts", nparts))
        ]
        outer, inner = _derived(parent, "outer"), _derived(parent, "inner")
        self._relate(Split(parent, outer, inner, sizes[0], sizes[1], bool(disable_predication)))
        return outer, inner

    @recorded
    def split_evenly(self, parent: IterVar, nparts: Any) -> tuple[IterVar, IterVar]:
        """Cuts what a loop covers, each time it runs, into parts that differ by at most 1."""
        self.position(parent, "split")
        outer, inner = _derived(parent, "outer"), _derived(parent, "inner")
        self._relate(BalancedSplit(parent, outer, inner, self._positive(nparts, "nparts", parent)))
        return outer, inner

    @recorded
    def tile(
        self, x_parent: IterVar, y_parent: IterVar, x_factor: Any, y_factor: Any
    ) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Splits two loops, and orders them as returned: x_outer, y_outer, x_inner, y_inner."""
        self._check_distinct((x_parent, y_parent), "tile")
        self._positive(y_factor, "factor", y_parent)
        if IterVar.Ordered in (x_parent.iter_type, y_parent.iter_type):
            raise self._ordered_error(x_parent, "tiled")
        x_outer, x_inner = self.split(x_parent, x_factor)
        y_outer, y_inner = self.split(y_parent, y_factor)
        self.reorder(x_outer, y_outer, x_inner, y_inner)
        return x_outer, y_outer, x_inner, y_inner

    @recorded
    def fuse(self, *axes: IterVar) -> IterVar:
        """Makes adjacent loops into one. Given none, it adds an outermost loop of extent 1."""
        if not axes:
            return self._singleton()
        positions = self._check_distinct(axes, "fuse")
        for count in range(2, len(axes) + 1):
            if max(positions[:count]) - min(positions[:count]) >= count:
                raise ScheduleError(
                    f"stage {self.name}: axes {axes[count - 2].name} and {axes[count - 1].name} "
                    f"cannot be fused: they are not adjacent in {self._loops()}. Reorder them."
                )
        fused = axes[0]
        for axis in axes[1:]:
            outer, inner = sorted((fused, axis), key=lambda each: self.position(each, "fuse"))
            kind = max(outer.iter_type, inner.iter_type)
            dtype = dtypes.promote(outer.dtype, inner.dtype)
            fused = IterVar(Var(f"{fused.name}.{axis.name}.fused", dtype), kind)
            self._relate(Fuse(outer, inner, fused))
        return fused

    @recorded
    def reorder(self, *axes: IterVar) -> None:
        """Puts these loops in this order, in the places that they hold between them."""
        positions = self._check_distinct(axes, "reorder")
        if positions != sorted(positions):
            for axis in axes:
                if axis.iter_type == IterVar.Ordered:
                    raise self._ordered_error(axis, "reordered")
        for position, axis in zip(sorted(positions), axes, strict=True):
            self.leaf_iter_vars[position] = axis

    @recorded
    def vectorize(self, var: IterVar) -> None:
        """Runs a loop of constant extent in vector lanes."""
        self._attributes(var, "vectorize", independent=True)
        if var.is_reduction:
            raise ScheduleError(
                f"stage {self.name}: axis {var.name} cannot be vectorized: it is a reduction, so "
                f"lanes would race on one element of {self.name}. Use s.rfactor on it and "
                "vectorize the new stage's axis, or vectorize an output axis."
            )
        self.iter_var_attrs[var].iter_type = IterVar.Vectorized

    @recorded
    def parallel(self, var: IterVar) -> None:
        """Shares a loop's iterations among threads."""
        self._attributes(var, "parallel", independent=True).iter_type = IterVar.Parallelized

    @recorded
    def unroll(self, var: IterVar) -> None:
        """Writes out each iteration of a loop of constant extent."""
        self._attributes(var, "unroll").iter_type = IterVar.Unrolled

    @recorded
    def tensorize(self, var: IterVar, tensor_intrin: TensorIntrin) -> None:
        """Replaces a loop, and all those inside it, by an intrinsic that computes the same."""
        if not isinstance(tensor_intrin, TensorIntrin):
            raise ArgumentTypeError(
                f"stage {self.name}: tensorize is given {tensor_intrin!r}. "
                "Pass the axis, then the result of te.decl_tensor_intrin."
            )
        attributes = self._attributes(var, "tensorize", independent=True)
        attributes.iter_type, attributes.tensor_intrin = IterVar.Tensorized, tensor_intrin

    @recorded
    def pragma(self, var: IterVar, pragma_type: str, pragma_value: Any = None) -> None:
        """Annotates a loop. "import_c" adds C source, or a C file, to the kernel."""
        if pragma_type in ("unroll", "vectorize"):
            return self.unroll(var) if pragma_type == "unroll" else self.vectorize(var)
        attributes = self._attributes(var, "pragma")
        if pragma_type not in _PRAGMAS:
            warnings.warn(f"stage {self.name}: pragma {pragma_type!r} is unknown", stacklevel=2)
        attributes.pragma_keys.append(_PragmaKey(pragma_type))
        attributes.pragma_values.append(pragma_value)
        return None

    @recorded
    def prefetch(self, tensor: Tensor, var: IterVar, offset: Any) -> None:
        """While a loop runs, fetches what it will touch of `tensor` in `offset` iterations."""
        self.position(var, "prefetch")
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(
                f"stage {self.name}: prefetch is given {tensor!r}. Pass a tensor, then the axis."
            )
        key, distance = self.schedule.key(tensor), self._integer(offset, "offset", var)
        attributes = self._attributes(var, "prefetch")
        attributes.prefetch_data.append(key)
        attributes.prefetch_offset.append(distance)

    # Placement

    @recorded
    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        """Computes the stage inside a loop of `parent`, over what each iteration reads."""
        self._check_place(parent, scope, "compute_at")
        self._place(AttachType.AT_LOOP, "compute_at")
        self.attach_stage, self.attach_ivar = parent, scope

    @recorded
    def compute_inline(self) -> None:
        """Substitutes the stage's body wherever it is read."""
        self._place(AttachType.INLINE, "compute_inline")

    @recorded
    def compute_root(self) -> None:
        """Computes the stage once, outside all loops. This is the default."""
        self._place(AttachType.ROOT, "compute_root")

    @recorded
    def compute_box(self) -> None:
        """Computes the whole box around what is read, cut to the shape, for regular loops."""
        self._check_computed("compute_box")
        self.computes_box = True

    # Storage

    @recorded
    def store_at(self, parent: Stage, scope: IterVar) -> None:
        """Keeps the buffer through an iteration of an outer loop, to compute only what is new."""
        self._check_place(parent, scope, "store_at")
        self._check_intermediate("store_at")
        self.store_place, self.rolls = (parent, scope), False

    @recorded
    def rolling_buffer(self) -> None:
        """As `store_at`, as far out as parallel loops allow."""
        self._check_intermediate("rolling_buffer")
        self.store_place, self.rolls = None, True

    @recorded
    def stream_stores(self) -> None:
        """Writes the stage's vectors past the caches, for a large result that is not read soon."""
        self._check_computed("stream_stores")
        self.streams = True

    @recorded
    def storage_align(self, axis: IterVar, factor: int, offset: int) -> None:
        """Pads the buffer so that the stride of `axis` is `offset` modulo `factor` elements."""
        if not any(axis is each for each in getattr(self.op, "axis", ())):
            raise ScheduleError(
                f"stage {self.name}: storage_align is given {axis!r}, which is not a dimension of "
                "the stage. Pass one of s[tensor].op.axis."
            )
        sizes = self._positive(factor, "factor", axis), self._integer(offset, "offset", axis)
        modulus, remainder = map(exact_constant, sizes)
        if modulus is None or remainder is None:
            raise ArgumentError(
                f"stage {self.name}: storage_align of axis {axis.name} is symbolic. Pass constants."
            )
        attributes = self.iter_var_attrs.setdefault(axis, IterVarAttr())
        attributes.dim_align_factor, attributes.dim_align_offset = modulus, remainder

    def transform_layout(self, mapping_function: Callable[..., Any]) -> list[IterVar] | None:
        """Stores the element at some indices at `mapping_function` of them, in an argument too.

        A compute then loops over the new dimensions, which are returned.
        """
        return transform_layout(self, LayoutMap.trace(self, mapping_function))

    @recorded
    def set_scope(self, scope: str) -> None:
        """A hint: on a CPU all scopes are the same memory."""
        self.scope = str(scope)

    @recorded
    def double_buffer(self) -> None:
        """A hint."""
        self._check_intermediate("double_buffer")

    # For GPUs: such a schedule can be printed, but not built

    @recorded
    def bind(self, ivar: IterVar, thread_ivar: IterVar) -> None:
        """Binds a loop to a GPU thread index."""
        if not (isinstance(thread_ivar, IterVar) and thread_ivar.thread_tag):
            raise ArgumentTypeError(
                f"stage {self.name}: bind is given {thread_ivar!r}. Pass a te.thread_axis."
            )
        self._attributes(ivar, "bind").bind_thread = thread_ivar

    @recorded
    def set_store_predicate(self, predicate: Any) -> None:
        """Chooses the GPU threads that store."""
        self.gpu_request = "set_store_predicate"

    @recorded
    def env_threads(self, threads: Any) -> None:
        """Launches GPU threads around the stage."""
        self.gpu_request = "env_threads"

    # Checks

    def position(self, axis: IterVar, action: str) -> int:
        """Where `axis` stands among the stage's loops. It must be one of them."""
        for position, leaf in enumerate(self.leaf_iter_vars):
            if leaf is axis:
                return position
        if not isinstance(axis, IterVar):
            cause = f"{axis!r} is not an axis"
        elif any(axis is each for each in self.all_iter_vars):
            cause = f"axis {axis.name} has already been split or fused"
        elif any(axis is each for each in root_axes(self.origin_op)):
            cause = f"axis {axis.name} left this stage with cache_write or rfactor"
        else:
            cause = f"axis {axis.name} belongs to another stage"
        remedy = f"Use one of its loops: {self._loops()}." if self.leaf_iter_vars else ""
        raise ScheduleError(
            f"stage {self.name}: cannot {action}: {cause}. "
            + (remedy or "The stage has no loops; schedule a compute, or add a loop with fuse().")
        )

    def _loops(self) -> str:
        return f"({', '.join(axis.name for axis in self.leaf_iter_vars)})"

    def _check_distinct(self, axes: tuple[IterVar, ...], action: str) -> list[int]:
        positions = [self.position(axis, action) for axis in axes]
        for count, position in enumerate(positions):
            if position in positions[:count]:
                raise ScheduleError(
                    f"stage {self.name}: cannot {action}: axis {axes[count].name} is given twice. "
                    "List each axis once."
                )
        return positions

    def _integer(self, value: Any, what: str, axis: IterVar) -> Expr:
        number = lift(value) if is_operand(value) else None
        if number is None or not dtypes.is_integer(number.dtype) or tensors_read([number]):
            raise ArgumentTypeError(
                f"stage {self.name}: the {what} for axis {axis.name} is {value!r}. "
                "Use an integer, or an expression of te.var."
            )
        return number

    def _positive(self, value: Any, what: str, axis: IterVar) -> Expr:
        number = self._integer(value, what, axis)
        known = exact_constant(number)
        if known is not None and known < 1:
            raise ArgumentError(
                f"stage {self.name}: the {what} for axis {axis.name} is {known}, which is not "
                "positive. Use 1 or more."
            )
        return number

    def _attributes(self, axis: IterVar, action: str, independent: bool = False) -> IterVarAttr:
        self.position(axis, action)
        if independent and axis.iter_type == IterVar.Ordered:
            raise self._ordered_error(axis, "run out of order")
        return self.iter_var_attrs.setdefault(axis, IterVarAttr())

    def _ordered_error(self, axis: IterVar, action: str) -> ScheduleError:
        return ScheduleError(
            f"stage {self.name}: axis {axis.name} cannot be {action}: each step of a scan needs "
            "the earlier ones. Schedule the spatial axes of its update instead."
        )

    def _singleton(self) -> IterVar:
        singleton = IterVar(Var("singleton", "int32"), IterVar.DataPar)
        self._relate(Singleton(singleton))
        return singleton

    def _relate(self, relation: Relation) -> None:
        positions = [self.position(parent, "schedule") for parent in relation.parents]
        first = min(positions, default=0)
        if len(self.relations) >= MAX_LOOP_DEPTH:
            raise LimitError(
                f"stage {self.name} has {MAX_LOOP_DEPTH} splits and fuses, which is the limit. "
                "Use fewer."
            )
        self.leaf_iter_vars[first : first + len(positions)] = relation.children
        self.all_iter_vars += relation.children
        self.relations.append(relation)

    def _check_place(self, parent: Stage, axis: IterVar, action: str) -> None:
        if not isinstance(parent, Stage):
            raise ArgumentTypeError(
                f"stage {self.name}: {action} is given {parent!r}. Pass a stage, as in s[tensor]."
            )
        if parent.schedule is not self.schedule:
            raise ScheduleError(
                f"stage {self.name}: {action} is given stage {parent.name} of another schedule. "
                "Take both stages from the same schedule."
            )
        parent.position(axis, f"hold {self.name}")

    def _place(self, attach_type: AttachType, action: str) -> None:
        if self.attach_type == AttachType.SCAN_UPDATE:
            raise ScheduleError(
                f"stage {self.name}: {action} does not apply to the init or the update of a scan, "
                "which runs where the scan does. Place the scan's own stage instead."
            )
        self.attach_type, self.attach_stage, self.attach_ivar = attach_type, None, None

    def _check_computed(self, action: str) -> None:
        if isinstance(self.op, PlaceholderOp):
            raise ScheduleError(
                f"stage {self.name}: {action} does not apply to an input, which is not computed. "
                "Copy it with s.cache_read, and schedule the copy."
            )

    def _check_intermediate(self, action: str) -> None:
        self._check_computed(action)
        if self.is_output:
            raise ScheduleError(
                f"stage {self.name}: {action} does not apply to an output, whose memory is the "
                "caller's. Use it on an intermediate stage, such as one from s.cache_write."
            )


def _derived(parent: IterVar, piece: str) -> IterVar:
    return IterVar(Var(f"{parent.name}.{piece}", parent.dtype), parent.iter_type)
