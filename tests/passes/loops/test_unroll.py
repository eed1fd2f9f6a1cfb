"""Flattening, fitting vectors to the machine, and unrolling."""

import pytest

from tensorexpr.ir.dtypes import INDEX
from tensorexpr.ir.errors import LimitError
from tensorexpr.ir.expr import Var, cast, index, maximum, minimum
from tensorexpr.ir.stmt import For, If, Prefetch, Store, block
from tensorexpr.passes.loops.unroll import unroll, unroll_irregular
from tensorexpr.passes.memory.flatten import flatten
from tensorexpr.passes.vector.legalize import legalize_vectors
from tests.support.loop_programs import (
    assert_equivalent,
    buffer,
    load,
    loop,
    statements_in,
    store,
    unrolled,
    update,
    vectorized,
)

A, B, C = buffer("A", 6, 600), buffer("B", 6, 600), buffer("C", 600)
n = Var("n")


def copy_row(width, source=A, target=C, **bounds):
    stop = bounds.pop("stop", width)
    return vectorized(stop, lambda x: store(target, x, load(source, 1, x)), width=width, **bounds)


def shape_of(body):
    return [(loop.kind, loop.width) for loop in statements_in(body, For)]


def test_flatten_leaves_one_row_major_index():
    scalar = buffer("s")
    body = block([Prefetch(A, (index(1), index(2))), store(scalar, (), load(A, 2, 3))])
    hint, written = flatten(body).body
    assert (hint.indices[0].value, written.indices[0].value) == (602, 0)
    assert written.value is load(A, 1203)
    assert_equivalent(body, flatten(flatten(body)), [A, scalar])


@pytest.mark.parametrize(
    ("width", "loops"),
    [
        (5, [("vectorized", 5)]),
        (32, [("unrolled", 4), ("vectorized", 8)]),
        (19, [("unrolled", 2), ("vectorized", 8), ("vectorized", 3)]),
        (200, [("serial", None), ("vectorized", 8)]),
    ],
)
def test_wide_loops_are_cut_into_machine_vectors(width, loops):
    assert shape_of(legalize_vectors(flatten(copy_row(width)), 32)) == loops


@pytest.mark.parametrize("width", [19, 32, 203])
@pytest.mark.parametrize("size", [-3, 0, 1, 9, 18, 500])
def test_pieces_keep_the_bounds_of_a_tail(width, size):
    body = copy_row(width, start=maximum(n // 4, 0), stop=minimum(n, width))
    assert_equivalent(body, legalize_vectors(flatten(body), 32), [A, C], {n: size})


def test_a_widening_reduction_goes_by_its_accumulator():
    small, total = buffer("small", 64, dtype="int8"), buffer("total", 64, dtype="int32")
    widening = vectorized(64, lambda x: update(total, x, load(small, x).astype("int32")))
    assert shape_of(legalize_vectors(widening, 64))[-1] == ("vectorized", 16)
    assert shape_of(legalize_vectors(vectorized(64, lambda x: store(small, x, 1)), 64)) == [
        ("vectorized", 64)
    ]


@pytest.mark.parametrize("width", [32, 520])
def test_pieces_go_inside_a_reduction(width):
    body = vectorized(
        width, lambda x: [store(C, x, 0), loop("k", 6, lambda k: update(C, x, load(A, k, x)))]
    )
    fitted = legalize_vectors(flatten(body), 32)
    reduction = next(each for each in statements_in(fitted, For) if each.var.name == "k")
    assert shape_of(reduction.body) == [("unrolled", 4), ("vectorized", 8)]
    assert_equivalent(body, fitted, [A, C])


def test_only_the_outermost_loop_forks_and_only_the_innermost_is_vectorized():
    def nest(*kinds):
        return loop("i", 4, lambda i: nest(*kinds[1:]), kinds[0]) if kinds else store(C, 0, 1)

    def kinds(*given):
        return [kind for kind, _ in shape_of(legalize_vectors(nest(*given), 64))]

    assert kinds("parallel", "serial", "parallel") == ["parallel", "serial", "serial"]
    assert kinds("vectorized", "parallel", "vectorized") == ["unrolled", "serial", "vectorized"]


@pytest.mark.parametrize("size", [-1, 0, 2, 4])
def test_unrolled_copies_are_guarded_by_symbolic_bounds(size):
    body = unrolled(n, lambda u: update(C, u, 1), start=1, width=4)
    assert not statements_in(unroll(body), For) and len(statements_in(unroll(body), If)) == 3
    assert_equivalent(body, unroll(body), [C], {n: size})


def test_a_triangle_unrolls_without_guards():
    body = unrolled(4, lambda i: unrolled(i, lambda j: update(C, i, load(A, i, j)), width=4))
    assert [type(statement) for statement in unroll(body).body] == [Store] * 6


def test_a_loop_under_a_condition_that_unrolling_decides():
    def row(i):
        return If(i < 3, unrolled(i + 1, lambda u: update(C, u, 1), width=4))

    assert_equivalent(unrolled(4, row), unroll(unrolled(4, row)), [C])


def test_a_loaded_bound_is_read_once():
    counts = buffer("counts", 4, dtype="int32")
    stop = minimum(cast(load(counts, 0), INDEX), 4)
    body = unrolled(stop, lambda u: store(counts, u, 0), width=4)
    assert_equivalent(body, unroll(body), [counts])


@pytest.mark.parametrize("extents", [(10**8,), (100, 100, 100)])
def test_too_many_copies_are_refused_with_a_remedy(extents):
    def nest(*sizes):
        return unrolled(sizes[0], lambda u: nest(*sizes[1:])) if sizes else store(C, 0, 1)

    with pytest.raises(LimitError, match=r"stage C: unrolling axis u.*Split the axis"):
        unroll_irregular(nest(*extents))
