"""auto_schedule: right for any graph, and made of what makes kernels fast."""

import re

import numpy as np
import pytest

import tensorexpr as tx
from benchmarks.programs.small import PROGRAMS
from benchmarks.programs.whole import stencils
from examples.kernels import EXAMPLES
from tensorexpr import ops, te
from tensorexpr.tensor.rewiring import side_by_side
from tests.support.auto_cases import computed, random_schedule, replayed

DEFINED = {each.name: each for each in (*EXAMPLES, *PROGRAMS)}


def applied(operator, *shapes, dtype="float32", **options):
    inputs = [te.placeholder(shape, dtype, f"in{at}") for at, shape in enumerate(shapes)]
    return [*inputs, operator(*inputs, **options)]


def full_size(name):
    args = DEFINED[name].define(*DEFINED[name].sizes)
    return args, tx.auto_schedule(args[-1], target="avx512")


def recurrence():
    X, W = te.placeholder((5, 9, 20), name="X"), te.placeholder((20, 20), name="W")
    state, k = te.placeholder(X.shape, name="state"), te.reduce_axis((0, 20), "k")
    first = te.compute((1, 9, 20), lambda t, b, j: X[0, b, j])
    mixed = te.compute(X.shape, lambda t, b, j: te.sum(state[t - 1, b, k] * W[k, j], k))
    step = te.compute(X.shape, lambda t, b, j: te.tanh(mixed[t, b, j] * 0.1 + X[t, b, j]))
    return [X, W, te.scan(first, step, state)]


def first_largest():
    """Its reducer favours the earlier of equals, so its terms must stay in order."""
    X, k = te.placeholder((3, 5000), "int8", "X"), te.reduce_axis((0, 5000), "k")
    reducer = te.comm_reducer(
        lambda a, b: tuple(te.if_then_else(a[1] >= b[1], x, y) for x, y in zip(a, b, strict=True)),
        lambda p, q: (te.const(-1, p), te.min_value(q)),
    )
    return [X, *te.compute((3,), lambda i: reducer((k.var, X[i, k]), k))]


def gather():
    X, at = te.placeholder((40, 33), name="X"), te.placeholder((25,), "int32", "at")
    powers = te.compute(X.shape, lambda i, j: te.exp(X[i, j]))
    return [X, at, te.compute((25, 32), lambda i, j: powers[at[i], j] + powers[at[i], j + 1])]


def running_sum():
    X = te.placeholder((30, 37), name="X")

    def body(i, j):
        k = te.reduce_axis((0, i + 1), "k")
        return te.sum(X[k, j], k)

    return [X, te.compute(X.shape, body)]


def triangular(ends):
    A, B = te.placeholder((37, 37), name="A"), te.placeholder((37, 37), name="B")

    def body(i, j):
        k = te.reduce_axis(ends(i, j), "k")
        return te.sum(A[i, k] * B[k, j], k)

    return [A, B, te.compute(A.shape, body, "C")]


def resampled(index):
    X = te.placeholder((3, te.var("n")), name="X")

    def at(i, j):
        return X[i, te.max(te.min(j, X.shape[1] - 1), 0)]

    return [X, te.compute(X.shape, lambda i, j: at(i, index(j)) + at(i, index(j + 1)))]


def around_an_extern():
    def negate(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, 50) as i:
            ib.buffer_ptr(outs[0])[i] = -ins[0].vload(i)
        return ib.get()

    X = te.placeholder((50,), name="X")
    negated = te.extern((50,), [X + 1.0], negate, dtype="float32")
    return [X, te.compute((49,), lambda i: negated[i] * negated[i + 1])]


def colour_blur():
    X = te.placeholder((6, 42, 3), name="X")
    return [X, te.compute((5, 41, 3), lambda y, x, c: X[y, x, c] + X[y + 1, x + 1, c])]


def colour_mix():
    X, W = te.placeholder((6, 42, 3), name="X"), te.placeholder((2, 3, 3), name="W")
    d, k = te.reduce_axis((0, 2), "d"), te.reduce_axis((0, 3), "k")
    return [
        X,
        W,
        te.compute((6, 41, 3), lambda y, x, c: te.sum(X[y, x + d, k] * W[d, k, c], [d, k])),
    ]


