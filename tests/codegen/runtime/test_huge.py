"""Kernels over more than 2**31 elements. They take 7 GB, so set TENSOREXPR_HUGE=1 to run them."""

import os

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te

pytestmark = pytest.mark.skipif(
    not os.environ.get("TENSOREXPR_HUGE"), reason="needs 7 GB of memory: set TENSOREXPR_HUGE=1"
)

ROWS, COLUMNS = 46_349, 46_351
assert ROWS * COLUMNS > 2**31


@pytest.fixture(scope="module")
def data():
    """Its period is a prime, so a position that wraps at 2**31 or 2**32 finds another value."""
    return np.resize(np.tile(np.arange(251, dtype="uint8"), 4096), (ROWS, COLUMNS))


@pytest.mark.parametrize("shape", [(ROWS, COLUMNS), (te.var("n"), te.var("m"))], ids=str)
def test_a_fused_loop_and_a_heap_buffer_reach_past_two_billion_elements(data, shape):
    A = te.placeholder(shape, "uint8", name="A")
    B = te.compute(shape, lambda i, j: A[i, j] + te.const(3, "uint8"), name="B")
    C = te.compute(shape, lambda i, j: B[shape[0] - 1 - i, j], name="C")
    s = te.create_schedule(C.op)
    outer, inner = s[B].split(s[B].fuse(*B.op.axis), 64)
    s[B].parallel(outer)
    s[B].vectorize(inner)
    found = tx.build(s, [A, C]).apply(data)
    for row, source in zip(found, data[::-1], strict=True):
        assert np.array_equal(row, source + 3)


def test_one_axis_may_be_longer_than_two_billion(data):
    flat = data.reshape(-1)
    A = te.placeholder(flat.shape, "uint8", name="A")
    k = te.reduce_axis((0, flat.size), name="k")
    last = te.compute((), lambda: te.max(k.var, axis=k, where=A[k] == 7), name="last")
    found = tx.build(te.create_schedule(last.op), [A, last]).apply(flat)
    assert found == (flat.size - 8) // 251 * 251 + 7 > 2**31
