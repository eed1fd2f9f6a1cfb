"""Finds the groups, and runs their cases: set up, check, then time."""

from __future__ import annotations

import importlib
import pkgutil
import traceback
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import partial
from multiprocessing.connection import Connection

import numpy as np

import benchmarks

from ..harness import Comparison, Figure, Group, Isolated, Missing, Run, Unavailable
from . import release
from .limits import FMA, Limit, limits_for
from .processes import child, isolate, set_environment
from .results import Row
from .timing import Entry, LocalRunner, Runner, race

_RELEASE = "the release"
_SHOWN_FIRST = ("matmul", "symbolic", "layers", "images", "fused")


def _groups_and_modules() -> Iterator[tuple[Group, str]]:
    for found in pkgutil.iter_modules(benchmarks.__path__, f"{benchmarks.__name__}."):
        if not found.name.endswith("__main__"):
            values = vars(importlib.import_module(found.name)).values()
            yield from ((value, found.name) for value in values if isinstance(value, Group))


def find_groups() -> dict[str, Group]:
    groups: dict[str, Group] = {}
    for group, _ in _groups_and_modules():
        assert groups.setdefault(group.name, group) is group, f"two groups are named {group.name}"
    return {name: groups[name] for name in _SHOWN_FIRST} | groups


def run_group(group: str, cases: Sequence[str], run: Run, seconds: float) -> Iterator[Row]:
    """Runs the cases in a new process. Should one bring it down, the rest get another."""
    set_environment(run.threads)
    waiting = list(cases)
    while waiting:
        with child(_work, group, waiting, run, seconds) as (connection, _):
            while waiting:
                case = waiting.pop(0)
                try:
                    yield connection.recv()
                except EOFError:
                    yield Row(group, case, run.threads, failure="its process died")
                    break


def _work(connection: Connection, name: str, cases: list[str], run: Run, seconds: float) -> None:
    group = find_groups()[name]
    for case in cases:
        connection.send(run_case(group, case, run, seconds))


def run_case(group: Group, case: str, run: Run, seconds: float) -> Row:
    row = Row(group.name, case, run.threads)
    try:
        outcome = group.cases[case](run)
        if isinstance(outcome, Figure):
            row.figure = outcome
        else:
            _compare(outcome, _released(group, case, run), row, seconds)
    except Unavailable as reason:
        row.skipped[case] = str(reason)
    except Exception:
        row.failure = traceback.format_exc()
    return row


def _released(group: Group, case: str, run: Run) -> list[Isolated]:
    modules = (module for each, module in _groups_and_modules() if each is group)
    if run.release is None:
        return []
    return [Isolated(_RELEASE, partial(release.contender, next(modules), group.name, case, run))]


def _compare(comparison: Comparison, released: list[Isolated], row: Row, seconds: float) -> None:
    ours = Entry(LocalRunner(comparison.ours, row.threads))
    if fault := _fault(ours.runner, comparison):
        row.failure = fault
        return
    with ExitStack() as stack:
        peers = []
        for peer in (*comparison.peers, *released):
            if isinstance(peer, Isolated):
                runner = stack.enter_context(isolate(peer, row.threads))
            else:
                runner = peer if isinstance(peer, Missing) else LocalRunner(peer, row.threads)
            if (
                fault := runner.reason
                if isinstance(runner, Missing)
                else _fault(runner, comparison)
            ):
                row.skipped[peer.name] = fault
            else:
                peers.append(Entry(runner))
        before = [peers.pop()] if peers and peers[-1].runner.name == _RELEASE else []
        limits = limits_for(comparison, row.threads)
        entries = [Entry(LocalRunner(limit.contender, row.threads)) for limit in limits]
        for limit in limits:
            limit.contender.call()  # starts its threads before any are pinned
        race([ours, *before, *entries], peers, seconds)
    row.seconds, row.target = ours.seconds, comparison.target
    row.release = before[0].seconds if before else None
    row.peers = {peer.runner.name: peer.seconds for peer in peers}
    _hold_against(list(zip(limits, entries, strict=True)), comparison, row)


def _fault(runner: Runner, comparison: Comparison) -> str:
    """What is wrong with a runner's result, if anything."""
    result, expected = runner.result(), comparison.expected
    if expected is None:
        return ""
    if result.shape != expected.shape:
        return f"its result has shape {result.shape}, not {expected.shape}"
    error = np.abs(np.subtract(result, expected, dtype="float64")).max(initial=0)
    allowed = comparison.tolerance * np.abs(expected, dtype="float64").max(initial=0)
    return "" if error <= allowed else f"its result is off by {error:.3g}, over {allowed:.3g}"


def _hold_against(limits: list[tuple[Limit, Entry]], comparison: Comparison, row: Row) -> None:
    """Notes our rate beside the limit to which it comes closest."""
    best: dict[str, float] = {}
    for limit, entry in limits:
        best[limit.unit] = max(best.get(limit.unit, 0), limit.work / entry.seconds / 1e9)
    rates = {
        unit: (comparison.flops if unit == FMA else comparison.bytes) / row.seconds / 1e9
        for unit in best
    }
    if best:
        row.unit = max(best, key=lambda unit: rates[unit] / best[unit])
        row.rate, row.limit = rates[row.unit], best[row.unit]
