"""The operators' values and dtypes at the extremes, against NumPy and wider arithmetic."""

import itertools
import math
import random

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.ir.dtypes import ELEMENT_TYPES
from tests.support.operator_cases import (
    BINARY,
    BITWISE,
    UNARY,
    assert_all,
    hard_values,
    is_float,
    promoted,
    results,
)

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
both_schedules = pytest.mark.parametrize(
    "make", [te.create_schedule, tx.auto_schedule], ids=["default", "auto"]
)

ROWS = {dtype: hard_values(dtype) for dtype in ELEMENT_TYPES}
LEFT = {dtype: np.repeat(row, len(row)) for dtype, row in ROWS.items()}
RIGHT = {dtype: np.tile(row, len(row)) for dtype, row in ROWS.items()}
SCALARS = [2, 100, True, 0.25, -2.5, np.inf, np.uint8(3), np.int64(7), np.float64(0.1)]


def every_case():
    """As `(twin, operator, *arguments)`, but for what is refused."""
    for (name, twin), x in itertools.product(UNARY.items(), ROWS.values()):
        if (name, x.dtype) != ("negative", bool):
            yield twin, getattr(ops, name), x
    pairs = [
        *itertools.product(LEFT.values(), RIGHT.values()),
        *itertools.product(LEFT.values(), SCALARS),
        *itertools.product(SCALARS, RIGHT.values()),
    ]
    for a, b in pairs:
        common = promoted(a, b)[0]
        has_no_common_type = is_float(common) and not (is_float(a) or is_float(b))
        for name, twin in (BINARY if is_float(common) else BINARY | BITWISE).items():
            is_refused = (
                has_no_common_type and "equal" not in name and name not in ("less", "greater")
            )
            if not is_refused and (name, common.dtype) != ("subtract", bool):
                yield twin, getattr(ops, name), a, b
        if not has_no_common_type:
            yield lambda c, a, b: np.where(c, *promoted(a, b)), ops.where, RIGHT["int8"], a, b
    for name, x in itertools.product("sum max min all any argmax argmin".split(), ROWS.values()):
        yield getattr(np, name), getattr(ops, name), x[6:]
        yield getattr(np, name), getattr(ops, name), x


@both_schedules
def test_operators_match_numpy_in_every_type(make, exhaustive):
    cases = list(every_case())
    random.Random(make.__name__).shuffle(cases)
    for first in range(0, len(cases) if exhaustive else 40, 40):
        batch = cases[first : first + 40]
        assert_all([(twin(*given), op, *given) for twin, op, *given in batch], make)


