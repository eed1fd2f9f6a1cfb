"""Shares the blocks of a contraction's result among threads."""

from __future__ import annotations

import math
from collections.abc import Mapping

from ..codegen.runtime.threads import thread_count
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.compute import ComputeOp
from . import tuning
from .contraction import Contraction, Role
from .layout import Layout


def axes_of(stage: Stage) -> list[IterVar]:
    assert isinstance(stage.op, ComputeOp)
    return [*stage.op.axis, *stage.op.reduce_axis]


class Tasks:
    def __init__(self, contraction: Contraction, layout: Layout) -> None:
        self._size = contraction.size
        sizes = map(contraction.size, contraction.extents)
        products = math.prod(tuning.ASSUMED_SIZE if size is None else size for size in sizes)
        work = products // tuning.vector_lanes(layout.target, layout.result.dtype)
        self.is_parallel = work >= tuning.LEAST_PARALLEL_WORK
        self.threads = thread_count() if self.is_parallel else 1

    def share(self, stage: Stage, loops: Mapping[Role, IterVar]) -> IterVar:
        """Runs the outermost `loops` in parallel. Returns the loop that does one block at a time.

        A fused loop is affine only if its inner extents are constants. So a second symbolic loop
        is dealt out in turn to a fixed number of tasks, each of which loops over its own blocks.
        """
        symbolic = [axis for role, axis in loops.items() if self._size(role) is None]
        fixed = [axis for role, axis in loops.items() if self._size(role) is not None]
        dealt = [stage.split(axis, self.threads) for axis in symbolic[1:]]
        shared = [*symbolic[:1], *fixed, *(hand for _, hand in dealt)]
        rounds = [each for each, _ in dealt]
        stage.reorder(*shared, *rounds)
        task = stage.fuse(*shared)
        if self.is_parallel:
            stage.parallel(task)
        return rounds[-1] if rounds else task
