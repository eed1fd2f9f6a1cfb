"""A producer under a fused and split loop, against TVM with the same schedule in TensorIR.

TVM has a process of its own, because its thread pool stalls OpenMP's.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import tensorexpr as tx
from examples.kernels import polynomial

from .hand_schedules import workload
from .harness import Array, Comparison, Contender, Group, Isolated, Run, aligned, empty

RUNNING = Group("fused", "Exact bounds under a fused and split loop")
COMPILING = Group("compile", "Time to compile, with a cold cache", threaded=False)


def _fused_split_example(te: Any) -> list[Any]:
    """`te` is ours or TVM's."""
    A = te.placeholder((12, 6), name="A")
    A1 = te.compute((12, 6), lambda i, j: A[i, j] * 2, name="A1")
    return [A, te.compute((12, 6), lambda i, j: A1[i, j] + 3, name="A2")]


def _tvm_compile(args: list[Any], chunk: int, tuned: bool) -> Callable[..., None]:
    """Attaches the producer at the consumer's chunk. `tuned` adds vectors and threads."""
    import tvm

    s = tvm.s_tir.Schedule(tvm.te.create_prim_func(args))
    consumer = s.get_sblock(args[-1].name)
    (producer,) = s.get_producers(consumer)
    outer, inner = s.split(s.fuse(*s.get_loops(consumer)), [None, chunk])
    s.compute_at(producer, outer)
    if tuned:
        lanes = tx.target().vector_bytes // 4
        s.parallel(outer)
        s.vectorize(s.split(inner, [None, lanes])[1])
        s.vectorize(s.split(s.get_loops(producer)[-1], [None, polynomial.CHAINS * lanes])[1])
    target = {"kind": "llvm", "mcpu": tvm.target.codegen.llvm_get_system_cpu()}
    return tvm.compile(s.mod, target=tvm.target.Target(target)).jit()["main"]


def _tvm_polynomial(x: Array) -> Contender:
    import tvm

    X = tvm.te.placeholder(x.shape, name="X")
    P = tvm.te.compute(x.shape, lambda i, j: polynomial.horner(X[i, j]), name="P")
    Y = tvm.te.compute(x.shape, lambda i, j: P[i, j] + 3, name="Y")
    kernel = _tvm_compile([X, Y], polynomial.CHUNK, tuned=True)
    output = empty(x.shape)
    source, result = map(tvm.runtime.from_dlpack, (aligned(x), output))
    return Contender("TVM", lambda: kernel(source, result), output)


@RUNNING.case("polynomial 1080x1920 by 1000")
def fused_polynomial(run: Run) -> Comparison:
    work = workload(polynomial, (run.size(1080, quick=10), 1920))
    peer = Isolated("TVM", partial(_tvm_polynomial, *work.inputs))
    flops = (2 * len(polynomial.COEFFICIENTS) - 1) * work.expected.size
    return Comparison(work.ours, [peer], work.expected, target=2.5, flops=flops, bytes=work.bytes)


def _tvm_compiling() -> Contender:
    import tvm

    def compile_example() -> None:
        _tvm_compile(_fused_split_example(tvm.te), 10, tuned=False)

    return Contender("TVM", compile_example)


def _compile_afresh() -> None:
    A, A2 = _fused_split_example(tx.te)
    (A1,) = A2.op.input_tensors
    s = tx.te.create_schedule(A2.op)
    outer, _ = s[A2].split(s[A2].fuse(*A2.op.axis), 10)
    s[A1].compute_at(s[A2], outer)
    with tempfile.TemporaryDirectory() as cache:
        with mock.patch.dict(os.environ, TENSOREXPR_CACHE_DIR=cache):
            tx.build(s, [A, A2])


@COMPILING.case("12x6 fused and split by 10")
def compile_time(run: Run) -> Comparison:
    ours = Contender("tensorexpr", _compile_afresh)
    return Comparison(ours, [Isolated("TVM", _tvm_compiling)], expected=None, target=1 / 3)
