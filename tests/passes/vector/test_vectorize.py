"""Vectorizing, and sharing the taps of a stencil."""

from functools import partial
from itertools import product

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.codegen.target import TARGETS, host_lacks
from tensorexpr.ir.arith.polynomial import normalize, split_constant
from tensorexpr.ir.dtypes import INDEX
from tensorexpr.ir.expr import CallSite, ExternCall, Select, Var, all_of, cast, constant, index
from tensorexpr.ir.memory import Address, Load
from tensorexpr.ir.stmt import Allocate, Evaluate, For, If, Prefetch, all_nodes, block
from tensorexpr.ir.vector import FirstLanes, Pack, Shuffle, VectorLoad
from tensorexpr.passes.loops.unfuse import unfuse_lanes
from tensorexpr.passes.memory.flatten import flatten
from tensorexpr.passes.vector.align_loads import align_loads
from tensorexpr.passes.vector.vectorize import vectorize
from tests.support.loop_programs import (
    assert_equivalent,
    buffer,
    call_abs,
    checked_load,
    load,
    loop,
    nodes_of,
    statements_in,
    store,
    update,
    vectorized,
)

A, out = buffer("A", 64), buffer("out", 64)
n = Var("n")


def checked(body, buffers=(A, out), sizes=(0,)):
    """`body` vectorized, once it is seen to mean the same and to have no loop over the lanes."""
    result = vectorize(unfuse_lanes(flatten(body)))
    for size in sizes:
        assert_equivalent(body, result, buffers, {n: size})
    assert all(each.var.name != "x" for each in statements_in(result, For))
    return result


