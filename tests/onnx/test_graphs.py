"""Whole graphs: their inputs and outputs, shape arithmetic, and functions."""

import itertools
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.ir.node import postorder
from tensorexpr.tensor.compute import PlaceholderOp
from tests.onnx.conformance import assert_matches
from tests.onnx.models import assert_agrees, floats, parsed
from tests.support import ROOT

HEADS = """
heads (float[batch, length, 6] x) => (float[batch, 2, length, length] y, int64[4] shape) {
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    front = Constant <value_ints = [0]> ()
    last = Constant <value_ints = [-1]> ()
    tail = Constant <value_ints = [2, -1]> ()
    given = Shape (x)
    leading = Slice (given, front, last)
    wanted = Concat <axis = 0> (leading, tail)
    split = Reshape (x, wanted)
    q = Transpose <perm = [0, 2, 1, 3]> (split)
    k = Transpose <perm = [0, 2, 3, 1]> (split)
    scores = MatMul (q, k)
    shape = Shape (scores)

    n = Gather (given, one)
    columns = Range (zero, n, one)
    rows = Unsqueeze (columns, last)
    visible = LessOrEqual (columns, rows)
    ones = ConstantOfShape <value = int64[1] {1}> (four)
    is_open = Equal (shape, last)
    target = Where (is_open, ones, shape)
    mask = Expand (visible, target)
    least = Constant <value_float = -1e9> ()
    masked = Where (mask, scores, least)
    y = Softmax (masked)
}
"""


def heads():
    return parsed(HEADS, four=np.array([4]))


def leaves(tensor):
    found = postorder([tensor], operands=lambda each: each.op.input_tensors)
    return {each.name for each in found if isinstance(each.op, PlaceholderOp)}


def test_one_kernel_takes_any_batch_and_length():
    model = tx.from_onnx(heads())
    outputs = list(model.outputs.values())
    kernel = tx.build(te.create_schedule(outputs), [model.inputs["x"], *outputs])
    for x in floats(1, 1, 6), floats(3, 17, 6):
        assert_matches(kernel.apply(x), ReferenceEvaluator(heads()).run(None, {"x": x}), 1e-4, 1e-6)
    batch, length = model.sizes.values()
    assert [*map(str, model.outputs["y"].shape)] == [str(batch), "2", str(length), str(length)]


def test_masks_stay_expressions_and_scalars_become_literals():
    model = tx.from_onnx(heads(), sizes={"batch": 1, "length": 4})
    assert not model.sizes and leaves(model.outputs["y"]) == {"x"}


def test_arithmetic_on_sizes_is_folded():
    proto = parsed("""
    g (float[n, m, 4] x)
      => (float[?, ?] a, float[?] b, float[n, m, 4] c, float[?, ?] d, float[?, 2] e) {
        two = Constant <value_ints = [2]> ()
        size = Size (x)
        half = Div (size, two)
        narrow = Cast <to = 6> (half)
        wide = Cast <to = 7> (narrow)
        pairs = Concat <axis = 0> (wide, two)
        a = Reshape (x, pairs)
        shape = Shape (x)
        count = ReduceProd (shape)
        b = Reshape (x, count)
        real = Cast <to = 1> (size)
        root = Sqrt (real)
        c = Div (x, root)
        d = Flatten <axis = -1> (x)
        rest = Constant <value_ints = [-1, 2]> ()
        e = Reshape (x, rest)
    }""")
    model = assert_agrees(proto, [floats(2, 3, 4)], [floats(5, 1, 4)], compiled=False)
    assert not model.outputs["a"].op.preconditions
    assert "//" not in str(model.outputs["e"].shape)


