"""The Harris corner response of a grey image, over a sliding window of gradients.

The gradients are the only stage that is stored. Each step down a tile adds a few rows to a
circular buffer in the L1 cache; products and sums are inlined, and the unrolled rows share them.
"""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

SENSITIVITY = 0.04
TILE_ROWS, TILE_VECTORS = 120, 32
STEP_ROWS = 4  # unrolled, so that they share their products


def sobel(at):
    """The gradients along x and y, from the pixels `at(0, 0)` to `at(2, 2)`."""
    across = [at(d, 2) - at(d, 0) for d in range(3)]
    smooth = [at(d, 0) + 2 * at(d, 1) + at(d, 2) for d in (0, 2)]
    return (across[0] + 2 * across[1] + across[2]) * (1 / 12), (smooth[1] - smooth[0]) * (1 / 12)


def response(gx, gy):
    """The strength of a corner, from the gradients at (0, 0) to (2, 2)."""

    def window_sum(a, b):
        rows = [a(d, 0) * b(d, 0) + a(d, 1) * b(d, 1) + a(d, 2) * b(d, 2) for d in range(3)]
        return rows[0] + rows[1] + rows[2]

    xx, yy, xy = window_sum(gx, gx), window_sum(gy, gy), window_sum(gx, gy)
    return xx * yy - xy * xy - SENSITIVITY * (xx + yy) * (xx + yy)


def define(height, width):
    """The image has a border of two pixels around the result."""
    image = te.placeholder((height + 4, width + 4), name="image")

    def around(tensor, y, x):
        return lambda dy, dx: tensor[y + dy, x + dx]

    # One stage with two results, so that both come from the same loads.
    gx, gy = te.compute(
        (height + 2, width + 2), lambda y, x: sobel(around(image, y, x)), name="gradient"
    )
    corners = te.compute(
        (height, width), lambda y, x: response(around(gx, y, x), around(gy, y, x)), name="corners"
    )
    return [image, corners]


def schedule(args, target):
    image, corners = args
    gradient = corners.op.input_tensors[0]
    lanes = target.vector_bytes // 4

    s = te.create_schedule(corners.op)
    yo, xo, yi, xi = s[corners].tile(*corners.op.axis, TILE_ROWS, TILE_VECTORS * lanes)
    step, _, row, lane = s[corners].tile(yi, xi, STEP_ROWS, lanes)
    s[corners].parallel(yo)
    s[corners].unroll(row)
    s[corners].vectorize(lane)
    s[corners].prefetch(image, step, 1)
    s[corners].stream_stores()

    # Stored for a tile but computed for a step: only the rows that are new are computed.
    s[gradient].store_at(s[corners], xo)
    s[gradient].compute_at(s[corners], step)
    y, x = gradient.op.axis
    _, _, row, lane = s[gradient].tile(y, x, STEP_ROWS + 2, lanes)
    s[gradient].unroll(row)
    s[gradient].vectorize(lane)
    s[gradient].storage_align(y, lanes, 0)  # aligned rows give the taps at x + 1 by shuffles
    return s


def reference(image):
    def around(array):
        height, width = array.shape
        return lambda dy, dx: array[dy : dy + height - 2, dx : dx + width - 2]

    return response(*map(around, sobel(around(image))))


if __name__ == "__main__":
    args = define(2160, 3840)
    kernel = tx.build(schedule(args, tx.target()), args, name="harris")
    random = np.random.default_rng(0)
    image = random.random((2164, 3844), "float32")
    np.testing.assert_allclose(kernel.apply(image), reference(image), rtol=1e-4, atol=1e-6)
    print("harris agrees with NumPy")
