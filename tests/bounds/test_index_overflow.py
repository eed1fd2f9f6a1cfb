"""Indices have 64 bits: a hash wraps there, and any other overflow is refused on entry."""

from functools import reduce

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import refused, schedule_of

TABLE = np.arange(1000, dtype="float32")
LEAST, MOST = -(2**63), 2**63 - 1


def lookup(extent, position):
    A = te.placeholder(TABLE.shape, name="A")
    B = te.compute((extent,), lambda i: A[position(i)], name="B")
    return schedule_of(B), A, B


K, C = 6364136223846793005, 1442695040888963407
HASHES = {
    "remainder": lambda i: (i * K + C) % 1000,
    "top bits": lambda i: ((i + 5) * K + C >> 55) & 511,
    "two rounds": lambda i: ((i * K + C >> 33) * K - C) % 997,
    "squares of squares": lambda i: reduce(lambda x, _: x * x + i, range(30), i) % 1000,
    "square": lambda i: i * i * 2654435761 % 1000,
}


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("extent", [100_000, te.var("n")], ids=str)
@pytest.mark.parametrize("position", HASHES.values(), ids=HASHES)
def test_a_hash_wraps_at_64_bits(position, extent, lanes):
    s, A, B = lookup(extent, position)
    s[B].vectorize(s[B].split(B.op.axis[0], lanes)[1])
    out = np.empty(100_000, "float32")
    tx.build(s, [A, B])(TABLE, out)
    np.testing.assert_array_equal(out, position(np.arange(100_000, dtype="int64")))


def test_a_seeded_hash_may_decide_a_condition():
    A, p = te.placeholder(TABLE.shape, name="A"), te.var("p", "int64")
    B = te.compute(A.shape, lambda i: te.if_then_else((i + p) * K >> 33 < 12345, A[i], -1.0))
    kernel = tx.build(schedule_of(B), [A, p, B])
    for seed in (0, 7, C, -K):
        is_kept = (np.arange(1000, dtype="int64") + seed) * K >> 33 < 12345
        np.testing.assert_array_equal(kernel.apply(TABLE, seed), np.where(is_kept, TABLE, -1))


def test_a_size_at_which_an_index_overflows_is_refused_on_entry():
    s, A, B = lookup(te.var("n"), lambda i: i * i * i * i % 997)
    kernel, out = tx.build(s, [A, B]), np.full(100_000, -1, "float32")
    with refused("n = 100000", "stage B", "would not fit in 64 bits", "Take remainders earlier"):
        kernel(TABLE, out)
    assert (out == -1).all()
    kernel(TABLE, out[:50_000])
    assert out[:50_000].tolist() == [i**4 % 997 for i in range(50_000)]


def test_inlined_reshapes_of_symbolic_sizes_are_not_taken_to_overflow():
    a, b, c, d = sizes = [te.var(name) for name in "abcd"]
    tensors = [te.placeholder(sizes, name="A")]
    for shape in [(d, c, b, a), (b, a, d, c), (c, d, a, b), sizes]:
        tensors.append(tx.ops.reshape(tensors[-1], shape))
    s = schedule_of(tensors[-1])
    te.schedule.AutoInlineInjective(s)
    x = np.arange(8 * 64 * 56 * 56, dtype="float32").reshape(8, 64, 56, 56)
    np.testing.assert_array_equal(tx.build(s, [tensors[0], tensors[-1]]).apply(x), x)


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("is_clamped", [False, True])
def test_an_int64_offset_must_leave_room_for_the_sums_that_are_made_of_it(is_clamped, lanes):
    p = te.var("p", "int64")
    s, A, B = lookup(20, lambda i: te.max(te.min(i + p, 999), 0) if is_clamped else (i + p) % 1000)
    s[B].vectorize(s[B].split(B.op.axis[0], lanes)[1])
    kernel = tx.build(s, [A, p, B])
    for offset in (-7, 990, MOST - 2**50, LEAST + 2**50):
        at = [
            min(max(i + offset, 0), 999) if is_clamped else (i + offset) % 1000 for i in range(20)
        ]
        assert kernel.apply(TABLE, offset).tolist() == at
    for offset in (LEAST, MOST):
        with refused(f"p = {offset}", "would not fit in 64 bits"):
            kernel.apply(TABLE, offset)


