"""Scalarizing, promoting accumulators, and folding lanes."""

import pytest

from tensorexpr.ir.errors import OutOfRangeError
from tensorexpr.ir.expr import Binary, CallSite, ExternCall, Select, Var, index, minimum
from tensorexpr.ir.memory import Address
from tensorexpr.ir.stmt import Allocate, Evaluate, For, If, Store, block
from tensorexpr.ir.vector import Shuffle, VectorLoad, VectorReduce
from tensorexpr.passes.loops.auto_unroll import unroll_lane_reads
from tensorexpr.passes.loops.unroll import unroll
from tensorexpr.passes.memory.flatten import flatten
from tensorexpr.passes.memory.promote import promote_accumulators
from tensorexpr.passes.memory.scalarize import Verdict, scalarize
from tests.support.interpreter import interpret
from tests.support.loop_programs import (
    assert_equivalent,
    buffer,
    call_abs,
    load,
    loop,
    nodes_of,
    sample_arrays,
    statements_in,
    store,
    to_vectors,
    unrolled,
    update,
    vectorized,
)

A, out = buffer("A", 16, 64), buffer("out", 16, 64)
n = Var("n")


def scalarized(body, sizes=(0,)):
    result, verdicts = scalarize(to_vectors(body))
    for size in sizes:
        assert_equivalent(body, result, [A, out], {n: size})
    assert str(scalarize(result)[0]) == str(result)
    return result, verdicts


def register_tile(rows, columns, stop=None):
    tile = buffer("tile", rows, columns)

    def each(body):
        return unrolled(
            rows,
            lambda i: vectorized(
                columns if stop is None else stop, lambda x: body(i, x), width=columns
            ),
        )

    def one_tile(t):
        return [
            Allocate(tile),
            each(lambda i, x: store(tile, (i, x), 0)),
            loop(
                "k",
                3,
                lambda k: each(
                    lambda i, x: update(tile, (i, x), load(A, i, k + t) * load(A, k, x))
                ),
            ),
            each(lambda i, x: update(out, (i, x), load(tile, i, x))),
        ]

    return tile, loop("t", 2, one_tile)


def test_a_small_local_becomes_scalars():
    local = buffer("local", 2, 2, dtype="int32")
    fill = unrolled(2, lambda i: unrolled(2, lambda j: store(local, (i, j), load(A, i, j))))
    use = unrolled(2, lambda i: unrolled(2, lambda j: store(out, (i, j), load(local, j, i))))
    result, verdicts = scalarized(block([Allocate(local), fill, use]))
    assert verdicts == {local: Verdict("scalars", 4)}
    assert [each.storage for each in statements_in(result, Allocate)] == ["register"] * 4


@pytest.mark.parametrize(
    ("rows", "columns", "count"), [(16, 16, 16), (4, 16, 4), (3, 12, 3), (2, 40, 6)]
)
def test_an_accumulator_becomes_vectors_that_are_reset_for_each_tile(rows, columns, count):
    tile, body = register_tile(rows, columns)
    result, verdicts = scalarized(body)
    assert verdicts == {tile: Verdict("vectors", count)} and not nodes_of(result, Shuffle)


@pytest.mark.parametrize("columns", [12, 32])
def test_a_tail_stays_in_registers_without_blending(columns):
    tile, body = register_tile(2, columns, stop=minimum(n, columns))
    result, verdicts = scalarized(body, sizes=[0, 5, 17, 32])
    assert verdicts[tile].storage == "vectors" and not nodes_of(result, Select)


def test_a_masked_store_keeps_lanes_that_another_iteration_reads():
    local = buffer("local", 8)

    def step(k):
        read = vectorized(k, lambda x: update(out, (0, x), load(local, x)), width=8)
        return [vectorized(k, lambda x: update(local, x, 1), width=8), read]

    clear = vectorized(8, lambda x: store(local, x, 5))
    scalarized(block([Allocate(local), clear, loop("k", 8, step)]))


def test_a_rolled_index_keeps_only_its_own_buffer_an_array():
    rolled, plain = buffer("rolled", 4), buffer("plain", 1)
    fill = loop("row", 4, lambda i: store(rolled, i, load(A, 0, i)))
    rest = [store(plain, 0, load(rolled, 2)), store(out, (0, 0), load(plain, 0))]
    _, verdicts = scalarized(block([Allocate(rolled), Allocate(plain), fill, *rest]))
    assert verdicts[plain] == Verdict("scalars", 1)
    assert verdicts[rolled] == Verdict(
        None, 0, "its index row is not constant: unroll or vectorize row"
    )


def pass_address(local):
    return Evaluate(ExternCall("int32", "f", (Address(local, index(0), ()),), CallSite(), False))


@pytest.mark.parametrize(
    ("size", "use", "reason"),
    [
        (n, lambda b: store(out, (0, 0), load(b, 0)), "its size, n, is not constant"),
        (4, lambda b: store(out, (0, 0), load(b, load(A, 0, 0))), "depends on data"),
        (4, pass_address, "passed to an external call"),
        (4, lambda b: loop("p", 4, lambda p: store(out, (0, p), load(b, 0)), "parallel"), "loop p"),
        (65, lambda b: unrolled(65, lambda u: update(out, (0, 0), load(b, u))), "65 variables"),
    ],
)
def test_the_verdict_says_why_a_buffer_stayed_an_array(size, use, reason):
    local = buffer("local", size)
    body = unroll(flatten(block([Allocate(local), store(local, 0, 1), use(local)])))
    verdict = scalarize(body)[1][local]
    assert verdict.storage is None and reason in verdict.reason


