"""The cost of a call, on arrays too small for their arithmetic to count."""

from __future__ import annotations

import numpy as np

import tensorexpr as tx
from tensorexpr import te

from .harness import Comparison, Contender, Group, Run, empty, import_torch, random_array

GROUP = Group("overhead", "Call overhead", threaded=False)


def _addition() -> tx.Kernel:
    A, B = te.placeholder((8,), name="A"), te.placeholder((8,), name="B")
    C = te.compute((8,), lambda i: A[i] + B[i], name="C")
    return tx.build(te.create_schedule(C.op), [A, B, C])


@GROUP.case("three arrays of 8")
def tiny_addition(run: Run) -> Comparison:
    kernel, a, b, c = _addition(), random_array(8), random_array(8, seed=1), empty(8)
    ours = Contender("tensorexpr", lambda: kernel(a, b, c), c)
    numpy = Contender("np.add", lambda: np.add(a, b, out=c), c)
    return Comparison(ours, [numpy], a + b, target=0.1)


@GROUP.case("three torch tensors of 8")
def tiny_addition_of_tensors(run: Run) -> Comparison:
    torch, kernel = import_torch(run), _addition()
    a, b, c = (random_array(8, seed=seed).copy() for seed in range(3))
    x, y, z = map(torch.tensor, (a, b, c))
    ours = Contender("tensorexpr", lambda: kernel(x, y, z), z.numpy)
    arrays = Contender("the same on NumPy arrays", lambda: kernel(a, b, c), c)
    return Comparison(ours, [arrays], a + b, target=0.5)
