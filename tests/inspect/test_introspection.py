"""What scripts read back: TVM's boxes, stages, relations, and copies of schedules."""

import pickle

import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.inspect.analyzer import ArithAnalyzer
from tensorexpr.te.schedule import Fuse, InferBound, ScheduleOps, Singleton, Split
from tests.support.te_checks import names, product, row_sums, schedule_of, two_stages


def extents(s, tensor):
    bounds = InferBound(s.normalize())
    return [bounds[axis].extent for axis in tensor.op.axis]


def equal(a, b):
    return ArithAnalyzer().can_prove_equal(a, b)


def test_a_tile_is_not_clipped_and_starts_in_tensor_coordinates():
    m, n = te.var("m"), te.var("n")
    _, B, C, s = two_stages(m, n)
    outer, inner = s[C].split(C.op.axis[0], 8)
    s[B].compute_at(s[C], outer)
    bounds = InferBound(s)
    assert [bounds[axis].extent for axis in B.op.axis] == [8, n]
    assert bounds[B.op.axis[0]].min is outer * 8
    assert (bounds[inner].min.value, bounds[inner].extent.value) == (0, 8)
    assert bounds[outer].extent is (m + 7) // 8 and bounds[C.op.axis[0]].extent is m


def test_extents_are_simplified_and_shrink_to_their_parent():
    m = te.var("m")
    _, _, C, s = two_stages(8 * m, 5, 5)
    rows, _ = s[C].split(C.op.axis[0], 8)
    _, inner = s[C].split(C.op.axis[1], 32)
    outer, _ = s[C].split(C.op.axis[2], nparts=32)
    assert [InferBound(s)[axis].extent for axis in (rows, inner, outer)] == [m, 5, 5]


@pytest.mark.parametrize(("factor", "box"), [(3, [1, 3]), (12, [2, 6]), (9, [2, 6])])
def test_a_fused_chunk_has_tight_columns_only_if_it_divides_a_row(factor, box):
    _, B, C, s = two_stages(12, 6)
    s[B].compute_at(s[C], s[C].split(s[C].fuse(*C.op.axis), factor)[0])
    assert extents(s, B) == box


def test_the_rows_of_a_fused_chunk_may_be_symbolic():
    m, n, factor = te.var("m"), te.var("n"), te.var("factor")
    _, B, C, s = two_stages(m, n)
    outer, _ = s[C].split(s[C].fuse(*C.op.axis), factor)
    s[B].compute_at(s[C], outer)
    rows, columns = (InferBound(s)[axis] for axis in B.op.axis)
    assert equal(rows.min, outer * factor // n) and columns.extent is n
    assert equal(rows.extent, ((outer + 1) * factor - 1) // n - outer * factor // n + 1)


@pytest.mark.parametrize(
    ("read", "start", "extent"),
    [
        (lambda B, i: B[i + 2] + B[i + 9], 2, 11),
        (lambda B, i: te.if_then_else(i < 1, B[i], 0), 0, 4),
        (lambda B, i: B[10 * i - 1], 0, 20),
        (lambda B, i: B[i * i], 0, 10),
        (lambda B, i: B[7 - 2 * i], 1, 7),
        (lambda B, i: B[B[i].astype("int32")], 0, 20),
        (lambda B, i: B[i * te.var("stride")], 0, 20),
    ],
)
def test_a_stage_at_the_root_shrinks_to_the_hull_of_its_reads(read, start, extent):
    _, B, _, _ = two_stages(20)
    found = InferBound(schedule_of(te.compute((4,), lambda i: read(B, i))))[B.op.axis[0]]
    assert (found.min.value, found.extent.value) == (start, extent)


def test_loops_between_a_stage_and_its_reader_range():
    _, B, C, _ = two_stages(te.var("n"), 34)
    D = te.compute((C.shape[0], 32), lambda i, j: C[i, j] + C[i, j + 2])
    s = schedule_of(D)
    outer, inner = s[D].split(D.op.axis[1], 8)
    s[B].compute_at(s[D], outer)
    s[C].compute_at(s[D], inner)
    assert (extents(s, B), extents(s, C)) == ([1, 10], [1, 3])
    s[C].compute_inline()
    assert extents(s, B) == [1, 10] and C.op.axis[0] not in InferBound(s.normalize())


def test_reduce_axes_keep_their_range_and_rfactor_adds_a_dimension():
    n = te.var("n")
    _, B, k, s = row_sums(3, n)
    assert InferBound(s)[k].extent is n
    partial = s.rfactor(B, s[B].split(k, nparts=4)[0])
    assert extents(s, partial) == [4, 3]


def test_a_shared_buffer_spans_the_threads_around_it():
    _, B, C, s = two_stages(64)
    _, thread = s[C].split(C.op.axis[0], 16)
    s[C].bind(thread, te.thread_axis("threadIdx.x"))
    s[B].compute_at(s[C], thread)
    assert extents(s, B) == [1]
    s[B].set_scope("shared")
    assert extents(s, B) == [16]


def test_a_stage_in_a_scan_covers_one_step():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n)), te.placeholder((m, n))
    update = te.compute((m, n), lambda t, i: state[t - 1, i] + X[t, i])
    s = schedule_of(te.scan(te.compute((1, n), lambda _, i: X[0, i]), update, state))
    copy = s.cache_read(X, "local", update)
    s[copy].compute_at(s[update], s[update].split(update.op.axis[1], 4)[0])
    assert extents(s, copy) == [1, 4] and s[update].attach_type == 5
    assert "for scan.idx in range(m)" in str(ScheduleOps(s, InferBound(s)))


