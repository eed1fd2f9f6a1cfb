"""The loops that are left for the C compiler to vectorize."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks
from tests.support import EXPORTS_V1

PIXELS = 100
needs_avx2 = pytest.mark.skipif(bool(host_lacks(TARGETS["avx2"])), reason="it needs AVX2")


def choices(dtype, channels):
    """The inputs, and stages that choose between them in each channel of each pixel."""
    shape = PIXELS, channels
    M = te.placeholder(shape, "int64" if "64" in dtype else "int32", name="M")
    A, B = (te.placeholder(shape, dtype, name=name) for name in "AB")
    held = te.compute(shape, lambda i, c: A[i, c], name="held")
    k = te.reduce_axis((0, channels), name="k")
    bodies = {
        "plain": lambda i, c: te.if_then_else(M[i, c] > 0, A[i, c], B[i, c]),
        "swapped": lambda i, c: te.if_then_else(M[i, c] > 0, A[i, channels - 1 - c], B[i, c]),
        "by_pixel": lambda i, c: te.if_then_else(M[i, 0] > 0, A[i, channels - 1 - c], B[i, c]),
        "from_register": lambda i, c: te.if_then_else(M[i, c] > 0, held[i, c], 0),
        "shifted": lambda i, c: A[i, c].astype(M.dtype) << M[i, c],
    }
    stages = [te.compute(shape, body, name=name) for name, body in bodies.items()]
    total = te.compute((PIXELS,), lambda i: te.sum(A[i, k], k, where=M[i, k] > 0), name="total")
    return [M, A, B], held, [*stages, total]


@pytest.mark.parametrize("is_unrolled", [False, True])
@pytest.mark.parametrize(
    ("dtype", "channels"), [("float32", 2), ("float32", 3), ("int32", 4), ("int64", 8)]
)
def test_each_channel_has_its_own_condition(dtype, channels, is_unrolled):
    inputs, held, outputs = choices(dtype, channels)
    s = te.create_schedule([each.op for each in outputs])
    s[held].compute_at(s[outputs[3]], outputs[3].op.axis[1])
    for each in outputs * is_unrolled:
        s[each].unroll(s[each].leaf_iter_vars[1])
    tx.verify(s, [*inputs, *outputs])


def test_a_short_loop_of_symbolic_length():
    n = te.var("n")
    M, A = te.placeholder((PIXELS, 3), "int32", name="M"), te.placeholder((PIXELS, 3), name="A")
    B = te.compute((PIXELS, te.min(n, 3)), lambda i, c: te.if_then_else(M[i, c] > 0, A[i, c], 0))
    tx.verify(te.create_schedule(B.op), [n, M, A, B], sizes={n: 5})


@pytest.mark.parametrize("is_unrolled", [False, True])
@pytest.mark.parametrize(("dtype", "rows"), [("float32", PIXELS), ("float64", 16)])
def test_a_sum_may_take_neighbours_in_any_order(dtype, rows, is_unrolled):
    A = te.placeholder((rows, 8), dtype, name="A")

    def total(place):
        k, c, d = (te.reduce_axis((0, extent)) for extent in (rows, 2, 4))
        return te.compute((1,), lambda i: te.sum(A[k, place(c, d)], [k, c, d]))

    places = [
        lambda c, d: 7 - c * 4 - d,
        lambda c, d: c * 4 + 3 - d,
        lambda c, d: (c * 4 + d + 1) % 8,
        lambda c, d: c * 4 + (d + 1) % 4,
        lambda c, d: d * 2 + c,
        lambda c, d: c * 4 + d,
    ]
    outputs = list(map(total, places))
    s = te.create_schedule([each.op for each in outputs])
    for each in outputs * is_unrolled:
        for axis in each.op.reduce_axis[1:]:
            s[each].unroll(axis)
    a = np.random.default_rng(0).integers(0, 99, (rows, 8)).astype(dtype)
    assert np.ravel(tx.build(s, [A, *outputs]).apply(a)).tolist() == [a.sum()] * len(places)


def test_a_sum_whose_loop_is_cut_where_it_wraps():
    A = te.placeholder((te.var("n"), 10), name="A")
    k, c = te.reduce_axis((0, A.shape[0])), te.reduce_axis((0, 5))
    B = te.compute((1,), lambda i: te.sum(A[k, (c + 2) % 5], [k, c]))
    a = np.arange(330, dtype="float32").reshape(33, 10)
    assert tx.build(te.create_schedule(B.op), [A, B]).apply(a)[0] == a[:, :5].sum()


def test_a_window_and_a_product_are_left_to_the_compiler():
    A = te.placeholder((66, 66), name="A")
    y, x, k = (te.reduce_axis((0, extent)) for extent in (3, 3, 66))
    window = te.compute((64, 64), lambda i, j: te.sum(A[i + y, j + x], [y, x]))
    product = te.compute((64, 64), lambda i, j: te.sum(A[k, i] * A[k, j], k))
    kernel = tx.build(te.create_schedule([window.op, product.op]), [A, window, product])
    assert "TX_STAY_SCALAR" not in kernel.get_source()


@needs_avx2
def test_consecutive_conditional_loads_are_still_vectorized():
    M, A = te.placeholder((PIXELS,), "int32", name="M"), te.placeholder((PIXELS,), name="A")
    B = te.compute((PIXELS,), lambda i: te.if_then_else(M[i] > 0, A[i], 0))
    assert "ymm" in tx.build(te.create_schedule(B.op), [M, A, B], "avx2").get_source("asm")


@needs_avx2
def test_an_export_of_version_1_is_right_also_when_exported_again(tmp_path):
    m, a, b = np.random.default_rng(0).integers(-9, 9, (3, PIXELS, 3), "int32")
    tx.load(EXPORTS_V1, "choose").export(tmp_path)
    for folder in (EXPORTS_V1, tmp_path):
        np.testing.assert_array_equal(
            tx.load(folder, "choose").apply(m, a, b), np.where(m > 0, a, b)
        )