GRAPHS = {
    "extern": around_an_extern,
    "colour channels": colour_blur,
    "colour matrix": colour_mix,
    "argmax": lambda: applied(ops.argmax, (3, 150), axis=1, dtype="int8"),
    "transposed weights": lambda: applied(ops.dense, (29, 70), (37, 70), (37,)),
    "few rows": lambda: applied(ops.dense, (3, 70), (37, 70)),
    "gram matrix": lambda: applied(lambda x: ops.matmul(x, x, transp_b=True), (70, 21)),
    "channels first": lambda: applied(ops.conv2d, (1, 8, 7, 7), (32, 8, 3, 3), padding=1),
    "transpose": lambda: applied(ops.transpose, (37, 50)),
    "rank 0": lambda: applied(ops.sum, (300, 1001), dtype="int32"),
    "empty": lambda: applied(ops.matmul, (4, 0), (0, 1)),
    "recurrence": recurrence,
    "ordered reducer": first_largest,
    "gather": gather,
    "running sum": running_sum,
    "between row and column": lambda: triangular(lambda i, j: (j, i + 1)),
    "few columns": lambda: applied(ops.matmul, (9, 300), (300, 3)),
    "upsampling": lambda: resampled(lambda j: j // 2),
    "downsampling": lambda: resampled(lambda j: 2 * j),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_each_kind_of_graph_is_scheduled_right(name):
    args = GRAPHS[name]()
    tx.verify(tx.auto_schedule(computed(args)), args)


@pytest.mark.parametrize("name", ["matmul", "layer_norm", "blur", "attention", "column variance"])
def test_a_tuner_s_choices_are_right_and_replay(name):
    args = DEFINED[name].define(*DEFINED[name].small_sizes)
    s = random_schedule(args, seed=1)
    tx.verify(s, args)
    assert str(tx.lower(replayed(s), args)) == str(tx.lower(s, args))


def test_sizes_are_only_estimates():
    n, m = te.size_var("n"), te.size_var("m")
    args = applied(ops.softmax, (n, m))
    s = tx.auto_schedule(args[-1], sizes={n: 4096, "m": 1024})
    assert ".parallel(" in s.to_python()
    assert ".parallel(" not in tx.auto_schedule(args[-1], sizes={n: 2, m + 1: 17}).to_python()
    tx.verify(s, args)


@pytest.mark.parametrize("sizes", [{"k": 3}, {"n": 2.5}, [4]])
def test_unusable_sizes_are_refused(sizes):
    with pytest.raises(tx.Error, match="sizes"):
        tx.auto_schedule(applied(ops.softmax, (te.var("n"), 8))[-1], sizes=sizes)


@pytest.mark.parametrize(("target", "registers"), [("avx512", 32), ("avx2", 16), ("neon", 32)])
def test_a_product_gets_a_register_tile_that_fits_and_a_packed_panel(target, registers):
    args = applied(ops.matmul, (768, 512), (512, 768))
    report = tx.analyze(tx.auto_schedule(args[-1], target=target), args, target=target)
    tile = report["T_matmul.local"]
    assert tile.storage == "vectors" and registers // 2 <= tile.variables < registers
    assert report["in1.packed"].box == (512, tile.box[1])


@pytest.mark.parametrize("ends", [lambda i, j: (i + 1, 37), lambda i, j: (0, j + 1)])
def test_a_triangular_product_gets_a_register_tile(ends):
    args = triangular(ends)
    s = tx.auto_schedule(args[-1], target="avx2")
    assert tx.analyze(s, args, target="avx2")["C.local"].variables >= 8
    tx.verify(s, args)


def test_the_short_rows_of_a_sparse_matrix_are_summed_as_they_stand():
    S, C = te.placeholder((51,), "int32"), te.placeholder((1000,), "int32")
    V, X = te.placeholder((1000,)), te.placeholder((50,))

    def row(i):
        k = te.reduce_axis((S[i], S[i + 1]))
        return te.sum(V[k] * X[C[k]], k)

    s = tx.auto_schedule(Y := te.compute(X.shape, row))
    assert not re.search("vectorize|parallel", s.to_python())
    starts, columns = np.arange(0, 1001, 20, "int32"), np.arange(1000, dtype="int32") % 50
    v, x = np.arange(1000, dtype="float32") % 7, np.arange(50, dtype="float32")
    result = tx.build(s, [S, C, V, X, Y]).apply(starts, columns, v, x)
    np.testing.assert_array_equal(result, np.add.reduceat(v * x[columns], starts[:-1]))


def test_a_long_pipeline_of_stencils_is_not_unrolled_and_has_no_windows():
    for count, expected in (4, {"unroll", "store_at"}), (20, set()):
        source = tx.auto_schedule(stencils(count).outputs).to_python()
        assert set(re.findall("unroll|store_at", source)) == expected


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_a_chain_over_rows_is_fused_without_recomputation(name):
    args, s = full_size(name)
    report = tx.analyze(s, args)
    stages = [stage for stage in report.values() if stage.name != args[-1].name]
    assert all(stage.place != "root" and stage.allocation <= 1024 for stage in stages)
    assert report["total"].evaluations == 4096


def test_a_stencil_s_producer_is_small_and_hardly_recomputed():
    args, s = full_size("harris")
    gradient = tx.analyze(s, args)["gradient"]
    assert gradient.allocation < 50_000 and gradient.evaluations < 1.1 * 2162 * 3842


def test_a_chain_of_crosses_slides_over_whole_rows():
    args, s = full_size("Jacobi steps")
    loops = [line for line in str(tx.lower(s, args)).splitlines() if "vectorized(" in line]
    assert ".store_at(" in s.to_python() and not any(" if " in line for line in loops)


def test_colour_channels_fill_whole_vectors():
    args = colour_mix()
    assert "vectorized(3)" not in str(tx.lower(tx.auto_schedule(args[-1]), args))


def test_the_lanes_of_an_argmax_are_folded_in_a_tree():
    args = applied(ops.argmax, (64, 1024), axis=1)
    source = tx.auto_schedule(args[-1], target="avx512").to_python()
    assert re.findall(r"split\(k\w+, (\d+)\)", source) == ["64", "16", "4"]


def test_a_producer_that_every_tile_reads_whole_is_computed_once():
    A, x = te.placeholder((4096, 4096), name="A"), te.placeholder((4096,), name="x")
    k = te.reduce_axis((0, 4096), "k")
    t = te.compute(x.shape, lambda i: te.sum(A[i, k] * x[k], k), name="t")
    y = te.compute(x.shape, lambda j: te.sum(A[k, j] * t[k], k), name="y")
    assert tx.analyze(tx.auto_schedule(y), [A, x, y])["t"].place == "root"


@pytest.mark.parametrize(("depth", "collide"), [(1000, False), (1024, True)])
def test_rows_that_share_a_set_of_the_cache_make_a_lower_tile(depth, collide):
    args = applied(ops.matmul, (280, depth), (depth, 16))
    report = tx.analyze(tx.auto_schedule(args[-1], "avx512"), args, target="avx512")
    assert (report["T_matmul.local"].box[0] <= 8) == collide


def test_a_long_filter_keeps_its_sums_in_registers():
    X, W = te.placeholder((2**22 + 127,), name="X"), te.placeholder((128,), name="W")
    k = te.reduce_axis((0, 128), "k")
    Y = te.compute((2**22,), lambda i: te.sum(X[i + k] * W[k], k), name="Y")
    assert tx.analyze(tx.auto_schedule(Y), [X, W, Y])["Y.local"].storage == "vectors"


def test_threads_get_even_shares_of_a_product(monkeypatch):
    monkeypatch.setattr("tensorexpr.auto.scheduler.thread_count", lambda: 2)
    args = applied(ops.matmul, (256, 4096), (4096, 256))
    rows = tx.analyze(tx.auto_schedule(args[-1], target="avx512"), args)["T_matmul.local"].box[0]
    assert rows == 256 or rows <= 132


def test_several_results_are_streamed_only_in_whole_lines():
    def streams(target):
        x, y, head = (te.placeholder((8192, 8192)) for _ in range(3))
        results = side_by_side(te.gradient(ops.silu(x) * y, [x, y], head))
        return tx.auto_schedule(results, target)[results[0]].streams

    assert streams("avx512")
    assert not streams("avx2")


def test_names_play_no_part():
    def calls(names):
        X = te.placeholder((500, 600), name=names[0])
        Y = te.compute((498, 600), lambda i, j: te.exp(X[i, j] + X[i + 2, j]), name=names[1])
        Z = te.compute((497, 600), lambda i, j: Y[i, j] + Y[i + 1, j], name=names[2])
        return re.findall(r"\.\w+\(|\b\d+\b", tx.auto_schedule(Z).to_python())

    assert calls(["X", "Y", "Z"]) == calls(["matmul", "matmul", "matmul"])


def test_a_long_chain_is_cut_into_bodies_of_bounded_size():
    X = Y = te.placeholder((4096,), name="X")
    for _ in range(1500):
        Y = te.compute(Y.shape, (lambda before: lambda i: before[i] * 0.5 + 1)(Y))
    s = tx.auto_schedule(Y)
    assert 1400 < s.to_python().count("compute_inline") < 1499
    assert X in s
