"""A producer under a fused and split loop, written for TVM 0.5.

Chunks of 9 and 10 cross the ends of rows. Each still computes only its own elements of A1.

python -m tensorexpr.compat examples/tvm_scripts/fused_split.py
"""

import numpy as np
import tvm

rows, columns = tvm.convert(12), tvm.convert(6)
A = tvm.placeholder((rows, columns), name="A")
A1 = tvm.compute((rows, columns), lambda i, j: A[i, j] * 2, name="A1")
A2 = tvm.compute((rows, columns), lambda i, j: A1[i, j] + 3, name="A2")

ctx = tvm.context("llvm", 0)
a = tvm.nd.array(np.arange(72, dtype=A.dtype).reshape(12, 6), ctx=ctx)

for factor in (12, 9, 10):
    s = tvm.create_schedule(A2.op)
    chunk, _ = s[A2].split(s[A2].fuse(*A2.op.axis), factor)
    s[A1].compute_at(s[A2], chunk)
    print(tvm.lower(s, [A, A2], simple_mode=True))

    kernel = tvm.build(tvm.lower(s, [A, A2], simple_mode=False), target="llvm")
    result = tvm.nd.empty((12, 6), A2.dtype, ctx)
    kernel(a, result)
    np.testing.assert_array_equal(result.asnumpy(), a.asnumpy() * 2 + 3)
    print(f"chunks of {factor} are right\n")
