"""What each of a kernel's counters counts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

EVALUATIONS = "evaluations"


class Slot(NamedTuple):
    stage: int
    what: str | int
    """`EVALUATIONS`, a kind of operation, or the position of a tensor whose accesses it counts."""


class Counts(NamedTuple):
    """Of one stage in one call. None where they cannot be told."""

    evaluations: int | None
    operations: dict[str, int] | None
    """By kind."""
    accesses: dict[int, int]
    """By the tensor's position in `stored_tensors`."""


@dataclass
class Tally:
    stages: int
    externs: set[int]
    """The stages that run the user's own code."""
    slots: dict[Slot, int] = field(default_factory=dict)
    """The position of each one's counter."""
    unknown: set[Slot] = field(default_factory=set)
    """Those under a range or a condition in a buffer that is gone when they are counted."""

    def read(self, counters: Sequence[int]) -> list[Counts]:
        kinds: list[dict[str, int]] = [{} for _ in range(self.stages)]
        accesses: list[dict[int, int]] = [{} for _ in range(self.stages)]
        for (stage, what), at in self.slots.items():
            if isinstance(what, int):
                accesses[stage][what] = counters[at]
            else:
                kinds[stage][what] = counters[at]
        pairs = zip(kinds, accesses, strict=True)
        found = [Counts(own.pop(EVALUATIONS, 0), own, tensors) for own, tensors in pairs]
        for stage in self.externs | {slot.stage for slot in self.unknown}:
            is_lost = Slot(stage, EVALUATIONS) in self.unknown
            found[stage] = Counts(None if is_lost else found[stage].evaluations, None, {})
        return found
