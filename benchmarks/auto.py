"""Automatic schedules against hand schedules, Halide's autoschedulers and NumPy.

TENSOREXPR_TUNE_SECONDS sets the time for tuning each kernel. The logs are kept in the benchmarks'
cache folder, with the time that they have had, so an interrupted run goes on where it stopped.
"""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorexpr as tx
from examples.kernels import EXAMPLES, Example

from . import auto_halide
from .auto_programs import PROGRAMS, Program
from .halide_pipelines import AUTOSCHEDULERS
from .hand_schedules import contender
from .harness import (
    Array,
    Comparison,
    Contender,
    Figure,
    Group,
    Run,
    cache_folder,
    optional,
    random_array,
)

TUNE_SECONDS = float(os.environ.get("TENSOREXPR_TUNE_SECONDS", "60"))

HAND = Group("auto-hand", "Automatic against hand schedules", mean_target=0.8)
TUNED = Group("tuned", f"Tuned for {TUNE_SECONDS:g} s, against hand schedules", mean_target=1.0)
HALIDE = Group("auto-halide", "Automatic schedules against Halide's", mean_target=1.2)
NUMPY = Group("auto-numpy", "Automatic schedules against NumPy")
DECIDING = Group("auto-time", "Time to choose a schedule", threaded=False)


def _prepare(case: Example | Program, run: Run) -> tuple[list[Any], list[Array], Array]:
    args = case.define(*run.size(case.sizes, quick=case.small_sizes))
    shapes = [tuple(map(int, tensor.shape)) for tensor in args[:-1]]
    inputs = [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]
    return args, inputs, case.reference(*inputs)


def _automatic(args: Sequence[Any], inputs: Sequence[Array], like: Array) -> Contender:
    return contender("auto_schedule", tx.build(tx.auto_schedule(args[-1]), args), inputs, like)


def _by_hand(example: Example, args: Any, inputs: Sequence[Array], like: Array) -> Contender:
    return contender("by hand", tx.build(example.schedule(args, tx.target()), args), inputs, like)


def against_hand(example: Example, run: Run) -> Comparison:
    work = _prepare(example, run)
    return Comparison(_automatic(*work), [_by_hand(example, *work)], work[2], target=0.5)


def tuned_against_hand(example: Example, run: Run) -> Comparison:
    args, inputs, expected = _prepare(example, run)
    schedule = tx.tune(args[-1], args, 0) if run.quick else _tuned(example.name, args, run)
    ours = contender("tune", tx.build(schedule, args), inputs, expected)
    return Comparison(ours, [_by_hand(example, args, inputs, expected)], expected)


def _tuned(name: str, args: Sequence[Any], run: Run) -> Any:
    log = cache_folder() / f"tune-{name}-{run.threads}.jsonl"
    clock = log.with_suffix(".seconds")
    spent = float(clock.read_text()) if log.exists() and clock.exists() else 0.0
    start, left = time.monotonic(), max(TUNE_SECONDS - spent, 0)
    try:
        schedule = tx.tune(args[-1], args, left, log, progress=False)
    except KeyboardInterrupt:
        clock.write_text(str(spent + min(time.monotonic() - start, left)))
        raise
    clock.write_text(str(spent + left))
    return schedule


def against_halide(program: Program, run: Run) -> Comparison:
    args, inputs, expected = _prepare(program, run)
    peers = [
        optional(f"Halide, {name}", partial(auto_halide.contender, name, args, inputs, run.threads))
        for name in run.size(AUTOSCHEDULERS, quick=AUTOSCHEDULERS[:1])
    ]
    return Comparison(_automatic(args, inputs, expected), peers, expected)


def against_numpy(program: Program, run: Run) -> Comparison:
    args, inputs, expected = _prepare(program, run)
    plain = Contender("NumPy", lambda: program.reference(*inputs))
    return Comparison(_automatic(args, inputs, expected), [plain], expected, target=1.0)


def deciding(case: Example | Program, run: Run) -> Figure:
    output = case.define(*case.sizes)[-1]
    start = time.perf_counter()
    tx.auto_schedule(output)
    return Figure((time.perf_counter() - start) * 1e3, "ms", at_most=2000)


for _group, _setup, _cases in (
    (HAND, against_hand, EXAMPLES),
    (TUNED, tuned_against_hand, EXAMPLES),
    (HALIDE, against_halide, PROGRAMS),
    (NUMPY, against_numpy, PROGRAMS),
    (DECIDING, deciding, [*EXAMPLES, *PROGRAMS]),
):
    _group.cases |= {case.name: partial(_setup, case) for case in _cases}
