"""Activations, running totals, transforms and small floats, beside NumPy, torch and ml_dtypes."""

from functools import partial

import ml_dtypes
import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops
from tests.ops.test_indexing import evaluated
from tests.ops.test_ops import both_kinds_of_shape, check, check_pairs, random
from tests.support.operator_cases import results

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

FORMATS = """float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float6_e2m3fn float6_e3m2fn
float4_e2m1fn""".split()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_activations_are_accurate_into_their_tails(dtype):
    torch = pytest.importorskip("torch")
    F = torch.nn.functional
    sizes = np.concatenate([np.geomspace(1e-30, 80, 400), np.linspace(0, 4, 101)])
    x = np.concatenate([sizes, -sizes, [np.nan, np.inf]]).astype(dtype)
    cubic = 2 * np.sqrt(2 / np.pi)
    twins = [
        (ops.expm1, torch.expm1),
        (ops.softplus, partial(F.softplus, threshold=100)),
        (partial(ops.elu, alpha=2), lambda t: torch.where(t > 0, t, 2 * t.expm1())),
        (ops.mish, F.mish),
        (ops.hardswish, F.hardswish),
        (ops.hardsigmoid, F.hardsigmoid),
        (
            partial(ops.gelu, approximate="tanh"),
            lambda t: t * (cubic * (t + 0.044715 * t**3)).sigmoid(),
        ),
    ]
    found, info = results([(op, x) for op, _ in twins], tx.auto_schedule), np.finfo(dtype)
    for got, (op, twin) in zip(found, twins, strict=True):
        ulps = 8 + np.nan_to_num(x, posinf=0) ** 2 * 2 * (op is twins[-1][0])
        want, floor = twin(torch.from_numpy(x).double()).numpy(), info.eps * (op is ops.hardsigmoid)
        is_close = np.isclose(got, want, ulps * info.eps, floor + info.tiny * 16, equal_nan=True)
        assert is_close.all(), (op, x[~is_close])


@both_kinds_of_shape
def test_totals(symbolic):
    a = random(3, 5, 7)
    masked = np.where(a > 1, -np.inf, a * 100)
    masked[0], masked[1, 2, 3] = -np.inf, np.inf
    pairs = [
        (lambda A, M: ops.cumprod(A, 1), lambda a, m: a.cumprod(1)),
        (lambda A, M: ops.cumsum(A, 0, None, True, True), lambda a, m: a[::-1].cumsum(0)[::-1] - a),
        (lambda A, M: ops.logcumsumexp(M, -1), lambda a, m: np.logaddexp.accumulate(m, -1)),
        (lambda A, M: ops.logsumexp(M, (1, 2)), lambda a, m: np.logaddexp.reduce(m, (1, 2))),
        (ops.logaddexp, np.logaddexp),
        (lambda A, M: ops.max(A, 1, initial=2), lambda a, m: a.max(1, initial=2)),
        (lambda A, M: ops.prelu(A, A[0, :, 0]), lambda a, m: np.where(a > 0, a, a * a[0, :, :1])),
    ]
    check_pairs(pairs, a, masked, symbolic=symbolic)


@both_kinds_of_shape
def test_determinants(symbolic):
    a = random(4, 6, 6, dtype="float64")
    a[0], a[1, :, 2], a[2, 0, 0] = np.eye(6)[::-1], 0, 1e-30
    check(ops.det, np.linalg.det(a), a, symbolic=symbolic)


def parts(z):
    return np.stack([z.real, z.imag], -1)


@pytest.mark.parametrize("n", [1, 2, 13, 60, 242])
def test_fourier_transforms(n):
    x = random(37, 2, 2, dtype="float64")
    z = x @ [1, 1j]

    def define(X):
        return [
            ops.dft(X, n, 0),
            ops.dft(X, n, 0, inverse=True),
            ops.dft(X[..., :1], n, 0, onesided=True),
            ops.dft(X, n, 0, inverse=True, onesided=True),
        ]

    spectra = np.fft.fft(z, n, 0), np.fft.ifft(z, n, 0), np.fft.rfft(z.real, n, 0)
    want = [*map(parts, spectra), np.fft.irfft(z, n, 0)[..., None]]
    for got, expected in zip(evaluated(define, x), want, strict=True):
        np.testing.assert_allclose(got, expected, atol=1e-11)


@both_kinds_of_shape
def test_a_short_time_transform(symbolic):
    x, window = random(3, 50, 1), random(12)
    frames = np.lib.stride_tricks.sliding_window_view(x[..., 0], 12, 1)[:, ::5]
    want = parts(np.fft.rfft(frames * window))
    check(lambda X, W: ops.stft(X, W.shape[0], 5, W), want, x, window, symbolic=symbolic)


def test_small_floats_are_those_of_ml_dtypes():
    x = np.arange(1 << 16, dtype="uint16").view("float16").astype("float32")
    x = np.concatenate([x, np.nextafter(x, np.inf), x / 1024])
    x = x[~np.isnan(x)]
    codes = np.arange(256, dtype="uint8")
    for name in [*FORMATS, "float8_e8m0fnu"]:
        used = codes[: 1 << ml_dtypes.finfo(name).bits]
        (values,) = evaluated(partial(ops.decode_float, format=name), used)
        np.testing.assert_array_equal(values, used.view(name).astype("float32"))
        (again,) = evaluated(partial(ops.encode_float, format=name, saturate=False), values)
        assert ((again == used) | np.isnan(values) & np.isnan(again.view(name))).all(), name
    calls = [(partial(ops.encode_float, format=f, saturate=s), x) for f in FORMATS for s in (0, 1)]
    found = iter(results(calls, tx.auto_schedule))
    for name in FORMATS:
        top = float(ml_dtypes.finfo(name).max)
        for given in (x, x.clip(-top, top)):
            np.testing.assert_array_equal(next(found), given.astype(name).view("uint8"), name)
