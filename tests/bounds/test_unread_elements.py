"""A bad index raises just where an output needs its element, however much else is computed."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import refused, schedule_of

TABLE = np.float32([5, 6, 7, 8])
table, index = te.placeholder((4,), name="table"), te.placeholder((6, 3), "int32", name="index")
keep = te.placeholder((6,), "bool", name="keep")
k = te.reduce_axis((0, 3), name="k")


def gathered():
    return te.compute((6,), lambda i: table[index[i, 1]], name="found")


def passed_on():
    found = gathered()
    twice = te.compute((6,), lambda i: found[i] * 2, name="twice")
    return te.compute((6,), lambda i: twice[i] + table[index[i, 0]], name="both")


def used_as_an_index():
    at = te.compute((6,), lambda i: index[index[i, 1], 0], name="at")
    return te.compute((6,), lambda i: table[at[i]], name="found")


def summed():
    return te.compute((6,), lambda i: te.sum(table[index[i, k]], axis=k), name="found")


def summed_later():
    rows = te.compute((6, 3), lambda i, j: table[index[i, j]], name="rows")
    return te.compute((6,), lambda i: te.max(rows[i, k], axis=k), name="found")


def in_a_condition():
    return te.compute((6,), lambda i: te.sum(table[k], axis=k, where=table[index[i, k]] > 5))


def as_a_start_value():
    found = gathered()
    return te.compute((6,), lambda i: te.sum(table[k], axis=k, init=found[i]))


def as_a_range():
    def body(i):
        r = te.reduce_axis((0, index[index[i, 1], 0]))
        return te.sum(table[r], axis=r)

    return te.compute((6,), body)


def within_a_range():
    def body(i):
        r = te.reduce_axis((0, index[i, 1]))
        return te.sum(table[r], axis=r)

    return te.compute((6,), body)


def in_a_tuple():
    pair = te.compute((6,), lambda i: (table[index[i, 1]] > 5, table[index[i, 0]]))
    return te.compute((6,), lambda i: pair[0][i] * pair[1][i])


def scanned():
    state = te.placeholder((3, 6), name="state")
    first = te.compute((1, 6), lambda t, i: table[index[i, 0]], name="first")
    step = te.compute((3, 6), lambda t, i: state[t - 1, i] + table[index[i, t]], name="step")
    sums = te.scan(first, step, state)
    return te.compute((6,), lambda i: sums[2, i])


PROGRAMS = [
    gathered, passed_on, used_as_an_index, summed, summed_later, in_a_condition, as_a_start_value,
    as_a_range, within_a_range, in_a_tuple, scanned,
]  # fmt: skip


def tiled(out):
    (found,) = (tensor for tensor in out.op.input_tensors if tensor is not keep)
    s = schedule_of(out)
    outer, _ = s[out].split(out.op.axis[0], 4)
    s[out].parallel(outer)
    s[found].compute_at(s[out], outer)
    s[found].vectorize(found.op.axis[0])
    return s


@pytest.mark.parametrize("schedule", [schedule_of, tiled, tx.auto_schedule])
@pytest.mark.parametrize("program", PROGRAMS)
def test_only_an_element_that_a_condition_on_data_lets_through_can_fail(program, schedule):
    found = program()
    out = te.compute((6,), lambda i: te.if_then_else(keep[i], found[i], -1.0), name="out")
    kernel = tx.build(schedule(out), [table, index, keep, out])
    indices = np.arange(18, dtype="int32").reshape(6, 3) % 4
    indices[[1, 4], 1] = 9, 100
    is_kept = np.array([True, False, True, True, False, True])
    (expected,) = tx.evaluate(out, {table: TABLE, index: indices, keep: is_kept})
    np.testing.assert_array_equal(kernel.apply(TABLE, indices, is_kept), expected)
    is_kept[4] = True
    with refused("outside the shape", kind=IndexError):
        kernel.apply(TABLE, indices, is_kept)


def test_the_error_names_the_read_that_failed():
    found = passed_on()
    out = te.compute((6,), lambda i: te.if_then_else(keep[i], found[i], -1.0))
    kernel = tx.build(schedule_of(out), [table, index, keep, out])
    for column, stage in ((0, "both"), (1, "found")):
        indices = np.zeros((6, 3), "int32")
        indices[2, column] = -1
        with refused(f"stage {stage} read table[index[i, {column}]]", kind=IndexError):
            kernel.apply(TABLE, indices, np.ones(6, bool))


def test_a_box_may_hold_bad_elements_and_an_exact_stage_defers_nothing():
    rows = te.compute((3, 3), lambda i, j: table[index[i, j]], name="rows")
    out = te.compute((3,), lambda i: rows[i, i], name="out")
    s, indices = schedule_of(out), np.full((6, 3), -1, "int32")
    assert "failed" not in str(tx.lower(s, [table, index, out]))
    s[rows].compute_box()
    kernel = tx.build(s, [table, index, out], profile=True)
    np.fill_diagonal(indices, [3, 0, 2])
    assert kernel.apply(TABLE, indices).tolist() == [8, 5, 7]
    assert tx.analyze(s, [table, index, out])["rows"].evaluations == 9
    indices[1, 1] = 4
    with refused("stage rows read", kind=IndexError):
        kernel.apply(TABLE, indices)


def test_a_gather_of_a_gather_fails_only_in_the_rows_that_it_takes():
    found, rows = gathered(), te.placeholder((2,), "int32")
    out = te.compute((2,), lambda i: found[rows[i]])
    kernel = tx.build(schedule_of(out), [table, index, rows, out])
    indices = np.int32([[0, 3, 0], [0, -1, 0]] * 3)
    assert kernel.apply(TABLE, indices, np.int32([4, 0])).tolist() == [8, 8]
    with refused("stage found read", kind=IndexError):
        kernel.apply(TABLE, indices, np.int32([4, 1]))


def test_a_range_that_would_never_end_raises():
    ends = te.placeholder((6,), "int64")

    def body(i):
        r = te.reduce_axis((0, ends[i]))
        return te.sum(table[r], axis=r)

    found = te.compute((6,), body)
    out = te.compute((6,), lambda i: te.if_then_else(keep[i], found[i], -1.0))
    with refused("outside the shape (4,) of table", kind=IndexError):
        tx.build(schedule_of(out), [table, ends, keep, out]).apply(
            TABLE, np.full(6, 2**60), np.ones(6, bool)
        )


def test_a_stage_that_is_needed_whole_fails_at_once_whatever_comes_after_it():
    taken = te.compute((6,), lambda i: table[index[i, 0]], name="taken")
    pairs = te.compute((6, 6), lambda i, j: taken[i] * taken[j], name="pairs")
    out = te.compute((6,), lambda i: pairs[i, i], name="out")
    s = te.create_schedule(out.op)
    s[pairs].compute_box()
    assert "failed" not in str(tx.lower(s, [table, index, out]))
    with refused("stage taken read", kind=IndexError):
        tx.build(s, [table, index, out]).apply(TABLE, np.full((6, 3), 4, "int32"))


def test_a_recurrence_that_tests_itself_defers_its_checks_too():
    table, at = te.placeholder((4,), name="table"), te.placeholder((3, 5), "int32", name="at")

    def step(R, t, i):
        before = te.if_then_else(t > 0, R[t - 1, i], 1)
        return te.if_then_else(before > 0, before + table[at[t, i]], 0)

    R = te.recurrence((3, 5), step, "float32")
    last = te.compute((5,), lambda i: te.if_then_else(at[0, i] < 4, R[2, i], -1))
    kernel = tx.build(te.create_schedule(last.op), [table, at, last])
    places = np.tile(np.array([0, 9, 1, 3, 99], "int32"), (3, 1))
    assert kernel.apply(np.arange(4, dtype="float32"), places).tolist() == [1, -1, 4, 10, -1]
