"""One program with every kind of stage goes through each tool, with symbolic sizes."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te

IMAGE = np.random.default_rng(0).integers(0, 16, (9, 21)).astype("uint8")


def program():
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n, m), "uint8", "A")
    image, k = ops.extend(A, "edge"), te.reduce_axis((-1, 2), "k")
    wide = te.compute(None, lambda y, x: te.sum(image[y, x + k].astype("int32"), k) // 3, "wide")
    zeros = ops.full((256,), "int32", 0)
    counts = te.scatter(zeros, A.shape, lambda y, x: (A[y, x], 1), te.sum, "counts")

    def cell(R, y, x):
        before = te.if_then_else(te.all(y > 0, x > 0), R[y - 1, x] + R[y, x - 1], 0)
        return before % 101 + wide[y - 1, x] + counts[A[y, x]]

    R = te.recurrence(A.shape, cell, "int32", "R")
    return A, R, R[::-1, 1:]


def expected():
    padded = np.pad(IMAGE.astype("int32"), 1, "edge")
    wide = (padded[:-2, :-2] + padded[:-2, 1:-1] + padded[:-2, 2:]) // 3
    table = wide + np.bincount(IMAGE.ravel())[IMAGE]
    for y, x in np.ndindex(8, 20):
        table[y + 1, x + 1] += (table[y, x + 1] + table[y + 1, x]) % 101
    return table[::-1, 1:]


def wavefronts():
    A, R, out = program()
    s = te.create_schedule(out.op)
    y, x = R.op.axis
    s[R].skew(y, x, 1)
    s[R].reorder(x, y)
    s[R].parallel(y)
    s[out].reverse(out.op.axis[0])
    return s, [A, out]


def sizes(A):
    return dict(zip(A.shape, IMAGE.shape, strict=True))


def automatic():
    A, _, out = program()
    return tx.auto_schedule(out), [A, out]


@pytest.mark.parametrize("make", [wavefronts, automatic])
def test_it_is_evaluated_verified_analysed_profiled_and_exported(make, tmp_path):
    s, (A, out) = make()
    np.testing.assert_array_equal(tx.evaluate([out], {A: IMAGE})[0], expected())
    tx.verify(s, [A, out], sizes=sizes(A))
    assert tx.analyze(s, [A, out], sizes=sizes(A))["R"].evaluations == IMAGE.size - 1
    tx.build(s, [A, out]).export(tmp_path)
    np.testing.assert_array_equal(tx.load(tmp_path).apply(IMAGE), expected())
    timed = tx.build(s, [A, out], profile=True)
    timed.apply(IMAGE)
    assert timed.profile["R"].evaluations == IMAGE.size - 1


@pytest.mark.parametrize("make", [wavefronts, automatic])
def test_its_schedule_is_replayed(make):
    s, (A, out) = make()
    script = {}
    exec(s.to_python(), script)
    assert str(tx.lower(script["schedule"](out), [A, out])) == str(tx.lower(s, [A, out]))


def test_it_is_tuned(tmp_path):
    A, _, out = program()
    s = tx.tune(out, [A, out], 3, tmp_path / "log", sizes=sizes(A), progress=False)
    np.testing.assert_array_equal(tx.build(s, [A, out]).apply(IMAGE), expected())
