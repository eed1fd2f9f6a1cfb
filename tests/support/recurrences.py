"""Textbook recurrences, each with its inputs and the plain loops that say what it means."""

from typing import NamedTuple

import numpy as np

from tensorexpr import te


class Case(NamedTuple):
    state: object
    args: list
    inputs: list
    expected: list

    @property
    def outputs(self):
        return self.args[len(self.inputs) :]

    def check(self, kernel):
        found = [np.full_like(each, 77) for each in self.expected]
        kernel(*self.inputs, *found)
        for ours, theirs in zip(found, self.expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=2e-5, atol=2e-5)


def sizes(is_symbolic, *values):
    return [te.var(f"n{at}") if is_symbolic else value for at, value in enumerate(values)]


def floats(*shape):
    return np.random.default_rng(shape).uniform(0.1, 1, shape).astype("float32")


def edit_distance(is_symbolic=False, lengths=(37, 29)):
    n, m = sizes(is_symbolic, *lengths)
    a, b = te.placeholder((n,), "uint8", "a"), te.placeholder((m,), "uint8", "b")

    def cell(D, i, j):
        step = te.min(D[i - 1, j] + 1, D[i, j - 1] + 1, D[i - 1, j - 1] + (a[i - 1] != b[j - 1]))
        return te.if_then_else(te.any(i == 0, j == 0), i + j, step)

    D = te.recurrence((n + 1, m + 1), cell, "int32", "D")
    x, y = (np.random.default_rng(k).integers(0, 4, k).astype("uint8") for k in lengths)
    row = list(range(len(y) + 1))
    for i, p in enumerate(x, 1):
        above, row = row, [i]
        for j, q in enumerate(y, 1):
            row.append(min(above[j] + 1, row[-1] + 1, above[j - 1] + int(p != q)))
    return Case(D, [a, b, te.compute((), lambda: D[n, m])], [x, y], [np.array(row[-1], "int32")])


def jacobi(is_symbolic=False, shape=(21, 45), steps=7, in_place=False):
    """Or Gauss and Seidel's, which takes the neighbours that the step has reached."""
    n, m = sizes(is_symbolic, *shape)
    A = te.placeholder((n, m), name="A")

    def cell(U, t, i, j):
        new = t if in_place else t - 1
        mean = (U[new, i - 1, j] + U[new, i, j - 1] + U[t - 1, i, j + 1] + U[t - 1, i + 1, j]) / 4
        inside = te.all(i > 0, i < n - 1, j > 0, j < m - 1)
        return te.if_then_else(t == 0, A[i, j], te.if_then_else(inside, mean, U[t - 1, i, j]))

    U = te.recurrence((steps + 1, n, m), cell, name="U")
    u = (a := floats(*shape)).copy()
    for _ in range(steps):
        old = u if in_place else u.copy()
        for i, j in np.ndindex(max(shape[0] - 2, 0), max(shape[1] - 2, 0)):
            u[i + 1, j + 1] = (
                old[i, j + 1] + old[i + 1, j] + old[i + 1, j + 2] + old[i + 2, j + 1]
            ) / 4
    return Case(U, [A, U[steps]], [a], [u])


def gauss_seidel(is_symbolic=False, **options):
    return jacobi(is_symbolic, in_place=True, **options)


def fdtd(is_symbolic=False, shape=(13, 27), steps=5):
    n, m = sizes(is_symbolic, *shape)
    given = [te.placeholder((n, m), name=name) for name in ("ex", "ey", "hz")]

    def cell(fields, t, i, j):
        ex, ey, hz = fields
        curl = ex[t, i, j + 1] - ex[t, i, j] + ey[t, i + 1, j] - ey[t, i, j]
        changes = (
            te.if_then_else(j > 0, (hz[t - 1, i, j] - hz[t - 1, i, j - 1]) * 0.5, 0),
            te.if_then_else(i > 0, (hz[t - 1, i, j] - hz[t - 1, i - 1, j]) * 0.5, 0),
            te.if_then_else(te.all(i < n - 1, j < m - 1), curl * 0.7, 0),
        )
        return [
            te.if_then_else(t == 0, first[i, j], field[t - 1, i, j] - change)
            for first, field, change in zip(given, fields, changes, strict=True)
        ]

    fields = te.recurrence((steps + 1, n, m), cell, ["float32"] * 3, "fields")
    ex, ey, hz = (start := floats(3, *shape)).copy()
    for _ in range(steps):
        ex[:, 1:] -= (hz[:, 1:] - hz[:, :-1]) * 0.5
        ey[1:] -= (hz[1:] - hz[:-1]) * 0.5
        hz[:-1, :-1] -= (ex[:-1, 1:] - ex[:-1, :-1] + ey[1:, :-1] - ey[:-1, :-1]) * 0.7
    return Case(fields[0], [*given, *(f[steps] for f in fields)], list(start), [ex, ey, hz])


