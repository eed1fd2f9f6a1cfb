"""The gradient of each construct of the language, from kernels, against torch's."""

import ml_dtypes
import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tensorexpr.tensor import math
from tests.support.gradients import assert_like_torch, computed, normal, torch

F = torch.nn.functional
V, W, M = normal(7), normal(7, seed=1), normal(5, 7)
CASES = {}


def beside(twin, *arrays, **options):
    def add(define):
        CASES[define.__name__] = define, twin, arrays, options

    return add


def over(extent, start=0):
    return te.reduce_axis((start, extent), "k")


@beside(lambda x: (x.tril() ** 2).sum(1), M)
def a_sum_with_a_condition(x):
    k = over(7)
    return te.compute((5,), lambda i: te.sum(x[i, k] * x[i, k], k, where=k <= i))


@beside(lambda x, w: (x * (x > w)).sum(1) + w[:5], M, W)
def a_sum_with_a_condition_on_data_and_a_start(x, w):
    k = over(7)
    return te.compute((5,), lambda i: te.sum(x[i, k], k, where=x[i, k] > w[k], init=w[i]))


@beside(lambda x: x.exp().cumsum(0), V, shapes=[[te.var("n")]])
def a_range_that_grows(x):
    return te.compute(x.shape, lambda i: te.sum(te.exp(x[(k := over(i + 1))]), k))


def _sparse_product(values, x, columns, ends):
    rows = torch.repeat_interleave(ends.diff())
    return x.new_zeros(3).index_add(0, rows, values * x[columns])


@beside(_sparse_product, V, W, np.array([0, 3, 3, 6, 1, 3, 2]), np.array([0, 3, 3, 7]))
def ranges_from_data(values, x, columns, ends):
    def row(i):
        k = over(ends[i + 1], ends[i])
        return te.sum(values[k] * x[columns[k]], k)

    return te.compute((3,), row)


