"""Every differentiable function of `tx.ops` against torch's gradient, at its kinks too."""

import random
from functools import partial

import numpy as np
import pytest

from tensorexpr import ops, te
from tests.fuzz.generate.script import Script
from tests.ops.test_random_layers import drawn
from tests.support.gradients import assert_like_torch, normal, torch
from tests.support.layers import CALLS, Free

F = torch.nn.functional
KINKS = np.array([0, 1, -1, 3, -3, 0.5, 2, -2.5, 25, -30.0])
INSIDE, POSITIVE = np.array([0, 0.3, -0.7, 0.9]), np.array([0.2, 1.5, 3, 40])
X, Y, IMAGE = normal(3, 4), normal(3, 4, seed=1), normal(2, 4, 6, 6)
TIED = np.array([[1, 3, 3, 0], [0, 0, 2, 2], [-1, 0, -1, 5.0]])
PLACES = np.array([[0, 2, 2], [3, 1, 0], [1, 1, 1]])
DISTINCT = np.array([[0, 2], [3, 1], [1, 0]])
SINGULAR = np.array(
    [np.eye(3), np.eye(3)[[2, 0, 1]], np.diag([2, 0, 3]), np.ones((3, 3)), normal(3, 3)]
)
BLOCKS = {"block_size": 2, "mode": "CRD"}
POOL = {"kernel": 2, "stride": 1, "dilation": 1, "padding": 0, "pool_type": "max"}


def case(name, twin, *arrays, **options):
    """`twin` is torch's function, or its name there, which then takes the same options."""
    if isinstance(twin, str):
        found = getattr(torch, twin, None) or getattr(F, twin)
        twin = lambda *tensors: found(*tensors, *options.values())  # noqa: E731
    return name, lambda *tensors: getattr(ops, name)(*tensors, **options), twin, arrays


def written(name, ours, twin, *arrays):
    return name, ours, twin, arrays


def by_rule(a):
    """torch's own determinant has a slope of 0 at every singular matrix."""
    return (a[:, 0] * torch.linalg.cross(a[:, 1], a[:, 2])).sum(-1)


def padded(mode, torch_mode):
    twin = partial(F.pad, pad=[3, 0, 1, 2], mode=torch_mode)
    return case("pad", twin, IMAGE, pad_before=[0, 0, 1, 3], pad_after=[0, 0, 2, 0], mode=mode)


def scattered(reduction, torch_reduction):
    def twin(x, i, u):
        return x.scatter_reduce(1, i, u, torch_reduction)

    return case("scatter", twin, TIED, PLACES, TIED[:, :3].copy(), axis=1, reduction=reduction)


def reversed_rows(x, lengths):
    return torch.stack([torch.cat([r[:k].flip(0), r[k:]]) for r, k in zip(x, lengths, strict=True)])


def spectrum(x):
    return torch.view_as_real(torch.fft.fft(torch.view_as_complex(x)))


def spectrogram(x):
    return torch.view_as_real(torch.fft.rfft(x[..., 0].unfold(1, 4, 2)))


def binned(indices, weights):
    return weights.new_zeros(4).index_add(0, indices, weights)


def later_sums(x):
    return x.flip(1).cumsum(1).flip(1) - x


def mirrored(x):
    return te.compute((6,), lambda i: ops.extend(x, "symmetric")[i * 2 - 4])


def same(names, *arrays):
    return [case(name, name, *arrays) for name in names.split()]


def reduced(name, twin):
    return [case(name, lambda x, axis=axis: twin(x, axis), TIED, axis=axis) for axis in (0, 1)]


