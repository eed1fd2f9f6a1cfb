import subprocess
import sys

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.codegen.target import CacheSizes, host_lacks
from tensorexpr.codegen.toolchain.sanitizers import sanitizer_environment
from tests.support import contractions
from tests.support.auto_cases import random_schedule, replayed
from tests.support.contractions import (
    FLOAT32,
    HOST_TARGETS,
    INT8,
    MANY_AXES,
    check,
    contraction,
    random_sizes,
    values,
)

MATMUL = "mk,kn->mn"


@pytest.mark.parametrize("seed", range(14))
def test_random_contractions_match_numpy_on_every_target(seed):
    contractions.check_random(seed, HOST_TARGETS[seed % len(HOST_TARGETS)])


@pytest.mark.parametrize(("at", "form"), list(enumerate(MANY_AXES)))
def test_a_contraction_may_have_several_axes_of_a_kind(at, form):
    sizes, prepacked = random_sizes(np.random.default_rng(at)), ["", "B", "AB"][at % 3]
    check(form, [INT8, FLOAT32][at % 2], [sizes], prepacked=prepacked, symbolic="a" * (at == 0))


def test_data_tile_takes_a_batch_of_rows_times_one_matrix():
    A, B = te.placeholder((3, 5, 16), name="A"), te.placeholder((16, 24), name="B")
    plan = tx.data_tile(ops.matmul(A, B))
    random = np.random.default_rng(0)
    a, b = values(random, (3, 5, 16), "float32"), values(random, (16, 24), "float32")
    np.testing.assert_array_equal(tx.build(plan.schedule, plan.args).apply(a, b), a @ b)


def test_every_product_of_a_graph_gets_a_register_tile():
    X, W, V = (te.placeholder(shape) for shape in [(30, 20), (20, 70), (70, 40)])
    hidden = ops.matmul(X, W)
    plan = tx.data_tile(ops.matmul(ops.relu(hidden), V))
    report = tx.analyze(plan.schedule, plan.args)
    assert report[hidden].storage == report[plan.stages["mmt4d"].name].storage == "vectors"
    tx.verify(plan.schedule, plan.args)


def quantized_layers():
    X, W, V = (te.placeholder(shape, "int8") for shape in [(2, 9, 22), (22, 20), (35, 20)])
    hidden = ops.matmul(X, W, out_dtype="int32").astype("int8")
    return [X, W, V, ops.matmul(hidden, V, transp_b=True, out_dtype="int32")]


def test_auto_schedule_packs_each_product_that_has_a_dot_instruction():
    args = quantized_layers()
    s = tx.auto_schedule(args[-1], "avx512vnni")
    assert s.to_python().count("s.pack(") == 2
    assert "s.pack(" not in tx.auto_schedule(args[-1], "portable").to_python()
    assert str(tx.lower(replayed(s), args)) == str(tx.lower(s, args))
    tx.verify(s, args)


@pytest.mark.parametrize(("dtype", "most"), [("uint8", 64), ("uint8", 65), ("int8", 64)])
def test_only_weights_of_seven_bits_take_the_instruction_that_saturates(dtype, most):
    w, X = np.full((24, 20), most, "int8"), te.placeholder((7, 20), dtype)
    w[::2] *= -1
    Y = ops.dense(X, te.constant(w), out_dtype="int32")
    s, x = tx.auto_schedule(Y, "sse"), np.full((7, 20), np.iinfo(dtype).max, dtype)
    assert ("pmaddubsw" in tx.build(s, [X, Y], "sse").get_source()) == (most == 64)
    target = "portable" if host_lacks(tx.target("sse")) else "sse"
    assert (tx.build(s, [X, Y], target).apply(x) == x.astype("int32") @ w.T).all()


@pytest.mark.parametrize("seed", range(3))
def test_a_tuner_s_choices_for_packed_products_are_right(seed):
    args = quantized_layers()
    tx.verify(random_schedule(args, seed), args)


def test_pack_is_a_primitive_for_any_schedule():
    A, B, C = contraction(MATMUL, m=9, n=21, k=7)
    s = te.create_schedule(C.op)
    lhs, _, product = s.pack(C, tile=(2, 8, 1))
    s[lhs].compute_inline()
    s[product].compute_at(s[C], s[C].split(C.op.axis[0], 2)[0])
    tx.verify(s, [A, B, C])
    assert str(tx.lower(replayed(s), [A, B, C])) == str(tx.lower(s, [A, B, C]))
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[0], 2)
    with pytest.raises(tx.Error, match="Call pack first"):
        s.pack(C)


