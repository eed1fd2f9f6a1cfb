"""Running sums, sums at computed indices, and resizing, beside NumPy and torch."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.ops.test_ops import both_kinds_of_shape, check, random
from tests.support.te_checks import refused

RNG = np.random.default_rng(0)


@both_kinds_of_shape
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_cumsum(symbolic, dtype):
    a = random(3, 5, 7, dtype=dtype)
    want = [*(a.cumsum(axis) for axis in (None, 0, -1)), a.cumsum(1) - a]

    def define(A):
        return [*(ops.cumsum(A, axis) for axis in (None, 0, -1)), ops.cumsum(A, 1, exclusive=True)]

    check(define, want, a, symbolic=symbolic)


def test_a_long_running_sum_does_not_stall():
    a, A = np.full(1 << 20, 0.1, "float32"), te.placeholder((1 << 20,))
    sums = ops.cumsum(A)
    found = tx.build(tx.auto_schedule(sums), [A, sums]).apply(a)
    np.testing.assert_allclose(found, a.cumsum(dtype="float64"), 1e-6)


@both_kinds_of_shape
def test_bincount(symbolic):
    x, w = RNG.integers(0, 9, (6, 11)).astype("int32"), random(6, 11)
    want = [np.bincount(x.ravel(), minlength=12), np.float32(np.bincount(x.ravel(), w.ravel(), 12))]
    check(lambda X, W: [ops.bincount(X, 12), ops.bincount(X, 12, W)], want, x, w, symbolic=symbolic)


@pytest.mark.parametrize("stray", [-1, 4])
def test_a_value_without_a_bin_is_an_error(stray):
    X = te.placeholder((3,), "int32", "X")
    counts = ops.bincount(X, 4)
    with refused("X_bincount"):
        tx.build(tx.auto_schedule(counts), [X, counts]).apply(np.int32([0, stray, 1]))


@both_kinds_of_shape
@pytest.mark.parametrize("axis", [0, 1])
def test_scatter_add(symbolic, axis):
    torch = pytest.importorskip("torch")
    data, updates, indices = random(5, 7), random(4, 6), RNG.integers(0, 5, (3, 6))
    want = torch.from_numpy(data).scatter_add(axis, *map(torch.from_numpy, (indices, updates)))
    check(lambda *t: ops.scatter_add(*t, axis), want, data, indices, updates, symbolic=symbolic)
    rows, want = np.int32([1, -1, 1]), data.copy()
    slices = random(3, 7) if axis == 0 else random(5, 3)
    np.add.at(want, rows if axis == 0 else (slice(None), rows), slices)
    check(lambda *t: ops.scatter_add(*t, axis), want, data, rows, slices, symbolic=symbolic)


@both_kinds_of_shape
@pytest.mark.parametrize(
    ("method", "corners"),
    [("nearest", None), *((m, c) for m in ("bilinear", "bicubic") for c in (False, True))],
)
def test_resize(symbolic, method, corners):
    torch = pytest.importorskip("torch")
    a, sizes = random(1, 2, 6, 9), [(12, 18), (4, 13), (1, 3)]
    image, interpolate = torch.from_numpy(a), torch.nn.functional.interpolate
    want = [interpolate(image, size, mode=method, align_corners=corners) for size in sizes]

    def define(A):
        return [ops.resize(A, size, method, bool(corners)) for size in sizes]

    check(define, want, a, symbolic=symbolic)


def test_resized_bytes_are_rounded_and_saturate():
    a = np.uint8([0, 0, 255, 255])
    check(lambda A: ops.resize(A, 8, "cubic"), np.uint8([0, 0, 0, 58, 197, 255, 255, 255]), a)
