import itertools
import math

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.ir.errors import ArgumentError, ArgumentTypeError
from tests.support import ROOT

both_kinds_of_shape = pytest.mark.parametrize("symbolic", [False, True], ids=["fixed", "symbolic"])


def random(*shape, dtype="float32"):
    return np.asarray(np.random.default_rng(shape).standard_normal(shape) * 3).astype(dtype)


def check(define, expected, *arrays, symbolic=False):
    """The tensors that `define` makes of placeholders for `arrays` must equal `expected`."""
    sizes = {n: te.var(f"n{n}") for a in arrays for n in a.shape if symbolic and n != 1}
    inputs = [te.placeholder([sizes.get(n, n) for n in a.shape], a.dtype) for a in arrays]
    outputs = define(*inputs)
    if not isinstance(outputs, list):
        outputs, expected = [outputs], [expected]
    evaluated = tx.evaluate(outputs, dict(zip(inputs, arrays, strict=True)))
    schedule = te.create_schedule([tensor.op for tensor in outputs])
    compiled = tx.build(schedule, [*inputs, *outputs]).apply(*arrays)
    for results in (evaluated, compiled if len(outputs) > 1 else [compiled]):
        for tensor, result, wanted in zip(outputs, results, map(np.asarray, expected), strict=True):
            assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), tensor.name
            tolerance = 2e-3 if wanted.dtype == "float16" else 3e-5
            np.testing.assert_allclose(result, wanted, tolerance, tolerance, err_msg=tensor.name)


def check_pairs(pairs, *arrays, symbolic=False):
    """Each pair is an operator and its NumPy twin. They share one kernel."""
    with np.errstate(all="ignore"):
        expected = [twin(*arrays) for _, twin in pairs]
    check(lambda *t: [op(*t) for op, _ in pairs], expected, *arrays, symbolic=symbolic)


def namesakes(names, *args, **options):
    def bound(module, name):
        return lambda *operands: getattr(module, name)(*operands, *args, **options)

    return [(bound(ops, name), bound(np, name)) for name in names.split()]


def erf(x):
    return np.vectorize(math.erf)(x).astype(x.dtype)


