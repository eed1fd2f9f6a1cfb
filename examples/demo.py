"""A tour: exact bounds under a fused and split loop, then a scheduled matrix multiplication."""

import statistics
import timeit

import numpy as np
from kernels import matmul

import tensorexpr as tx
from tensorexpr import te


def fused_and_split():
    A = te.placeholder((12, 6), name="A")
    A1 = te.compute((12, 6), lambda i, j: A[i, j] * 2, name="A1")
    A2 = te.compute((12, 6), lambda i, j: A1[i, j] + 3, name="A2")
    s = te.create_schedule(A2.op)
    outer, _ = s[A2].split(s[A2].fuse(*A2.op.axis), 10)
    s[A1].compute_at(s[A2], outer)

    print("A2's rows are fused and cut into chunks of 10, and A1 is computed for each chunk.\n")
    print(tx.lower(s, [A, A2]), end="\n\n")
    print(tx.analyze(s, [A, A2]), end="\n\n")
    a = np.random.default_rng(0).random((12, 6), "float32")
    np.testing.assert_allclose(tx.build(s, [A, A2]).apply(a), a * 2 + 3, rtol=1e-6)
    print("The kernel agrees with NumPy.\n")


def scheduled_matmul(n=1024):
    target = tx.target()
    args = matmul.define(n, n, n)
    kernel = tx.build(matmul.schedule(args, target), args, name="matmul")
    random = np.random.default_rng(0)
    a, b = random.random((n, n), "float32"), random.random((n, n), "float32")
    c = kernel.apply(a, b)
    seconds = statistics.median(timeit.repeat(lambda: kernel(a, b, c), number=1, repeat=15))
    np.testing.assert_allclose(c, a @ b, rtol=1e-4)
    rate = 2 * n**3 / seconds / 1e9
    print(f"A {n}x{n}x{n} matmul for {target} agrees with NumPy, at {rate:.0f} GFLOP/s.")
    print("Its schedule is in examples/kernels/matmul.py.")


if __name__ == "__main__":
    fused_and_split()
    scheduled_matmul()
