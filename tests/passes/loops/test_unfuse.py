"""Innermost loops without divisions."""

import math

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.arith.polynomial import normalize
from tensorexpr.ir.expr import index, mentions, variables
from tensorexpr.ir.node import substitute
from tensorexpr.ir.stmt import For, all_nodes, walk
from tests.support.traces import after, is_plain, loops_named


@pytest.mark.parametrize("shape", [(9, 7), (te.var("m"), te.var("n"))], ids=["fixed", "symbolic"])
def test_no_division_is_left_in_an_innermost_loop(shape):
    A = te.placeholder(shape, name="A")
    B = te.compute(shape[::-1], lambda i, j: A[j, i], name="B")
    s = te.create_schedule(B.op)
    s[B].split(s[B].fuse(*B.op.axis), 20)
    loops = [each for each in walk(after("unroll_irregular", s, [A, B])) if isinstance(each, For)]
    innermost = [loop for loop in loops if not any(isinstance(x, For) for x in walk(loop.body))]
    assert innermost and all(is_plain(loop.body) for loop in innermost)
    a = np.arange(63, dtype="float32").reshape(9, 7)
    np.testing.assert_array_equal(tx.build(s, [A, B]).apply(a), a.T)


@pytest.mark.parametrize("parallel", [False, True], ids=["serial", "parallel"])
@pytest.mark.parametrize("lanes", [1, 8, 20])
@pytest.mark.parametrize("width", [203, 200, te.var("n")], ids=str)
def test_no_division_is_left_in_a_loop_over_the_vectors_of_fused_axes(width, lanes, parallel):
    u, v = te.placeholder((300,), name="u"), te.placeholder((width,), name="v")
    B = te.compute((300, width), lambda i, j: u[i] * 1000 + v[j], name="B")
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(s[B].fuse(*B.op.axis), lanes)
    s[B].vectorize(inner)
    if parallel:
        s[B].parallel(outer)
    loops = [each for each in walk(after("vectorize", s, [u, v, B])) if isinstance(each, For)]
    innermost = [loop for loop in loops if not any(isinstance(x, For) for x in walk(loop.body))]
    assert innermost and any(loop.kind == "parallel" for loop in loops) == parallel
    for loop in innermost:
        divisions = (x for x in all_nodes(loop.body) if getattr(x, "op", "") in ("//", "%"))
        assert not any(mentions(division, loop.var) for division in divisions)
    kernel = tx.build(s, [u, v, B])
    for columns in [width] if isinstance(width, int) else [0, 1, 3, 8, 21, 203]:
        a, b = np.arange(300, dtype="float32"), np.arange(columns, dtype="float32")
        np.testing.assert_array_equal(kernel.apply(a, b), a[:, None] * 1000 + b)


def test_vectors_that_lie_many_rows_apart_are_not_taken_row_by_row():
    T = te.placeholder((97,), name="T")
    B = te.compute((1000, 16), lambda i, j: T[(i * 1103515245 + j) % 97], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[1])
    assert not loops_named(after("unfuse_vectors", s, [T, B]), "i.row")
    tx.verify(s, [T, B])


@pytest.mark.parametrize(("lanes", "strip"), [(16, 128), (256, 8), (8192, 1)])
def test_a_strip_of_a_parallel_loop_is_shorter_where_its_iterations_are_longer(lanes, strip):
    u, v = te.placeholder((te.var("m"),), name="u"), te.placeholder((20_001,), name="v")
    B = te.compute((*u.shape, *v.shape), lambda i, j: u[i] + v[j], name="B")
    s = te.create_schedule(B.op)
    outer, inner = s[B].split(s[B].fuse(*B.op.axis), lanes)
    s[B].vectorize(inner)
    s[B].parallel(outer)
    loop = after("unfuse_vectors", s, [u, v, B])
    (rows,) = variables(loop.stop)
    tasks = normalize(substitute(loop.stop, {rows: index(50)})).value
    assert (loop.kind, tasks) == ("parallel", math.ceil(50 * 20_001 / lanes / strip))
