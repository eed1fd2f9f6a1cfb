"""A linear layer with bias and ReLU for a batch of three, with its weights packed once."""

import numpy as np

import tensorexpr as tx
from tensorexpr import te

BATCH, INPUTS, OUTPUTS = 3, 250, 500

X = te.placeholder((BATCH, INPUTS), name="X")
W = te.placeholder((OUTPUTS, INPUTS), name="W")
bias = te.placeholder((OUTPUTS,), name="bias")
k = te.reduce_axis((0, INPUTS), name="k")
Y = te.compute((BATCH, OUTPUTS), lambda i, j: te.sum(X[i, k] * W[j, k], axis=k), name="Y")
out = te.compute(Y.shape, lambda i, j: te.max(Y[i, j] + bias[j], 0.0), name="out")

encoding = tx.encoding(Y)
print(encoding)
print(f"narrow M: {encoding.narrow_m}, round_dims_to: {encoding.round_dims_to}\n")
targets = ["sse", "avx2", "avx512", "neon"]
for target in targets:
    print(encoding.specialize(target))
print(f"\nOne buffer for W on any of them: {encoding.rhs.nbytes(targets)} bytes\n")

plan = tx.data_tile(out, prepacked=[W])
print(tx.lower(plan.schedule, plan.args))
kernel = tx.build(plan.schedule, plan.args)

random = np.random.default_rng(0)
x, w, b = (random.standard_normal(tuple(map(int, t.shape)), "float32") for t in (X, W, bias))
packed = plan.layout.rhs.pack(w)
np.testing.assert_allclose(kernel.apply(x, packed, b), np.maximum(x @ w.T + b, 0), atol=1e-3)
print("\nThe result matches NumPy.")
