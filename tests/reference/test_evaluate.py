import ctypes
import math
import subprocess
import tracemalloc

import numpy as np
import pytest

from tensorexpr import te
from tensorexpr.codegen.runtime.callbacks import register_func
from tensorexpr.ir.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from tensorexpr.ir.expr import Var, lift
from tensorexpr.ir.memory import Buffer, Load
from tensorexpr.ir.stmt import Allocate, Block, For, If, Store
from tensorexpr.reference import evaluate
from tensorexpr.tensor.scalar import call_packed

same = np.testing.assert_array_equal


def random(*shape, dtype="float32"):
    return (np.random.default_rng(shape).standard_normal(shape) * 10).astype(dtype)


def mapped(function, *arrays):
    """`function` of the elements of one-dimensional arrays."""
    inputs = {te.placeholder(a.shape, a.dtype): a for a in arrays}
    out = te.compute(arrays[0].shape, lambda i: function(*(t[i] for t in inputs)))
    return evaluate([out], inputs)[0]


@pytest.mark.parametrize("shape", [(0, 3), (1, 1), (5, 7), (300, 301)])
def test_sizes_are_read_from_the_arrays(shape):
    m, n, scale = te.var("m"), te.var("n"), te.var("scale", "float32")
    A = te.placeholder((m, n), name="A")
    B = te.compute((m, n), lambda i, j: A[i, j] * scale)
    C = te.compute((n, m), lambda j, i: B[i, n - 1 - j] + 1)
    a = random(*shape)
    c, b = evaluate([C, B], {A: a, scale: 0.5})
    same(b, a * 0.5, strict=True)
    same(c, (a * 0.5)[:, ::-1].T + 1, strict=True)


def test_wrong_and_missing_inputs_are_named():
    n, scale = te.var("n"), te.var("scale")
    A, B = te.placeholder((n,), name="A"), te.placeholder((n + 1,), name="B")
    C = te.compute((n - 2,), lambda i: A[i] + B[i] * scale, name="C")
    good = {A: random(3), B: random(4), scale: 2}
    for inputs, error, message in [
        ({A: good[A], scale: 2}, ArgumentError, "placeholder B has no value"),
        ({A: good[A], B: good[B]}, ArgumentError, "stage C: scale has no value"),
        (good | {B: random(3)}, ArgumentError, r"B must have shape \(4,\)"),
        (good | {A: random(3, 1)}, ArgumentError, "A must have shape"),
        (good | {A: np.ones(3)}, ArgumentTypeError, "A must have dtype float32"),
        (good | {scale: 0.5}, ArgumentTypeError, "Pass an integer"),
        (good | {scale: 2**31}, ArgumentError, "outside the range of int32"),
        (good | {"A": 1}, ArgumentTypeError, "keys of inputs"),
        (good | {A: random(1), B: random(2)}, ArgumentError, "C would have the negative shape"),
        ([good[A]], ArgumentTypeError, "Pass a dict"),
    ]:
        with pytest.raises(error, match=message):
            evaluate([C], inputs)


def test_a_matmul_sums_in_order_in_bounded_memory():
    A, B, k = te.placeholder((256, 256)), te.placeholder((256, 256)), te.reduce_axis((0, 256))
    C = te.compute((256, 256), lambda i, j: te.sum(A[i, k] * B[k, j], k))
    a = random(256, 256)
    tracemalloc.start()
    (c,) = evaluate([C], {A: a, B: a.T})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    terms = (np.float64(np.outer(a[:, step], a[:, step])) for step in range(256))
    same(c, np.float32(sum(terms)))
    assert peak < 8 << 20


