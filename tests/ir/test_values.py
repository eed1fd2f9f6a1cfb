"""The types and values of scalar expressions: in scalar and vector kernels, and in `evaluate`."""

import itertools
import math
import operator

import ml_dtypes
import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir import dtypes
from tensorexpr.ir.dtypes import FLOATS, SIGNED, UNSIGNED
from tests.support.te_checks import refused, schedule_of

INTEGERS = (*SIGNED, *UNSIGNED)
COMPARISONS = (operator.lt, operator.le, operator.gt, operator.ge, operator.eq, operator.ne)


def results(body, *arrays, lanes=(1, 16), target="native"):
    """What `body(i, *elements)` lists, from `evaluate` and from a kernel for each of `lanes`."""
    inputs = [te.placeholder(a.shape, a.dtype.name) for a in arrays]
    outputs = te.compute(arrays[0].shape, lambda i: [*body(i, *(x[i] for x in inputs)), 0])
    yield tx.evaluate(outputs, dict(zip(inputs, arrays, strict=True)))[:-1]
    for width in lanes:
        s, last = schedule_of(*outputs), outputs[-1]
        if width > 1:
            s[last].vectorize(s[last].split(last.op.axis[0], width)[1])
        yield tx.build(s, [*inputs, *outputs], target).apply(*arrays)[:-1]


def check(body, arrays, expected, **options):
    for found in results(body, *arrays, **options):
        for position, (got, want) in enumerate(zip(found, expected, strict=True)):
            np.testing.assert_array_equal(got, want, f"value {position}", strict=True)