def test_each_copy_of_a_buffer_is_judged_alone_and_the_worst_is_reported():
    local = buffer("local", 2)

    def copy(kind):
        fill = loop("i", 2, lambda i: store(local, i, load(A, 1, i)), kind)
        return loop(
            "p",
            2,
            lambda p: [Allocate(local), fill, update(out, (0, p), load(local, 1))],
            "parallel",
        )

    result, verdicts = scalarized(block([copy("unrolled"), copy("serial"), copy("unrolled")]))
    storage = [each.storage for each in statements_in(result, Allocate)]
    assert storage == ["register", "memory", "register"] and verdicts[local].storage is None


def test_a_vector_store_reads_all_its_lanes_before_it_writes():
    v = buffer("v", 2)
    both = VectorLoad(v, index(0), 2, None)
    swap = Store(v, (index(0),), Shuffle(both, both, (1, 0)))
    for fill in (unrolled, vectorized):
        start = to_vectors(fill(2, lambda i: store(v, i, i + 1)))
        body = block([Allocate(v), start, swap, Store(out, (index(0),), both)])
        assert assert_equivalent(body, scalarize(body)[0], [out])[out][0, :2].tolist() == [2, 1]


def test_unread_variables_go_but_their_calls_stay():
    local = buffer("local", 4)
    fill = unrolled(4, lambda u: [store(local, u, call_abs(u)), update(local, u, 1)])
    use = store(out, (0, 0), load(local, 0) + load(local, 3))
    assert scalarized(block([Allocate(local), fill, use]))[1][local] == Verdict("scalars", 2)


def test_a_constant_index_out_of_range_is_an_error_only_if_reachable():
    local = buffer("local", 4)
    beyond = flatten(store(out, (0, 0), load(local, 4)))
    with pytest.raises(OutOfRangeError, match="stage local: element 4"):
        scalarize(block([Allocate(local), beyond]))
    scalarized(block([Allocate(local), If(n > 4, beyond)]))


def accesses_to(target, body, buffers, size):
    machine = assert_equivalent(body, promote_accumulators(body), buffers, {n: size})
    return machine.reads[target], machine.writes[target]


def accumulate(target, steps, columns):
    def step(k):
        return unrolled(
            2,
            lambda i: vectorized(
                columns, lambda x: update(target, (i, x), load(A, k, x)), width=32
            ),
        )

    return to_vectors(loop("k", steps, step))


def test_accumulators_are_read_and_written_once_or_not_at_all():
    body = accumulate(out, n, 32)
    assert accesses_to(out, body, [A, out], 9) == (4, 4)
    assert accesses_to(out, body, [A, out], 0) == (0, 0)


def test_rows_of_symbolic_length_are_promoted_when_they_cannot_overlap():
    rows = buffer("rows", 2, n)
    body = accumulate(rows, 5, minimum(n, 32))
    assert accesses_to(rows, body, [A, rows], 40) == (4, 4)
    assert accesses_to(rows, body, [A, rows], 7) == (10, 10)


def test_an_accumulator_under_nested_loops_is_promoted_across_all_of_them():
    body = flatten(
        loop("r", 3, lambda r: loop("s", n, lambda s: update(out, (0, 0), load(A, r, s))))
    )
    assert accesses_to(out, body, [A, out], 4) == (1, 1)
    assert accesses_to(out, body, [A, out], 0) == (0, 0)


@pytest.mark.parametrize(
    "step",
    [
        lambda k: update(out, (0, 2), load(out, 0, k)),
        lambda k: [update(out, (0, 2), 1), update(out, (0, n), 1)],
        lambda k: [vectorized(4, lambda x: update(out, (0, x), 1)), update(out, (0, 2), 1)],
        lambda k: If(k > n + 9, update(out, (99, 0), 1)),
    ],
)
def test_elements_that_may_alias_or_not_exist_stay_in_memory(step):
    body = to_vectors(loop("k", 4, step))
    reads, _ = accesses_to(out, body, [out], 2)
    assert reads == interpret(body, sample_arrays([out]), {n: 2}).reads[out]


@pytest.mark.parametrize("op", ["+", "*", "min", "max"])
@pytest.mark.parametrize("width", [4, 32])
def test_the_last_step_of_an_rfactor_is_a_vector_reduction(op, width):
    partial, total = buffer("partial", width, dtype="int32"), buffer("total", 1, dtype="int32")
    fill = vectorized(width, lambda x: store(partial, x, load(A, 0, x) * 2 + 1))
    finish = loop(
        "r", width, lambda r: store(total, 0, Binary(op, load(total, 0), load(partial, r)))
    )
    body = block([Allocate(partial), fill, finish])
    result = scalarize(to_vectors(body))[0]
    assert nodes_of(result, VectorReduce) and not statements_in(result, For)
    assert_equivalent(body, result, [A, total])


def test_loops_are_not_unrolled_for_a_buffer_that_stays_in_memory_anyway():
    partial = buffer("partial", 2, 8)
    fill = loop("i", 2, lambda i: vectorized(8, lambda x: store(partial, (i, x), 1)))
    body = flatten(
        block(
            [
                Allocate(partial),
                fill,
                loop("r", 8, lambda r: update(out, (0, 0), load(partial, 0, r))),
            ]
        )
    )
    assert unroll_lane_reads(body) is body
