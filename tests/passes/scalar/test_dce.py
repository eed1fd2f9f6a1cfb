"""Dead code elimination."""

from tensorexpr.ir.expr import Var
from tensorexpr.ir.stmt import Allocate, For, Let, block
from tensorexpr.passes.scalar.dce import eliminate_dead_code
from tests.support.loop_programs import (
    assert_equivalent,
    buffer,
    call_abs,
    load,
    loop,
    statements_in,
    store,
    update,
)

A, out = buffer("A", 4, dtype="int32"), buffer("out", 4, dtype="int32")


def test_each_copy_of_a_name_is_judged_by_its_own_readers():
    t = Var("t", "int32")
    copies = (block([Let(t, load(A, k)), store(out, k, value)]) for k, value in enumerate([t, 7]))
    body = block(copies)
    result = eliminate_dead_code(body)
    assert len(statements_in(result, Let)) == 1
    assert_equivalent(body, result, [A, out])


def test_an_array_that_only_feeds_itself_goes_with_its_loop_but_a_call_stays():
    local, stop = buffer("local", 1, dtype="int32"), Var("stop")
    steps = loop("i", stop, lambda i: update(local, 0, load(A, i)))
    named = Let(stop, A.shape[0])
    body = block([Allocate(local, "stack"), named, store(local, 0, call_abs(-3)), steps])
    result = eliminate_dead_code(body)
    assert not statements_in(result, (Allocate, For, Let))
    assert assert_equivalent(body, result, [A]).calls