def extremes(dtype):
    info = np.iinfo(dtype)
    near = (info.min, info.min + 1, -64, -1, 0, 1, 7, 100, info.max // 2 + 1, info.max)
    return [value for value in near if value >= info.min]


def all_pairs(left, right):
    x, y = zip(*itertools.product(extremes(left), extremes(right)), strict=True)
    return np.array(x, left), np.array(y, right)


def exactly(function, *arrays):
    return list(map(function, *(array.tolist() for array in arrays)))


# Float literals


@pytest.mark.parametrize("dtype", FLOATS)
def test_literals_axes_and_sizes_stay_double_until_they_meet_a_float(dtype):
    def body(i, a):
        return [
            a * 0.1,
            np.float64(0.1) * a,
            np.float32(0.1) * a,
            te.if_then_else(a > 0, 0.1, 0.3) * a,
            te.sqrt(2.0) * a,
            te.sqrt(80) * a,
            -(i * 0.1) * a,
            abs((i - 7) / 3.0) * a,
            te.max(i * 0.1, 0.7) * a,
            te.floor(i * 0.7) * a,
            (i * 0.1).astype(dtype),
        ]

    x, i, typed = np.linspace(-1, 1, 32).astype(dtype), np.arange(32), np.dtype(dtype).type
    factors = [0.1, 0.1, float(np.float32(0.1)), np.where(x > 0, 0.1, 0.3), 2**0.5, 80**0.5]
    factors += [-(i * 0.1), abs((i - 7) / 3), np.maximum(i * 0.1, 0.7), np.floor(i * 0.7)]
    check(body, [x], [*(typed(factor) * x for factor in factors), typed(i * 0.1)])


def test_a_weak_float_alone_is_a_float32_and_compares_as_a_double():
    i = np.arange(32)
    check(
        lambda i, a: [i * 0.1, 0.1, i * 0.1 > 0.3, (i * 0.7).astype("int32"), a > 16777216.5],
        [a := np.int32(16777200 + i)],
        [np.float32(i * 0.1), np.float32([0.1] * 32), i * 0.1 > 0.3, np.int32(i * 0.7), a > 2**24],
    )


def test_integer_data_times_a_literal_is_a_float32_unless_it_meets_a_float64():
    counts, x = np.arange(32, dtype="uint8"), np.ones(32)
    single = np.float32(counts) * np.float32(0.1)
    check(
        lambda i, n, x, h: [n * 0.1, n * 0.1 * h, n * 0.1 * x, (n > 3) * 0.1 * x],
        [counts, x, np.float16(x)],
        [single, single, counts * 0.1, (counts > 3) * 0.1],
    )


def test_a_stage_of_literals_is_a_float32_to_its_readers_inlined_or_not():
    X = te.placeholder((8,), "float64")
    steps = te.compute((8,), lambda i: i * 0.1)
    Y = te.compute((8,), lambda i: steps[i] * X[i])
    s = schedule_of(Y)
    s[steps].compute_inline()
    assert tx.build(s, [X, Y]).apply(np.ones(8)).tolist() == np.float32(np.arange(8) * 0.1).tolist()


# Integers


@pytest.mark.parametrize(
    ("dtype", "literal", "result"),
    [
        ("uint32", 2654435761, "uint32"),
        ("uint32", np.int64(5), "uint32"),
        ("uint32", -1, "int64"),
        ("uint32", 2**32, "int64"),
        ("uint64", 2**40, "uint64"),
        ("int32", 2654435761, "int64"),
        ("uint8", 1, "int32"),
        ("uint16", 2**31, "int64"),
    ],
)
def test_a_literal_takes_the_type_of_a_wide_operand_if_it_fits(dtype, literal, result):
    x = np.array(extremes(dtype), dtype)
    product = x.astype(result) * np.dtype(result).type(literal)
    check(lambda i, a: [a * literal, (literal * a) >> 16], [x], [product, product >> 16], lanes=[1])


@pytest.mark.parametrize("dtype", ["uint32", "uint64"])
def test_axes_take_an_unsigned_type_but_compare_by_value(dtype):
    x, i = np.arange(32, dtype=dtype)[::-1] // 4, np.arange(32)
    signed = np.int64(x)
    check(
        lambda i, a: [a + i, a > i - 9, te.max(a, i - 9), te.min(a, i - 9), a > -1, te.max(a, -9)],
        [x],
        [
            x + i.astype(dtype),
            signed > i - 9,
            np.maximum(signed, i - 9).astype(dtype),
            np.minimum(signed, i - 9),
            np.ones(32, bool),
            x,
        ],
    )


@pytest.mark.parametrize("unsigned", UNSIGNED)
@pytest.mark.parametrize("signed", ["int8", "int32", "int64"])
def test_signed_with_unsigned_goes_by_value(signed, unsigned):
    x, y = all_pairs(signed, unsigned)
    is_wide, common = unsigned == "uint64", np.result_type(x, y)

    def body(i, a, b):
        tests = [test(*pair) for test in COMPARISONS for pair in ((a, b), (b, a))]
        rest = [] if is_wide else [a + b, b - a, te.if_then_else(i % 2 == 0, a, b)]
        return [*tests, te.min(a, b), te.min(b, a), te.max(a, b), te.max(b, a), *rest]

    tests = [np.array(exactly(test, *pair)) for test in COMPARISONS for pair in ((x, y), (y, x))]
    least = np.array(exactly(min, x, y), "int64" if is_wide else common)
    most = np.array(exactly(max, x, y), "uint64" if is_wide else common)
    rest = [] if is_wide else [x + y, y - x, np.where(np.arange(len(x)) % 2, y, x)]
    check(body, [x, y], [*tests, least, least, most, most, *rest], lanes=[4])


def test_constants_of_mixed_signs_fold_by_value():
    for x, y in zip(*(each.tolist() for each in all_pairs("int8", "uint64")), strict=True):
        a, b = te.const(x, "int8"), te.const(y, "uint64")
        assert [bool(test(a, b)) for test in COMPARISONS] == [test(x, y) for test in COMPARISONS]
        assert (int(te.min(a, b)), int(te.max(a, b))) == (min(x, y), max(x, y))


def test_uint64_has_no_arithmetic_with_a_signed_tensor():
    a, b = te.placeholder((), "uint64")(), te.placeholder((), "int8")()
    for operation in (operator.add, operator.floordiv, operator.and_):
        with refused("uint64 and int8 have no common type", "astype", kind=TypeError):
            operation(a, b)
    with refused("no common type"):
        a // -2
    x = np.array(extremes("uint64"), "uint64")
    check(lambda i, a: [a & ~255, a + -1], [x], [x & ~np.uint64(255), x - np.uint64(1)], lanes=[1])


@pytest.mark.parametrize(
    ("left", "right"),
    [("int32", "uint32"), ("uint8", "int64"), ("int8", "uint16"), ("uint64", "int8")],
)
def test_a_shift_has_the_type_of_its_left_operand(left, right):
    x, y = all_pairs(left, right)
    bits = 8 * x.itemsize
    counts = np.array([count if 0 <= count < bits else bits for count in y.tolist()], left)
    check(lambda i, a, b: [a >> b, a << b], [x, y], [x >> counts, x << counts], lanes=[1, 4])


def test_a_literal_in_a_shift_gives_it_32_bits_or_those_of_the_count():
    x, y = np.uint8([1, 200]), np.int64([2, 40])
    check(lambda i, a, b: [a << 8, 1 << b], [x, y], [np.int32(x) << 8, 1 << y], lanes=[1])


# Casts


def truncated(value, dtype):
    bits = 32 if np.can_cast(dtype, "int32") else 64
    top = 2**64 if dtype == "uint64" else 2 ** (bits - 1)
    whole = int(value) if -(2 ** (bits - 1)) <= value < top else -(2 ** (bits - 1))
    return np.array(whole % 2**64, "uint64").astype(dtype)


@pytest.mark.parametrize("target", ["native", "portable"])
@pytest.mark.parametrize("source", FLOATS)
def test_a_float_out_of_range_has_one_integer(source, target):
    sizes = [0.9, 300.5, 2**31, 3e9, 2**32 + 2**10, 2**63, 1.5 * 2**63, 2**64, 1e30, math.inf]
    with np.errstate(over="ignore"):
        x = np.array([math.nan, 7, -129, 4e4, *sizes, *(-size for size in sizes)]).astype(source)
    expected = [np.array([truncated(v, dtype) for v in x.tolist()]) for dtype in INTEGERS]
    check(lambda i, a: map(a.astype, INTEGERS), [x], expected, lanes=[1, 8], target=target)
    for dtype, wanted in zip(INTEGERS, expected, strict=True):
        assert [int(te.const(v, source).astype(dtype)) for v in x.tolist()] == wanted.tolist()


def test_a_cast_that_the_c_compiler_could_fold_has_that_integer_too():
    def body(i, a):
        floats = [i.astype("float32") * 1e9, te.if_then_else(i < 8, a, 3e9)]
        return [each.astype(dtype) for each in floats for dtype in ("int32", "uint8")]

    i = np.arange(16)
    floats = [np.float32(i) * np.float32(1e9), np.where(i < 8, 1, 3e9)]
    expected = [[truncated(v, t) for v in each] for each in floats for t in ("int32", "uint8")]
    check(body, [np.ones(16, "float32")], list(map(np.array, expected)))


@pytest.mark.parametrize("target", ["native", "portable"])
def test_a_double_that_goes_through_float32_is_rounded(target):
    x = np.linspace(0.1, 0.9, 2)
    expected = [np.float32(x * 3) + x * 3]
    check(
        lambda i, a: [(a * 3).astype("float32") + a * 3], [x], expected, lanes=[1, 2], target=target
    )


# Powers and magnitudes


def test_powers_and_magnitudes_of_floats():
    x = np.float32([3, -2, 0.5, 0, -0.0, np.inf, -1.5, 4])
    with np.errstate(all="ignore"):
        expected = [x**2, x**3, x**-1, x**0.5, x**0, x**1.5, 2**x, abs(x) ** x, abs(x)]
    for found in results(
        lambda i, a: [a**2, a**3, a**-1, a**0.5, a**0, a**1.5, 2**a, abs(a) ** a, abs(a)], x
    ):
        for got, want in zip(found, expected, strict=True):
            assert got.dtype == "float32"
            np.testing.assert_allclose(got, want, rtol=2e-7)


def test_powers_of_integers_are_exact_and_wrap():
    x, y = np.int64([3, -2, 7, 0, -1, 1, -1, 5]), np.int64([39, 63, 40, 0, -3, -2, -4, -1])
    check(
        lambda i, a, b: [a**b, a**25, te.power(a, 0), 2**i, abs(b)],
        [x, y],
        [
            np.int64([*x[:4] ** y[:4], -1, 1, 1, 0]),
            x**25,
            x**0,
            np.int32(2 ** np.arange(8)),
            abs(y),
        ],
    )
    with refused("negative power of an integer", "astype"):
        te.var("n") ** -1


def test_a_power_of_an_axis_that_meets_a_float_is_a_real_one():
    i = np.arange(40)
    check(lambda i, a: [2**i * a, 2**-i * a], [np.ones(40)], [2.0**i, 2.0**-i], lanes=[8])


def test_min_and_max_start_from_the_infinities():
    X, k = te.placeholder((2, 4)), te.reduce_axis((0, 4))
    ends = [te.compute((2,), lambda i: fold(X[i, k], axis=k)) for fold in (te.min, te.max)]
    x = np.float32([[np.inf] * 4, [-np.inf] * 4])
    kernels = (tx.build(s, [X, *ends]) for s in (schedule_of(*ends), tx.auto_schedule(ends)))
    for found in (tx.evaluate(ends, {X: x}), *(kernel.apply(x) for kernel in kernels)):
        assert np.array(found).tolist() == [[np.inf, -np.inf]] * 2


# Counts and positions


@pytest.mark.parametrize("lanes", [1, 16])
@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
def test_a_count_or_a_position_does_not_wrap_on_its_way_to_a_wider_type(dtype, lanes):
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n, m, 0))
    values = te.compute(
        (32,), lambda j: [v.astype(dtype) for v in (n, 3 * n * m, (n - 1) * m + j, j * 2**30)]
    )
    s = schedule_of(*values)
    s[values[0]].vectorize(s[values[0]].split(values[0].op.axis[0], lanes)[1])
    a, j = np.empty((2**31 + 5, 70_000, 0), "float32"), np.arange(32)
    expected = [len(a) + 0 * j, 210_000 * len(a) + 0 * j, (len(a) - 1) * 70_000 + j]
    expected.append(j * 2**30)
    for found in (tx.build(s, [A, *values]).apply(a), tx.evaluate(values, {A: a})):
        np.testing.assert_array_equal(found, np.array(expected).astype(dtype), strict=True)


