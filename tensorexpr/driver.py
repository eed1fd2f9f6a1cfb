"""From a schedule to a printed loop nest, or to a kernel."""

from __future__ import annotations

import gc
import pickle
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from .bounds.inference import Bounds
from .codegen.compilation import Compilation
from .codegen.memory import Array, aligned_empty
from .codegen.runtime.kernel import Kernel
from .codegen.signature import title_of
from .codegen.target import Target, resolve_target
from .codegen.toolchain import cache
from .codegen.toolchain.options import Libraries, Options, resolve_libraries
from .codegen.weights import offsets
from .ir.arrays import numpy_type
from .ir.displayable import Displayable
from .ir.errors import ArgumentError, ArgumentTypeError, Error, OutOfRangeError
from .ir.limits import room_for_deep_nests
from .ir.stmt import Function
from .lowering.key import program_key
from .lowering.nest import NestBuilder
from .lowering.program import Program
from .passes.memory.plan_storage import hoist_allocations
from .profiling.kernel import Meters, ProfiledKernel
from .profiling.program import ProfiledProgram
from .profiling.traffic import Traffic
from .progress import Progress
from .schedule.frozen.schedule import FrozenSchedule, listed_arguments
from .schedule.schedule import Schedule, rounding_as_declared
from .schedule.weights import Weights, size_of
from .tensor.constant import ConstantOp
from .tensor.extents import constant_shape


@contextmanager
def collector_paused() -> Iterator[None]:
    """Lowering makes millions of nodes and few cycles, and collections took a third of its time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Lowered(Displayable):
    """A schedule's loop nest. Print it, or pass it to `build`."""

    def __init__(self, parted: Weights, program: Program, checked: bool) -> None:
        self.parted, self.program, self.checked = parted, program, checked
        self.key = program_key(parted.schedule, parted.args, checked)

    @property
    @room_for_deep_nests()
    def function(self) -> Function:
        """The nest as the schedule describes it, with each buffer where it is allocated."""
        nest = self.program.nest
        return self.program.size_names.defined_in(replace(nest, body=hoist_allocations(nest.body)))

    @room_for_deep_nests()
    def to_build(self, strict_fp: bool) -> Program:
        """The program, with its long sums in blocks unless `strict_fp` forbids that."""
        if strict_fp:
            return self.program
        return Program(NestBuilder(self.program.bounds), self.program.function.name)

    @collector_paused()
    def trace(
        self, target: str | Target = "native", *, scalarize: bool = True, strict_fp: bool = False
    ) -> dict[str, Function]:
        """The function after each pass, by the pass's name, in order."""
        program = self.to_build(strict_fp)
        width = resolve_target(target).vector_bytes
        steps = program.optimized(width, scalarize, strict_fp, traced=True).steps
        return {"nest": program.function, **steps}

    @room_for_deep_nests()
    def __str__(self) -> str:
        return str(self.function)

    __repr__ = __str__


def _check(schedule: Schedule, args: Sequence[Any] | None) -> Sequence[Any]:
    if not isinstance(schedule, Schedule):
        raise ArgumentTypeError(
            f"{schedule!r} is not a schedule. Make one with te.create_schedule(output.op)."
        )
    if args is None:
        raise ArgumentError("args is missing. List the input and output tensors, as in [A, B, C].")
    return listed_arguments(args)


@collector_paused()
@room_for_deep_nests()
def make_program(schedule: Schedule, args: Sequence[Any] | None, name: str) -> Program:
    """That of a call, which is without the stages that run at build time."""
    return _program(Weights(schedule, _check(schedule, args)), name, checked=True, strict_fp=False)


def _program(parted: Weights, name: str, checked: bool, strict_fp: bool) -> Program:
    frozen = FrozenSchedule(parted.schedule, parted.args)
    return Program(NestBuilder(Bounds(frozen, checked), strict_fp), str(name))


@collector_paused()
@room_for_deep_nests()
def lower_quietly(
    schedule: Schedule, args: Sequence[Any] | None, name: str, checked: bool = True
) -> Lowered:
    parted = Weights(schedule, _check(schedule, args))
    return Lowered(parted, _program(parted, name, checked, strict_fp=True), checked)


def warn_unbuildable(diagnostics: Iterable[Error]) -> None:
    """The warnings point at the caller's caller."""
    for diagnostic in diagnostics:
        warnings.warn(f"this schedule cannot be built: {diagnostic}", stacklevel=3)


def lower(
    schedule: Schedule,
    args: Sequence[Any] | None = None,
    name: str = "main",
    *,
    simple_mode: bool = False,
    checked: bool = True,
) -> Lowered:
    """The loop nest of `schedule`, with a warning for each reason that `build` would refuse it.

    `simple_mode` is TVM's, and changes nothing.
    """
    lowered = lower_quietly(schedule, args, name, checked)
    warn_unbuildable(lowered.program.diagnostics)
    return lowered


