"""Tests of data and loaded indices leave the unrolled loops in which they do not change."""

from tensorexpr.ir.dtypes import INDEX
from tensorexpr.ir.expr import Var, cast, maximum, minimum
from tensorexpr.ir.stmt import For, If, Let, block
from tensorexpr.passes.loops.unswitch import unswitch
from tests.support.loop_programs import assert_equivalent, buffer, load, unrolled, update

A, out, at = buffer("A", 4), buffer("out", 4, 8), Var("at", INDEX)


def sent(source, plane):
    position = cast(minimum(maximum(cast(source, "int32"), 0), 7), INDEX)
    return If(source < 1e9, block([Let(at, position), update(out, (plane, at), load(A, plane))]))


def test_the_planes_of_a_scatter_share_their_test_and_their_index():
    body = unrolled(4, lambda plane: sent(load(A, 0), plane))
    result = unswitch(body)
    assert isinstance(result, If)
    assert [type(each) for each in result.body.body] == [Let, For]
    assert_equivalent(body, result, [A, out])


def test_what_the_loop_changes_stays_and_so_does_all_of_a_loop_that_may_not_run():
    for body in (
        unrolled(4, lambda plane: sent(load(A, plane), plane)),
        unrolled(4, lambda plane: sent(load(out, 0, 0), plane)),
        unrolled(Var("n", INDEX), lambda plane: sent(load(A, 0), plane), width=4),
    ):
        assert unswitch(body) is body
