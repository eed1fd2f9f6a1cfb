"""The hand schedules of examples/kernels give NumPy's results, in the code that they promise."""

import re
import subprocess
import sys

import numpy as np
import pytest

import tensorexpr as tx
from examples.kernels import EXAMPLES, blur, matmul, random_inputs
from tensorexpr import te


def build(example, sizes, target="native"):
    args = example.define(*sizes)
    return args, tx.build(example.schedule(args, tx.target(target)), args, target=target)


def assert_agrees(example, kernel, inputs):
    expected = example.reference(*inputs)
    tolerance = 1e-5 * np.abs(expected).max()
    np.testing.assert_allclose(kernel.apply(*inputs), expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_a_hand_schedule_is_right_at_a_size_that_no_tile_divides(example):
    args, kernel = build(example, example.small_sizes)
    assert_agrees(example, kernel, random_inputs(args))


@pytest.mark.parametrize("target", ["native", "portable"])
def test_matmul_is_right_when_it_cuts_k_into_blocks(target):
    args, kernel = build(matmul, (7, 16, 8300), target)
    assert_agrees(matmul, kernel, random_inputs(args))


def test_one_symbolic_matmul_serves_every_size():
    _, kernel = build(matmul, [te.var(name) for name in "mnk"])
    for sizes in [(1, 1, 1), (6, 64, 8), (13, 150, 31), (5, 70, 1100)]:
        assert_agrees(matmul, kernel, random_inputs(matmul.define(*sizes)))


def test_matmul_has_a_packed_fma_for_each_register_of_its_tile():
    target = tx.target()
    if not target.features & {"fma", "neon"}:
        pytest.skip("this machine has no FMA")
    _, kernel = build(matmul, (96, 128, 64))
    register = {64: "zmm", 32: "ymm", 16: "xmm"}[target.vector_bytes]
    packed = re.findall(rf"vfmadd\d+ps\s.*{register}|fmla\s+v\d+\.4s", kernel.get_source("asm"))
    assert len(packed) >= target.registers * 3 // 4


def test_an_example_runs_as_a_script():
    done = subprocess.run([sys.executable, blur.__file__], capture_output=True, text=True)
    assert done.stdout == "blur agrees with NumPy\n", done.stderr


def test_the_matmul_is_right_when_k_is_cut_into_blocks(monkeypatch):
    monkeypatch.setattr(matmul, "DEPTH", 4)
    args = matmul.define(13, 70, 75)
    s = matmul.schedule(args, tx.target())
    assert "k.outer" in str(tx.lower(s, args))
    tx.verify(s, args)


@pytest.mark.parametrize("depth", [4, 2048])
def test_the_matmul_is_right_when_a_is_cut_into_bands(monkeypatch, depth):
    monkeypatch.setattr(matmul, "DEPTH", depth)
    monkeypatch.setattr(matmul, "BAND_BYTES", 256)
    args = matmul.define(43, 70, 19)
    s = matmul.schedule(args, tx.target())
    assert "i.outer.outer" in str(tx.lower(s, args))
    tx.verify(s, args)