@collector_paused()
@room_for_deep_nests()
def build(
    schedule: Schedule | Lowered,
    args: Sequence[Any] | None = None,
    target: str | Target = "native",
    name: str | None = None,
    *,
    scalarize: bool = True,
    strict_fp: bool = False,
    checked: bool = True,
    libraries: Libraries = (),
    sanitize: bool = False,
    profile: bool | Literal["roots"] = False,
) -> Kernel:
    """Compiles `schedule` into a kernel that takes an array or a number for each of `args`.

    `scalarize` keeps small buffers in registers. `strict_fp` forbids FMA and reassociation.
    `checked` tests the indices that cannot be proven in range. `libraries` are linked in.
    `sanitize` builds with AddressSanitizer and UBSan. With `profile`, each call leaves the time
    and the work of every stage in the kernel's `profile`; with "roots", an attached stage's
    time counts as its host's, so that no clock is read in an inner loop.
    """
    if profile not in (False, True, "roots"):
        raise ArgumentError(f'profile is {profile!r}. Use True, False or "roots".')
    options = Options(
        resolve_target(target), bool(strict_fp), resolve_libraries(libraries), bool(sanitize)
    )
    lowered: Lowered | None = None
    if isinstance(schedule, Lowered):
        name = schedule.program.function.name if name is None else str(name)
        lowered, parted, checked = schedule, schedule.parted, schedule.checked
    else:
        name = "kernel" if name is None else str(name)
        parted = Weights(schedule, _check(schedule, args))
    if strict_fp and (strict := rounding_as_declared(parted.whole)) is not parted.whole:
        parted, lowered = Weights(strict, parted.given), None
    with Progress(f"building {title_of(name)}") as progress:
        job = _Job(name, options, checked, scalarize, profile, progress)
        try:
            weights = job.weights(parted)
        except OutOfRangeError:  # perhaps in an element that no call reads, and so none computes
            parted, lowered = Weights(parted.whole, parted.given, precomputes=False), None
            weights = job.weights(parted)
        return job.kernel(parted, weights, lowered)


@dataclass(frozen=True)
class _Job:
    name: str
    options: Options
    checked: bool
    scalarize: bool
    profile: bool | Literal["roots"]
    progress: Progress
    subject: str = ""
    """What the progress line says first."""

    def weights(self, parted: Weights) -> Array | None:
        """The block that the kernel carries, computed by kernels for this machine."""
        if not parted.tensors:
            return None
        starts = offsets(map(size_of, parted.tensors))
        block = aligned_empty((starts[-1],), "uint8", f"{title_of(self.name)}: its weights")
        arrays = {}
        for tensor, start, stop in zip(parted.tensors, starts, starts[1:], strict=False):
            block[start + size_of(tensor) : stop] = 0
            arrays[tensor] = np.ndarray(
                constant_shape(tensor), numpy_type(tensor.dtype), block, start
            )
            if isinstance(tensor.op, ConstantOp):
                arrays[tensor][...] = tensor.op.value
        options = Options(resolve_target("native"), self.options.strict_fp, optimize=1)
        job = replace(self, options=options, checked=True, profile=False, subject="weights: ")
        for schedule, constants, results in parted.preparations():
            kernel = job.kernel(Weights(schedule, [*constants, *results]), None)
            kernel(*constants.values(), *(arrays[tensor] for tensor in results))
        return block

    def kernel(
        self, parted: Weights, weights: Array | None, lowered: Lowered | None = None
    ) -> Kernel:
        name, options, strict_fp = self.name, self.options, self.options.strict_fp
        key = lowered.key if lowered else program_key(parted.schedule, parted.args, self.checked)
        if key is not None:
            key = cache.key_of(key, name, options.target.key, strict_fp, bool(self.scalarize))
        if key and not self.profile and (entry := cache.fetch(key)):
            self._show("compiling C")
            signature, source = pickle.loads(entry)
            return Kernel(signature, source, options, weights).prepare()
        self._show("inferring bounds")
        if lowered:
            program = lowered.to_build(strict_fp)
        else:
            program = _program(parted, name, self.checked, strict_fp)
        if program.diagnostics:
            raise program.diagnostics[0]
        if self.profile:
            timed = ProfiledProgram(program.bounds, name, strict_fp, self.profile == "roots")
            kernel = self._compile(timed, weights)
            traffic = Traffic(parted, self.checked, program.bounds)
            return ProfiledKernel(kernel, Meters.of(timed, traffic, build))
        kernel = self._compile(program, weights)
        if key:
            cache.store(key, pickle.dumps((kernel.signature, kernel.source)))
        return kernel

    def _compile(self, program: Program, weights: Array | None) -> Kernel:
        name, options = self.name, self.options
        with Compilation(replace(program.function, name=name), options) as compilation:

            def finished(callee: Function, number: int, count: int) -> None:
                self._show(f"optimising loops, {number} of {count} groups done")
                compilation.add(callee)

            self._show("optimising loops")
            width = options.target.vector_bytes
            done = program.optimized(width, self.scalarize, options.strict_fp, finished)
            self.progress.step = lambda: self.subject + compilation.status()
            return compilation.finish(replace(done.function, name=name), weights)

    def _show(self, step: str) -> None:
        self.progress.step = self.subject + step
