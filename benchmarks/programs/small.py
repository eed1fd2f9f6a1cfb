"""Programs that have no hand schedule, each with the NumPy that a user would write instead."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tensorexpr import te

from ..harness import Array

Tensors = list[Any]
_BINOMIAL = (1 / 16, 4 / 16, 6 / 16, 4 / 16, 1 / 16)
_LEVELS = 3
_STEPS = 4


class Program(NamedTuple):
    name: str
    define: Callable[..., Tensors]
    """From sizes to the kernel's arguments, with the output last."""
    reference: Callable[..., Array]
    sizes: tuple[int, ...]
    small_sizes: tuple[int, ...]


def _over(extent: int, name: str) -> Any:
    return te.reduce_axis((0, extent), name)


def attention(heads: int, length: int, width: int) -> Tensors:
    Q, K, V = (te.placeholder((heads, length, width), name=name) for name in "QKV")
    d, a, b, c = _over(width, "d"), *(_over(length, name) for name in "abc")
    square, rows, scale = (heads, length, length), (heads, length), width**-0.5
    S = te.compute(square, lambda h, i, j: te.sum(Q[h, i, d] * K[h, j, d], d), "scores")
    peak = te.compute(rows, lambda h, i: te.max(S[h, i, a], a), "peak")
    E = te.compute(square, lambda h, i, j: te.exp((S[h, i, j] - peak[h, i]) * scale), "powers")
    total = te.compute(rows, lambda h, i: te.sum(E[h, i, b], b), "total")
    mixed = te.compute(Q.shape, lambda h, i, x: te.sum(E[h, i, c] * V[h, c, x], c), "mixed")
    return [Q, K, V, te.compute(Q.shape, lambda h, i, x: mixed[h, i, x] / total[h, i], "out")]


def attention_numpy(q: Array, k: Array, v: Array) -> Array:
    scores = q @ k.swapaxes(1, 2)
    powers = np.exp((scores - scores.max(2, keepdims=True)) * q.shape[2] ** -0.5)
    return np.asarray(powers @ v / powers.sum(2, keepdims=True))


def mlp(batch: int, width: int, hidden: int) -> Tensors:
    def layer(x: Any, outputs: int, name: str) -> Tensors:
        W = te.placeholder((x.shape[1], outputs), name=f"W_{name}")
        bias, k = te.placeholder((outputs,), name=f"b_{name}"), _over(x.shape[1], "k")
        dot = te.compute((batch, outputs), lambda i, j: te.sum(x[i, k] * W[k, j], k), f"dot_{name}")
        return [W, bias, te.compute(dot.shape, lambda i, j: te.max(dot[i, j] + bias[j], 0.0), name)]

    X = te.placeholder((batch, width), name="X")
    *first, H = layer(X, hidden, "hidden")
    return [X, *first, *layer(H, width, "out")]


def mlp_numpy(x: Array, w1: Array, b1: Array, w2: Array, b2: Array) -> Array:
    return np.asarray(np.maximum(np.maximum(x @ w1 + b1, 0) @ w2 + b2, 0))


def strided_convolution(size: int, channels: int, filters: int) -> Tensors:
    X = te.placeholder((2 * size + 1, 2 * size + 1, channels), name="X")
    W = te.placeholder((3, 3, channels, filters), name="W")
    dy, dx, c = taps = [_over(3, "dy"), _over(3, "dx"), _over(channels, "c")]

    def body(y: Any, x: Any, f: Any) -> Any:
        return te.sum(X[2 * y + dy, 2 * x + dx, c] * W[dy, dx, c, f], taps)

    return [X, W, te.compute((size, size, filters), body, "out")]


def strided_convolution_numpy(x: Array, w: Array) -> Array:
    windows = sliding_window_view(x, (3, 3), (0, 1))[::2, ::2]
    return np.tensordot(windows, w, ((3, 4, 2), (0, 1, 2)))


def _binomial(tap: Callable[[int], Any]) -> Any:
    terms = [tap(d) * weight for d, weight in enumerate(_BINOMIAL)]
    return sum(terms[1:], terms[0])


