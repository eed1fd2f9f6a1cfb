"""Improves the automatic schedule, or a template's default, by measuring its neighbours."""

from __future__ import annotations

import math
import numbers
import os
import time
import uuid
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from dataclasses import dataclass, replace
from typing import Any, overload

from ..auto.choices import Choices
from ..auto.machine import Machine
from ..codegen.runtime.interrupts import kept_interrupts
from ..codegen.runtime.kernel import Kernel
from ..codegen.runtime.threads import core_count
from ..codegen.target import Target
from ..codegen.toolchain.options import Libraries
from ..ir.errors import ArgumentError, ArgumentTypeError, MismatchError, ToolchainError
from ..schedule.schedule import Schedule
from ..tensor.tensor import Tensor
from . import workspace
from .dispatch import Dispatch
from .fingerprint import cpu_model, fingerprints
from .log import OK, Log, Record
from .problem import Problem
from .search import MIN_GAIN, Search, winner
from .template import Knobs, Scheduled, Template
from .trial import Job, Outcome

_MAX_LOCAL_WORKERS = 8
_TICK_SECONDS = 0.25
_LONGEST_DETAIL = 300
_REMEDIES = {
    "timeout": " Raise timeout=.",
    "crash": " Check it with tx.verify.",
    "wrong": " Check it with tx.verify.",
}
"""By status. The detail of an error has its own."""


@overload
def tune(outputs: Any, args: Sequence[Any], *more: Any, **options: Any) -> Schedule: ...
@overload
def tune(outputs: Callable[[Knobs], Scheduled], **options: Any) -> Scheduled: ...
def tune(  # type: ignore[misc]  # the overloads say only what is returned
    outputs: Any,
    args: Sequence[Any] | None = None,
    seconds: float = 60,
    log: str | os.PathLike[str] | None = None,
    executor: futures.Executor | None = None,
    *,
    target: str | Target = "native",
    sizes: Mapping[Any, int] | None = None,
    libraries: Libraries = (),
    timeout: float = 30,
    workers: int | None = None,
    progress: bool = True,
    trials: int | None = None,
    patience: int | None = None,
    callback: Callable[[Record], object] | None = None,
) -> Schedule | Scheduled:
    """The fastest schedule found in `seconds` of measuring; `auto_schedule`'s if none beats it.

    Each candidate is built, checked against `evaluate` and timed in a process of its own, which is
    ended after `timeout`. Results are added to `log`, from which a later call goes on. `executor`
    starts those processes, `workers` at a time. `sizes` gives the symbolic sizes to measure at.
    The search also ends after `trials` candidates, or `patience` in a row that gain nothing.
    `callback` is given each new record.

    In place of `outputs` and `args` it takes a template: a function from `Knobs` to a schedule and
    its arguments. The result is then the template's fastest such pair.
    """
    _check_number("seconds", seconds, numbers.Real, least=0)
    _check_number("timeout", timeout, numbers.Real, least=0.001)
    workers = min(core_count(), _MAX_LOCAL_WORKERS) if workers is None else workers
    _check_number("workers", workers, numbers.Integral, least=1)
    for name, count in ("trials", trials), ("patience", patience):
        if count is not None:
            _check_number(name, count, numbers.Integral, least=1)
    if not (callback is None or callable(callback)):
        raise ArgumentTypeError(f"callback is {callback!r}. Pass a function of one record.")
    if not isinstance(executor, futures.Executor | None):
        raise ArgumentTypeError(
            f"executor is {executor!r}. Pass a concurrent.futures.Executor; for Dask, that is "
            "client.get_executor()."
        )
    with kept_interrupts() as interrupts:
        problem, template = _subject(outputs, args, target, sizes, libraries)
        journal = None if log is None else Log(log)
        logged = journal.read() if journal and journal.path.exists() else []
        records = _applicable(logged, problem, template)
        if seconds:
            problem.check_measurable()
            if journal:
                journal.create()
            own = [record for record in records if record.threads == problem.threads]
            with futures.ThreadPoolExecutor(workers) as local:
                pool = Dispatch(local, None) if executor is None else Dispatch(executor, timeout)
                search = Search(problem, template, own)
                run = _Session(problem, search, journal, callback, timeout, pool, interrupts)
                budget = _Budget(seconds, trials or math.inf, patience or math.inf)
                records = run.search(workers, budget, progress)
        if template and not records:
            reason = f" The last was skipped: {template.refusal}" if template.refusal else ""
            _warn_of_default(template, reason, stacklevel=3)
        return _best(problem, template, records)


