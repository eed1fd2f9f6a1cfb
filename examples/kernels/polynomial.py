"""A costly producer under a fused and split loop, where exact bounds pay.

A chunk of 1000 elements often straddles two rows. The box around it is then both rows, 3840
elements of a 1920-wide image. tensorexpr computes the 1000 that are read, in whole vectors.
"""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

CHUNK = 1000
COEFFICIENTS = [1 / (power + 1) for power in range(17)]
CHAINS = 4  # each FMA of Horner's rule waits for the last, so run several vectors side by side


def horner(x):
    value = COEFFICIENTS[-1]
    for coefficient in reversed(COEFFICIENTS[:-1]):
        value = value * x + coefficient
    return value


def define(height, width):
    X = te.placeholder((height, width), name="X")
    P = te.compute(X.shape, lambda y, x: horner(X[y, x]), name="P")
    Y = te.compute(X.shape, lambda y, x: P[y, x] + 3, name="Y")
    return [X, Y]


def schedule(args, target):
    Y = args[-1]
    (P,) = Y.op.input_tensors
    lanes = target.vector_bytes // 4

    s = te.create_schedule(Y.op)
    chunk, element = s[Y].split(s[Y].fuse(*Y.op.axis), CHUNK)
    s[Y].parallel(chunk)
    s[Y].vectorize(s[Y].split(element, lanes)[1])

    # P fuses the same axes, so its fused loop runs over just the chunk.
    s[P].compute_at(s[Y], chunk)
    s[P].vectorize(s[P].split(s[P].fuse(*P.op.axis), CHAINS * lanes)[1])
    return s


def reference(x):
    return horner(x) + 3


if __name__ == "__main__":
    args = define(1080, 1920)
    kernel = tx.build(schedule(args, tx.target()), args, name="polynomial")
    random = np.random.default_rng(0)
    x = random.random((1080, 1920), "float32")
    np.testing.assert_allclose(kernel.apply(x), reference(x), rtol=1e-4, atol=1e-5)
    print("polynomial agrees with NumPy")