def test_slices_of_a_symbolic_axis(exhaustive):
    ends = [-(2**63), -9, -2, -1, 0, 1, 3, 9, 2**31 - 1, 2**63 - 1]
    spans = list(itertools.product(ends, ends, [1, 2, -1, -3]))[:: 1 if exhaustive else 7]
    weights = {f"c{abs(n)}{'m' * (n < 0)}": np.array([n]) for n in {*ends, 2, -3}}
    names = {int(array[0]): name for name, array in weights.items()}
    nodes = [
        f"y{at} = Slice (x, {names[start]}, {names[end]}, c0, {names[step]})"
        for at, (start, end, step) in enumerate(spans)
    ]
    outputs = ", ".join(f"float[?] y{at}" for at in range(len(spans)))
    model = tx.from_onnx(
        parsed(f"g (float[n] x) => ({outputs}) {{ {' '.join(nodes)} }}", **weights)
    )
    for x in map(floats, (1, 5)):
        results = tx.evaluate(list(model.outputs.values()), {model.inputs["x"]: x})
        for (start, end, step), found in zip(spans, results, strict=True):
            expected = x[max(start, -len(x)) : end : step]  # ONNX clamps a start to element 0
            np.testing.assert_array_equal(found, expected, f"{start}:{end}:{step} of {len(x)}")


def test_outputs_that_are_inputs_constants_or_each_other():
    proto = parsed(
        """
        g (float[3] x, float[n] unused, float[2] w)
          => (float[3] x, float[2] w, float[3] a, float[3] b) {
            a = Relu (x)
            b = Identity (a)
        }""",
        w=floats(2),
    )
    model = assert_agrees(proto, [floats(3), floats(4)])
    assert list(model.inputs) == ["x", "unused"] and list(model.outputs) == ["x", "w", "a", "b"]


def test_inputs_by_name_and_stages_added_by_hand():
    model = tx.from_onnx(parsed("g (float[?] a, float[1] b) => (float[?] y) { y = Sub (a, b) }"))
    a, b = floats(5), floats(1)
    assert list(model.sizes) == ["a.0"]
    np.testing.assert_array_equal(model.build().apply(b=b, a=a), a - b)
    feeds = dict(zip(model.inputs.values(), (a, b), strict=True))
    assert tx.evaluate(ops.argmax(model.outputs["y"]), feeds) == [a.argmax()]


def test_functions_of_the_model_with_attributes_and_defaults():
    proto = parsed("""
    g (float[2, 3] x) => (float[2, 3] a, float[2, 3] b) {
        a = local.outer <slope = 0.5> (x)
        b = local.inner (x)
    }
    <domain: "local", opset_import: ["" : 21, "local" : 1]>
    outer <slope> (x) => (y) { half = local.inner <alpha: float = @slope> (x)  y = Add (half, x) }
    <domain: "local", opset_import: ["" : 21]>
    inner <alpha: float = 0.25> (x) => (y) { y = Elu <alpha: float = @alpha> (x) }
    """)
    model, x = tx.from_onnx(proto), floats(2, 3)
    a, b = tx.evaluate(list(model.outputs.values()), {model.inputs["x"]: x})
    np.testing.assert_allclose(a, np.where(x < 0, 0.5 * np.expm1(x), x) + x, 1e-5)
    np.testing.assert_allclose(b, np.where(x < 0, 0.25 * np.expm1(x), x), 1e-5)


def test_older_opsets_have_attributes_for_inputs():
    text = """
    g (float[2, 3, 4] x) => (float[2, 2, 4] y) {
        part = Slice <starts = [1], ends = [9], axes = [1]> (x)
        wide = Unsqueeze <axes = [0]> (part)
        back = Squeeze <axes = [0]> (wide)
        clipped = Clip <min = -0.5> (back)
        y = Softmax (clipped)
    }"""
    model, x = tx.from_onnx(parsed(text, opset=9)), floats(2, 3, 4)
    powers = np.exp(np.maximum(x[:, 1:], -0.5))
    (y,) = tx.evaluate(model.outputs["y"], {model.inputs["x"]: x})
    np.testing.assert_allclose(y, powers / powers.sum((1, 2), keepdims=True), 1e-5)


def test_external_and_sparse_weights(tmp_path):
    text = "g (float[2, 8] x) => (float[2, 4] y) { y = Gemm <transB = 1> (x, w, bias) }"
    proto, x, w = parsed(text, w=floats(4, 8)), floats(2, 8), floats(4, 8)
    parts = np.array([7], "float32"), "bias"
    proto.graph.sparse_initializer.append(
        onnx.helper.make_sparse_tensor(
            onnx.numpy_helper.from_array(*parts), onnx.numpy_helper.from_array(np.array([2])), [4]
        )
    )
    onnx.save(proto, tmp_path / "net.onnx", save_as_external_data=True, size_threshold=0)
    model = tx.from_onnx(str(tmp_path / "net.onnx"))
    (y,) = tx.evaluate(model.outputs["y"], {model.inputs["x"]: x})
    np.testing.assert_allclose(y, x @ w.T + [0, 0, 7, 0], 1e-5)