@overload
def load_tuned(outputs: Any, args: Sequence[Any], *more: Any, **options: Any) -> Schedule: ...
@overload
def load_tuned(outputs: Callable[[Knobs], Scheduled], **options: Any) -> Scheduled: ...
def load_tuned(  # type: ignore[misc]  # as for tune
    outputs: Any,
    args: Sequence[Any] | None = None,
    log: str | os.PathLike[str] | None = None,
    *,
    target: str | Target = "native",
    sizes: Mapping[Any, int] | None = None,
) -> Schedule | Scheduled:
    """The best schedule that `tune` has logged for this computation and CPU. It measures nothing.

    If there is no such record, it warns and gives the automatic schedule, or a template's default.
    """
    problem, template = _subject(outputs, args, target, sizes)
    if log is None:
        raise ArgumentError("log is missing. Pass the path that tx.tune was given as log=.")
    records = _applicable(Log(log).read(), problem, template)
    if not records:
        warnings.warn(
            f"{os.fspath(log)} has no record of this computation at these sizes for "
            f"{problem.target} on {cpu_model()}, so the schedule is not tuned. Run tx.tune here.",
            stacklevel=2,
        )
    return _best(problem, template, records)


def _subject(outputs: Any, args: Any, *settings: Any) -> tuple[Problem, Template | None]:
    """A template's problem is the computation that it declares by default."""
    if not callable(outputs) or isinstance(outputs, Tensor):
        return Problem.of(outputs, args, *settings), None
    if args is not None:
        raise ArgumentError(
            f"args is {args!r}, but a template returns its own arguments. Leave args out, and "
            "pass the other options by name, as in log=path."
        )
    template = Template(outputs)
    schedule, args = template.default
    return Problem.of(schedule.outputs, args, *settings), template


def _check_number(name: str, value: Any, kind: type, least: float) -> None:
    if not isinstance(value, kind):
        what = "an integer" if kind is numbers.Integral else "a number"
        raise ArgumentTypeError(f"{name} is {value!r}. Pass {what}.")
    if not least <= value < math.inf:  # type: ignore[operator]
        raise ArgumentError(f"{name} is {value}. Pass a finite number of at least {least}.")


def _applicable(
    records: Sequence[Record], problem: Problem, template: Template | None
) -> list[Record]:
    records = [r for r in records if (template.owns(r) if template else not r.template)]
    machine = cpu_model(), problem.logged_target
    digests = set(fingerprints(problem.outputs, problem.sizes))
    return [r for r in records if (r.cpu, r.target) == machine and r.computation in digests]


def _best(
    problem: Problem, template: Template | None, records: Sequence[Record]
) -> Schedule | Scheduled:
    """Records for this number of threads are preferred to those for any other."""
    best = winner([each for each in records if each.threads == problem.threads] or records)
    if template:
        if records and best is None:
            reason = f" The last failed ({records[-1].status}): {records[-1].detail}"
            _warn_of_default(template, reason, stacklevel=4)
        return (best and template.candidate(Choices(best.choices))) or template.default
    if best is None:
        return problem.schedule(Choices())
    machine = Machine.of(problem.target, best.threads)
    return replace(problem, machine=machine).schedule(Choices(best.choices))


def _warn_of_default(template: Template, reason: str, stacklevel: int) -> None:
    message = f"no candidate of {template.name} has run, so its default is returned.{reason}"
    warnings.warn(message, stacklevel=stacklevel)


@dataclass(frozen=True)
class _Budget:
    seconds: float
    trials: float
    patience: float


