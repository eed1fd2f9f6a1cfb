"""Builds small kernels straight from the loop IR, for the tests of the C emitter."""

import shutil
import subprocess

import numpy as np
import pytest

from tensorexpr.codegen.c import Emitter
from tensorexpr.codegen.compilation import Compilation
from tensorexpr.codegen.target import TARGETS, host_lacks, resolve_target
from tensorexpr.codegen.toolchain.options import Options, resolve_libraries
from tensorexpr.ir.expr import Var, index
from tensorexpr.ir.memory import Buffer, Load
from tensorexpr.ir.stmt import Block, For, Function, Scalar, Store
from tensorexpr.ir.vector import VectorLoad

RUNNABLE = [
    name for name in ("avx512", "avx2", "sse", "neon", "portable") if not host_lacks(TARGETS[name])
]


def array(name, dtype, size):
    return Buffer(name, dtype, (index(size) if isinstance(size, int) else size,))


def read(buffer, at, lanes=1, mask=None):
    at = index(at) if isinstance(at, int) else at
    return Load(buffer, (at,)) if lanes == 1 else VectorLoad(buffer, at, lanes, mask)


def write(buffer, at, value, mask=None, streaming=False):
    return Store(buffer, (index(at) if isinstance(at, int) else at,), value, mask, streaming)


def loop(var, stop, *body, kind="serial"):
    return For(var, index(0), index(stop) if isinstance(stop, int) else stop, Block(body), kind)


def function(inputs, outputs, *body, name="kernel", sizes=(), **rest):
    params = [
        Scalar(p, p.dtype.replace("index", "int64")) if isinstance(p, Var) else p for p in inputs
    ]
    return Function(
        name, (*params, *outputs), tuple(sizes), frozenset(outputs), Block(body), **rest
    )


def build(kernel, target="native", libraries=(), **settings):
    options = Options(resolve_target(target), libraries=resolve_libraries(libraries), **settings)
    with Compilation(kernel, options) as compilation:
        return compilation.finish(kernel)


def compile_strictly(compiler, texts, folder, *options):
    """Compiles C texts together, and fails on any warning."""
    if shutil.which(compiler) is None:
        pytest.skip(f"{compiler} is not installed")
    paths = [folder / f"unit{number}.c" for number in range(len(texts))]
    for path, text in zip(paths, texts, strict=True):
        path.write_text(text)
    command = [compiler, "-std=c11", "-Wall", "-Wextra", "-Werror", *paths, *options]
    result = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[:3000]


class Table:
    """Many elementwise expressions in one kernel, each with the values that it should give."""

    def __init__(self, size):
        self.size, self.position = size, Var("i")
        self.inputs, self.rows = {}, []

    def column(self, values):
        """A function from a number of lanes to the next values."""
        buffer = array(f"in{len(self.inputs)}", values.dtype.name, self.size)
        self.inputs[buffer] = values
        return lambda lanes: read(buffer, self.position * lanes, lanes)

    def expect(self, label, expr, values, ulps=0):
        self.rows.append((f"{label} on {expr.lanes} lanes", expr, np.asarray(values), ulps))

    def function(self):
        dtypes = dict.fromkeys(expr.dtype for _, expr, _, _ in self.rows)
        outputs = {d: array(f"out_{d}", d, len(self.rows) * self.size) for d in dtypes}
        stores = {}
        for row, (_, expr, _, _) in enumerate(self.rows):
            at = self.position * expr.lanes + row * self.size
            stores.setdefault(expr.lanes, []).append(write(outputs[expr.dtype], at, expr))
        loops = [loop(self.position, self.size // lanes, *body) for lanes, body in stores.items()]
        return function(list(self.inputs), list(outputs.values()), *loops)

    def check(self, target, **options):
        kernel = self.function()
        outputs = [np.zeros(b.size.value, b.dtype) for b in kernel.params if b in kernel.outputs]
        build(kernel, target, strict_fp=True, **options)(*self.inputs.values(), *outputs)
        self.compare(outputs)

    def compare(self, outputs):
        results = {output.dtype.name: output.reshape(-1, self.size) for output in outputs}
        wrong = []
        for row, (label, expr, want, ulps) in enumerate(self.rows):
            got = results[expr.dtype][row]
            with np.errstate(all="ignore"):
                same = (got == want) | ((got != got) & (want != want))
                if ulps:
                    same |= abs(got - want) <= ulps * np.spacing(abs(want))
            if not same.all():
                wrong.append(f"{label}: {got[~same][:3]}, not {want[~same][:3]}")
        assert not wrong, "\n".join(wrong)


def emit(function, target):
    return Emitter(function, target).kernel(function)
