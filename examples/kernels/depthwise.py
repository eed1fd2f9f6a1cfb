"""A padded 3x3 depthwise convolution with the channels last (NHWC).

There are only nine FMAs for each element, so a padded copy of the input would cost as much as the
work. The padding is inlined instead, and the compiler drops its tests away from the borders.
"""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

PIXELS = 4  # neighbours in a tile share their loads


def define(batch, height, width, channels):
    X = te.placeholder((batch, height, width, channels), name="X")
    W = te.placeholder((3, 3, channels), name="W")

    def pad(n, y, x, c):
        inside = te.all(y >= 1, y <= height, x >= 1, x <= width)
        return te.if_then_else(inside, X[n, y - 1, x - 1, c], 0.0)

    padded = te.compute((batch, height + 2, width + 2, channels), pad, name="padded")
    dy, dx = te.reduce_axis((0, 3), name="dy"), te.reduce_axis((0, 3), name="dx")
    Y = te.compute(
        X.shape,
        lambda n, y, x, c: te.sum(padded[n, y + dy, x + dx, c] * W[dy, dx, c], axis=[dy, dx]),
        name="Y",
    )
    return [X, W, Y]


def schedule(args, target):
    Y = args[-1]
    padded = Y.op.input_tensors[0]
    channels = target.registers // 16 * target.vector_bytes // 4

    s = te.create_schedule(Y.op)
    s[padded].compute_inline()
    tile = s.cache_write(Y, "local")
    n, y, x, c = s[Y].op.axis
    _, co, xi, ci = s[Y].tile(x, c, PIXELS, channels)
    s[Y].parallel(s[Y].fuse(n, y))
    s[Y].unroll(xi)
    s[Y].vectorize(ci)

    s[tile].compute_at(s[Y], co)
    n, y, x, c = s[tile].op.axis
    dy, dx = s[tile].op.reduce_axis
    s[tile].reorder(dy, dx, x, c)
    for axis in (dy, dx, x):
        s[tile].unroll(axis)
    s[tile].vectorize(c)
    return s


def reference(x, w):
    padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
    _, height, width, _ = x.shape
    return sum(padded[:, y : y + height, x : x + width] * w[y, x] for y, x in np.ndindex(3, 3))


if __name__ == "__main__":
    args = define(1, 56, 56, 128)
    kernel = tx.build(schedule(args, tx.target()), args, name="depthwise")
    random = np.random.default_rng(0)
    x, w = random.random((1, 56, 56, 128), "float32"), random.random((3, 3, 128), "float32")
    np.testing.assert_allclose(kernel.apply(x, w), reference(x, w), rtol=1e-4, atol=1e-5)
    print("depthwise agrees with NumPy")
