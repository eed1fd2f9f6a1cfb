"""Proposes candidates near the best that have been measured."""

from __future__ import annotations

import itertools
import math
import random
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ..auto.choices import Choices
from .log import OK, Record
from .problem import Problem
from .template import Template

MIN_GAIN = 1.02
"""A smaller speedup may be noise."""
_PARENT_WEIGHTS = (8, 2, 1, 1)
_ATTEMPTS = 60
_MAX_DRAWS = 10_000


def winner(records: Iterable[Record]) -> Record | None:
    """The best record of a template; or else the best that surely beats the automatic schedule."""
    gains = (r for r in records if r.status == OK and (r.template or r.speedup >= MIN_GAIN))
    return max(gains, key=lambda record: record.speedup, default=None)


class Search:
    """Hill climbing by small random changes. It never proposes a schedule twice."""

    def __init__(
        self, problem: Problem, template: Template | None, records: Sequence[Record]
    ) -> None:
        self._problem, self.template = problem, template
        self._random = random.Random(len(records))
        self.records = list(records)
        self.start = Choices()
        source = self._source(self.start)
        # The automatic schedule is measured as the rival; a template's default is a candidate.
        self._sources: set[str | None] = {None} if template else {source}
        self._tried = {_key(record.choices) for record in records}
        self._changes: dict[str, int] = {}
        self._anywhere = self._draws() if template else iter(())

    @property
    def least(self) -> float:
        """The speedup that a candidate needs in order to win."""
        return 0 if self.template else MIN_GAIN

    def propose(self, deadline: float) -> dict[str, int] | None:
        """None if it finds nothing new by then."""
        if self.template and self._is_new(self.start):
            return self.start.taken
        measured = [(r.speedup, r.choices) for r in self.records if r.status == OK]
        ranked = sorted([(self.least, self.start.taken), *measured], key=lambda pair: -pair[0])
        parents = [choices for _, choices in ranked[: len(_PARENT_WEIGHTS)]]
        for attempt in range(_ATTEMPTS if self.start.taken else 0):
            (given,) = self._random.choices(parents, _PARENT_WEIGHTS[: len(parents)])
            for _ in range(1 + attempt // 10 + (self._random.random() < 0.3)):
                given = self._changed(given)
            if self._is_new(choices := Choices(given)):
                return choices.taken
        # What a template admits may lie far from all that has been measured.
        while time.monotonic() < deadline and (drawn := next(self._anywhere, None)):
            if self._is_new(drawn):
                return drawn.taken
        return None

    def _draws(self) -> Iterator[Choices]:
        """The whole space in a random order, or a sample of a large one."""
        keys, options = list(self.start.options), list(self.start.options.values())
        if math.prod(map(len, options)) <= _MAX_DRAWS:
            points = list(itertools.product(*options))
            self._random.shuffle(points)
        else:
            points = [tuple(map(self._random.choice, options)) for _ in range(_MAX_DRAWS)]
        return (Choices(dict(zip(keys, point, strict=True))) for point in points)

    def _source(self, choices: Choices) -> str | None:
        """Asks `choices` its questions. Equal for equal candidates, and None for a refused one."""
        if self.template is None:
            return self._problem.schedule(choices).to_python()
        # A knob may change what a schedule's source does not show, such as an intrinsic.
        return repr(choices.taken) if self.template.candidate(choices) else None

    def _is_new(self, choices: Choices) -> bool:
        source = self._source(choices)
        if source in self._sources or _key(choices.taken) in self._tried:
            return False
        self._sources.add(source)
        return True

    def _changed(self, given: Mapping[str, int]) -> dict[str, int]:
        """With another answer to one question; those that have been asked least come first."""
        choices, draw = Choices(given), self._random
        self._source(choices)
        keys = list(choices.taken)
        if not keys:
            return {}
        weights = [
            len(choices.options[k]) ** 0.5 / (1 + self._changes.get(k, 0)) ** 2 for k in keys
        ]
        (key,) = draw.choices(keys, weights)
        self._changes[key] = self._changes.get(key, 0) + 1
        options = choices.options[key]
        now = options.index(choices.taken[key])
        nearness = [0 if at == now else 1 / abs(at - now) for at in range(len(options))]
        # Later answers were fitted to the old one, so the cost model may do better afresh.
        kept = keys[: keys.index(key)] if draw.random() < 0.4 and not self.template else keys
        return {k: choices.taken[k] for k in kept} | {key: draw.choices(options, nearness)[0]}


def _key(choices: Mapping[str, int]) -> frozenset[tuple[str, int]]:
    return frozenset(choices.items())
