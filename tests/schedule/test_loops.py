"""The loop primitives."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import (
    assert_computes,
    loops,
    names,
    numbers,
    refused,
    schedule_of,
    two_stages,
)


def test_a_schedule_has_a_stage_for_each_operation_and_is_independent_of_others():
    A, B, C, s = two_stages(4)
    other = te.create_schedule([C.op, C.op])
    s[C].split(C.op.axis[0], 2)
    assert s[C] is s[C.op] and other[C].leaf_iter_vars == C.op.axis
    assert [stage.op for stage in other.stages] == [A.op, B.op, C.op]
    assert te.create_schedule([]).stages == []
    with refused("C is not in this schedule", kind=ValueError):
        schedule_of(B)[C]


def test_an_axis_must_be_a_current_loop_of_the_stage():
    _, B, C, s = two_stages(4)
    s[C].split(C.op.axis[0], 2)
    with refused("stage C", "already been split", "i0.outer, i0.inner"):
        s[C].unroll(C.op.axis[0])
    with refused("stage C", "another stage"):
        s[C].unroll(B.op.axis[0])
    for sizes in ({}, {"factor": 2, "nparts": 2}):
        with refused("factor and nparts", kind=ValueError):
            s[B].split(B.op.axis[0], **sizes)


def test_factors_and_numbers_of_parts_may_be_symbolic():
    factor, parts = te.var("factor"), te.var("parts")
    A, B, C, s = two_stages(te.var("n"))
    s[B].split(B.op.axis[0], factor)
    s[C].parallel(s[C].split(C.op.axis[0], nparts=parts)[0])
    a = numbers(10)
    kernel = assert_computes(s, [A, factor, parts, C], [a, 3, 7], 2 * a + 1)
    with refused("factor"):
        kernel.apply(a, 0, 7)


def test_predication_can_be_disabled_only_where_it_is_not_needed():
    A, _, C, s = two_stages(10)
    s[C].split(C.op.axis[0], 4, disable_predication=True)
    with refused("stage C", "does not divide", "Drop disable_predication"):
        tx.build(s, [A, C])


def test_tile_and_reorder_move_only_the_loops_that_they_are_given():
    _, B, C, s = two_stages(4, 4, 4, 4)
    a, b, c, d = B.op.axis
    s[B].reorder(d, a)
    assert s[B].leaf_iter_vars == [d, b, c, a]
    with refused("given twice"):
        s[B].reorder(a, a)
    pieces = s[C].tile(C.op.axis[0], C.op.axis[2], 2, 2)
    assert names(pieces) == ["i0.outer", "i2.outer", "i0.inner", "i2.inner"]
    assert names(s[C].leaf_iter_vars) == "i0.outer i2.outer i1 i0.inner i2.inner i3".split()
    assert pieces[0].dom is None


def test_fuse_takes_any_number_of_adjacent_axes():
    _, B, C, s = two_stages(2, 3, 4)
    a, b, c = C.op.axis
    with refused("not adjacent", "Reorder"):
        s[C].fuse(a, c)
    assert s[C].fuse(a) is a and s[C].fuse(a, b, c).var.name == "i0.i1.fused.i2.fused"
    assert s[B].fuse(B.op.axis[1], B.op.axis[0]).var.name == "i1.i0.fused"
    assert s[B].relations[0].outer is B.op.axis[0]
    assert s[B].fuse() is s[B].leaf_iter_vars[0]


def test_a_vector_loop_may_be_odd_and_outer_and_parallel_loops_may_nest():
    A, B, C, s = two_stages(3, 7, 2)
    s[B].vectorize(s[B].split(B.op.axis[1], 3)[1])
    s[C].parallel(C.op.axis[0])
    s[C].parallel(C.op.axis[1])
    a = numbers((3, 7, 2))
    assert_computes(s, [A, C], [a], 2 * a + 1)


@pytest.mark.parametrize("primitive", ["vectorize", "unroll"])
def test_a_symbolic_extent_is_not_written_out(primitive):
    A, _, C, s = two_stages(te.var("n"))
    s[C].pragma(C.op.axis[0], primitive)
    with refused("stage C", "axis i0", "not a constant", "Split"):
        tx.lower(s, [A, C])


def test_the_last_annotation_wins_a_split_drops_it_and_lowering_changes_nothing():
    A, _, C, s = two_stages(8)
    s[C].parallel(C.op.axis[0])
    s[C].unroll(C.op.axis[0])
    assert "unrolled(8)" in str(tx.lower(s, [A, C]))
    s[C].split(C.op.axis[0], 2)
    assert "unrolled" not in str(tx.lower(s, [A, C]))
    assert loops(s, [A, C]) == ["i0", "i0.outer", "i0.inner"]


def test_pragmas_import_c_pass_as_hints_or_warn():
    A = te.placeholder((3,), name="A")
    B = te.compute((3,), lambda i: te.call_extern("float32", "cube", A[i]), "B")
    s, (i,) = schedule_of(B), B.op.axis
    s[B].pragma(i, "import_c", "float cube(float x) { return x * x * x; }")
    s[B].pragma(i, "parallel_launch_point")
    with pytest.warns(UserWarning, match="unknown"):
        s[B].pragma(i, "go_faster")
    assert_computes(s, [A, B], [np.float32([1, 2, 3])], np.float32([1, 8, 27]))
    s[B].pragma(i, "debug_skip_region")
    with refused("debug_skip_region", "Remove"):
        tx.build(s, [A, B])


def test_a_gpu_schedule_is_printed_but_not_built():
    A, B, C, s = two_stages(8)
    s[B].set_store_predicate(True)
    with refused("stage B", "CPUs only"):
        tx.build(s, [A, C])
    s = schedule_of(C)
    s[C].bind(C.op.axis[0], te.thread_axis("threadIdx.x"))
    with pytest.warns(UserWarning, match="cannot be built"):
        assert "threadIdx.x" in str(tx.lower(s, [A, C]))
    with refused("stage C", "threadIdx.x", "parallel or vectorize"):
        tx.build(s, [A, C])
