"""Scatters: what reaches each element, in which order, and on which threads."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.support.te_checks import refused

RNG = np.random.default_rng(0)


def histogram(shape=(19, 23), reducer=te.sum):
    image = te.placeholder(shape, "uint8", "image")
    zeros = ops.full((256,), "int32", 0)
    return image, te.scatter(zeros, shape, lambda y, x: (image[y, x], y + 1), reducer, "H")


@pytest.mark.parametrize("shape", [(19, 23), (te.var("h"), te.var("w"))])
def test_a_histogram_needs_no_check_and_takes_private_copies(shape):
    image, H = histogram(shape)
    pixels = RNG.integers(0, 256, (19, 23)).astype("uint8")
    expected = np.bincount(pixels.ravel(), np.repeat(np.arange(1, 20), 23), 256)
    s = te.create_schedule(H.op)
    assert "fail" not in str(tx.lower(s, [image, H]))
    np.testing.assert_array_equal(tx.build(s, [image, H]).apply(pixels), expected)
    np.testing.assert_array_equal(tx.evaluate(H, {image: pixels})[0], expected)
    copies = s.rfactor(H, s[H].split(H.op.reduce_axis[0], nparts=3)[0])
    s[copies].parallel(copies.op.axis[0])
    np.testing.assert_array_equal(tx.build(s, [image, H]).apply(pixels), expected)


def test_a_computed_base_is_scheduled_before_the_domain():
    A, rows = te.placeholder((300, 300), name="A"), te.placeholder((300,), "int32", "rows")
    out = ops.scatter_add(ops.exp(A), rows, A)
    a, at = RNG.random((300, 300), "float32"), RNG.integers(0, 300, 300, "int32")
    np.add.at(want := np.exp(a), at, a)
    found = tx.build(tx.auto_schedule(out), [A, rows, out]).apply(a, at)
    np.testing.assert_allclose(found, want, 1e-5)


def test_what_would_do_nothing_to_a_scatter_is_refused():
    A, counts = histogram()
    s = te.create_schedule((out := counts + 1).op)
    with refused("stage H", "stream_stores"):
        s[counts].stream_stores()
    s[counts].rolling_buffer()
    with refused("stage H", "rolling_buffer", "compute_at"):
        tx.build(s, [A, out])


def test_each_lane_may_have_a_private_copy():
    A, counts = histogram()
    s = te.create_schedule(counts.op)
    copies = s.rfactor(counts, s[counts].split(counts.op.reduce_axis[1], 4)[1], 1)
    s[copies].reorder(*copies.op.reduce_axis, copies.op.axis[1])
    s[copies].vectorize(copies.op.axis[1])
    a = RNG.integers(0, 256, (19, 23)).astype("uint8")
    want = np.bincount(a.ravel(), np.indices(a.shape)[0].ravel() + 1, 256)
    np.testing.assert_array_equal(tx.build(s, [A, counts]).apply(a), want)


def test_without_a_reducer_the_last_write_stays():
    image, H = histogram(reducer=None)
    pixels, expected = RNG.integers(0, 9, (19, 23)).astype("uint8"), np.zeros(256, "int32")
    for y, x in np.ndindex(pixels.shape):
        expected[pixels[y, x]] = y + 1
    s = te.create_schedule(H.op)
    np.testing.assert_array_equal(tx.build(s, [image, H]).apply(pixels), expected)
    np.testing.assert_array_equal(tx.evaluate(H, {image: pixels})[0], expected)
    with refused("no reducer"):
        s.rfactor(H, H.op.reduce_axis[0])
    s[H].reorder(*H.op.reduce_axis[::-1])
    with refused("axis x reaches the later first", "(0, 1) and (1, 0)"):
        tx.build(s, [image, H])


@pytest.mark.parametrize("kind", ["parallel", "vectorize"])
def test_points_that_may_collide_stay_in_one_thread_and_lane(kind):
    image, H = histogram()
    s = te.create_schedule(H.op)
    getattr(s[H], kind)(H.op.reduce_axis[1])
    with refused("axis x cannot be", "(0, 0) and (0, 1)", "rfactor"):
        tx.build(s, [image, H])


@pytest.mark.parametrize(
    "reducer", [None, te.sum, te.max, te.comm_reducer(lambda a, b: a + b + a * b, lambda t: 0)]
)
def test_distinct_indices_run_in_parallel_and_in_lanes(reducer):
    base, V = te.placeholder((9, 41), "int32", "base"), te.placeholder((14, 20), "int32", "V")
    rows = te.placeholder((14,), "int32", "rows")
    T = te.scatter(base, V.shape, lambda i, j: ((rows[i], 2 * j + 1), V[i, j]), reducer)
    s, (i, j) = te.create_schedule(T.op), T.op.reduce_axis
    outer, inner = s[T].split(j, 8)
    s[T].reorder(outer, i)
    s[T].parallel(outer)
    s[T].vectorize(inner)
    tx.verify(s, [base, V, rows, T])


def test_a_tile_of_the_result_goes_through_only_its_own_points():
    A = te.placeholder((32, 24), name="A")
    level = te.compute(A.shape, lambda y, x: te.clamp((A[y, x] * 4).astype("int32"), 0, 3), "level")
    grid = te.scatter(
        ops.full((4, 3, 4), "float32", 0), A.shape,
        lambda y, x: ((y // 8, x // 8, level[y, x]), A[y, x]), te.sum, "grid",
    )  # fmt: skip
    out = grid[1:] * 2
    s = te.create_schedule(out.op)
    s[out.op.input_tensors[0]].compute_inline()
    for each in (grid, level):
        s[each].compute_at(s[out], out.op.axis[0])
    s[out].parallel(out.op.axis[0])
    tx.verify(s, [A, out])
    report = tx.analyze(s, [A, out])
    assert (report[level].evaluations, report[level].exact, report[grid].allocation) == (
        576,
        True,
        12,
    )


def test_threads_may_each_own_a_range_of_the_result():
    image, H = histogram(reducer=None)
    s = te.create_schedule(H.op)
    part, _ = s[H].split(H.op.axis[0], 100)
    s[H].reorder(part, *H.op.reduce_axis)
    s[H].parallel(part)
    tx.verify(s, [image, H])


def test_indices_are_checked():
    J = te.placeholder((5,), "int64", "J")
    H = ops.bincount(J, 4)
    kernel = tx.build(te.create_schedule(H.op), [J, H])
    for bad in (4, -1, 1 << 40):
        with refused("J_bincount writes at", "outside its shape (4,)"):
            kernel.apply(np.array([0, 1, bad, 2, 3]))
        with refused("outside its shape (4,)"):
            tx.evaluate(H, {J: np.array([0, 1, bad, 2, 3])})
    base, at = te.placeholder((4,), name="base"), te.var("at")
    T = te.scatter(base, (2,), lambda i: (at + i, 1))
    kernel = tx.build(te.create_schedule(T.op), [base, at, T])
    assert kernel.apply(np.zeros(4, "float32"), 2).tolist() == [0, 0, 1, 1]
    with refused("at = 3", "outside its shape"):
        kernel.apply(np.zeros(4, "float32"), 3)
    U = te.scatter(base, (5,), lambda i: (i, 1))
    with refused("writes at the index i in dimension 0"):
        tx.build(te.create_schedule(U.op), [base, U])


@pytest.mark.parametrize(
    ("dtype", "count"), [("float16", 3000), ("float32", 3_000_000), ("float64", 3_000_000)]
)
def test_a_long_sum_stays_accurate(dtype, count):
    W = te.placeholder((te.var("n"),), dtype, "W")
    T = te.scatter(ops.full((2,), dtype, 0), W.shape, lambda i: (i % 2, W[i]), te.sum)
    weights = np.full(count, 0.1, dtype)
    found = tx.build(te.create_schedule(T.op), [W, T]).apply(weights)
    np.testing.assert_allclose(found, float(weights[0]) * count / 2, rtol=np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda i: i, "Return a pair"),
        (lambda i: (i, 1), "index has 1 parts"),
        (lambda i: ((i, 0.5), 1), "float32"),
        (lambda: ((0, 0), 1), "takes 0 indices"),
    ],
)
def test_bad_definitions_are_explained(body, words):
    with refused(words):
        te.scatter(te.placeholder((3, 3)), (2,), body)