def test_normalize_gives_a_copy_with_inlining_done():
    A, B, C, s = two_stages(4)
    s[B].compute_inline()
    copy = s.normalize()
    assert (s[B].attach_type, copy[B].attach_type) == (2, 3)
    assert copy[C].op.input_tensors == [A] and s[C].op is C.op is copy[C].origin_op


def test_a_stage_tells_its_loops_relations_and_place():
    A, B, C, s = two_stages(4, 6)
    outer, inner = s[C].split(s[C].fuse(*C.op.axis), 5)
    s[C].fuse()
    s[C].unroll(inner)
    s[C].pragma(outer, "auto_unroll_max_step", 8)
    s[B].compute_at(s[C], outer)
    stage = s[C]
    assert list(map(type, stage.relations)) == [Fuse, Split, Singleton]
    assert stage.relations[1].factor.value == 5 and stage.relations[1].inner is inner
    assert names(stage.leaf_iter_vars) == ["singleton", "i0.i1.fused.outer", "i0.i1.fused.inner"]
    assert len(stage.all_iter_vars) == 6 and stage.iter_var_attrs[inner].iter_type == 5
    assert stage.iter_var_attrs[outer].pragma_keys[0].value == "auto_unroll_max_step"
    assert (s[B].attach_type, s[B].attach_stage, s[B].attach_ivar) == (4, stage, outer)
    assert [each.op for each in s.stages] == [A.op, B.op, C.op] and s.outputs == [C.op]
    assert stage.is_output and s.stage_map[C.op] is stage


def test_a_pickled_schedule_lowers_to_the_same_nest():
    A, B, C, s = product(te.var("m"), 8, 6)
    local = s.cache_write(C, "local")
    s[local].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    s.rfactor(local, local.op.reduce_axis[0])
    s[B].transform_layout(lambda k, j: [j, k])
    assert str(tx.lower(*pickle.loads(pickle.dumps((s, [A, B, C]))))) == str(tx.lower(s, [A, B, C]))


def test_a_schedule_of_hundreds_of_attached_stages_is_pickled():
    stages = [te.placeholder((4,))]
    for _ in range(400):
        stages.append(stages[-1] + 1)
    s = schedule_of(stages[-1])
    s[stages[1]].compute_at(s[stages[-1]], stages[-1].op.axis[0])
    copy, output = pickle.loads(pickle.dumps((s, stages[-1])))
    assert len(copy.stages) == 401 and copy.stages[1].attach_stage is copy[output]


def test_the_analyzer_uses_ranges_and_leaves_floats_alone():
    x, n, f = te.var("x"), te.size_var("n"), te.var("f", "float32")
    analyzer = ArithAnalyzer()
    assert analyzer.simplify((x * 4 + 2) // 4 + n - x) is n
    assert analyzer.simplify(f - f) is f - f
    assert analyzer.can_prove(n >= 0) and not analyzer.can_prove(x >= 0)
    with analyzer.constraint_scope(te.all(x >= 0, x < 4)):
        assert analyzer.simplify(x % 4) is x
    assert analyzer.simplify(x % 4) is x % 4


def test_a_readers_loop_stands_still_if_its_thread_is_fixed_further_out():
    _, B, C, _ = two_stages(te.var("m"))
    D = C * 3
    s, thread = te.create_schedule(D.op), te.thread_axis("threadIdx.x")
    _, inner = s[D].split(D.op.axis[0], 32)
    for tensor, axis, scope in ((C, C.op.axis[0], "shared"), (D, inner, "global")):
        s[tensor].bind(axis, thread)
        s[tensor].set_scope(scope)
    for tensor in (B, C):
        s[tensor].compute_at(s[D], inner)
    bounds = te.schedule.InferBound(s)
    assert [bounds[tensor.op.axis[0]].extent.value for tensor in (B, C)] == [1, 32]
