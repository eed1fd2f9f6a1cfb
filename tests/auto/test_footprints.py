"""The boxes that the cost model estimates, beside those that bound inference finds."""

import math

import pytest

import tensorexpr as tx
from benchmarks.programs import pipelines
from tensorexpr import te
from tensorexpr.auto import scheduler

N = 1536


def two_reads(first, second):
    def define(A):
        B = te.compute(A.shape, lambda i, j: te.exp(te.sin(A[i, j])) / te.cos(A[i, j]), "B")
        return te.compute(A.shape, lambda i, j: B[first(i, j)] + B[second(i, j)] + B[i, j], "C")

    return define


def up(i, j):
    return te.max(i - 1, 0), j


CASES = {
    "stencil": ((N, N), "float32", two_reads(up, lambda i, j: (te.min(i + 2, N - 1), j))),
    "transpose": ((N, N), "float32", two_reads(up, lambda i, j: (j, i))),
    "mirror": ((N, N), "float32", two_reads(up, lambda i, j: (N - 1 - i, j))),
    "halved": ((N, N), "float32", two_reads(up, lambda i, j: (i // 2, j))),
    "one row": ((N, N), "float32", two_reads(up, lambda i, j: (N // 4, j))),
    "sheared": ((N, N), "float32", two_reads(up, lambda i, j: (te.min(i + j // 8, N - 1), j))),
    "camera": ((N, N), "uint16", pipelines.camera),
    "bilateral grid": ((N, N), "float32", pipelines.bilateral_grid),
    "IIR blur": ((3, N, N), "float32", pipelines.iir_blur),
}


@pytest.mark.parametrize("name", CASES)
def test_a_fused_stage_needs_about_what_was_estimated(name, monkeypatch):
    estimates, set_box = {}, scheduler._Scheduler._set_box

    def record(self, node, box):
        estimates[node.stage] = box
        set_box(self, node, box)

    monkeypatch.setattr(scheduler._Scheduler, "_set_box", record)
    shape, dtype, define = CASES[name]
    out = define(A := te.placeholder(shape, dtype, "A"))
    s = tx.auto_schedule(out, "avx2")
    report = tx.analyze(s, [A, out])
    fused = [stage for stage in s.stages if stage in estimates and stage.attach_stage]
    assert fused or name not in ("stencil", "camera", "bilateral grid", "IIR blur")
    for stage in fused:
        exact = report[stage.origin_op.output(0)]
        assert math.prod(exact.box) <= 2 * math.prod(estimates[stage]), (exact, estimates[stage])
