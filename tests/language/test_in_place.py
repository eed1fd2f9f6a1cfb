"""Calls whose output is the very array of an input."""

import mmap
import resource
import tracemalloc

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te

SHAPE = 300, 300


def copies_and_result(kernel, *others):
    array = np.random.default_rng(0).uniform(size=SHAPE).astype("float32")
    expected = kernel.apply(array, *others)
    kernel(array.copy(), *others, expected.copy())  # so that its scratch exists
    tracemalloc.start()
    kernel(array, *others, array)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(array, expected)
    return peak >= array.nbytes


@pytest.mark.parametrize(
    ("define", "is_proven"),
    [
        (lambda A: A * 2 + 1, True),
        (lambda A: ops.softmax(A), True),
        (lambda A: ops.cumsum(A, 0), True),
        (lambda A: A[::-1] + 0, False),
        (lambda A: te.compute(SHAPE, lambda i, j: A[i, j] - A[i, te.max(j - 1, 0)]), False),
        (lambda A: te.compute(SHAPE, lambda i, j: te.sum(A[i, j], te.reduce_axis((0, 3)))), False),
    ],
)
def test_nothing_is_copied_just_where_no_element_is_read_after_its_write(define, is_proven):
    out = define(A := te.placeholder(SHAPE, name="A"))
    s = tx.auto_schedule(out) if is_proven else te.create_schedule(out.op)
    if not is_proven:
        te.schedule.AutoInlineInjective(s)
    assert copies_and_result(tx.build(s, [A, out])) != is_proven


@pytest.mark.parametrize("reach", [0, 1])
def test_an_attached_stage_may_read_only_its_own_tile(reach):
    A = te.placeholder(SHAPE, name="A")
    B = te.compute(SHAPE, lambda i, j: A[te.max(i - reach, 0), 299 - j], name="B")
    out = B + 1
    s = te.create_schedule(out.op)
    s[B].compute_at(s[out], out.op.axis[0])
    s[out].parallel(out.op.axis[0])
    assert copies_and_result(tx.build(s, [A, out])) == bool(reach)


def test_arrays_that_only_overlap_are_still_copied():
    out = (A := te.placeholder((99,), name="A")) + 1
    kernel, array = tx.build(te.create_schedule(out.op), [A, out]), np.zeros(100, "float32")
    kernel(array[:-1], array[:-1])
    kernel(array[:-1], array[1:])
    assert array.tolist() == [1] + [2] * 99


def test_a_scatter_into_its_base_touches_only_its_own_elements(tmp_path):
    cache, row = (
        te.placeholder((te.var("n"), 1024), name="cache"),
        te.placeholder((1024,), name="row"),
    )
    at = te.var("at")
    out = te.scatter(cache, row.shape, lambda j: ((at, j), row[j]), name="out")
    tx.build(tx.auto_schedule(out), [cache, row, at, out], name="append").export(tmp_path)
    assert "out may be the same array as cache" in (tmp_path / "append.h").read_text()
    kernel, new = tx.load(tmp_path), np.arange(1024, dtype="float32")
    pages = mmap.mmap(-1, 1 << 26)
    mapped = np.frombuffer(pages, "float32").reshape(-1, 1024)
    kernel(mapped[:9], new, 5, mapped[:9])
    faults = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    kernel(mapped, new, 9999, mapped)
    assert (
        resource.getrusage(resource.RUSAGE_SELF).ru_minflt - faults
        < 1000
        < len(pages) // mmap.PAGESIZE
    )
    np.testing.assert_array_equal(mapped[4:7], [new * 0, new, new * 0])
    np.testing.assert_array_equal(
        kernel.apply(np.array(mapped[4:7]), -new, 0), [-new, new, new * 0]
    )