def test_a_size_or_an_axis_that_would_wrap_as_an_int32_is_refused_on_entry():
    n = te.var("n")
    A, k = te.placeholder((n, 0)), te.reduce_axis((0, n), name="k")
    for name, body in (("n", lambda: n + 0), ("k", lambda: te.max(k + 1, axis=k))):
        B = te.compute((), body, name="B")
        kernel = tx.build(schedule_of(B), [A, B])
        assert kernel.apply(np.empty((1000, 0), "float32")) == 1000
        with refused("n = 2147483648", f"{name} would not fit in the int32", "stage B", "int64"):
            kernel.apply(np.empty((2**31, 0), "float32"))


def test_whole_tensors_take_powers_and_magnitudes():
    A, x = te.placeholder((4,)), np.float32([3, -2, 0, 1])
    B = abs(A) ** 2 + 2**A
    assert tx.build(schedule_of(B), [A, B]).apply(x).tolist() == [17, 4.25, 1, 3]


@pytest.mark.parametrize("dtype", dtypes.FLOATS)
def test_the_table_of_types_rounds_as_numpy_does(dtype):
    rng, info = np.random.default_rng(0), ml_dtypes.finfo(dtype)
    assert dtypes.limits(dtype) == (info.min, info.max) and dtypes.epsilon(dtype) == info.eps
    ends = map(float, (1, info.max, info.tiny, info.smallest_subnormal))
    near = (0.25, 0.5, 0.75, 1, 1.5, *(1 + float(info.eps) * n / 4 for n in range(-4, 8)))
    floats = [sign * end * step for end in ends for step in near for sign in (1, -1)]
    floats += np.ldexp(rng.normal(size=300), rng.integers(-160, 140, 300)).tolist()
    with np.errstate(over="ignore"):
        for value in (*floats, 0.0, -0.0, 65519, 65520, 2**63 - 1, 2**62 + 2**38 + 1):
            expected = float(np.asarray(value).astype(dtype))
            assert repr(dtypes.convert(value, dtype)) == repr(expected)
