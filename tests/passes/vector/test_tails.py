"""Masked vectors at the ends of arrays."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks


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
