"""A schedule as the tree of its loops, with each stage where it is computed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from ..bounds.inference import Bounds
from ..ir.errors import Error
from ..schedule.frozen.stage import Loop, LoweredStage
from ..schedule.schedule import Schedule
from ..tables import printable
from ..tilegraph.lookup import frozen_of
from . import markup
from .palette import AMBER, BLUE, INK, MUTED, RED


class _Word(NamedTuple):
    text: str
    colour: str = INK
    bold: bool = False


_Line = list[_Word]


def as_text(schedule: Schedule) -> str:
    return "\n".join("".join(printable(word.text) for word in line) for line in _lines(schedule))


def as_html(schedule: Schedule) -> str:
    lines = ("".join(markup.coloured(*word) for word in line) for line in _lines(schedule))
    return markup.preformatted("\n".join(lines))


def _lines(schedule: Schedule) -> list[_Line]:
    try:
        frozen = frozen_of(schedule)
        inlined = [stage.name for stage in frozen.stages if stage.is_inlined]
        lines = list(_Tree(Bounds(frozen)).stages(None, ""))
    except Error as error:  # a schedule may be looked at halfway through being made
        return [[_Word(repr(schedule))], [_Word(f"It has no loop tree yet: {error}", RED)]]
    return lines + [[_Word(f"inlined: {', '.join(inlined)}", MUTED)]] * bool(inlined)


class _Tree:
    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self._attached: dict[Loop | None, list[LoweredStage]] = defaultdict(list)
        for stage in bounds.schedule.stages:
            self._attached[stage.place].append(stage)

    def stages(self, place: Loop | None, margin: str) -> Iterator[_Line]:
        """Those in a loop are branches before the loop's own body."""
        branch, trunk = ("", "") if place is None else ("├─ ", "│  ")
        for stage in self._attached[place]:
            box = ", ".join(map(str, self._bounds[stage].box.extents))
            notes = [_Word(f" [{box}]" * bool(box) + self._storage(stage), MUTED)]
            yield [_Word(margin + branch, MUTED), _Word(stage.name, BLUE, True), *notes]
            inside = margin + trunk
            for loop in stage.loops:
                yield [_Word(inside + "└─ ", MUTED), *self._loop(loop)]
                inside += "   "
                yield from self.stages(loop, inside)
            if stage.loops and self._attached[stage.loops[-1]]:
                yield [_Word(f"{inside}└─ {stage.name}[...] = ...", MUTED)]

    def _loop(self, loop: Loop) -> _Line:
        extent = self._bounds[loop.stage].loop_ranges.tree.extent(loop.axis)
        marks = {
            loop.kind: loop.kind != "serial",
            "tensorized": loop.stage.attributes(loop.axis).tensor_intrin is not None,
        }
        return [
            _Word("reduce " if loop.axis.is_reduction else "for ", RED),
            _Word(loop.axis.name),
            _Word(f" < {extent}", MUTED),
            *(_Word(f"  {mark}", AMBER, True) for mark, holds in marks.items() if holds),
        ]

    @staticmethod
    def _storage(stage: LoweredStage) -> str:
        if (depth := stage.store_depth) is None:
            return ""
        return f", stored at {stage.path[depth - 1] if depth else 'the root'}"
