"""A large program is cut into groups, and each distinct one is compiled once."""

import pickle

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.codegen import compilation
from tensorexpr.passes import groups
from tests.support.counting_compiler import Compiler
from tests.support.handmade_ir import compile_strictly
from tests.support.interrupts import interrupted_while_reading
from tests.support.te_checks import numbers


@pytest.fixture(autouse=True)
def cut_everything(monkeypatch, tmp_path):
    monkeypatch.setattr(groups, "_MIN_PROGRAM_SIZE", 0)
    monkeypatch.setattr(compilation, "_MIN_UNIT_BYTES", 0)
    monkeypatch.setenv("TENSOREXPR_CACHE_DIR", str(tmp_path / "cache"))


def chain(source, *steps):
    """Stages of one shape, each from the element and the position of the one before."""
    stages = [source]
    for number, step in enumerate(steps):
        last = stages[-1]
        stages.append(te.compute(source.shape, lambda i: step(last, i), name=f"T{number}"))
    return te.create_schedule(stages[-1].op), stages


def doubled(x, i):
    return x[i] * 2


def callees(s, args):
    return list(tx.lower(s, args).trace().values())[-1].callees


def smoothing_layers(count, rows, columns):
    """Each has a buffer for every thread, and one that is not in a parallel loop."""
    x = source = te.placeholder((rows, columns), "int32", name="x")
    layers = []
    for number in range(count):
        squares = te.compute(x.shape, lambda i, j: x[i, j] * x[i, j] % 7, name=f"squares{number}")
        x = te.compute(
            x.shape, lambda i, j: squares[i, j] + squares[i, columns - 1 - j], name=f"y{number}"
        )
        layers.append((squares, x))
    s = te.create_schedule(x.op)
    for number, (squares, y) in enumerate(layers):
        s[squares].compute_at(s[y], y.op.axis[0])
        if number % 2:
            s[y].parallel(y.op.axis[0])
    return s, [source, x]


def smoothed(a, count):
    for _ in range(count):
        a = a * a % 7
        a = a + a[:, ::-1]
    return a


@pytest.mark.parametrize("symbolic", [False, True])
def test_layers_that_are_alike_share_a_function_and_its_scratch(symbolic):
    shape = (te.var("n"), te.var("m")) if symbolic else (5, 9000)
    s, args = smoothing_layers(6, *shape)
    assert len(callees(s, args)) == 2
    a = numbers((5, 9000), "int32")
    np.testing.assert_array_equal(tx.build(s, args).apply(a), smoothed(a, 6))


def test_the_c_does_not_grow_with_repeated_layers():
    few, many = (tx.build(*smoothing_layers(n, 5, 40)).get_source() for n in (2, 20))
    assert many.count("for (") == few.count("for (")


def test_groups_that_differ_in_anything_but_names_stay_apart():
    A, scale = te.placeholder((8,), name="A"), te.var("scale", "float32")
    steps = {
        doubled: lambda a: a * 2,
        (lambda x, i: x[i] * 3): lambda a: a * 3,
        (lambda x, i: x[7 - i] * 2): lambda a: a[::-1] * 2,
        (lambda x, i: x[i] + 2): lambda a: a + 2,
        (lambda x, i: x[i] * scale): lambda a: a * 0.5,
        (lambda x, i: x[i] - x[7 - i] * 2): lambda a: a - a[::-1] * 2,
        (lambda x, i: x[i] - A[7 - i]): lambda a: a - first[::-1],
        (lambda x, i: A[i] - x[7 - i]): lambda a: first - a[::-1],
    }
    s, stages = chain(A, *steps, doubled)
    args = [A, scale, stages[-1]]
    assert len(callees(s, args)) == len(steps) - 1  # the last two swap their arguments
    expected = first = numbers((8,))
    for step in steps.values():
        expected = step(expected)
    np.testing.assert_array_equal(tx.build(s, args).apply(first, 0.5), expected * 2)


def test_what_is_known_of_one_size_is_not_assumed_of_another():
    n, m = te.var("n"), te.var("m")
    A, B = te.placeholder((n,), name="A"), te.placeholder((m,), name="B")
    shorter = te.compute((n - 4,), lambda i: A[i], name="shorter")  # so n is at least 4
    C, D = (
        te.compute(X.shape, lambda i: te.if_then_else(X.shape[0] < 4, -X[i], X[i])) for X in (A, B)
    )
    kernel = tx.build(te.create_schedule([shorter.op, C.op, D.op]), [A, B, shorter, C, D])
    a, b = numbers((6,)), numbers((3,), low=1)
    _, c, d = kernel.apply(a, b)
    assert (c.tolist(), d.tolist()) == (a.tolist(), (-b).tolist())


def test_a_bad_index_names_its_own_stage():
    A, picks = te.placeholder((4,), name="A"), te.placeholder((2, 4), "int32", name="picks")
    first, second = (te.compute((4,), lambda i: picks[row, i]) for row in range(2))
    s, stages = chain(A, lambda x, i: x[first[i]], lambda x, i: x[second[i]])
    kernel, a = tx.build(s, [A, picks, stages[-1]]), numbers((4,))
    good = np.array([[3, 2, 1, 0], [0, 0, 1, 2]], "int32")
    np.testing.assert_array_equal(kernel.apply(a, good), a[good[0]][good[1]])
    for row in range(2):
        bad = good.copy()
        bad[row, 1] = 4
        with pytest.raises(IndexError, match=f"stage T{row}"):
            kernel.apply(a, bad)