def test_a_corner_of_a_huge_stage_is_computed_alone_with_exact_indices():
    huge = te.compute((90001, 70003), lambda i, j: i.astype("int64") * 70003 + j)
    flat = te.compute((90001 * 70003,), lambda p: huge[p // 70003, p % 70003])
    corner = te.compute((3, 4), lambda i, j: flat[(i + 89998) * 70003 + j] + huge[90000 - i, j])
    i, j = np.ogrid[:3, :4]
    same(evaluate([corner])[0], (i + 89998) * 70003 + j + (90000 - i) * 70003 + j)


def test_values_wrap_but_comparisons_of_axes_do_not():
    value = te.compute((4,), lambda i: i * 2**30 // 2)
    positive = te.compute((4,), lambda i: i * 2**30 > 0)
    values, signs = evaluate([value, positive])
    same(values, np.arange(4, dtype="int32") * 2**30 // 2, strict=True)
    same(signs, [False, True, True, True])
    same(mapped(lambda x: x * 2**30 > 0, np.arange(4, dtype="int32")), [False, True, False, False])


def test_only_a_needed_read_can_be_out_of_range():
    A = te.placeholder((5,), name="A")
    shifted = te.compute((5,), lambda i: A[i - 1], name="shifted")
    guarded = te.compute((5,), lambda i: te.if_then_else(i > 0, shifted[i], -1))
    a = random(5)
    same(evaluate([guarded], {A: a})[0], [-1, *a[:4]])
    with pytest.raises(OutOfRangeError, match=r"stage shifted reads A\[-1\], outside .*\(5,\)"):
        evaluate([shifted], {A: a})


def test_branches_that_guard_each_other_are_lazy():
    A, B = te.placeholder((2,)), te.placeholder((2,))
    P, Q = A * 1, B * 1

    def body(i):
        p, q = P[i], Q[i - 2]
        return te.if_then_else(i < 2, te.if_then_else(p > 9, q, p), te.if_then_else(q > 9, p, q))

    out = te.compute((4,), body)
    same(evaluate([out], {A: [1, 2], B: [3, 4]})[0], [1, 2, 3, 4])
    with pytest.raises(OutOfRangeError):
        evaluate([out], {A: [1, 2], B: [3, 40]})


def test_gathers_follow_computed_indices():
    A, I = te.placeholder((9,)), te.placeholder((4,), "int32")  # noqa: E741
    doubled, moved = A * 2, I + 1
    out = te.compute((4,), lambda i: doubled[moved[i]])
    a = random(9)
    same(evaluate([out], {A: a, I: [7, -1, 3, 3]})[0], a[[8, 0, 4, 4]] * 2)


def test_deep_expressions_and_long_chains_do_not_recurse():
    def deep(x):
        for _ in range(1500):
            x = te.if_then_else(x > 0, x + x, x) - x
        return x

    same(mapped(deep, np.float32([3, -2])), [3, 0])
    stage = A = te.placeholder((1203,), "int64")
    for size in range(1202, 2, -1):
        stage = te.compute((size,), lambda i: te.max(stage[i], stage[i + 1]))
    same(evaluate([stage], {A: np.arange(1203)})[0], [1200, 1201, 1202])


def test_integer_operators_follow_numpy():
    a, b = np.int8([7, -7, 7, -128, 5, 127]), np.int8([2, 2, -2, -1, 0, 9])
    same(mapped(lambda x, y: x // y, a, b), np.int8([3, -4, -4, -128, 0, 14]), strict=True)
    same(mapped(lambda x, y: x % y, a, b), [1, 1, -1, 0, 0, 1])
    same(mapped(te.truncdiv, a, b), [3, -3, -3, -128, 0, 14])
    same(mapped(te.truncmod, a, b), [1, -1, 1, 0, 0, 1])
    same(mapped(lambda x, y: x + y, a, b), a + b)
    same(mapped(lambda x, y: x << y, a, b), [28, -28, 0, 0, 5, 0])
    same(mapped(te.popcount, a), [3, 6, 3, 1, 2, 7])


def test_floats_keep_nan_and_round_as_declared():
    x = np.float32([0.5, -2.5, 0.49999997, np.nan, np.inf])
    same(mapped(te.round, x), [1, -3, 0, np.nan, np.inf])
    same(mapped(te.nearbyint, x), [0, -2, 0, np.nan, np.inf])
    same(mapped(lambda v: te.min(v, 0), x), [0, -2.5, 0, np.nan, 0])
    same(mapped(te.erf, x), np.float32([math.erf(v) for v in x]))
    half = random(50, dtype="float16")
    same(mapped(lambda v: v * v + v, half), half * half + half, strict=True)


@pytest.mark.parametrize("dtype", ["float16", "float32", "int8"])
def test_a_long_sum_is_rounded_or_wrapped_once(dtype):
    A, k = te.placeholder((100_000,), dtype), te.reduce_axis((0, 100_000))
    a = random(100_000, dtype=dtype)
    (total,) = evaluate([te.compute((), lambda: te.sum(A[k], k))], {A: a})
    same(
        total,
        np.cumsum(a, dtype="int64" if dtype == "int8" else "float64")[-1].astype(dtype),
        strict=True,
    )


@pytest.mark.parametrize("size", [6, 100])
def test_where_skips_terms_and_init_replaces_the_start(size):
    A, k = te.placeholder((size,), "int32"), te.reduce_axis((-2, 3))
    out = te.compute(
        (size,), lambda i: te.sum(A[i + k], k, where=te.all(i + k >= 0, i + k < size), init=A[i])
    )
    a = random(size, dtype="int32")
    same(evaluate([out], {A: a})[0], a + np.convolve(a, np.ones(5, int), "same"))


def test_ranges_may_depend_on_axes_and_on_data():
    A, P = te.placeholder((6, 6), "int32"), te.placeholder((5,), "int32")

    def triangle(i):
        j = te.reduce_axis((0, i))
        k = te.reduce_axis((j, i))
        return te.sum(A[j, k], [j, k])

    def segment(i):
        k = te.reduce_axis((P[i], P[i + 1]))
        return te.max(A[0, k], k)

    a, least = random(6, 6, dtype="int32"), -(2**31)
    outputs = [te.compute((7,), triangle), te.compute((4,), segment)]
    sums, peaks = evaluate(outputs, {A: a, P: [0, 2, 2, 6, 1]})
    same(sums, [np.triu(a[:i, :i]).sum() for i in range(7)])
    same(peaks, [a[0, :2].max(), least, a[0, 2:].max(), least])


def test_a_tuple_reducer_updates_its_values_together():
    argmax = te.comm_reducer(
        lambda x, y: (te.max(x[0], y[0]), te.if_then_else(y[0] > x[0], y[1], x[1])),
        lambda value, position: (te.min_value(value), te.const(-1, position)),
    )
    A, k = te.placeholder((5, 9), "int32"), te.reduce_axis((0, 9))
    position, peak = te.compute((5,), lambda i: argmax((A[i, k], k.var), k)[::-1])
    a = random(5, 9, dtype="int32") // 8
    same(evaluate([peak, position], {A: a}), [a.max(1), a.argmax(1)])


def test_a_scan_runs_its_cells_step_by_step_however_it_is_read():
    X, state = te.placeholder((1100, 3), "int32"), te.placeholder((1100, 3), "int32")
    cell = te.compute((1100, 3), lambda t, i: state[t - 1, i] + X[t, i])
    update = te.compute((1100, 3), lambda t, i: cell[t, i])
    sums = te.scan(te.compute((1, 3), lambda t, i: X[0, i]), update, state)
    last = te.compute((), lambda: sums[1099, 1])
    x = random(1100, 3, dtype="int32")
    final, whole = evaluate([last, sums], {X: x})
    same(whole, x.cumsum(0))
    assert final == x[:, 1].sum()


def test_a_scan_may_have_several_states_but_not_read_ahead():
    a, b = te.placeholder((9,), "int32", "a"), te.placeholder((9,), "int32", "b")
    one = te.compute((1,), lambda t: 1)
    updates = te.compute((9,), lambda t: (b[t - 1], a[t - 1] + b[t - 1]))
    same(evaluate(te.scan([one, one], updates, [a, b]))[0], [1, 1, 2, 3, 5, 8, 13, 21, 34])
    with pytest.raises(OutOfRangeError, match="step 1 reads step 1 of a"):
        evaluate([te.scan(one, te.compute((9,), lambda t: a[t] + 1), a)])


def test_an_extern_runs_its_statements():
    A = te.placeholder((6,))

    def running_peak(ins, outs):
        i, peak = Var("i", "int32"), Buffer("peak", "float32", (lift(1),))
        first = (lift(0),)
        higher = If(ins[0][i] > Load(peak, first), Store(peak, first, ins[0][i]))
        loop = For(i, lift(0), lift(6), Block((higher, outs[0].vstore(i, Load(peak, first)))))
        return Block((Allocate(peak), Store(peak, first, ins[0][0]), loop))

    a = random(6)
    out = te.extern((6,), [A * 2], running_peak) + 1
    same(evaluate([out], {A: a})[0], np.maximum.accumulate(a * 2) + 1)
    with pytest.raises(OutOfRangeError, match=r"writes extern\[6\]"):
        evaluate([te.extern((6,), [A], lambda ins, outs: outs[0].vstore(6, 0))], {A: a})


def test_an_extern_calls_python_and_c():
    @register_func("test_reference.scale", override=True)
    def scale(source, target, factor, label):
        target[...] = source.T * factor * len(label)

    A, a = te.placeholder((2, 3)), random(2, 3)
    scaled = te.extern(
        (3, 2), [A], lambda ins, outs: call_packed("test_reference.scale", *ins, *outs, 2, "ab")
    )
    copied = te.extern(
        (6,),
        [scaled],
        lambda ins, outs: te.call_extern("", "memcpy", *outs, *ins, te.const(24, "uint64")),
    )
    same(evaluate([copied], {A: a})[0], a.T.ravel() * 4)


def test_a_c_function_runs_once_for_each_needed_element_whose_branch_is_taken(tmp_path):
    (tmp_path / "tally.c").write_text(
        "int tally; int reference_tally(int x) { tally++; return x; }"
    )
    subprocess.run(["gcc", "-shared", "-fPIC", "tally.c", "-o", "t.so"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "t.so"), mode=ctypes.RTLD_GLOBAL)
    P = te.compute(
        (100,), lambda i: te.if_then_else(i < 8, te.call_extern("int32", "reference_tally", 1), 0)
    )
    same(evaluate([te.compute((5,), lambda i: P[i + 4] + P[i + 5])])[0], [2, 2, 2, 1, 0])
    assert ctypes.c_int.in_dll(library, "tally").value == 4


def test_libm_is_found_and_an_unknown_function_is_explained():
    same(mapped(lambda x: te.call_extern("float32", "cbrtf", x), np.float32([8, -1])), [2, -1])
    same(mapped(lambda x: te.call_extern("float32", "pow", x, 2), np.float32([3])), [9])
    with pytest.raises(ArgumentError, match="cannot find the C function no_such_function"):
        mapped(lambda x: te.call_extern("float32", "no_such_function", x), random(2))
