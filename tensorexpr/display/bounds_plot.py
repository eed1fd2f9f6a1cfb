"""plot_bounds: what chosen iterations need of a stage, beside what a box would have computed."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..bounds.tables.snapshots import Snapshots
from ..driver import make_program
from ..ir.errors import ArgumentError, ArgumentTypeError, Error
from ..schedule.frozen.stage import LoweredStage
from ..schedule.schedule import Schedule
from ..tilegraph.lookup import tiled_stage

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DEFAULT_PANELS = 8
_MAX_PANELS = 64


def plot_bounds(
    schedule: Schedule,
    args: Sequence[Any],
    stage: Any = None,
    iterations: Any = None,
    sizes: Mapping[Any, int] | None = None,
) -> Figure:
    """A matplotlib figure of the elements that `stage` computes, with a panel for each iteration.

    `stage` is a tensor or a name; by default, the last stage that is attached to a loop. Each of
    `iterations` is a number in running order, or a tuple with a value for each loop around the
    stage; by default, the first eight. `sizes` gives symbolic sizes, as in `analyze`.
    """
    try:
        from .panels import draw
    except ImportError as error:
        raise Error(
            f"plot_bounds needs matplotlib ({error}). Run pip install 'tensorexpr[plot]'."
        ) from error
    program = make_program(schedule, args, "main")
    attached = [each.source for each in program.schedule.stages if each.path]
    default = (attached or program.schedule.source.stages)[-1]
    lowered = tiled_stage(program.schedule, default if stage is None else stage)
    snapshots = Snapshots(program.bounds, lowered, program.schedule.size_values(sizes))
    chosen = [snapshots.at(number) for number in _numbers(lowered, snapshots, iterations)]
    return draw(lowered, chosen, program.bounds[lowered].region.reason)


def _numbers(stage: LoweredStage, snapshots: Snapshots, iterations: Any) -> list[int]:
    if not snapshots.count:
        raise ArgumentError(
            f"stage {stage.name} has nothing to plot: the loops around it never run. "
            "Use larger sizes."
        )
    if isinstance(iterations, np.ndarray):
        iterations = iterations.tolist()
    if iterations is None:
        iterations = range(min(snapshots.count, _DEFAULT_PANELS))
    if not isinstance(iterations, list | tuple | range):
        iterations = [iterations]
    if not 0 < len(iterations) <= _MAX_PANELS:
        raise ArgumentError(
            f"stage {stage.name}: there are {len(iterations)} iterations to plot. "
            f"Choose from 1 to {_MAX_PANELS}."
        )
    return [_number(stage, snapshots, iteration) for iteration in iterations]


def _number(stage: LoweredStage, snapshots: Snapshots, iteration: Any) -> int:
    is_tuple = isinstance(iteration, list | tuple)
    values, extents = (
        (iteration, snapshots.extents) if is_tuple else ([iteration], [snapshots.count])
    )
    loops = zip(stage.path, snapshots.extents, strict=True)
    remedy = (
        f"Pass a number below {snapshots.count}, or a value for each of its loops: "
        f"({', '.join(f'{loop.axis.name} < {extent}' for loop, extent in loops)})."
    )
    if not all(isinstance(value, numbers.Integral) for value in values):
        raise ArgumentTypeError(f"stage {stage.name}: {iteration!r} is no iteration. {remedy}")
    pairs = list(zip(values, extents, strict=False))
    if len(values) != len(extents) or not all(-n <= value < n for value, n in pairs):
        raise ArgumentError(f"stage {stage.name} has no iteration {iteration!r}. {remedy}")
    return sum(int(v) % n * math.prod(extents[at + 1 :]) for at, (v, n) in enumerate(pairs))
