"""Programs at the stated limits compile, and those beyond are refused before any long work."""

from itertools import pairwise

import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir import limits
from tensorexpr.ir.errors import LimitError
from tensorexpr.ir.stmt import For, walk


def chain(stages, shape=(4,)):
    tensors = [te.placeholder(shape, "int32", name="A")]
    for count in range(stages):
        tensors.append(te.compute(shape, lambda *i: tensors[-1](*i) + 1, name=f"T{count}"))
    return te.create_schedule(tensors[-1].op), tensors


def ends(tensors):
    return [tensors[0], tensors[-1]]


def nested(stages):
    """Each stage is computed inside the loop of the next."""
    s, tensors = chain(stages)
    for producer, consumer in pairwise(tensors[1:]):
        s[producer].compute_at(s[consumer], consumer.op.axis[0])
    return s, ends(tensors)


def test_the_highest_rank_compiles_and_one_more_is_refused():
    shape = (2, 3) + (1,) * (limits.MAX_RANK - 2)
    s, tensors = chain(2, shape)
    tx.verify(s, ends(tensors))
    with pytest.raises(LimitError, match=f"the limit is {limits.MAX_RANK}"):
        te.placeholder((*shape, 1))


def test_more_stages_than_python_has_frames_are_lowered():
    s, tensors = chain(1100)
    body = tx.lower(s, ends(tensors)).function.body
    assert sum(isinstance(statement, For) for statement in walk(body)) == 1100


def test_the_most_stages_are_scheduled_and_one_more_is_refused():
    s, tensors = chain(limits.MAX_STAGES - 1)
    assert len(s.normalize().stages) == limits.MAX_STAGES
    with pytest.raises(LimitError, match=f"the limit is {limits.MAX_STAGES}"):
        te.create_schedule((tensors[-1] + 1).op)


def test_the_deepest_nest_of_stages_compiles():
    tx.verify(*nested(limits.MAX_LOOP_DEPTH))


def test_a_deeper_nest_is_refused():
    with pytest.raises(LimitError, match=f"stage T0 .* more than {limits.MAX_LOOP_DEPTH} loops"):
        tx.lower(*nested(limits.MAX_LOOP_DEPTH + 1))


def test_endless_splitting_is_refused_at_the_call():
    s, (_, T) = chain(1)
    axis = T.op.axis[0]
    with pytest.raises(LimitError, match=r"stage T0 has .* splits and fuses"):
        for _ in range(limits.MAX_LOOP_DEPTH + 1):
            axis, _ = s[T].split(axis, 2)


@pytest.mark.parametrize("shape", [(10**8,), (1000, 1000), (30, 30, 30, 30)], ids=str)
def test_unrolling_too_much_is_refused_before_it_is_done(shape):
    s, (A, T) = chain(1, shape)
    for axis in T.op.axis:
        s[T].unroll(axis)
    with pytest.raises(LimitError, match=f"stage T0: .*{limits.MAX_UNROLLED_STATEMENTS:,}"):
        tx.build(s, [A, T])


def test_inlining_that_doubles_at_each_stage_is_refused(monkeypatch):
    monkeypatch.setattr("tensorexpr.schedule.inlining.MAX_EXPRESSION_NODES", 5000)
    tensors = [te.placeholder((2**30,), name="A")]
    for power in reversed(range(30)):
        tensors.append(
            te.compute((2**power,), lambda i: tensors[-1][2 * i] + tensors[-1][2 * i + 1])
        )
    s = te.create_schedule(tensors[-1].op)
    for tensor in tensors[1:-1]:
        s[tensor].compute_inline()
    with pytest.raises(LimitError, match="inlining gives it over 5000 operations"):
        tx.lower(s, ends(tensors))


def test_a_buffer_larger_than_any_address_space_is_refused():
    side = 2**24
    A = te.placeholder((side,), name="A")
    B = te.compute((side, side), lambda i, j: A[i] * A[j], name="B")
    k = te.reduce_axis((0, side), name="k")
    C = te.compute((side,), lambda i: te.sum(B[i, k], axis=k), name="C")
    with pytest.raises(tx.Error, match=r"B.*compute_at"):
        tx.build(te.create_schedule(C.op), [A, C])


def test_an_argument_larger_than_any_address_space_is_refused():
    A = te.placeholder((1 << 40, 1 << 40), name="A")
    B = te.compute((4,), lambda i: A[i, i], name="B")
    with pytest.raises(tx.Error, match=r"argument A .* more than a process can address"):
        tx.build(te.create_schedule(B.op), [A, B])


def shuffled(stage, rounds):
    """The outer loop of `stage`, once its axis has been split and fused the other way round."""
    (axis,) = stage.op.axis
    for count in range(rounds):
        outer, inner = stage.split(axis, 3 + count % 4)
        stage.reorder(inner, outer)
        axis = stage.fuse(inner, outer)
    return stage.split(axis, 7)[0]


@pytest.mark.parametrize("rounds", [3, 12, 40])
def test_an_axis_that_is_shuffled_again_and_again_compiles(rounds):
    s, (A, P, B) = chain(2, (100,))
    s[P].compute_at(s[B], shuffled(s[B], rounds))
    assert "too intricate" in tx.analyze(s, [A, B])[P].reason
    tx.verify(s, [A, B])


def test_a_stage_in_a_loop_that_is_too_intricate_does_not_claim_to_be_exact():
    s, (A, P, Q, B) = chain(3, (100,))
    loop = shuffled(s[B], 3)
    s[Q].compute_at(s[B], loop)
    s[P].compute_at(s[B], loop)
    assert not tx.analyze(s, [A, B])[P].exact
    tx.verify(s, [A, B])


def test_a_buffer_whose_window_starts_at_an_intricate_place_keeps_its_box():
    A = te.placeholder((7, 33), name="A")
    P = te.compute((7, 33), lambda i, j: A[i, j] * 2, name="P")
    B = te.compute((33, 7), lambda j, i: P[i, (j * 3 + 3) % 33], name="B")
    s = te.create_schedule(B.op)
    pieces = s[B].split(s[B].fuse(*B.op.axis), 5)
    s[P].compute_at(s[B], s[B].tile(*pieces, 4, 2)[1])
    assert "allocate P: float32[7, 31]" in str(tx.lower(s, [A, B]))