def test_what_only_a_prepacked_operand_reads_is_no_argument():
    A, W = te.placeholder((20, 9), name="A"), te.placeholder((33, 9), name="W")
    weights = ops.softmax(ops.transpose(W))
    plan = tx.data_tile(ops.matmul(A, weights), prepacked=[weights])
    random = np.random.default_rng(0)
    a, b = values(random, (20, 9), "float32"), values(random, (9, 33), "float32")
    result = tx.build(plan.schedule, plan.args).apply(a, plan.layout.rhs.pack(b))
    np.testing.assert_array_equal(result, a @ b)


def test_random_contractions_are_clean_under_the_sanitizers():
    command = [sys.executable, contractions.__file__, "17", "18", "19", "28"]
    result = subprocess.run(command, env=sanitizer_environment(), capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


def test_one_kernel_serves_all_symbolic_sizes():
    random = np.random.default_rng(1)
    sizes = [random_sizes(random) for _ in range(60)]
    sizes += [{"m": 0, "n": 3, "k": 2}, {"m": 2, "n": 3, "k": 0}, {"m": 900, "n": 70, "k": 9}]
    check(MATMUL, FLOAT32, sizes, symbolic="mnk", tile=(2, 8, 1))


def test_a_size_that_no_packed_shape_gives_becomes_an_argument():
    sizes = [{"m": 3, "n": 20, "k": k} for k in (1, 6, 7)]
    kernel = check(MATMUL, INT8, sizes, prepacked="AB", symbolic="k", tile=(2, 4, 4))
    assert "k: int32" in repr(kernel)


@pytest.mark.parametrize("types", [FLOAT32, INT8])
def test_blocking_over_k_keeps_the_result(types, monkeypatch):
    monkeypatch.setattr("tensorexpr.auto.machine.cache_sizes", lambda: CacheSizes(512, 1024))
    sizes = {"m": 45, "n": 50, "k": 70}
    plan = tx.data_tile(contraction(MATMUL, types, **sizes)[2], tile=(2, 8, 4))
    assert "k1.outer" in str(tx.lower(plan.schedule, plan.args))
    check(MATMUL, types, [sizes], tile=(2, 8, 4))


def test_integer_sums_are_exact_at_the_extremes_and_wrap():
    a, b, c = contraction(MATMUL, INT8, m=2, n=16, k=140_000)
    plan = tx.data_tile(c)
    kernel = tx.build(plan.schedule, plan.args)
    for x, y in (-128, -128), (127, -128), (127, 127):
        result = kernel.apply(np.full((2, 140_000), x, a.dtype), np.full((140_000, 16), y, b.dtype))
        assert (result == np.array(x * y * 140_000).astype("int32")).all()


@pytest.mark.parametrize(("types", "depth"), [(INT8, 9), (INT8, te.var("k")), (FLOAT32, 9)])
def test_arithmetic_on_packed_arrays_does_not_count_their_padding(types, depth):
    A, B, C = contraction(MATMUL, types, m=8, n=40, k=depth)
    plan = tx.data_tile(C, prepacked=[A, B], tile=(4, 16, 4))
    random = np.random.default_rng(0)
    a, b = (random.choice([1, 2, 4], shape).astype(types[0]) for shape in [(8, 9), (9, 40)])
    change = (lambda x: x - np.int8(3)) if types is INT8 else (lambda x: 1 / x)
    with np.errstate(divide="ignore"):
        packed = change(plan.layout.lhs.pack(a)), change(plan.layout.rhs.pack(b))
    result = tx.build(plan.schedule, plan.args).apply(*packed, *[9] * (len(plan.args) - 3))
    np.testing.assert_array_equal(result, change(a).astype(C.dtype) @ change(b))


@pytest.mark.parametrize(("form", "rows"), [("te.sum", 1), ("te.sum", 6), ("ops.matmul", 6)])
def test_a_float16_product_is_rounded_once(form, rows):
    A, B = te.placeholder((rows, 3001), "float16"), te.placeholder((24, 3001), "float16")
    k, start = te.reduce_axis((0, 3001)), 0.5 * (form == "te.sum")
    C = te.compute((rows, 24), lambda i, j: te.sum(A[i, k] * B[j, k], k, init=start))
    C = C if form == "te.sum" else tx.ops.matmul(A, B, transp_b=True)
    assert tx.encoding(C).iteration_sizes == (rows, 24, 3001)
    random = np.random.default_rng(0)
    a, b = (random.integers(0, 3, (n, 3001)).astype("float16") for n in (rows, 24))
    expected = (a.astype("float64") @ b.T + start).astype("float16")
    for s in tx.data_tile(C).schedule, tx.auto_schedule(C):
        np.testing.assert_array_equal(tx.build(s, [A, B, C]).apply(a, b), expected, strict=True)


def test_a_producer_is_fused_into_its_pack_and_padded_with_zeros():
    A, B = te.placeholder((19, 5), name="A"), te.placeholder((5, 20), name="B")
    shifted = te.compute(A.shape, lambda i, k: A[i, k] + 1, "shifted")
    plan = tx.data_tile(tx.ops.matmul(shifted, B), tile=(4, 8, 2))
    assert "allocate shifted:" not in str(tx.lower(plan.schedule, plan.args))
    random = np.random.default_rng(0)
    a, b = values(random, (19, 5), "float32"), values(random, (5, 20), "float32")
    pack = plan.stages["lhs"]
    plan.schedule[pack].compute_root()
    packed, result = tx.build(plan.schedule, [*plan.args[:-1], pack, plan.args[-1]]).apply(a, b)
    np.testing.assert_array_equal(packed, plan.layout.lhs.pack(a + 1))
    np.testing.assert_array_equal(result, (a + 1) @ b)


@pytest.mark.parametrize("rows", [1, 24])
def test_an_epilogue_is_fused_into_the_unpack(rows):
    X, W = te.placeholder((rows, 9), name="X"), te.placeholder((32, 9), name="W")
    bias = te.placeholder((32,), name="bias")
    dense = tx.ops.dense(X, W, bias)
    out = te.compute(dense.shape, lambda i, j: te.max(dense[i, j], 0.0), "out")
    plan = tx.data_tile(out)
    assert [arg.name for arg in plan.args] == ["X", "W", "bias", "out"]
    assert dense.name not in str(tx.lower(plan.schedule, plan.args))
    random = np.random.default_rng(0)
    x, w, b = (values(random, shape, "float32") for shape in [(rows, 9), (32, 9), 32])
    result = tx.build(plan.schedule, plan.args).apply(x, w, b)
    np.testing.assert_array_equal(result, np.maximum(x @ w.T + b, 0))


def test_a_start_value_and_a_repeated_operand_are_kept():
    A, k = te.placeholder((18, 18), name="A"), te.reduce_axis((0, 18), "k")
    C = te.compute(A.shape, lambda i, j: te.sum(A[i, k] * A[k, j], axis=k, init=A[j, i]))
    plan = tx.data_tile(C, tile=(2, 4, 1))
    a = values(np.random.default_rng(0), (18, 18), "float32")
    np.testing.assert_array_equal(tx.build(plan.schedule, plan.args).apply(a), a @ a + a.T)


def test_a_prepacked_operand_has_no_pack_loop():
    _, b, c = contraction(m=3, n=128, k=64)
    for prepacked in [], [b]:
        plan = tx.data_tile(c, prepacked=prepacked)
        assert ("allocate B.pack" in str(tx.lower(plan.schedule, plan.args))) == (not prepacked)


def test_a_matvec_packs_only_a_prepacked_matrix():
    a, _, c = contraction("mk,k->m", m=100, k=50)
    plan = tx.data_tile(c)
    assert plan.layout.is_identity and plan.layout.lhs.shape == (100, 50)
    assert "pack" not in str(tx.lower(plan.schedule, plan.args))
    assert tx.data_tile(c, prepacked=[a]).layout.transposed


@pytest.mark.parametrize(("form", "m", "n"), [("mk,nk->mn", 3, 21), ("bmk,bkn->bmn", 22, 2)])
def test_a_few_long_dot_products_are_not_packed(form, m, n):
    sizes = {"b": 2, "m": m, "n": n, "k": 259}
    assert tx.data_tile(contraction(form, **sizes)[2]).layout.is_identity
    check(form, FLOAT32, [sizes])


def test_a_kernel_for_another_machine_is_refused_at_the_call():
    target = "avx2" if "neon" in HOST_TARGETS else "neon-dotprod"
    plan = tx.data_tile(contraction(MATMUL, INT8, m=2, n=16, k=8)[2], target)
    kernel = tx.build(plan.schedule, plan.args, target)
    with pytest.raises(tx.Error, match="cannot run on this machine"):
        kernel.apply(np.zeros((2, 8), "int8"), np.zeros((8, 16), "int8"))


def test_apply_takes_a_symbolic_size_from_a_packed_array():
    A, B = te.placeholder((4, 5), name="A"), te.placeholder((5, te.var("n")), name="B")
    plan = tx.data_tile(tx.ops.matmul(A, B), prepacked=[B])
    a, b = np.arange(20, dtype="f").reshape(4, 5), np.arange(45, dtype="f").reshape(5, 9)
    result = tx.build(plan.schedule, plan.args).apply(a, plan.layout.rhs.pack(b))
    np.testing.assert_array_equal(result, a @ b)
