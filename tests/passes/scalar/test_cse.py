"""Shared terms are named, and run exactly when they would have run unnamed."""

import random

import numpy as np

from tensorexpr.ir.expr import Binary, ExternCall, Select, Var, cast, constant, index
from tensorexpr.ir.memory import Address
from tensorexpr.ir.stmt import Block, For, Let, all_nodes, walk
from tensorexpr.passes.scalar.cse import eliminate_common_subexpressions
from tensorexpr.passes.scalar.licm import hoist_invariants
from tensorexpr.tensor.scalar import call_extern
from tests.support.handmade_ir import array, build, function, loop, read, write

i, j, n = Var("i"), Var("j"), Var("n")
A, OUT = array("a", "int32", 8), array("out", "int32", 8)
VALUES = np.array([3, 0, 25, -4, 1, 9, -1, 2], "int32")
ZERO, ONE = constant(0, "int32"), constant(1, "int32")


def run(*body, outputs=(OUT,), **rest):
    kernel = function([A], outputs, eliminate_common_subexpressions(loop(i, 8, *body)), **rest)
    return build(kernel, optimize=0).apply(VALUES)


def test_a_doubling_chain_stays_linear():
    value, want = read(A, i), VALUES
    for step in range(40):
        value, want = (value * value + step) % 1009, (want * want + step) % 1009
    np.testing.assert_array_equal(run(write(OUT, i, value)), want)


def test_a_doubling_chain_through_conditions_stays_linear():
    value, want = read(A, i), VALUES
    for step in range(30):
        value = Select(i < step % 9, value, ONE) + Select(read(A, i) > step % 4, value, ZERO)
        want = np.where(np.arange(8) < step % 9, want, 1) + np.where(VALUES > step % 4, want, 0)
    np.testing.assert_array_equal(run(write(OUT, i, value)), want)


def test_deep_sums_and_deep_conditions_are_cut():
    total = choice = read(A, i)
    for step in range(1500):
        total = total + read(A, (i + step) % 8)
    for step in range(400):
        choice = Select(read(A, i).equal(step), constant(-step, "int32"), choice)
    want = VALUES + sum(np.roll(VALUES, -step) for step in range(1500)) - abs(VALUES)
    np.testing.assert_array_equal(run(write(OUT, i, total + choice)), want)


def test_a_shared_load_stays_under_its_condition():
    far = read(A, Select(i < 4, i, index(1 << 44)))
    result = run(write(OUT, i, Select(i < 4, far * far, ONE)))
    np.testing.assert_array_equal(result, [*VALUES[:4] ** 2, 1, 1, 1, 1])


COUNTING = "static int counted(int *calls, int value) { ++*calls; return value; }"
TICKING = "static int tick(void) { static int calls; return ++calls; }"


def test_the_outputs_of_a_tuple_share_one_call():
    tick, first, second = call_extern("int32", "tick"), Var("x", "int32"), Var("y", "int32")
    body = Let(first, tick), Let(second, tick * 100), write(OUT, i, first + second)
    np.testing.assert_array_equal(run(*body, c_sources=(TICKING,)), np.arange(1, 9) * 101)


def interpret(node, position, done):
    """The lazy value of `node`. `done` gains each node that is evaluated."""
    if node not in done:

        def value(operand):
            return interpret(operand, position, done)

        match node:
            case Select(condition, a, b):
                done[node] = value(a if value(condition) else b)
            case ExternCall():
                done[node] = value(node.args[1])
            case Binary(op, a, b):
                done[node] = value(a) + value(b) if op == "+" else value(a) < value(b)
            case _:
                done[node] = int(VALUES[position]) if node.operands else node.value
    return done[node]


def test_each_call_in_a_random_dag_runs_once_if_its_branch_is_taken():
    rng, programs, most_calls = random.Random(0), 80, 16
    out, calls = (
        array("out", "int32", programs * 8),
        array("calls", "int32", programs * 8 * most_calls),
    )
    want, want_calls = np.zeros((programs, 8)), np.zeros((programs, 8, most_calls))
    body = [loop(j, programs * most_calls, write(calls, j * 8 + i, ZERO))]
    clear, body = eliminate_common_subexpressions(loop(i, 8, *body)), []
    for program in range(programs):
        nodes, sites = [read(A, i), ONE, constant(-3, "int32")], []
        for _ in range(most_calls):
            a, b, c, d = (rng.choice(nodes[-6:]) for _ in range(4))
            kind = rng.choice(["call", "sum", "select", "select"])
            if kind == "call":
                counter = Address(calls, (i + program * 8) * most_calls + len(sites), ())
                sites.append(call_extern("int32", "counted", counter, a))
            nodes.append(
                {
                    "call": sites[-1:],
                    "sum": [Binary("+", a, b)],
                    "select": [Select(Binary("<", a, b), c, d)],
                }[kind][0]
            )
        root = Binary("+", nodes[-1], nodes[-2])
        body.append(write(out, i + program * 8, root))
        for position in range(8):
            want[program, position] = interpret(root, position, done := {})
            want_calls[program, position, : len(sites)] = [site in done for site in sites]
    kernel = function(
        [A],
        [out, calls],
        clear,
        eliminate_common_subexpressions(loop(i, 8, *body)),
        c_sources=(COUNTING,),
    )
    result, counts = build(kernel, optimize=0).apply(VALUES)
    np.testing.assert_array_equal(result, want.ravel())
    np.testing.assert_array_equal(counts, want_calls.ravel())


def test_small_index_sums_stay_inline():
    at = i * 2 + 1
    assert not any(
        isinstance(s, Let)
        for s in walk(eliminate_common_subexpressions(write(OUT, at, read(A, at))))
    )


def test_invariant_divisions_leave_a_loop_without_trapping_when_it_is_empty():
    quotient = cast(Binary("truncdiv", i + 7, n) % 3 + j, "int32")
    body = hoist_invariants(loop(i, 8, write(OUT, i, ZERO), loop(j, n, write(OUT, i, quotient))))
    inner = [s for s in walk(body) if isinstance(s, For)][-1]
    assert not any(isinstance(e, Binary) and e.op != "+" for e in all_nodes(inner))
    kernel = build(function([n], [OUT], Block((body,))), optimize=0)
    np.testing.assert_array_equal(kernel.apply(0), np.zeros(8))
    np.testing.assert_array_equal(kernel.apply(2), (np.arange(8) + 7) // 2 % 3 + 1)