def pyramid(height: int, width: int) -> Tensors:
    """The coarsest level of a Gaussian pyramid."""

    def halve(fine: Any) -> Any:
        rows, columns = ((int(extent) - 3) // 2 for extent in fine.shape)
        down = te.compute(
            (rows, fine.shape[1]), lambda y, x: _binomial(lambda d: fine[2 * y + d, x]), "down"
        )
        return te.compute(
            (rows, columns), lambda y, x: _binomial(lambda d: down[y, 2 * x + d]), "level"
        )

    level = image = te.placeholder((height, width), name="image")
    for _ in range(_LEVELS):
        level = halve(level)
    return [image, level]


def pyramid_numpy(image: Array) -> Array:
    def halve(fine: Array) -> Array:
        rows, columns = ((extent - 3) // 2 for extent in fine.shape)
        down = _binomial(lambda d: fine[d : d + 2 * rows : 2])
        return np.asarray(_binomial(lambda d: down[:, d : d + 2 * columns : 2]))

    for _ in range(_LEVELS):
        image = halve(image)
    return image


def sobel(height: int, width: int) -> Tensors:
    P = te.placeholder((height + 2, width + 2), name="image")
    wide, tall, shape = (height, width + 2), (height + 2, width), (height, width)
    down = te.compute(wide, lambda y, x: P[y, x] + 2 * P[y + 1, x] + P[y + 2, x], "down")
    across = te.compute(tall, lambda y, x: P[y, x] + 2 * P[y, x + 1] + P[y, x + 2], "across")
    gx = te.compute(shape, lambda y, x: down[y, x + 2] - down[y, x], "gx")
    gy = te.compute(shape, lambda y, x: across[y + 2, x] - across[y, x], "gy")
    return [P, te.compute(shape, lambda *p: te.sqrt(gx[p] * gx[p] + gy[p] * gy[p]), "out")]


def sobel_numpy(p: Array) -> Array:
    down, across = p[:-2] + 2 * p[1:-1] + p[2:], p[:, :-2] + 2 * p[:, 1:-1] + p[:, 2:]
    gx, gy = down[:, 2:] - down[:, :-2], across[2:] - across[:-2]
    return np.asarray(np.sqrt(gx * gx + gy * gy))


def jacobi(height: int, width: int) -> Tensors:
    def step(u: Any) -> Any:
        def mean(y: Any, x: Any) -> Any:
            return (u[y, x + 1] + u[y + 1, x] + u[y + 1, x + 2] + u[y + 2, x + 1]) * 0.25

        return te.compute([int(extent) - 2 for extent in u.shape], mean, "step")

    u = start = te.placeholder((height + 2 * _STEPS, width + 2 * _STEPS), name="u")
    for _ in range(_STEPS):
        u = step(u)
    return [start, u]


def jacobi_numpy(u: Array) -> Array:
    for _ in range(_STEPS):
        u = (u[:-2, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + u[2:, 1:-1]) * 0.25
    return u


def distances(count: int, width: int) -> Tensors:
    X, Y = (te.placeholder((count, width), name=name) for name in "XY")
    k, shape = _over(width, "k"), (count, count)
    squares = te.compute(
        shape, lambda i, j: te.sum((X[i, k] - Y[j, k]) * (X[i, k] - Y[j, k]), k), "squares"
    )
    return [X, Y, te.compute(shape, lambda i, j: te.sqrt(squares[i, j]), "out")]


def distances_numpy(x: Array, y: Array) -> Array:
    """By way of a matrix product, which is far faster than broadcasting the differences."""
    squares = (x * x).sum(1)[:, None] + (y * y).sum(1) - 2 * (x @ y.T)
    return np.asarray(np.sqrt(np.maximum(squares, 0)))


def column_variance(rows: int, columns: int) -> Tensors:
    X, i, k = te.placeholder((rows, columns), name="X"), _over(rows, "i"), _over(rows, "k")
    total = te.compute((columns,), lambda j: te.sum(X[i, j], i), "total")
    mean = te.compute((columns,), lambda j: total[j] / rows, "mean")
    squares = te.compute(
        (columns,), lambda j: te.sum((X[k, j] - mean[j]) * (X[k, j] - mean[j]), k), "squares"
    )
    return [X, te.compute((columns,), lambda j: squares[j] / rows, "out")]


PROGRAMS = [
    Program("attention", attention, attention_numpy, (8, 512, 64), (2, 37, 20)),
    Program("two-layer MLP", mlp, mlp_numpy, (256, 512, 1024), (19, 35, 70)),
    Program(
        "strided convolution",
        strided_convolution,
        strided_convolution_numpy,
        (56, 64, 128),
        (9, 5, 21),
    ),
    Program("Gaussian pyramid", pyramid, pyramid_numpy, (2160, 3840), (101, 331)),
    Program("Sobel magnitude", sobel, sobel_numpy, (2160, 3840), (37, 91)),
    Program("Jacobi steps", jacobi, jacobi_numpy, (2048, 2048), (37, 91)),
    Program("pairwise distances", distances, distances_numpy, (1024, 64), (45, 19)),
    Program("column variance", column_variance, lambda x: x.var(0), (4096, 1024), (70, 83)),
]
