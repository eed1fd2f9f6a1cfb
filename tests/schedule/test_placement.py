"""Where stages are computed: attaching, inlining, caches and groups."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.schedule.placement import Placement
from tests.support.te_checks import (
    assert_computes,
    loops,
    names,
    numbers,
    product,
    refused,
    row_sums,
    schedule_of,
    two_stages,
)


def test_the_last_placement_wins():
    A, B, C, s = two_stages(4, 3)
    s[B].compute_inline()
    assert "B" not in str(tx.lower(s, [A, C]))
    s[B].compute_at(s[C], C.op.axis[0])
    assert loops(s, [A, C]) == ["i0", "i1", "i1"]
    s[B].compute_root()
    assert loops(s, [A, C]) == ["i0", "i1", "i0", "i1"]


def test_reductions_and_outputs_are_not_inlined_and_outputs_are_not_attached():
    A, B, _, s = row_sums(2, 3)
    C = B + 1
    for tensor, cause in ((B, "reduction"), (C, "output")):
        s = schedule_of(C)
        s[tensor].compute_inline()
        with refused("cannot be inlined", cause, "compute_root"):
            tx.lower(s, [A, C])
    s = schedule_of(B, C)
    s[B].compute_at(s[C], C.op.axis[0])
    with refused("stage B is an output", "cache_write"):
        tx.lower(s, [A, B, C])


def test_chained_caches_are_packed_inside_the_reduction_in_dependency_order():
    A, B, C, s = product(5, te.var("n"), 7)
    local = s.cache_write(C, "local")
    _, jo, _, _ = s[C].tile(*C.op.axis, 2, 4)
    s[local].compute_at(s[C], jo)
    ko, ki = s[local].split(local.op.reduce_axis[0], 3)
    s[local].reorder(ko, *local.op.axis, ki)
    far = s.cache_read(B, "shared", [local])
    near = s.cache_read(far, "local", local)
    for copy in (near, far):
        s[copy].compute_at(s[local], ko)
    s[near].vectorize(near.op.axis[1])
    assert [t.name for t in (local, far, near)] == ["C.local", "B.shared", "B.shared.local"]
    assert names(local.op.axis) == ["i.c", "j.c"] and names(far.op.axis) == ["ax0", "ax1"]
    assert local.op.reduce_axis == C.op.reduce_axis and s[C].op.reduce_axis == []
    a, b = numbers((5, 7)), numbers((7, 6))
    assert_computes(s, [A, B, C], [a, b], a @ b)


def test_cache_read_redirects_only_its_readers():
    A, B, C, _ = two_stages(4)
    D = A + C
    s = schedule_of(D)
    copies = [s.cache_read(A, "local", reader) for reader in (B, D.op)]
    assert [copy.name for copy in copies] == ["A.local", "A.d.local"]
    assert s[B].op.input_tensors == copies[:1] and B.op.input_tensors == [A]
    with refused("stage C does not read A"):
        s.cache_read(A, "local", [C])


def test_cache_write_after_an_uneven_split_has_a_dimension_for_each_loop_and_repeats():
    A, B, k, s = row_sums(7, 3)
    outer, inner = s[B].split(B.op.axis[0], 3)
    s[B].reorder(inner, outer)
    s[B].split(k, 2)
    first = s.cache_write(B, "global")
    s.cache_write(B, "local")
    assert first.shape == (3, 3) and s[B].leaf_iter_vars == B.op.axis
    a = numbers((7, 3))
    assert_computes(s, [A, B], [a], a.sum(1))


def test_a_tuple_is_cached_and_attached_as_one_stage():
    A = te.placeholder((4, 5), name="A")
    P, Q = te.compute(A.shape, lambda i, j: (A[i, j] + 1, A[i, j] * 3), "T")
    C = te.compute((4, 4), lambda i, j: P[i, j] - Q[i, j + 1], "C")
    s, a = schedule_of(C), numbers((4, 5))
    with refused("stage T", "one list"):
        s.cache_write(P, "local")
    for tensor in (s.cache_write([P, Q], "local")[0], P, s.cache_read(Q, "local", C)):
        s[tensor].compute_at(s[C], C.op.axis[0])
    assert s.stages[3].op.name == "T.v1.local"
    assert_computes(s, [A, C], [a], a[:, :-1] + 1 - 3 * a[:, 1:])


def test_an_attached_reduction_that_is_an_argument_is_written_in_place():
    A, B, _, _ = row_sums(7, 3)
    C = B * 2
    s, a = schedule_of(C), numbers((7, 3))
    s[B].compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    assert_computes(s, [A, B, C], [a], a.sum(1), 2 * a.sum(1))


def test_an_attachment_follows_a_fuse_only_from_the_inner_axis():
    A, B, C, s = two_stages(2, 3)
    s[B].compute_at(s[C], C.op.axis[1])
    fused = s[C].fuse(*C.op.axis)
    assert s.normalize()[B].attach_ivar is fused
    s = schedule_of(C)
    s[B].compute_at(s[C], C.op.axis[0])
    s[C].fuse(*C.op.axis)
    with refused("stage B", "axis i0 of C", "fused", "Attach it to"):
        tx.lower(s, [A, C])


def test_groups_nest_and_move_their_members_together():
    A, B, C, _ = two_stages(te.var("m"), 4)
    D = C * 3
    s = schedule_of(D)
    inner = s.create_group(outputs=B, inputs=B, include_inputs=True)
    outer = s.create_group(outputs=C, inputs=A)
    assert (s[B].group, inner.group, s[C].group, s[D].group) == (inner, outer, outer, None)
    assert outer.num_child_stages == 2 and s.groups == [inner, outer]
    outer.compute_at(s[D], D.op.axis[0])
    inner.compute_at(s[C], C.op.axis[1])
    report, a = tx.analyze(s, [A, D], sizes={A.shape[0]: 3}), numbers((3, 4))
    assert (report[B].box, report[C].box) == ((1, 1), (1, 4))
    assert_computes(s, [A, D], [a], 6 * a + 3)
    with refused("stage C is in group", "attach the whole group"):
        s[C].compute_at(s[D], D.op.axis[1])


def test_a_group_made_around_an_attached_stage_is_refused_at_lowering():
    A, B, C, s = two_stages(3, 4)
    s[B].compute_at(s[C], C.op.axis[0])
    s.create_group(outputs=B, inputs=A)
    with refused("stage B is in group", "attach the whole group"):
        tx.lower(s, [A, C])


def test_the_steps_of_a_scan_are_a_group_in_which_others_nest():
    X, state = (te.placeholder((5, 4), name=name) for name in ("X", "state"))
    init = te.compute((1, 4), lambda _, i: X[0, i], name="init")
    cell = te.compute((5, 4), lambda t, i: state[t - 1, i] + X[t, i], name="cell")
    update = te.compute((5, 4), lambda t, i: cell[t, i], name="update")
    sums = te.scan(init, update, state)
    s, x = schedule_of(sums), numbers((5, 4))
    (steps,) = s.groups
    assert (s[init].group, s[cell].group, s[update].group) == (None, steps, steps)
    with refused("stage cell depends on the state", "inside each time step"):
        s[cell].compute_at(s[init], init.op.axis[1])
    inner = s.create_group(outputs=cell, inputs=state)
    inner.compute_at(s[update], update.op.axis[1])
    assert inner.group is steps and tx.analyze(s, [X, sums])[cell].box == (1, 1)
    assert_computes(s, [X, sums], [x], x.cumsum(axis=0))
    with pytest.warns(UserWarning, match="state is part of scan"):
        tx.lower(s, [X, state])
    with refused("state is part of scan", "Use scan"):
        tx.build(s, [X, state])


@pytest.mark.parametrize(
    ("helper", "inlined"),
    [("Injective", "B C T_add"), ("ElemWise", "B T_add"), ("Broadcast", "T_add")],
)
def test_each_auto_inliner_takes_the_stages_that_suit_it(helper, inlined):
    A, B, _, _ = two_stages(4)
    C = te.compute((4,), lambda i: B[3 - i], "C")
    total = A + C
    s = schedule_of(te.compute((4,), lambda i: total[i]))
    getattr(te.schedule, f"AutoInline{helper}")(s)
    assert [stage.name for stage in s.stages if stage.attach_type == 2] == inlined.split()


def running_sums():
    m, n = te.var("m"), te.var("n")
    X, state = te.placeholder((m, n), name="X"), te.placeholder((m, n), name="state")
    init = te.compute((1, n), lambda _, i: X[0, i], "init")
    cell = te.compute((m, n), lambda t, i: state[t - 1, i] * 2, "cell")
    update = te.compute((m, n), lambda t, i: cell[t, i] + X[t, i], "update")
    return X, init, cell, update, te.scan(init, update, state, inputs=[X])


def test_a_scan_runs_its_cell_stages_inside_each_step():
    X, init, cell, update, result = running_sums()
    s, x = schedule_of(result), numbers((6, 7))
    s[result].split(result.op.scan_axis, 4)
    s[init].split(init.op.axis[1], 3)
    outer, inner = s[update].split(update.op.axis[1], 4)
    s[update].parallel(outer)
    s[update].vectorize(inner)
    s[cell].compute_at(s[update], outer)
    weights = np.tril(2.0 ** np.subtract(*np.indices((6, 6))))
    assert isinstance(result.op, te.ScanOp)
    assert_computes(s, [X, result], [x], np.float32(weights @ x))


def test_the_legal_places_of_a_cell_stage_lie_within_a_step():
    *_, cell, update, result = running_sums()
    s = schedule_of(result)
    s[result].split(result.op.scan_axis, 2)
    places = Placement(s, set()).legal_places(s[cell])
    assert places == [(s[result], 1), (s[update], 0), (s[update], 1)]


def test_a_scan_may_have_several_states_several_first_steps_and_a_reduction():
    W, k = te.placeholder((3, 3), name="W"), te.reduce_axis((0, 3))
    u, v = te.placeholder((6, 3), name="u"), te.placeholder((6,), "int32", name="v")
    inits = [te.compute((2, 3), lambda t, i: W[t, i]), te.compute((2,), lambda t: t + 1)]
    updates = [
        te.compute(u.shape, lambda t, i: te.sum(u[t - 2, k] * W[k, i], axis=k)),
        te.compute(v.shape, lambda t: v[t - 1] + v[t - 2]),
    ]
    U, V = te.scan(inits, updates, [u, v])
    s, w = schedule_of(U), numbers((3, 3))
    local = s.cache_write(updates[0], "local")
    s.rfactor(local, k)
    want = np.concatenate([w[:2], w[:2] @ w, w[:2] @ w @ w])
    assert_computes(s, [W, U, V], [w], want, np.int32([1, 2, 3, 5, 8, 13]))


def test_a_scan_keeps_its_order_and_its_update():
    X, _, _, update, result = running_sums()
    s = schedule_of(result)
    outer, inner = s[result].split(result.op.scan_axis, 2)
    with refused("stage scan", "reordered", "spatial axes"):
        s[result].reorder(inner, outer)
    with refused("stage update", "scan"):
        s[update].compute_inline()
    with refused("Cast them to one dtype"):
        te.scan(te.compute((1, X.shape[1]), lambda t, i: 0), update, X)


def test_an_extern_calls_python_on_whole_inputs_and_may_have_several_outputs():
    @tx.register_func("test_te.sort_and_total", override=True)
    def sort_and_total(source, ordered, total):
        ordered[:], total[:] = np.sort(source), source.sum()

    A, B, _, _ = two_stages(te.var("n"))
    ordered, total = te.extern(
        [B.shape, (1,)],
        [B],
        lambda ins, outs: te.call_packed("test_te.sort_and_total", *ins, *outs),
    )
    C = ordered + total
    s, a = schedule_of(C), numbers(6)
    s[B].compute_inline()
    assert isinstance(total.op, te.ExternOp) and s[total].leaf_iter_vars == []
    assert_computes(s, [A, C], [a], 2 * (np.sort(a) + a.sum()))


def test_an_extern_calls_c_and_needs_a_dtype_if_its_inputs_differ():
    A, unused = te.placeholder((4,), "int32"), te.placeholder((4,))

    def copy(ins, outs):
        return te.call_extern("", "memcpy", outs[0].data, ins[0].data, te.const(16, "uint64"))

    with refused("dtype=", kind=ValueError):
        te.extern((4,), [A, unused], copy)
    B, a = te.extern((4,), [A], copy), numbers(4, "int32")
    assert_computes(schedule_of(B), [A, B], [a], a)


def test_a_stage_attached_to_an_inlined_one_is_told_the_legal_places():
    A, B, C, _ = two_stages(4, 3)
    D = te.compute(C.shape, lambda y, x: C[y, x] + 1, name="D")
    s = schedule_of(D)
    s[B].compute_at(s[C], C.op.axis[0])
    s[C].compute_inline()
    with refused("attached to C, which is inlined", "compute_root(); axis y of D; axis x of D"):
        tx.build(s, [A, D])