def test_a_group_calls_python():
    def calling(x, i):
        return x[i] + te.call_packed("test_groups_note", x[i])

    seen = []
    tx.register_func("test_groups_note", seen.append, override=True)
    s, stages = chain(te.placeholder((3,), name="A"), calling, doubled, calling)
    result = tx.build(s, [stages[0], stages[-1]]).apply(np.array([1, 2, 3], "float32"))
    assert result.tolist() == [2, 4, 6] and seen == [1, 2, 3, 2, 4, 6]


def test_the_users_c_exists_once():
    def counting(x, i):
        return x[i] + te.call_extern("float32", "tick")

    s, stages = chain(
        te.placeholder((2,), name="A"), counting, doubled, lambda x, i: -counting(x, i)
    )
    source = "static float ticks;\nfloat tick(void) { return ++ticks; }"
    s[stages[1]].pragma(stages[1].op.axis[0], "import_c", source)
    result = tx.build(s, [stages[0], stages[-1]]).apply(np.zeros(2, "float32"))
    assert result.tolist() == [-5, -8]


def test_an_int64_limit_may_be_anything():
    A, limit = te.placeholder((40,), name="A"), te.var("limit", "int64")
    s, stages = chain(A, doubled, lambda x, i: te.if_then_else(i < limit, x[i], 0.0), doubled)
    kernel, a = tx.build(s, [A, limit, stages[-1]]), numbers((40,))
    for value, kept in ((2**63 - 1, 40), (-(2**63), 0), (7, 7)):
        np.testing.assert_array_equal(kernel.apply(a, value), 4 * a * (np.arange(40) < kept))


def test_the_report_tells_of_every_copy_and_small_buffers_stay_in_registers():
    s, args = smoothing_layers(4, 5, 9000)
    storage = {row.name: row.storage for row in tx.analyze(s, args).values()}
    assert set(storage.values()) == {"heap", "argument"} and len(storage) == 8
    assert "between the groups" in tx.analyze(s, args)["y0"].storage_reason

    s, stages = chain(te.placeholder((4,), name="A"), *[doubled] * 5)
    for stage in stages[1:3]:
        s[stage].unroll(stage.op.axis[0])
    report = tx.analyze(s, [stages[0], stages[-1]])
    assert [report[name].storage for name in ("T0", "T1", "T2")] == ["scalars", "stack", "stack"]


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_an_export_is_one_file_without_warnings(compiler, tmp_path):
    kernel = tx.build(*smoothing_layers(4, te.var("n"), 9000), name="layers")
    folder = kernel.export(tmp_path / "out")
    (file,) = folder.glob("*.c")
    compile_strictly(compiler, [file.read_text()], tmp_path, "-c", "-fopenmp")
    a = numbers((3, 9000), "int32")
    for copy in (tx.load(folder), pickle.loads(pickle.dumps(kernel))):
        np.testing.assert_array_equal(copy.apply(a), smoothed(a, 4))


def test_the_loops_around_a_register_tile_stay_rolled():
    A, B, C = (te.placeholder((96, 96), name=name) for name in "ABC")
    D = ops.matmul(ops.matmul(A, B), C)
    s, args = te.create_schedule(D.op), [A, B, C, D]
    assert "#pragma GCC unroll" not in tx.build(s, args).get_source()
    for stage in (s[D], s[D.op.input_tensors[0]]):
        rows, columns, i, j = stage.tile(*stage.op.axis, 8, 16)
        stage.reorder(rows, columns, *stage.op.reduce_axis, i, j)
        stage.unroll(i)
        stage.vectorize(j)
    kernel, a = tx.build(s, args), numbers((96, 96))
    assert "#pragma GCC unroll 1" in kernel.get_source()
    np.testing.assert_array_equal(kernel.apply(a, a, a), a @ a @ a)


def test_a_network_is_right():
    x = source = te.placeholder((6, 16), name="x")
    weights = [te.placeholder((16, 16), name=f"w{number}") for number in range(4)]
    for weight in weights:
        x = ops.layer_norm(ops.add(x, ops.matmul(ops.softmax(x), weight)))
    s, args = tx.auto_schedule(x), [source, *weights, x]
    assert callees(s, args)
    tx.verify(s, args)


def test_what_was_linked_from_pieces_is_cached_whole(monkeypatch, tmp_path):
    compiler = Compiler(tmp_path)
    monkeypatch.setenv("CC", str(compiler.path))
    kernel = tx.build(*smoothing_layers(4, 5, 40))
    assert compiler.runs == 4  # two groups, their caller, and the linker
    pickle.loads(pickle.dumps(kernel)).prepare()
    assert compiler.runs == 4


def test_without_openmp_the_pieces_are_given_up(monkeypatch, tmp_path):
    compiler = Compiler(tmp_path)
    compiler.rewrite(
        'case "$*" in *-fopenmp*-shared*) echo "cannot find -lgomp" >&2; exit 1;; esac'
    )
    monkeypatch.setenv("CC", str(compiler.path))
    with pytest.warns(UserWarning, match="has no OpenMP"):
        kernel = tx.build(*smoothing_layers(2, 5, 40))
    np.testing.assert_array_equal(
        kernel.apply(numbers((5, 40), "int32")), smoothed(numbers((5, 40), "int32"), 2)
    )


def test_an_interrupt_ends_the_compilers_of_all_pieces(monkeypatch, tmp_path):
    compiler, fifo = Compiler(tmp_path), tmp_path / "never written"
    compiler.rewrite(f"cat '{fifo}'")
    monkeypatch.setenv("CC", str(compiler.path))
    with interrupted_while_reading(fifo):
        tx.build(*smoothing_layers(4, 5, 40))
