"""Reductions inside expressions, stages without a shape, slices and the small functions."""

import itertools

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.support.te_checks import refused

RNG = np.random.default_rng(0)
n, m = te.var("n"), te.var("m")


def check(out, inputs, expected, rtol=1e-5):
    """Under the default schedule, the automatic one, and none."""
    args = [*inputs, out]
    kernels = (tx.build(s, args) for s in (te.create_schedule(out.op), tx.auto_schedule(out)))
    for found in (*(k.apply(*inputs.values()) for k in kernels), *tx.evaluate(out, inputs)):
        assert found.shape == np.shape(expected)
        np.testing.assert_allclose(found, expected, rtol=rtol, atol=rtol)


def floats(*shape):
    return RNG.uniform(size=shape).astype("float32")


def test_a_reduction_gets_a_stage_over_the_axes_that_it_uses():
    A, k, a = te.placeholder((n, m)), te.reduce_axis((0, m), "k"), floats(5, 9)

    def normalized(i, j):
        mean = te.sum(A[i, k], axis=k) / m
        return (A[i, j] - mean) * te.rsqrt(te.sum((A[i, k] - mean) ** 2, axis=k) / m)

    out = te.compute(A.shape, normalized)
    assert [each.ndim for each in out.op.input_tensors] == [2, 1, 1]
    check(out, {A: a}, (a - a.mean(1, keepdims=True)) / a.std(1, keepdims=True))


def test_a_reduction_may_use_the_axis_of_one_around_it():
    ptr, col = te.placeholder((4,), "int32", "ptr"), te.placeholder((6,), "int32", "col")
    X, x = te.placeholder((5, 7)), floats(5, 7)

    def row(i):
        p, k = te.reduce_axis((ptr[i], ptr[i + 1]), "p"), te.reduce_axis((0, 7), "k")
        return te.max(te.sum(X[i, k] * X[col[p], k], axis=k), axis=p)

    starts, columns = np.array([0, 2, 3, 6], "int32"), np.array([4, 1, 0, 2, 3, 4], "int32")
    expected = [
        (x[columns[a:b]] @ x[i]).max() for i, (a, b) in enumerate(itertools.pairwise(starts))
    ]
    check(te.compute((3,), row), {ptr: starts, col: columns, X: x}, expected)


def test_a_reduction_reads_only_under_the_conditions_around_it():
    A, J, k = te.placeholder((4, 3)), te.placeholder((4,), "int32"), te.reduce_axis((0, 3))

    def body(i):
        below = te.if_then_else(i < 3, te.sum(A[i + 1, k], k), 0)
        return below + te.if_then_else(J[i] >= 0, te.max(A[J[i], k], k), 0)

    a, at = floats(4, 3), np.array([2, -1, 0, -99999], "int32")
    expected = np.append(a[1:].sum(1), 0) + np.where(at >= 0, a.max(1)[np.maximum(at, 0)], 0)
    check(te.compute((4,), body), {A: a, J: at}, expected)


@pytest.mark.parametrize("shape", [(1, 5), (n, m)])
@pytest.mark.parametrize("mode", ["edge", "reflect", "symmetric", "wrap", "constant"])
def test_boundary_conditions_are_numpys(mode, shape):
    A, a = te.placeholder(shape), floats(*((3, 19) if shape[0] is n else shape))
    padded = np.pad(a, ((7, 2), (0, 11)), mode)
    check(ops.pad(A, (7, 0), (2, 11), mode=mode), {A: a}, padded)
    image = ops.extend(A, mode)
    check(image[-7 : shape[0] + 2, 0 : shape[1] + 11], {A: a}, padded)


def test_a_stage_without_a_shape_computes_what_is_read_below_zero_too():
    A, a = te.placeholder((6, 9)), floats(6, 9)
    image = ops.extend(A, "edge")
    across = te.compute(None, lambda y, x: image[y, x - 1] + image[y, x + 1], name="across")
    out = te.compute(A.shape, lambda y, x: (across * 2)[y - 1, x] + across[y + 1, x])
    p = np.pad(a, 1, "edge")
    rows = p[:, :-2] + p[:, 2:]
    check(out, {A: a}, rows[:-2] * 2 + rows[2:])
    s = te.create_schedule(out.op)
    assert tx.analyze(s, [A, out])[across].box == (8, 9)
    cached = s.cache_write(across, "local")
    s[cached].compute_at(s[across], s[across].split(across.op.axis[0], 3)[0])
    s.cache_read(image, "local", [cached])
    tx.verify(s, [A, out])


@pytest.mark.parametrize(
    ("place", "extent"),
    [
        (lambda x: te.clamp((x * 9).astype("int32"), -3, 12), 16),
        (lambda x: (te.clamp(x, 0, 1) / 0.1).astype("int32") + 1, 11),
        (lambda x: (x * 50).astype("uint8"), 256),
    ],
)
def test_a_table_is_as_long_as_the_values_that_index_it(place, extent):
    table = te.compute(None, lambda i: te.sqrt(i * i + 1.0), name="table")
    A = te.placeholder((40,))
    out = te.compute((40,), lambda i: table[place(A[i])])
    s = te.create_schedule(out.op)
    tx.verify(s, [A, out])
    assert tx.analyze(s, [A, out])[table].allocation == extent


def test_data_may_index_an_extended_image_anywhere():
    A, Y, X = te.placeholder((5, 6)), te.placeholder((9,), "int32"), te.placeholder((9,), "int64")
    image = ops.extend(A, "wrap") + 1
    a, (y, x) = floats(5, 6), RNG.integers(-(1 << 30), 1 << 30, (2, 9))
    out = te.compute((9,), lambda i: image[Y[i], X[i]])
    check(out, {A: a, Y: y.astype("int32"), X: x}, a[y % 5, x % 6] + 1)


