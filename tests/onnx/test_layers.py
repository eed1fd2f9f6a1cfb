"""What ONNX's node tests leave out of the layers, against ONNX Runtime."""

import numpy as np
import onnx
import pytest

import tensorexpr as tx
from tests.onnx.conformance import assert_matches
from tests.onnx.models import floats

onnxruntime = pytest.importorskip("onnxruntime")


def integers(dtype, *shape):
    limits, rng = np.iinfo(dtype), np.random.default_rng(sum(shape))
    return np.asarray(rng.integers(limits.min, limits.max, shape, dtype, endpoint=True))


def one_node(op, data, *constants, outputs=1, opset=21, domain="", **attributes):
    """The first input's extents are symbolic, but for its second. None leaves an input out."""
    make, given = onnx.helper, {f"c{at}": each for at, each in enumerate(constants)}
    names = ["" if each is None else name for name, each in given.items()]
    results = [f"y{at}" for at in range(outputs)]
    shape = [n if at == 1 else f"d{at}" for at, n in enumerate(data.shape)]
    graph = make.make_graph(
        [make.make_node(op, ["x", *names], results, domain=domain, **attributes)],
        op,
        [make.make_tensor_value_info("x", make.np_dtype_to_tensor_dtype(data.dtype), shape)],
        [make.make_empty_tensor_value_info(name) for name in results],
        [onnx.numpy_helper.from_array(np.asarray(given[name]), name) for name in names if name],
    )
    opsets = [make.make_opsetid("", opset), make.make_opsetid("com.microsoft", 1)]
    return make.make_model(graph, opset_imports=opsets, ir_version=10), data


def recurrent(op, gates, *more, **attributes):
    weights = floats(2, gates * 4, 5), floats(2, gates * 4, 4), floats(2, gates * 8)
    given = floats(4, 3, 5), *weights, np.int32([4, 1, 3]), floats(2, 3, 4), *more
    attributes |= {"direction": "bidirectional", "hidden_size": 4}
    return one_node(op, *given, outputs=2 + (op == "LSTM"), **attributes)


def resize(scales, roi=None, **attributes):
    return one_node("Resize", IMAGE, roi, np.float32([1, 1, *scales]), **attributes)


def four_bits(zero_points, bias=None, **attributes):
    given = floats(3, 40), integers("uint8", 5, 3, 8), floats(15), zero_points, None, bias
    attributes |= {"K": 40, "N": 5, "block_size": 16}
    return one_node("MatMulNBits", *given, domain="com.microsoft", **attributes)


def quantized(op, *others, **attributes):
    given = BYTES, SCALE, ZERO, *others
    return one_node(op, *given, domain="com.microsoft", **attributes)


IMAGE, FILTER, BYTES = floats(2, 4, 7, 10), floats(4, 2, 3, 2), integers("uint8", 2, 4, 7, 10)
CELL = floats(2, 3, 4) / 2, floats(2, 12)
SCALE, ZERO, WINDOW = np.float32(0.02), np.uint8(120), {"kernel_shape": [3, 2], "strides": [2, 3]}
MODELS = {
    "same upper": one_node("Conv", IMAGE, FILTER, group=2, auto_pad="SAME_UPPER", **WINDOW),
    "same lower": one_node("AveragePool", IMAGE, auto_pad="SAME_LOWER", **WINDOW),
    "transposed, same": one_node(
        "ConvTranspose", IMAGE, FILTER, floats(2), auto_pad="SAME_LOWER", strides=[2, 1]
    ),
    "indices": one_node("MaxPool", IMAGE, outputs=2, pads=[1, 0, 1, 1], ceil_mode=1, **WINDOW),
    "indices by column": one_node("MaxPool", IMAGE, outputs=2, storage_order=1, **WINDOW),
    "broadcast scale": one_node("LayerNormalization", IMAGE, floats(7, 10), outputs=3, axis=2),
    "rnn": recurrent(
        "RNN", 1, activations=["LeakyRelu", "ScaledTanh"], activation_alpha=[0.3, 2.0],
        activation_beta=[0.5],
    ),
    "gru": recurrent("GRU", 3, clip=1.5),
    "gru, linear first": recurrent("GRU", 3, linear_before_reset=1),
    "lstm": recurrent("LSTM", 4, *CELL, clip=1.5),
    "coupled": recurrent(
        "LSTM", 4, *CELL, input_forget=1, activations=["Sigmoid", "Softsign", "Relu"] * 2
    ),
    "tenths": resize([1.3, 0.7], mode="linear"),
    "antialias": resize([0.5, 0.3], mode="cubic", antialias=1, exclude_outside=1),
    "crop": resize(
        [2, 1.5], np.float32([0, 0, 0.2, -0.1, 1, 1, 0.9, 1.2]), mode="linear",
        coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0,
    ),
    "old resize": one_node("Resize", IMAGE, np.float32([1, 1, 2, 3]), opset=10),
    "empty roi": resize([2, 2], np.float32([]), opset=11),
    "integer convolution": one_node(
        "QLinearConv", BYTES, SCALE, ZERO, integers("uint8", 4, 2, 3, 2), abs(floats(4)) / 99,
        np.full(4, 99, "uint8"), SCALE * 9, ZERO, np.int32([5, -900, 0, 70]), group=2, pads=[1] * 4,
    ),
    "columns' zero points": one_node(
        "MatMulInteger", BYTES, integers("uint8", 10, 3), ZERO, integers("uint8", 3)
    ),
    "attention with a cache": one_node(
        "Attention", floats(2, 3, 16), floats(2, 3, 8), floats(2, 3, 6), None, floats(2, 2, 5, 4),
        floats(2, 2, 5, 3), outputs=3, opset=23, is_causal=1, q_num_heads=4, kv_num_heads=2,
    ),
    "four bits": four_bits(None, floats(5)),
    "packed zero points": four_bits(integers("uint8", 10)),
    "float zero points": four_bits(floats(5, 3)),
}  # fmt: skip


