"""Interiors without tests, and tails in registers."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.expr import Const
from tensorexpr.ir.memory import Load
from tensorexpr.ir.stmt import For, all_nodes, walk
from tensorexpr.ir.vector import Pack, VectorLoad
from tests.support.traces import after, is_plain, loops_named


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


def test_the_edges_of_a_clamped_stencil_gather_no_vectors():
    n = te.var("n")
    A = te.placeholder((n,), name="A")
    B = te.compute((n,), lambda i: A[te.max(i - 1, 0)] + A[te.min(i + 1, n - 1)], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 8)[1])
    nodes = all_nodes(after("vectorize", s, [A, B]))
    assert any(isinstance(node, VectorLoad) for node in nodes)
    assert not any(isinstance(node, Pack) and Load in node.symbols for node in nodes)
    tx.verify(s, [A, B], sizes={n: 29})