def test_a_stage_without_a_shape_is_refused_where_one_is_needed():
    image = ops.extend(A := te.placeholder((5,), name="A"))
    out = image[0:5]
    for use in (
        lambda: te.create_schedule(image.op),
        lambda: tx.evaluate(image, {A: floats(5)}),
        lambda: tx.build(te.create_schedule(out.op), [A, image, out]),
        lambda: ops.sum(image),
        lambda: te.compute((image.shape[0] // 2,), lambda i: 0),
    ):
        with refused("has no shape"):
            use()


KEYS = [
    np.s_[1:-1, ::2], np.s_[::-1, -2::-3], np.s_[2], np.s_[..., -1], np.s_[None, :9, None, -20:3],
    np.s_[4:2], np.s_[-1, 5:1:-1],
]  # fmt: skip


@pytest.mark.parametrize("shape", [(5, 7), (n, m)])
def test_slices_are_numpys(shape):
    A, a = te.placeholder(shape), floats(5, 7)
    pieces = [A[key] for key in KEYS]
    kernel = tx.build(te.create_schedule(pieces), [A, *pieces])
    for found, key in zip(kernel.apply(a), KEYS, strict=True):
        np.testing.assert_array_equal(found, a[key], strict=True)
    check(
        te.compute((2,), lambda i: A[1:, ::-1][i, 1] + A[i][i:][1]),
        {A: a},
        a[1:3, -2] + a.diagonal(1)[:2],
    )
    check(A[2:] - A[:-2] * A[1:-1], {A: a}, a[2:] - a[:-2] * a[1:-1])


def test_the_end_of_a_slice_may_be_an_argument():
    A, a = te.placeholder((n,)), floats(6)
    kernel = tx.build(te.create_schedule(out := A[m:]), [A, m, out])
    for start in (-9, -2, 0, 4, 9):
        np.testing.assert_array_equal(kernel.apply(a, start), a[start:])


def test_operators_on_whole_tensors():
    A, B, a, b = te.placeholder((3, 4)), te.placeholder((4,)), floats(3, 4), floats(4)
    check(abs(A - 1) ** 2 @ B, {A: a, B: b}, abs(a - 1) ** 2 @ b)


def edges(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [low, low + 1, low // 2, -1 if low else 2, 0, 1, high // 2 + 1, high - 1, high]


def elementwise(function, *arrays):
    inputs = {te.placeholder(each.shape, each.dtype): each for each in arrays}
    outs = te.compute(arrays[0].shape, lambda i: function(*(each[i] for each in inputs)))
    s = te.create_schedule(outs[0].op)
    s[outs[0]].vectorize(s[outs[0]].split(outs[0].op.axis[0], 32)[1])
    found = tx.build(s, [*inputs, *outs]).apply(*arrays)
    for ours, theirs in zip(found, tx.evaluate(list(outs), inputs), strict=True):
        assert ours.tobytes() == theirs.tobytes()
    return found


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint16", "int32", "uint64", "int64"])
def test_saturating_arithmetic_stops_at_the_ends(dtype):
    a, b = np.array(list(itertools.product(edges(dtype), repeat=2)), dtype).T.copy()
    targets = ["int8", "uint8", "uint16", "int32", "uint32", "int64", "uint64"]

    def results(x, y):
        sums = te.saturating_add(x, y), te.saturating_sub(x, y), te.saturating_add(x, 300)
        return *sums, *(te.saturating_cast(x, each) for each in targets)

    x, y = a.astype(object), b.astype(object)
    exact = zip([x + y, x - y, x + 300, *[x] * 7], [*[dtype] * 3, *targets], strict=True)
    for found, (values, kind) in zip(elementwise(results, a, b), exact, strict=True):
        assert found.dtype == kind
        assert found.tolist() == [
            min(max(v, np.iinfo(kind).min), np.iinfo(kind).max) for v in values
        ]


def test_floats_saturate_and_keep_their_bits():
    a = np.array([np.nan, -np.inf, -1e30, -1.5, 0.7, 255.9, 2**31, 1e30, np.inf], "float32")

    def results(x):
        casts = (te.saturating_cast(x, each) for each in ("uint8", "int32", "uint32"))
        bits = te.reinterpret(x, "uint32")
        half = te.reinterpret("int16", te.saturating_cast(te.if_then_else(x == x, x, 0), "float16"))
        return *casts, te.reinterpret(bits ^ 0x80000000, "float32"), te.reinterpret(half, "float16")

    narrow, signed, unsigned, negated, half = elementwise(results, a)
    assert narrow.tolist() == [0, 0, 0, 0, 0, 255, 255, 255, 255]
    assert signed.tolist() == [0, -(2**31), -(2**31), -1, 0, 255, *[2**31 - 1] * 3]
    assert unsigned.tolist() == [0, 0, 0, 0, 0, 255, 2**31, 2**32 - 1, 2**32 - 1]
    assert negated.tobytes() == (-a).tobytes()
    np.testing.assert_array_equal(half, np.clip(np.nan_to_num(a), -65504, 65504).astype("float16"))


def test_lerp_does_not_wrap_unsigned_ends():
    a, b = np.array([200, 0], "uint8"), np.array([100, 255], "uint8")
    mixed, limited = elementwise(lambda x, y: (te.lerp(x, y, 0.25), te.clamp(x, 5, y)), a, b)
    assert (mixed.tolist(), limited.tolist()) == ([175, 63.75], [100, 5])
