"""Code that would take long to compile is neither copied nor given many branches."""

from functools import reduce

import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.passes.analysis.code_size import intricacy
from tests.support.traces import after, loops_named

A = te.placeholder((64, 64), name="A")


def wrapped(i, j, terms):
    return sum(A[i, (j * 9 + 3 * k) % (64 - k)] for k in range(terms))


@pytest.mark.parametrize(("terms", "kind"), [(1, "unrolled"), (20, "serial")])
def test_a_vectorized_loop_around_another_is_unrolled_only_if_it_is_simple(terms, kind):
    B = te.compute((8, 8), lambda i, j: wrapped(i, j, terms), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    s[B].vectorize(B.op.axis[1])
    assert [loop.kind for loop in loops_named(after("legalize_vectors", s, [A, B]), "i")] == [kind]
    tx.verify(s, [A, B])


@pytest.mark.parametrize(("terms", "kind"), [(1, "unrolled"), (20, "serial")])
def test_the_vectors_of_a_wide_loop_are_unrolled_only_if_it_is_simple(terms, kind):
    B = te.compute((2, 64), lambda i, j: wrapped(i, j, terms), name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[1])
    loops = loops_named(after("legalize_vectors", s, [A, B]), "j.vector")
    assert [loop.kind for loop in loops] == [kind]
    tx.verify(s, [A, B])


@pytest.mark.parametrize(("cases", "is_cut"), [(2, True), (120, False)])
def test_a_loop_with_many_cases_is_not_copied_for_its_edges(cases, is_cut):
    n, m = te.var("n"), te.var("m")
    X, Y = te.placeholder((n,), "int32", name="X"), te.placeholder((m,), "int32", name="Y")

    def element(i):
        found = (te.all(X[i] > k, Y[0] > k, Y[1] < k, X[i] < 2 * k) for k in range(cases))
        return te.if_then_else(reduce(te.any, found), X[te.max(i - 1, 0)], X[te.min(i + 1, n - 1)])

    B = te.compute((n,), element, name="B")
    s = te.create_schedule(B.op)
    before, partitioned = (after(name, s, [X, Y, B]) for name in ("unfuse", "partition"))
    assert (intricacy(partitioned) > intricacy(before)) == is_cut
    tx.verify(s, [X, Y, B], sizes={n: 9, m: 2})


@pytest.mark.parametrize(("rows", "is_cut"), [(2, True), (40, False)])
def test_copies_count_as_often_as_they_are_unrolled(rows, is_cut):
    def element(i, j):
        return A[i, te.max(j - 1, 0)] + sum(A[i, j * j % (64 - k)] for k in range(12))

    B = te.compute((rows, 64), element, name="B")
    s = te.create_schedule(B.op)
    s[B].unroll(B.op.axis[0])
    assert ("max" in loops_named(after("partition", s, [A, B]), "j")[-1].symbols) != is_cut


def test_a_vectorized_loop_around_a_serial_one_and_a_vector_is_not_unrolled():
    B = te.compute((4, 8, 8), lambda i, j, k: A[i + j, k], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    s[B].vectorize(B.op.axis[2])
    assert "unrolled" not in after("legalize_vectors", s, [A, B]).symbols
    tx.verify(s, [A, B])


@pytest.mark.parametrize(("tests", "branches"), [(3, 2), (30, 1)])
def test_a_long_condition_is_evaluated_without_a_branch_for_each_test(tests, branches):
    def element(i, j):
        return te.if_then_else(te.all(*((i * j + k) % 61 > 0 for k in range(tests))), A[i, j], 0)

    B = te.compute((64, 64), element, name="B")
    s = te.create_schedule(B.op)
    lines = tx.build(s, [A, B]).get_source().splitlines()
    assert max(line.count("&&") for line in lines if "B[" in line) == branches
    tx.verify(s, [A, B])


def test_the_number_of_rounds_of_a_sort_is_not_spelled_out_in_its_loops():
    X = te.placeholder((te.var("n"),), name="X")
    order = tx.ops.argsort(X)
    s = te.create_schedule(order.op)
    sizes, _, loops = str(tx.lower(s, [X, order])).partition("allocate")
    assert "uint64(n)" in sizes and "uint64(n)" not in loops
