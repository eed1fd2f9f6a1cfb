"""A float sum's error does not grow with its length, whatever the schedule."""

import re

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.support.te_checks import product, row_sums, schedule_of

LONG = 300_007
"""So many tenths, added one by one in float32, are 0.2% off."""


def tenths(*shape, dtype="float32"):
    """Each row has another multiple, so that totals cannot be mixed up."""
    return (np.full(shape, 0.1).T * np.arange(1, shape[0] + 1)).T.astype(dtype)


def assert_accurate(found, terms, axis=-1):
    exact = terms.sum(axis, dtype="longdouble")
    np.testing.assert_allclose(found, exact, rtol=1024 * np.finfo(found.dtype).eps / 2)


def plain(s, B, k):
    pass


def rows_inside(s, B, k):
    s[B].reorder(k, *B.op.axis)


def vector_of_rows(s, B, k):
    outer, inner = s[B].split(*B.op.axis, 4)
    s[B].reorder(outer, k, inner)
    s[B].vectorize(inner)


def vector_around(s, B, k):
    s[B].vectorize(s[B].split(*B.op.axis, 4)[1])


def threads_between(s, B, k):
    outer, inner = s[B].split(k, nparts=2)
    s[B].reorder(outer, *B.op.axis, inner)
    s[B].parallel(*B.op.axis)


def strided(s, B, k):
    outer, inner = s[B].split(k, 3)
    s[B].reorder(inner, outer)
    s[B].unroll(inner)


def unrolled_outside(s, B, k):
    outer, _ = s[B].split(k, 512)
    s[B].unroll(s[B].split(outer, 9)[1])


def fused_with_rows(s, B, k):
    s[B].split(s[B].fuse(*B.op.axis, k), 7)


def factored(s, B, k):
    partial = s[s.rfactor(B, s[B].split(k, 4)[1], 1)]
    partial.compute_at(s[B], s[B].op.axis[0])
    partial.reorder(*partial.op.reduce_axis, partial.op.axis[1])
    partial.vectorize(partial.op.axis[1])


def factored_outside(s, B, k):
    s.rfactor(B, s[B].split(k, 2)[0])


def staged(s, B, k):
    copy = s.cache_read(B.op.input_tensors[0], "local", [B])
    s[copy].compute_at(s[B], s[B].split(k, 16)[0])


SCHEDULES = [
    plain, rows_inside, vector_of_rows, vector_around, threads_between, strided, unrolled_outside,
    fused_with_rows, factored, factored_outside, staged,
]  # fmt: skip


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize(
    ("dtype", "length"), [("float32", LONG), ("float64", te.var("n")), ("float16", te.var("n"))]
)
def test_a_long_sum_is_accurate_under_any_schedule(dtype, length, schedule):
    A, B, k, s = row_sums(5, length, dtype)
    schedule(s, B, k)
    kernel = tx.build(s, [A, B])
    for count in [length] if length is LONG else [0, 7, 4097, 100_003]:
        a = tenths(5, count, dtype=dtype)
        if dtype == "float16":  # rounded once
            expected = a.sum(1, dtype="float64").astype(dtype)
            np.testing.assert_array_equal(kernel.apply(a), expected, strict=True)
        else:
            assert_accurate(kernel.apply(a), a)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_evaluate_sums_wide_and_verify_agrees(dtype):
    A, B, _, s = row_sums(2, LONG, dtype)
    a = tenths(2, LONG, dtype=dtype)
    (found,) = tx.evaluate(B, {A: a})
    np.testing.assert_allclose(
        found, a.sum(1, dtype="longdouble"), rtol=np.finfo(dtype).eps + 1e-14
    )
    assert found.dtype == dtype
    A, B, _, s = row_sums(2, 20_000, dtype)
    tx.verify(s, [A, B])


@pytest.mark.parametrize("is_automatic", [False, True])
def test_the_mean_of_more_ones_than_a_float32_counts_is_one(is_automatic):
    X = te.placeholder((2**25,))
    Y = ops.mean(X)
    s = tx.auto_schedule(Y) if is_automatic else schedule_of(Y)
    assert tx.build(s, [X, Y]).apply(np.ones(2**25, "float32")) == 1


@pytest.mark.parametrize("make", [schedule_of, tx.auto_schedule])
def test_the_average_of_a_4k_image(make):
    X = te.placeholder((2, 1, 2160, 3840))
    Y, x = ops.global_pool(X, "avg"), np.full((2, 1, 2160, 3840), 200, "float32")
    x[1] = np.random.default_rng(0).random((2160, 3840), "float32")
    found = tx.build(make(Y), [X, Y]).apply(x)
    np.testing.assert_allclose(found.ravel(), [200, x[1].mean(dtype="float64")], rtol=1e-6)


