"""Intrinsics: what they replace, what they are given, and what they are refused for."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import (
    assert_computes,
    loops,
    numbers,
    product,
    refused,
    schedule_of,
    two_stages,
)

GEMM_C = """
int tile_zero(float *c, long ldc) {
    for (int i = 0; i < 2; i++) for (int j = 0; j < 4; j++) c[i * ldc + j] = 0;
    return 0;
}
int tile_add(float *c, float *a, float *b, long ldc, long lda, long ldb, long depth) {
    for (int i = 0; i < 2; i++) for (int j = 0; j < 4; j++) for (int k = 0; k < depth; k++)
        c[i * ldc + j] += a[i * lda + k] * b[k * ldb + j];
    return 0;
}
"""


def strided(*tensors):
    return {t: te.decl_buffer(t.shape, t.dtype, t.name, strides=[te.var("ld"), 1]) for t in tensors}


def gemm_tile(parts="body reset update", bind=strided):
    """A 2 x 4 tile of any depth, in C."""
    depth = te.var("depth")
    A, B, C, _ = product(2, 4, depth)

    def code(ins, outs):
        views = [*outs, *ins]
        steps = [view.strides[0] if view.strides else view.shape[1] for view in views]
        reset = te.call_extern("int32", "tile_zero", outs[0].access_ptr("w"), steps[0])
        update = te.call_extern("int32", "tile_add", *(v.data for v in views), *steps, depth)
        ib = te.ir_builder.create()
        ib.emit(reset)
        ib.emit(update)
        made = {"body": ib.get(), "reset": reset, "update": update}
        return [made[name] if name in parts else None for name in made]

    return te.decl_tensor_intrin(C.op, code, "gemm", binds=bind(A, B, C))


def doubler(n, dtype="float32", is_strided=False):
    x = te.placeholder((n,), dtype, "x")
    y = te.compute((n,), lambda i: x[i] * 2, "y")

    def code(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, n) as i:
            ib.buffer_ptr(outs[0])[i] = ins[0].vload(i) + ins[0].vload(i)
        return ib.get()

    views = {t: te.decl_buffer(t.shape, dtype, t.name, strides=[te.var("s")]) for t in (x, y)}
    return te.decl_tensor_intrin(y.op, code, "double", binds=views if is_strided else {})


def tiled_product(intrin, steps, m=6, n=8, depth=9):
    A, B, C, s = product(m, n, depth)
    io, jo, ii, ji = s[C].tile(*C.op.axis, 2, 4)
    if steps:
        ko, ki = s[C].split(C.op.reduce_axis[0], 3)
        s[C].reorder(io, ko, jo, ii, ji, ki)
    s[C].tensorize(ii, intrin)
    s[C].pragma(io, "import_c", GEMM_C)
    return s, [A, B, C]


@pytest.mark.parametrize(
    ("parts", "steps", "expected_loops"),
    [
        ("body", False, "i.outer j.outer"),
        ("reset update", False, "i.outer j.outer"),
        ("body reset update", True, "i.outer j.outer.init k.outer j.outer"),
        ("body update", True, "i.outer k.outer j.outer"),
    ],
)
def test_body_reset_and_update_each_serve_where_they_can(parts, steps, expected_loops):
    s, args = tiled_product(gemm_tile(parts), steps)
    assert loops(s, args) == expected_loops.split()
    a, b = numbers((6, 9)), numbers((9, 8))
    assert_computes(s, args, [a, b], a @ b)


def test_an_intrinsic_reads_and_writes_attached_buffers_at_their_own_strides():
    A, B, C, s = product(6, 8, 5)
    local = s.cache_write(C, "local")
    packed = s.cache_read(B, "local", [local])
    io, jo, _, _ = s[C].tile(*C.op.axis, 2, 4)
    s[C].parallel(io)
    for tensor in (local, packed):
        s[tensor].compute_at(s[C], jo)
    s[local].tensorize(local.op.axis[0], gemm_tile(bind=lambda *tensors: {}))
    s[C].pragma(io, "import_c", GEMM_C)
    a, b = numbers((6, 5)), numbers((5, 8))
    assert_computes(s, [A, B, C], [a, b], a @ b)


def test_leading_dimensions_of_extent_one_and_symbolic_rows_are_matched():
    A, B, _, _ = two_stages(te.var("rows"), 12)
    s = schedule_of(B)
    _, inner = s[B].split(B.op.axis[1], 4)
    intrin = doubler(4)
    s[B].tensorize(inner, intrin)
    attributes = s[B].iter_var_attrs[inner]
    assert (attributes.tensor_intrin, attributes.iter_type) == (intrin, inner.Tensorized)
    a = numbers((3, 12))
    assert_computes(s, [A, B], [a], 2 * a)


def test_an_intrinsic_called_on_slices_is_a_compute():
    A, B = te.placeholder((3, 2, 2, 5), name="A"), te.placeholder((2, 5, 4), name="B")
    k, gemm = te.reduce_axis((0, 2), "k"), gemm_tile()
    C = te.compute((3, 2, 4), lambda i: gemm(A[i, k, 0:2, 0:5], B[k, :, :], reduce_axis=k), "C")
    s, a, b = schedule_of(C), numbers((3, 2, 2, 5)), numbers((2, 5, 4))
    want = np.einsum("ikxr,kry->ixy", a, b)
    assert isinstance(C.op, te.TensorComputeOp)
    assert loops(s, [A, B, C]) == ["i", "k"]
    np.testing.assert_array_equal(tx.evaluate([C], {A: a, B: b})[0], want)
    s[s.cache_write(C, "local")].compute_at(s[C], C.op.axis[0])
    s[C].pragma(C.op.axis[0], "import_c", GEMM_C)
    assert "tile_add(&C.local" in str(tx.lower(s, [A, B, C]))
    assert_computes(s, [A, B, C], [a, b], want)


def test_scalar_parameters_are_passed_by_a_call_or_found_by_matching():
    n, scale, shift = te.var("n"), te.var("scale", "float32"), te.var("shift")
    x = te.placeholder((n,), name="x")
    y = te.compute((n,), lambda i: x[i] * scale + shift, "y")

    def code(ins, outs, scalars):
        ib = te.ir_builder.create()
        with ib.for_range(0, n) as i:
            ib.emit(outs[0].vstore(i, ins[0].vload(i) * scalars[0] + scalars[1]))
        return ib.get()

    axpb = te.decl_tensor_intrin(y.op, code, scalar_params=[scale, shift])
    A = te.placeholder((3, 4), name="A")
    rows = te.compute((3, 4), lambda i: axpb(A[i, 0:4], 0.5, i * i), "rows")
    points = te.compute((3, 4), lambda i, j: axpb(A[i, j], 2, i + j), "points")
    matched = te.compute((3, 4), lambda i, j: A[i, j] * A[i, 0] + (i + 1), "matched")
    s, a, (i, j) = (
        schedule_of(rows, points, matched),
        numbers((3, 4)),
        np.indices((3, 4), "float32"),
    )
    s[matched].tensorize(matched.op.axis[1], axpb)
    want = a / 2 + i * i, 2 * a + i + j, a * a[:, :1] + i + 1
    assert_computes(s, [A, rows, points, matched], [a], *want)


@pytest.mark.parametrize(
    ("size", "body", "intrin", "phrases"),
    [
        (8, lambda x: x + 2, doubler(4), ("do not match", "* 2", "+ 2", "Declare")),
        (8, lambda x: x * 3, doubler(4), ("do not match", "2.0", "3.0")),
        (8, lambda x: x * 2, doubler(4, "float64"), ("float64", "float32")),
        (8, lambda x: x * 2, doubler(8), ("span [4]", "declared for [8]", "Split")),
    ],
)
def test_a_tile_that_differs_from_the_intrinsic_is_refused(size, body, intrin, phrases):
    A = te.placeholder((size,), name="A")
    B = te.compute((size,), lambda i: body(A[i]), "B")
    s = schedule_of(B)
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], intrin)
    with refused("stage B", "axis i.inner", "double", *phrases):
        tx.lower(s, [A, B])


def test_a_strided_read_does_not_match_a_dense_one():
    A = te.placeholder((8,), name="A")
    B = te.compute((4,), lambda i: A[2 * i] * 2, "B")
    s = schedule_of(B)
    s[B].tensorize(B.op.axis[0], doubler(4))
    with refused("buffer x", "stride 1", "is 2", "decl_buffer"):
        tx.lower(s, [A, B])


@pytest.mark.parametrize(
    ("read", "want"),
    [
        (lambda A, i, j: A[i, 2 * j + 1], lambda a: a[:6, 1:13:2]),
        (lambda A, i, j: A[j, i], lambda a: a[:6, :6].T),
        (
            lambda A, i, j: A[i + j, 12 - j],
            lambda a: [[a[i + j, 12 - j] for j in range(6)] for i in range(6)],
        ),
    ],
)
@pytest.mark.parametrize("loop", ["row", "column", "every third"])
def test_a_strided_intrinsic_serves_any_evenly_spaced_elements(read, want, loop):
    A = te.placeholder((13, 13), name="A")
    B = te.compute((6, 6), lambda i, j: read(A, i, j) * 2, "B")
    s = schedule_of(B)
    i, j = B.op.axis
    outer, inner = s[B].split(i if loop == "column" else j, 3 if loop == "every third" else 2)
    order = {
        "row": (i, outer, inner),
        "column": (j, outer, inner),
        "every third": (i, inner, outer),
    }
    s[B].reorder(*order[loop])
    s[B].tensorize(order[loop][-1], doubler(2, is_strided=True))
    a = numbers((13, 13))
    assert_computes(s, [A, B], [a], np.array(want(a)) * 2)


@pytest.mark.parametrize(
    ("parts", "steps"),
    [("body", False), ("reset update", False), ("reset update", True), ("body update", True)],
)
@pytest.mark.parametrize("rows", [7, te.var("m")])
def test_partial_tiles_run_the_loops_of_the_stage(parts, steps, rows):
    s, args = tiled_product(gemm_tile(parts), steps, rows, 10, 11)
    assert "tile_add" in str(tx.lower(s, args))
    a, b = numbers((7, 11)), numbers((11, 10))
    assert_computes(s, args, [a, b], a @ b)


def test_an_intrinsic_runs_on_the_full_tiles_alone():
    x = te.placeholder((4,), name="x")
    claimed = te.compute((4,), lambda i: x[i] * 2, "y")

    def marks(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, 4) as i:
            ib.buffer_ptr(outs[0])[i] = -1
        return ib.get()

    A = te.placeholder((te.var("n"),), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, "B")
    s = schedule_of(B)
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], te.decl_tensor_intrin(claimed.op, marks))
    kernel = tx.build(s, [A, B])
    for n in (3, 8, 10):
        assert kernel.apply(np.ones(n, "float32")).tolist() == [-1] * (n // 4 * 4) + [2] * (n % 4)


def test_an_intrinsic_that_would_never_run_is_refused():
    A = te.placeholder((8,), name="A")
    B = te.compute((8,), lambda i: A[i] * 2, "B")
    C = te.compute((2,), lambda i: B[4 * i] + B[4 * i + 3], "C")
    s = schedule_of(C)
    s[B].tensorize(s[B].split(B.op.axis[0], 4)[1], doubler(4))
    with refused("stage B", "every tile is partial"):
        tx.lower(s, [A, C])


def test_a_recurrence_is_tensorized_only_across_its_dependences():
    A = te.placeholder((4, 4), name="A")
    state = te.placeholder((4, 4), name="state")
    first = te.compute((1, 4), lambda _, j: A[0, j])
    later = te.compute((4, 4), lambda i, j: state[i - 1, j] * 2)
    S = te.scan(first, later, state)
    s = schedule_of(S)
    s[later].tensorize(later.op.axis[1], doubler(4))
    a = numbers((4, 4))
    assert_computes(s, [A, S], [a], a[0] * np.float32([[1], [2], [4], [8]]))

    x = te.placeholder((4,), name="x")
    R = te.recurrence((5,), lambda R, i: te.if_then_else(i == 0, x[0], R[i - 1] * 2), name="R")
    s = schedule_of(R)
    z = te.placeholder((4,), name="z")
    y = te.compute((5,), lambda i: te.if_then_else(i == 0, x[0], z[i - 1] * 2))
    call = te.decl_tensor_intrin(y.op, lambda ins, outs: te.call_extern("int32", "f"))
    s[R].tensorize(R.op.axis[0], call)
    with refused("stage R", "axis i cannot be tensorized", "R[1] reads R[0]"):
        tx.build(s, [x, R])


def test_nothing_may_be_scheduled_inside_the_covered_loops():
    A, _, C, s = two_stages(2, 4)
    D = te.compute((2, 4), lambda i, j: C[i, j] * 2, "D")
    s = schedule_of(D)
    s[D].tensorize(D.op.axis[1], doubler(4))
    s[C].compute_at(s[D], D.op.axis[1])
    with refused("stage D", "C is computed inside", "further out"):
        tx.lower(s, [A, D])
    s[D].tensorize(D.op.axis[0], doubler(4))
    with refused("stage D", "j is tensorized too"):
        tx.lower(s, [A, D])


def test_missing_statements_and_wrong_strides_are_refused():
    with refused("stage C", "no statement", "(body, reset, update)"):
        tx.lower(*tiled_product(gemm_tile("body"), steps=True))
    with refused("stage C", "buffer B", "stride 4", "is 8", "decl_buffer"):
        tx.lower(*tiled_product(gemm_tile(bind=lambda *tensors: {}), steps=False))


def test_an_intrinsic_reads_only_placeholders():
    _, _, C, _ = two_stages(4)
    with refused("C reads B", "placeholders"):
        te.decl_tensor_intrin(C.op, lambda ins, outs: 0)


def test_the_builder_writes_loops_branches_and_local_buffers():
    n = te.var("n")
    A = te.placeholder((n, 4), name="A")

    def running_positive_sums(ins, outs):
        ib = te.ir_builder.create()
        source, result = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        totals = ib.allocate("float32", (4,), name="totals")
        with ib.for_range(0, 4, kind="vectorize") as j:
            totals[j] = 0
        with ib.for_range(0, n) as i, ib.for_range(1, 5, kind="unroll") as j:
            value = ib.let("value", source[i, j - 1])
            with ib.if_scope(value > 0):
                totals[j - 1] += value
            with ib.else_scope():
                totals[j - 1] += 1
            result[i * 4 + j - 1] = totals[j - 1]
        return ib.get()

    B, a = te.extern(A.shape, [A], running_positive_sums), numbers((5, 4))
    want = np.where(a > 0, a, 1).cumsum(0, dtype="float32")
    np.testing.assert_array_equal(tx.evaluate([B], {A: a})[0], want)
    assert_computes(schedule_of(B), [A, B], [a], want)


def test_the_builder_refuses_a_stray_else_and_a_symbolic_unroll():
    ib = te.ir_builder.create()
    with refused("else_scope", "right after"):
        ib.else_scope()
    with refused("loop i", "not a constant"):
        ib.for_range(0, te.var("n"), kind="unroll")
