"""The forms that the layers promise, their accuracy, and their diagnostics."""

import math

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.tensor.extents import known
from tests.ops.test_ops import check, random


def stages(tensor):
    return [each.op for each in te.create_schedule(tensor.op).stages if each.op.input_tensors]


@pytest.mark.parametrize("taps, stride, sums", [(4, 2, 1), (3, 2, 4), (2, 3, 1), (16, 8, 1)])
def test_a_transposed_convolution_sums_each_tap_in_one_phase(taps, stride, sums):
    x, w = te.placeholder((1, 3, 9, 9)), te.placeholder((3, 5, taps, taps))
    phased = [op for op in stages(ops.conv_transpose2d(x, w, stride)) if op.reduce_axis]
    assert len(phased) == sums and not any("//" in str(op.body[0]) for op in phased)
    axes = [(*op.axis[2:4], *op.reduce_axis[1:]) for op in phased]
    assert sum(math.prod(known(axis.dom.extent) for axis in each) for each in axes) == taps**2


def test_integer_products_sum_their_raw_operands():
    a, b = te.placeholder((4, 8), "uint8", "a"), te.placeholder((8, 2), "int8", "b")
    raw = str(ops.matmul(a, b, out_dtype="int32").op.body[0])
    assert raw in [str(op.body[0]) for op in stages(ops.matmul_integer(a, b, 3, -2))]
    plain = ops.matmul_integer(a, b, np.zeros(4, "uint8"), np.zeros((), "int8"))
    assert [str(op.body[0]) for op in stages(plain)] == [raw]


def test_batch_norm_is_a_scale_and_a_shift():
    x, v = te.placeholder((2, 3, 4), name="x"), te.placeholder((3,))
    body = "x[ax0, ax1, ax2] * T_batch_norm_scale[ax1] + T_batch_norm_shift[ax1]"
    assert str(ops.batch_norm(x, v, v, v, v).op.body[0]) == body


def test_the_norms_survive_a_large_mean():
    x = random(2, 4, 9) + np.float32(1e6)

    def normal(x, axis):
        deviations = np.float64(x) - np.float64(x).mean(axis, keepdims=True)
        return np.float32(deviations / np.sqrt(deviations.var(axis, keepdims=True) + 1e-5))

    def define(x):
        return [ops.instance_norm(x), ops.batch_norm(x), ops.group_norm(x, 2), ops.moments(x)[1]]

    grouped = normal(x.reshape(2, 2, -1), 2).reshape(x.shape)
    check(define, [normal(x, 2), normal(x, (0, 2)), grouped, np.float32(np.float64(x).var())], x)


def test_float16_is_summed_in_float32():
    x = np.full((1, 2, 4), 1000, "float16")

    def define(x):
        return [ops.rms_norm(x), ops.lp_normalize(x), ops.lp_pool(x, 4), ops.attention(x, x, x)]

    check(define, [x / 1000, x / 2000, x[..., :1] * 2, x], x)


def test_log_softmax_keeps_the_digits_of_a_result_near_zero():
    x = te.placeholder((3,))
    (found,) = tx.evaluate(ops.log_softmax(x), {x: np.float32([-30, 0, -30])})
    assert found[1] == pytest.approx(-2 * math.exp(-30), rel=1e-5, abs=0)


def test_sampling_reads_in_range_wherever_the_grid_points():
    points = np.float32([np.nan, np.inf, -np.inf, 3e38, 0]).reshape(1, 5, 1)
    expected = np.float32([[[np.nan, 0, 0, 0, 1]]])
    check(ops.grid_sample, expected, np.ones((1, 1, 3), "float32"), points)


IMAGE, VECTOR = te.placeholder((1, 4, 5, 5), name="image"), te.placeholder((3,), name="vector")
BYTES, WORDS = te.placeholder((4, 4), "uint8", "bytes"), te.placeholder((5, 2, 3), name="words")
SQUARE, CLASSES = te.placeholder((3, 3)), te.placeholder((3,), "int64")


@pytest.mark.parametrize(
    "define, message",
    [
        (lambda: ops.conv3d(IMAGE, IMAGE), "conv3d needs a tensor of rank 5"),
        (lambda: ops.conv(VECTOR, VECTOR), "one to three spatial dimensions"),
        (lambda: ops.conv(IMAGE, IMAGE, bias=VECTOR), "extents 1 and 3"),
        (lambda: ops.conv(IMAGE, IMAGE, strides=(1, 2, 3)), "one for each of the 2"),
        (lambda: ops.conv_transpose(IMAGE, IMAGE), "must be the input's channels"),
        (lambda: ops.conv_transpose(IMAGE, np.ones((4, 1, 1, 1)), padding=3), "leaves nothing"),
        (lambda: ops.conv_transpose(IMAGE, te.placeholder((4, 1, te.var(), 1))), "or symbolic"),
        (lambda: ops.col2im(WORDS, 9, 2), "does not hold windows"),
        (lambda: ops.lp_pool(IMAGE, 2, p=0), "p is 0"),
        (lambda: ops.adaptive_avg_pool(IMAGE, (1, 2, 3)), "does not suit"),
        (lambda: ops.group_norm(IMAGE, 3), "does not fit groups=3"),
        (lambda: ops.batch_norm(IMAGE, mean=VECTOR), "both, or neither"),
        (lambda: ops.instance_norm(SQUARE), "3 or more dimensions"),
        (lambda: ops.nll_loss(SQUARE, CLASSES, reduction="max"), "reduction is 'max'"),
        (lambda: ops.attention(SQUARE, SQUARE, SQUARE, IMAGE), "more dimensions than the scores"),
        (lambda: ops.attention(IMAGE, IMAGE, SQUARE), "rank 4"),
        (lambda: ops.lstm(WORDS, SQUARE, SQUARE), r"Give it the shape \[12, 3\]"),
        (lambda: ops.gru(WORDS, SQUARE, SQUARE, gates="abc"), "some order of rzn"),
        (lambda: ops.rnn(WORDS, SQUARE, SQUARE, lengths=CLASSES), r"the shape \[2\]"),
        (lambda: ops.rnn(WORDS, SQUARE, SQUARE, activation="tanh"), "such as ops.tanh"),
        (lambda: ops.resize(IMAGE), "Give an extent or a scale"),
        (lambda: ops.resize(IMAGE, 3, coordinates="corner"), "Use one of half_pixel"),
        (lambda: ops.grid_sample(IMAGE, IMAGE), r"Give it the shape \[1, 4, 5, 2\]"),
        (lambda: ops.quantize(IMAGE, VECTOR), r"Give it the shape \[4\]"),
        (lambda: ops.matmul_integer(SQUARE, SQUARE), "Quantise it"),
        (lambda: ops.matmul_integer(BYTES, BYTES, 300), "zero point of bytes is 300"),
        (lambda: ops.matmul_integer(BYTES, BYTES, BYTES), "varies along the inner dimension"),
        (lambda: ops.matmul_int4(SQUARE, WORDS, SQUARE), "Pack two values"),
    ],
)
def test_misuse_is_explained(define, message):
    with pytest.raises(tx.Error, match=message):
        define()
