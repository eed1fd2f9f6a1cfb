"""Vectorized reduce axes."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks
from tensorexpr.ir.stmt import For
from tensorexpr.ir.vector import VectorLoad, VectorReduce
from tests.support.loop_programs import nodes_of, statements_in
from tests.support.te_checks import numbers, refused, row_sums, schedule_of


def reducer(combine, identity):
    return te.comm_reducer(combine, lambda dtype: te.const(identity, dtype))


def in_lanes(T, lanes):
    s = schedule_of(T)
    s[T].vectorize(s[T].split(T.op.reduce_axis[-1], lanes)[1])
    return s


def assert_stays_a_vector(s, args, name):
    """The loops of that name load vectors, and the lanes are joined only after them."""
    body = tx.lower(s, args).trace("avx2")["scalarize"].body
    steps = [loop for loop in statements_in(body, For) if loop.var.name == name]
    assert steps and all(nodes_of(loop, VectorLoad) for loop in steps)
    assert not any(nodes_of(loop, VectorReduce) for loop in steps)


@pytest.mark.parametrize("lanes", [3, 16, 64])
@pytest.mark.parametrize(
    ("dtype", "reduce", "wanted"),
    [
        ("float32", te.sum, np.add),
        ("float16", te.sum, np.add),
        ("float64", te.max, np.maximum),
        ("int8", te.min, np.minimum),
        ("int32", reducer(lambda a, b: a * b, 1), np.multiply),
        ("uint16", reducer(lambda a, b: b & a, 65535), np.bitwise_and),
        ("bool", reducer(lambda a, b: a | b, False), np.logical_or),
    ],
)
def test_each_operator_over_any_length(dtype, reduce, wanted, lanes):
    A = te.placeholder((3, te.var("n")), dtype, name="A")
    k = te.reduce_axis((0, A.shape[1]), name="k")
    B = te.compute((3,), lambda i: reduce(A[i, k], axis=k), name="B")
    s = in_lanes(B, lanes)
    assert_stays_a_vector(s, [A, B], "k.outer")
    kernel = tx.build(s, [A, B])
    for length in 1, 2, 17, 64, 150:
        a = numbers((3, length), "int32") * 2 + 1
        a = a == 19 if dtype == "bool" else a.astype(dtype)
        np.testing.assert_array_equal(kernel.apply(a), wanted.reduce(a, axis=1, dtype=dtype))


@pytest.mark.parametrize("target", [name for name, t in TARGETS.items() if not host_lacks(t)])
def test_a_condition_a_start_value_and_a_range_that_depends_on_the_row(target):
    A = te.placeholder((40, 40), name="A")

    def row(i):
        k = te.reduce_axis((0, i), name="k")
        return te.sum(A[i, k], axis=k, where=A[i, k] > 0, init=100.0)

    B, a = te.compute((40,), row, name="B"), numbers((40, 40))
    result = tx.build(in_lanes(B, 8), [A, B], target).apply(a)
    np.testing.assert_array_equal(result, 100 + np.tril(a.clip(0), -1).sum(1))


def test_a_tile_of_dot_products_keeps_a_vector_for_each():
    A, B = te.placeholder((7, 50), name="A"), te.placeholder((5, 50), name="B")
    k = te.reduce_axis((0, 50), name="k")
    C = te.compute((7, 5), lambda i, j: te.sum(A[i, k] * B[j, k], axis=k), name="C")
    s = schedule_of(C)
    *_, i, j = s[C].tile(*C.op.axis, 2, 2)
    outer, lane = s[C].split(k, 8)
    s[C].reorder(outer, i, j, lane)
    s[C].unroll(i)
    s[C].unroll(j)
    s[C].vectorize(lane)
    assert_stays_a_vector(s, [A, B, C], "k.outer")
    a, b = numbers((7, 50)), numbers((5, 50), seed=1)
    np.testing.assert_array_equal(tx.build(s, [A, B, C]).apply(a, b), a @ b.T)


@pytest.mark.parametrize("columns", [3, te.var("n")], ids=str)
def test_an_output_axis_may_stand_inside_the_lanes(columns):
    A, B = te.placeholder((4, 20), name="A"), te.placeholder((20, columns), name="B")
    C = tx.ops.matmul(A, B)
    s = schedule_of(C)
    s[C].reorder(*C.op.reduce_axis, C.op.axis[1])
    s[C].vectorize(*C.op.reduce_axis)
    a, b = numbers((4, 20)), numbers((20, 3), seed=1)
    np.testing.assert_array_equal(tx.build(s, [A, B, C]).apply(a, b), a @ b)


def argmax(A, breaks_ties):
    def combine(old, new):
        wins = new[1] > old[1]
        if breaks_ties:
            wins = te.any(wins, te.all(new[1] == old[1], new[0] < old[0]))
        return tuple(te.if_then_else(wins, b, a) for a, b in zip(old, new, strict=True))

    best = te.comm_reducer(combine, lambda at, value: (te.const(-1, at), te.min_value(value)))
    k = te.reduce_axis((0, A.shape[1]), name="k")
    return te.compute(A.shape[:1], lambda i: best((k, A[i, k]), axis=k), name="best")


def test_tuples_of_coupled_and_of_independent_values():
    A, a = te.placeholder((5, 77), "int32", name="A"), numbers((5, 77), "int32")
    k = te.reduce_axis((0, 77), name="k")
    both = te.comm_reducer(
        lambda x, y: (x[0] + y[0], te.max(x[1], y[1])), lambda s, m: (0, te.min_value(m))
    )
    independent = te.compute((5,), lambda i: both((A[i, k], A[i, k]), axis=k))
    for outputs, first in (argmax(A, True), a.argmax(1)), (independent, a.sum(1)):
        s = in_lanes(outputs[0], 8)
        assert_stays_a_vector(s, [A, *outputs], "k.outer")
        np.testing.assert_array_equal(tx.build(s, [A, *outputs]).apply(a), [first, a.max(1)])


def test_a_reducer_that_favours_the_first_of_equals_is_refused():
    position, _ = argmax(te.placeholder((5, 77), "int32"), breaks_ties=False)
    with refused("stage best", "axis k.inner", "not known to commute", "break ties"):
        in_lanes(position, 8)


def test_lanes_that_would_update_different_elements_are_refused():
    A, k = te.placeholder((16,), name="A"), te.reduce_axis((0, 16), name="k")
    B = te.compute((8,), lambda i: te.sum(A[k], axis=k, where=k // 2 == i), name="B")
    s = schedule_of(B)
    s[B].reorder(k, B.op.axis[0])
    s[B].vectorize(k)
    with refused("stage B", "axis k", "axis i", "race", "Reorder"):
        tx.build(s, [A, B])


@pytest.mark.parametrize("lanes", [2, 1 << 22])
def test_a_long_sum_stays_accurate_and_strict_fp_keeps_its_order(lanes):
    A, B, _, _ = row_sums(1, 1 << 22)
    s, a = in_lanes(B, lanes), np.full((1, 1 << 22), 0.1, "float32")
    np.testing.assert_allclose(tx.build(s, [A, B]).apply(a), a.sum(dtype="float64"), rtol=2e-5)
    assert tx.build(s, [A, B], strict_fp=True).apply(a) == np.cumsum(a)[-1]
