"""The vector math functions, compiled on their own and compared with wider arithmetic."""

import ctypes
import math
import shutil
import subprocess
from functools import cache

import mpmath
import numpy as np
import pytest

from tensorexpr.codegen.c.operations.math_calls import math_call
from tensorexpr.codegen.c.text.prelude import Prelude, Type
from tensorexpr.codegen.target import TARGETS, host_lacks, resolve_target

NAMES = ("exp", "log", "tanh", "sigmoid", "erf")
DTYPES = ("float32", "float64")
STRICT = ("-std=c11", "-Wall", "-Wextra", "-Werror")
EXACT = {
    "exp": np.exp,
    "log": np.log,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "erf": lambda x: np.array([wide_erf(value, x.dtype) for value in x], x.dtype),
}


def wide_erf(value, dtype):
    if dtype == np.float64 or not 1e-9 < abs(value) < 7:
        tiny = abs(value) <= 1e-9
        return value * np.longdouble("1.1283791670955125739") if tiny else math.erf(value)
    with mpmath.workprec(70):
        return np.longdouble(str(mpmath.erf(float(value))))


def c_source(target, vector_sizes):
    """Every function at every size in bytes, each with a loop that maps it over an array."""
    c, lines = Prelude(target), []
    for dtype, element in zip(DTYPES, ("float", "double"), strict=True):
        for size in vector_sizes:
            t = Type(dtype, size // np.dtype(dtype).itemsize)
            for name in NAMES:
                lines.append(
                    f"void {name}_{dtype}_{size}({element} *data, int64_t count) {{"
                    f"  for (int64_t i = 0; i < count; i += {t.lanes}) {{"
                    f"    {c.type(t)} x; __builtin_memcpy(&x, data + i, sizeof x);"
                    f"    x = {math_call(c, name, t, [(t, 'x')])};"
                    "    __builtin_memcpy(data + i, &x, sizeof x); } }"
                )
    text = "\n".join(lines)
    return "\n".join(["#include <stdint.h>", c.render(text), text])


def vector_sizes(target):
    return [size for size in (8, 16, 32, 64) if size <= target.vector_bytes]


def run_compiler(compiler, target, *options):
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    command = [compiler, *STRICT, *target.flags, *options, "-x", "c", "-"]
    source = c_source(target, vector_sizes(target))
    result = subprocess.run(command, input=source, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


BUILDS = [
    ("gcc", "native", "-UTX_STRICT_FP"),
    ("gcc", "native", "-DTX_STRICT_FP"),
    ("gcc", "avx2", "-UTX_STRICT_FP"),
    ("gcc", "portable", "-DTX_STRICT_FP"),
    ("clang", "native", "-UTX_STRICT_FP"),
]


@pytest.fixture(scope="module", params=BUILDS, ids="-".join)
def apply(request, tmp_path_factory):
    """Gives a function's results at each vector size."""
    compiler, target_name, strictness = request.param
    target = resolve_target(target_name)
    if host_lacks(target):
        pytest.skip(f"this machine cannot run {target}")
    path = tmp_path_factory.mktemp("vector_math") / "math.so"
    run_compiler(compiler, target, "-O2", "-ffp-contract=off", strictness, "-shared", "-o", path)
    library = ctypes.CDLL(str(path))

    def results(name, values):
        for size in vector_sizes(target):
            data = np.resize(values, len(values) + -len(values) % 16)
            function = library[f"{name}_{values.dtype}_{size}"]
            function(ctypes.c_void_p(data.ctypes.data), ctypes.c_int64(len(data)))
            yield data[: len(values)]

    return results


@cache
def samples(name, dtype):
    """Arguments of every magnitude, dense where the functions bend, and their exact results."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    count = 1500 if (name, dtype) == ("erf", "float64") else 30_000
    overflow, underflow = math.log(info.max), math.log(info.smallest_subnormal)
    spans = [(-1.5, 1.5), (-21, 21), (underflow - 2, overflow + 2), (underflow - 2, underflow + 40)]
    parts = [rng.uniform(*span, count).astype(dtype) for span in spans]
    parts.append(np.frombuffer(rng.bytes(count * info.bits // 8), dtype))
    parts.append(rng.integers(1, 1 << info.nmant, count).astype(f"uint{info.bits}").view(dtype))
    values = np.concatenate(parts)
    values = values[np.isfinite(values)]
    with np.errstate(all="ignore"):
        return values, EXACT[name](values.astype("float64" if dtype == "float32" else "longdouble"))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_results_are_within_four_ulp(apply, name, dtype):
    if dtype == "float64" and np.finfo("longdouble").nmant <= 52:
        pytest.skip("this machine has no type wider than float64")
    values, exact = samples(name, dtype)
    with np.errstate(over="ignore"):
        rounded = exact.astype(dtype)
    finite = np.isfinite(rounded)
    for result in apply(name, values):
        np.testing.assert_array_equal(result[~finite], rounded[~finite])
        ulps = abs(result[finite] - exact[finite]) / np.spacing(abs(rounded[finite]))
        assert ulps.max() <= 4, f"at {values[finite][ulps.argmax()]}"


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("exp", [1, 1, np.inf, 0, np.nan]),
        ("log", [-np.inf, -np.inf, np.inf, np.nan, np.nan]),
        ("tanh", [0.0, -0.0, 1, -1, np.nan]),
        ("sigmoid", [0.5, 0.5, 1, 0, np.nan]),
        ("erf", [0.0, -0.0, 1, -1, np.nan]),
    ],
)
def test_zeros_infinities_and_nan_give_exact_results(apply, name, expected, dtype):
    for result in apply(name, np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)):
        np.testing.assert_array_equal(result, [*expected, np.nan])
        numbers = ~np.isnan(result)
        assert (np.signbit(result) == np.signbit([*expected, 0]))[numbers].all()


@pytest.mark.parametrize(
    ("compiler", "target"),
    [("aarch64-linux-gnu-gcc", "neon"), ("gcc", "sse"), ("clang", "avx2"), ("clang", "portable")],
)
def test_other_targets_compile_without_warnings(compiler, target):
    if compiler != "aarch64-linux-gnu-gcc" and host_lacks(TARGETS[target]):
        pytest.skip(f"this machine's {compiler} does not build for {target}")
    run_compiler(compiler, TARGETS[target], "-fsyntax-only")


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("name", NAMES)
def test_every_width_gives_the_same_bits(apply, name, dtype):
    first, *others = apply(name, samples(name, dtype)[0])
    for result in others:
        np.testing.assert_array_equal(result, first)
