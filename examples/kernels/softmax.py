"""Softmax over rows: three passes over a row while it is in the L1 cache.

Memory is met twice, and both are hidden: the next row is fetched during this row's exponentials,
and the result is streamed out past the caches.
"""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

CHAINS = 4  # vectors of partial results, so that one step need not wait for the last


def define(rows, columns):
    X = te.placeholder((rows, columns), name="X")
    j, k = te.reduce_axis((0, columns), name="j"), te.reduce_axis((0, columns), name="k")
    largest = te.compute((rows,), lambda i: te.max(X[i, j], axis=j), name="largest")
    powers = te.compute(X.shape, lambda i, j: te.exp(X[i, j] - largest[i]), name="powers")
    total = te.compute((rows,), lambda i: te.sum(powers[i, k], axis=k), name="total")
    scale = te.compute((rows,), lambda i: 1.0 / total[i], name="scale")
    Y = te.compute(X.shape, lambda i, j: powers[i, j] * scale[i], name="Y")
    return [X, Y]


def schedule(args, target):
    X, Y = args
    powers, scale = Y.op.input_tensors
    largest, total = powers.op.input_tensors[1], scale.op.input_tensors[0]
    lanes = target.vector_bytes // 4

    s = te.create_schedule(Y.op)
    row, column = Y.op.axis
    s[Y].parallel(row)
    s[Y].vectorize(s[Y].split(column, lanes)[1])
    s[Y].prefetch(X, row, 1)
    s[Y].stream_stores()
    for stage in (largest, powers, total, scale):
        s[stage].compute_at(s[Y], row)
    s[powers].vectorize(s[powers].split(powers.op.axis[1], lanes)[1])

    # rfactor makes a stage with a result per lane, as vectorizing the reduce axis would.
    for reduction in (largest, total):
        _, lane = s[reduction].split(*reduction.op.reduce_axis, CHAINS * lanes)
        partial = s[s.rfactor(reduction, lane, factor_axis=1)]
        partial.compute_at(s[Y], row)
        partial.reorder(*partial.op.reduce_axis, partial.op.axis[1])
        partial.vectorize(partial.op.axis[1])
    return s


def reference(x):
    powers = np.exp(x - x.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


if __name__ == "__main__":
    args = define(4096, 1024)
    kernel = tx.build(schedule(args, tx.target()), args, name="softmax")
    random = np.random.default_rng(0)
    x = random.standard_normal((4096, 1024), "float32")
    np.testing.assert_allclose(kernel.apply(x), reference(x), rtol=1e-4, atol=0)
    print("softmax agrees with NumPy")
