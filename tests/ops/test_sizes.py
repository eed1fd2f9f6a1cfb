"""Extents that must agree are tested on entry, and counts and positions do not wrap."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.ir.errors import ArgumentError
from tests.support.te_checks import numbers, refused

n, m, k = te.var("n"), te.var("m"), te.var("k")


def ones(shapes, values):
    sizes = dict(zip((n, m, k), values, strict=False))
    return [np.ones([sizes.get(each, each) for each in shape], "float32") for shape in shapes]


def conv(x, w):
    return ops.conv2d(x, w, groups=2)


# An operator, its inputs' shapes, the sizes (n, m, k) that do, some that do not, and the refusal.
CASES = {
    "add": (ops.add, [[n], [m]], (3, 3), [(3, 5), (5, 3), (1, 3), (0, 2)], "cannot be broadcast"),
    "+": (lambda a, b: a + b, [[2, 4], [n]], (4,), [(3,), (5,)], "cannot be broadcast"),
    "rows of 4": (lambda a: ops.reshape(a, (-1, 4)), [[n]], (8,), [(10,), (3,)], "elements"),
    "2 by 4": (lambda a: ops.reshape(a, (2, 4)), [[n, m]], (4, 2), [(5, 2), (0, 8)], "elements"),
    "like": (
        lambda a, b: ops.reshape(a, b.shape),
        [[n, m], [k]],
        (2, 3, 6),
        [(2, 3, 5)],
        "elements",
    ),
    "broadcast_to": (lambda a: ops.broadcast_to(a, (2, 3)), [[n]], (3,), [(4,)], "broadcast"),
    "squeeze": (lambda a: ops.squeeze(a, 0), [[n, 2]], (1,), [(0,), (2,)], "extent 1"),
    "concatenate": (lambda *t: ops.concatenate(t), [[1, n], [2, m]], (2, 2), [(2, 3)], "extents"),
    "matmul": (ops.matmul, [[2, n], [m]], (4, 4), [(3, 4), (5, 4)], "extents"),
    "empty matmul": (ops.matmul, [[k, n], [m]], (4, 4, 0), [(3, 4, 0)], "extents"),
    "batch": (ops.matmul, [[n, 2, 2], [m, 2, 2]], (2, 2), [(2, 3)], "extents"),
    "bias": (ops.dense, [[2, 2], [n, 2], [m]], (3, 3), [(3, 4)], "bias"),
    "diagonal": (lambda a: ops.einsum("ii", a), [[n, m]], (2, 2), [(2, 3)], "extents"),
    "groups": (conv, [[1, n, 1, 1], [k, m, 1, 1]], (4, 2, 2), [(3, 2, 2), (4, 2, 3)], "groups"),
    "window": (lambda a: ops.max_pool2d(a, 2), [[1, 1, n, 2]], (2,), [(1,)], "does not fit"),
    "gamma": (ops.layer_norm, [[2, n], [m]], (0, 0), [(3, 4), (0, 1)], "gamma"),
    "max": (lambda a: ops.max(a, 1), [[n, m]], (0, 1), [(2, 0), (0, 0)], "no elements"),
    "argmin": (ops.argmin, [[n, m]], (1, 2), [(2, 0), (0, 2)], "no elements"),
}


@pytest.mark.parametrize("name", CASES)
def test_sizes_that_do_not_fit_are_refused_on_entry(name):
    function, shapes, good, bad, phrase = CASES[name]
    inputs = [te.placeholder(shape) for shape in shapes]
    out = function(*inputs)
    kernel = tx.build(te.create_schedule(out.op), [*inputs, out])
    arrays = ones(shapes, good)
    fixed = [te.placeholder(array.shape) for array in arrays]
    (expected,) = tx.evaluate(function(*fixed), dict(zip(fixed, arrays, strict=True)))
    np.testing.assert_array_equal(kernel.apply(*arrays), expected, strict=True)
    for arrays in (ones(shapes, sizes) for sizes in bad):
        with refused("with ", " = ", phrase, kind=ArgumentError):
            kernel.apply(*arrays)
        with refused(phrase, kind=ArgumentError):
            tx.evaluate(out, dict(zip(inputs, arrays, strict=True)))


def test_extents_that_differ_at_all_sizes_are_refused_at_once():
    with refused("cannot be broadcast"):
        te.placeholder((n,)) + te.placeholder((n + 1,))


@pytest.mark.parametrize("way", ["auto", "data_tile"])
def test_the_tests_outlive_rewrites_of_their_stages(way):
    a, b = te.placeholder((20, n)), te.placeholder((m, 24))
    out = ops.relu(ops.matmul(a + te.placeholder((k,)), b))
    plan = tx.data_tile(out, tile=(4, 8, 1))
    kernel = tx.build(tx.auto_schedule(out) if way == "auto" else plan.schedule, plan.args)
    x, shift, w = numbers((20, 5)), numbers(5), numbers((5, 24))
    np.testing.assert_array_equal(kernel.apply(x, shift, w), np.maximum((x + shift) @ w, 0))
    with refused("cannot be broadcast"):
        kernel.apply(x, numbers(6), w)
    with refused("extents n and m"):
        kernel.apply(x, shift, numbers((6, 24)))


def test_the_extent_of_a_prepacked_operand_becomes_an_argument():
    a, b = te.placeholder((20, n)), te.placeholder((m, 24))
    plan = tx.data_tile(ops.matmul(a, b), prepacked=[b], tile=(4, 8, 1))
    assert any(arg is m for arg in plan.args)
    tx.build(plan.schedule, plan.args)


def test_counts_and_positions_reach_past_int32():
    x = np.zeros((2**15 + 1, 2**16), "uint8")  # pages that are never written take no memory
    x[-1, -2] = 7
    X = te.placeholder((n, m), "uint8")
    flat = ops.reshape(X, -1)
    tail = te.compute((2,), lambda i: flat[n * m - 2 + i])
    s = te.create_schedule(tail.op)
    s[flat].compute_inline()
    assert tx.build(s, [X, tail]).apply(x).tolist() == [7, 0]

    short = ops.reshape(X, (2**16,))  # the count modulo 2**31
    with refused("elements"):
        tx.build(te.create_schedule(short.op), [X, short]).apply(x)
    assert ops.argmax(X).op.input_tensors[0].dtype == "int64"


def test_the_free_extent_of_a_reshape_has_no_needless_division():
    def free(old, *new):
        return str(ops.reshape(te.placeholder(old), (*new, -1)).shape[-1])

    assert free((n, m, 6), n * m) == "6"
    assert free((n, m, 6), n * 2) == "m * 3"
    assert free((n * m + n + m + 1, 4), n + 1, m + 1) == "4"
    assert free((n, 3), 2) == "n * 3 // 2"
    assert free((n + 1,), n + 2) == "(n + 1) // (n + 2)"


def test_windows_that_keep_an_extent_keep_its_variable():
    image, filter = te.placeholder((1, 2, n, m)), te.placeholder((2, 2, 3, 3))
    for layer in ops.conv2d, ops.conv_transpose2d:
        assert layer(image, filter, padding=1).shape[2] is n
