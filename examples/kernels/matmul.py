"""Matrix multiplication: a tile of C in registers, over a packed panel of B.

Each step along k loads a few vectors of B and broadcasts a few elements of A, and every pair of
them feeds one FMA. With AVX-512 that is 10 loads for 24 FMAs, so the FMA units set the pace.
"""

import math

import numpy as np

import tensorexpr as tx
from tensorexpr import te

DEPTH = 2048  # a panel of this many rows of B stays in the L2 cache while A passes by
BAND_BYTES = 8 << 20  # and what passes by of A must stay in the L3 cache until the next panel


def define(m, n, k):
    """C = A @ B. Each size is a number or a te.var."""
    A = te.placeholder((m, k), name="A")
    B = te.placeholder((k, n), name="B")
    r = te.reduce_axis((0, k), name="k")
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r] * B[r, j], axis=r), name="C")
    return [A, B, C]


def schedule(args, target):
    A, B, C = args
    # The tile takes three quarters of the registers: 6x64 with AVX-512, and 3x32 with AVX2. It is
    # wide, because A passes by once for each panel.
    vectors = 4
    rows = target.registers * 3 // 4 // vectors
    columns = vectors * target.vector_bytes // 4
    # A symbolic size has no value, and is taken as small.
    m, k = (getattr(size, "value", 0) for size in A.shape)
    bands = math.ceil(4 * m * min(k, DEPTH) / BAND_BYTES)

    s = te.create_schedule(C.op)
    # Computed inside a loop, this copy holds just what that loop reads, without gaps: a panel.
    panel = s.cache_read(B, "local", [C])
    s[panel].vectorize(s[panel].split(s[panel].op.axis[1], columns)[1])

    # If one panel spans all of k, a tile is summed from zero and stored once.
    tile = s.cache_write(C, "local") if k <= DEPTH else None
    io, jo, ii, ji = s[C].tile(*s[C].op.axis, rows, columns)
    if bands > 1:
        _, io = s[C].split(io, nparts=bands)
    if tile is not None:
        s[C].reorder(jo, io)
        s[panel].compute_at(s[C], jo)
        s[tile].compute_at(s[C], io)
        i, j = s[tile].op.axis
        s[tile].reorder(*s[tile].op.reduce_axis, i, j)
        s[tile].unroll(i)
        s[tile].vectorize(j)
    else:
        # Cut k into blocks. For each, a tile is loaded from C, added to and stored again.
        ko, ki = s[C].split(*s[C].op.reduce_axis, DEPTH)
        s[C].reorder(jo, ko, io, ki, ii, ji)
        s[panel].compute_at(s[C], ko)
    s[C].unroll(ii)
    s[C].vectorize(ji)
    s[C].parallel(jo)
    return s


def reference(a, b):
    return a @ b


if __name__ == "__main__":
    args = define(te.var("m"), te.var("n"), te.var("k"))
    kernel = tx.build(schedule(args, tx.target()), args, name="matmul")
    random = np.random.default_rng(0)
    a, b = random.random((500, 300), "float32"), random.random((300, 700), "float32")
    np.testing.assert_allclose(kernel.apply(a, b), reference(a, b), rtol=1e-4, atol=1e-4)
    print("matmul agrees with NumPy")
