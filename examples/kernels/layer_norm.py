"""Layer normalization over rows, with the variance taken about the mean for accuracy.

The arithmetic is light, so the schedule is about memory: a row is read from it once, a row ahead
of its use, and the result is streamed out past the caches.
"""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

EPSILON = 1e-5
CHAINS = 4  # vectors of partial sums, so that one addition need not wait for the last


def define(rows, columns):
    X = te.placeholder((rows, columns), name="X")
    gain, bias = te.placeholder((columns,), name="gain"), te.placeholder((columns,), name="bias")
    j, k = te.reduce_axis((0, columns), name="j"), te.reduce_axis((0, columns), name="k")
    total = te.compute((rows,), lambda i: te.sum(X[i, j], axis=j), name="total")
    mean = te.compute((rows,), lambda i: total[i] / columns, name="mean")
    squares = te.compute(
        (rows,), lambda i: te.sum((X[i, k] - mean[i]) * (X[i, k] - mean[i]), axis=k), name="squares"
    )
    scale = te.compute((rows,), lambda i: te.rsqrt(squares[i] / columns + EPSILON), name="scale")
    Y = te.compute(
        X.shape, lambda i, j: (X[i, j] - mean[i]) * scale[i] * gain[j] + bias[j], name="Y"
    )
    return [X, gain, bias, Y]


def schedule(args, target):
    X, Y = args[0], args[-1]
    mean, scale = Y.op.input_tensors[1:3]
    total, squares = mean.op.input_tensors[0], scale.op.input_tensors[0]
    lanes = target.vector_bytes // 4

    s = te.create_schedule(Y.op)
    row, column = Y.op.axis
    s[Y].parallel(row)
    s[Y].vectorize(s[Y].split(column, 2 * CHAINS * lanes)[1])  # many loads, then many stores
    s[Y].prefetch(X, row, 2)
    s[Y].stream_stores()
    for stage in (total, mean, squares, scale):
        s[stage].compute_at(s[Y], row)

    # rfactor makes a stage with a sum per lane, as vectorizing the reduce axis would.
    for reduction in (total, squares):
        _, lane = s[reduction].split(*reduction.op.reduce_axis, CHAINS * lanes)
        partial = s[s.rfactor(reduction, lane, factor_axis=1)]
        partial.compute_at(s[Y], row)
        partial.reorder(*partial.op.reduce_axis, partial.op.axis[1])
        partial.vectorize(partial.op.axis[1])
    return s


def reference(x, gain, bias):
    centred = x - x.mean(axis=1, keepdims=True)
    return centred / np.sqrt(x.var(axis=1, keepdims=True) + EPSILON) * gain + bias


if __name__ == "__main__":
    args = define(4096, 1024)
    kernel = tx.build(schedule(args, tx.target()), args, name="layer_norm")
    random = np.random.default_rng(0)
    x, gain, bias = (random.random(shape, "float32") for shape in [(4096, 1024), 1024, 1024])
    np.testing.assert_allclose(
        kernel.apply(x, gain, bias), reference(x, gain, bias), rtol=1e-4, atol=1e-5
    )
    print("layer_norm agrees with NumPy")
