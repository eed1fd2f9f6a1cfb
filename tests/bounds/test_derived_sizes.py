"""Pyramids, whose sizes are computed from the sizes above."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.exact import exact_constant

HALVES = {
    "at least 1": lambda n: te.max(n // 2, 1),
    "rounded up": lambda n: (n + 1) // 2,
    "with a border left out": lambda n: te.max((n - 1) // 2, 1),
}
n = te.var("n")


def clamped(x, i):
    return x[te.max(te.min(i, x.shape[0] - 1), 0)]


def halved(x, half):
    return te.compute((half(x.shape[0]),), lambda i: sum(clamped(x, 2 * i + d) for d in (-1, 0, 1)))


def levels(count, half):
    tensors = [te.placeholder((n,), "int32", name="x")]
    for _ in range(count):
        tensors.append(halved(tensors[-1], half))
    return tensors


def reference(x, count, half):
    """Each level's values, and how many of them the last level depends on."""
    values, taps = [x], []
    for _ in range(count):
        size = len(values[-1])
        positions = 2 * np.arange(exact_constant(half(te.const(size))))
        taps.append(np.clip(positions[:, None] + [-1, 0, 1], 0, size - 1))
        values.append(values[-1][taps[-1]].sum(axis=1, dtype=np.int32))
    needed = [np.arange(len(values[-1]))]
    for each in reversed(taps):
        needed.insert(0, np.unique(each[needed[0]]))
    return values, list(map(len, needed))


@pytest.mark.parametrize("half", HALVES.values(), ids=HALVES)
@pytest.mark.parametrize("attached", [False, True])
def test_each_level_computes_just_what_is_read(half, attached):
    tensors = levels(6, half)
    s, args = te.create_schedule(tensors[-1].op), [tensors[0], tensors[-1]]
    if attached:
        s[tensors[2]].compute_at(s[tensors[3]], s[tensors[3]].split(tensors[3].op.axis[0], 1000)[0])
    kernel = tx.build(s, args)
    for size in (1, 2, 7, 64, 191, 300):
        x = np.random.default_rng(size).integers(-9, 9, size, dtype=np.int32)
        values, counts = reference(x, 6, half)
        np.testing.assert_array_equal(kernel.apply(x), values[-1])
        if size in (7, 300):
            report = tx.analyze(s, args, sizes={n: size})
            assert [report[t].evaluations for t in tensors[1:]] == counts[1:]
            assert all(report[t].exact for t in tensors[1:])


def test_sizes_at_which_a_read_is_out_of_range_are_refused():
    tensors = levels(4, HALVES["at least 1"])
    kernel = tx.build(te.create_schedule(tensors[-1].op), [tensors[0], tensors[-1]])
    with pytest.raises(IndexError, match="outside the shape"):
        kernel.apply(np.zeros(0, np.int32))


def unclamped(count, extent):
    x = first = te.placeholder((n,), "int32", name="x")
    for _ in range(count):
        x = te.compute((extent(x.shape[0]),), lambda i: x[2 * i] + x[2 * i + 2])
    return te.create_schedule(x.op), [first, x]


def test_tight_shapes_are_proven_and_loose_ones_are_tested():
    assert not tx.lower(*unclamped(8, lambda m: (m - 1) // 2)).function.preconditions
    kernel = tx.build(*unclamped(4, lambda m: m // 2))
    assert kernel.apply(np.ones(31, np.int32)).tolist() == [16]
    with pytest.raises(IndexError):
        kernel.apply(np.ones(30, np.int32))


def test_the_nest_grows_as_the_program_does():
    def length(count):
        tensors = levels(count, HALVES["at least 1"])
        return len(str(tx.lower(te.create_schedule(tensors[-1].op), [tensors[0], tensors[-1]])))

    assert length(12) < 4 * length(4)


def test_a_constant_bound_on_a_derived_size_is_seen():
    A = te.placeholder((n,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, name="B")
    C = te.compute((te.min(n // 2, 8),), lambda i: B[i] + 1, name="C")
    assert tx.analyze(te.create_schedule(C.op), [A, C])["B"].allocation == 8


def test_a_box_with_many_cases_of_sizes_stays_brief():
    def padded(x, i):
        return te.if_then_else(te.all(i >= 0, i < x.shape[0]), x[i], 0)

    m = te.var("m")
    width = te.max(2 * n, m)
    A = te.placeholder((n,), "int32", name="A")
    B = te.compute((2 * n,), lambda i: padded(A, te.min(i, n - 1)), name="B")
    C = te.compute((width,), lambda i: clamped(B, i + 1) + clamped(B, 2 * n - 1 - i), name="C")
    D = te.compute(
        (te.max(7 - width, 1),),
        lambda i: padded(C, te.min(i + 1, width - 1)) + padded(C, width - 1 - i),
        name="D",
    )
    s = te.create_schedule(D.op)
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    s[B].vectorize(s[B].split(B.op.axis[0], 3)[1])
    kernel = tx.build(s, [A, m, D])
    assert len(kernel.get_source()) < 50_000
    for rows, columns in [(1, 1), (1, 5), (2, 3), (3, 9)]:
        a = np.arange(1, rows + 1, dtype=np.int32) ** 3
        np.testing.assert_array_equal(
            kernel.apply(a, columns), *tx.evaluate([D], {A: a, m: columns})
        )
