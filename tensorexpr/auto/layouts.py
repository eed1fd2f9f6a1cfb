"""Puts the channels last in every tensor along a chain of convolutions with constant filters.

A register tile then loads whole vectors of its packed filter, and stores whole vectors of its
result. An argument keeps its layout, so the first and the last stage of a chain convert.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterator, Mapping
from typing import TypeAlias

from ..ir import dtypes
from ..ir.expr import Expr, Read, variables
from ..ir.node import postorder
from ..schedule.schedule import Schedule, states_of
from ..schedule.stage import Stage
from ..schedule.weights import constant_bytes
from ..tensor.compute import ComputeOp
from ..tensor.extents import known
from ..tensor.reduction import Scatter
from ..tensor.tensor import Tensor
from .choices import Choices
from .machine import Machine

_Dimension: TypeAlias = tuple[Stage, int]


def put_channels_last(schedule: Schedule, machine: Machine, choices: Choices) -> None:
    if not (constants := constant_bytes(schedule)):
        return
    chains = _Chains(schedule, constants, machine)
    for number, stage in enumerate(list(schedule.stages)):
        if (channel := chains.channels.get(stage)) is None or _is_last(stage, channel):
            continue
        if stage.is_output and stage not in chains.convolutions:
            continue
        if choices.flag(number, "channels_last", True):
            tensor = stage.op.output(0)
            moved = schedule[schedule.cache_write(tensor, "local")] if stage.is_output else stage
            moved.transform_layout(lambda *at: [*at[:channel], *at[channel + 1 :], at[channel]])


def _is_last(stage: Stage, dimension: int) -> bool:
    return all(known(extent) == 1 for extent in stage.op.output(0).shape[dimension + 1 :])


class _Chains:
    """Follows the channels of each convolution, both ways, through the stages that keep them."""

    def __init__(
        self, schedule: Schedule, constants: Mapping[Stage, int], machine: Machine
    ) -> None:
        self._schedule, self._constants, self._machine = schedule, constants, machine
        self._links: dict[_Dimension, list[_Dimension]] = {}
        self.convolutions: set[Stage] = set()
        fixed = _of_fixed_layout(schedule) | constants.keys()
        waiting: deque[_Dimension] = deque()
        for stage in schedule.stages:
            if stage not in fixed:
                waiting += self._visit(stage)
        self.channels: dict[Stage, int] = {}
        while waiting:
            stage, at = dimension = waiting.popleft()
            if stage not in self.channels and stage not in fixed and self._fills_lanes(stage, at):
                self.channels[stage] = at
                waiting += self._links.get(dimension, ())

    def _fills_lanes(self, stage: Stage, dimension: int) -> bool:
        tensor = stage.op.output(0)
        lanes = self._machine.lanes(max(dtypes.itemsize(tensor.dtype), 4))
        return (known(tensor.shape[dimension]) or 0) >= lanes

    def _visit(self, stage: Stage) -> Iterator[_Dimension]:
        """Links its axes to what they index. If it is a convolution, yields its channels."""
        op = stage.op
        assert isinstance(op, ComputeOp)
        own = {axis.var: at for at, axis in enumerate(op.axis)}
        summed = {axis.var for axis in op.reduce_axis}
        reads = [
            n for n in postorder(op.body) if isinstance(n, Read) and isinstance(n.producer, Tensor)
        ]
        filters = [read for read in reads if self._constants.get(self._source(read))]
        in_filters = {
            var
            for read in filters
            if summed & {*variables(*read.indices)}
            for var in variables(*read.indices)
        }
        outputs = [(known(op.shape[own[var]]) or 0, own[var]) for var in own if var in in_filters]
        channel = max(outputs, default=(0, None))[1]
        is_convolution = channel is not None and not _is_last(stage, channel)
        if channel is not None and (
            is_convolution := is_convolution and self._fills_lanes(stage, channel)
        ):
            self.convolutions.add(stage)
            yield stage, channel
        for read in reads:
            for at, index in enumerate(read.indices):
                moving = [var for var in variables(index) if var in own or var in summed]
                source = self._source(read), at
                if is_convolution and moving and in_filters.issuperset(moving):
                    yield source
                elif len(moving) == 1 and moving[0] in own:
                    self._links.setdefault(source, []).append((stage, own[moving[0]]))
                    self._links.setdefault((stage, own[moving[0]]), []).append(source)

    def _source(self, read: Expr) -> Stage:
        assert isinstance(read, Read) and isinstance(read.producer, Tensor)
        return self._schedule[read.producer]


def _of_fixed_layout(schedule: Schedule) -> set[Stage]:
    """Those to which `transform_layout` does not apply, and all that a recurrence's steps run."""
    fixed, states = set[Stage](), states_of(stage.op for stage in schedule.stages)
    stepped = {schedule[state] for state in states if state in schedule}
    for stage in schedule.stages:
        op, producers = stage.op, schedule.producers(stage)
        if not isinstance(op, ComputeOp):
            fixed.update([stage], producers)
        elif op.state_placeholder or isinstance(op.reduction, Scatter) or op.output(0).is_shapeless:
            fixed.add(stage)
        elif not stepped.isdisjoint(producers):
            stepped.add(stage)
    return fixed | stepped
