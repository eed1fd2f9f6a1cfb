"""Parts the stages that read only constants, which run at build time, from those of a call."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..ir import dtypes
from ..ir.errors import ArgumentError
from ..ir.expr import ExternCall
from ..ir.limits import MAX_CONSTANT_BYTES
from ..ir.node import postorder
from ..tensor.compute import ComputeOp, PlaceholderOp
from ..tensor.constant import ConstantOp, WeightOp
from ..tensor.extents import constant_shape
from ..tensor.sizes import free_variables
from ..tensor.tensor import Tensor
from .schedule import Schedule, drop_unread
from .stage import AttachType, Stage

_MAX_GROWTH, _SMALL_BYTES = 16, 1 << 16
"""A large broadcast of a small constant is better made in each call than carried."""
_MAX_ARGUMENTS = 500


def constant_bytes(schedule: Schedule) -> dict[Stage, int]:
    """The stages that depend on nothing that a call passes, with the bytes that they are made from.

    That is 0 for one which follows from its indices alone.
    """
    found: dict[Stage, int] = {}
    if not any(isinstance(stage.op, ConstantOp) for stage in schedule.stages):
        return found
    for stage in schedule.stages:
        op = stage.op
        if isinstance(op, ConstantOp):
            found[stage] = max(op.value.nbytes, 1)
        elif isinstance(op, ComputeOp) and not stage.declared_op.preconditions:
            sources = {schedule[t] for t in op.input_tensors if t not in set(op.state_placeholder)}
            if sources <= found.keys() and not free_variables([op]):
                if not any(ExternCall in value.symbols for value in op.body):
                    found[stage] = sum(found[source] for source in sources)
    return found


def size_of(tensor: Tensor) -> int:
    """The bytes of a tensor of constant shape."""
    return math.prod(constant_shape(tensor)) * dtypes.itemsize(tensor.dtype)


def can_be_carried(stage: Stage, made_from: int) -> bool:
    """Whether a stage of `constant_bytes` runs at build time if it is left at the root."""
    tensor, *others = stage.origin_op.outputs
    if not made_from or stage.is_output or others or tensor.is_shapeless:
        return False
    return size_of(tensor) <= min(max(_MAX_GROWTH * made_from, _SMALL_BYTES), MAX_CONSTANT_BYTES)


class Preparation(NamedTuple):
    """A program that computes some of a kernel's weights."""

    schedule: Schedule
    constants: dict[Tensor, np.ndarray[Any, Any]]
    results: list[Tensor]


class Weights:
    """`schedule` and `args` are those of a call, with `tensors` as its last inputs.

    `whole` and `given` are those that were parted.
    """

    def __init__(self, schedule: Schedule, args: Sequence[Any], precomputes: bool = True) -> None:
        self.schedule, self.args = self.whole, self.given = schedule, args
        self.tensors: list[Tensor] = []
        if not (made_from := constant_bytes(schedule)):
            return
        self.whole, self.schedule = schedule.copy(), schedule.copy()
        listed = {schedule[arg] for arg in args if isinstance(arg, Tensor) and arg in schedule}
        for stage in listed:
            if isinstance(stage.op, ConstantOp):
                raise ArgumentError(
                    f"args lists {stage.name}, a constant, which the kernel carries. Drop it."
                )
        shared = {each for s in schedule.stages if s.partner for each in (s, s.partner[0])}
        for stage, size in made_from.items() if precomputes else ():
            is_apart = stage.attach_type == AttachType.ROOT and stage.group is None
            is_free = stage not in listed and stage not in shared and not _is_padded(stage)
            if isinstance(stage.op, ComputeOp) and is_apart and is_free:
                if can_be_carried(stage, size):
                    _make_input(self.schedule[stage.op], WeightOp)
        drop_unread(self.schedule, [stage.op for stage in listed])
        carried = (stage for stage in self.schedule.stages if isinstance(stage.op, WeightOp))
        self.tensors = [stage.origin_op.output(0) for stage in carried]
        self.args = [*args, *self.tensors]

    def preparations(self) -> Iterator[Preparation]:
        """As few as the limit on a kernel's arguments allows."""
        constants: dict[Tensor, Any] = {}
        results: list[Tensor] = []
        for tensor in (each for each in self.tensors if not isinstance(each.op, ConstantOp)):
            behind = postorder([self.whole[tensor]], operands=self.whole.producers)
            needed = {s.op.output(0): s.op.value for s in behind if isinstance(s.op, ConstantOp)}
            if results and len(constants | needed) + len(results) >= _MAX_ARGUMENTS:
                yield self._preparation(constants, results)
                constants, results = {}, []
            constants |= needed
            results.append(tensor)
        if results:
            yield self._preparation(constants, results)

    def _preparation(self, constants: dict[Tensor, Any], results: list[Tensor]) -> Preparation:
        schedule = self.whole.copy()
        schedule.outputs = [tensor.op for tensor in results]
        drop_unread(schedule)
        outputs = {schedule[tensor] for tensor in results}
        for stage in schedule.stages:
            stage.is_output = stage in outputs
        for tensor in constants:
            _make_input(schedule[tensor], PlaceholderOp)
        return Preparation(schedule, constants, results)


def _is_padded(stage: Stage) -> bool:
    return any(each.dim_align_factor for each in stage.iter_var_attrs.values())


def _make_input(stage: Stage, kind: type[PlaceholderOp]) -> None:
    tensor = stage.origin_op.output(0)
    stage.schedule.rewrite(stage, kind(tensor.name, tensor.shape, tensor.dtype), keep_loops=False)
