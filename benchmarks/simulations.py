"""Recurrences and scatters under auto_schedule against Numba's loops, and calls in place."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

import tensorexpr as tx
from tensorexpr import te

from . import harness
from .harness import (
    Array,
    Comparison,
    Contender,
    Figure,
    Group,
    Run,
    Unavailable,
    aligned,
    empty,
    random_array,
)
from .programs import simulations

GROUP = Group("simulations", "Recurrences and scatters against Numba's loops", mean_target=2.0)
MEMORY = Group("live-values", "What recurrences and calls in place hold", threaded=False)


@dataclass(frozen=True)
class Simulation:
    name: str
    """Of its definition, and of its loops for Numba."""
    inputs: Callable[[int], Sequence[Array]]
    size: int
    steps: int | None = None
    has_spare: bool = False
    target: float = 0.9
    other_loops: Sequence[str] = ()

    def prepare(self, run: Run) -> tuple[list[Array], list[Any], list[Any]]:
        """The arrays of its inputs, their placeholders, and its results."""
        if not harness.with_peers:
            raise Unavailable("the release has no recurrences")
        arrays = list(map(aligned, self.inputs(run.size(self.size, quick=40))))
        inputs = [
            te.placeholder(each.shape, each.dtype, f"in{at}") for at, each in enumerate(arrays)
        ]
        return arrays, inputs, getattr(simulations, self.name)(*inputs, *filter(None, [self.steps]))


def _grids(rank: int, dtype: str = "float32", count: int = 1) -> Callable[[int], list[Array]]:
    return lambda n: [random_array((n,) * rank, dtype, seed) for seed in range(count)]


def _strings(n: int) -> list[Array]:
    return [random_array(n, "uint8", seed) % 4 for seed in (0, 1)]


def _positive_definite(n: int) -> list[Array]:
    a = random_array((n, n), "float64")
    return [a @ a.T + n * np.eye(n)]


def _sparse(rows: int) -> list[Array]:
    random = np.random.default_rng(0)
    starts = np.cumsum([0, *random.integers(5, 40, rows)], dtype="int32")
    columns = random.integers(0, rows, starts[-1], "int32")
    return [starts, columns, random_array(len(columns)), random_array(rows, seed=1)]


SIMULATIONS = {
    "Jacobi 2-D, 4000², 40 steps": Simulation("jacobi", _grids(2), 4000, 40, True, target=2.0),
    "heat 3-D, 300³, 20 steps": Simulation("heat", _grids(3), 300, 20, True),
    "FDTD 2-D, 2600², 30 steps": Simulation("fdtd", _grids(2, count=3), 2600, 30),
    "Gauss-Seidel, float64 1500², 20 steps": Simulation(
        "gauss_seidel", _grids(2, "float64"), 1500, 20
    ),
    "edit distance, 8000²": Simulation("edit_distance", _strings, 8000),
    "Floyd-Warshall, 1000": Simulation(
        "floyd_warshall", lambda n: [abs(random_array((n, n)))], 1000
    ),
    "Cholesky, float64 1200": Simulation(
        "cholesky", _positive_definite, 1200, other_loops=["cholesky_by_columns"]
    ),
    "triangular product, 1000": Simulation("triangular_product", _grids(2, count=2), 1000),
    "CSR product, 50,000 rows of 5 to 39": Simulation("csr_product", _sparse, 50_000),
    "histogram, 8,000,000 in 1,000 bins": Simulation(
        "histogram", lambda n: [abs(random_array(n))], 8_000_000
    ),
}


def _contender(
    name: str, function: Any, arrays: Sequence[Array], outputs: Any, *more: Any
) -> Contender:
    results = [empty(tuple(map(int, each.shape)), each.dtype) for each in outputs]
    return Contender(name, partial(function, *arrays, *results, *more), partial(np.stack, results))


def against_numba(case: Simulation, run: Run) -> Comparison:
    arrays, inputs, outputs = case.prepare(run)
    try:
        import numba

        from .peers import numba_loops
    except ImportError as error:
        raise Unavailable(str(error)) from None
    more = [*filter(None, [case.steps]), *[empty(arrays[0].shape)] * case.has_spare]
    peers = [
        _contender(
            f"Numba{', by columns' * (name != case.name)}{', prange' * parallel}",
            numba.njit(
                getattr(numba_loops, name), fastmath=True, parallel=parallel, error_model="numpy"
            ),
            arrays,
            outputs,
            *more,
        )
        for name in (case.name, *case.other_loops)
        for parallel in (False, True)[: run.size(2, quick=1)]
    ]
    peers[0].call()
    ours = _contender(
        "tensorexpr", tx.build(tx.auto_schedule(outputs), inputs + outputs), arrays, outputs
    )
    return Comparison(ours, peers, peers[0].output(), target=case.target)


def _steps_held(case: Simulation, run: Run) -> Figure:
    _, inputs, outputs = case.prepare(run)
    state = outputs[0].op.input_tensors[0]
    held = tx.analyze(tx.auto_schedule(outputs), inputs + outputs)[state].allocation
    return Figure(held / np.prod([int(n) for n in state.shape[1:]]), "steps or rows", at_most=3)


for _title, _case in SIMULATIONS.items():
    GROUP.cases[_title] = partial(against_numba, _case)
    if _case.steps or _case.name in ("edit_distance", "floyd_warshall"):
        MEMORY.cases[_title] = partial(_steps_held, _case)


def _ratio(slow: Callable[[], object], fast: Callable[[], object], calls: int) -> float:
    pairs = (
        (timeit.timeit(slow, number=calls), timeit.timeit(fast, number=calls)) for _ in range(21)
    )
    return statistics.median(a / b for a, b in pairs)


@MEMORY.case("a row into a cache of 4096 rows in place, over one of 64")
def appending(run: Run) -> Figure:
    def call(rows: int) -> Callable[[], None]:
        cache, row, at = te.placeholder((rows, 1024)), te.placeholder((1024,)), te.var("at")
        out = te.scatter(cache, row.shape, lambda j: ((at, j), row[j]))
        kernel, array = (
            tx.build(tx.auto_schedule(out), [cache, row, at, out]),
            random_array((rows, 1024)),
        )
        return partial(kernel, array, random_array(1024), rows - 1, array)

    return Figure(_ratio(call(4096), call(64), run.size(500, quick=1)), "times", at_most=2)


@MEMORY.case("an elementwise update in place, over one into another array")
def updating(run: Run) -> Figure:
    out = (A := te.placeholder((run.size(1 << 20, quick=100),))) * 0.5 + 1
    kernel, (a, b) = (
        tx.build(tx.auto_schedule(out), [A, out]),
        (random_array(int(A.shape[0])) for _ in "ab"),
    )
    return Figure(_ratio(partial(kernel, a, a), partial(kernel, a, b), 10), "times", at_most=1.1)
