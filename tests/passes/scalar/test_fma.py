"""One element has one value: FMAs follow the definition, and never the schedule or the compiler."""

import ctypes
import re
import subprocess

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.support.te_checks import product, schedule_of

DATA = np.random.default_rng(0).standard_normal((3, 16, 67)).astype("float32")
has_fma = pytest.mark.skipif(
    tx.target().features.isdisjoint({"fma", "neon"}), reason="this machine has no FMA"
)


def vectorized(s, *tensors):
    for tensor in tensors:
        s[tensor].vectorize(s[tensor].split(tensor.op.axis[-1], 16)[1])
    return s


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("is_normalized", [False, True])
@pytest.mark.parametrize(
    "element",
    [
        lambda x, y: x * 0.11,
        lambda x, y: -(x * y),
        lambda x, y: x * y + x * 0.3,
        lambda x, y: te.if_then_else(x > -9, x * y, 0.0),
        lambda x, y: te.exp(x * y),
        lambda x, y: te.tanh(x) * te.sigmoid(y) - te.erf(y),
    ],
)
def test_an_inlined_element_cancels_its_own_maximum(element, is_normalized, compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    X, Y = te.placeholder(DATA.shape[1:]), te.placeholder(DATA.shape[1:])
    P = te.compute(X.shape, lambda i, j: element(X[i, j], Y[i, j]))
    below = P - ops.max(P, 1, keepdims=True)
    s = vectorized(schedule_of(below), below)
    s[P].compute_inline()
    found = tx.build(s.normalize() if is_normalized else s, [X, Y, below]).apply(*DATA[:2])
    assert (found.max(1) == 0).all()


def test_a_product_that_is_written_twice_cancels_too():
    X, k = te.placeholder(DATA.shape[1:]), te.reduce_axis((0, 67))
    peak = te.compute((16,), lambda i: te.max(X[i, k] * 0.11, axis=k))
    below = te.compute(X.shape, lambda i, j: 0.11 * X[i, j] - peak[i])
    steps = te.compute(X.shape, lambda i, j: X[i, j] * 0.7 - X[i, j // 2] * 0.7)
    s = schedule_of(below, steps)
    s.cache_read(X, "local", [peak])
    found, differences = tx.build(s, [X, below, steps]).apply(DATA[0])
    assert (found.max(1) == 0).all() and (differences[:, 0] == 0).all()


def test_equal_products_of_different_tensors_cancel():
    X, Y = te.placeholder(DATA.shape[1:]), te.placeholder(DATA.shape[1:])
    outputs = te.compute(X.shape, lambda *at: (X[at] * 0.3 - Y[at] * 0.3, X[at] ** 2 - Y[at] ** 2))
    assert not np.any(tx.build(schedule_of(*outputs), [X, Y, *outputs]).apply(DATA[0], DATA[0]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_function_of_the_c_library_has_the_same_bits_on_constants(dtype):
    P = te.compute((48,), lambda i: te.sinh(i.astype(dtype) * 0.11))
    stored = te.compute((48,), lambda i: P[i])
    gap = te.compute((48,), lambda i: P[i] - stored[i])
    s = schedule_of(gap)
    s[P].compute_inline()
    s[gap].unroll(gap.op.axis[0])
    assert not tx.build(s, [gap]).apply().any()


def test_a_scaled_softmax_of_a_masked_row_is_uniform():
    X, x = te.placeholder(DATA.shape[1:]), DATA[0].copy()
    x[3] = np.finfo("float32").min
    Y = ops.softmax(X * 80**-0.5)
    np.testing.assert_allclose(tx.build(tx.auto_schedule(Y), [X, Y]).apply(x)[3], 1 / 67, 1e-6)


def test_bits_do_not_depend_on_inlining_vectors_or_tiles():
    X, Y, Z = (te.placeholder(DATA.shape[1:]) for _ in range(3))
    P = te.compute(X.shape, lambda i, j: X[i, j] * Y[i, j])
    Q = te.compute(X.shape, lambda i, j: te.exp(P[i, j] + Z[i, j]) * X[i, 0] + Y[i, 0] * Z[i, 0])
    R = te.compute((16, 66), lambda i, j: Q[i, j] * 0.3 - Q[i, j + 1])
    inlined, attached = vectorized(schedule_of(R), R), vectorized(schedule_of(R), Q)
    te.schedule.AutoInlineInjective(inlined)
    attached[Q].compute_at(attached[R], attached[R].split(R.op.axis[1], 20)[0])
    first, *others = (
        tx.build(s, [X, Y, Z, R]).apply(*DATA)
        for s in (schedule_of(R), inlined, attached, tx.auto_schedule(R))
    )
    for found in others:
        np.testing.assert_array_equal(found, first)


@has_fma
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("lanes", [1, 2, 16])
def test_a_product_in_a_sum_is_fused_unless_strict_fp_forbids_it(lanes, compiler, monkeypatch):
    monkeypatch.setenv("CC", compiler)
    X, Y, Z = (te.placeholder(DATA.shape[1:]) for _ in range(3))
    outputs = te.compute(
        X.shape, lambda *at: (X[at] * Y[at] + Z[at], X[at] * Z[at] - Y[at], X[at] - Y[at] * Z[at])
    )
    s = schedule_of(*outputs)
    s[outputs[0]].vectorize(s[outputs[0]].split(outputs[0].op.axis[1], lanes)[1])
    for strict_fp, (x, y, z) in ((True, DATA), (False, DATA.astype("float64"))):
        found = tx.build(s, [X, Y, Z, *outputs], strict_fp=strict_fp).apply(*DATA)
        np.testing.assert_array_equal(found, np.float32([x * y + z, x * z - y, x - y * z]))


@has_fma
def test_a_sum_swallows_an_inlined_or_padded_product_that_nothing_else_reads():
    A, B, _, _ = product(8, 32, 9)
    P, k = te.compute((8, 9, 32), lambda i, k, j: A[i, k] * B[k, j]), te.reduce_axis((0, 9))
    for term in (
        lambda i, j: P[i, k, j],
        lambda i, j: te.if_then_else(k < 9, A[i, k] * B[k, j], 0),
    ):
        C = te.compute((8, 32), lambda i, j: te.sum(term(i, j), axis=k))
        s = schedule_of(C)
        te.schedule.AutoInlineInjective(s)
        assert re.search("fmadd|fmla", tx.build(s, [A, B, C]).get_source("asm"))


@pytest.mark.parametrize("compiler", ["gcc", "gcc-11", "clang"])
def test_exported_c_is_right_under_other_flags_or_does_not_compile(compiler, tmp_path):
    X = te.placeholder(DATA.shape[1:])
    Y = ops.softmax(X * 80**-0.5)
    kernel = tx.build(tx.auto_schedule(Y), [X, Y], name="scaled")
    kernel.export(tmp_path)
    x = DATA[0].copy()
    x[3] = np.finfo("float32").min

    def compiled(flag):
        command = [compiler, "-O2", flag, *kernel.target.flags, "-fPIC", "-c", "scaled.c"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)

    for flag in ("-ffast-math", "-Ofast", "-ffinite-math-only"):
        assert "Add -fno-fast-math" in compiled(flag).stderr
    for number, flag in enumerate(["-std=gnu17", "-funsafe-math-optimizations"]):
        assert compiled(flag).returncode == 0
        library, y = tmp_path / f"{number}.so", np.empty_like(x)
        subprocess.run(["gcc", "-shared", tmp_path / "scaled.o", "-o", library], check=True)
        assert ctypes.CDLL(str(library)).scaled(x.ctypes, y.ctypes) == 0
        np.testing.assert_allclose(y, kernel.apply(x), rtol=1e-6)


def test_exported_c_without_floats_takes_fast_math(tmp_path):
    X = te.placeholder((8,), "int32")
    Y = X * 3
    tx.build(schedule_of(Y), [X, Y], name="whole").export(tmp_path)
    assert subprocess.run(["gcc", "-Ofast", "-c", "whole.c"], cwd=tmp_path).returncode == 0


@has_fma
def test_the_users_own_c_is_still_contracted():
    X = te.placeholder((8,))
    Y = te.compute((8,), lambda i: te.call_extern("float32", "own", X[i]))
    s = schedule_of(Y)
    s[Y].pragma(Y.op.axis[0], "import_c", "float own(float x) { return x * x + x; }")
    for strict_fp in (False, True):
        assembly = tx.build(s, [X, Y], strict_fp=strict_fp).get_source("asm")
        assert bool(re.search("fmadd", assembly)) != strict_fp
