"""A scan's init and update live in its buffer: what follows when they are shared or too long."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import refused


def running(init, X, combine, name="scan"):
    state = te.placeholder(X.shape, name=f"{name}.state")
    update = te.compute(X.shape, lambda t, i: combine(state[t - 1, i], X[t, i]), name=f"{name}.u")
    return te.scan(init, update, state, name=name)


def ones(steps):
    return te.compute((steps, 4), lambda t, i: 1.0, name="init")


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize(("first", "steps"), [(1, 0), (2, 1), (3, 1), (2, 2), (2, 3)])
def test_a_scan_may_be_shorter_than_its_init(first, steps, is_symbolic):
    X = te.placeholder((te.var("n") if is_symbolic else steps, 4), name="X")
    total = running(ones(first), X, lambda a, b: a + b)
    block = np.zeros((5, 4), "float32")
    tx.build(te.create_schedule(total.op), [X, total])(
        np.ones((steps, 4), "float32"), block[:steps]
    )
    assert block[:, 0].tolist() == [max(t - first + 2, 1) if t < steps else 0 for t in range(5)]


def test_others_may_read_an_init_past_the_end_of_its_scan():
    X, init = te.placeholder((te.var("n"), 4), name="X"), ones(2)
    total = running(init, X, lambda a, b: a + b)
    B = te.compute(X.shape, lambda t, i: total[t, i] + init[1, i], name="B")
    kernel = tx.build(te.create_schedule(B.op), [X, B])
    assert kernel.apply(np.ones((3, 4), "float32"))[:, 0].tolist() == [2, 2, 3]
    assert kernel.apply(np.ones((1, 4), "float32"))[:, 0].tolist() == [2]


@pytest.mark.parametrize("is_stacked", [False, True])
def test_two_scans_may_start_from_one_init(is_stacked):
    X = te.placeholder((5, 4), name="X")
    first = te.compute((1, 4), lambda t, i: X[0, i], name="first")
    total = running(first, X, lambda a, b: a + b, "total")
    peak = running(first, total if is_stacked else X, te.max, "peak")
    s = te.create_schedule([total.op, peak.op])
    s[first].vectorize(first.op.axis[1])
    x = np.random.default_rng(0).integers(-9, 9, (5, 4)).astype("float32")
    sums, peaks = np.full((2, 5, 4), 777, "float32")
    tx.build(s, [X, total, peak])(x, sums, peaks)
    np.testing.assert_array_equal(sums, x.cumsum(0))
    np.testing.assert_array_equal(peaks, np.maximum.accumulate(sums if is_stacked else x))


def test_two_scans_may_have_one_update_that_reads_no_state():
    X = te.placeholder((5, 4), name="X")
    update = te.compute(X.shape, lambda t, i: X[t, i] + 1, name="update")
    scans = [te.scan(ones(steps), update, te.placeholder(X.shape)) for steps in (1, 2)]
    tx.verify(te.create_schedule(scans), [X, *scans])


def test_a_state_or_an_update_is_not_to_be_read_outside_its_scan():
    X = te.placeholder((5, 4), name="X")
    total = running(ones(1), X, lambda a, b: a + b, "total")
    B = te.compute(X.shape, lambda t, i: total[t, i] + total.op.state_placeholder[0][t, i], "B")
    with refused("stage B depends on the state of scan total", "Read the result total"):
        tx.build(te.create_schedule(B.op), [X, B])
    update = te.compute(X.shape, lambda t, i: X[t, i] + 1, name="update")
    plain = te.scan(ones(1), update, te.placeholder(X.shape), name="plain")
    C = te.compute(X.shape, lambda t, i: plain[t, i] + update[t, i], name="C")
    with refused("stage update is part of scan plain", "C reads it", "Read the result plain"):
        tx.build(te.create_schedule(C.op), [X, C])


def test_a_scan_keeps_only_its_live_steps_and_does_only_the_columns_that_are_read():
    X = te.placeholder((50, 4), name="X")
    total = running(ones(2), X, lambda a, b: a + b)
    s = te.create_schedule((last := total[49, 1:3]).op)
    tx.verify(s, [X, last])
    report = tx.analyze(s, [X, last])[total]
    assert (report.allocation, report.evaluations) == (2 * 2, 50 * 2)


def test_the_loops_that_an_update_has_outside_its_time_enclose_all_steps():
    X = te.placeholder((9, 4), name="X")
    total = running(ones(1), X, lambda a, b: a + b)
    s, (update,) = te.create_schedule(total.op), total.op.update
    outer, _ = s[update].split(update.op.axis[1], 3)
    s[update].reorder(outer, update.op.axis[0])
    s[update].parallel(outer)
    tx.verify(s, [X, total])
    assert "parallel(2)" in str(tx.lower(s, [X, total])).splitlines()[1]
    state = te.placeholder(X.shape, name="state")
    turned = te.compute(X.shape, lambda t, i: state[t - 1, 3 - i], name="turned")
    s = te.create_schedule(out := te.scan(ones(1), turned, state))
    s[turned].reorder(*turned.op.axis[::-1])
    with refused("scan[1, 0] reads scan[0, 3]", "reaches later"):
        tx.build(s, [out])


def test_what_a_part_of_a_scan_cannot_do_is_refused():
    X = te.placeholder((9, 4), name="X")
    total = running(ones(1), X, lambda a, b: a + b)
    s, (update,) = te.create_schedule(total.op), total.op.update
    with refused("rolling_buffer does not apply", "use it on scan"):
        s[update].rolling_buffer()
    s[update].parallel(update.op.axis[0])
    with refused("axis t cannot be run out of order", "scan[t] needs scan[t - 1]"):
        tx.build(s, [X, total])


@pytest.mark.parametrize("make", [te.create_schedule, tx.auto_schedule])
def test_an_init_may_serve_two_scans_and_another_reader(make):
    A = te.placeholder((40, 300), name="A")
    grown = te.compute((1, 300), lambda _, j: te.floor(te.exp(te.min(A[0, j], 3))))
    first = te.compute((1, 300), lambda _, j: grown[0, j] + grown[0, 299 - j])

    def running(terms):
        state = te.placeholder(A.shape)
        return te.scan(
            first, te.compute(A.shape, lambda t, j: state[t - 1, j] + terms[t, j]), state
        )

    out = running(running(A)) - first
    tx.verify(make(out), [A, out])
