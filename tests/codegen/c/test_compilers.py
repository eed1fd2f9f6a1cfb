"""The C under the oldest and the newest compilers, which differ most in float16."""

import ctypes
import re
import shutil
import subprocess

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks
from tests.codegen.c.test_operations import GROUPS, table_of
from tests.support import EXPORTS_V1
from tests.support.handmade_ir import RUNNABLE

H = np.float16


@pytest.fixture(params=["gcc-9", "gcc-11", "gcc", "clang-14", "clang-22"])
def compiler(request, monkeypatch):
    if not shutil.which(request.param):
        pytest.skip(f"{request.param} is not installed")
    monkeypatch.setenv("CC", f"{request.param} -Wall -Wextra -Werror")
    return request.param


@pytest.fixture(scope="module")
def halves(tmp_path_factory):
    """An object file with a function of `_Float16`s, more than fit in registers."""
    folder = tmp_path_factory.mktemp("halves")
    parameters = ", ".join(f"_Float16 {name}" for name in "abcdefghi")
    (folder / "f.c").write_text(f"_Float16 less({parameters}) {{ return a - i; }}")
    if subprocess.run(["gcc", "-fPIC", "-c", "f.c"], cwd=folder, capture_output=True).returncode:
        pytest.skip("gcc has no _Float16")
    return folder / "f.o"


def scaling(target):
    """It is serial, since a process cannot hold the libomp of two compilers."""
    A, x = te.placeholder((37,), "float16"), te.var("x", "float16")
    B = te.compute((37,), lambda i: A[i] * x + A[36 - i])
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 16)[1])
    return tx.build(s, [A, x, B], target, name="scale", strict_fp=True)


def test_float16_tensors_and_scalars(compiler, exhaustive):
    a = np.random.default_rng(0).standard_normal(37).astype(H)
    x = 1 + 2**-11 + 2**-30  # as a float it is a tie, which would be rounded down
    for target in RUNNABLE if exhaustive else (RUNNABLE[0], "portable"):
        np.testing.assert_array_equal(scaling(target).apply(a, x), a * H(x) + a[::-1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_operator_is_right_and_leaves_long_doubles_usable(compiler, exhaustive):
    target = TARGETS[RUNNABLE[0]]
    for group in GROUPS:
        table = table_of([group], target.vector_bytes)
        table.rows = table.rows if exhaustive else table.rows[-2:]
        table.check(target.name, optimize=2 if exhaustive else 0)
        assert np.exp(np.longdouble(0)) == 1


def test_float16_passes_to_and_from_a_function_of_another_compiler(compiler, halves):
    A, x = te.placeholder((5,), "float16"), te.var("x", "float16")
    B = te.compute((5,), lambda i: te.call_extern("float16", "less", *[A[i]] * 8, x))
    kernel = tx.build(te.create_schedule(B.op), [A, x, B], libraries=[halves])
    a = H([0, -1.5, 6e-8, 65504, np.inf])
    np.testing.assert_array_equal(kernel.apply(a, 0.1), a - H(0.1))


def test_an_export_rounds_the_float_that_c_passes_for_a_float16(tmp_path):
    scaling("portable").export(tmp_path)
    assert re.search(r"\bfloat x\b", (tmp_path / "scale.h").read_text())
    subprocess.run(["gcc", "-shared", "-fPIC", "scale.c"], cwd=tmp_path, check=True)
    a, b = np.arange(37, dtype=H), np.zeros(37, H)
    assert ctypes.CDLL(str(tmp_path / "a.out")).scale(a.ctypes, ctypes.c_float(1.1), b.ctypes) == 0
    np.testing.assert_array_equal(b, a * H(1.1) + a[::-1])


def test_an_export_of_version_1_takes_its_float16_scalar(halves):
    kernel = tx.load(EXPORTS_V1, "math")
    assert kernel.apply(H([1, 2, 3, 4]), 2.5).tolist() == [2.5, 5, 7.5, 10]


@pytest.mark.skipif(bool(host_lacks(TARGETS["sse"])), reason="it needs a compiler for x86")
@pytest.mark.parametrize("target", ["avxvnni", "avx512bf16"])
def test_a_compiler_from_before_a_target_builds_for_it(compiler, target):
    assert "vcvtph2ps" in scaling(target).get_source("asm")