CASES = [
    *same("abs ceil floor round trunc sign negative sin cos tan atan tanh asinh erf", KINKS),
    *same("sigmoid relu elu silu gelu mish hardsigmoid hardswish", KINKS),
    *same("exp exp2 expm1 sinh cosh asin acos atanh log1p softplus", INSIDE),
    *same("log log2 log10 sqrt rsqrt reciprocal", POSITIVE),
    *same("acosh", POSITIVE + 1),
    *same("add subtract multiply divide atan2 hypot copysign fmod logaddexp", X, Y[0]),
    *same("maximum minimum logaddexp", TIED, TIED[0]),
    *same("matmul", normal(2, 1, 3, 4), normal(5, 4, 2)),
    *same("matmul", normal(4), normal(4, 2)),
    *same("det", normal(2, 5, 5)),
    case("det", by_rule, SINGULAR),
    *same("tril triu", X),
    case("identity", "clone", X),
    case("gelu", lambda x: F.gelu(x, approximate="tanh"), KINKS, approximate="tanh"),
    case("leaky_relu", "leaky_relu", KINKS, alpha=0.1),
    case("prelu", "prelu", TIED, normal(4)),
    case("power", "pow", np.array([0, 0, 0, 2, 0.5]), np.array([0, 1, 2.5, -1.5, 3])),
    case("power", "pow", KINKS, rhs=4),
    case("floor_mod", "remainder", np.array([2, 5.5, -4, -3.25]), np.array([1, -2, 2, 1.5])),
    case("floor_divide", lambda a, b: (a / b).floor(), X, Y),
    case("clip", "clamp", KINKS, a_min=-1, a_max=3),
    case("clip", "clamp", TIED, TIED[1] - 1, TIED[0] + 2),
    case("where", "where", X > 0, X, Y[0]),
    case("cast", lambda x: x, X, dtype="float64"),
    *reduced("sum", torch.sum),
    *reduced("mean", torch.mean),
    *reduced("max", torch.amax),
    *reduced("min", torch.amin),
    *reduced("prod", torch.prod),
    *reduced("cumsum", torch.cumsum),
    *reduced("cumprod", torch.cumprod),
    *reduced("logsumexp", torch.logsumexp),
    *reduced("logcumsumexp", torch.logcumsumexp),
    *reduced("softmax", torch.softmax),
    *reduced("log_softmax", torch.log_softmax),
    *reduced("flip", lambda x, axis: x.flip(axis)),
    *reduced("sort", lambda x, axis: x.sort(dim=axis, stable=True)[0]),
    case("cumsum", later_sums, X, axis=1, exclusive=True, reverse=True),
    case("topk", "topk", X, k=2),
    case("layer_norm", lambda x, w, b: F.layer_norm(x, (4,), w, b), X, Y[0], Y[1]),
    case("dense", "linear", X, Y, normal(3)),
    written("einsum", *(partial(m.einsum, "iij,jk->k") for m in (ops, torch)), normal(2, 2, 3), X),
    case("reshape", "reshape", IMAGE, newshape=(3, 16, 6)),
    case("transpose", "permute", IMAGE, axes=(2, 0, 3, 1)),
    case("broadcast_to", "broadcast_to", X[:, :1], shape=(2, 3, 5)),
    case("expand_dims", "unsqueeze", X, axis=1),
    case("squeeze", "squeeze", X[:1]),
    case("tile", "tile", X, reps=(2, 3)),
    written("concatenate", lambda *t: ops.concatenate(t * 2), lambda *t: torch.cat(t * 2), X, Y),
    written("stack", lambda *t: ops.stack(t, 1), lambda *t: torch.stack(t, 1), X, Y),
    case("split", lambda x: x.chunk(2, 1), X, indices_or_sections=2, axis=1),
    case("strided_slice", lambda x: x[::2, [3, 1]], X, begin=[0, 3], end=[3, 0], strides=[2, -2]),
    case("space_to_depth", partial(F.pixel_unshuffle, downscale_factor=2), IMAGE, **BLOCKS),
    case("depth_to_space", partial(F.pixel_shuffle, upscale_factor=2), IMAGE, **BLOCKS),
    *map(padded, ["constant", "reflect"], ["constant", "reflect"]),
    *map(padded, ["edge", "wrap"], ["replicate", "circular"]),
    written("extend", mirrored, lambda x: x[[3, 1, 0, 2, 3, 1]], X[0]),
    case("take", lambda x, i: x[:, i], X, PLACES, axis=1),
    case("take_along_axis", lambda x, i: x.gather(1, i), X, PLACES, axis=1),
    case("gather_nd", lambda x, i: x[i[:, 0], i[:, 1]], X, DISTINCT[:, ::-1].copy()),
    case("reverse_sequence", reversed_rows, X, np.array([2, 4, 1]), seq_axis=1, batch_axis=0),
    case("scatter", lambda x, i, u: x.scatter(1, i, u), X, DISTINCT, normal(3, 2), axis=1),
    case("scatter_add", lambda x, i, u: x.scatter_add(1, i, u), X, PLACES, normal(3, 3), axis=1),
    *map(scattered, ["mul", "max", "min"], ["prod", "amax", "amin"]),
    case("scatter_nd", lambda x, i, u: x.index_put((i[:, 0],), u), X, np.array([[2], [0]]), Y[:2]),
    case("update_slice", lambda x, u: torch.cat([x[:1], u]), X, Y[:2], start=1, axis=0),
    written("bincount", lambda i, w: ops.bincount(i, 4, w), binned, PLACES[0], normal(3)),
    case("dft", spectrum, normal(8, 2), axis=0),
    case("stft", spectrogram, normal(2, 9, 1), n_fft=4, hop_length=2),
    case("max_pool2d", "max_pool2d", IMAGE.round(), kernel=3, stride=2, padding=1),
    case("lp_pool", "lp_pool2d", IMAGE.round().clip(0), p=2, kernel=2),
    case("pool2d", lambda x: F.max_pool2d(x, 2, 1), IMAGE.round(), **POOL),
    case("lp_normalize", "normalize", X),
]  # fmt: skip
IDS = [f"{case[0]} {at}" for at, case in enumerate(CASES)]


