"""Translates a tensor expression to Halide, so that its autoschedulers get the same program.

Halide is given what tensorexpr has: constant sizes and strides, aligned arrays, and no checks.
"""

from __future__ import annotations

import hashlib
import operator
from collections.abc import Sequence
from importlib import metadata
from multiprocessing import get_context
from pathlib import Path
from typing import Any

from tensorexpr.ir.expr import Binary, Call, Cast, Const, Expr, Read
from tensorexpr.ir.node import postorder
from tensorexpr.schedule.schedule import upstream
from tensorexpr.tensor.compute import ComputeOp
from tensorexpr.tensor.tensor import Tensor

from ..harness import ALIGNMENT, Array, Contender, Unavailable, cache_folder, empty

_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}


class Translation:
    """Of a float32 program of constant sizes. Halide lists the innermost dimension first."""

    def __init__(self, args: Sequence[Tensor]) -> None:
        import halide

        self.hl = halide
        self.inputs = [
            halide.ImageParam(halide.Float(32), tensor.ndim, f"input{at}")
            for at, tensor in enumerate(args[:-1])
        ]
        self._funcs: dict[Any, Any] = dict(zip(args, self.inputs, strict=False))
        for op in upstream([args[-1].op]):
            if isinstance(op, ComputeOp):
                self._funcs[op.output(0)] = self._func(op)
        self.output = self._funcs[args[-1]]
        for buffer, tensor in zip([*self.inputs, self.output.output_buffer()], args, strict=True):
            extents, stride = [int(extent) for extent in reversed(tensor.shape)], 1
            for dimension, extent in enumerate(extents):
                buffer.dim(dimension).set_bounds(0, extent).set_stride(stride)
                stride *= extent
            buffer.set_estimates([(0, extent) for extent in extents])
            buffer.set_host_alignment(ALIGNMENT)

    def _func(self, op: ComputeOp) -> Any:
        hl = self.hl
        func = hl.Func(f"stage{len(self._funcs)}")
        point = tuple(hl.Var(f"v{at}") for at in range(len(op.axis)))
        names = {axis.var: var for axis, var in zip(reversed(op.axis), point, strict=True)}
        reduction = op.reduction
        if reduction is None:
            func[point] = self._value(op.body[0], names)
            return func
        axes = op.reduce_axis[::-1]
        domain = hl.RDom([(int(axis.dom.min), int(axis.dom.extent)) for axis in axes])
        names |= {axis.var: domain[at] for at, axis in enumerate(axes)}
        func[point] = self._value(reduction.identity[0], names)
        names[reduction.terms[0]] = self._value(reduction.source[0], names)
        names[reduction.accumulators[0]] = func[point]
        func[point] = self._value(reduction.combined[0], names)
        return func

    def _value(self, root: Expr, names: dict[Expr, Any]) -> Any:
        hl, done = self.hl, dict(names)
        for node in postorder([root], done):
            operands = [done[operand] for operand in node.operands]
            match node:
                case Const(value, dtype):
                    done[node] = hl.f32(value) if dtype == "float32" else hl.i32(value)
                case Cast("float32"):
                    done[node] = hl.f32(*operands)
                case Read(tensor):
                    done[node] = self._funcs[tensor][tuple(reversed(operands))]
                case Binary(op) if op in _OPERATORS:
                    done[node] = _OPERATORS[op](*operands)
                case Binary(name) | Call(_, name):
                    done[node] = getattr(hl, name)(*operands)
                case _:
                    raise Unavailable(f"{node} has no translation to Halide")
        return done[root]


_SEARCH_SECONDS = 90


def contender(
    scheduler: str, args: Sequence[Tensor], inputs: Sequence[Array], threads: int
) -> Contender:
    from tensorexpr.tuner.fingerprint import fingerprints  # the release imports this module too

    program = Translation(args)
    hl, output = program.hl, empty([int(extent) for extent in args[-1].shape])
    key = Path(__file__).read_text(), next(fingerprints([args[-1].op], {}))
    arrays = [hl.Buffer(array) for array in (*inputs, output)]
    kernel = scheduled(hl, program.output, program.inputs, arrays, scheduler, threads, key)
    return Contender(f"Halide, {scheduler}", lambda: kernel(*arrays), output)


def scheduled(
    hl: Any, output: Any, inputs: Any, arrays: Any, scheduler: str, threads: int, key: object
) -> Any:
    """What an autoscheduler makes of a pipeline. The search is slow, so it is kept under `key`."""
    target = hl.get_host_target()
    identity = repr((key, threads, str(target), metadata.version("halide")))
    kept = (
        cache_folder() / f"{scheduler}-{hashlib.sha256(identity.encode()).hexdigest()[:16]}.hlpipe"
    )
    if not kept.exists():
        search = get_context("fork").Process(
            target=_search, args=(hl, output, scheduler, threads, kept)
        )
        search.start()
        search.join(_SEARCH_SECONDS)
        search.kill()
        kept.touch()
    if not kept.stat().st_size:
        raise Unavailable(f"it found no schedule in {_SEARCH_SECONDS} s")
    try:
        pipeline = hl.deserialize_pipeline(str(kept), {i.name(): i.parameter() for i in inputs})
        # A first run with the checks on, because an autoscheduler's result can fail them.
        pipeline.compile_to_callable(inputs, target)(*arrays)
        return pipeline.compile_to_callable(inputs, target.with_feature(hl.TargetFeature.NoAsserts))
    except hl.HalideError as error:
        raise Unavailable(" ".join(str(error).split())) from None


def _search(hl: Any, output: Any, scheduler: str, threads: int, kept: Path) -> None:
    (plugin,) = Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{scheduler.lower()}.*")
    hl.load_plugin(str(plugin))
    pipeline = hl.Pipeline(output)
    options = hl.AutoschedulerParams(scheduler, {"parallelism": str(threads)})
    pipeline.apply_autoscheduler(hl.get_host_target(), options)
    hl.serialize_pipeline(pipeline, str(partial := kept.with_suffix(".partial")))
    partial.replace(kept)
