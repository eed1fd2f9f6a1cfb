"""Branches, loops and sequences."""

import numpy as np
import pytest

import tensorexpr as tx
from tests.onnx.models import assert_agrees, floats, parsed


def test_a_scan_of_any_length_is_one_recurrence():
    text = """
    g (float[2, n, 3] xs, float[2, 3] h0) => (float[2, 3] h, float total, float[3, n, 2] ys) {
        zero = Constant <value_float = 0.0> ()
        h, total, ys = Scan <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-2],
            body = step (float[2, 3] before, float sum, float[2, 3] x)
                    => (float[2, 3] after, float more, float[3, 2] y) {
                mixed = MatMul (before, w)
                fed = Add (mixed, x)
                after = Tanh (fed)
                part = ReduceSum <keepdims = 0> (after)
                more = Add (sum, part)
                y = Transpose (fed)
            }> (h0, zero, xs)
    }"""
    w, h0 = floats(3, 3), floats(2, 3)
    kernel = tx.from_onnx(parsed(text, w=w)).build()
    for xs in floats(2, 1, 3), floats(2, 9, 3):
        h, total, ys = h0, 0, []
        for x in xs.transpose(1, 0, 2)[::-1]:
            ys.append((h @ w + x).T)
            h = np.tanh(h @ w + x)
            total += h.sum()
        for found, expected in zip(kernel.apply(xs, h0), (h, total, np.stack(ys, 1)), strict=True):
            np.testing.assert_allclose(found, expected, 1e-4, 1e-5)


def loop(body, count="count = Size (x)", condition="again = Identity (go)"):
    return parsed(f"""
    g (float[n] x, float[1] start) => (float[?] y) {{
        {count}
        yes = Constant <value = bool {{1}}> ()
        y = Loop (count, yes, start) <body = step (int64 i, bool go, float[?] before)
                => (bool again, float[?] after) {{ {body} {condition} }}>
    }}""")


def test_a_loop_over_a_symbolic_count():
    proto = loop("item = Gather (x, i)  half = Mul (before, start)  after = Add (half, item)")
    assert_agrees(proto, [floats(1), floats(1)], [floats(7), floats(1)])


def test_a_loop_whose_state_grows_is_written_out():
    body = "after = Concat <axis = 0> (before, x)"
    three = "count = Constant <value_int = 3> ()"
    assert_agrees(loop(body, three), [floats(2), floats(1)], compiled=False)
    with pytest.raises(tx.Error, match=r"\(Loop\): its steps differ.*sizes="):
        tx.from_onnx(loop(body))


def test_a_loop_may_end_early_but_not_on_data():
    count = "count = Constant <value_int = 1000000> ()"
    early = "two = Constant <value_int = 2> ()  again = Less (i, two)"
    body = "after = Add (before, start)"
    assert_agrees(loop(body, count, early), [floats(2), floats(1)], compiled=False)
    with pytest.raises(tx.Error, match=r"cond must be known.*the data of 'start'"):
        tx.from_onnx(loop(body, count, "again = Less (after, start)"))


def branches(otherwise):
    return parsed(f"""
    g (bool c, float[2] x) => (float[?] y) {{
        y = If (c) <then_branch = a () => (float[2] p) {{ p = Neg (x) }},
                    else_branch = b () => (float[?] q) {{ q = {otherwise} }}>
    }}""")


def test_data_may_choose_between_branches_of_one_shape():
    calls = ([np.array(c), floats(2)] for c in (False, True))
    assert_agrees(branches("Exp (x)"), *calls, compiled=False)
    with pytest.raises(tx.Error, match=r"\(If\): its input cond must be known.*'c'"):
        tx.from_onnx(branches("Concat <axis = 0> (x, x)"))


def test_sequences_inside_a_graph():
    proto = parsed("""
    g (float[n, 5] x) => (float[?, ?] y, float[?, ?, ?] z) {
        two = Constant <value_int = 2> ()
        front = Constant <value_int = -3> ()
        parts = SplitToSequence <axis = 1> (x, two)
        first = SequenceAt (parts, front)
        moved = SequenceInsert (parts, first, two)
        y = ConcatFromSequence <axis = -1> (moved)
        even = SequenceErase (moved)
        z = ConcatFromSequence <axis = 1, new_axis = 1> (even)
    }""")
    model, x = tx.from_onnx(proto), floats(3, 5)
    y, z = tx.evaluate(list(model.outputs.values()), {model.inputs["x"]: x})
    np.testing.assert_array_equal(y, x[:, [0, 1, 2, 3, 0, 1, 4]])
    np.testing.assert_array_equal(z, x[:, [[0, 1], [2, 3], [0, 1]]])
