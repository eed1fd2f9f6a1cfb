"""Small models in ONNX's text format, and their comparison with ONNX's reference evaluator."""

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

import tensorexpr as tx
from tests.onnx.conformance import assert_matches


def parsed(text, opset=21, **weights):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header}\n{text}")
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def floats(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype("float32")


def assert_agrees(proto, *calls, compiled=True):
    """One import and one kernel, called with each list of arrays."""
    model, reference = tx.from_onnx(proto), ReferenceEvaluator(proto)
    kernel = model.build() if compiled else None
    for arrays in calls:
        expected = reference.run(None, dict(zip(model.inputs, arrays, strict=True)))
        if compiled:
            found = kernel.apply(*arrays)
        else:
            feeds = dict(zip(model.inputs.values(), arrays, strict=True))
            found = tx.evaluate(list(model.outputs.values()), feeds)
        assert_matches([found] if isinstance(found, np.ndarray) else found, expected, 1e-4, 1e-5)
    return model
