"""Proposes candidates near the best that have been measured."""

from __future__ import annotations

import random
from collections.abc import Iterable, Mapping, Sequence

from ..auto.choices import Choices
from .log import OK, Record
from .problem import Problem

LEAST_GAIN = 1.02
"""A smaller speedup may be noise."""
_PARENT_WEIGHTS = (8, 2, 1, 1)
_ATTEMPTS = 60


def winner(records: Iterable[Record]) -> Record | None:
    """The best record, if it surely beats the automatic schedule."""
    gains = (each for each in records if each.status == OK and each.speedup >= LEAST_GAIN)
    return max(gains, key=lambda record: record.speedup, default=None)


class Search:
    """Hill climbing by small random changes. It never proposes a schedule twice."""

    def __init__(self, problem: Problem, records: Sequence[Record]) -> None:
        self._problem, self._random = problem, random.Random(len(records))
        self.records = list(records)
        self.start = Choices()
        self._sources = {problem.schedule(self.start).to_python()}
        self._tried = {_key(record.choices) for record in records}
        self._changes: dict[str, int] = {}

    def propose(self) -> dict[str, int] | None:
        """None if it finds nothing new."""
        measured = [(r.speedup, r.choices) for r in self.records if r.status == OK]
        ranked = sorted([(LEAST_GAIN, self.start.taken), *measured], key=lambda pair: -pair[0])
        parents = [choices for _, choices in ranked[: len(_PARENT_WEIGHTS)]]
        for attempt in range(_ATTEMPTS if self.start.taken else 0):
            (given,) = self._random.choices(parents, _PARENT_WEIGHTS[: len(parents)])
            for _ in range(1 + attempt // 10 + (self._random.random() < 0.3)):
                given = self._changed(given)
            choices = Choices(given)
            source = self._problem.schedule(choices).to_python()
            if source not in self._sources and _key(choices.taken) not in self._tried:
                self._sources.add(source)
                return choices.taken
        return None

    def _changed(self, given: Mapping[str, int]) -> dict[str, int]:
        """With another answer to one question; those that have been asked least come first."""
        choices, draw = Choices(given), self._random
        self._problem.schedule(choices)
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
        kept = keys[: keys.index(key)] if draw.random() < 0.4 else keys
        return {k: choices.taken[k] for k in kept} | {key: draw.choices(options, nearness)[0]}


def _key(choices: Mapping[str, int]) -> frozenset[tuple[str, int]]:
    return frozenset(choices.items())
