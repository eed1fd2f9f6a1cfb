"""The cost of a call, on arrays too small for their arithmetic to count."""

from __future__ import annotations

import numpy as np

import tensorexpr as tx
from tensorexpr import te

from .harness import Comparison, Contender, Group, Run, empty, random_array

GROUP = Group("overhead", "Call overhead", threaded=False)


@GROUP.case("three arrays of 8")
def tiny_addition(run: Run) -> Comparison:
    A, B = te.placeholder((8,), name="A"), te.placeholder((8,), name="B")
    C = te.compute((8,), lambda i: A[i] + B[i], name="C")
    kernel = tx.build(te.create_schedule(C.op), [A, B, C])
    a, b, c = random_array(8), random_array(8, seed=1), empty(8)
    ours = Contender("tensorexpr", lambda: kernel(a, b, c), c)
    numpy = Contender("np.add", lambda: np.add(a, b, out=c), c)
    return Comparison(ours, [numpy], a + b, target=0.1)
