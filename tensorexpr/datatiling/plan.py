"""`data_tile`: from a contraction to a schedule that computes it on packed operands."""

from __future__ import annotations

from collections.abc import Collection, Set
from dataclasses import dataclass
from typing import Any

from ..codegen.target import Target
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Var, variables
from ..ir.node import postorder
from ..schedule.history import start_history
from ..schedule.schedule import Schedule, create_schedule, upstream
from ..tensor.compute import ComputeOp, PlaceholderOp
from ..tensor.tensor import Tensor
from .contraction import Contraction
from .encodings import Encoding
from .fusion import find_contraction, fusible
from .layout import Layout
from .packed_schedule import schedule_packed
from .stages import Stages, make_stages
from .unpacked_schedule import is_better_unpacked, schedule_unpacked


@dataclass(frozen=True, eq=False)
class TilingPlan:
    """Build it with `tx.build(plan.schedule, plan.args, plan.layout.target)`."""

    schedule: Schedule
    args: list[Tensor | Var]
    """The inputs in first-read order, any sizes that no shape gives, and then the output."""
    layout: Layout
    stages: dict[str, Tensor]
    """The packed "lhs" and "rhs", "mmt4d" and "unpack", as keys of the schedule. Or none."""


def data_tile(
    out: Tensor,
    target: str | Target = "native",
    prepacked: Collection[Tensor] | None = (),
    tile: tuple[int, int, int] | None = None,
) -> TilingPlan:
    """A fast schedule for `out`, which is a contraction or an elementwise function of one.

    The kernel takes the operands in `prepacked` as `plan.layout.lhs.pack` or `.rhs.pack` returns
    them. `tile` replaces the target's own, as in `Encoding.specialize`.
    """
    contraction = find_contraction(out)
    encoding, given = Encoding(contraction), _checked_prepacked(prepacked, contraction)
    layout, narrow = encoding.specialize(target, tile), encoding.narrow_m or encoding.narrow_n
    s = create_schedule(out.op)
    for op in fusible(out, contraction):
        s[op].compute_inline()
    may_choose = tile is None and layout.columns.access.tensor not in given
    if may_choose and is_better_unpacked(contraction, layout, narrow):
        layout = encoding.identity(target)
        schedule_unpacked(s, out, contraction, layout)
        return TilingPlan(s, _arguments(out, _inputs(out)), layout, {})

    stages = make_stages(contraction, layout, given)
    _replace_contraction(s, contraction.result.tensor, stages)
    schedule_packed(s, out, contraction, layout, stages, narrow is not None)
    # No primitive adds these stages, so `to_python` has to start from this call.
    start_history(s, "data_tile", out, str(target), given, tile)
    lhs, rhs = (stages.columns, stages.rows) if layout.transposed else (stages.rows, stages.columns)
    args = _arguments(out, _packed_inputs(s, out, contraction, lhs, rhs))
    return TilingPlan(
        s, args, layout, {"lhs": lhs, "rhs": rhs, "mmt4d": stages.mmt4d, "unpack": out}
    )


def _checked_prepacked(prepacked: Any, contraction: Contraction) -> list[Tensor]:
    if prepacked is None:
        return []
    given = list(prepacked) if isinstance(prepacked, list | tuple | Set) else [prepacked]
    lhs, rhs = contraction.lhs.tensor, contraction.rhs.tensor
    for tensor in given:
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(
                f"prepacked holds a {type(tensor).__name__}. List tensors, as in [{rhs.name}]."
            )
        if tensor is not lhs and tensor is not rhs:
            raise ArgumentError(
                f"{tensor.name} cannot be prepacked: it is not an operand of "
                f"{contraction.result.tensor.name}. Choose {lhs.name} or {rhs.name}."
            )
    return given


def _replace_contraction(s: Schedule, product: Tensor, stages: Stages) -> None:
    """The contraction's own stage becomes the unpack, so its readers need no change."""
    stage = s[product]
    for tensor in stages.inserted:
        s.insert(tensor.op, s.stages.index(stage), stage)
    s.rewrite(stage, stages.unpack, keep_loops=False)
    if not stage.is_output:
        stage.compute_inline()


def _inputs(out: Tensor) -> list[Tensor]:
    return [op.output(0) for op in upstream([out.op]) if isinstance(op, PlaceholderOp)]


def _packed_inputs(
    s: Schedule, out: Tensor, contraction: Contraction, lhs: Tensor, rhs: Tensor
) -> list[Tensor]:
    """The inputs that are still read, with each prepacked operand where its original was."""
    live = set(postorder([s[out]], operands=s.producers))
    operands = (contraction.lhs.tensor, lhs), (contraction.rhs.tensor, rhs)
    inputs: list[Tensor] = []
    for op in upstream([out.op]):
        inputs += [packed for source, packed in operands if source.op is op]
        inputs += op.outputs if s[op] in live else ()
    return [tensor for tensor in inputs if isinstance(tensor.op, PlaceholderOp)]


def _arguments(out: Tensor, inputs: list[Tensor]) -> list[Tensor | Var]:
    """Adds the variables that are not by themselves a dimension of an argument."""
    ops = upstream([out.op])
    computes = [op for op in ops if isinstance(op, ComputeOp)]
    known = {extent for tensor in (*inputs, out) for extent in tensor.shape}
    for op in computes:
        known.update(axis.var for axis in (*op.axis, *op.reduce_axis))
        known.update(
            (*op.reduction.accumulators, *op.reduction.terms) if op.reduction is not None else ()
        )
    used = variables(
        *(extent for tensor in inputs for extent in tensor.shape),
        *(expr for op in computes for expr in (*op.shape, *op.body, *op.preconditions)),
    )
    return [*inputs, *(var for var in used if var not in known), out]