@pytest.mark.parametrize(("name", "ours", "theirs", "arrays"), CASES, ids=IDS)
def test_an_array_operator(name, ours, theirs, arrays, exhaustive):
    tolerance = 1e-7 if name == "hardsigmoid" else 1e-9  # torch's sixth is a float32
    for how in ["evaluate", *["auto"] * (exhaustive or name in _COMPILED)]:
        assert_like_torch(ours, theirs, *arrays, how=how, tolerance=tolerance)


_COMPILED = (
    "det",
    "hardsigmoid",
    "cumprod",
    "scatter_add",
    "max_pool2d",
    "extend",
    "softmax",
    "einsum",
)
_TWICE = "silu gelu softplus power prod cumprod log_softmax layer_norm matmul take det".split()


@pytest.mark.parametrize("case", [case for case in CASES if case[0] in _TWICE], ids=lambda c: c[0])
def test_a_second_derivative(case):
    name, ours, theirs, arrays = case
    arrays = [abs(a) + 0.5 for a in arrays] if name == "power" else arrays
    assert_like_torch(ours, theirs, *arrays, order=2)


_INTEGRAL = "quantize", "dynamic_quantize", "matmul_integer", "conv_integer", "unpack_int4"
_LAYERS = [kind for kind in CALLS if kind not in _INTEGRAL]


def check_layer(kind, seed, how):
    call, rng, sizes = CALLS[kind](Script(random.Random(seed))), np.random.default_rng(seed), {}

    if call.name == "argmax_pool":
        return check_layer(kind, seed + 100, how)

    def extent(n):
        return (
            sizes.setdefault(n.name, te.var(n.name)) if seed % 2 and isinstance(n, Free) else int(n)
        )

    def ours(*tensors):
        return getattr(ops, call.name)(
            **dict(zip(call.given, tensors, strict=True)), **call.options
        )

    def theirs(*tensors):
        return call.twin(torch, **dict(zip(call.given, tensors, strict=True)))

    arrays = [drawn(rng, operand) for operand in call.given.values()]
    shapes = [list(map(extent, operand.shape)) for operand in call.given.values()]
    fixed = [at for at, key in enumerate(call.given) if key == "boxes"]  # as in torchvision
    assert_like_torch(ours, theirs, *arrays, how=how, shapes=shapes, fixed=fixed, tolerance=2e-4)


@pytest.mark.parametrize("kind", _LAYERS)
def test_a_layer(kind, exhaustive):
    is_compiled = exhaustive or kind in ("conv", "gru", "attention", "grid_sample", "roi_align")
    for seed in range(30 if exhaustive else 2):
        check_layer(kind, seed, "auto" if is_compiled and seed % 7 == 0 else "evaluate")
