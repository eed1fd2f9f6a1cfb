"""A profile's operations and bytes, against enumeration and closed forms."""

import pickle
from itertools import product

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.profiling.limits import Limits
from tensorexpr.profiling.roofs import roof_of
from tensorexpr.profiling.traffic import Transfer


def profile_of(args, *inputs, s=None, profile=True):
    kernel = tx.build(s or te.create_schedule(args[-1].op), args, profile=profile)
    kernel.apply(*(inputs or (np.ones(tuple(map(int, t.shape)), t.dtype) for t in args[:-1])))
    return kernel.profile


def work(stage):
    return stage.operations, stage.bytes


def test_an_automatic_product_has_its_closed_forms_at_each_calls_sizes_and_after_pickling():
    m = te.var("m")
    A, B = te.placeholder((m, 24), "float64"), te.placeholder((24, 20), "float64")
    C = ops.matmul(A, B)
    built = tx.build(tx.auto_schedule(C), [A, B, C], profile=True)
    for kernel, rows in ((built, 37), (built, 0), (pickle.loads(pickle.dumps(built)), 5)):
        kernel.apply(np.ones((rows, 24)), np.ones((24, 20)))
        stages = kernel.profile.values()
        assert sum(stage.operations for stage in stages) == 2 * rows * 24 * 20
        assert sum(stage.bytes for stage in stages) >= 8 * (rows * 44 + 480 * bool(rows))
    assert {kind for each in kernel.profile.counts for kind in each.operations} == {"float64"}


def test_inlining_and_recomputing_count_again_but_a_tiles_buffer_is_moved_once():
    A = te.placeholder((40,), name="A")
    inlined = te.compute((40,), lambda i: A[i] * 2 + 1, name="inlined")
    P = te.compute((39,), lambda i: inlined[i] - inlined[i + 1], name="P")
    C = te.compute((32,), lambda i: P[i] * P[i + 2] + A[i + 4], name="C")
    s = te.create_schedule(C.op)
    s[inlined].compute_inline()
    s[P].compute_at(s[C], s[C].split(C.op.axis[0], 8)[0])
    profile = profile_of([A, C], s=s)
    assert work(profile[P]) == (4 * 10 * 5, 4 * (35 + 10))
    assert work(profile[C]) == (32 * 2, 4 * (32 + 1))  # P has read all of its A but the last


def test_triangles_strides_and_choices_by_index_match_enumeration():
    n = te.var("n")
    A = te.placeholder((n, 2 * n), "int32", name="A")
    k = te.reduce_axis((0, n), name="k")

    def term(i):
        return te.if_then_else(k % 3 == 0, A[i, 2 * k] * A[i, 2 * k] + 7, 1)

    B = te.compute((n,), lambda i: te.sum(term(i), axis=k, where=k <= i), name="B")
    terms = [(i, k) for i, k in product(range(11), repeat=2) if k <= i]
    read = {(i, 2 * k) for i, k in terms if k % 3 == 0}
    profile = profile_of([A, B], np.ones((11, 22), "int32"))
    assert work(profile[B]) == (len(terms) + 2 * len(read), 4 * (len(read) + 11))


@pytest.mark.parametrize("kind", ["serial", "vectorize", "tile"])
def test_what_the_inner_loops_do_not_change_counts_once(kind):
    a, b = te.placeholder((8,), name="a"), te.placeholder((32,), name="b")
    G = te.compute((8, 32), lambda i, j: te.exp(a[i]) * te.sqrt(b[j]), name="G")
    s = te.create_schedule(G.op)
    if kind == "vectorize":
        s[G].vectorize(s[G].split(G.op.axis[1], 8)[1])
    if kind == "tile":
        *_, rows, lanes = s[G].tile(*G.op.axis, 4, 8)
        s[G].unroll(rows)
        s[G].vectorize(lanes)
    roots = 2 * 32 if kind == "tile" else 8 * 32  # the rows of a tile share theirs
    counts = {"functions": 8, "division": roots, "float32": 8 * 32}
    assert profile_of([a, b, G], s=s).counts[0].operations == counts


def test_integers_are_as_narrow_as_the_narrowest_that_they_come_from():
    wide, narrow = te.placeholder((5,), "int64", "wide"), te.placeholder((5,), "uint8", "narrow")
    B = te.compute((5,), lambda i: (wide[i] * wide[i] + 3) * (narrow[i] + 1), name="B")
    assert profile_of([wide, narrow, B]).counts[0].operations == {"int64": 10, "int8": 10}


def test_a_call_of_the_users_c_leaves_the_work_unknown():
    X = te.placeholder((5,), name="X")
    Y = te.compute((5,), lambda i: te.call_extern("float32", "cbrtf", X[i]) * 2, name="Y")
    stage = profile_of([X, Y])[Y]
    assert (stage.evaluations, stage.operations, stage.limit) == (5, None, None)


def test_a_misspelt_kind_of_profile_is_refused():
    X = te.placeholder((5,), name="X")
    with pytest.raises(tx.Error, match="profile is 'root'"):
        profile_of([X, X + 1], profile="root")


def test_a_recurrence_moves_only_the_steps_that_its_buffer_keeps():
    A = te.placeholder((16,), name="A")
    U = te.recurrence((50, 16), lambda U, t, i: te.if_then_else(t == 0, A[i], U[t - 1, i] * 3))
    last = te.compute((16,), lambda i: U[49, i], name="last")
    s = te.create_schedule(last.op)
    kept = tx.analyze(s, [A, last])[U].allocation
    assert kept <= 32
    assert work(profile_of([A, last], s=s)[U]) == (49 * 16, 4 * (16 + kept))


