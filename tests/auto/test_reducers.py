"""auto_schedule reorders the terms of a reducer only where that is proven to change nothing."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.support.auto_cases import random_schedule

pick = te.if_then_else


def reduced(combine, start, dtypes="int32", shape=(8, 4096), **options):
    """Of a tuple, each value but the last is a position."""
    several = not isinstance(dtypes, str)
    *positions, dtype = dtypes if several else [dtypes]
    X, k = te.placeholder(shape, dtype, "X"), te.reduce_axis((0, shape[1]), "k")

    def body(i):
        terms = (*(k.var.astype(each) for each in positions), X[i, k])
        return te.comm_reducer(combine, start)(terms if several else terms[0], k, **options)

    results = te.compute(shape[:1], body)
    return [X, *(results if several else [results])]


def whole(wins):
    return lambda old, new: [pick(wins(old, new), b, a) for a, b in zip(old, new, strict=True)]


def zero(*dtypes):
    return [te.const(0, each) for each in dtypes]


def earlier_or_greater(a, b):
    return (b[1] > a[1]) | ((b[1] == a[1]) & (b[0] < a[0]))


PAIR = "int32", "int32"
PROVEN = {
    "sum": (lambda a, b: b + a, zero),
    "xor": (lambda a, b: a ^ b, zero),
    "max from 0": (te.max, zero),
    "max by select": (lambda a, b: pick(a < b, b, a), zero),
    "max that keeps NaN": (lambda a, b: pick((a > b) | te.isnan(a), a, b), zero, "float32"),
    "independent values": (lambda a, b: (a[0] + b[0], pick(a[1] < b[1], b[1], a[1])), zero, PAIR),
    "lexicographic": (whole(earlier_or_greater), zero, PAIR),
    "lexicographic by max": (
        lambda a, b: (pick(earlier_or_greater(a, b), b[0], a[0]), te.max(a[1], b[1])),
        zero,
        PAIR,
    ),
}
UNPROVEN = {
    "first of largest magnitude": (lambda a, b: pick(te.abs(b) > te.abs(a), b, a), zero),
    "commutes below 3": (lambda a, b: pick(b == 3, b, a + b), zero),
    "commutes but does not associate": (lambda a, b: te.min(te.max(a + b, -5), 5), zero),
    "sum from 1": (lambda a, b: a + b, lambda dtype: te.const(1, dtype)),
    "last": (lambda a, b: b, zero),
    "max that drops NaN": (lambda a, b: pick(b > a, b, a), zero, "float32"),
    "first of equals": (whole(lambda a, b: b[1] > a[1]), zero, PAIR),
    "lexicographic but for NaN": (whole(earlier_or_greater), zero, ("int32", "float32")),
    "position against value": (whole(lambda a, b: b[0] > a[1]), zero, PAIR),
    "selects without associating": (
        lambda a, b: (
            te.max(a[0], b[0]),
            pick(a[0] == b[0], te.min(a[1], b[1]), te.max(a[1], b[1])),
        ),
        zero,
        PAIR,
    ),
}


def is_reordered(args):
    return "rfactor" in tx.auto_schedule(args[1:]).to_python()


@pytest.mark.parametrize("name", PROVEN | UNPROVEN)
def test_only_a_proven_reducer_is_factored(name):
    assert is_reordered(reduced(*(PROVEN | UNPROVEN)[name])) == (name in PROVEN)


def test_an_identity_that_init_replaces_must_be_neutral():
    assert not is_reordered(reduced(te.max, zero, init=-9))
    assert is_reordered(reduced(te.max, te.min_value, init=-9))


@pytest.mark.parametrize("dtype", ["float32", "float16", "uint8", "int64", "bool"])
@pytest.mark.parametrize("position", [ops.argmax, ops.argmin])
@pytest.mark.parametrize("last", [False, True])
def test_the_position_of_an_extreme_is_sought_in_vectors(dtype, position, last):
    X = te.placeholder((8, 4096), dtype, "X")
    assert is_reordered([X, position(X, 1, select_last_index=last)])


@pytest.mark.parametrize(
    "name", ["first of largest magnitude", "sum from 1", "max from 0", "lexicographic by max"]
)
def test_the_result_is_that_of_the_declared_order(name):
    args = reduced(*(PROVEN | UNPROVEN)[name], shape=(5, 1101))
    x = np.random.default_rng(0).integers(-3, 4, (5, 1101)).astype("int32")
    expected = {
        "first of largest magnitude": x[range(5), np.abs(x).argmax(1)],
        "sum from 1": x.sum(1) + 1,
        "max from 0": x.max(1),
        "lexicographic by max": (x.argmax(1), x.max(1)),
    }[name]
    for s in tx.auto_schedule(args[1:]), random_schedule(args, seed=3):
        np.testing.assert_array_equal(tx.build(s, args).apply(x), expected)
