"""How the time to lower grows with the number of stages, and that it ignores their size."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Callable
from functools import partial

import tensorexpr as tx
from tensorexpr import te

from .harness import Figure, Group, Run
from .rig.tables import duration

GROUP = Group("lowering", "Time to lower", threaded=False)

_MAX_ROUNDS, _ENOUGH_SECONDS = 5, 2
_SMALL, _LARGE = 100, 100_000

Placement = Callable[[te.Stage], object]
"""Schedules the last stage, and gives the loop at which the others are computed, or None."""


def _at_root(last: te.Stage) -> None:
    return None


def _at_a_row(last: te.Stage) -> object:
    return last.op.axis[0]


def _at_a_chunk(last: te.Stage) -> object:
    return last.split(last.fuse(*last.op.axis), 64)[0]


def _seconds_to_lower(stages: int, side: int, place: Placement, stencil: bool) -> float:
    """Bounds, proofs and every pass, for a chain in which each stage reads the one before."""
    chain = [te.placeholder((side, side + stages * stencil), name="input")]
    for number in range(stages):
        source = chain[-1]
        shape = side, side + (stages - number - 1) * stencil
        chain.append(
            te.compute(
                shape,
                lambda i, j: source[i, j] * 2 + source[i, j + int(stencil)],
                name=f"T{number}",
            )
        )
    s = te.create_schedule(chain[-1].op)
    if (loop := place(s[chain[-1]])) is not None:
        for tensor in chain[1:-1]:
            s[tensor].compute_at(s[chain[-1]], loop)
    gc.collect()
    start = time.process_time()
    tx.lower(s, [chain[0], chain[-1]]).trace()
    return time.process_time() - start


def _medians(*measures: Callable[[], float]) -> list[float]:
    measures[0]()  # what is loaded or cached on first use does not count
    rounds: list[list[float]] = []
    while len(rounds) < _MAX_ROUNDS and sum(map(sum, rounds)) < _ENOUGH_SECONDS:
        rounds.append([measure() for measure in measures])
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def growth_with_stages(place: Placement, stencil: bool, run: Run) -> Figure:
    counts = run.size((20, 200), quick=(2, 4))
    few, many = _medians(*(partial(_seconds_to_lower, n, _SMALL, place, stencil) for n in counts))
    note = f"{duration(few)} to {duration(many)}; linear growth is 10"
    return Figure(many / few, "times", at_most=15, note=note)


GROUP.cases |= {
    f"20 to 200 {kind} {where}": partial(growth_with_stages, place, stencil)
    for kind, stencil in (("stages", False), ("stencils", True))
    for where, place in (
        ("at root", _at_root),
        ("at one loop", _at_a_row),
        ("at a fused and split loop", _at_a_chunk),
    )
}


@GROUP.case("10⁴ to 10¹⁰ elements, 20 stages at a fused and split loop")
def growth_with_size(run: Run) -> Figure:
    lower = partial(_seconds_to_lower, run.size(20, quick=2), place=_at_a_chunk, stencil=False)
    small, large = _medians(partial(lower, _SMALL), partial(lower, _LARGE))
    return Figure(
        large / small, "times", at_most=1.5, note=f"{duration(small)} to {duration(large)}"
    )


@GROUP.case("refusing to unroll a loop of 10⁸")
def refusal_to_unroll(run: Run) -> Figure:
    A = te.placeholder((10**8,), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    start = time.perf_counter()
    try:
        s[B].unroll(B.op.axis[0])
        tx.build(s, [A, B])
    except tx.Error:
        return Figure((time.perf_counter() - start) * 1e3, "ms", at_most=100)
    raise AssertionError("the loop was unrolled")
