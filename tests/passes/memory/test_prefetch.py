"""Where prefetches stand."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.stmt import Prefetch, walk
from tests.support.traces import after, loops_named


def test_a_prefetch_stands_beside_the_work_and_asks_for_the_new_row_only():
    A = te.placeholder((10, 66), name="A")
    B = te.compute((8, 64), lambda y, x: A[y, x] + A[y + 2, x + 1] + A[y + 2, x + 2], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[1], 16)[1])
    s[B].prefetch(A, B.op.axis[0], 1)
    (loop,) = loops_named(after("thin_prefetches", s, [A, B]), "x.outer")
    (hint,) = (each for each in walk(loop) if isinstance(each, Prefetch))
    assert str(hint.indices[0]) == f"y * 66 + x.outer * 16 + {3 * 66 + 2}"
    a = np.arange(660, dtype="float32").reshape(10, 66)
    wanted = a[:-2, :-2] + a[2:, 1:-1] + a[2:, 2:]
    np.testing.assert_array_equal(tx.build(s, [A, B]).apply(a), wanted)


def test_an_accumulator_is_prefetched_once_and_not_at_each_step_of_its_sum():
    A, k = te.placeholder((40, 8, 16), name="A"), te.reduce_axis((0, 40), name="k")
    B = te.compute((8, 16), lambda y, x: te.sum(A[k, y, x], axis=k), name="B")
    s = te.create_schedule(B.op)
    y, x = B.op.axis
    s[B].reorder(y, k, x)
    s[B].vectorize(x)
    s[B].prefetch(A, y, 1)
    s[B].prefetch(B, y, 1)
    body = after("licm", s, [A, B])

    def asked_for(statement):
        return {each.buffer.name for each in walk(statement) if isinstance(each, Prefetch)}

    (steps,) = loops_named(body, "k")
    assert (asked_for(steps), asked_for(body)) == ({"A"}, {"A", "B"})
    tx.verify(s, [A, B])


def test_a_prefetch_is_kept_for_a_stage_with_several_outputs():
    A = te.placeholder((8, 8), name="A")
    P, Q = te.compute((8, 8), lambda y, x: (A[y, x] + 1, A[y, x] * 2), name="PQ")
    s = te.create_schedule(P.op)
    s[P].prefetch(A, P.op.axis[0], 1)
    assert "prefetch A[y + 1, x]" in str(tx.lower(s, [A, P, Q]))


def test_loops_that_pass_over_a_panel_several_times_share_its_prefetches():
    A, W = te.placeholder((4, 32), name="A"), te.placeholder((3, 32, 16), name="W")
    k = te.reduce_axis((0, 32), name="k")
    C = te.compute((3, 4, 16), lambda p, i, j: te.sum(A[i, k] * W[p, k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    s[C].reorder(k, C.op.axis[2])
    s[C].vectorize(C.op.axis[2])
    s[C].prefetch(W, C.op.axis[0], 1)
    body = after("thin_prefetches", s, [A, W, C])
    (hint,) = (each for each in walk(body) if isinstance(each, Prefetch))
    assert str(hint.indices[0]) == "p * 512 + i * 128 + k * 4 + 512"


def test_a_prefetch_stays_behind_the_division_that_is_hoisted_with_it():
    x = te.placeholder([te.var("n"), 32, te.var("h"), te.var("w")])
    y = tx.ops.conv_transpose(x, np.ones((32, 16, 2, 2), "float32"), 2, groups=2)
    kernel = tx.build(tx.auto_schedule(y, "avx2"), [x, y], "portable")
    assert (kernel.apply(np.ones((1, 32, 2, 3), "float32")) == 16).all()
