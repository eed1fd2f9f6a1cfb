"""A stage's steps as a path through a grid. Importing this fails without matplotlib."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from ..ir.errors import ArgumentTypeError
from ..profiling.order import Element
from ..schedule.frozen.stage import LoweredStage
from .figures import PLAIN, flat, mark_indices, picture
from .palette import AMBER, BLUE, INK, MUTED, PALE_BLUE, PAPER, UNTOUCHED

_TIME = LinearSegmentedColormap.from_list("time", [PALE_BLUE, BLUE]).with_extremes(bad=UNTOUCHED)
_CELL_INCHES, _MAX_INCHES = 0.42, 7.0
_MAX_RULED_CELLS, _MAX_ASPECT = 80, 24
"""A long row gets narrow cells without rules, and does not become a hairline."""


def draw(
    stage: LoweredStage, view: Sequence[range], steps: Sequence[Sequence[Element]], axes: Any
) -> Figure:
    times = np.full(list(map(len, view)), np.nan)
    grid = flat(times)
    rows, columns = grid.shape
    cells = [np.array([_cell(element, view, columns) for element in step]) for step in steps]
    for time, step in reversed(list(enumerate(cells))):
        grid[step[:, 1], step[:, 0]] = time
    if axes is None:
        side = min(_CELL_INCHES, _MAX_INCHES / max(rows, columns))
        axes = picture(max(columns * side + 0.8, 4.2), rows * side + 1.3).add_subplot()
    elif not isinstance(axes, Axes):
        raise ArgumentTypeError(f"ax is of type {type(axes).__name__}. Pass one matplotlib Axes.")
    axes.imshow(grid, _TIME, vmin=0, vmax=max(len(steps) - 1, 1), interpolation="nearest")
    for rule, count, length in (axes.hlines, rows, columns), (axes.vlines, columns, rows):
        if count <= _MAX_RULED_CELLS:
            rule(np.arange(1, count) - 0.5, -0.5, length - 0.5, colors=PAPER, linewidth=0.8)
    axes.set_aspect("auto")
    axes.set_box_aspect(np.clip(rows / columns, 1 / _MAX_ASPECT, _MAX_ASPECT))
    _path(axes, cells, weight=min(1.0, 16 / max(rows, columns)))
    mark_indices(axes, view)
    axes.set_title(stage.name, fontsize=11, color=INK, **PLAIN)
    axes.set_xlabel(_caption(stage, steps), fontsize=8.5, color=MUTED, **PLAIN)
    figure: Figure = axes.figure.figure  # that of a subfigure is the whole one
    return figure


def _cell(element: Element, view: Sequence[range], columns: int) -> tuple[int, int]:
    position = 0
    for at, dimension in zip(element, view, strict=True):
        position = position * len(dimension) + dimension.index(at)
    return position % columns, position // columns


def _path(axes: Axes, cells: Sequence[Any], weight: float) -> None:
    """Jumps are faint, so that the runs between neighbours stand out."""
    moves = [(before[-1], after[0]) for before, after in pairwise(cells)]
    runs = [move for move in moves if _are_neighbours(*move)]
    jumps = [move for move in moves if not _are_neighbours(*move)]
    lanes = [pair for step in cells for pair in pairwise(step)]
    for lines, colour, width, alpha in (
        (jumps, INK, 0.8, 0.4),
        (runs, INK, 1.6 * weight, 1),
        ([pair for pair in lanes if not _are_neighbours(*pair)], AMBER, 1.2 * weight, 0.7),
        ([pair for pair in lanes if _are_neighbours(*pair)], AMBER, 7 * weight, 1),
    ):
        drawn = LineCollection(lines, colors=colour, linewidth=width, alpha=alpha, capstyle="round")
        axes.add_collection(drawn, autolim=False)
    axes.plot(*np.concatenate(cells).T, "o", color=INK, markersize=3 * weight)
    axes.plot(*cells[0][0], "o", color=INK, markerfacecolor=PAPER, markersize=3 + 5 * weight)


def _are_neighbours(a: Any, b: Any) -> bool:
    return bool(abs(a - b).max() <= 1)


def _caption(stage: LoweredStage, steps: Sequence[Sequence[Element]]) -> str:
    elements = [element for step in steps for element in step]
    lines = [f"{len(steps):,} step{'s' * (len(steps) > 1)}, from the ring and from pale to dark"]
    if len(elements) > len(steps):
        lines.append("amber joins the lanes of a vector")
    if again := len(elements) - len(set(elements)):
        lines.append(f"{again:,} of {len(elements):,} evaluations repeat an element")
    if any(loop.kind == "parallel" for loop in (*stage.path, *stage.loops)):
        lines.append("parallel loops as one thread would run them")
    return "\n".join(lines)
