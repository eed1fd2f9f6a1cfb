"""A matrix product made faster in seven steps, written for TVM 0.19.

python -m tensorexpr.compat examples/tvm_scripts/gemm_steps.py [size]
"""

import sys

import numpy as np
import tvm
import tvm.testing
from tvm import te

SIZE = int(sys.argv[1]) if len(sys.argv) > 1 else 1024
ROWS, COLUMNS = 4, 32
if SIZE % COLUMNS:
    sys.exit(f"the size must be a multiple of {COLUMNS}")

target = tvm.target.Target("llvm", host="llvm")
device = tvm.device(target.kind.name, 0)
random = np.random.default_rng(0)
a, b = (tvm.nd.array(random.random((SIZE, SIZE), "float32"), device) for _ in range(2))
expected = a.numpy() @ b.numpy()

A = te.placeholder((SIZE, SIZE), name="A")
B = te.placeholder((SIZE, SIZE), name="B")
k = te.reduce_axis((0, SIZE), name="k")


def measure(step, s, C):
    kernel = tvm.build(s, [A, B, C], target=target, name="gemm")
    c = tvm.nd.empty(C.shape, C.dtype, device)
    seconds = kernel.time_evaluator(kernel.entry_name, device, number=2)(a, b, c).mean
    tvm.testing.assert_allclose(c.numpy(), expected, rtol=1e-5)
    print(f"{step:<28}{seconds * 1e3:10.3f} ms{2 * SIZE**3 / seconds / 1e9:9.1f} GFLOP/s")


C = te.compute((SIZE, SIZE), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
s = te.create_schedule(C.op)
measure("1 as declared", s, C)

io, jo, ii, ji = s[C].tile(*C.op.axis, ROWS, COLUMNS)
measure("2 in tiles", s, C)

s[C].reorder(k, ii, ji)
measure("3 rows of B innermost", s, C)

s[C].vectorize(ji)
measure("4 in vectors", s, C)

panels = te.compute(
    (SIZE // COLUMNS, SIZE, COLUMNS), lambda p, r, c: B[r, p * COLUMNS + c], "panels"
)
C = te.compute(
    (SIZE, SIZE),
    lambda i, j: te.sum(A[i, k] * panels[j // COLUMNS, k, tvm.tir.indexmod(j, COLUMNS)], axis=k),
    name="C",
)


def tiled_over_panels(s):
    io, jo, ii, ji = s[C].tile(*C.op.axis, ROWS, COLUMNS)
    s[C].reorder(jo, io)
    s[C].vectorize(ji)
    s[panels].compute_at(s[C], jo)
    s[panels].vectorize(panels.op.axis[2])
    return io, jo, ii, ji


s = te.create_schedule(C.op)
_, _, ii, ji = tiled_over_panels(s)
s[C].reorder(k, ii, ji)
measure("5 B packed in panels", s, C)

s = te.create_schedule(C.op)
tile = s.cache_write(C, "local")
io, jo, _, _ = tiled_over_panels(s)
s[tile].compute_at(s[C], io)
row, lane = s[tile].op.axis
s[tile].reorder(k, row, lane)
s[tile].unroll(row)
s[tile].vectorize(lane)
measure("6 a tile in registers", s, C)

s[C].parallel(jo)
measure("7 on all cores", s, C)

print(tvm.lower(s, [A, B, C], simple_mode=True))
