"""What the tests of the language share: data, running against NumPy, and reading refusals."""

import re
from contextlib import contextmanager

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te


def numbers(shape, dtype="float32", low=-9, high=9, seed=0):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(seed).integers(low, high + 1, shape).astype(dtype)


def schedule_of(*outputs):
    return te.create_schedule([tensor.op for tensor in outputs])


def assert_computes(s, args, inputs, *expected, rtol=1e-6):
    """`args` are the inputs, then the outputs, which start out holding rubbish."""
    outputs = [np.full_like(want, 113) for want in expected]
    kernel = tx.build(s, args)
    kernel(*inputs, *outputs)
    for got, want in zip(outputs, expected, strict=True):
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, want, rtol=rtol)
        else:
            np.testing.assert_array_equal(got, want)
    return kernel


def chunks(total, size):
    return [range(total)[first : first + size] for first in range(0, total, size)]


def assert_work(report, iterations):
    """A stage computes what each iteration reads, once, in a buffer no larger than its box."""
    sets = [np.array(sorted(set(points))) for points in iterations]
    assert report.evaluations == sum(map(len, sets))
    assert report.allocation <= max(np.prod(np.ptp(each, axis=0) + 1) for each in sets if each.size)


@contextmanager
def refused(*phrases, kind=tx.Error):
    """The block raises an error of ours that says these things, in this order."""
    with pytest.raises(kind, match=".*".join(map(re.escape, phrases))) as caught:
        yield
    assert isinstance(caught.value, tx.Error)


def loops(s, args):
    """The names of the lowered loops, in the order in which they are printed."""
    return re.findall(r"for (\S+) in", str(tx.lower(s, args)))


def names(axes):
    return [axis.var.name for axis in axes]


def two_stages(*shape):
    """C = 2 * A + 1, by way of B."""
    A = te.placeholder(shape, name="A")
    B = te.compute(shape, lambda *i: A(*i) * 2, name="B")
    C = te.compute(shape, lambda *i: B(*i) + 1, name="C")
    return A, B, C, schedule_of(C)


def row_sums(rows, columns, dtype="float32"):
    A = te.placeholder((rows, columns), dtype, name="A")
    k = te.reduce_axis((0, columns), name="k")
    B = te.compute((rows,), lambda i: te.sum(A[i, k], axis=k), name="B")
    return A, B, k, schedule_of(B)


def product(m, n, depth):
    A, B = te.placeholder((m, depth), name="A"), te.placeholder((depth, n), name="B")
    k = te.reduce_axis((0, depth), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    return A, B, C, schedule_of(C)
