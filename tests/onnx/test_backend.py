"""ONNX's backend interface, and a sample of its node tests. `make conformance` runs them all."""

import re

import numpy as np
import onnx
import pytest

import tensorexpr as tx
from tensorexpr.onnx import backend
from tests.onnx import conformance
from tests.onnx.models import floats, parsed

COMPILED_STRIDE, EVALUATED_STRIDE = 149, 7
UNSUPPORTED = re.compile(
    "ai_onnx_ml|bernoulli|compress|dequantizepacked|image_decoder|nonmaxsuppression|nonzero|regex"
    "|averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"
    "|string|strnorm|tfidf|training_dropout|unique|^test_scan_sum$"
)


@pytest.mark.parametrize("compiled", [False, True])
def test_node_tests(compiled, exhaustive):
    stride = COMPILED_STRIDE if compiled else 1 if exhaustive else EVALUATED_STRIDE
    failures = {}
    for name in sorted(conformance.cases())[::stride]:
        verdict, detail = conformance.outcome(name, compiled)
        if detail and not (verdict == "refused" and UNSUPPORTED.search(name)):
            failures[name] = verdict, detail
    assert not failures


def test_a_kernel_for_each_value_that_decides_a_shape():
    text = "g (float[n] x, int64[2] shape) => (float[?, ?] y) { y = Reshape (x, shape) }"
    prepared, shape = backend.prepare(parsed(text)), np.array([2, 3])
    for x in floats(6), -floats(6):
        np.testing.assert_array_equal(prepared.run([x, shape])[0], x.reshape(shape))
    shape[:] = 3, 2
    np.testing.assert_array_equal(prepared.run({"shape": shape, "x": x})["y"], x.reshape(3, 2))
    for inputs, message in [
        ([x], "Pass one for each"),
        ({"x": x, "other": shape}, r"Pass \['x', 'shape'\]"),
        ([x.astype("float64"), shape], "must have dtype float32"),
    ]:
        with pytest.raises(tx.Error, match=message):
            prepared.run(inputs)


def test_one_node_on_the_cpu_only():
    node, x = onnx.helper.make_node("Mul", ["x", "x"], ["y"]), floats(3)
    np.testing.assert_array_equal(backend.run_node(node, [x, x])[0], x * x)
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA")
    with pytest.raises(tx.Error, match="no device 'CUDA'"):
        backend.run_node(node, [x, x], "CUDA")
