"""Kernels that count, as they run, how many elements a stage computes."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

COUNTER = """
static long long count;
static float counted(float value) { __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED); return value; }
static long long take_count(void) { return __atomic_exchange_n(&count, 0, __ATOMIC_RELAXED); }
"""


def counted(value):
    return te.call_extern("float32", "counted", value)


def with_count(output):
    """A schedule of `output` and of a last stage that reads the counter, and that stage."""
    last = te.compute((), lambda: te.call_extern("int64", "take_count"), name="count")
    s = te.create_schedule([output.op, last.op])
    s[last].pragma(s[last].fuse(), "import_c", COUNTER)
    return s, last


def run(s, inputs, output, count, *arrays):
    result, evaluations = tx.build(s, [*inputs, output, count]).apply(*arrays)
    return result, int(evaluations)


def whole_numbers(shape, seed=0):
    return np.random.default_rng(seed).integers(-9, 10, shape).astype("float32")
