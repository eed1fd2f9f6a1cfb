"""Gradients do no work for nothing: each term is one that the forward pass has too."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.ir.expr import Select
from tensorexpr.ir.stmt import all_nodes
from tests.support.interpreter import Machine


class Terms(Machine):
    """Counts the stores that change their element, and those that do not."""

    useful = wasted = 0

    def _store(self, store, done):
        before = list(self.scope[store.buffer])
        super()._store(store, done)
        if None not in before[: self._position(store.buffer, store.indices, done) + 1][-1:]:
            is_same = before == self.scope[store.buffer]
            self.useful, self.wasted = self.useful + (not is_same), self.wasted + is_same


def run(define, *shapes, by=0):
    """On ones, a term that adds nothing is 0 for any data."""
    inputs = [te.placeholder(shape, name=f"x{at}") for at, shape in enumerate(shapes)]
    output = define(*inputs)
    head = te.placeholder(output.shape, name="head")
    (grad,) = te.gradient(output, inputs[by], head)
    s, args = te.create_schedule(grad.op), [*inputs, head, grad]
    report, function = tx.analyze(s, args), tx.lower(s, args).trace()["nest"]
    assert all(stage.exact for stage in report.values())
    arrays = {each: np.ones(tuple(map(int, each.shape)), "float32") for each in function.params}
    machine = Terms(arrays, (), ())
    machine.scope[function.params[-1]] = [None] * arrays[function.params[-1]].size
    machine.run(function.body)
    assert machine.wasted == 0
    return machine.useful, report, function


def windows(extent, taps, stride, padding, dilation=1):
    """How many pairs of a window and a tap there are that meet a pixel."""
    starts = range(-padding, extent + padding - (taps - 1) * dilation, stride)
    return sum(0 <= start + tap * dilation < extent for start in starts for tap in range(taps))


@pytest.mark.parametrize("geometry", [(3, 2, 0, 1), (3, 2, 1, 1), (4, 3, 2, 1), (3, 2, 0, 3)])
def test_a_strided_convolution(geometry):
    taps, stride, padding, dilation = geometry

    def define(x, w):
        return ops.conv2d(x, w, stride, padding, dilation)

    shapes = (1, 2, 9, 10), (3, 2, taps, taps)
    pairs = windows(9, *geometry) * windows(10, *geometry)
    assert run(define, *shapes)[0] == 2 * 3 * pairs
    if not padding:  # by the filter, the zeros of the padding are terms, as they are going forward
        assert run(define, *shapes, by=1)[0] == 2 * 3 * pairs


def test_overlapping_pools():
    terms, *_ = run(lambda x: ops.avg_pool2d(x, 3, 2, 1), (1, 2, 9, 10))
    assert terms == 2 * windows(9, 3, 2, 1) * windows(10, 3, 2, 1)


@pytest.mark.parametrize(
    "define",
    [
        lambda x: ops.avg_pool2d(x, 2, 2),
        lambda x: ops.reshape(x, (3, 5, 8)),
        lambda x: ops.space_to_depth(x, 2),
    ],
)
def test_what_reads_each_element_once_needs_no_sum_and_no_test(define):
    terms, report, function = run(define, (1, 2, 6, 10))
    assert terms == 0 and not any(isinstance(node, Select) for node in all_nodes(function.body))
    assert report["x0.grad"].evaluations == 120
    assert sum(stage.evaluations for stage in report.values()) <= 120 + 30
