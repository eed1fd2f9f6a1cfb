"""bfloat16: its rounding, and the arrays that carry it."""

import sys

import ml_dtypes
import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.ir import dtypes
from tests.support.te_checks import refused

BF16 = ml_dtypes.bfloat16
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def everywhere(outputs, inputs):
    """The results of `evaluate`, of scalar loops and of vectors."""
    yield tx.evaluate(outputs, inputs)
    for make in (te.create_schedule, tx.auto_schedule):
        yield tx.build(make(outputs), [*inputs, *outputs]).apply(*inputs.values())


def test_every_conversion_rounds_once():
    def near_ties(dtype, exponents):
        steps = [(odd << e, by) for e in exponents for odd in (257, 259, 511) for by in (-1, 0, 1)]
        signs = (1,) if dtype[0] == "u" else (1, -1)
        return np.array([sign * (tie + by) for tie, by in steps for sign in signs], dtype)

    wide = near_ties("float64", [40])
    arrays = [
        *(near_ties(f"{u}int32", [0, 16, 21]) for u in ("", "u")),
        *(near_ties(f"{u}int64", [16, 44, 45, 53]) for u in ("", "u")),
        np.concatenate([wide, wide * 2.0**79, wide * 2.0**-176, wide * 2.0**-182]),
    ]
    inputs = {te.placeholder(a.shape, a.dtype): a for a in arrays}
    want = [[dtypes.convert(value, "bfloat16") for value in a.tolist()] for a in arrays]
    for results in everywhere([ops.cast(each, "bfloat16") for each in inputs], inputs):
        assert [each.astype("float64").tolist() for each in results] == want
    assert te.constant(arrays[-1], "bfloat16").op.value.astype("float64").tolist() == want[-1]


def test_a_nan_survives_rounding_and_bits_survive_a_copy():
    nans = np.resize(np.uint32([0x7F800001, 0x7FFFFFFF, 0xFFFFFFFF]), 19).view("float32")
    bits = np.arange(1 << 16, dtype="uint16")
    N, B = te.placeholder(nans.shape), te.placeholder(bits.shape, "bfloat16")
    halves = te.compute(B.shape, lambda i: te.reinterpret(B[i], "float16"))
    outputs = [ops.cast(N, "bfloat16"), ops.identity(B), halves]
    for rounded, copy, half in everywhere(outputs, {N: nans, B: bits.view(BF16)}):
        assert np.isnan(rounded).all() and (copy.view("uint16") == bits).all()
        np.testing.assert_array_equal(half, bits.view("float16"))


def test_sums_round_once_and_types_promote():
    B, H = te.placeholder((1000,), "bfloat16"), te.placeholder((1000,), "float16")
    largest = te.compute((), lambda: te.saturating_cast(B[0] * 1e30, "float16"))
    outputs = [ops.sum(B), ops.matmul(B, B), ops.add(B, H), largest]
    assert [each.dtype for each in outputs] == ["bfloat16", "bfloat16", "float32", "float16"]
    for total, dot, _, end in everywhere(outputs, {B: np.ones(1000, BF16), H: np.ones(1000, "e")}):
        assert (total, dot, end) == (1000, 1000, 65504)


def test_torch_tensors_go_in_and_out():
    torch = pytest.importorskip("torch")
    x = torch.randn(5, 40, generator=torch.Generator().manual_seed(0)).bfloat16()
    X = te.placeholder((40, 5), "bfloat16")
    Y = X * 3 + 1
    schedule, y = tx.auto_schedule(Y), torch.empty(40, 5, dtype=torch.bfloat16)
    tx.build(schedule, [X, Y])(x.T, y)
    assert torch.equal(y, x.T * 3 + 1)
    assert tx.evaluate(Y, {X: x.T})[0].astype("float32").tolist() == y.tolist()
    assert te.constant(x).op.value.astype("float32").tolist() == x.tolist()
    tx.verify(schedule, [X, Y])


def test_arrays_need_ml_dtypes_and_source_does_not(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    X = te.placeholder((4,), "float32")
    Y = X.astype("bfloat16") * 0.1
    assert "0.100097656" in str(tx.lower(te.create_schedule(Y.op), [X, Y]))
    with refused("pip install ml_dtypes"):
        tx.evaluate(Y, {X: np.ones(4, "float32")})
