"""Every operator, function and cast gives NumPy's values, on scalars and on vectors."""

import math

import ml_dtypes
import numpy as np
import pytest

from tensorexpr.codegen.target import TARGETS, host_lacks, resolve_target
from tensorexpr.ir.dtypes import ELEMENT_TYPES, FLOATS, SIGNED, UNSIGNED
from tensorexpr.ir.expr import FOLD, Binary, Call, Cast, Not, Select, constant
from tensorexpr.ir.vector import Broadcast, FirstLanes, Lane, Pack, Shuffle
from tests.support.handmade_ir import Table, compile_strictly, emit

SIZE = 256
COMPARE = {"==": np.equal, "!=": np.not_equal, "<": np.less, "<=": np.less_equal}
ARITHMETIC = {"+": np.add, "-": np.subtract, "*": np.multiply, "min": np.minimum, "max": np.maximum}
LOGIC = {"&": np.bitwise_and, "|": np.bitwise_or, "^": np.bitwise_xor}
EXACT = {
    "neg": np.negative, "fabs": np.abs, "sqrt": np.sqrt, "floor": np.floor, "ceil": np.ceil,
    "trunc": np.trunc, "nearbyint": np.rint, "copysign": np.copysign, "nextafter": np.nextafter,
    "round": lambda x: np.trunc(x) + np.copysign(abs(x - np.trunc(x)) >= 0.5, x).astype(x.dtype),
}  # fmt: skip
CLOSE = {
    "exp": np.exp, "log": np.log, "sin": np.sin, "exp10": lambda x: 10**x, "atan2": np.arctan2,
    "rsqrt": lambda x: 1 / np.sqrt(x), "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}  # fmt: skip

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def pairs(dtype):
    """Two arrays that hold every pair of some awkward values, then random ones."""
    rng = np.random.default_rng(0)
    if dtype == "bool":
        return rng.random((2, SIZE)) < 0.5
    if dtype in FLOATS:
        info = ml_dtypes.finfo(dtype)
        below_half = 0.5 - info.epsneg / 2
        edges = [0, -0.0, np.nan, np.inf, -np.inf, 2.5, -0.5, below_half, info.max, info.tiny / 4]
        rest = (rng.normal(size=(2, SIZE)) * 10 ** rng.uniform(-2, 1.3, (2, SIZE))).astype(dtype)
    else:
        info = np.iinfo(dtype)
        edges = [0, 1, 3, info.bits - 1, info.bits, info.max, info.max - 1]
        edges += [-1, -7, info.min] if info.min else [info.max // 2 + 1]
        rest = rng.integers(info.min, info.max, (2, SIZE), dtype)
    grid = np.meshgrid(*[np.array(edges, dtype)] * 2)
    return np.concatenate([np.reshape(grid, (2, -1)), rest], axis=1)[:, :SIZE].copy()


def splat(value, dtype, lanes):
    return constant(value, dtype) if lanes == 1 else Broadcast(constant(value, dtype), lanes)


def wrapped(op, x, y):
    exact = [FOLD[op](int(a), int(b)) % 2**64 for a, b in np.broadcast(x, y)]
    return np.array(exact, "uint64").astype(x.dtype)


def integer_operators(table, lanes_of):
    for dtype in (*SIGNED, *UNSIGNED):
        x, y = pairs(dtype)
        columns = table.column(x), table.column(y)
        lanes = lanes_of(dtype)
        a, b = (column(lanes) for column in columns)
        for op in FOLD:
            want = COMPARE[op](x, y) if op in COMPARE else wrapped(op, x, y)
            table.expect(f"{dtype} {op}", Binary(op, a, b), want)
        for op, by in [("//", 7), ("%", 7), ("//", 8), ("%", 8), ("truncdiv", 8)]:
            expr = Binary(op, a, splat(by, dtype, lanes))
            table.expect(f"{dtype} {op} {by}", expr, wrapped(op, x, by))
        ones = [(int(value) % 256**x.itemsize).bit_count() for value in x]
        table.expect(f"{dtype} popcount", Call(dtype, "popcount", (a,)), ones)


def float_operators(table, lanes_of):
    for dtype in FLOATS:
        x, y = pairs(dtype)
        columns = table.column(x), table.column(y)
        lanes = lanes_of(dtype)
        a, b = (column(lanes) for column in columns)
        for op, reference in (ARITHMETIC | COMPARE | {"/": np.divide}).items():
            table.expect(f"{dtype} {op}", Binary(op, a, b), reference(x, y))
        table.expect(f"{dtype} rounds each step", a * b + a - b, x * y + x - y)
        for number in (0.0, math.nan):
            bound = splat(number, dtype, lanes)
            table.expect(f"{dtype} max {number}", Binary("max", a, bound), np.maximum(x, number))
            table.expect(f"{dtype} min {number}", Binary("min", bound, a), np.minimum(x, number))
        for name, reference in (EXACT | CLOSE).items():
            arity = getattr(reference, "nin", 1)
            values = [v if name in EXACT else v.astype("longdouble") for v in (x, y)[:arity]]
            expr, want = Call(dtype, name, (a, b)[:arity]), reference(*values).astype(dtype)
            table.expect(f"{dtype} {name}", expr, want, ulps=0 if name in EXACT else 4)


def casts(table, lanes_of):
    for source in ELEMENT_TYPES:
        x = pairs(source)[0]
        anything = table.column(x)
        for dtype in ELEMENT_TYPES:
            values, column = x, anything
            if source in FLOATS and dtype in (*SIGNED, *UNSIGNED):
                info, top = np.iinfo(dtype), float(ml_dtypes.finfo(source).max)
                values = np.linspace(max(info.min, -top), min(info.max, top), SIZE) * 0.99
                column = table.column(values := values.astype(source))
            lanes = lanes_of(source)
            table.expect(f"{source} to {dtype}", Cast(dtype, column(lanes)), values.astype(dtype))


def masks_and_lanes(table, lanes_of):
    p, q = pairs("bool")
    x, y = pairs("float32")
    flags, reals = (table.column(p), table.column(q)), (table.column(x), table.column(y))
    for dtype in ("int8", "float16", "float64", "bool"):
        u, v = pairs(dtype)
        columns = table.column(u), table.column(v)
        lanes = lanes_of(dtype)
        a, b, c, d, e, f = (column(lanes) for column in (*columns, *flags, *reals))
        table.expect(
            f"{dtype} select", Select((e < f) | Not(c), a, b), np.where((x < y) | ~p, u, v)
        )
        for op, reference in (LOGIC | COMPARE).items() if dtype == "bool" else ():
            table.expect(f"bool {op}", Binary(op, e < f, d), reference(x < y, q))
        if lanes == 1:
            continue
        at, rows = np.arange(SIZE), np.hstack([u.reshape(-1, lanes), v.reshape(-1, lanes)])
        first = FirstLanes(table.position * 3 - 2, lanes)
        table.expect(
            f"{dtype} first",
            Select(first, a, b),
            np.where(at % lanes < at // lanes * 3 - 2, u, v),
        )
        table.expect(
            f"{dtype} lazy", Select(table.position < 2, a, b), np.where(at < 2 * lanes, u, v)
        )
        for order in (
            range(1, lanes + 1),
            range(2 * lanes - 1, 0, -2),
            [0, 2 * lanes - 1] * (lanes // 2),
        ):
            table.expect(f"{dtype} {order}", Shuffle(a, b, tuple(order)), rows[:, order].ravel())
        ends = Pack((Lane(a, lanes - 1), Lane(b, 0)) * (lanes // 2))
        table.expect(
            f"{dtype} pack", ends, np.tile(rows[:, lanes - 1 : lanes + 1], lanes // 2).ravel()
        )
        table.expect(f"{dtype} splat", Broadcast(Lane(a, 1), lanes), rows[:, 1].repeat(lanes))


GROUPS = [integer_operators, float_operators, casts, masks_and_lanes]


def table_of(groups, vector_bytes):
    """`vector_bytes` of 0 stands for scalars."""

    def lanes_of(dtype):
        return max(2, vector_bytes // np.dtype(dtype).itemsize) if vector_bytes else 1

    table = Table(SIZE)
    for group in groups:
        group(table, lanes_of)
    return table


@pytest.mark.parametrize("group", GROUPS)
@pytest.mark.parametrize(
    ("target", "vector_bytes"),
    [("native", 0), ("native", 4), ("avx512", 64), ("avx2", 64), ("portable", 16)],
)
def test_values_follow_numpy(group, target, vector_bytes):
    if host_lacks(resolve_target(target)):
        pytest.skip(f"this machine cannot run {target}")
    table_of([group], vector_bytes).check(target, optimize=0)


@pytest.mark.parametrize(
    ("compiler", "target", "flags"),
    [
        ("gcc", "avx512", False),
        ("clang", "avx512", True),
        ("aarch64-linux-gnu-gcc", "neon", True),
    ],
)
def test_every_helper_compiles_without_warnings(compiler, target, flags, tmp_path):
    if "aarch64" not in compiler and host_lacks(TARGETS["sse"]):
        pytest.skip(f"this machine's {compiler} does not build for {target}")
    target = TARGETS[target]
    texts = [emit(table_of(GROUPS, n).function(), target).text for n in (0, target.vector_bytes)]
    compile_strictly(compiler, texts, tmp_path, "-fsyntax-only", *(target.flags if flags else ()))
