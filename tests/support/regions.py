"""Small producers, and the check of what one computes against its report."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tests.support.counted import counted, run, whole_numbers, with_count


def doubled(shape):
    A = te.placeholder(shape, name="A")
    return A, te.compute(shape, lambda *i: counted(A[i] * 2), name="P")


def check(s, inputs, B, count, evaluations, sizes=None, arrays=None):
    """The report of P, once the kernel's result and its count have been checked."""
    arrays = arrays or [whole_numbers([int(e) for e in tensor.shape]) for tensor in inputs]
    report = tx.analyze(s, [*inputs, B, count], sizes)["P"]
    result, seen = run(s, inputs, B, count, *arrays)
    assert (report.evaluations, seen) == (evaluations, evaluations)
    np.testing.assert_array_equal(result, reference(B, inputs, arrays))
    return report


def reference(B, inputs, arrays):
    s, count = with_count(B)
    return run(s, inputs, B, count, *arrays)[0]


def plus_one(length):
    A = te.placeholder((length,), name="A")
    return A, te.compute((length,), lambda i: A[i] + 1, name="P")