@beside(
    lambda x, w: F.conv1d(x[None], w[None, None], stride=3, dilation=2)[0],
    normal(20),
    normal(4),
    shapes=[[te.var("n")], [te.var("m")]],
)
def strides_and_dilations_of_symbolic_sizes(x, w):
    (n,), (m,) = x.shape, w.shape
    k = over(m)
    return te.compute(((n - 2 * m + 1) // 3 + 1,), lambda i: te.sum(x[3 * i + 2 * k] * w[k], k))


@beside(lambda x: x.T.reshape(-1).sin(), M, shapes=[[te.var("n"), te.var("m")]])
def a_symbolic_reshape(x):
    n, m = x.shape
    return te.compute((n * m,), lambda i: te.sin(x[i % n, i // n]))


@beside(lambda x: x[[0, 1, 4, 2, 2, 4]] * x[3], V)
def an_index_that_is_not_affine(x):
    return te.compute((6,), lambda i: x[i * i % 7] * x[3])


_HASHED = ((np.arange(7) + 2) * 6364136223846793005 >> 3) % 7


@beside(lambda x: x[_HASHED], V)
def a_hash_that_wraps(x):
    return te.compute((7,), lambda i: x[((i + 2) * 6364136223846793005 >> 3) % 7])


@beside(lambda x, i: torch.where(i < 7, x[i % 7].sin().exp(), 0), V, np.array([2, 900, 2, 7, 0]))
def bad_indices_where_nobody_reads(x, at):
    sines = te.compute((5,), lambda i: te.sin(x[at[i]]))
    powers = te.compute((5,), lambda i: te.exp(sines[i]))
    return te.compute((5,), lambda i: te.if_then_else(at[i] < 7, powers[i], 0))


def _blurred(x):
    wide = F.pad(x[None], [2, 2, 1, 1], "replicate")[0]
    return (wide[:-2, :-4] * wide[2:, 4:]).tanh()


@beside(_blurred, M, shapes=[[te.var("n"), te.var("m")]])
def a_boundary_condition(x):
    wide = ops.extend(x, "edge")
    mixed = te.compute(None, lambda i, j: wide[i - 1, j - 2] * wide[i + 1, j + 2])
    return te.compute(x.shape, lambda i, j: te.tanh(mixed[i, j]))


@beside(lambda x, y: torch.minimum(x, y) * torch.maximum(x, y.flip(0)), V.round(), W.round())
def ties_of_two(x, y):
    return te.compute((7,), lambda i: te.min(x[i], y[i]) * te.max(x[i], y[6 - i]))


@beside(lambda x: torch.cat([x[:, :2].amax(1), x.amin(1)]), M.round())
def ties_of_many(x):
    j, k = over(7), over(7)
    high = te.compute((5,), lambda i: te.max(x[i, j], j, where=j < 2))
    return ops.concatenate([high, te.compute((5,), lambda i: te.min(x[i, k], k))])


@beside(lambda x: x.logsumexp(1), M)
def a_reducer_of_ones_own(x):
    def merged(a, b):
        peak = te.max(a[0], b[0])
        return peak, a[1] * te.exp(a[0] - peak) + b[1] * te.exp(b[0] - peak)

    fold, k = te.comm_reducer(merged, lambda p, q: (te.const(-1e300, p), te.const(0, q))), over(7)
    peak, total = te.compute((5,), lambda i: fold((x[i, k], te.const(1, x.dtype)), k))
    return te.compute((5,), lambda i: peak[i] + te.log(total[i]))


def _gated(a, x):
    states = [x[0]]
    for gate, value in zip(a[1:], x[1:], strict=True):
        states.append((gate * states[-1] + value).tanh())
    return torch.stack(states)


@beside(_gated, M, M[::-1].copy(), shapes=[[te.var("t"), te.var("c")]] * 2, order=2)
def a_recurrence_twice(a, x):
    def step(h, t, c):
        return te.if_then_else(t > 0, te.tanh(a[t, c] * h[t - 1, c] + x[t, c]), x[t, c])

    return te.recurrence(x.shape, step, x.dtype)


@beside(lambda a, x: _gated(a, x)[-1], M, M[::-1].copy())
def the_end_of_a_scan_with_a_cell(a, x):
    state = te.placeholder(x.shape, x.dtype)
    cell = te.compute(x.shape, lambda t, c: a[t, c] * state[t - 1, c])
    update = te.compute(x.shape, lambda t, c: te.tanh(cell[t, c] + x[t, c]))
    states = te.scan(te.compute((1, 7), lambda _, c: x[0, c]), update, state)
    return te.compute((7,), lambda c: states[4, c])


def _solved(m, b):
    return torch.linalg.solve_triangular(m.tril(), b[:, None], upper=False)[:, 0]


@beside(_solved, normal(7, 7) + 4 * np.eye(7), V)
def a_recurrence_with_a_sum(m, b):
    def row(x, i):
        k = over(i)
        return (b[i] - te.sum(m[i, k] * x[k], k)) / m[i, i]

    return te.recurrence((7,), row, b.dtype)


def _warped_time(cost):
    table = {}
    for i, j in np.ndindex(cost.shape):
        before = [table[at] for at in ((i - 1, j), (i, j - 1)) if at in table]
        table[i, j] = cost[i, j] + (min(before) if before else 0)
    return table[4, 6]


@beside(_warped_time, M)
def a_dynamic_program(cost):
    def cell(table, i, j):
        up = te.if_then_else(i > 0, table[i - 1, j], te.if_then_else(j > 0, np.inf, 0))
        return cost[i, j] + te.min(up, te.if_then_else(j > 0, table[i, j - 1], np.inf))

    table = te.recurrence(cost.shape, cell, cost.dtype)
    return te.compute((), lambda: table[4, 6])


@beside(lambda x, u: torch.cat([u[1::2] ** 2, u[6:] ** 2, x[4:]]), V, W)
def a_scatter_that_overwrites(x, u):
    return te.scatter(x, (7,), lambda k: (k // 2, u[k] * u[k]))


@pytest.mark.parametrize("name", CASES)
def test_a_construct(name, exhaustive):
    define, twin, arrays, options = CASES[name]
    for how in ["evaluate", "auto", *["default"] * exhaustive]:
        assert_like_torch(define, twin, *arrays, how=how, **options)


_TWINS = {"nearbyint": torch.round, "power": torch.pow, "exp10": lambda x: 10**x}
_UNARY = "abs exp exp2 exp10 log log2 log10 log1p sqrt rsqrt erf sigmoid sin cos tan asin acos atan"


@pytest.mark.parametrize(
    "name",
    [
        *_UNARY.split(),
        *"sinh cosh tanh asinh acosh atanh floor ceil trunc round nearbyint".split(),
        *"power fmod atan2 hypot copysign".split(),
    ],
)
def test_a_math_function_twice(name):
    arrays = [np.array([0.2, 0.45, 0.9]) + (name == "acosh"), np.array([0.7, -0.2, 0.4])]
    arrays = arrays[: 1 + (name in ("power", "fmod", "atan2", "hypot", "copysign"))]

    def ours(*tensors):
        return te.compute((3,), lambda i: getattr(math, name)(*(each[i] for each in tensors)))

    assert_like_torch(ours, _TWINS.get(name) or getattr(torch, name), *arrays, order=2)


def _gradient_of(define, values, how):
    x = te.placeholder(values.shape, "float32", "x")
    y = define(x)
    grads = te.gradient(y, [x], ops.full_like(y, 1))
    return computed(grads, {x: values.astype("float32")}, how)[0].tolist()


@pytest.mark.parametrize("how", ["evaluate", "auto"])
def test_a_branch_that_is_not_taken_gives_no_nan(how):
    def within(x):
        return te.compute((4,), lambda i: te.if_then_else(x[i] > 0, te.sqrt(x[i]), x[i]))

    def across(x):
        return ops.where(ops.greater(x, 0), ops.sqrt(x), x)

    def in_a_sum(x):
        roots, k = ops.sqrt(x), over(4)
        return te.compute((), lambda: te.sum(roots[k], k, where=x[k] > 0))

    def never_read(x):
        return ops.sqrt(x)[2:]

    values = np.array([-1, 0, 4, 0.25])
    assert _gradient_of(within, values, how) == _gradient_of(across, values, how) == [1, 1, 0.25, 1]
    for define in in_a_sum, never_read:
        assert _gradient_of(define, values, how) == [0, 0, 0.25, 1]


def test_a_nan_in_a_branch_that_is_taken_stays():
    assert np.isnan(_gradient_of(ops.sqrt, np.array([-1]), "auto")).all()


def test_without_a_head_it_is_the_jacobian():
    m, v = te.placeholder((5, 7), "float64"), te.placeholder((7,), "float64")
    found = computed(te.gradient(ops.tanh(ops.matmul(m, v)), [m, v]), {m: M, v: V}, "auto")
    given = torch.tensor(M), torch.tensor(V)
    expected = torch.autograd.functional.jacobian(lambda m, v: (m @ v).tanh(), given)
    for value, twin in zip(found, expected, strict=True):
        np.testing.assert_allclose(value, twin, atol=1e-12)


def test_a_head_may_have_leading_dimensions():
    x, head = te.placeholder((7,), "float64"), te.placeholder((5, 7), "float64")
    (grad,) = computed(te.gradient(ops.cumsum(x * x), x, head), {x: V, head: M}, "auto")
    np.testing.assert_allclose(grad, 2 * V * M[:, ::-1].cumsum(1)[:, ::-1])


def test_any_stage_may_be_an_input_and_one_that_is_not_read_has_zeros():
    x, unread = te.placeholder((7,), "float64"), te.placeholder((2,), "float64")
    middle = ops.sin(x)
    loss = ops.sum(middle * middle)
    found = computed(te.gradient(loss, [middle, x, unread, loss]), {x: V}, "auto")
    for value, twin in zip(found, [2 * np.sin(V), np.sin(2 * V), np.zeros(2), 1], strict=True):
        np.testing.assert_allclose(value, twin)


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_narrow_float_is_summed_wide_and_keeps_its_type(dtype):
    x = te.placeholder((1,), dtype)
    y = ops.broadcast_to(x, (4096,))
    (grad,) = computed(te.gradient(y, x, ops.full_like(y, 1)), {x: np.ones(1, dtype)}, "auto")
    assert grad.dtype == dtype and grad.tolist() == [4096]


def test_what_has_no_derivative_is_refused_by_stage():
    x = te.placeholder((4,), name="x")
    called = te.compute((4,), lambda i: te.call_extern("float32", "cbrtf", x[i]), name="called")
    with pytest.raises(tx.Error, match=r"stage called has no derivative: .*cbrtf"):
        te.gradient(ops.sum(called), x)
    opaque = te.extern((4,), [x], lambda *_: te.call_extern("int32", "rand"), name="opaque")
    with pytest.raises(tx.Error, match="stage opaque has no derivative"):
        te.gradient(ops.sum(opaque), x)


def test_an_extern_beside_the_path_is_no_obstacle():
    x, w = te.placeholder((7,), "float64"), te.placeholder((7,), "float64")
    roots = te.compute((7,), lambda i: te.call_extern("float64", "cbrt", x[i]))
    (grad,) = computed(te.gradient(ops.sum(roots * w), w), {x: V}, "auto")
    np.testing.assert_allclose(grad, np.cbrt(V))


def test_bad_arguments():
    x, counts = te.placeholder((4,), name="x"), te.placeholder((4,), "int32", name="counts")
    with pytest.raises(tx.Error, match="counts is int32, and only floats have derivatives"):
        te.gradient(x * counts, [x, counts])
    with pytest.raises(tx.Error, match=r"head has shape \[3\], which must end in that of"):
        te.gradient(x * 2, x, te.placeholder((3,), name="head"))
    with pytest.raises(tx.Error, match="its output is a TensorSlice"):
        te.gradient(x[0], x)
