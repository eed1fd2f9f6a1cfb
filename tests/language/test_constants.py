"""Constants: what runs at build time, and what a kernel carries."""

import pickle

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.schedule import weights

RNG = np.random.default_rng(0)


def scaled(array):
    """`x * sqrt(array + 1)`, and the stage of the square roots."""
    x = te.placeholder((te.var("n"), len(array)), name="x")
    W = te.constant(array, name="W")
    root = te.compute(W.shape, lambda j: te.sqrt(W[j] + 1), name="root")
    return x, root, te.compute(x.shape, lambda i, j: x[i, j] * root[j], name="y")


def test_a_constant_is_a_snapshot_and_no_argument():
    array = np.float32([0, 3, 8])
    x, _, y = scaled(array)
    array[:] = -5
    kernel = tx.build(te.create_schedule(y.op), [x, y])
    given = np.ones((2, 3), "float32")
    assert kernel.apply(given).tolist() == [[1, 2, 3]] * 2
    assert tx.evaluate(y, {x: given})[0].tolist() == [[1, 2, 3]] * 2
    assert pickle.loads(pickle.dumps(kernel)).apply(given).tolist() == [[1, 2, 3]] * 2


def test_root_stages_of_constants_run_at_build_time_and_attached_ones_in_the_call():
    x, root, y = scaled(np.float32([0, 3, 8]))
    s = te.create_schedule(y.op)
    assert "sqrt" not in tx.build(s, [x, y]).get_source()
    assert list(tx.analyze(s, [x, y])) == ["y"]
    s[root].compute_at(s[y], y.op.axis[0])
    kernel = tx.build(tx.lower(s, [x, y]))
    assert "sqrt" in kernel.get_source()
    assert kernel.apply(np.ones((1, 3), "float32")).tolist() == [[1, 2, 3]]


def test_a_cached_program_takes_the_new_values():
    for squares in ([0, 3, 8], [15, 24, 35]):
        x, _, y = scaled(np.float32(squares))
        found = tx.build(te.create_schedule(y.op), [x, y]).apply(np.ones((1, 3), "float32"))
        assert (found**2 - 1).tolist() == [squares]


def test_a_stage_of_constants_that_is_an_argument_is_written_by_each_call():
    x, root, y = scaled(np.float32([0, 3, 8]))
    kernel = tx.build(te.create_schedule(y.op), [x, root, y])
    assert kernel.apply(np.ones((1, 3), "float32"))[0].tolist() == [1, 2, 3]


def test_elements_that_no_call_reads_may_be_undefined():
    W, x = te.constant(np.int32([1, 4, 9, 16])), te.placeholder((3,), "int32")
    steps = te.compute((4,), lambda i: W[i + 1] - W[i])
    y = te.compute((3,), lambda i: x[i] + steps[i])
    kernel = tx.build(te.create_schedule(y.op), [x, y])
    assert kernel.apply(np.int32([0, 0, 1])).tolist() == [3, 5, 8]


def test_a_large_broadcast_is_not_carried():
    x = te.placeholder((1000, 100))
    y = x + ops.broadcast_to(te.constant(np.arange(100, dtype="float32")), (1000, 100))
    kernel = tx.build(te.create_schedule(y.op), [x, y])
    assert kernel.weights.size < 1000
    assert (kernel.apply(np.ones((1000, 100), "float32")) == np.arange(1, 101)).all()


def test_many_constants_are_prepared_in_pieces(monkeypatch):
    monkeypatch.setattr(weights, "_MAX_ARGUMENTS", 4)
    arrays = RNG.integers(-9, 9, (3, 5), dtype="int32")
    y = x = te.placeholder((5,), "int32")
    for array in arrays:
        y = y + ops.cumsum(te.constant(array), 0, "int32")
    kernel = tx.build(te.create_schedule(y.op), [x, y], profile=True)
    assert (kernel.apply(np.zeros(5, "int32")) == arrays.cumsum(1).sum(0)).all()


def test_what_cannot_be_a_constant_is_refused():
    x, root, y = scaled(np.float32([0, 3, 8]))
    (W,), s = root.op.input_tensors, te.create_schedule(y.op)
    with pytest.raises(tx.Error, match="args lists W, a constant"):
        tx.build(s, [x, W, y])
    with pytest.raises(tx.Error, match="cache_read"):
        s[W].transform_layout(lambda j: [2 - j])
    with pytest.raises(tx.Error, match="not supported"):
        te.constant(["text"])
    with pytest.raises(tx.Error, match="the limit is"):
        te.constant(np.broadcast_to(np.float32(1), (1 << 20, 1 << 20)))
