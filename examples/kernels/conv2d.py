"""A padded 3x3 convolution with the channels last (NHWC), as a register tile.

With the channels last it is a matrix product in disguise: the output channels fill the vector
lanes, and each input value is broadcast to them.
"""

import numpy as np

import tensorexpr as tx
from tensorexpr import te


def define(batch, height, width, channels, filters):
    X = te.placeholder((batch, height, width, channels), name="X")
    W = te.placeholder((3, 3, channels, filters), name="W")

    def pad(n, y, x, c):
        inside = te.all(y >= 1, y <= height, x >= 1, x <= width)
        return te.if_then_else(inside, X[n, y - 1, x - 1, c], 0.0)

    padded = te.compute((batch, height + 2, width + 2, channels), pad, name="padded")
    dy, dx = te.reduce_axis((0, 3), name="dy"), te.reduce_axis((0, 3), name="dx")
    c = te.reduce_axis((0, channels), name="c")
    Y = te.compute(
        (batch, height, width, filters),
        lambda n, y, x, f: te.sum(padded[n, y + dy, x + dx, c] * W[dy, dx, c, f], axis=[dy, dx, c]),
        name="Y",
    )
    return [X, W, Y]


def schedule(args, target):
    Y = args[-1]
    padded = Y.op.input_tensors[0]
    lanes = target.vector_bytes // 4
    vectors = target.registers // 8
    # 6 pixels by 64 filters with AVX-512. With half the registers the pixels come from two rows,
    # so that the short tile at a row's end still has enough sums to keep the FMA units busy.
    rows = 4 // vectors
    columns = 6 // rows

    s = te.create_schedule(Y.op)
    tile = s.cache_write(Y, "local")
    n, y, x, f = s[Y].op.axis
    yo, xo, yi, xi = s[Y].tile(y, x, rows, columns)
    fo, fi = s[Y].split(f, vectors * lanes)
    s[Y].reorder(xo, fo, yi, xi, fi)
    s[Y].parallel(s[Y].fuse(n, yo))
    s[Y].unroll(yi)
    s[Y].unroll(xi)
    s[Y].vectorize(fi)

    s[tile].compute_at(s[Y], fo)
    n, y, x, f = s[tile].op.axis
    s[tile].reorder(*s[tile].op.reduce_axis, y, x, f)
    s[tile].unroll(y)
    s[tile].unroll(x)
    s[tile].vectorize(f)

    # No padded copy is made. The loops are partitioned, so only the border's tiles test anything.
    s[padded].compute_inline()
    return s


def reference(x, w):
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    _, height, width, _ = x.shape
    return sum(padded[:, y : y + height, x : x + width] @ w[y, x] for y, x in np.ndindex(3, 3))


if __name__ == "__main__":
    args = define(1, 56, 56, 64, 64)
    kernel = tx.build(schedule(args, tx.target()), args, name="conv2d")
    random = np.random.default_rng(0)
    x, w = random.random((1, 56, 56, 64), "float32"), random.random((3, 3, 64, 64), "float32")
    np.testing.assert_allclose(kernel.apply(x, w), reference(x, w), rtol=1e-4, atol=1e-4)
    print("conv2d agrees with NumPy")