@pytest.mark.parametrize("lanes", [1, 8])
@pytest.mark.parametrize("limit", [LEAST, -1, 11, MOST])
def test_an_int64_that_is_only_a_value_or_a_limit_may_be_anything(limit, lanes):
    A, p = te.placeholder(TABLE.shape, name="A"), te.var("p", "int64")
    B = te.compute((20,), lambda i: te.if_then_else(i <= p, p - i, p), name="B")
    D = te.compute((20,), lambda i: A[te.max(te.min(i, p), 0) * 2], name="D")
    s = te.create_schedule([B.op, D.op])
    for T in (B, D):
        s[T].vectorize(s[T].split(T.op.axis[0], lanes)[1])
    b, d = tx.build(s, [A, p, B, D]).apply(TABLE, limit)
    assert b.tolist() == [limit - i * (i <= limit) for i in range(20)]
    assert d.tolist() == [max(min(i, limit), 0) * 2 for i in range(20)]


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("factor, is_factored", [(None, False), (4, False), (4, True)])
def test_a_loaded_range_of_any_length_ends_at_its_first_bad_read(factor, is_factored, dtype):
    A, ends = te.placeholder((5,), name="A"), te.placeholder((2,), dtype, name="ends")
    k = te.reduce_axis((ends[0], ends[1]), name="k")
    B = te.compute((1,), lambda i: te.sum(A[k], axis=k), name="B")
    s = schedule_of(B)
    if factor:
        _, inner = s[B].split(k, factor)
    if is_factored:
        s.rfactor(B, inner)
    kernel = tx.build(s, [A, ends, B])
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for bad in ([2, most // 8], [0, most], [-1, most], [least, 5], [least, most]):
        with refused("outside the shape (5,) of A", kind=IndexError):
            kernel.apply(TABLE[:5], np.array(bad, dtype))
    for empty in ([5, least + 2], [most, -5], [most, least]):
        assert kernel.apply(TABLE[:5], np.array(empty, dtype)).tolist() == [0]
    assert kernel.apply(TABLE[:5], np.array([2, 5], dtype)).tolist() == [9]


def test_a_factored_range_whose_unsigned_ends_are_reversed_is_empty():
    A, ends = te.placeholder((5,), name="A"), te.placeholder((2,), "uint8", name="ends")
    k = te.reduce_axis((ends[0], ends[1]), name="k")
    B = te.compute((1,), lambda i: te.sum(A[k], axis=k), name="B")
    s = schedule_of(B)
    s.rfactor(B, s[B].split(k, 4)[1])
    kernel = tx.build(s, [A, ends, B])
    assert kernel.apply(TABLE[:5], np.array([4, 2], "uint8")).tolist() == [0]
    assert kernel.apply(TABLE[:5], np.array([2, 5], "uint8")).tolist() == [9]


def test_fused_and_factored_ranges_that_start_at_an_unsigned_scalar_may_be_empty():
    A, first = te.placeholder((9, 9), name="A"), te.var("first", "uint8")
    k, r = (te.reduce_axis((first, te.const(3, "uint8")), name=name) for name in "kr")
    B = te.compute((1,), lambda i: te.sum(A[k, r], axis=[k, r]), name="B")
    s = schedule_of(B)
    s.rfactor(B, s[B].split(s[B].fuse(k, r), 4)[1])
    kernel, ones = tx.build(s, [A, first, B]), np.ones((9, 9), "float32")
    assert [kernel.apply(ones, start).item() for start in (1, 3, 5)] == [4, 0, 0]