@pytest.mark.parametrize("name", MODELS)
def test_a_layer_matches_onnx_runtime(name, exhaustive):
    proto, data = MODELS[name]
    expected = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": data})
    model = tx.from_onnx(proto)
    found = tx.evaluate(list(model.outputs.values()), {model.inputs["x"]: data})
    assert_matches(found, expected, 1e-4, 1e-4)
    if exhaustive or name == "four bits":
        found = model.build().apply(data)
        assert_matches([found] if isinstance(found, np.ndarray) else found, expected, 1e-4, 1e-4)


ROWS, RESULT = integers("uint8", 3, 10), (np.float32(0.031), np.uint8(99))
PRODUCT = ROWS, SCALE, ZERO, integers("int8", 5, 10) // 2, abs(floats(5)) / 99, np.zeros(5, "int8")
QUANTIZED = {
    "add": quantized("QLinearAdd", integers("uint8", 4, 1, 1), SCALE * 2, ZERO, *RESULT),
    "multiply": quantized("QLinearMul", integers("uint8", 4, 1, 1), SCALE, ZERO, *RESULT),
    "sigmoid": quantized("QLinearSigmoid", *RESULT),
    "leaky": quantized("QLinearLeakyRelu", *RESULT, alpha=0.2),
    "average": quantized("QLinearAveragePool", *RESULT, pads=[1] * 4, **WINDOW),
    "global": quantized("QLinearGlobalAveragePool", *RESULT, channels_last=0),
    "product": one_node(
        "QGemm", *PRODUCT, np.int32([5, -900, 0, 70, 1]), *RESULT, domain="com.microsoft", transB=1,
        alpha=0.5,
    ),
    "float product": one_node("QGemm", *PRODUCT, domain="com.microsoft", transB=1),
}  # fmt: skip


def rewired(proto, data, inputs=None, **attributes):
    """For what `one_node` cannot say: other inputs, or an attribute named like its keywords."""
    (node,) = proto.graph.node
    node.input[:] = inputs or list(node.input)
    node.attribute.extend(onnx.helper.make_attribute(*each) for each in attributes.items())
    return proto, data


QUANTIZED["concatenate"] = rewired(
    *quantized("QLinearConcat", *RESULT, axis=1), ["c2", "c3", "x", "c0", "c1", "x", "c2", "c3"]
)
for version in 12, 13:
    QUANTIZED[f"softmax {version}"] = rewired(
        *quantized("QLinearSoftmax", np.float32(1 / 256), np.uint8(0), axis=2), opset=version
    )


@pytest.mark.parametrize("name", QUANTIZED)
def test_a_quantized_layer_is_within_a_step_of_onnx_runtime(name):
    proto, data = QUANTIZED[name]
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": data})
    model = tx.from_onnx(proto)
    (found,) = tx.evaluate(list(model.outputs.values()), {model.inputs["x"]: data})
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    gaps = abs(found.astype("float32") - expected)
    assert gaps.max() <= 1 and gaps.mean() < 0.05


@pytest.mark.parametrize(
    "model, message",
    [
        (one_node("Conv", IMAGE, FILTER, group=2, kernel_shape=[3, 3]), "its kernel_shape is"),
        (one_node("MaxPool", IMAGE, auto_pad="SAME", **WINDOW), "its auto_pad is 'SAME'"),
        (one_node("ConvTranspose", IMAGE, FILTER, output_shape=[9, 9]), "images are symbolic"),
        (resize([2]), "3 scales for 4 axes"),
        (resize([2, 0]), "Use numbers above 0"),
        (recurrent("GRU", 3, activations=["Sigmoid", "Swish"] * 2), "'swish'. Use one of"),
        (recurrent("GRU", 4), r"Give it the shape \[12, "),
        (four_bits(None, bits=2), "only weights of 4 bits"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_layer_is_explained(model, message):
    with pytest.raises(tx.Error, match=message):
        tx.from_onnx(model[0])


def test_an_average_on_which_the_runtimes_disagree_is_refused():
    options = {"kernel_shape": [2], "strides": [2], "ceil_mode": 1, "count_include_pad": 1}
    proto, _ = one_node("AveragePool", floats(1, 1, 4), **options)
    assert tx.from_onnx(proto, sizes={"d2": 4}).outputs["y0"].shape[2] == 2
    with pytest.raises(tx.Error, match="its meaning is open"):
        tx.from_onnx(proto, sizes={"d2": 5})