@pytest.mark.parametrize("shape", [(700, 430), (100_000, 3), (3, 100_000), (9, 50, 700)])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_several_short_axes_make_a_long_sum(shape, is_symbolic):
    X = te.placeholder([te.var() for _ in shape] if is_symbolic else shape)
    Y, x = ops.sum(X), np.full(shape, 0.1, "float32")
    assert_accurate(tx.build(schedule_of(Y), [X, Y]).apply(x), x, None)


def test_ranges_conditions_start_values_and_tuples():
    A, ends = te.placeholder((LONG,)), te.placeholder((4,), "int32")
    k = te.reduce_axis((0, LONG))
    moments = te.comm_reducer(
        lambda x, y: (x[0] + y[0], te.max(x[1], y[1]), y[2] + x[2]), lambda *_: (0, 0, 0)
    )

    def over(start, stop):
        r = te.reduce_axis((start, stop))
        return te.sum(A[r], axis=r)

    outputs = [
        te.compute((3,), lambda i: over(ends[i], ends[i + 1])),
        te.compute((3,), lambda i: over(i * 1000, LONG)),
        te.compute((3,), lambda i: te.sum(A[k], axis=k, where=k % 3 == i, init=5.0)),
        *te.compute((), lambda: moments((A[k], A[k], A[k] * 2), axis=k)),
    ]
    a, cuts = np.full(LONG, 0.1, "float32"), np.int32([0, 5, 5, LONG])
    terms = np.array([[5, 0, LONG - 5], LONG - np.arange(3) * 1000, [100_053, 100_052, 100_052]])
    expected = [*terms * 0.1, LONG * 0.1, 0.1, LONG * 0.2]
    kernel = tx.build(schedule_of(*outputs), [A, ends, *outputs])
    for results in (kernel.apply(a, cuts), tx.evaluate(outputs, {A: a, ends: cuts})):
        for found, want in zip(results, expected, strict=True):
            np.testing.assert_allclose(found, want, rtol=3e-5)


def test_only_the_long_rows_of_a_ragged_sum_enter_a_loop_of_blocks():
    A, ends = te.placeholder((LONG, 32)), te.placeholder((6,), "int32")

    def row(i, j):
        k = te.reduce_axis((ends[i], ends[i + 1]), "k")
        return te.sum(A[k, j], k)

    B = te.compute((5, 32), row)
    kernel = tx.build(tx.auto_schedule(B), [A, ends, B])
    assert re.search(r"if \(is_long\) {\s+for \(\w+ k_block", kernel.get_source())
    a, cuts = tenths(32, LONG).T.copy(), np.int32([0, 5, 5, 4101, 8198, LONG])
    for found, terms in zip(kernel.apply(a, cuts), np.split(a, cuts[1:-1]), strict=True):
        assert_accurate(found, terms, axis=0)


def test_infinities_and_overflow_survive_the_blocks():
    A, B, _, s = row_sums(4, 10_000)
    a = np.ones((4, 10_000), "float32")
    a[0, 5], a[1, 5000], a[2, [5, 5000]], a[3] = np.inf, -np.inf, [np.inf, -np.inf], 1e35
    np.testing.assert_array_equal(tx.build(s, [A, B]).apply(a), [np.inf, -np.inf, np.nan, np.inf])


@pytest.mark.parametrize("depth", [100_000, te.var("depth")], ids=str)
def test_a_register_tile_over_a_long_axis(depth):
    A, B, C, _ = product(7, 19, depth)
    a, b = tenths(7, 100_000), np.ones((100_000, 19), "float32")
    found = tx.build(tx.auto_schedule(C), [A, B, C]).apply(a, b)
    assert_accurate(found, np.broadcast_to(a[:, None], (7, 19, 100_000)))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_calls_of_an_intrinsic_are_added_up_in_blocks(dtype):
    _, y, _, _ = row_sums(1, 2, dtype)

    def code(ins, outs):
        (source,), (result,) = ins, outs
        update = result.vload(0) + (source.vload((0, 0)) + source.vload((0, 1)))
        return None, result.vstore(0, 0), result.vstore(0, update)

    A, B, k, s = row_sums(3, 200_000, dtype)
    s[B].tensorize(s[B].split(k, 2)[1], te.decl_tensor_intrin(y.op, code))
    a = tenths(3, 200_000, dtype=dtype)
    found = tx.build(s, [A, B]).apply(a)
    np.testing.assert_allclose(found, a.sum(1, "float64"), rtol=max(6e-5, np.finfo(dtype).eps))


def test_strict_fp_keeps_the_declared_order_and_lower_prints_it():
    A, B, _, s = row_sums(2, LONG)
    a, nest = tenths(2, LONG), tx.lower(s, [A, B])
    assert str(nest).count("for ") == 2
    for kernel in (tx.build(s, [A, B], strict_fp=True), tx.build(nest, strict_fp=True)):
        np.testing.assert_array_equal(kernel.apply(a), a.cumsum(1)[:, -1])
    for kernel in (tx.build(nest), tx.build(s, [A, B], profile=True)):
        assert_accurate(kernel.apply(a), a)
