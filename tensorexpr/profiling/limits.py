"""This machine's limits: its peaks of arithmetic, and the bandwidth of each level of memory."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property
from threading import Barrier

from ..codegen.runtime.threads import core_count
from ..codegen.target import cache_sizes, shared_cache_size
from ..ir.errors import UnknownNameError
from . import probes
from .operations import KINDS
from .probes import Build, Probe

MEMORY = "memory"

_SECONDS, _MIN_CALLS = 0.015, 6
"""For each measurement."""
_MIN_MEMORY, _MAX_MEMORY = 96 << 20, 512 << 20
_PARTLY_HELD = 1.5
"""A cache still holds much of a working set that is so many times its size."""


@dataclass(frozen=True)
class Limits:
    """Each is measured when it is first asked for, once in a process for a number of threads."""

    threads: int
    build: Build
    """`tx.build`, which stands above this package."""

    def __repr__(self) -> str:
        return f"Limits(threads={self.threads})"

    @cached_property
    def cores(self) -> int:
        """More threads than there are cores only take turns."""
        return 1 if self.threads == 1 else min(self.threads, core_count())

    @cached_property
    def levels(self) -> dict[str, float]:
        """The bytes that each holds for all the threads together, the nearest first."""
        l1, l2 = (size * self.cores for size in cache_sizes())
        l3 = {"L3": l2 + shared_cache_size()} if shared_cache_size() else {}
        return {"L1": l1, "L2": l2, **l3, MEMORY: math.inf}

    def level_of(self, working_set: int) -> str:
        return next(
            name for name, size in self.levels.items() if working_set <= size * _PARTLY_HELD
        )

    def peak(self, kind: str = "float32") -> float:
        """Operations in a second. A multiply-add is two."""
        if kind not in KINDS:
            raise UnknownNameError(f"there is no peak of {kind!r}. Choose from {', '.join(KINDS)}.")
        return _peak(self, kind)

    def bandwidth(self, level: str = MEMORY) -> float:
        """Bytes in a second, of reading or of copying, whichever is more."""
        if level not in self.levels:
            raise UnknownNameError(
                f"there is no level {level!r}. Choose from {', '.join(self.levels)}."
            )
        return _bandwidth(self, level)


@cache
def _peak(limits: Limits, kind: str) -> float:
    return _rate([probes.arithmetic(limits.build, kind) for _ in range(limits.cores)])


@cache
def _bandwidth(limits: Limits, level: str) -> float:
    sizes = limits.levels
    if level == MEMORY:
        size = min(max(3 * shared_cache_size(), _MIN_MEMORY), _MAX_MEMORY)
    else:  # other cores may have their part of a shared cache, so just beyond the level before
        size = int(min(sizes[level] / 2, 3 * sizes["L2"]))
    own = [probes.moving(limits.build, size // limits.cores) for _ in range(limits.cores)]
    return max(map(_rate, zip(*own, strict=True)))


def _rate(own: Sequence[Probe]) -> float:
    """Of all together, each on a thread. Their own clocks stop while other processes run."""
    together = Barrier(len(own))

    def rate(probe: Probe) -> float:
        times: list[float] = []
        together.wait()
        while len(times) < _MIN_CALLS or sum(times) < _SECONDS:
            start = time.thread_time()
            probe.call()
            times.append(time.thread_time() - start)
        return probe.work / statistics.quantiles(times)[0]

    with ThreadPoolExecutor(len(own)) as pool:
        return sum(pool.map(rate, own))
