"""What ONNX's node tests leave out of the array operators: sizes, old opsets and bad values."""

import numpy as np
import pytest

import tensorexpr as tx
from tests.onnx.models import assert_agrees, floats, parsed
from tests.support.te_checks import refused


def test_one_kernel_takes_any_length():
    pytest.importorskip("onnx", "1.24")  # whose reference is the first to take a negative pad
    text = """
    g (float[2, N] x) => (float[2, ?] a, float[2, ?] b, float[2, ?] p, float[2, ?] t, float[2] r,
            float[2, N] c, float[2, N] u, float[2, 2] v, int64[2, 2] i, float[2, N] h) {
        a, b = Split<axis = 1, num_outputs = 2>(x)
        p = Pad<mode = "reflect">(x, pads)
        t = Tile(x, twice)
        r = ReduceL2<keepdims = 0>(x, last)
        c = CumSum<reverse = 1>(x, one)
        u = Trilu(x, one)
        v, i = TopK(x, two)
        h = Hardmax(x)
    }"""
    numbers = {"pads": [0, -1, 0, 2], "twice": [1, 2], "last": [-1], "one": 1, "two": [2]}
    model = parsed(text, **{name: np.array(value, "int64") for name, value in numbers.items()})
    assert_agrees(model, [floats(2, 5)], [floats(2, 100)])


def test_old_opsets_keep_their_values_in_attributes():
    text = """
    g (float[2, 3, 4] x) => (float[2, 3, 1] a, float[2, 3, 3] b, float[2, 5, 4] p, float[2, 1, 4] s,
            float[2, 3, 2] v, int64[2, 3, 2] i, float[2, 3, 4] h) {
        a, b = Split<axis = 2, split = [1, 3]>(x)
        p = Pad<pads = [0, 1, 0, 0, 1, 0], value = 2.5>(x)
        s = ReduceSum<axes = [1]>(x)
        v, i = TopK<k = 2>(x)
        h = Hardmax(x)
    }"""
    model, x = tx.from_onnx(parsed(text, 9)), floats(2, 3, 4)
    found = tx.evaluate(list(model.outputs.values()), {model.inputs["x"]: x})
    expected = [
        *np.split(x, [1], 2),
        np.pad(x, [(0, 0), (1, 1), (0, 0)], constant_values=2.5),
        x.sum(1, keepdims=True),
        -np.sort(-x)[..., :2],
        np.argsort(-x)[..., :2],
        x == x.max((1, 2), keepdims=True),
    ]
    for got, want in zip(found, expected, strict=True):
        np.testing.assert_allclose(got, want, 1e-6)


def test_a_small_float_is_tested_by_its_value():
    text = """
    g (float[4] x) => (bool[4] n, bool[4] i) {
        e = Cast<to = 19, saturate = 0>(x)
        n = IsNaN(e)
        i = IsInf(e)
    }"""
    model = tx.from_onnx(parsed(text))
    feeds = {model.inputs["x"]: np.float32([1, np.nan, -1e6, 0])}
    nans, infinities = tx.evaluate(list(model.outputs.values()), feeds)
    assert (nans.nonzero(), infinities.nonzero()) == (([1],), ([2],))


@pytest.mark.parametrize(
    ("node", "phrase"),
    [
        ("y = Pad(x, pair)", "2 pads for 2 axes"),
        ('y = Pad<mode = "mirror">(x, four)', "no mode 'mirror'"),
        ("y = Pad(x, four, x)", "one number"),
        ("y = Pad(x, crop)", "negative"),
        ("y, z = Split(x, four)", "another number of pieces"),
        ("y, z = Split(x, pair)", "do not make up"),
        ("y = Tile(x, four)", "4 repeats"),
        ("y, z = TopK(x, pair)", "Give it one"),
        ("y = CumSum(x, pair)", "Give it one"),
        ("y = ReduceSum(x, four)", "repeated"),
        ('y = ScatterND<reduction = "or">(x, pair, x)', "rank 0"),
        ("y = ScatterElements(x, pair, x)", "rank 2"),
        ("y = OneHot(pair, pair, x)", "off and an on"),
        ("y = DepthToSpace<blocksize = 2>(x)", "rank 4"),
        ("y = BitCast<to = 11>(x)", "differ in width"),
        ("y = DFT(x)", "no signal"),
        ("y = Det(x)", "square"),
    ],
)
def test_bad_values_are_refused(node, phrase):
    numbers = {"pair": [1, 2], "four": [0, 1, 0, 1], "crop": [-3, 0, 0, 0]}
    weights = {name: np.int64(value) for name, value in numbers.items()}
    with refused(phrase):
        tx.from_onnx(parsed(f"g (float[2, 3] x) => (float[?, ?] y) {{ {node} }}", 26, **weights))
