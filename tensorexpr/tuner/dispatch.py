"""The trials that an executor has been given, and whether any worker is left to run them.

An executor does not say whether a task runs or waits for a worker that never comes. So each task
answers within a set time of its start, if only to say that it needs longer. A longer silence then
shows that no worker has any of them.
"""

from __future__ import annotations

import math
import pickle
import time
import warnings
from concurrent import futures

from ..ir.errors import ToolchainError
from . import supervisor
from .trial import Job, Outcome

_SECONDS_TO_START = 5
"""What a trial takes besides its two limits: starting Python, and a small reference."""
_SECONDS_TO_ARRIVE = 10
"""For a task to reach a worker, and for its answer to come back."""
_MAX_LOSSES = 5


class Dispatch:
    def __init__(self, executor: futures.Executor, timeout: float | None) -> None:
        """`timeout` is that of the jobs, or None if the executor is sure to run them."""
        self._executor = executor
        self._patience = math.inf if timeout is None else 2 * timeout + _SECONDS_TO_START
        self._pending: dict[futures.Future[Outcome | None], tuple[Job, float, float]] = {}
        self._heard_at = time.monotonic()
        self._losses = 0

    def __len__(self) -> int:
        return len(self._pending)

    @property
    def keeps_losing(self) -> bool:
        """Whether so many trials in a row are lost that more are not worth trying."""
        return self._losses >= _MAX_LOSSES

    def submit(self, job: Job, end: float = math.inf) -> None:
        """The trial is given up at the time `end`."""
        now = time.monotonic()
        if not self._pending:
            self._heard_at = now
        patience = min(self._patience, end - now)
        task = job.run, pickle.dumps(job), job.problem.threads, patience
        try:
            future = self._executor.submit(supervisor.supervise, *task)
        except Exception as error:  # each kind of executor has its own
            self._lose(error)
            if self.keeps_losing:
                raise _no_worker(f"it has lost every trial, and takes no more: {error!r}") from None
        else:
            self._pending[future] = job, end, self._patience

    def collect(self, seconds: float) -> list[tuple[Job, Outcome]]:
        """The trials that have ended, after waiting up to `seconds` for one."""
        futures.wait(self._pending, seconds, futures.FIRST_COMPLETED)
        done = [future for future in self._pending if future.done()]  # cancelled ones too
        silence = time.monotonic() - self._heard_at
        if done:
            self._heard_at = time.monotonic()
        elif self._pending and silence > self._patience + _SECONDS_TO_ARRIVE:
            raise _no_worker(f"no task has come back for {silence:.0f} s")
        return [result for future in done if (result := self._receive(future))]

    def cancel(self) -> None:
        for future in self._pending:
            future.cancel()

    def _receive(self, future: futures.Future[Outcome | None]) -> tuple[Job, Outcome] | None:
        job, end, patience = self._pending.pop(future)
        try:
            outcome = future.result()
        except futures.BrokenExecutor as error:
            raise _no_worker(repr(error)) from None
        except Exception as error:
            self._lose(error)
            return None
        self._losses = 0
        if outcome is not None:
            return job, outcome
        if time.monotonic() < end:  # it was busy with the reference, or waited for its turn
            self._patience = max(self._patience, 4 * patience)
            self.submit(job, end)
        return None

    def _lose(self, error: Exception) -> None:
        """It is no fault of the candidate, so it is not logged, and a later run may try it."""
        self._losses += 1
        warnings.warn(f"the executor lost a trial: {error!r}", stacklevel=2)


def _no_worker(cause: str) -> ToolchainError:
    return ToolchainError(
        f"the executor has no worker left: {cause}. Start its workers "
        "before calling tune, or raise timeout= to wait longer for them. A log keeps what has "
        "been measured."
    )