def floyd_warshall(is_symbolic=False, size=19):
    (n,) = sizes(is_symbolic, size)
    W = te.placeholder((n, n), name="W")

    def cell(D, k, i, j):
        via = D[k - 1, i, k - 1] + D[k - 1, k - 1, j]
        return te.if_then_else(k == 0, W[i, j], te.min(D[k - 1, i, j], via))

    D = te.recurrence((n + 1, n, n), cell, name="D")
    d = w = floats(size, size)
    for k in range(size):
        d = np.minimum(d, d[:, k, None] + d[k])
    return Case(D, [W, D[n, :, :]], [w], [d])


def cholesky(is_symbolic=False, size=23):
    (n,) = sizes(is_symbolic, size)
    A = te.placeholder((n, n), name="A")

    def cell(L, i, j):
        k = te.reduce_axis((0, j), "k")
        rest = A[i, j] - te.sum(L[i, k] * L[j, k], axis=k)
        return te.if_then_else(j > i, 0, te.if_then_else(j == i, te.sqrt(rest), rest / L[j, j]))

    L = te.recurrence((n, n), cell, name="L")
    a = floats(size, size)
    a = a @ a.T + size * np.eye(size, dtype="float32")
    return Case(L, [A, L], [a], [np.linalg.cholesky(a)])


def matrix_chain(is_symbolic=False, count=9):
    """Its rows run from the last."""
    (n,) = sizes(is_symbolic, count + 1)
    p = te.placeholder((n,), "int32", "p")

    def cell(M, i, j):
        k = te.reduce_axis((i, j), "k")
        best = te.min(M[i, k] + M[k + 1, j] + p[i] * p[k + 1] * p[j + 1], axis=k)
        return te.if_then_else(i < j, best, 0)

    M = te.recurrence((n - 1, n - 1), cell, "int32", "M")
    q, m = (
        np.random.default_rng(0).integers(1, 9, count + 1).astype("int32"),
        np.zeros((count,) * 2, "int32"),
    )
    for i in reversed(range(count)):
        for j in range(i + 1, count):
            m[i, j] = min(m[i, k] + m[k + 1, j] + q[i] * q[k + 1] * q[j + 1] for k in range(i, j))
    return Case(M, [p, M], [q], [m])


def forward(is_symbolic=False, shape=(6, 11)):
    """A hidden Markov model's, scaled at each step by a sum over that same step."""
    steps, n = sizes(is_symbolic, *shape)
    E, P = te.placeholder((steps, n), name="E"), te.placeholder((n, n), name="P")

    def cell(both, t, i):
        (raw, scaled), k = both, te.reduce_axis((0, n), "k")
        carried = te.if_then_else(t == 0, 1, te.sum(scaled[t - 1, k] * P[k, i], axis=k))
        return carried * E[t, i], raw[t, i] / te.sum(raw[t, k], axis=k)

    raw, scaled = te.recurrence((steps, n), cell, ["float32"] * 2, "alpha")
    e, p, rows = floats(*shape), floats(shape[1], shape[1]), []
    for each in e:
        row = each * (rows[-1] @ p if rows else 1)
        rows.append(row / row.sum())
    return Case(raw, [E, P, scaled + 0], [e, p], [np.array(rows)])


def knapsack(is_symbolic=False, count=7, room=33):
    (n,) = sizes(is_symbolic, count)
    weight, value = (te.placeholder((n,), "int32", name) for name in ("weight", "value"))

    def cell(K, i, w):
        taken = K[i - 1, w - weight[i - 1]] + value[i - 1]
        best = te.if_then_else(weight[i - 1] <= w, te.max(K[i - 1, w], taken), K[i - 1, w])
        return te.if_then_else(i == 0, 0, best)

    K = te.recurrence((n + 1, room + 1), cell, "int32", "K")
    ws, vs = np.random.default_rng(1).integers(1, 12, (2, count)).astype("int32")
    best = np.zeros(room + 1, "int32")
    for w, v in zip(ws, vs, strict=True):
        best[w:] = np.maximum(best[w:], best[:-w] + v)
    return Case(K, [weight, value, K[n, :]], [ws, vs], [best])


def smoothing(is_symbolic=False, shape=(19, 37), axis=0):
    """A recursive filter down an axis, and then back up."""
    extents = sizes(is_symbolic, *shape)
    A = te.placeholder(extents, name="A")

    def sweep(source, step, name):
        def cell(S, y, x):
            before = [at - step * (d == axis) for d, at in enumerate((y, x))]
            is_first = (y, x)[axis] == (0 if step > 0 else extents[axis] - 1)
            return te.if_then_else(is_first, source[y, x], te.lerp(S[before], source[y, x], 0.25))

        return te.recurrence(extents, cell, name=name)

    up = sweep(sweep(A, 1, "down"), -1, "up")
    rows = np.moveaxis(expected := (a := floats(*shape)).copy(), axis, 0)
    for line in (rows, rows[::-1]):
        for at in range(1, len(line)):
            line[at] = line[at - 1] + (line[at] - line[at - 1]) * 0.25
    return Case(up, [A, up * 1], [a], [expected])


def smoothing_rows(is_symbolic=False, **options):
    return smoothing(is_symbolic, axis=1, **options)


CASES = [
    edit_distance, jacobi, gauss_seidel, fdtd, floyd_warshall, cholesky, matrix_chain, forward,
    knapsack, smoothing, smoothing_rows,
]  # fmt: skip
