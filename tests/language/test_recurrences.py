"""Recurrences: their order, the elements that they compute, and the values that they keep."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support import recurrences as known
from tests.support.te_checks import refused


def schedule_of(case):
    return te.create_schedule([each.op for each in case.outputs])


def prefix_sums(shape, axis=0, lag=1):
    A = te.placeholder(shape, name="A")

    def cell(S, *at):
        before = [index - lag * (d == axis) for d, index in enumerate(at)]
        return te.if_then_else(at[axis] < lag, 0, S[before]) + A[at]

    return A, te.recurrence(shape, cell, name="S")


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("make", known.CASES)
def test_the_default_order_and_the_oracle_give_what_plain_loops_do(make, is_symbolic):
    case = make(is_symbolic)
    case.check(tx.build(schedule_of(case), case.args))
    found = tx.evaluate(case.outputs, dict(zip(case.args, case.inputs, strict=False)))
    for ours, theirs in zip(found, case.expected, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize(
    ("make", "elements"),
    [
        (known.edit_distance, 2 * 30),
        (known.jacobi, 2 * 21 * 45),
        (known.gauss_seidel, 21 * 45),
        (known.fdtd, 13 * 27),
        (known.floyd_warshall, 2 * 19 * 19),
        (known.knapsack, 2 * 34),
    ],
)
def test_the_buffer_holds_only_live_values(make, elements):
    case = make()
    assert tx.analyze(schedule_of(case), case.args)[case.state].allocation == elements


def time_tiles(s, U):
    t, i, j = U.op.axis
    s[U].skew(t, i, 1)
    s[U].skew(t, j, 1)
    to, io, ti, ii = s[U].tile(t, i, 3, 4)
    jo, ji = s[U].split(j, 16)
    s[U].reorder(to, io, jo, ti, ii, ji)
    return io, jo, ji


@pytest.mark.parametrize("is_symbolic", [False, True])
def test_time_tiles_run_as_a_parallel_wavefront_in_two_steps_of_memory(is_symbolic):
    case = known.jacobi(is_symbolic)
    s, U = schedule_of(case), case.state
    io, jo, ji = time_tiles(s, U)
    along, front = s[U].skew(io, jo, 1)
    s[U].reorder(front, along)
    s[U].parallel(along)
    s[U].vectorize(ji)
    case.check(tx.build(s, case.args))
    sizes = dict(zip(case.args[0].shape, (21, 45), strict=True)) if is_symbolic else None
    report = tx.analyze(s, case.args, sizes)[U]
    assert (report.allocation, report.evaluations) == (2 * 21 * 45, 8 * 21 * 45)
    replayed = {}
    exec(s.to_python(), replayed)
    assert str(tx.lower(replayed["schedule"](*case.outputs), case.args)) == str(
        tx.lower(s, case.args)
    )


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(
    ("make", "elements"), [(known.edit_distance, 3 * 38), (known.gauss_seidel, 21 * 45)]
)
def test_a_wavefront_is_stored_along_its_diagonals(make, elements, is_symbolic):
    case = make(is_symbolic)
    s, D = schedule_of(case), case.state
    i, j = s[D].skew(*D.op.axis[-2:], 1)
    s[D].reorder(j, i)
    s[D].vectorize(s[D].split(i, 8)[1])
    case.check(tx.build(s, case.args))
    if not is_symbolic:
        assert tx.analyze(s, case.args)[D].allocation == elements


@pytest.mark.parametrize("reverses", [False, True])
def test_tensors_that_read_each_other_take_turns_where_their_loops_need_it(reverses):
    case = known.fdtd()
    s, stage = (s := schedule_of(case)), s[case.state]
    _, i, j = stage.op.axis
    stage.reverse(i) if reverses else stage.parallel(i)
    stage.vectorize(stage.split(j, 8)[1])
    case.check(tx.build(s, case.args))
    assert str(tx.lower(s, case.args)).count("for j.outer") == 2


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (
            lambda s, t, i, j: s.parallel(t),
            ["axis t cannot be parallel", "U[1, 0, 0] reads U[0, 0, 0]"],
        ),
        (
            lambda s, t, i, j: s.reorder(i, t),
            ["order (i, t, j)", "U[1, 1, 1] reads U[0, 2, 1]", "skew"],
        ),
        (lambda s, t, i, j: s.reverse(t), ["t.reversed reaches later"]),
        (lambda s, t, i, j: s.tile(t, i, 2, 4), ["i.outer reaches later"]),
        (lambda s, t, i, j: s.parallel(s.fuse(t, i)), ["cannot be parallel"]),
        (lambda s, t, i, j: (s.skew(t, i, -1), s.reorder(i, t)), ["reaches later"]),
    ],
)
def test_loops_that_break_a_dependence_are_refused_with_two_elements(change, words):
    case = known.jacobi()
    s = schedule_of(case)
    change(s[case.state], *case.state.op.axis)
    with refused("stage U", *words):
        tx.build(s, case.args)


def test_lanes_may_be_as_many_as_the_distance_of_a_dependence():
    A, S = prefix_sums((50, 3), lag=4)
    for lanes in (4, 5):
        s = te.create_schedule(S.op)
        s[S].vectorize(s[S].split(S.op.axis[0], lanes)[1])
        if lanes == 4:
            tx.verify(s, [A, S])
    with refused("cannot be vectorized", "S[4, 0] reads S[0, 0]", "no element needs another: i1"):
        tx.build(s, [A, S])


def test_elements_that_wait_for_each_other_are_shown():
    T = te.recurrence(
        (9,), lambda T, i: te.if_then_else(te.all(i > 0, i < 8), T[i - 1] + T[i + 1], 1), name="T"
    )
    with refused("stage T has no order", "T[1] and T[2] wait for each other"):
        tx.build(te.create_schedule(T.op), [T])
    with refused("T[1] and T[2] wait for each other"):
        tx.evaluate(T)
    S = te.recurrence((9,), lambda S, i: S[i] + 1, name="S")
    with refused("S[0] reads S[0], and so waits for itself"):
        tx.build(te.create_schedule(S.op), [S])


def test_an_order_other_than_the_declared_one_may_serve():
    def cell(T, i, j):
        return te.if_then_else(j == 0, i, T[(i + 1) % 5, j - 1] + T[(i + 4) % 5, j - 1])

    T = te.recurrence((5, 6), cell, "int32", "T")
    s = te.create_schedule(T.op)
    with refused("axis i cannot run either way", "reorder"):
        tx.build(s, [T])
    s[T].reorder(*T.op.axis[::-1])
    tx.verify(s, [T])


def test_a_lag_that_is_an_argument_is_tested_on_entry():
    lag = te.var("lag")
    A, S = prefix_sums((9,), lag=lag)
    kernel = tx.build(te.create_schedule(S.op), [A, lag, S])
    assert kernel.apply(np.ones(9, "float32"), 4).tolist() == [1, 1, 1, 1, 2, 2, 2, 2, 3]
    with refused("lag = 0", "would read itself"):
        kernel.apply(np.ones(9, "float32"), 0)


def test_only_what_the_needed_elements_depend_on_is_computed():
    def count(state, out, *inputs):
        s = te.create_schedule(out.op)
        tx.verify(s, [*inputs, out])
        report = tx.analyze(s, [*inputs, out])[state]
        return report.evaluations, report.exact

    A, S = prefix_sums((40, 30))
    assert count(S, S[5:10, 3:7], A) == (10 * 4, True)
    A, S = prefix_sums((40,), lag=3)
    assert count(S, S[30:31], A) == (11, True)
    B = te.placeholder((99,), name="B")

    def spread(U, t, i):
        inside = te.all(t > 0, i > 0, i < 98)
        return te.if_then_else(inside, U[t - 1, i - 1] + U[t - 1, i] + U[t - 1, i + 1], B[i])

    U = te.recurrence((6, 99), spread, name="U")
    assert count(U, U[5, 50:51], B) == (36, True)
    R = te.recurrence((99,), lambda R, i: te.if_then_else(i % 8 == 0, 0, R[i - 1]) + B[i], name="R")
    assert count(R, R[42:45], B) == (5, True)


def test_an_attached_recurrence_does_its_own_columns():
    case = known.smoothing()
    s, up, (out,) = schedule_of(case), case.state, case.outputs
    strip, x = s[out].split(out.op.axis[1], 8)
    s[out].reorder(strip, out.op.axis[0], x)
    s[out].parallel(strip)
    down = next(each for each in up.op.input_tensors if each.name == "down")
    for each in (up, down):
        s[each].compute_at(s[out], strip)
        s[each].vectorize(each.op.axis[1])
    case.check(tx.build(s, case.args))
    for each in tx.analyze(s, case.args).values():
        assert each.evaluations == 19 * 37
        assert each.allocation == 19 * (8 if each.name in ("up", "down") else 37)


def test_a_recurrence_slides_along_its_reader_or_the_request_is_refused():
    A, S = prefix_sums((40, 6), lag=2)
    out = S * 2
    s = te.create_schedule(out.op)
    s[S].rolling_buffer()
    with refused("stage S", "outside all loops", "compute_at"):
        tx.build(s, [A, out])
    s[S].compute_at(s[out], out.op.axis[0])
    tx.verify(s, [A, out])
    report = tx.analyze(s, [A, out])[S]
    assert (report.evaluations, report.allocation) == (240, 3 * 6)


def test_a_sum_over_the_last_step_runs_once_a_step_unless_it_is_placed_too_far_out():
    A, k = te.placeholder((7,), name="A"), te.reduce_axis((0, 7), "k")

    def cell(S, t, i):
        return te.if_then_else(te.any(t == 0, i == 0), A[i], S[t - 1, i] / te.sum(S[t - 1, k], k))

    S = te.recurrence((6, 7), cell, name="S")
    s, total = te.create_schedule(S.op), S.op.input_tensors[-1]
    tx.verify(s, [A, S])
    assert tx.analyze(s, [A, S])[total].evaluations == 5
    s[total].compute_at(s[S], s[S].split(S.op.axis[0], 2)[0])
    with refused("stage S.red cannot be computed inside axis t.outer", "S[1, 1] reads S[0, 0]"):
        tx.build(s, [A, S])


def test_a_cell_that_computes_its_box_stays_inside_the_buffer():
    A = te.placeholder((30,), name="A")

    def cell(S, t, i):
        doubled = te.compute((9, 30), lambda u, x: S[u, x] * 2, name="doubled")
        return te.if_then_else(
            te.all(t > 0, i > 3), doubled[t - 1, i - 4] + doubled[t - 1, i], A[i]
        )

    S = te.recurrence((9, 30), cell, name="S")
    s = te.create_schedule((out := S[8, 25:26]).op)
    doubled = next(each for each in S.op.input_tensors if each.name == "doubled")
    s[doubled].compute_at(s[S], S.op.axis[0])
    s[doubled].compute_box()
    tx.verify(s, [A, out])
    assert "may read any of it" in tx.analyze(s, [A, out])[S].reason


@pytest.mark.parametrize("size", [6, te.var("n")])
@pytest.mark.parametrize(
    "body",
    [
        lambda D, P, i: te.if_then_else(P[i] < i, D[P[i]] + 1, 0),
        lambda D, P, i: te.if_then_else(i > 0, D[te.min(P[i], i - 1)] + 1, 0),
        lambda D, P, i: te.if_then_else(i > 0, D[te.clamp(P[i], 0, i - 1)] + 1, 0),
    ],
)
def test_data_may_choose_among_the_earlier_elements(size, body):
    P = te.placeholder((size,), "int32", "P")
    depth = te.recurrence((size,), lambda D, i: body(D, P, i))
    found = tx.build(te.create_schedule(depth.op), [P, depth]).apply(np.int32([0, 0, 1, 0, 2, 3]))
    assert (found.dtype, found.tolist()) == ("int32", [0, 1, 2, 1, 3, 2])


def test_a_fraction_is_not_dropped_unasked():
    with refused("stage D", "float32", "astype"):
        te.recurrence((4,), lambda D, i: te.if_then_else(i > 0, D[i - 1] + 0.5, 0), "int32", "D")


def test_a_recurrence_takes_the_precision_of_what_it_reads():
    A = te.placeholder((4,), "float64")
    S = te.recurrence((4,), lambda S, i: te.if_then_else(i > 0, S[i - 1], 0) + A[i])
    assert S.dtype == "float64"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: te.recurrence(None, lambda S, i: 0), "needs a shape"),
        (lambda: te.recurrence((3,), lambda i: 0), "takes 0 indices for 1"),
        (lambda: te.recurrence((3,), lambda: 0), "no parameter for the tensor"),
        (lambda: te.recurrence((3,), lambda S, i: 0, ["int8", "int8"]), "1 values for 2"),
    ],
)
def test_bad_definitions_are_explained(make, words):
    with refused(words):
        make()


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("make", known.CASES)
def test_automatic_schedules_keep_the_order(make, is_symbolic):
    case = make(is_symbolic)
    sizes = {each: 3000 for each in case.args[0].shape if is_symbolic and not each.operands}
    case.check(tx.build(tx.auto_schedule(case.outputs, sizes=sizes), case.args))
