"""Uneven splits, awkward values and large programs, and the schedules that must be refused."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import (
    assert_computes,
    numbers,
    product,
    refused,
    row_sums,
    schedule_of,
    two_stages,
)


def assert_each(inputs, formulas):
    """One kernel for several formulas: {name: (body, expected)}, over {placeholder: array}."""
    outputs = [te.compute(want.shape, body, name) for name, (body, want) in formulas.items()]
    expected = [want for _, want in formulas.values()]
    assert_computes(schedule_of(*outputs), [*inputs, *outputs], inputs.values(), *expected, rtol=0)


def given(array, name="A"):
    return te.placeholder(array.shape, array.dtype, name)


def test_a_cached_vectorized_product_is_right_when_no_factor_divides():
    A, B, C, s = product(11, 17, 7)
    local = s.cache_write(C, "local")
    _, jo, _, ji = s[C].tile(*C.op.axis, 3, 8)
    s[C].vectorize(ji)
    s[local].compute_at(s[C], jo)
    ko, ki = s[local].split(local.op.reduce_axis[0], 2)
    s[local].reorder(ko, ki, *local.op.axis)
    s[local].unroll(ki)
    s[local].vectorize(local.op.axis[1])
    a, b = numbers((11, 7)), numbers((7, 17))
    assert_computes(s, [A, B, C], [a, b], a @ b)


def test_surplus_iterations_neither_restart_a_sum_nor_write_past_it():
    A, B, k, s = row_sums(2, 5, "int32")
    s[B].split(s[B].split(B.op.axis[0], nparts=5)[1], nparts=3)
    s[B].split(k, 12)
    a = numbers((2, 5), "int32", low=1)
    assert_computes(s, [A, B], [a], a.sum(1, dtype="int32"))


def test_an_outermost_reduce_loop_starts_every_element_once():
    a, k = numbers((11, 4), high=-1), te.reduce_axis((0, 4), "k")
    A = given(a)
    B = te.compute((11,), lambda i: te.max(A[i, k], axis=k), name="B")
    s = schedule_of(B)
    outer, inner = s[B].split(B.op.axis[0], 3)
    s[B].reorder(k, outer, inner)
    s[B].parallel(outer)
    assert_computes(s, [A, B], [a], a.max(1))


def test_vector_lanes_in_the_padding_load_nothing():
    a = numbers((2, 7))
    A = given(a)
    B = te.compute(
        (4, 13),
        lambda i, j: te.if_then_else(te.any(i < 1, i > 2, j < 3, j > 9), 50, A[i - 1, j - 3]),
    )
    s = schedule_of(B)
    s[B].vectorize(s[B].split(B.op.axis[1], 4)[1])
    assert_computes(s, [A, B], [a], np.pad(a, [(1, 1), (3, 3)], constant_values=50))


def test_a_second_rfactor_keeps_the_tail_of_the_first():
    A, B, k, s = row_sums(3, 58, "int32")
    first = s.rfactor(B, s[B].split(k, 5)[1])
    s.rfactor(first, s[first].split(first.op.reduce_axis[0], 7)[1])
    a = numbers((3, 58), "int32", low=1)
    assert_computes(s, [A, B], [a], a.sum(1, dtype="int32"))


def test_rfactor_follows_a_split_of_the_output_and_adds_init_once():
    a, bias = numbers((5, 2, 7)), numbers(5, low=100, high=200)
    A, Bias = given(a), given(bias, "Bias")
    y, x = te.reduce_axis((0, 2), "y"), te.reduce_axis((0, 7), "x")
    B = te.compute((5,), lambda i: te.sum(A[i, y, x], axis=[y, x], init=Bias[i]), name="B")
    s = schedule_of(B)
    s[B].split(B.op.axis[0], 2)
    s.rfactor(B, s[B].split(x, 3)[1], factor_axis=1)
    assert_computes(s, [A, Bias, B], [a, bias], a.sum((1, 2)) + bias)


def test_integer_operators_group_round_and_guard_as_in_python():
    a = np.int32([13, -13, 13, -13, 15, -15, 15, -15, 0, -2, 2, 40])
    b = np.int32([5, 5, -5, -5, 5, 5, -5, -5, 7, 9, -9, 1])
    z, i = np.int32([0, 2, 3] * 4), np.arange(12, dtype="int32")
    A, B, Z = given(a), given(b, "B"), given(z, "Z")
    q = a // np.maximum(z, 1)

    def guarded(i):
        shared = A[i] // Z[i]
        return te.if_then_else(Z[i] > 0, te.if_then_else(shared > 1, shared * shared, shared), 99)

    formulas = {
        "scaled_remainder": (lambda i: A[2 * (i % 5)], a[2 * (i % 5)]),
        "times_quotient": (lambda i: A[i] * (B[i] // 2), a * (b // 2)),
        "over_product": (lambda i: A[i] // (3 * B[i]), a // (3 * b)),
        "double_minus": (lambda i: A[i] - (B[i] - i) - -4, a - (b - i) + 4),
        "scaled_branch": (lambda i: 3 * te.if_then_else(i < 4, A[i], 1), 3 * np.where(i < 4, a, 1)),
        "quotient": (lambda i: A[i] // B[i], a // b),
        "remainder": (lambda i: A[i] % B[i], a % b),
        "indexed": (
            lambda i: A[(i - 9) % 7] + A[(i - 9) // 2 + 5],
            a[(i - 9) % 7] + a[(i - 9) // 2 + 5],
        ),
        "guarded": (guarded, np.where(z > 0, np.where(q > 1, q * q, q), 99)),
    }
    assert_each({A: a, B: b, Z: z}, formulas)


def test_constants_keep_every_bit():
    def exactly(value):
        return lambda _: te.const(value.item(), value.dtype), np.array([value])

    floats = [np.float32(7.0000019), np.float64(0.7 + 0.1), np.float64(1 / 7e30)]
    special = [*np.float32([np.nan, np.inf, -np.inf]), np.int32(-(2**31)), np.int64(-(2**63))]
    formulas = {f"c{n}": exactly(value) for n, value in enumerate(floats + special)}
    least = np.int64(-(2**63)) + np.arange(3)
    formulas["above_least"] = lambda i: te.const(-(2**63), "int64") + i, least
    assert_each({}, formulas)


def test_float_arithmetic_keeps_nan_and_is_not_rearranged():
    a = np.float32([[np.nan, 1, 2], [5, np.nan, 3], [90, 4, np.nan], [np.inf, 1, 1]])
    A, x, big, k = given(a), a[:, 0], np.float32(2**28), te.reduce_axis((0, 3))
    with np.errstate(invalid="ignore"):
        formulas = {
            "greatest": (lambda i: te.max(A[i, k], axis=k), a.max(1)),
            "lesser": (lambda i: te.min(A[i, 0], A[i, 1]), a[:, :2].min(1)),
            "minus_itself": (lambda i: A[i, 0] - A[i, 0], x - x),
            "times_zero": (lambda i: A[i, 0] * 0.0, x * 0),
            "absorbed": (lambda i: A[i, 0] + big - big, x + big - big),
        }
    assert_each({A: a}, formulas)


def test_bytes_wrap_at_every_step():
    u, v = np.uint8([7, 130, 199, 254]), np.int8([-128, -100, 9, 127])
    U, V = given(u, "U"), given(v, "V")
    formulas = {
        "doubled": (lambda i: (U[i] + U[i]).astype("int32"), np.int32(u + u)),
        "magnitude": (lambda i: te.max(-V[i], V[i]).astype("int32"), np.int32(np.maximum(-v, v))),
        "third": (lambda i: U[i] * U[i] // te.const(3, "uint8"), u * u // np.uint8(3)),
    }
    assert_each({U: u, V: v}, formulas)


def test_names_may_be_keywords_repeated_or_punctuated():
    n = te.var("and")
    A, B = te.placeholder((n, 2), name="float"), te.placeholder((n,), name="sqrtf")
    P = te.compute((n, 2), lambda ceil, mod: A[ceil, mod] + 1, name="t.1")
    Q = te.compute((n,), lambda long: te.sqrt(B[long]), name="t_1")
    R = te.compute((n,), lambda exists: Q[n - 1 - exists], name="t_1")
    k = te.reduce_axis((0, 2), "while")
    C = te.compute((n,), lambda mod: te.sum(P[mod, k] * R[mod], axis=k), name="3 malloc")
    s, a, b = schedule_of(C), numbers((5, 2)), np.float32([0, 1, 4, 9, 16])
    s[P].compute_at(s[C], s[C].split(C.op.axis[0], 3)[0])
    assert_computes(s, [A, B, C], [a, b], (a + 1).sum(1) * np.sqrt(b)[::-1])


def test_inlined_stages_that_each_read_the_last_twice_share_their_terms():
    want = a = numbers(5, "int32", 2, 700)
    A = last = given(a)
    for n in range(26):
        last = te.compute((5,), lambda i: (last[i] * last[i] + n) % 997)
        want = (want * want + n) % 997
    s = schedule_of(last)
    te.schedule.AutoInlineInjective(s)
    assert_computes(s, [A, last], [a], want)


def test_a_sum_of_1600_written_terms_does_not_exhaust_the_stack():
    a = numbers((2, 1600), "int32")
    A = given(a)
    B = te.compute((2,), lambda i: sum(A[i, j] for j in range(1600)))
    assert_computes(schedule_of(B), [A, B], [a], a.sum(1, dtype="int32"))


def test_a_nest_of_512_iterations_unrolls_whole():
    A, B, C, s = product(8, 8, 8)
    for axis in s[C].leaf_iter_vars:
        s[C].unroll(axis)
    a, b = numbers((8, 8)), numbers((8, 8), seed=1)
    assert_computes(s, [A, B, C], [a, b], a @ b)


def test_a_buffer_whose_size_overflows_is_refused():
    n = 1 << 22
    cube = te.compute((n, n, n), lambda i, j, k: i ^ j ^ k, name="cube")
    axes = [te.reduce_axis((0, n)) for _ in range(3)]
    top = te.compute((), lambda: te.max(cube(*axes), axis=axes))
    with refused("cube", "bytes", "compute_at"):
        tx.build(schedule_of(top), [top])


def test_a_factor_of_zero_is_refused():
    _, _, C, s = two_stages(6)
    with refused("stage C", "axis i0", "not positive", "Use 1 or more"):
        s[C].split(C.op.axis[0], 0)


def test_a_parallel_reduction_is_printed_with_a_warning_but_not_built():
    A, B, k, s = row_sums(4, 20)
    s[B].parallel(s[B].split(k, 5)[0])
    with pytest.warns(UserWarning, match="race"):
        assert "parallel(4)" in str(tx.lower(s, [A, B]))
    with refused("stage B", "axis k.outer", "race", "rfactor"):
        tx.build(s, [A, B])


def test_a_reduction_that_is_fused_with_an_output_axis_is_not_vectorized():
    _, B, k, s = row_sums(4, 20)
    with refused("stage B", "axis i.k.fused", "race", "do not fuse"):
        s[B].vectorize(s[B].fuse(B.op.axis[0], k))


def test_stages_attached_to_each_other_are_refused():
    A, B, C, _ = two_stages(7)
    D = B + C
    s = schedule_of(D)
    s[B].compute_at(s[C], C.op.axis[0])
    s[C].compute_at(s[B], B.op.axis[0])
    with refused("stage C", "cycle", "Attach each stage to a stage that reads it"):
        tx.build(s, [A, D])


def test_an_attachment_that_misses_a_reader_is_refused():
    A, B, C, _ = two_stages(7)
    D = te.compute((7,), lambda i: B[6 - i] + C[i], name="D")
    s = schedule_of(D)
    s[B].compute_at(s[C], C.op.axis[0])
    with refused("stage B", "axis i0 of C", "D reads it outside", "compute_root"):
        tx.build(s, [A, D])


def test_an_attachment_to_another_schedule_is_refused():
    _, B, C, s = two_stages(7)
    with refused("stage B", "another schedule", "same schedule"):
        s[B].compute_at(schedule_of(C)[C], C.op.axis[0])


def test_a_read_past_a_row_is_refused_though_its_offset_is_in_the_array():
    A = te.placeholder((4, 3), name="A")
    B = te.compute((3, 3), lambda i, j: A[i, j + 1], name="B")
    with refused("stage B", "A[", "if_then_else", kind=IndexError):
        tx.build(schedule_of(B), [A, B])