def test_a_scans_parts_share_its_buffer():
    X, state = te.placeholder((5, 4), name="X"), te.placeholder((5, 4), name="state")
    init = te.compute((1, 4), lambda _, i: X[0, i], name="init")
    update = te.compute((5, 4), lambda t, i: state[t - 1, i] + X[t, i], name="update")
    stages = profile_of([X, te.scan(init, update, state, inputs=[X])]).values()
    assert tuple(map(sum, zip(*map(work, stages), strict=True))) == (16, 4 * 40)


def test_a_gather_and_a_scatter_move_no_more_than_they_access():
    table, at = te.placeholder((1000, 4), name="table"), te.placeholder((6,), "int32", name="at")
    rows = te.compute((6, 4), lambda i, j: table[at[i], j], name="rows")
    base = te.placeholder((1000,), name="base")
    out = te.scatter(base, (6,), lambda r: (at[r], rows[r, 0] + rows[r, 3]), te.sum, name="out")
    kernel = tx.build(te.create_schedule(out.op), [table, at, base, out], profile=True)
    inputs = np.ones((1000, 4), "float32"), np.arange(6, dtype="int32"), np.ones(1000, "float32")
    kernel(*inputs, inputs[-1])
    in_place = kernel.profile
    kernel.apply(*inputs)
    profile = kernel.profile
    assert work(profile[rows]) == (0, 4 * (12 + 6 + 12))
    assert work(profile[out]) == (12, 4 * (2000 + 6 + 12))
    assert work(in_place[out]) == (12, 4 * (6 + 6 + 12))


@pytest.mark.parametrize("is_attached", [False, True])
def test_ranges_that_are_computed_count_unless_their_buffer_is_gone(is_attached):
    A, given = te.placeholder((3, 9), name="A"), te.placeholder((3,), "int32", name="given")
    length = te.compute((3,), lambda i: te.min(given[i] + 1, 9), name="length")

    def row(i):
        k = te.reduce_axis((0, length[i]), name="k")
        return te.sum(A[i, k], axis=k)

    B = te.compute((3,), row, name="B")
    s = te.create_schedule(B.op)
    if is_attached:
        s[length].compute_at(s[B], B.op.axis[0])
    profile = profile_of([A, given, B], np.ones((3, 9), "float32"), np.int32([1, 20, 4]), s=s)
    assert (profile[B].evaluations, profile[B].operations) == (3, None if is_attached else 16)


def test_an_intrinsic_counts_as_the_loops_that_it_replaces_and_an_extern_is_unknown():
    def doubling(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, outs[0].shape[0]) as i:
            ib.buffer_ptr(outs[0])[i] = ib.buffer_ptr(ins[0])[i] * 2
        return ib.get()

    A, a = te.placeholder((10,), name="A"), te.placeholder((4,), name="a")
    E = te.extern((10,), [A], doubling, name="E")
    T, tile = te.compute((10,), lambda i: E[i] * 2, name="T"), te.compute((4,), lambda i: a[i] * 2)
    s = te.create_schedule(T.op)
    s[T].tensorize(s[T].split(T.op.axis[0], 4)[1], te.decl_tensor_intrin(tile.op, doubling))
    profile = profile_of([A, T], s=s)
    assert (*work(profile[E]), profile[E].limit, profile[E].efficiency) == (None,) * 4
    assert work(profile[T]) == (10, 80)


def test_a_model_counts_its_weights():
    onnx = pytest.importorskip("onnx")
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17]>
        net (float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}> {
            scaled = Mul(x, w)
            y = Exp(scaled)
        }""")
    kernel = tx.from_onnx(model).build(profile=True)
    kernel.apply(np.ones((7, 3), "float32"))
    with pytest.raises(tx.Error, match="layer_times is given None, which is no profile"):
        tx.from_onnx(model).layer_times(None)
    assert work(kernel.profile["y"]) == (42, 4 * 45)
    assert kernel.profile.counts[-1].operations == {"float32": 21, "functions": 21}


def test_an_argument_is_as_far_away_as_the_whole_call_is_large():
    W, V = te.placeholder((1000,), name="W"), te.placeholder((10,), name="V")
    P = te.compute((10,), lambda i: V[i] + 1, name="P")
    C = te.compute((1000,), lambda i: W[i] * P[i % 10], name="C")
    own, whole_call = 80, 4 * (1000 + 10 + 1000) + 40
    assert sorted(profile_of([W, V, C]).transfers[0]) == [(40, own), (40, whole_call)]


def test_the_limit_is_what_takes_longest():
    limits, far = Limits(1, tx.build), 1 << 40
    streaming = roof_of({"float32": 1}, [Transfer(4000, far), Transfer(64, 64)], limits)
    assert streaming[:2] == ("memory", 4000 / limits.bandwidth())
    computing = roof_of({"float32": 10**9}, [Transfer(64, 64)], limits)
    assert computing[:2] == ("float32", 10**9 / limits.peak())
    assert roof_of({}, [Transfer(64, 64)], limits).limit == "L1"
    with pytest.raises(tx.Error, match=r"no level 'disk'\. Choose from L1, L2"):
        limits.bandwidth("disk")
    with pytest.raises(tx.Error, match=r"no peak of 'bool'\. Choose from float32"):
        limits.peak("bool")
