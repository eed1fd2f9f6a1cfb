"""Reducers, their conditions and start values, and rfactor."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import (
    assert_computes,
    loops,
    names,
    numbers,
    product,
    refused,
    row_sums,
    schedule_of,
)


def test_a_start_value_is_no_formula():
    A, _, k, _ = row_sums(2, 3)
    with refused("init=", "constant or one element"):
        te.sum(A[0, k], axis=k, init=A[0, 0] + 1)


def test_ranges_conditions_and_start_values():
    a = numbers((4, 6))
    A, k = te.placeholder(a.shape, name="A"), te.reduce_axis((2, 6), "k")
    empty = te.reduce_axis((3, 3))
    times = te.comm_reducer(lambda x, y: x * y, lambda dtype: te.const(1, dtype))
    bodies = [
        lambda i: te.sum(A[i, k], axis=k),
        lambda i: te.min(A[i, empty], axis=empty),
        lambda i: te.sum(A[i, k + i], axis=k, where=k + i < 6, init=100.0),
        lambda i: times(A[i, k], axis=[k]),
        lambda i: te.max(A[i, 0], A[i, 1], 3),
    ]
    outputs = [te.compute((4,), body) for body in bodies]
    expected = [
        a[:, 2:].sum(1),
        np.full(4, np.inf, "float32"),
        np.triu(a, 2).sum(1) + 100,
        a[:, 2:].prod(1),
        a[:, :2].max(1, initial=3),
    ]
    assert_computes(schedule_of(*outputs), [A, *outputs], [a], *expected)


def test_argmax_keeps_the_first_of_equals_wherever_its_index_is_listed():
    def combine(best, new):
        stays = best[0] >= new[0]
        return tuple(te.if_then_else(stays, x, y) for x, y in zip(best, new, strict=True))

    argmax = te.comm_reducer(
        combine, lambda value, index: (te.min_value(value), te.const(-1, index))
    )
    a = numbers((3, 9), high=1, low=-1)
    A, k = te.placeholder(a.shape), te.reduce_axis((0, 9))
    top, where = te.compute((3,), lambda i: argmax((A[i, k], k.var), axis=k))
    assert_computes(schedule_of(top), [A, top, where], [a], a.max(1), np.int32(a.argmax(1)))


def test_welford_survives_an_uneven_rfactor_in_parallel():
    def combine(a, b):
        count, gap = a[0] + b[0], b[1] - a[1]
        share = b[0] / te.max(count, 1)
        return count, a[1] + gap * share, a[2] + b[2] + gap * gap * a[0] * share

    welford = te.comm_reducer(combine, lambda *dtypes: [te.const(0, t) for t in dtypes])
    n = te.var("n")
    A, k = te.placeholder((n,), "float64"), te.reduce_axis((0, n), "k")
    one, zero = te.const(1, "float64"), te.const(0, "float64")
    _, mean, squares = te.compute((), lambda: welford((one, A[k], zero), axis=k))
    s, a = schedule_of(mean), numbers(23, "float64")
    parts = s.rfactor(mean, s[mean].split(k, 4)[1])
    s[parts[0]].parallel(parts[0].op.axis[0])
    assert len(parts) == 3
    assert_computes(s, [A, mean, squares], [a], np.array(a.mean()), np.array(a.var() * 23))


def test_the_start_is_its_own_nest_before_the_first_reduce_loop():
    A, B, C, s = product(8, 8, 8)
    io, jo, ii, ji = s[C].tile(*C.op.axis, 4, 4)
    s[C].reorder(io, jo, *s[C].split(C.op.reduce_axis[0], 2), ii, ji)
    order = "i.outer j.outer i.inner.init j.inner.init k.outer k.inner i.inner j.inner"
    assert loops(s, [A, B, C]) == order.split()


def test_an_output_axis_may_be_fused_with_a_reduce_axis():
    A, B, k, s = row_sums(5, 3)
    fused = s[B].fuse(B.op.axis[0], k)
    s[B].split(fused, 4)
    a = numbers((5, 3))
    assert fused.iter_type == fused.CommReduce
    assert_computes(s, [A, B], [a], a.sum(1))


def test_rfactor_names_and_orders_its_axes_as_tvm_does():
    A, y, x = te.placeholder((2, 3, 8)), te.reduce_axis((0, 3), "y"), te.reduce_axis((0, 8), "x")
    B = te.compute((2,), lambda i: te.sum(A[i, y, x], axis=[x, y]), "B")
    s = schedule_of(B)
    outer, inner = s[B].split(x, 4)
    partial = s.rfactor(B, inner, factor_axis=-1)
    assert (partial.name, partial.shape, s[B].op.name) == ("B.rf", (2, 4), "B.repl")
    assert [axis.var for axis in partial.op.reduce_axis] == [y.var, outer.var]
    assert names(s[B].leaf_iter_vars) == ["ax0", "x.inner.v"]
    with refused("stage B", "rfactor", "ax0"):
        s[B].parallel(B.op.axis[0])
    with refused("stage B", "not a reduction"):
        s.rfactor(B, s[B].op.axis[0])
    assert "B.rf" in str(tx.lower(s, [A, B]))
