"""Times contenders in turns, so that a change in the machine's speed falls on all alike."""

from __future__ import annotations

import os
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from ..harness import Array, Contender

_TURN_SECONDS = 0.04
_SAMPLES_IN_A_TURN = 5
_MIN_ROUNDS = 3
_FINALISTS = 2
_TICK_SECONDS = 0.01  # other threads' CPU time is brought up to date no more often
_MAX_TICKS = 50


class Runner(Protocol):
    name: str

    def result(self) -> Array:
        """Does the work once."""

    def turn(self, seconds: float) -> list[float]:
        """Repeats the work for about that long. Gives samples of the time of one call."""


class LocalRunner:
    def __init__(self, contender: Contender, threads: int) -> None:
        self.name = contender.name
        self._contender, self._threads = contender, threads

    def result(self) -> Array:
        output = self._contender.output
        if isinstance(output, np.ndarray) and output.dtype.kind == "f":
            output.fill(np.nan)  # or a stale result could pass for a new one
        returned = self._contender.call()
        if output is None:
            return np.asarray(returned)
        return np.asarray(output() if callable(output) else output)

    def turn(self, seconds: float) -> list[float]:
        if self._threads == 1:
            return self._samples(seconds)
        with _workers_kept_apart():
            samples = self._samples(seconds)
        _let_threads_settle()
        return samples

    def _samples(self, seconds: float) -> list[float]:
        end = time.perf_counter() + seconds
        first = self._sample(1)  # wakes the threads and fills the caches
        samples = [first] if first > seconds else [self._sample(1)]
        calls = max(1, int(seconds / _SAMPLES_IN_A_TURN / samples[0]))
        while time.perf_counter() < end:
            samples.append(self._sample(calls))
        return samples if calls == 1 else samples[1:] or samples

    def _sample(self, calls: int) -> float:
        call = self._contender.call
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) / calls


@contextmanager
def _workers_kept_apart() -> Iterator[None]:
    """Gives this thread a core to itself, and all other threads the rest, whatever their pool.

    Linux may wake a worker on its waker's core. They then spin for each other through whole time
    slices, and every call takes milliseconds.
    """
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if len(cores) < 2:
        yield
        return
    _pin(cores[:1], cores[1:])
    try:
        yield
    finally:
        _pin(cores, cores)


def _pin(own_cores: list[int], other_cores: list[int]) -> None:
    own = threading.get_native_id()
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, own_cores if thread == own else other_cores)


def _let_threads_settle() -> None:
    """Thread pools spin for a while after their work, on cores that the next contender needs."""
    for _ in range(_MAX_TICKS):
        before = time.process_time()
        time.sleep(_TICK_SECONDS)
        if time.process_time() - before < _TICK_SECONDS / 10:
            return


@dataclass
class Entry:
    """A runner and its times so far."""

    runner: Runner
    samples: list[float] = field(default_factory=list)

    @property
    def seconds(self) -> float:
        return statistics.median(self.samples)


def race(fixed: Sequence[Entry], peers: Sequence[Entry], seconds: float) -> None:
    """Samples every entry. Peers that trail after two rounds get no more turns."""
    end = time.perf_counter() + seconds
    turn = min(_TURN_SECONDS, seconds / 10)
    entries, rounds = [*fixed, *peers], 0
    while rounds < _MIN_ROUNDS or time.perf_counter() < end:
        for entry in entries:
            entry.samples += entry.runner.turn(turn)
        rounds += 1
        if rounds == 2:
            finalists = sorted(peers, key=lambda peer: peer.seconds)[:_FINALISTS]
            entries = [*fixed, *finalists]