class _Session:
    """One call of `tune`."""

    def __init__(
        self,
        problem: Problem,
        search: Search,
        log: Log | None,
        callback: Callable[[Record], object] | None,
        timeout: float,
        trials: Dispatch,
        interrupts: Sequence[BaseException],
    ) -> None:
        self._problem, self._search, self._log, self._timeout = problem, search, log, timeout
        self._callback, self._trials, self._interrupts = callback, trials, interrupts
        self._started = self._without_gain = 0
        self._name = uuid.uuid4().hex
        self._rival: Kernel | None = None

    def search(self, workers: int, budget: _Budget, progress: bool) -> list[Record]:
        from tqdm import tqdm

        trials, seconds = self._trials, budget.seconds
        layout = "{desc}: {percentage:3.0f}%|{bar}| {n:.0f}/{total:.0f} s{postfix}"
        try:
            with tqdm(desc="tuning", total=seconds, bar_format=layout, disable=not progress) as bar:
                self._measure_start()
                end = time.monotonic() + seconds
                while (left := end - time.monotonic()) > 0 and not trials.keeps_losing:
                    if len(trials) < workers and (choices := self._next(budget, end)) is not None:
                        trials.submit(self._job(choices), end)
                    elif trials:
                        self._collect(min(left, _TICK_SECONDS))
                    else:
                        break
                    bar.set_postfix_str(self._summary(), refresh=False)
                    bar.update(seconds - max(end - time.monotonic(), 0) - bar.n)
                self._collect(0)
        finally:
            try:
                trials.cancel()
            finally:
                workspace.end(self._name)
        return self._search.records

    def _next(self, budget: _Budget, end: float) -> dict[str, int] | None:
        if self._started >= budget.trials or self._without_gain >= budget.patience:
            return None
        choices = self._search.propose(end)
        self._started += choices is not None
        return choices

    def _measure_start(self) -> None:
        """Outside the budget, since it includes the reference, without which nothing is checked."""
        while self._rival is None:
            if self._trials.keeps_losing:
                raise ToolchainError(
                    "the executor has lost every trial. Check that it is running, and that its "
                    "workers can import tensorexpr."
                )
            if not self._trials:
                choices = {} if self._search.template else self._search.start.taken
                self._trials.submit(Job(self._name, self._problem, choices, self._timeout))
            self._collect(_TICK_SECONDS)

    def _job(self, choices: dict[str, int]) -> Job:
        template = self._search.template
        scheduled = template.candidate(Choices(choices)) if template else None
        return Job(
            self._name, self._problem, choices, self._timeout, self._rival, self._to_beat, scheduled
        )

    @property
    def _to_beat(self) -> float:
        best = winner(self._search.records)
        return best.speedup if best else self._search.least

    def _collect(self, seconds: float) -> None:
        if self._interrupts:  # one that came during a finalizer, such as that of a Dask future
            raise self._interrupts[0]
        for job, outcome in self._trials.collect(seconds):
            self._note(job.choices, outcome)

    def _note(self, choices: dict[str, int], outcome: Outcome) -> None:
        problem, records, template = self._problem, self._search.records, self._search.template
        if self._rival is None:
            if outcome.status != OK:
                kind = MismatchError if outcome.status == "wrong" else ToolchainError
                remedy = _REMEDIES.get(outcome.status, "")
                raise kind(
                    f"tuning cannot start: the automatic schedule failed ({outcome.status}): "
                    f"{outcome.detail.rstrip('.')}.{remedy}"
                )
            self._rival = outcome.kernel
            if template or any(record.choices == choices for record in records):
                return
        record = Record(
            problem.fingerprint,
            outcome.cpu,
            problem.logged_target,
            problem.threads,
            choices,
            outcome.status,
            outcome.seconds,
            outcome.speedup,
            outcome.detail[:_LONGEST_DETAIL],
            *((template.name, template.space) if template else ()),
        )
        gains = record.speedup > self._to_beat * MIN_GAIN
        self._without_gain = 0 if gains else self._without_gain + 1
        if self._log:
            self._log.append(record)
        if record.cpu == cpu_model():
            records.append(record)
        else:
            warnings.warn(
                f"a worker's CPU is {record.cpu}: its results are logged for such machines, "
                "but not applied to this one",
                stacklevel=2,
            )
        if self._callback:
            self._callback(record)

    def _summary(self) -> str:
        best = winner(self._search.records)
        return f"{len(self._search.records)} measured, best {best.speedup if best else 1:.2f}x"
