"""Random stages over a short last axis, whose loads the C compiler vectorizes as groups.

Without `scalar_loops`, gcc 12 gets one program in twelve wrong, among them three that always run.
With --exhaustive, each dtype takes fifty.
"""

import random

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te

DTYPES = ("float32", "float64", "int32", "int64", "int16", "uint8")
STAGES = 14


def random_place(draw, channels):
    """Which channel is read for channel c."""
    turn = draw.randrange(channels)
    return draw.choice([
        lambda c: c,
        lambda c: turn,
        lambda c: channels - 1 - c,
        lambda c: (c + turn) % channels,
        lambda c: (c ^ 1) % channels,
        lambda c: c // 2,
        lambda c: te.min(c + 1, channels - 1),
        lambda c: te.max(c - 1, 0),
    ])  # fmt: skip


def random_term(draw, X, Y, channels):
    f, g, h = (random_place(draw, channels) for _ in range(3))
    row = draw.choice([lambda i: i, lambda i: i, lambda i: X.shape[0] - 1 - i])
    return draw.choice([
        lambda i, c: X[row(i), f(c)],
        lambda i, c: X[row(i), f(c)] * Y[i, g(c)],
        lambda i, c: X[i, f(c)] + X[row(i), g(c)],
        lambda i, c: te.max(X[i, f(c)], Y[row(i), g(c)]),
        lambda i, c: te.if_then_else(Y[i, h(c)] > 4, X[row(i), f(c)], Y[i, g(c)]),
        lambda i, c: te.abs(X[i, f(c)] - Y[i, g(c)]),
        lambda i, c: X[i, f(c)].astype("float32") * Y[i, g(c)],
    ])  # fmt: skip


def random_stage(draw, X, Y, channels):
    """An element for each term, or a reduction over rows, channels or both."""
    rows, term = X.shape[0], random_term(draw, X, Y, channels)
    k, c = te.reduce_axis((0, rows)), te.reduce_axis((0, channels))
    reduce = draw.choice([te.sum, te.sum, te.max])
    shape, body = draw.choice([
        ((rows, channels), term),
        ((rows,), lambda i: reduce(term(i, c), c)),
        ((channels,), lambda d: reduce(term(k, d), k)),
        ((1,), lambda _: reduce(term(k, c), [k, c])),
    ])  # fmt: skip
    return te.compute(shape, body)


def check(seed, dtype):
    draw = random.Random(f"{dtype} {seed}")
    channels, rows = draw.choice([2, 3, 4, 5, 6, 8]), draw.choice([7, 16, 33, 100])
    width = draw.choice([channels, channels, channels + 1, 2 * channels])
    shape = draw.choice([rows, rows, te.var("n")]), width
    X, Y = (te.placeholder(shape, dtype, name=name) for name in "XY")
    outputs = [random_stage(draw, X, Y, channels) for _ in range(STAGES)]
    s = te.create_schedule([each.op for each in outputs])
    for stage in (s[each] for each in outputs):
        if draw.random() < 0.3:
            stage.reorder(*stage.leaf_iter_vars[::-1])
        last = stage.leaf_iter_vars[-1]
        if draw.random() < 0.3 and last.dom.extent is not X.shape[0]:
            stage.unroll(last)
    # Small whole numbers, so that no sum rounds.
    x, y = np.random.default_rng(seed).integers(0, 9, (2, rows, width)).astype(dtype)
    results = tx.build(s, [X, Y, *outputs]).apply(x, y)
    expected = tx.evaluate(outputs, {X: x, Y: y})
    for output, result, right in zip(outputs, results, expected, strict=True):
        np.testing.assert_array_equal(result, right, f"seed {seed}: {output.op.body}")


@pytest.mark.parametrize("dtype", DTYPES)
def test_stages_over_a_short_last_axis(dtype, exhaustive):
    for seed in range(50) if exhaustive else (6, 8):
        check(seed, dtype)
