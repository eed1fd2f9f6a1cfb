"""Numerical kernels as their textbooks state them. Each takes its inputs, and gives its results."""

from __future__ import annotations

from typing import Any

from tensorexpr import ops, te
from tensorexpr.te import Tensor

BINS = 1000


def _relaxed(A: Tensor, steps: int, update: Any) -> list[Tensor]:
    """Steps of `update` inside a fixed border."""

    def cell(U: Tensor, t: Any, *at: Any) -> Any:
        inside = te.all(*(te.all(i > 0, i < n - 1) for i, n in zip(at, A.shape, strict=True)))
        later = te.if_then_else(inside, update(U, t, *at), U[(t - 1, *at)])
        return te.if_then_else(t == 0, A[at], later)

    return [te.recurrence((steps + 1, *A.shape), cell, A.dtype, "U")[steps]]


def jacobi(A: Tensor, steps: int) -> list[Tensor]:
    def mean(U: Tensor, t: Any, i: Any, j: Any) -> Any:
        u = U[t - 1]
        return 0.2 * (u[i, j] + u[i, j - 1] + u[i, j + 1] + u[i + 1, j] + u[i - 1, j])

    return _relaxed(A, steps, mean)


def heat(A: Tensor, steps: int) -> list[Tensor]:
    def flow(U: Tensor, t: Any, i: Any, j: Any, k: Any) -> Any:
        u = U[t - 1]
        across = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
        return 0.25 * u[i, j, k] + 0.125 * (across + u[i, j, k - 1] + u[i, j, k + 1])

    return _relaxed(A, steps, flow)


def gauss_seidel(A: Tensor, steps: int) -> list[Tensor]:
    def mean(U: Tensor, t: Any, i: Any, j: Any) -> Any:
        return 0.25 * (U[t, i - 1, j] + U[t, i, j - 1] + U[t - 1, i, j + 1] + U[t - 1, i + 1, j])

    return _relaxed(A, steps, mean)


def fdtd(Ex: Tensor, Ey: Tensor, Hz: Tensor, steps: int) -> list[Tensor]:
    n, m = Hz.shape

    def cell(fields: Any, t: Any, i: Any, j: Any) -> Any:
        ex, ey, hz = fields
        x, y, z = (field[t - 1, i, j] for field in fields)
        curl = ex[t, i, j + 1] - ex[t, i, j] + ey[t, i + 1, j] - ey[t, i, j]
        later = (
            te.if_then_else(j > 0, x - 0.5 * (z - hz[t - 1, i, j - 1]), x),
            te.if_then_else(i > 0, y - 0.5 * (z - hz[t - 1, i - 1, j]), y),
            te.if_then_else(te.all(i < n - 1, j < m - 1), z - 0.7 * curl, z),
        )
        return [
            te.if_then_else(t == 0, A[i, j], new)
            for A, new in zip((Ex, Ey, Hz), later, strict=True)
        ]

    fields = te.recurrence((steps + 1, n, m), cell, [Hz.dtype] * 3, "fields")
    return [field[steps] for field in fields]


def edit_distance(a: Tensor, b: Tensor) -> list[Tensor]:
    def cell(D: Tensor, i: Any, j: Any) -> Any:
        step = te.min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + (a[i - 1] != b[j - 1]))
        return te.if_then_else(te.any(i == 0, j == 0), i + j, step)

    return [te.recurrence((a.shape[0] + 1, b.shape[0] + 1), cell, "int32", "D")[-1:, -1]]


def floyd_warshall(W: Tensor) -> list[Tensor]:
    def cell(D: Tensor, k: Any, i: Any, j: Any) -> Any:
        d = D[k - 1]
        return te.if_then_else(k == 0, W[i, j], te.min(d[i, j], d[i, k - 1] + d[k - 1, j]))

    return [te.recurrence((W.shape[0] + 1, *W.shape), cell, W.dtype, "D")[-1]]


def cholesky(A: Tensor) -> list[Tensor]:
    def cell(L: Tensor, i: Any, j: Any) -> Any:
        k = te.reduce_axis((0, j), "k")
        rest = A[i, j] - te.sum(L[i, k] * L[j, k], axis=k)
        return te.if_then_else(j > i, 0, te.if_then_else(j == i, te.sqrt(rest), rest / L[j, j]))

    return [te.recurrence(A.shape, cell, A.dtype, "L")]


def triangular_product(A: Tensor, B: Tensor) -> list[Tensor]:
    def element(i: Any, j: Any) -> Any:
        k = te.reduce_axis((i + 1, A.shape[0]), "k")
        return B[i, j] + te.sum(A[i, k] * B[k, j], axis=k)

    return [te.compute(B.shape, element, "C")]


def csr_product(starts: Tensor, columns: Tensor, values: Tensor, x: Tensor) -> list[Tensor]:
    def row(i: Any) -> Any:
        k = te.reduce_axis((starts[i], starts[i + 1]), "k")
        return te.sum(values[k] * x[columns[k]], axis=k)

    return [te.compute((starts.shape[0] - 1,), row, "y")]


def histogram(x: Tensor) -> list[Tensor]:
    def sent(i: Any) -> Any:
        return te.clamp((x[i] * BINS).astype("int32"), 0, BINS - 1), 1

    return [te.scatter(ops.full((BINS,), "int32", 0), x.shape, sent, te.sum, "counts")]
