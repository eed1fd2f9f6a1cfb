"""A 3x3 box blur in two passes, whose first pass never leaves the registers.

A few rows are computed together, one vector wide. Four rows of output need six of the first pass:
that repeats some additions, but they are cheaper than a trip through a buffer.
"""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

ROWS = 4
THIRD = 1 / 3


def define(height, width):
    """The image has a border of one pixel around the result."""
    image = te.placeholder((height + 2, width + 2), name="image")
    across = te.compute(
        (height + 2, width),
        lambda y, x: (image[y, x] + image[y, x + 1] + image[y, x + 2]) * THIRD,
        name="across",
    )
    blurred = te.compute(
        (height, width),
        lambda y, x: (across[y, x] + across[y + 1, x] + across[y + 2, x]) * THIRD,
        name="blurred",
    )
    return [image, blurred]


def schedule(args, target):
    image, blurred = args
    (across,) = blurred.op.input_tensors

    s = te.create_schedule(blurred.op)
    yo, xo, yi, xi = s[blurred].tile(*blurred.op.axis, ROWS, target.vector_bytes // 4)
    s[blurred].parallel(yo)
    s[blurred].unroll(yi)
    s[blurred].vectorize(xi)
    s[blurred].prefetch(image, yo, 1)  # the next rows arrive while these are computed
    s[blurred].stream_stores()  # or each line of the result would first be read from memory

    # A small buffer whose indices are all constant after unrolling becomes registers.
    s[across].compute_at(s[blurred], xo)
    s[across].unroll(across.op.axis[0])
    s[across].vectorize(across.op.axis[1])
    return s


def reference(image):
    across = (image[:, :-2] + image[:, 1:-1] + image[:, 2:]) * THIRD
    return (across[:-2] + across[1:-1] + across[2:]) * THIRD


if __name__ == "__main__":
    args = define(2160, 3840)
    kernel = tx.build(schedule(args, tx.target()), args, name="blur")
    random = np.random.default_rng(0)
    image = random.random((2162, 3842), "float32")
    np.testing.assert_allclose(kernel.apply(image), reference(image), rtol=1e-4, atol=1e-6)
    print("blur agrees with NumPy")