@pytest.mark.parametrize(
    ("script", "output"),
    [
        ("import sys, tensorexpr; print('onnx' in sys.modules)", "False"),
        (
            "import sys; sys.modules['onnx'] = None\n"
            "from tensorexpr.command import main; main(['bench', 'net.onnx'])",
            "pip install 'tensorexpr[onnx]'",
        ),
    ],
)
def test_onnx_is_imported_on_use(script, output):
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert output in done.stdout + done.stderr and "Traceback" not in done.stderr


def test_a_log_softmax_that_is_written_out_does_not_overflow():
    text = """
    g (float[3] x) => (float[3] y) {
        powers = Exp (x)
        total = ReduceSum (powers, last)
        logarithm = Log (total)
        y = Sub (x, logarithm)
    }"""
    model = tx.from_onnx(parsed(text, last=np.array([-1])))
    (y,) = tx.evaluate(model.outputs["y"], {model.inputs["x"]: np.float32([1000, 0, 1000])})
    np.testing.assert_allclose(y, np.array([0, -1000, 0]) - np.log(2), 1e-6)


def test_the_first_and_last_rows_of_a_symbolic_axis_broadcast():
    text = """
    g (float[n, m] x) => (float[n, m] y) {
        first = Slice (x, zero, one, zero)
        last = Slice (x, back, far, one)
        centred = Sub (x, first)
        y = Mul (centred, last)
    }"""
    ends = {"zero": 0, "one": 1, "back": -1, "far": 2**63 - 1}
    proto = parsed(text, **{name: np.array([end]) for name, end in ends.items()})
    assert_agrees(proto, [floats(3, 4)], [floats(1, 1)], compiled=False)
    with pytest.raises(tx.Error, match="is empty"):
        tx.from_onnx(proto).build().apply(floats(0, 4))
    assert tx.from_onnx(proto, sizes={"n": 0}).outputs["y"].shape[0] == 0


@pytest.mark.parametrize("start, step", [(0, 1), (0.5, 1), (-1, 0.75), (9, -2)])
def test_a_range_of_floats_may_end_at_a_size(start, step):
    text = """
    g (float[n] x) => (float[?] y) {
        size = Size (x)
        limit = Cast <to = 1> (size)
        y = Range (start, limit, step)
    }"""
    proto = parsed(text, start=np.array(start, "float32"), step=np.array(step, "float32"))
    assert_agrees(proto, *([floats(n)] for n in (0, 1, 5, 12)), compiled=False)


def test_a_real_signal_may_lack_its_last_axis():
    def spectrum(shape, signal):
        text = f'g (float{shape} x) => (float[?, ?, ?, 2] y) {{ y = STFT (x, step, "", size) }}'
        model = tx.from_onnx(parsed(text, step=np.array(2), size=np.array(4)))
        return tx.evaluate(model.outputs["y"], {model.inputs["x"]: signal})[0]

    x = floats(2, 8)
    assert np.array_equal(spectrum([2, 8], x), spectrum([2, 8, 1], x[..., None]))


def test_nodes_may_be_listed_in_any_order():
    proto = parsed("""
    g (float[2] x, bool c) => (float[2] y) {
        a = Neg (x)
        b = Exp (a)
        chosen = If (c) <
            then_branch = t () => (float[2] r) { s = Add (b, b) r = Neg (s) },
            else_branch = e () => (float[2] r) { r = Abs (a) }
        >
        y = Mul (chosen, x)
    }""")
    x, nodes = floats(2), list(proto.graph.node)
    for order in itertools.permutations(nodes):
        proto.graph.ClearField("node")
        proto.graph.node.extend(order)
        model = tx.from_onnx(proto)
        feeds = dict(zip(model.inputs.values(), [x, np.array(True)], strict=True))
        assert np.allclose(tx.evaluate(model.outputs["y"], feeds)[0], -2 * np.exp(-x) * x)
    with pytest.raises(tx.Error, match="cycle"):
        tx.from_onnx(parsed("g (float[2] x) => (float[2] y) { a = Add (x, y) y = Neg (a) }"))
