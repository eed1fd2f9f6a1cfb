"""Vector code for images: narrow lanes, interleaving, transposes and lookups."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import refused

RNG = np.random.default_rng(0)


def vectorized(out, lanes, rows=1):
    s = te.create_schedule(out.op)
    *_, row, lane = s[out].tile(*out.op.axis, rows, lanes)
    s[out].unroll(row)
    s[out].vectorize(lane)
    return s


def final(s, args):
    return str(tx.lower(s, args).trace("avx2")["dce"])


def anything(dtype, *shape):
    return RNG.integers(0, 1 << 32, shape).astype(dtype)


@pytest.mark.parametrize(
    ("formula", "lanes"),
    [
        (lambda a, b: (a + b + 1) // 2, 32),
        (lambda a, b: (a + b) >> 1, 32),
        (lambda a, b: (a - b) ^ 77, 32),
        (lambda a, b: (a * 3 + b + 2) // 4, 16),
        (lambda a, b: (a - b) * 5 // 7, 16),
        (lambda a, b: a * b >> 8, 16),
        (lambda a, b: (a + 9 < b) * a, 16),
        (lambda a, b: a * b * b >> 16, 8),
    ],
)
@pytest.mark.parametrize("dtype", ["uint8", "int8"])
def test_widened_bytes_keep_their_values_in_the_narrowest_lanes(formula, lanes, dtype):
    A, B = (te.placeholder((256, 256), dtype, name) for name in "AB")

    def pixel(i, j):
        return formula(A[i, j].astype("int32"), B[i, j].astype("int32")).astype(dtype)

    out = te.compute(A.shape, pixel, "out")
    s, (a, b) = vectorized(out, 32), np.indices((256, 256)).astype(dtype)
    assert f":+ {lanes}] =" in final(s, [A, B, out])
    want = formula(a.astype("int32"), b.astype("int32")).astype(dtype)
    np.testing.assert_array_equal(tx.build(s, [A, B, out]).apply(a, b), want)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32", "float64"])
def test_a_tile_is_transposed_in_registers(dtype):
    A = te.placeholder((48, 32), dtype, "A")
    out = te.compute((32, 48), lambda i, j: A[j, i], "out")
    s, a = vectorized(out, 16, rows=16), anything(dtype, 48, 32)
    assert "pack(" not in final(s, [A, out])
    np.testing.assert_array_equal(tx.build(s, [A, out]).apply(a), a.T)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
@pytest.mark.parametrize("is_unrolled", [False, True])
def test_two_rows_are_interleaved_by_shuffles(dtype, is_unrolled):
    A, B = (te.placeholder((3, 64), dtype, name) for name in "AB")
    out = te.compute((3, 128), lambda i, j: te.if_then_else(j % 2 == 0, A[i, j // 2], B[i, j // 2]))
    s = vectorized(out, 16)
    if is_unrolled:
        s = te.create_schedule(out.op)
        pairs, parity = s[out].split(out.op.axis[1], 2)
        _, lane = s[out].split(pairs, 8)
        s[out].reorder(parity, lane)
        s[out].unroll(parity)
        s[out].vectorize(lane)
    code, a, b = final(s, [A, B, out]), anything(dtype, 3, 64), anything(dtype, 3, 64)
    assert "shuffle" in code and "lane(" not in code and "where=" not in code
    want = np.stack([a, b], -1).reshape(3, 128)
    np.testing.assert_array_equal(tx.build(s, [A, B, out]).apply(a, b), want)


@pytest.mark.parametrize("dtype", ["uint8", "int16", "float32"])
def test_the_lanes_of_a_lookup_are_checked_at_once(dtype):
    T, where = te.placeholder((50,), dtype, "T"), te.placeholder((2, 21), "int32", "where")
    out = te.compute(where.shape, lambda i, j: T[where[i, j]], "out")
    s, table, at = vectorized(out, 8), anything(dtype, 50), RNG.integers(0, 50, (2, 21), "int32")
    assert "pack(T[" in final(s, [T, where, out])
    kernel = tx.build(s, [T, where, out])
    np.testing.assert_array_equal(kernel.apply(table, at), table[at])
    for column, stray in ((3, 50), (20, -1), (8, 1 << 30)):
        bad = at.copy()
        bad[1, column] = stray
        with refused("T", kind=IndexError):
            kernel.apply(table, bad)
