"""compute_with, and skew and reverse on stages that are no recurrences."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import refused


def siblings(n=21):
    A = te.placeholder((n, 12), name="A")
    P = te.compute(A.shape, lambda y, x: A[y, x] * A[y, x], name="P")
    k = te.reduce_axis((0, 12), "k")
    B = te.compute((n - 1, 12), lambda y, x: P[y, x] + P[y + 1, x], name="B")
    C = te.compute((n,), lambda y: te.sum(P[y, k], k), name="C")
    return A, P, B, C, te.create_schedule([B.op, C.op])


@pytest.mark.parametrize("n", [21, te.var("n")])
def test_stages_share_their_loops_and_a_producer_in_them(n):
    A, P, B, C, s = siblings(n)
    outer = [s[each].split(each.op.axis[0], 4)[0] for each in (B, C)]
    s[C].compute_with(s[B], outer[0])
    s[P].compute_at(s[C], outer[1])
    s[B].parallel(outer[0])
    tx.verify(s, [A, B, C])
    assert str(tx.lower(s, [A, B, C])).count("for y.outer") == 1
    report = tx.analyze(s, [A, B, C], {} if n == 21 else {n: 21})[P]
    assert (report.allocation, report.evaluations) == (5 * 12, 26 * 12)
    replayed = {}
    exec(s.to_python(), replayed)
    assert str(replayed["schedule"](B, C)) == str(s)


def test_stages_that_cannot_share_loops_are_refused():
    A, P, B, C, s = siblings()
    args = [A, B, C]
    s[P].compute_with(s[B], B.op.axis[0])
    with refused("P and B cannot share loops", "compute_at"):
        tx.build(s, args)
    s = te.create_schedule([B.op, C.op])
    s[C].compute_with(s[B], B.op.axis[1])
    with refused("C does not begin with 2 loops over its elements"):
        tx.build(s, args)
    s[C].compute_with(s[B], C.op.axis[0])
    s[B].unroll(B.op.axis[0])
    s[C].parallel(C.op.axis[0])
    with refused("Mark them alike"):
        tx.build(s, args)


@pytest.mark.parametrize("factor", [2, -1])
def test_a_skewed_tile_needs_a_parallelogram_of_its_producer(factor):
    A, P, B, _, _ = siblings()
    s = te.create_schedule(B.op)
    y, x = B.op.axis
    s[B].reverse(x)
    s[B].skew(y, x, factor)
    _, xo, _, xi = s[B].tile(y, x, 4, 8)
    s[B].vectorize(xi)
    s[P].compute_at(s[B], xo)
    tx.verify(s, [A, B])
    tiles = {}
    for i, j in np.ndindex(20, 12):
        skewed = 11 - j + factor * i - min(factor * 19, 0)
        tiles.setdefault((i // 4, skewed // 8), set()).update({(i, j), (i + 1, j)})
    assert tx.analyze(s, [A, B])[P].evaluations == sum(map(len, tiles.values()))
