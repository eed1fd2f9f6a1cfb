"""The `tensorexpr` command."""

import re
import subprocess
import sys

import numpy as np
import onnx
import pytest

import tensorexpr as tx
from tensorexpr.command import main
from tests.onnx.models import floats, parsed
from tests.support import ROOT

NET = """
g (float[batch, 8] x) => (float[batch, 8] y) {
    [first] a = MatMul (x, w)
    [second] y = MatMul (a, w)
}"""


@pytest.fixture
def net(tmp_path):
    onnx.save(parsed(NET, w=floats(8, 8)), tmp_path / "net.onnx")
    return str(tmp_path / "net.onnx")


def test_compile(net, tmp_path):
    assert main(["compile", net, "-o", str(tmp_path / "out"), "--size", "batch=2"]) == 0
    x, w = floats(2, 8), floats(8, 8)
    assert (tmp_path / "out" / "model.h").exists()
    np.testing.assert_allclose(tx.load(tmp_path / "out").apply(x), x @ w @ w, 1e-4, 1e-5)


def test_bench_times_each_node(net, capsys):
    assert main(["bench", net, "--size", "batch=2", "--seconds", "0"]) == 0
    total, _, _, _, *rows = capsys.readouterr().out.splitlines()
    assert re.match(r"[\d.]+ ms, the median of 3 calls", total)
    assert [row.split()[:2] for row in rows] == [["first", "MatMul"], ["second", "MatMul"]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bench", "{}"], "Add --size batch=N"),
        (["bench", "{}", "--size", "n=1"], "no dimension named 'n'"),
        (["bench", "{}", "--target", "abacus"], "abacus"),
        (["compile", "{}", "-o", "{}"], "File exists"),
    ],
)
def test_an_error_is_one_message(net, capsys, arguments, message):
    assert main([each.format(net) for each in arguments]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tensorexpr: ") and message in line


def test_the_module_runs_the_command():
    command = [sys.executable, "-m", "tensorexpr", "bench", "net.onnx", "--size", "batch"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 2 and "is not NAME=N" in done.stderr