def test_integers_give_floats_and_halves_go_to_even():
    small, large = np.arange(5, dtype="int8"), np.int32([2**31 - 1, -7, 0])
    halves, floats, divisors = np.float32([0.5, 1.5, -2.5]), LEFT["float32"], RIGHT["float32"]
    assert_all(
        [
            (np.sqrt(small, dtype="float32"), ops.sqrt, small),
            (np.exp(large), ops.exp, large),
            (large / 2, ops.divide, large, 2),
            (small / np.float32(300), ops.divide, small, 300),
            (np.float32([0, 2, -2]), ops.round, halves),
            (floats // divisors, ops.floor_divide, floats, divisors),
            (floats % divisors, ops.floor_mod, floats, divisors),
            (small**5, ops.power, small, 5),
            (np.sign(divisors), ops.sign, divisors),
            (np.int64(720000), ops.prod, np.int8([100, -90, -80])),
            (np.float16(352), ops.prod, np.float16([256, 352, 2**-8])),
        ]
    )


def test_scalars_and_bounds_go_by_value():
    x, ids = np.arange(256, dtype="uint8"), np.int64([2**40 + 1, -5])
    signed, unsigned = np.int8([-1, -5]), np.uint8([3, 200])
    assert_all(
        [
            (x + np.uint8(1), ops.add, x, 1),
            (np.int32(x) + 300, ops.add, x, 300),
            (x >= 0, ops.greater, x, -1),
            (x, ops.maximum, -1, x),
            (x, ops.clip, x, np.int64(-5), np.int64(10**12)),
            (np.float32(x), ops.clip, x, np.float32(0), np.float32(300)),
            (np.float32(x).clip(0.5, 9.5), ops.clip, x, 0.5, 9.5),
            (np.full(256, 300, "int32"), ops.clip, x, 300, 400),
            (np.float64([2**40 + 1, 0]), ops.clip, ids, 0, np.inf),
            (np.int16([3, 100]), ops.clip, unsigned, signed, 100),
            (np.int16([3, 200]), ops.maximum, unsigned, signed),
            (np.int16([3, 200, -1, -5]), lambda *parts: ops.concatenate(parts), unsigned, signed),
            (np.int64([1, 1]), ops.where, signed, 1, 0),
            (np.uint8([255, 3, 200, 255]), ops.pad, unsigned, 1, 1, 255.0),
            (np.full(2, 2**64 - 1, "uint64"), ops.full, 2, "uint64", 2**64 - 1),
            (np.uint8([255, 251]), ops.take, x, signed),
        ]
    )


@pytest.mark.parametrize("index", [-5, 4])
def test_take_refuses_an_index_that_is_out_of_range(index):
    with pytest.raises(IndexError, match="outside the shape"):
        results([(ops.take, np.ones(4), np.int8([index]))])


def gelu(x):
    return x * np.vectorize(math.erfc)(-x / math.sqrt(2)) / 2


def silu(x):
    return x / (1 + np.exp(-x))


@both_schedules
def test_activations_are_accurate_in_their_tails(make):
    """gelu's bound grows with x * x, as does the effect of rounding x itself."""
    spans = {"float16": (7, 25), "float32": (15, 115), "float64": (37, 700)}
    cases = []
    for dtype, (near, far) in spans.items():
        for op, twin, span in (ops.gelu, gelu, near), (ops.silu, silu, far):
            x = np.concatenate([np.linspace(-span, span, 2001), np.linspace(-1e-3, 1e-3, 47)])
            cases.append((op, twin, x.astype(dtype), hard_values(dtype)[:8]))
    found = results([(op, np.concatenate(parts)) for op, _, *parts in cases], make)
    for got, (op, twin, x, ends) in zip(found, cases, strict=True):
        info, want = np.finfo(x.dtype), twin(np.float64(x))
        ulps = 0.51 if x.dtype == "float16" else 8 + x**2 * (op is ops.gelu)
        bound = np.abs(want) * ulps * float(info.eps) + 2 * float(info.smallest_subnormal)
        assert (np.abs(got[:-8] - want) <= bound).all(), (op, x.dtype)
        np.testing.assert_allclose(got[-8:], np.maximum(ends, 0), atol=info.smallest_subnormal)
        assert np.signbit(got[-8:])[[1, 4, 6, 7]].tolist() == [True, True, False, True]


@both_schedules
def test_softmax_and_sigmoid_keep_their_small_values(make):
    x = np.float32([[0, -20, -50, -80, -np.inf], [3e38, -3e38, 3e38, 0, 1]])
    half = np.float16([[60000, -60000, 60000, 59968], [0, -5, -9, -12]])
    calls = [(op, a) for a in (x, half) for op in (ops.softmax, ops.log_softmax, ops.sigmoid)]
    for got, (op, a) in zip(results(calls, make), calls, strict=True):
        shifted = np.float64(a) - a.max(1, keepdims=True)
        logs = shifted - np.log(np.exp(shifted).sum(1, keepdims=True))
        sigmoid = np.exp(-np.logaddexp(0, -np.float64(a)))
        want = {ops.softmax: np.exp(logs), ops.log_softmax: logs, ops.sigmoid: sigmoid}[op]
        slack = 1e-7 * (op is ops.log_softmax)  # that of the peak is the log of a sum near 1
        np.testing.assert_allclose(got, want.astype(a.dtype), 2 * np.finfo(a.dtype).eps, slack)


@both_schedules
def test_float16_products_and_sums_are_rounded_once(make):
    def filled(value, *shape):
        return np.full(shape, value, "float16")

    left, right = np.float16([[300, 300, 1]]), np.float16([[300, -300, 5]])
    images, bright = left.reshape(1, 3, 1, 1), filled(60000, 1, 1, 4, 4)
    assert_all(
        [
            (filled(4096, 4, 32), ops.matmul, filled(1, 4, 4096), filled(1, 4096, 32)),
            (filled(5, 1, 1), ops.matmul, left, right, False, True),
            (np.float32([[90000]]), ops.matmul, left[:, :1], left[:, :1], False, False, "float32"),
            (filled(30000, 1, 1), ops.dense, left[:, :1], left[:, :1], filled(-60000, 1)),
            (
                filled(352, 1),
                lambda *t: ops.einsum("i,i,i->i", *t),
                *np.float16([[256], [352], [2**-8]]),
            ),
            (filled(5, 1, 1, 1, 1), ops.conv2d, images, right.reshape(images.shape)),
            (filled(60000, 1, 1, 2, 2), ops.avg_pool2d, bright, 2),
            (filled(60000, 1, 1, 1, 1), ops.global_pool, bright, "avg"),
            (filled(60000), ops.mean, bright),
            (np.float16([1, -1]), ops.layer_norm, np.float16([60000, -60000])),
        ],
        make,
    )


def test_data_tile_takes_a_float16_product():
    a, b = te.placeholder((5, 2), "float16"), te.placeholder((2, 20), "float16")
    plan = tx.data_tile(ops.matmul(a, b), tile=(4, 8, 1))
    left, right = np.float16([[300, 300]] * 5), np.float16([[300] * 20, [-299] * 20])
    got = tx.build(plan.schedule, plan.args).apply(left, right)
    assert got.dtype == "float16" and (got == 300).all()


def test_a_bias_keeps_its_own_values():
    x, bias = np.int8([[1, 2]]), np.float32([0.5])
    assert_all(
        [
            (x @ x.T + bias, ops.dense, x, x, bias),
            (np.int32([[1005]]), ops.dense, x, x, np.int32([1000])),
        ]
    )


@both_schedules
def test_layer_norm_is_accurate_whatever_the_mean(make):
    rng, n = np.random.default_rng(0), 1000
    noise = rng.standard_normal((7, n))
    flat = np.float32([[1e4 * rng.random()], [0.1], [-3e38], [1e-40]]).repeat(n, 1)
    x = np.float32(noise + np.float64([[1e4], [-1e6], [1e7], [0], [0], [0], [1e5]]))
    x[3, 0], x[4, n // 2], x[5, -1], x[6, 0] = 1e6, -1e6, 1e6, 0
    of_flat, got = results([(ops.layer_norm, flat), (ops.layer_norm, x)], make)
    assert not of_flat.any()
    centred = np.float64(x) - np.float64(x).mean(1, keepdims=True)
    want = centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5)
    np.testing.assert_allclose(got, want, rtol=3e-5, atol=2e-6)
