"""Recurrences whose loops are skewed: time tiles for stencils, and wavefronts for sweeps."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ...tensor.axis import IterVar
from ..blocks import JAMMED_ROWS
from ..choices import Choices
from ..estimates.node import StageNode
from ..machine import WORTH_THREADS, Machine
from ..rounding import ceil_div, round_up
from .loops import pad_strides, reorder

_STEEPEST = 8
_MIN_STEPS = 4
_TILE_STEPS = {1: 32, 2: 12, 3: 12}
"""By the number of dimensions of a step. A tile's halo grows with each."""
_ROW_BYTES = 16384
_PLANES = 2

Plan: TypeAlias = Callable[[], None]


def skewed_plan(node: StageNode, machine: Machine, choices: Choices) -> Plan | None:
    """The calls that schedule it, if they are of this kind."""
    recurrence = node.recurrence
    if (
        recurrence is None
        or recurrence.has_cells
        or not node.is_pure
        or not (carrying := recurrence.carrying)
    ):
        return None
    if carrying[-2:] == [node.rank - 2, node.rank - 1]:
        return _Sweep(node, machine, choices).plan()
    return _TimeTiles(node, machine, choices).plan() if len(carrying) == 1 else None


class _Skewing:
    def __init__(self, node: StageNode, machine: Machine, choices: Choices) -> None:
        assert node.recurrence is not None and node.recurrence.carrying
        self._node, self._machine, self._choices = node, machine, choices
        self._recurrence, self._carrying = node.recurrence, node.recurrence.carrying
        self._stage, self._axes = node.stage, node.op.axis
        self._lanes = machine.lanes(node.itemsize)


class _Sweep(_Skewing):
    """Each element needs its neighbours along both the last axes, but none on its diagonal."""

    def plan(self) -> Plan | None:
        node, (*outer, row, column) = self._node, self._carrying
        least, _ = self._recurrence.span(column, equal=outer, later=[row])
        if least is None or least < -_STEEPEST or min(node.shape[-2:]) < 2 * self._lanes:
            return None
        # It is stored along its diagonals. An argument cannot be, and readers would go by the lane.
        reads = sum(math.prod(reader.shape) * reader.depth for reader in node.readers)
        pays = not node.is_pinned and 2 * reads < math.prod(node.shape)
        if self._choices.flag(node.number, "wavefront", pays):
            return partial(self._wavefront, max(1 - least, 1))
        return partial(self._jam, max(1 - least, 1))

    def _outer_loops(self) -> None:
        free = [at for at in sorted(self._recurrence.free) if self._node.shape[at] > 1]
        rest = [at for at in range(self._node.rank - 2) if at not in (*free, *self._carrying)]
        order = [*free, *self._carrying[:-2], *rest]
        reorder(self._stage, [self._axes[at] for at in order])
        if free and math.prod(self._node.shape) > WORTH_THREADS:
            self._stage.parallel(self._axes[free[0]])

    def _wavefront(self, slope: int) -> None:
        self._outer_loops()
        row, diagonal = self._stage.skew(self._axes[-2], self._axes[-1], slope)
        self._stage.reorder(diagonal, row)
        self._stage.vectorize(self._stage.split(row, self._lanes)[1])

    def _jam(self, slope: int) -> None:
        """A few rows, each behind the last, whose chains of operations overlap."""
        self._outer_loops()
        _, row = self._stage.split(self._axes[-2], JAMMED_ROWS)
        row, diagonal = self._stage.skew(row, self._axes[-1], slope)
        self._stage.reorder(diagonal, row)
        self._stage.unroll(row)


class _TimeTiles(_Skewing):
    """Parallelograms of several steps, which stay in cache. Each thread follows another's steps."""

    def plan(self) -> Plan | None:
        node, (time,) = self._node, self._carrying
        self._space = [at for at in range(node.rank) if at != time]
        if time == node.rank - 1 or len(self._space) > max(_TILE_STEPS) or node.is_pinned:
            return None
        slopes = [self._slope(time, at) for at in self._space]
        if None in slopes or not any(slopes) or node.shape[time] < _MIN_STEPS:
            return None
        step_bytes = math.prod(node.shape[at] for at in self._space) * node.element_bytes
        if not self._choices.flag(node.number, "time_tiles", self._machine.is_far(step_bytes)):
            return None
        known = [slope or 0 for slope in slopes]
        return partial(self._tile, time, known, self._sizes(time, is_row_whole=known[-1] < 0))

    def _slope(self, time: int, axis: int) -> int | None:
        """How far a step reaches. It is negative if the axis must run the other way."""
        least, most = self._recurrence.span(axis)
        if least is None or most is None or (reach := max(-least, most)) > _STEEPEST:
            return None
        behind, ahead = self._recurrence.span(axis, equal=[time])  # between tensors of one step
        if (behind or 0) >= 0:
            return reach
        return None if (ahead or 0) > 0 else -reach

    def _sizes(self, time: int, is_row_whole: bool) -> list[int]:
        """Of a tile: its steps, and then each other axis."""
        node, machine, rank = self._node, self._machine, len(self._space)
        pick = partial(self._choices.pick, node.number)
        blocks = round_up(ceil_div(node.shape[time], _TILE_STEPS[rank]), machine.threads)
        steps = pick("steps", max(ceil_div(node.shape[time], blocks), 2), (2, 4, 8, 12, 16, 32, 64))
        width, most = node.shape[-1], _ROW_BYTES // node.element_bytes
        if rank == 1 or (width > most and not is_row_whole):
            pieces = ceil_div(width, most)
            width = round_up(ceil_div(width, pieces), self._lanes)
        width = pick("width", width, (self._lanes << power for power in range(5, 11)))
        rows = max(machine.caches.l2 // (4 * width * node.element_bytes), 4)
        sides = [rows][: rank - 1] if rank < 3 else [_PLANES, max(rows // (2 * _PLANES), 4)]
        options = (2, 4, 8, 16, 32, 64, 128)
        return [steps, *(pick(f"side{at}", n, options) for at, n in enumerate(sides)), width]

    def _tile(self, time: int, slopes: list[int], sizes: list[int]) -> None:
        stage, shape, step = self._stage, self._node.shape, self._axes[time]
        reorder(stage, [self._axes[at] for at in (time, *self._space)])
        tiles, inner = list[IterVar](), list[IterVar]()
        for at, slope, size in zip(self._space, slopes, sizes[1:], strict=True):
            loop = self._axes[at]
            if size < shape[at] or not tiles:
                loop = stage.reverse(loop) if slope < 0 else loop
                if slope:  # along the lanes by whole vectors, so that those stay aligned
                    by = round_up(abs(slope), self._lanes if at == self._space[-1] else 1)
                    step, loop = stage.skew(step, loop, by)
                outer, loop = stage.split(loop, size)
                tiles.append(outer)
            inner.append(loop)
        block, step = stage.split(step, sizes[0])
        block, front = stage.skew(block, tiles[0], 1)
        stage.reorder(front, block, *tiles[1:], step, *inner)
        stage.parallel(block)
        stage.vectorize(stage.split(inner[-1], self._lanes)[1])
        pad_strides(self._node, time)
