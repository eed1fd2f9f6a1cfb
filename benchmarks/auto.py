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

import numpy as np

import tensorexpr as tx
from examples.kernels import EXAMPLES, Example
from tensorexpr import te

from . import harness
from .hand_schedules import contender
from .harness import (
    Array,
    Comparison,
    Contender,
    Figure,
    Group,
    Run,
    Unavailable,
    aligned,
    cache_folder,
    empty,
    optional,
    random_array,
)
from .peers import auto_halide
from .peers.halide_pipelines import AUTOSCHEDULERS
from .programs.small import PROGRAMS, Program

TUNE_SECONDS = float(os.environ.get("TENSOREXPR_TUNE_SECONDS", "60"))

HAND = Group("auto-hand", "Automatic against hand schedules", mean_target=0.8)
TUNED = Group("tuned", f"Tuned for {TUNE_SECONDS:g} s, against hand schedules", mean_target=1.0)
HALIDE = Group("auto-halide", "Automatic schedules against Halide's", mean_target=1.2)
NUMPY = Group("auto-numpy", "Automatic schedules against NumPy")
RAGGED = Group("auto-ragged", "Automatic schedules of sums whose ranges vary")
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
    if not harness.with_peers:
        raise Unavailable("it would tune as long again")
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


@RAGGED.case("CSR product, rows of 5 to 39, against no schedule")
def sparse_product(run: Run) -> Comparison:
    rows, random = run.size(20_000, quick=50), np.random.default_rng(0)
    starts = np.cumsum([0, *random.integers(5, 40, rows)], dtype="int32")
    columns = random.integers(0, rows, starts[-1], "int32")
    inputs = [starts, columns, random_array(len(columns)), random_array(rows, seed=1)]
    S, C, V, X = (te.placeholder(array.shape, array.dtype) for array in inputs)

    def row(i: Any) -> Any:
        k = te.reduce_axis((S[i], S[i + 1]))
        return te.sum(V[k] * X[C[k]], k)

    args = [S, C, V, X, te.compute((rows,), row)]
    expected = np.add.reduceat(inputs[2] * inputs[3][columns], starts[:-1])
    plain = contender(
        "no schedule", tx.build(te.create_schedule(args[-1].op), args), inputs, expected
    )
    return Comparison(_automatic(args, inputs, expected), [plain], expected, target=0.9)


@RAGGED.case("triangular product, against OpenBLAS's full one")
def triangular_product(run: Run) -> Comparison:
    """It has half the arithmetic, so a ratio of 2 is level with the peer."""
    size = run.size(1024, quick=40)
    a, b = aligned(np.triu(random_array((size, size)), 1)), random_array((size, size), seed=1)
    A, B = te.placeholder(a.shape), te.placeholder(b.shape)

    def element(i: Any, j: Any) -> Any:
        k = te.reduce_axis((i + 1, size))
        return te.sum(A[i, k] * B[k, j], k)

    args, expected, full = [A, B, te.compute(a.shape, element)], a @ b, empty(a.shape)
    peer = Contender("OpenBLAS", lambda: np.matmul(a, b, out=full), full)
    return Comparison(_automatic(args, [a, b], expected), [peer], expected, target=1.6)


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
