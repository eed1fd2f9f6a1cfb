"""float32 matrix products against NumPy's BLAS. Our time includes packing."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from examples.kernels import matmul
from tensorexpr import te

from .hand_schedules import build, contender, workload
from .harness import Comparison, Contender, Group, Run, empty

CONSTANT = Group("matmul", "Matrix multiplication", mean_target=1.05)
SYMBOLIC = Group("symbolic", "Symbolic sizes")


def _blas_name() -> str:
    built_with = getattr(np.__config__, "CONFIG", {}).get("Build Dependencies", {})
    return "OpenBLAS" if "openblas" in built_with.get("blas", {}).get("name", "") else "NumPy"


def against_blas(size: int, run: Run) -> Comparison:
    n = run.size(size, quick=size // 16)
    (a, b), expected, ours = workload(matmul, (n, n, n))
    product = empty((n, n))
    blas = Contender(_blas_name(), lambda: np.matmul(a, b, out=product), product)
    return Comparison(ours, [blas], expected, target=0.95, flops=2 * n**3)


CONSTANT.cases |= {f"{n}³": partial(against_blas, n) for n in (256, 1000, 1023, 1024, 2048)}


@SYMBOLIC.case("matmul 1000³")
def against_constant_sizes(run: Run) -> Comparison:
    n = run.size(1000, quick=100)
    inputs, expected, constant = workload(matmul, (n, n, n))
    kernel = build(matmul, [te.var(name) for name in "mnk"])
    ours = contender("tensorexpr", kernel, inputs, expected)
    peer = replace(constant, name="ours, constant sizes")
    return Comparison(ours, [peer], expected, target=0.9, flops=2 * n**3)
