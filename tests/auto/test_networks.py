"""What the optimiser does for whole networks: layouts, packed weights, and attention."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.support.auto_cases import replayed
from tests.support.contractions import values
from tests.support.te_checks import numbers


def test_a_chain_has_its_channels_last_and_its_ends_as_declared():
    X = te.placeholder((1, 16, 6, 7), name="X")
    wide = ops.relu(ops.conv2d(X, te.constant(numbers((32, 16, 1, 1), high=1, low=-1))))
    spread = ops.conv2d(wide, te.constant(numbers((32, 1, 3, 3))), padding=1, groups=32)
    Y = ops.conv2d(spread, te.constant(numbers((16, 32, 1, 1))))
    s, x = tx.auto_schedule(Y), numbers((1, 16, 6, 7))
    nest = str(tx.lower(s, [X, Y]))
    assert "X: float32[1, 16, 6, 7]" in nest and "float32[1, 32, " not in nest
    assert nest == str(tx.lower(replayed(s), [X, Y]))
    np.testing.assert_array_equal(tx.build(s, [X, Y]).apply(x), tx.evaluate(Y, {X: x})[0])


@pytest.mark.parametrize(("dtype", "wide"), [("float32", None), ("int8", "int32")])
def test_a_call_packs_no_weights(dtype, wide):
    X, w = te.placeholder((30, 70), dtype), numbers((50, 70), dtype)
    Y = ops.dense(X, te.constant(w, name="W"), out_dtype=wide)
    s, x = tx.auto_schedule(Y, "sse"), numbers((30, 70), dtype)
    assert not any(str(name).startswith("W") for name in tx.analyze(s, [X, Y]))
    assert (tx.build(s, [X, Y]).apply(x) == x.astype("int32") @ w.T.astype("int32")).all()


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 16), ("int16", 18)])
def test_a_quantised_convolution_takes_dot_products(dtype, channels):
    random, shape = np.random.default_rng(0), (1, channels, 5, 11)
    X, x = te.placeholder(shape, dtype), values(random, shape, dtype)
    Y = ops.conv_integer(X, te.constant(values(random, (24, channels, 3, 3), "int8")), 3, padding=1)
    s = tx.auto_schedule(Y, "avx512vnni")
    assert "dotproduct" in str(tx.lower(s, [X, Y]).trace("avx512vnni")["dot_products"])
    np.testing.assert_array_equal(tx.build(s, [X, Y]).apply(x), tx.evaluate(Y, {X: x})[0])


def test_narrow_weights_are_not_widened_at_build_time():
    X, w = te.placeholder((4, 256)), numbers((256, 256), "int8")
    Y = X @ (te.constant(w) * 0.5)
    kernel, x = tx.build(tx.auto_schedule(Y), [X, Y]), numbers((4, 256))
    assert kernel.weights.size < 1.5 * w.size
    np.testing.assert_array_equal(kernel.apply(x), x @ w / 2)


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize("form", ["causal", "softmax"])
def test_attention_takes_linear_memory_and_skips_what_is_masked(form, target):
    length = 2048
    args = [te.placeholder((2, length, 64), name=name) for name in "QKV"]
    if form == "causal":
        Y = ops.attention(*args, is_causal=True)
    else:
        Y = ops.softmax(ops.matmul(*args[:2], transp_b=True)) @ args[2]
    report = tx.analyze(tx.auto_schedule(Y, target), [*args, Y])
    assert sum(stage.allocation for stage in report.values()) * 4 < 4 << 20
    most = max(stage.evaluations for stage in report.values())
    assert most == (length * (length + 1) if form == "causal" else 2 * length**2)
