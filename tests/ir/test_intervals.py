"""Interval arithmetic, against every value that an expression takes."""

import itertools
import random

import pytest

from tensorexpr.ir.arith.intervals import Intervals, SymbolicIntervals
from tensorexpr.ir.arith.polynomial import normalize
from tensorexpr.ir.exact import exact_constant
from tensorexpr.ir.expr import Binary, Select, Var, cast, index

x, y, n = Var("x"), Var("y"), Var("n")


def random_index(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([x, y, n, index(rng.randint(-4, 6))])
    a, b = random_index(rng, depth - 1), random_index(rng, depth - 1)
    op = rng.choice(["+", "-", "*", "//", "%", "min", "max", "select"])
    return Select(x < y, a, b) if op == "select" else Binary(op, a, b)


@pytest.mark.parametrize("seed", range(4))
def test_intervals_hold_every_value(seed):
    rng = random.Random(seed)
    for _ in range(60):
        expr = normalize(random_index(rng, 3))
        ranges = {var: (low := rng.randint(-4, 4), low + rng.randint(0, 3)) for var in (x, y, n)}
        open_ended = ranges | {y: (ranges[y][0], None)}
        moving = {var: tuple(map(index, ranges[var])) for var in (x, y)}
        symbolic = SymbolicIntervals(moving.get).of(expr)
        for point in itertools.product(*(range(low, high + 1) for low, high in ranges.values())):
            values = dict(zip(ranges, point, strict=True))
            at_n = [end if end is None else exact_constant(end, {n: values[n]}) for end in symbolic]
            value = exact_constant(expr, values)
            for low, high in (Intervals(ranges).of(expr), Intervals(open_ended).of(expr), at_n):
                assert (low is None or low <= value) and (high is None or value <= high), expr


def test_linear_indices_get_their_extremes():
    assert Intervals({x: (0, 3), y: (1, 2)}).of(normalize(8 * x - y)) == (-2, 23)
    low, high = SymbolicIntervals({x: (index(0), n)}.get).of(normalize(y - 2 * x))
    assert low is normalize(y - 2 * n) and high is y


def test_a_value_that_may_wrap_has_its_whole_type():
    narrow = cast(x, "int8")
    intervals = Intervals({x: (0, 100)})
    assert intervals.of(narrow) == (0, 100)
    assert intervals.of(narrow + narrow) == (-128, 127)


@pytest.mark.parametrize("seed", range(2))
def test_what_is_seen_under_assumptions_holds_wherever_they_do(seed):
    rng, seen = random.Random(seed), 0
    for _ in range(150):
        a, b = (normalize(random_index(rng, 2)) for _ in range(2))
        scales = [(var, rng.choice([-3, -1, 1, 2])) for var in (x, x, y, n)]
        assumed = [normalize(var * scale < rng.randint(-2, 5)) for var, scale in scales]
        if Intervals({}).assuming(assumed).never_exceeds(a, b):
            seen += 1
            for _ in range(40):
                values = {var: rng.randint(-5, 5) for var in (x, y, n)}
                if all(exact_constant(test, values) for test in assumed):
                    assert exact_constant(a, values) <= exact_constant(b, values), (a, b)
    assert seen > 5
