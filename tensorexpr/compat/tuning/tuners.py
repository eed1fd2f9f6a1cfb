"""AutoTVM's tuners and measuring options, as one call of `tx.tune`."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from typing import Any

from ...tuner import tune
from ...tuner.log import Log, Record
from ..absent import Incomplete
from ..contrib import TempDirectory
from ..devices import Target, machine_for
from ..modules import share_thread_count
from .records import Callback, Measurement
from .templates import Task, records_in

_SECONDS = 7 * 24 * 3600
"""TVM's budgets count trials, not time."""
_PATIENCE = 24
_MIN_TIMEOUT = 30
"""A trial also checks its kernel and races it, so TVM's limits of a few seconds are too short."""


class Hint:
    """A builder, a runner, a cost model or a policy. `tx.tune` has its own, but takes a timeout."""

    def __init__(self, *args: Any, timeout: float = 10, **options: Any) -> None:
        self.timeout, self.runner = timeout, self

    def update_from_file(self, file_name: Any, n_lines: int | None = None) -> None:
        """A search resumes from the log that it writes."""


def measure_option(builder: Any, runner: Any) -> dict[str, Any]:
    return {"builder": builder, "runner": runner}


def budget(target: Target, trials: int, early_stopping: int | None, runner: Any) -> dict[str, Any]:
    """The options of `tx.tune` that stand for TVM's."""
    share_thread_count()
    return {
        "seconds": _SECONDS if trials else 0,
        "trials": trials or None,
        "patience": max(early_stopping or 0, 0) or _PATIENCE,
        "timeout": max(getattr(runner, "timeout", 0), _MIN_TIMEOUT),
        "target": machine_for(target),
        "progress": False,
    }


class Tuner(Incomplete):
    """Every kind of tuner is the same search. A later call of `tune` goes on from the last."""

    def __init__(self, task: Task, *hints: Any, **more: Any) -> None:
        self.task, self._folder = task, TempDirectory()
        self._log = Log(self._folder / "tried")
        self.best_config, self.best_measure_pair = None, tuple[Measurement, ...]()
        self.count, self.best_flops = 0, 0.0

    def load_history(self, data_set: Any, min_seed_records: int = 500) -> None:
        for record in records_in(data_set):
            self._log.append(record)

    def tune(
        self, n_trial: int, measure_option: Any, early_stopping: int | None = None,
        callbacks: Sequence[Callback] = (), si_prefix: str = "G",
    ) -> None:  # fmt: skip
        def report(record: Record) -> None:
            result = Measurement(record)
            result.task, self.count = self.task, self.count + 1
            if record.speedup > max((m.record.speedup for m in self.best_measure_pair), default=0):
                self.best_config, self.best_measure_pair = result.config, (result, result)
                self.best_flops = self.task.flop / record.seconds
            logging.getLogger("autotvm").debug("No. %d: %s", self.count, record.to_json())
            for callback in callbacks:
                callback(self, [result], [result])

        options = budget(self.task.target, n_trial, early_stopping, measure_option["runner"])
        tune(self.task.tunable(), log=self._log.path, callback=report, **options)
