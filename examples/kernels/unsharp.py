"""An unsharp mask on a grey image: twice the image, less its 7x7 Gaussian blur.

The vertical pass comes first, for a few rows at once, so that they share their loads. It fills a
small aligned buffer, from which the horizontal pass gets its seven taps by shuffling two vectors.
"""

import math

import numpy as np

import tensorexpr as tx
from tensorexpr import te

RADIUS, SIGMA = 3, 1.5
_BELL = [math.exp(-(d**2) / (2 * SIGMA**2)) for d in range(RADIUS + 1)]
WEIGHTS = [height / (2 * sum(_BELL) - _BELL[0]) for height in _BELL]
ROWS = 4


def gaussian(tap):
    """The weighted sum of `tap(0)` to `tap(2 * RADIUS)`."""
    total = WEIGHTS[0] * tap(RADIUS)
    for d in range(1, RADIUS + 1):
        total = total + WEIGHTS[d] * (tap(RADIUS - d) + tap(RADIUS + d))
    return total


def define(height, width):
    """The image has a border of RADIUS pixels around the result."""
    image = te.placeholder((height + 2 * RADIUS, width + 2 * RADIUS), name="image")
    down = te.compute(
        (height, width + 2 * RADIUS), lambda y, x: gaussian(lambda d: image[y + d, x]), name="down"
    )
    sharp = te.compute(
        (height, width),
        lambda y, x: 2 * image[y + RADIUS, x + RADIUS] - gaussian(lambda d: down[y, x + d]),
        name="sharp",
    )
    return [image, sharp]


def schedule(args, target):
    image, sharp = args
    down = sharp.op.input_tensors[1]
    lanes = target.vector_bytes // 4
    columns = 768 if lanes >= 16 else 256  # so that a tile's vertical pass stays in the L1 cache

    s = te.create_schedule(sharp.op)
    yo, xo, _, xi = s[sharp].tile(*sharp.op.axis, ROWS, columns)
    s[sharp].parallel(yo)
    s[sharp].vectorize(s[sharp].split(xi, lanes)[1])
    s[sharp].prefetch(image, yo, 1)
    s[sharp].stream_stores()

    s[down].compute_at(s[sharp], xo)
    y, x = down.op.axis
    vector, lane = s[down].split(x, lanes)
    s[down].reorder(vector, y, lane)
    s[down].unroll(y)
    s[down].vectorize(lane)
    s[down].storage_align(y, lanes, 0)  # each row starts on a vector
    return s


def reference(image):
    height, width = (extent - 2 * RADIUS for extent in image.shape)
    down = gaussian(lambda d: image[d : d + height])
    blurred = gaussian(lambda d: down[:, d : d + width])
    return 2 * image[RADIUS:-RADIUS, RADIUS:-RADIUS] - blurred


if __name__ == "__main__":
    args = define(2160, 3840)
    kernel = tx.build(schedule(args, tx.target()), args, name="unsharp")
    random = np.random.default_rng(0)
    image = random.random((2166, 3846), "float32")
    np.testing.assert_allclose(kernel.apply(image), reference(image), rtol=1e-4, atol=1e-5)
    print("unsharp agrees with NumPy")
