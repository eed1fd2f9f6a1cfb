"""Gathers, scatters, pieces, patterns and sorting, beside NumPy and torch."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.ops.test_ops import both_kinds_of_shape, check, check_pairs, random
from tests.support.operator_cases import hard_values
from tests.support.te_checks import refused

RNG = np.random.default_rng(0)


def evaluated(function, *arrays):
    """What a function of tensors gives by `tx.evaluate`, which needs no compiler."""
    inputs = {te.placeholder(a.shape, a.dtype): a for a in arrays}
    return tx.evaluate(function(*inputs), inputs)


@both_kinds_of_shape
def test_pieces_and_patterns(symbolic):
    pairs = [
        (lambda A: ops.split(A, 3, 1)[1], lambda a: np.split(a, 3, 1)[1]),
        (lambda A: ops.split(A, [1, -2], -1)[1], lambda a: a[:, 1:-2]),
        (lambda A: ops.split(A, sizes=[1, A.shape[0] - 1])[1], lambda a: a[1:]),
        (lambda A: ops.stack([A, -A], -1), lambda a: np.stack([a, -a], -1)),
        (lambda A: ops.tile(A, (2, 1, 3)), lambda a: np.tile(a, (2, 1, 3))),
        (lambda A: ops.strided_slice(A, [-2], [0], [-2], [1]), lambda a: a[:, -2:0:-2]),
        (lambda A: ops.tril(A, -1), lambda a: np.tril(a, -1)),
        (lambda A: ops.triu(A, 2), lambda a: np.triu(a, 2)),
        (lambda A: ops.eye(*A.shape, 1), lambda a: np.eye(*a.shape, 1, "float32")),
        (lambda A: ops.arange(A.shape[1], -3, -2), lambda a: np.arange(6, -3, -2)),
        (lambda A: ops.arange(0.5, 2, 0.4), lambda a: np.arange(0.5, 2, 0.4, "float32")),
    ]
    check_pairs(pairs, random(5, 6), symbolic=symbolic)


def test_blocks_of_pixels():
    torch = pytest.importorskip("torch")
    a = random(2, 8, 3, 5)
    (shuffled,) = evaluated(lambda A: ops.depth_to_space(A, 2, "CRD"), a)
    np.testing.assert_array_equal(shuffled, torch.pixel_shuffle(torch.from_numpy(a), 2))
    for mode in ("DCR", "CRD"):
        (back,) = evaluated(
            lambda A, m=mode: ops.space_to_depth(ops.depth_to_space(A, 2, m), 2, m), a
        )
        np.testing.assert_array_equal(back, a)


@both_kinds_of_shape
def test_gathers(symbolic):
    a, i = random(4, 5, 6), RNG.integers(-4, 4, (4, 1, 2))
    lengths = np.int32([0, 2, 5, 3])
    flipped = [np.concatenate([row[:n][::-1], row[n:]]) for row, n in zip(a, lengths, strict=True)]
    want = [
        np.take_along_axis(a, i, 2),
        np.take_along_axis(a[:, :, :2], i, 1),
        a[i[:, :, 0], i[:, :, 1]],
        a[np.arange(4)[:, None], i[:, :, 0], i[:, :, 1]],
        np.stack(flipped),
        np.eye(5, dtype="int64")[i],
    ]

    def define(A, I, L):  # noqa: E741
        tuples = ops.reshape(I, (-1, 1, 2))
        return [
            ops.take_along_axis(A, I, 2),
            ops.take_along_axis(A, I, 1, broadcast=False),
            ops.gather_nd(A, tuples),
            ops.gather_nd(A, tuples, batch_dims=1),
            ops.reverse_sequence(A, L),
            ops.one_hot(I, A.shape[1]),
        ]

    check(define, want, a, i, lengths, symbolic=symbolic)


def test_scatters():
    torch = pytest.importorskip("torch")
    arrays = random(5, 7), RNG.integers(0, 5, (4, 6)), random(4, 6)
    data, indices, updates = map(torch.from_numpy, arrays)
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin", "mean": "mean"}
    want = [data.scatter_reduce(0, indices, updates, how) for how in names.values()]
    check(lambda *t: [ops.scatter(*t, 0, how) for how in names], want, *arrays)


def test_scatters_of_tuples_keep_the_last_write_and_a_mean_does_not_wrap():
    data, rows, updates = random(5, 7), np.int64([[1], [-1], [1]]), random(3, 7)
    want = data.copy()
    want[[4, 1]] = updates[1:]
    check(ops.scatter_nd, want, data, rows, updates)
    large = (
        np.int64([2**63 - 1, -7]),
        np.int64([[0], [1], [0]]),
        np.int64([2**63 - 3, 2, 2**63 - 1]),
    )
    check(lambda *t: ops.scatter_nd(*t, "mean"), np.int64([2**63 - 2, -3]), *large)


def test_a_cache_is_updated_in_place():
    n = te.var("n")
    cache, new = te.placeholder((2, 1000, 4), name="cache"), te.placeholder((2, n, 4))
    starts = te.placeholder((2,), "int64")
    updated = ops.update_slice(cache, new, starts, axis=1)
    kernel = tx.build(tx.auto_schedule(updated), [cache, new, starts, updated])
    assert len(kernel.signature.in_place) == 1
    array, rows = random(2, 1000, 4), random(2, 3, 4)
    want = array.copy()
    want[0, 5:8], want[1, 997:] = rows
    kernel(array, rows, np.int64([5, 997]), array)
    np.testing.assert_array_equal(array, want)
    with refused("T_update_slice", kind=IndexError):
        kernel(array, rows, np.int64([5, 998]), array)
    (ring,) = evaluated(lambda A, B: ops.update_slice(A, B, 3, wrap=True), np.zeros(4), np.ones(2))
    assert ring.tolist() == [1, 0, 0, 1]


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint64", "bool"])
def test_sorting_is_stable_and_nan_is_greatest(dtype):
    a = RNG.choice(hard_values(dtype), (5, 40))
    ranks = np.unique(a, return_inverse=True)[1].reshape(a.shape)
    values, rising, falling = evaluated(
        lambda A: [ops.sort(A, 0), ops.argsort(A, 0), ops.argsort(A, 0, descending=True)], a
    )
    np.testing.assert_array_equal(values, np.sort(a, 0))
    np.testing.assert_array_equal(rising, np.argsort(a, 0, stable=True))
    np.testing.assert_array_equal(falling, np.argsort(-ranks, 0, stable=True))


@both_kinds_of_shape
def test_long_rows_are_sorted_and_their_best_found(symbolic):
    X = te.placeholder((2, te.var("n") if symbolic else 50_001))
    outputs = [ops.argsort(X), *ops.topk(X, 7)]
    kernel = tx.build(tx.auto_schedule(outputs), [X, *outputs])
    for length in (7, 33, 1024, 50_001) if symbolic else (50_001,):
        x = np.stack([RNG.integers(0, length // 3, length), np.full(length, -np.inf)], dtype="f")
        x[0, -1] = length
        order, best, places = kernel.apply(x)
        np.testing.assert_array_equal(order, np.argsort(x, stable=True))
        np.testing.assert_array_equal(places, np.argsort(-x, stable=True)[:, :7])
        np.testing.assert_array_equal(best, -np.sort(-x)[:, :7])
    if symbolic:
        with refused("fewer than 7 elements"):
            kernel.apply(np.ones((2, 6), "float32"))


def test_an_array_beside_a_tensor_is_a_constant():
    a, w, i = random(3, 4), random(4, 3), np.int64([2, 0])
    pairs = [
        (lambda A: w.T - A, lambda a: w.T - a),
        (lambda A: A @ w, lambda a: a @ w),
        (lambda A: w @ A, lambda a: w @ a),
        (lambda A: ops.maximum(w[:, 0], A), lambda a: np.maximum(w[:, 0], a)),
        (lambda A: ops.where(w.T > 0, A, 0), lambda a: np.where(w.T > 0, a, 0)),
        (lambda A: ops.take(A, i, axis=1), lambda a: a[:, i]),
        (lambda A: ops.concatenate([A, w.T]), lambda a: np.concatenate([a, w.T])),
        (lambda A: ops.einsum("ij,jk", A, w), lambda a: a @ w),
    ]
    check_pairs(pairs, a)
    with refused("take needs a tensor"):
        ops.take(a, i)


A, I = te.placeholder((4, 6), name="A"), te.placeholder((5, 3), "int32", "I")  # noqa: E741


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: ops.split(A, 4, 1), "do not make up axis 1"),
        (lambda: ops.split(A), "Give one of them"),
        (lambda: ops.stack([A, I]), "Make them equal"),
        (lambda: ops.arange(0, 5, 0), "other than 0"),
        (lambda: ops.arange(0, np.inf), "finite"),
        (lambda: ops.tril(A, 0.5), "Use an integer"),
        (lambda: ops.one_hot(A, 3), "integer type"),
        (lambda: ops.take_along_axis(A, I, 1), "Make them equal"),
        (lambda: ops.take_along_axis(A, I, 1, broadcast=False), "exceed"),
        (lambda: ops.gather_nd(A, I), "at most 2"),
        (lambda: ops.scatter(A, I[:2], A, 0, "median"), "no reduction 'median'"),
        (lambda: ops.scatter_nd(A, I[:, :1], A), "do not suit"),
        (lambda: ops.update_slice(A[:2], A, 0), "is longer than"),
        (lambda: ops.update_slice(A, A, I[0]), "Use an integer"),
        (lambda: ops.take(A, I, mode="clip"), "It takes a, indices, axis"),
        (lambda: ops.topk(A, 7), "fewer than 7"),
        (lambda: ops.bitwise_and(A, 1), "needs integers"),
        (lambda: ops.det(A), "square"),
        (lambda: ops.dft(A), "no signal"),
        (lambda: ops.encode_float(A, "float8"), "no format"),
    ],
)
def test_bad_arguments_are_refused(call, phrase):
    with refused(phrase):
        call()
