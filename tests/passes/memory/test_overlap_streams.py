"""The busiest of the loops that take turns prefetches what the others are about to need."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.arith.polynomial import evaluate_index
from tensorexpr.ir.stmt import For, Prefetch, walk

COLUMNS, LINE = 1024, 16


def rows_in_turns(rows=512, work=lambda x: te.exp(x)):
    X = te.placeholder((rows, COLUMNS), name="X")
    P = te.compute(X.shape, lambda i, j: work(X[i, j]), name="P")
    Y = te.compute(X.shape, lambda i, j: P[i, j] + 1, name="Y")
    s = te.create_schedule(Y.op)
    s[P].compute_at(s[Y], Y.op.axis[0])
    for stage in (P, Y):
        s[stage].vectorize(s[stage].split(stage.op.axis[1], LINE)[1])
    return s, [X, Y]


def hinted_lines(s, args, row=3):
    """By buffer, the lines that are asked for in the iteration `row`."""
    body = tx.lower(s, args).trace("avx2")["thin_prefetches"].body
    outer, *inner = (each for each in walk(body) if isinstance(each, For))
    lines = {}
    for loop in inner:
        for hint in (each for each in walk(loop) if isinstance(each, Prefetch)):
            for step in range(loop.start.value, loop.stop.value):
                at = evaluate_index(hint.indices[0], {outer.var: row, loop.var: step})
                lines.setdefault(hint.buffer.name, []).append(at // LINE)
    return lines


def lines_of(row):
    return list(range(row * COLUMNS // LINE, (row + 1) * COLUMNS // LINE))


@pytest.mark.parametrize("rows", [512, te.var("rows")], ids=["fixed", "symbolic"])
def test_this_row_of_the_output_and_the_next_of_the_input_are_asked_for_once(rows):
    s, args = rows_in_turns(rows)
    assert hinted_lines(s, args) == {"X": lines_of(4), "Y": lines_of(3)}
    x = np.random.default_rng(0).random((512, COLUMNS), "float32")
    np.testing.assert_allclose(tx.build(s, args).apply(x), np.exp(x) + 1, rtol=1e-6)


def test_a_buffer_that_fits_the_cache_is_not_asked_for():
    assert hinted_lines(*rows_in_turns(rows=16)) == {}


def test_a_loop_with_little_arithmetic_asks_for_nothing():
    assert hinted_lines(*rows_in_turns(work=lambda x: x * 2)) == {}


def test_the_schedule_has_the_last_word():
    s, (X, Y) = rows_in_turns()
    s[Y].prefetch(X, Y.op.axis[0], 5)
    assert hinted_lines(s, [X, Y]) == {"X": lines_of(8), "Y": lines_of(3)}
    s[Y].stream_stores()
    assert hinted_lines(s, [X, Y]) == {"X": lines_of(8)}
