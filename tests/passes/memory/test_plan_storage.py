"""Hoisting buffers, and placing them on the stack and the heap."""

from itertools import pairwise

import pytest

from tensorexpr.ir.errors import LimitError
from tensorexpr.ir.exact import exact_constant
from tensorexpr.ir.expr import Var, index
from tensorexpr.ir.stmt import Allocate, For, Function, If, block
from tensorexpr.passes.memory.plan_storage import (
    STACK_BYTES,
    hoist_allocations,
    plan_storage,
    storage_of,
)
from tests.support.loop_programs import (
    as_index,
    assert_equivalent,
    buffer,
    load,
    loop,
    statements_in,
    store,
)

A, out = buffer("A", 4), buffer("out", 4)
n = Var("n")
BIG = 1 << 16


def copy(source, target):
    return loop("i", 4, lambda i: store(target, i, load(source, i) + 1))


def stages(sizes, target=out):
    """A chain through new buffers, which are all declared at its start."""
    between = [buffer(f"stage{k}", size) for k, size in enumerate(sizes)]
    return block(
        [*map(Allocate, between), *(copy(*pair) for pair in pairwise([A, *between, target]))]
    )


def placed(body):
    function = plan_storage(Function("f", (A, out), (), frozenset([out]), body))
    assert_equivalent(body, function.body, [A, out], {n: 100})
    return function


def offsets(function):
    heap = [each for each in statements_in(function.body, Allocate) if each.storage == "heap"]
    return [exact_constant(each.offset, {n: 100}) for each in heap]


def test_buffers_rise_to_the_entry_or_to_their_parallel_loop():
    inner = loop("p", 1, lambda p: loop("j", 2, lambda j: stages([5])), "parallel")
    body = loop("t", 2, lambda t: [If(t < 1, stages([4])), inner])
    hoisted = hoist_allocations(body)
    (parallel,) = [each for each in statements_in(hoisted, For) if each.kind == "parallel"]
    assert [hoisted.body[0].buffer.size.value, parallel.body.body[0].buffer.size.value] == [4, 5]
    assert len(statements_in(hoisted, Allocate)) == 2
    assert_equivalent(body, hoisted, [A, out])


def test_a_buffer_with_a_shared_and_a_private_copy_has_both():
    nest = stages([BIG])
    function = placed(block([loop("p", 1, lambda p: nest, "parallel"), nest, nest]))
    assert function.shared_scratch is function.thread_scratch is index(4 * BIG)
    assert storage_of(function) == {nest.body[0].buffer: "heap"}


def test_the_stack_takes_small_buffers_up_to_its_cap():
    private = loop("p", 1, lambda p: stages([2000] * 3), "parallel")
    function = placed(block([stages([2000, 2000, n]), private]))
    stack = [b for b, storage in storage_of(function).items() if storage == "stack"]
    assert len(stack) == 4 and sum(b.constant_bytes for b in stack) <= STACK_BYTES
    assert function.thread_scratch is None


@pytest.mark.parametrize("size", [BIG, n])
def test_a_long_chain_takes_turns_in_two_staggered_areas(size):
    function = placed(stages([size] * 200))
    first, second = sorted(set(offsets(function)))
    assert 256 <= (second - first) % 4096 <= 4096 - 256
    needed = second + 4 * exact_constant(as_index(size), {n: 100})
    assert needed <= exact_constant(function.shared_scratch, {n: 100}) < needed + 2 * 4096


def test_stages_inside_one_loop_share_memory_too():
    assert len(set(offsets(placed(loop("t", 2, lambda t: stages([BIG] * 5)))))) == 2


def test_a_buffer_declared_outside_a_loop_lives_through_all_of_it():
    carried = buffer("carried", BIG)

    def step(t):
        return [If(t < 1, copy(A, carried), copy(carried, out)), If(t < 1, stages([BIG]))]

    assert len(set(offsets(placed(block([Allocate(carried), loop("t", 2, step)]))))) == 2


def test_negative_sizes_count_as_empty():
    function = placed(stages([n - 90, n]))
    assert 0 <= exact_constant(function.shared_scratch, {n: -(10**6)}) < 4096


def test_a_buffer_beyond_the_address_space_is_refused():
    with pytest.raises(LimitError, match=r"stage stage0: .*compute_at"):
        placed(stages([1 << 62]))