@pytest.mark.parametrize(
    ("position", "length", "loads"),
    [
        (lambda x: x, 16, 1),
        (lambda x: 15 - x, 16, 1),
        (lambda x: 2 * x, 31, 2),
        (lambda x: 45 - 3 * x, 46, 3),
        (lambda x: x // 2, 8, 1),
        (lambda x: x % 3, 3, 1),
    ],
)
def test_small_strides_are_whole_loads_that_stay_inside_the_span(position, length, loads):
    exact = buffer("exact", length)
    result = checked(
        vectorized(16, lambda x: store(out, x, load(exact, position(x)))), [exact, out]
    )
    assert len(nodes_of(result, VectorLoad)) == loads and not nodes_of(result, Load)


@pytest.mark.parametrize("stride", [1, 2, 3, 9])
@pytest.mark.parametrize("backward", [False, True])
def test_tails_touch_nothing_beyond_their_lanes(stride, backward):
    exact = buffer("exact", (n - 1) * stride + 1)

    def position(x):
        return (n - 1 - x if backward else x) * stride

    tail = vectorized(n, lambda x: update(exact, position(x), 1), width=12)
    checked(tail, [exact], sizes=[1, 2, 7, 12])


def test_an_empty_tail_reads_no_broadcast_operand():
    tail = vectorized(n, lambda x: store(out, x, load(A, n - 1)), width=8)
    checked(tail, sizes=[-5, 0, 1])


def test_a_constant_tail_takes_the_narrowest_vector():
    result = checked(vectorized(4, lambda x: store(out, x, load(A, x)), width=16))
    assert (result.value.lanes, result.mask) == (4, None)


def test_padding_conditions_become_leading_lanes():
    def padded(x):
        inside = all_of([x + n >= 0, x + n < 64])
        return store(out, x, Select(inside, load(A, x + n), constant(0, "float32")))

    result = checked(vectorized(16, padded), sizes=[-20, -3, 0, 60, 70])
    assert len(nodes_of(result, FirstLanes)) == 2 and not nodes_of(result, Pack)


def test_uniform_conditions_stay_scalar_and_lazy():
    body = vectorized(8, lambda x: store(out, x, Select(n < 8, load(A, n * 8 + x), load(A, x))))
    result = checked(body, sizes=[7, 8])
    assert result.value.condition.lanes == 1
    assert all(each.mask is None for each in nodes_of(result, VectorLoad))


def test_a_branch_may_overwrite_what_its_condition_read():
    body = vectorized(16, lambda x: If(load(A, x) < 4, store(A, x, 7), store(out, x, 9)))
    assert not statements_in(checked(body), If)


def test_masked_lanes_neither_call_nor_fail():
    def guarded(x):
        value = checked_load(A, x + 60) + call_abs(x).astype("float32")
        return If(x < n, store(out, x, value))

    checked(vectorized(8, guarded), sizes=[0, 4, 5])


def test_a_call_with_uniform_arguments_still_runs_in_each_lane():
    result = checked(vectorized(8, lambda x: store(out, x, call_abs(n))))
    assert len(nodes_of(result, ExternCall)) == 8


def test_a_stage_attached_at_the_lane_gets_a_copy_for_each():
    pair = buffer("pair", 2)

    def attached(x):
        fill = loop("p", 2, lambda p: store(pair, p, load(A, x + p)))
        return [Allocate(pair), fill, store(out, x, load(pair, 0) * load(pair, 1))]

    (allocation,) = statements_in(checked(vectorized(8, attached)), Allocate)
    assert allocation.buffer.size is index(16) and allocation.buffer.original is pair


def test_index_values_are_narrow_only_where_that_is_exact():
    def body(base):
        return vectorized(8, lambda x: store(out, x, cast(normalize((base + x) % 7), "int32")))

    def vector_types(result):
        return {node.dtype for node in all_nodes(result) if node.lanes > 1}

    assert INDEX not in vector_types(checked(loop("i", 100, body)))
    assert INDEX in vector_types(checked(body(n), sizes=[2**31 - 3, 2**40]))


def test_a_fused_axis_is_dense_where_a_vector_lies_in_one_row():
    image, flat = buffer("image", 4, n + 2), buffer("flat", 4 * n)

    def chunk(v):
        return vectorized(
            4, lambda x: store(flat, v * 4 + x, load(image, (v * 4 + x) // n, (v * 4 + x) % n))
        )

    result = checked(loop("v", n, chunk), [image, flat], sizes=[1, 3, 6, 21])
    assert nodes_of(statements_in(result, If)[0].body, VectorLoad)


def test_a_prefetch_is_kept_once_for_each_cache_line():
    body = vectorized(16, lambda x: [Prefetch(A, (x * 2 + 640,)), store(out, x, 1)])
    assert [hint.indices[0].value for hint in statements_in(checked(body), Prefetch)] == [640, 656]


def test_deep_chains_of_selects_take_linear_space():
    def body(x):
        value = load(A, x)
        for step in range(400):
            value = Select(x < step, value + 1.0, value * 0.5)
        return store(out, x, value)

    result = vectorize(vectorized(8, body))
    assert len(nodes_of(result, VectorLoad)) == 1 and len(all_nodes(result)) < 4000


@pytest.mark.parametrize(
    "inside",
    [
        lambda x: loop("k", x, lambda k: update(out, x, load(A, k))),
        lambda x: Evaluate(ExternCall("int32", "f", (Address(out, x, ()),), CallSite(), False)),
    ],
)
def test_what_cannot_be_vectorized_runs_serially(inside):
    body = vectorized(8, inside)
    result = vectorize(body)
    assert result.kind == "serial" and str(result.body) == str(body.body)


def stencil(row_length, taps):
    """Two rows of an intermediate, read at `taps`."""
    rows, result = buffer("rows", 2, row_length), buffer("result", 2, 32)
    fill = loop(
        "y", 2, lambda y: loop("i", row_length, lambda i: store(rows, (y, i), load(A, i + y)))
    )

    def blur(y, v):
        return vectorized(
            16,
            lambda x: store(
                result,
                (y, v * 16 + x),
                sum(load(rows, y, v * 16 + x + t) * float(t + 1) for t in taps),
            ),
        )

    use = loop("y", 2, lambda y: loop("v", 2, lambda v: blur(y, v)))
    return vectorize(flatten(block([Allocate(rows), fill, use]))), [A, result]


@pytest.mark.parametrize(
    ("row_length", "taps", "offsets"),
    [
        (48, range(3), [0, 16]),
        (34, range(3), [0, 2]),
        (38, range(7), [0, 6]),
        (50, range(19), [0, 16, 18]),
    ],
)
def test_taps_come_from_few_loads_inside_the_buffer(row_length, taps, offsets):
    body, buffers = stencil(row_length, taps)
    shared = align_loads(body, 64)
    assert [split_constant(each.offset)[1] for each in nodes_of(shared, VectorLoad)] == offsets
    assert_equivalent(body, shared, buffers)


def test_taps_are_left_alone_where_sharing_would_not_pay():
    assert not nodes_of(align_loads(stencil(48, range(3))[0], 32), Shuffle)
    assert not nodes_of(align_loads(stencil(34, range(2))[0], 64), Shuffle)


@pytest.mark.parametrize("target", [name for name, each in TARGETS.items() if not host_lacks(each)])
def test_a_guarded_gather_takes_one_instruction_and_touches_no_other_lane(target):
    size, inputs, outputs = te.var("size"), {}, []
    places = np.array([3, -1, 1 << 30, 0, 8, 9, -(1 << 31), 5] * 5, "int32")[:37]
    at = te.placeholder(places.shape, "int32")
    for dtype, extent in product(["float32", "int64"], [9, size]):
        table = te.placeholder((3, extent), dtype)
        inputs[table] = np.arange(1, 28, dtype=dtype).reshape(3, 9)
        padded = ops.extend(table, "constant")
        outputs.append(te.compute(at.shape, partial(lambda t, *i: t[at[i] % 3, at[i]], padded)))
    s, args = te.create_schedule(outputs), [at, *inputs, *outputs]
    te.schedule.AutoInlineInjective(s)
    for each in outputs:
        s[each].vectorize(s[each].split(each.op.axis[0], 16)[1])
    kernel = tx.build(s, args, target)
    assert "tx_gather" in kernel.get_source()
    expected = np.where((places >= 0) & (places < 9), places % 3 * 9 + places + 1, 0)
    for result in kernel.apply(places, *inputs.values()):
        assert result.tolist() == expected.tolist()


def test_a_shuffle_of_doubles_that_nearly_keeps_to_pairs():
    X, order = te.placeholder((8,), "float64"), [0, 1, 3, 5, 5, 5, 6, 7]
    Y = te.compute((8,), lambda i: X[te.max(i, te.clamp(i * 2 - 1, 0, 5))])
    s = te.create_schedule(Y.op)
    s[Y].vectorize(Y.op.axis[0])
    assert tx.build(s, [X, Y]).apply(np.arange(8.0)).tolist() == order
