"""Indices are exact, so a kernel whose 64 bits would not hold one is refused."""

import numpy as np
import pytest
from te_checks import refused, schedule_of

import tensorexpr as tx
from tensorexpr import te

TABLE = np.arange(1000, dtype="float32")
LEAST, MOST = -(2**63), 2**63 - 1


def lookup(extent, position):
    A = te.placeholder(TABLE.shape, name="A")
    B = te.compute((extent,), lambda i: A[position(i)], name="B")
    return schedule_of(B), A, B


@pytest.mark.parametrize(
    ("extent", "position"),
    [
        (16, lambda i: (i * 6364136223846793005 + 1442695040888963407) % 1000),
        (100_000, lambda i: i * i * 2654435761 % 1000),
        (100_000, lambda i: i * i * i * i % 997),
    ],
)
def test_an_index_that_overflows_is_refused(extent, position):
    s, A, B = lookup(extent, position)
    with refused("stage B", "does not fit in 64 bits", "Take remainders earlier"):
        tx.build(s, [A, B])


def test_earlier_remainders_make_it_fit():
    s, A, B = lookup(100_000, lambda i: i * i % 1000 * 2654435761 % 1000)
    expected = [i * i * 2654435761 % 1000 for i in range(100_000)]
    assert tx.build(s, [A, B]).apply(TABLE).tolist() == expected


def test_a_size_at_which_an_index_overflows_is_refused_on_entry():
    s, A, B = lookup(te.var("n"), lambda i: i * i * 2654435761 % 1000)
    kernel, out = tx.build(s, [A, B]), np.full(100_000, -1, "float32")
    with refused("n = 100000", "stage B", "does not fit in 64 bits"):
        kernel(TABLE, out)
    assert (out == -1).all()
    kernel(TABLE, out[:50_000])
    assert out[:50_000].tolist() == [i * i * 2654435761 % 1000 for i in range(50_000)]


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


def test_an_int64_that_is_only_a_value_or_a_limit_may_be_anything():
    p = te.var("p", "int64")
    B = te.compute((4,), lambda i: te.if_then_else(i < p, p - i, p), name="B")
    kernel = tx.build(schedule_of(B), [p, B])
    assert kernel.apply(MOST).tolist() == [MOST - i for i in range(4)]
    assert kernel.apply(LEAST).tolist() == [LEAST] * 4


@pytest.mark.parametrize("factor", [None, 4])
def test_a_loaded_range_of_any_length_ends_at_its_first_bad_read(factor):
    A, ends = te.placeholder((5,), name="A"), te.placeholder((2,), "int64", name="ends")
    k = te.reduce_axis((ends[0], ends[1]), name="k")
    B = te.compute((1,), lambda i: te.sum(A[k], axis=k), name="B")
    s = schedule_of(B)
    if factor:
        s[B].split(k, factor)
    kernel = tx.build(s, [A, ends, B])
    with refused("outside the shape (5,) of A", kind=IndexError):
        kernel.apply(TABLE[:5], np.array([2, 2**60]))
    assert kernel.apply(TABLE[:5], np.array([5, LEAST + 2])).tolist() == [0]
    assert kernel.apply(TABLE[:5], np.array([2, 5])).tolist() == [9]