@both_kinds_of_shape
def test_unary_functions_match_numpy(symbolic):
    x = random(3, 7)
    x[0, :3] = np.nan, np.inf, 0
    pairs = [
        *namesakes("abs exp log log2 log10 sqrt tanh sin cos tan floor ceil trunc round"),
        *namesakes("isnan isinf isfinite negative sign logical_not"),
        *namesakes("clip", -1, 0.5),
        *namesakes("clip", None, 2),
        *namesakes("full_like", 2.5),
        (ops.identity, np.copy),
        (ops.erf, erf),
        (ops.rsqrt, lambda x: 1 / np.sqrt(x)),
        (ops.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (ops.silu, lambda x: x / (1 + np.exp(-x))),
        (ops.gelu, lambda x: x / 2 * (1 + erf(x / math.sqrt(2)))),
        (ops.relu, lambda x: np.maximum(x, 0)),
        (lambda x: ops.leaky_relu(x, 0.1), lambda x: np.where(x > 0, x, x * 0.1)),
        (lambda x: ops.cast(x, "float64"), np.float64),
        (lambda x: ops.full(x.shape, "int8", 3), lambda x: np.full(x.shape, 3, "int8")),
    ]
    check_pairs(pairs, x, symbolic=symbolic)


@both_kinds_of_shape
def test_binary_functions_broadcast(symbolic):
    pairs = [
        *namesakes("add subtract multiply maximum minimum logical_and logical_or"),
        *namesakes("equal not_equal less less_equal greater greater_equal floor_divide"),
        (ops.floor_mod, np.mod),
        (lambda a, b: ops.where(a, b, 7), lambda a, b: np.where(a, b, 7)),
        (lambda a, b: ops.less(1, b), lambda a, b: 1 < b),
    ]
    check_pairs(pairs, random(3, 1, 5, dtype="i4"), random(7, 1, dtype="i4"), symbolic=symbolic)
    check_pairs(namesakes("divide power"), abs(random(3, 5)), random(5), symbolic=symbolic)


def test_activations_keep_a_narrow_dtype():
    x = random(9, dtype="int8")
    check(lambda x: [ops.relu(x), ops.clip(x, -300, 2)], [x * (x > 0), np.minimum(x, 2)], x)


@both_kinds_of_shape
@pytest.mark.parametrize("axis, keepdims", [(None, False), (-2, True), ((2, 0), False), ((), True)])
def test_reductions_match_numpy(axis, keepdims, symbolic):
    pairs = namesakes("sum prod max min mean all any", axis=axis, keepdims=keepdims)
    check_pairs(pairs, random(3, 5, 2).round(), symbolic=symbolic)


@both_kinds_of_shape
@pytest.mark.parametrize("axis, keepdims", [(None, False), (1, True)])
def test_argmax_takes_the_first_of_ties_and_of_nans(axis, keepdims, symbolic):
    x = np.float32([[1, 3, 3, 1], [-np.inf] * 4, [np.inf] * 4, [9, np.nan, -9, np.nan], [0] * 4])
    pairs = namesakes("argmax argmin", axis=axis, keepdims=keepdims)
    check_pairs(pairs + namesakes("max min", axis=1), x, symbolic=symbolic)


def test_argmax_can_take_the_last_tie():
    check(lambda x: ops.argmax(x, select_last_index=True), np.int64(2), np.uint8([5, 0, 5, 1]))


def test_sums_widen_where_their_own_dtype_would_fail():
    check(ops.sum, np.int64(3), np.array([True, True, False, True]))
    check(ops.sum, np.uint64(32640), np.arange(256, dtype="uint8"))
    check(lambda x: ops.sum(x, dtype="int16"), np.int16(200), np.int8([100, 100]))
    check(ops.mean, np.float64(100.5), np.int8([100, 101]))
    check(ops.mean, np.float16(1), np.ones(5000, "float16"))


@both_kinds_of_shape
def test_moves_match_numpy(symbolic):
    pairs = [
        *namesakes("transpose squeeze"),
        *namesakes("transpose", (1, -1, 0, 2)),
        *namesakes("flip expand_dims squeeze", 1),
        *namesakes("flip expand_dims", -1),
        *namesakes("reshape", -1),
        *namesakes("reshape", (-1, 2, 3)),
        (lambda x: ops.reshape(x, (x.shape[0], -1, 1)), lambda x: x.reshape(5, -1, 1)),
        (lambda x: ops.reshape(x, x.shape[::-1]), lambda x: x.reshape(x.shape[::-1])),
        (
            lambda x: ops.broadcast_to(x, (2, x.shape[0], 4, *x.shape[2:])),
            lambda x: np.broadcast_to(x, (2, 5, 4, 6, 7)),
        ),
        (lambda x: ops.pad(x, 1), lambda x: np.pad(x, 1)),
        (
            lambda x: ops.pad(x, [0, 2, 0, 1], [0, 0, 3, 1], -1),
            lambda x: np.pad(x, [(0, 0), (2, 0), (0, 3), (1, 1)], constant_values=-1),
        ),
    ]
    check_pairs(pairs, random(5, 1, 6, 7), symbolic=symbolic)


@pytest.mark.parametrize("old, new", [((), (1, 1)), ((1, 1), ()), ((0, 3), (3, 0, 2))])
def test_reshape_handles_scalars_and_empty_tensors(old, new):
    check_pairs(namesakes("reshape", new), random(*old))


def test_reshape_mixes_only_the_indices_that_it_must():
    n = te.var("n")
    result = ops.reshape(te.placeholder((n, 6, 5), name="A"), (n, 2, 3, 5))
    assert str(result.op.body[0]) == "A[ax0, ax1 * 3 + ax2, ax3]"


@both_kinds_of_shape
def test_concatenate_and_take_match_numpy(symbolic):
    parts = random(3, 2), random(3, 0), random(3, 5), random(3, 1)
    check(lambda *t: ops.concatenate(t, -1), np.hstack(parts), *parts, symbolic=symbolic)
    pairs = namesakes("take") + namesakes("take", axis=1)
    check_pairs(pairs, random(3, 5, 4), np.int64([[4, 0], [-5, -1]]), symbolic=symbolic)


@both_kinds_of_shape
@pytest.mark.parametrize(
    "left, right", [((5, 7), (7, 3)), ((2, 1, 5, 7), (4, 7, 3)), ((7,), (2, 7, 3)), ((7,), (7,))]
)
def test_matmul_matches_numpy(left, right, symbolic):
    check_pairs(namesakes("matmul"), random(*left), random(*right), symbolic=symbolic)


@both_kinds_of_shape
def test_matmul_transposes_and_dense_widens(symbolic):
    a, b = random(2, 7, 5), random(3, 7)
    expected = a.swapaxes(1, 2) @ b.T
    check(lambda a, b: ops.matmul(a, b, True, True), expected, a, b, symbolic=symbolic)
    x, w, bias = (random(*shape, dtype="int8") * 9 for shape in [(5, 7), (3, 7), (3,)])
    expected = x.astype("int32") @ w.T + bias
    check(lambda *t: ops.dense(*t, out_dtype="int32"), expected, x, w, bias, symbolic=symbolic)


@both_kinds_of_shape
@pytest.mark.parametrize(
    "subscripts, shapes",
    [
        ("ii", [(5, 5)]),
        ("iij -> ji", [(5, 5, 3)]),
        ("ba,B", [(3, 5), (2,)]),
        ("...ik,k...j->j...i", [(2, 1, 3, 5), (5, 4, 7)]),
        ("ij,jk,kl,->li", [(3, 5), (5, 2), (2, 7), ()]),
    ],
)
def test_einsum_matches_numpy(subscripts, shapes, symbolic):
    arrays = [random(*shape, dtype="float64") for shape in shapes]
    expected = np.einsum(subscripts, *arrays)
    check(lambda *t: ops.einsum(subscripts, *t), expected, *arrays, symbolic=symbolic)


def windows(x, size, stride, dilation, padding, fill):
    """Of an NCHW image, with the taps last."""
    top, left, bottom, right = padding
    x = np.pad(x, [(0, 0), (0, 0), (top, bottom), (left, right)], constant_values=fill)
    span = [(n - 1) * d + 1 for n, d in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, span, (2, 3))
    return view[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


@both_kinds_of_shape
@pytest.mark.parametrize(
    "stride, padding, widths, dilation, groups, layout",
    [
        ((1, 1), "SAME", (1, 1, 1, 0), (1, 1), 1, "NCHW"),
        ((2, 3), (1, 0, 2, 3), (1, 0, 2, 3), (2, 1), 2, "NHWC"),
        ((2, 1), (2, 1), (2, 1, 2, 1), (1, 3), 4, "NCHW"),
    ],
)
def test_conv2d_matches_numpy(stride, padding, widths, dilation, groups, layout, symbolic):
    x, w = random(5, 4, 9, 11, dtype="float64"), random(8, 4 // groups, 3, 2, dtype="float64")
    patches = np.split(windows(x, (3, 2), stride, dilation, widths, 0), groups, 1)
    parts = map(np.einsum, itertools.repeat("nchwyx,ocyx->nohw"), patches, np.split(w, groups))
    expected = np.concatenate(list(parts), 1)
    if layout == "NHWC":
        x, w, expected = np.moveaxis(x, 1, 3), w.transpose(2, 3, 1, 0), np.moveaxis(expected, 1, 3)

    def define(x, w):
        return ops.conv2d(x, w, stride, padding, dilation, layout, groups=groups)

    check(define, expected, x, w, symbolic=symbolic)


@both_kinds_of_shape
def test_pooling_matches_numpy(symbolic):
    def patches(x, fill, dilation=(1, 1)):
        return windows(x, (3, 2), (2, 3), dilation, (1, 1, 1, 1), fill)

    pairs = [
        (
            lambda x: ops.max_pool2d(x, (3, 2), (2, 3), 1, 2),
            lambda x: patches(x, -np.inf, (2, 2)).max((4, 5)),
        ),
        (lambda x: ops.avg_pool2d(x, (3, 2), (2, 3), 1), lambda x: patches(x, 0).mean((4, 5))),
        (
            lambda x: ops.pool2d(x, (3, 2), (2, 3), 2, 1, "avg", count_include_pad=False),
            lambda x: np.nanmean(patches(x, np.nan, (2, 2)), (4, 5)),
        ),
        (lambda x: ops.global_pool(x, "avg"), lambda x: x.mean((2, 3), keepdims=True)),
        (lambda x: ops.global_pool(x, "max", "NHWC"), lambda x: x.max((1, 2), keepdims=True)),
    ]
    check_pairs(pairs, random(2, 3, 9, 11), symbolic=symbolic)


@both_kinds_of_shape
def test_ceil_mode_keeps_a_last_window_only_if_it_starts_in_the_image(symbolic):
    def define(x):
        return [
            ops.avg_pool2d(x, (1, 2), ceil_mode=True),
            ops.max_pool2d(x, (1, 2), padding=(0, 1), ceil_mode=True),
        ]

    expected = [np.float32([[[[1.5, 3.5, 5]]]]), np.float32([[[[1, 3, 5]]]])]
    check(define, expected, np.float32([[[[1, 2, 3, 4, 5]]]]), symbolic=symbolic)


@both_kinds_of_shape
@pytest.mark.parametrize("axis, dtype", [(-1, "float32"), (0, "float16")])
def test_softmax_survives_large_and_masked_scores(axis, dtype, symbolic):
    x = random(3, 5, 7, dtype=dtype) + 500
    x[0, 0, 0] = -np.inf
    logs = np.float64(x) - np.logaddexp.reduce(np.float64(x), axis, keepdims=True)
    expected = [np.exp(logs).astype(dtype), logs.astype(dtype)]
    check(
        lambda x: [ops.softmax(x, axis), ops.log_softmax(x, axis)], expected, x, symbolic=symbolic
    )


@both_kinds_of_shape
def test_layer_norm_survives_a_large_mean(symbolic):
    x, gamma = random(3, 5, 7, dtype="float64") + 1e8, random(5, 7, dtype="float64")

    def normal(axis):
        return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)

    def define(x, gamma, beta):
        return [ops.layer_norm(x), ops.layer_norm(x, gamma, beta, (1, 2))]

    expected = [normal(-1), normal((1, 2)) * gamma + gamma[::-1]]
    check(define, expected, x, gamma, gamma[::-1], symbolic=symbolic)


A = te.placeholder((3, 4), name="A")
IMAGE = te.placeholder((1, 4, 5, 5), name="image")


@pytest.mark.parametrize(
    "define, message",
    [
        (lambda: ops.exp(np.ones(3)), "exp needs a tensor, but was given a ndarray"),
        (lambda: ops.equal(A, None), "equal needs a tensor, but was given a NoneType"),
        (lambda: ops.add(A, IMAGE), "cannot be broadcast"),
        (lambda: ops.sum(A, 2), "no axis 2 among 2"),
        (lambda: ops.sum(A, (1, -1)), "repeated"),
        (lambda: ops.argmax(te.placeholder((0,))), "no elements"),
        (lambda: ops.reshape(A, (5, -1)), "12 elements, but .* has 10"),
        (lambda: ops.reshape(A, (-1, -1)), "could be anything"),
        (lambda: ops.transpose(A, [0]), "leave out"),
        (lambda: ops.squeeze(A, 0), "does not have extent 1"),
        (lambda: ops.broadcast_to(A, (3, 8)), "cannot be broadcast"),
        (lambda: ops.concatenate([A, ops.transpose(A)]), "dimension 1 has the extents 4 and 3"),
        (lambda: ops.pad(A.astype("uint8"), 1, 1, -1), "pad_value is -1, which uint8 cannot hold"),
        (lambda: ops.full(3, "int8", 128), "fill_value is 128, which int8 cannot hold"),
        (lambda: ops.full(3, "int32", np.nan), "fill_value is nan"),
        (lambda: ops.negative(A.astype("bool")), "Use logical_not"),
        (lambda: ops.subtract(A.astype("bool"), True), "Use not_equal"),
        (lambda: ops.power(A.astype("int32"), -1), "negative power of an integer"),
        (lambda: ops.add(A.astype("uint64"), A.astype("int8")), "no common type"),
        (lambda: ops.pad(A, [1]), "1 widths"),
        (lambda: ops.pad(A, -1), "negative"),
        (lambda: ops.take(A, A), "integer type"),
        (lambda: ops.matmul(A, te.placeholder((1, 4))), "inner dimension .* 4 and 1"),
        (lambda: ops.einsum("ij,ij", A), "2 terms for 1 tensors"),
        (lambda: ops.einsum("ij->k", A), "in no input"),
        (lambda: ops.einsum("i", A), "does not fit"),
        (lambda: ops.einsum("i.j", A), "cannot be read"),
        (lambda: ops.conv2d(A, IMAGE), "rank 4"),
        (lambda: ops.conv2d(IMAGE, IMAGE, groups=2), "do not fit groups=2"),
        (lambda: ops.conv2d(IMAGE, IMAGE, dilation=2), "does not fit"),
        (lambda: ops.conv2d(IMAGE, IMAGE, strides=0), "stride is 0"),
        (lambda: ops.conv2d(IMAGE, IMAGE, padding="full"), "padding is 'full'"),
        (lambda: ops.max_pool2d(IMAGE, 2, layout="NCW"), "some order of NCHW"),
        (lambda: ops.global_pool(IMAGE, "sum"), "'max' or 'avg'"),
        (lambda: ops.softmax(A.astype("int32")), "needs floats"),
        (lambda: ops.layer_norm(A, te.placeholder((3,))), "extents 4 and 3"),
    ],
)
def test_misuse_is_explained(define, message):
    with pytest.raises((ArgumentError, ArgumentTypeError), match=message):
        define()


def test_every_operator_is_in_the_manual():
    page = "".join((ROOT / "docs" / name).read_text() for name in ("ops.md", "layers.md"))
    assert [
        name for name in ops.__all__ if f"`{name}`" not in page and f"`{name}(" not in page
    ] == []
