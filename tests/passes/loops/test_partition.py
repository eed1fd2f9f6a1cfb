"""Interiors without tests, tails in registers, and innermost loops without divisions."""

import math

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks
from tensorexpr.ir.arith.polynomial import normalize
from tensorexpr.ir.expr import Binary, Const, Select, index, mentions, variables
from tensorexpr.ir.node import substitute
from tensorexpr.ir.stmt import For, If, Prefetch, all_nodes, walk


def after(name, s, args):
    return tx.lower(s, args).trace("avx2")[name].body


def is_plain(statement):
    """Whether it has no test, clamp or division, and its inner loops have constant bounds."""
    costly = ("min", "max", "//", "%")
    inner = list(walk(statement))
    return not (
        any(isinstance(each, If) for each in inner)
        or any(isinstance(each, For) and not isinstance(each.stop, Const) for each in inner)
        or any(
            isinstance(node, Select) or (isinstance(node, Binary) and node.op in costly)
            for node in all_nodes(statement)
        )
    )


def loops_named(body, name):
    return [each for each in walk(body) if isinstance(each, For) and each.var.name == name]


@pytest.mark.parametrize("n", [103, te.var("n")], ids=["fixed", "symbolic"])
@pytest.mark.parametrize("edge", ["constant", "clamp"])
def test_the_interior_loses_its_padding(n, edge):
    A = te.placeholder((n,), name="A")

    def at(i):
        if edge == "clamp":
            return A[te.max(te.min(i, n - 1), 0)]
        return te.if_then_else(te.all(i >= 0, i < n), A[i], 0.0)

    B = te.compute((n,), lambda i: at(i - 1) + at(i) * 2 + at(i + 1), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 8)[1])
    assert any(
        is_plain(loop.body) for loop in loops_named(after("partition", s, [A, B]), "i.outer")
    )
    kernel = tx.build(s, [A, B])
    for size in [103] if isinstance(n, int) else range(1, 36):
        a = np.arange(size, dtype="float32")
        padded = np.pad(a, 1, "edge" if edge == "clamp" else "constant")
        np.testing.assert_array_equal(kernel.apply(a), padded[:-2] + 2 * a + padded[2:])


@pytest.mark.parametrize("shape", [(13, 37), (te.var("m"), te.var("n"))], ids=["fixed", "symbolic"])
def test_full_tiles_and_tails_of_a_parallel_loop_stay_in_registers(shape):
    A, B = te.placeholder((shape[0], 9), name="A"), te.placeholder((9, shape[1]), name="B")
    k = te.reduce_axis((0, 9), name="k")
    C = te.compute(shape, lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    s = te.create_schedule(C.op)
    tile = s.cache_write(C, "local")
    io, jo, ii, ji = s[C].tile(*C.op.axis, 4, 16)
    both = s[C].fuse(io, jo)
    s[C].parallel(both)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    s[tile].compute_at(s[C], both)
    s[tile].reorder(k, *s[tile].op.axis)
    s[tile].unroll(s[tile].op.axis[0])
    s[tile].vectorize(s[tile].op.axis[1])
    report = tx.analyze(s, [A, B, C], target="avx2")[tile]
    assert (report.storage, report.variables) == ("vectors", 8)
    steps = loops_named(after("partition", s, [A, B, C]), "k")
    assert any(all(isinstance(x.stop, Const) for x in walk(k) if isinstance(x, For)) for k in steps)
    a, b = (np.random.default_rng(0).integers(0, 9, x).astype("f") for x in ((13, 9), (9, 37)))
    np.testing.assert_array_equal(tx.build(s, [A, B, C]).apply(a, b), a @ b)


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


def test_the_vectors_of_a_symbolic_tail_write_nothing_beyond_it():
    n = te.var("n")
    A, scale = te.placeholder((n,), name="A"), te.placeholder((1,), name="scale")
    B = te.compute((n,), lambda i: A[i] * scale[0], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 32)[1])
    args = [A, scale, B]
    kernel = tx.build(s, args, "portable")
    for size in range(70):
        a, out = np.arange(size, dtype="float32"), np.full(size + 32, -1, "float32")
        kernel(a, np.array([3], "float32"), out[:size])
        np.testing.assert_array_equal(out, [*(a * 3), *[-1] * 32])


def test_streaming_stores_follow_the_loads_of_their_run():
    A = te.placeholder((64,), name="A")
    B = te.compute((64,), lambda i: A[i] * 2, name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 32)[1])
    s[B].stream_stores()
    (loop,) = loops_named(after("batch_streams", s, [A, B]), "i.outer")
    assert [type(each).__name__ for each in loop.body.body] == ["Let"] * 4 + ["Store"] * 4
    kernel, a = tx.build(s, [A, B]), np.arange(64, dtype="float32")
    for shift in range(17):
        out = np.zeros(96, "float32")
        kernel(a, out[shift : shift + 64])
        np.testing.assert_array_equal(out, np.pad(a * 2, (shift, 32 - shift)))


@pytest.mark.parametrize("target", [name for name, t in TARGETS.items() if not host_lacks(t)])
@pytest.mark.parametrize("width", [4, 16])
def test_a_masked_vector_may_start_before_a_local_array(target, width):
    A = te.placeholder((9, width), name="A")
    P = te.compute(A.shape, lambda i, j: A[i, j], name="P")
    B = te.compute(A.shape, lambda i, j: te.if_then_else(j > 0, P[i, j - 1], 0.0), name="B")
    s = te.create_schedule(B.op)
    s[P].compute_at(s[B], B.op.axis[0])
    s[B].vectorize(B.op.axis[1])
    a = np.arange(9 * width, dtype="float32").reshape(9, width)
    result = tx.build(s, [A, B], target, scalarize=False).apply(a)
    np.testing.assert_array_equal(result, np.pad(a[:, :-1], ((0, 0), (1, 0))))
