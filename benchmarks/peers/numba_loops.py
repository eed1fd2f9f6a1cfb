"""The numerical kernels as plain loops for Numba, in place and with scratch given to them.

Each takes its inputs, then its results, then any steps and scratch. Importing this needs Numba.
"""

from __future__ import annotations

import numpy as np
from numba import get_num_threads, prange

from ..programs.simulations import BINS


def jacobi(a, out, steps, spare):
    n, m = a.shape
    old, new = (spare, out) if steps % 2 else (out, spare)
    for i in prange(n):
        for j in range(m):
            old[i, j] = new[i, j] = a[i, j]
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, m - 1):
                total = old[i, j] + old[i, j - 1] + old[i, j + 1] + old[i + 1, j] + old[i - 1, j]
                new[i, j] = np.float32(0.2) * total
        old, new = new, old


def heat(a, out, steps, spare):
    n, m, p = a.shape
    u, new = (spare, out) if steps % 2 else (out, spare)
    for i in prange(n):
        for j in range(m):
            for k in range(p):
                u[i, j, k] = new[i, j, k] = a[i, j, k]
    for _ in range(steps):
        for i in prange(1, n - 1):
            for j in range(1, m - 1):
                for k in range(1, p - 1):
                    across = u[i - 1, j, k] + u[i + 1, j, k] + u[i, j - 1, k] + u[i, j + 1, k]
                    around = across + u[i, j, k - 1] + u[i, j, k + 1]
                    new[i, j, k] = np.float32(0.25) * u[i, j, k] + np.float32(0.125) * around
        u, new = new, u


def gauss_seidel(a, u, steps):
    n, m = a.shape
    for i in prange(n):
        for j in range(m):
            u[i, j] = a[i, j]
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(1, m - 1):
                u[i, j] = 0.25 * (u[i - 1, j] + u[i, j - 1] + u[i, j + 1] + u[i + 1, j])


def fdtd(ex0, ey0, hz0, ex, ey, hz, steps):
    n, m = hz.shape
    half, courant = np.float32(0.5), np.float32(0.7)
    for i in prange(n):
        for j in range(m):
            ex[i, j], ey[i, j], hz[i, j] = ex0[i, j], ey0[i, j], hz0[i, j]
    for _ in range(steps):
        for i in prange(n):
            for j in range(1, m):
                ex[i, j] -= half * (hz[i, j] - hz[i, j - 1])
            if i > 0:
                for j in range(m):
                    ey[i, j] -= half * (hz[i, j] - hz[i - 1, j])
        for i in prange(n - 1):
            for j in range(m - 1):
                hz[i, j] -= courant * (ex[i, j + 1] - ex[i, j] + ey[i + 1, j] - ey[i, j])


def edit_distance(a, b, out):
    above, row = np.arange(len(b) + 1).astype(np.int32), np.empty(len(b) + 1, np.int32)
    for i in range(len(a)):
        row[0] = left = i + 1
        for j in range(len(b)):
            row[j + 1] = left = min(min(above[j + 1] + 1, above[j] + (a[i] != b[j])), left + 1)
        above, row = row, above
    out[0] = above[-1]


def floyd_warshall(w, d):
    n = len(w)
    d[:] = w
    for k in range(n):
        pivot = d[k].copy()
        for i in prange(n):
            row, via = d[i], d[i, k]
            for j in range(n):
                row[j] = min(row[j], via + pivot[j])


def cholesky(a, lower):
    n = len(a)
    for i in range(n):
        for j in range(i + 1):
            rest = a[i, j]
            for k in range(j):
                rest -= lower[i, k] * lower[j, k]
            lower[i, j] = np.sqrt(rest) if i == j else rest / lower[j, j]
        lower[i, i + 1 :] = 0


def cholesky_by_columns(a, lower):
    n = len(a)
    for j in range(n):
        rest = a[j, j]
        for k in range(j):
            rest -= lower[j, k] * lower[j, k]
        lower[j, j] = np.sqrt(rest)
        lower[j, j + 1 :] = 0
        for i in prange(j + 1, n):
            total = a[i, j]
            for k in range(j):
                total -= lower[i, k] * lower[j, k]
            lower[i, j] = total / lower[j, j]


def triangular_product(a, b, c):
    n, m = b.shape
    for turn in prange(n):
        i = turn // 2 if turn % 2 else n - 1 - turn // 2  # long and short rows in turn
        c[i] = b[i]
        for k in range(i + 1, n):
            factor = a[i, k]
            for j in range(m):
                c[i, j] += factor * b[k, j]


def csr_product(starts, columns, values, x, y):
    for i in prange(len(y)):
        total = np.float32(0)
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total


def histogram(x, counts):
    parts = get_num_threads()
    private = np.zeros((parts, BINS), np.int32)
    for part in prange(parts):
        own = private[part]
        for i in range(part * len(x) // parts, (part + 1) * len(x) // parts):
            own[min(max(np.int32(x[i] * np.float32(BINS)), 0), BINS - 1)] += 1
    counts[:] = private.sum(axis=0)
