"""Exports of kernels that carry constants."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support import EXPORTS_V2


def affine(slopes=(1, 4, 9)):
    """`x * sqrt(slopes) + [10, 20, 30]`, with one weight that is computed and one that is not."""
    x = te.placeholder((te.var("n"), 3), name="x")
    squares, offsets = te.constant(np.float32(slopes)), te.constant(np.int8([10, 20, 30]))
    roots = te.compute((3,), lambda j: te.sqrt(squares[j]), name="roots")
    y = te.compute(x.shape, lambda i, j: x[i, j] * roots[j] + offsets[j], name="y")
    return tx.build(te.create_schedule(y.op), [x, y], "portable", "affine")


def row(kernel):
    return kernel.apply(np.ones((1, 3), "float32"))[0].tolist()


def test_stored_weights_of_version_2_load():
    assert row(tx.load(EXPORTS_V2, "affine")) == [11, 22, 33]


def test_a_new_export_replaces_the_weights_or_takes_them_away(tmp_path):
    affine().export(tmp_path)
    assert "#define affine_WEIGHT_BYTES 128\n" in (tmp_path / "affine.h").read_text()
    assert row(tx.load(affine((0, 1, 4)).export(tmp_path))) == [10, 21, 32]
    x = te.placeholder((3,))
    tx.build(te.create_schedule((y := x * 2).op), [x, y], name="affine").export(tmp_path)
    assert not (tmp_path / "affine.weights").exists()


@pytest.mark.parametrize("damage", [lambda data: data[:-1], lambda data: b"\1" + data[1:], None])
def test_damaged_weights_are_refused_and_never_overwritten(tmp_path, damage):
    file = affine().export(tmp_path) / "affine.weights"
    if damage is None:
        file.unlink()
    else:
        file.write_bytes(damage(file.read_bytes()))
        with pytest.raises(tx.Error, match=r"would overwrite .*affine\.weights"):
            affine().export(tmp_path)
    with pytest.raises(tx.Error, match=r"affine\.weights is damaged"):
        tx.load(tmp_path)
