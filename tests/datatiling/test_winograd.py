"""Winograd's convolution gives the direct sum, to within its rounding."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.support.auto_cases import replayed
from tests.support.te_checks import refused

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, dtype="float32")


def direct(x, w):
    padded = np.pad(x.astype("float64"), [(0, 0), (0, 0), (1, 1), (1, 1)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (2, 3))
    with np.errstate(invalid="ignore"):
        return np.einsum("ncyxij,ocij->noyx", windows, w)


@pytest.fixture(scope="module", params=[(4, 512), (2, 2048)], ids=["large", "small"])
def layer(request):
    """With as many channels as each tile is used for."""
    tile, depth = request.param
    X, w = te.placeholder((1, depth, 17, 18), name="X"), normal(40, depth, 3, 3)
    Y = ops.conv2d(X, te.constant(w), padding=1)
    s = tx.auto_schedule(Y, "avx2")
    assert ".winograd(" in s.to_python() and f", {tile}, " in s.to_python()
    assert str(tx.lower(replayed(s), [X, Y])) == str(tx.lower(s, [X, Y]))
    return tx.build(s, [X, Y]), w


def test_a_huge_pixel_under_a_masked_tap_spoils_nothing():
    x, w = normal(1, 64, 28, 28), normal(64, 64, 3, 3)
    x[..., -1, -1], w[..., 2, :], w[..., 1, 1:] = 1e20, 0, 0
    X = te.placeholder(x.shape)
    Y, expected = ops.conv2d(X, te.constant(w), padding=1), direct(x, w)
    found = tx.build(tx.auto_schedule(Y), [X, Y]).apply(x)
    assert abs(found - expected).max() < 2e-5 * abs(expected).max()


@pytest.mark.parametrize("mean", [0, 3])
def test_its_error_is_within_the_promise(layer, mean):
    kernel, w = layer
    expected = direct(x := normal(1, w.shape[1], 17, 18) + mean, w)
    assert abs(kernel.apply(x) - expected).max() < 2e-5 * abs(expected).max()


@pytest.mark.parametrize("value", [np.inf, -np.inf, np.nan, 5e37])
def test_an_extreme_value_reaches_only_the_outputs_that_read_it(layer, value):
    kernel, w = layer
    x = normal(1, w.shape[1], 17, 18)
    x[0, 5, 7, 8] = x[0, 9, 16, 0] = value
    found, expected = kernel.apply(x), direct(x, w).astype("float32")
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(found[~finite], expected[~finite])
    assert abs(found[finite] - expected[finite]).max() < 2e-5 * abs(expected[finite]).max()


def test_under_strict_fp_the_sum_is_the_declared_one():
    X, W = te.placeholder((1, 16, 8, 8)), te.constant(normal(16, 16, 3, 3))
    Y, x = ops.conv2d(X, W, padding=1), normal(1, 16, 8, 8)
    assert ".winograd(" not in tx.auto_schedule(Y, strict_fp=True).to_python()
    s = te.create_schedule(Y.op)
    declared = tx.build(s, [X, Y], strict_fp=True).apply(x)
    s.winograd(Y)
    np.testing.assert_array_equal(tx.build(tx.lower(s, [X, Y]), strict_fp=True).apply(x), declared)


def test_by_hand_it_takes_any_sizes_and_a_filter_that_is_an_input():
    X, W = te.placeholder((te.var("n"), 3, te.var("h"), te.var("w"))), te.placeholder((5, 3, 3, 3))
    Y = ops.conv2d(X, W, padding=1)
    s = te.create_schedule(Y.op)
    s.winograd(Y, tile=2, panel=4)
    kernel, w = tx.build(s, [X, W, Y]), normal(5, 3, 3, 3)
    w[4, 0, 0, 0] = np.inf
    for x in normal(2, 3, 5, 6), normal(1, 3, 1, 1):
        np.testing.assert_allclose(kernel.apply(x, w), direct(x, w), atol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "window", "options", "cause"),
    [
        ("float32", 5, {}, "3 by 3"),
        ("float32", 3, {"strides": 2}, "stride of 1"),
        ("float32", 3, {"dilation": 2}, "3 by 3"),
        ("float32", 3, {"groups": 2}, "groups"),
        ("float64", 3, {}, "float32"),
    ],
)
def test_other_convolutions_are_refused(dtype, window, options, cause):
    X = te.placeholder((1, 2 * options.get("groups", 1), 9, 9), dtype)
    Y = ops.conv2d(X, te.placeholder((4, 2, window, window), dtype), **options)
    with refused("stage conv2d_nchw", cause, "drop the call"):
        te.create_schedule(Y.op).winograd(Y)
