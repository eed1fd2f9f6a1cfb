"""From a schedule to a printed loop nest, or to a kernel."""

from __future__ import annotations

import gc
import pickle
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from .bounds.inference import Bounds
from .codegen.compilation import Compilation
from .codegen.runtime.kernel import Kernel
from .codegen.signature import title_of
from .codegen.target import Target, resolve_target
from .codegen.toolchain import cache
from .codegen.toolchain.options import Libraries, Options, resolve_libraries
from .ir.displayable import Displayable
from .ir.errors import ArgumentError, ArgumentTypeError
from .ir.limits import room_for_deep_nests
from .ir.stmt import Function
from .lowering.key import program_key
from .lowering.nest import NestBuilder
from .lowering.program import Program
from .passes.memory.plan_storage import hoist_allocations
from .profiling.kernel import ProfiledKernel
from .profiling.program import ProfiledProgram
from .progress import Progress
from .schedule.frozen.schedule import FrozenSchedule
from .schedule.schedule import Schedule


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

    def __init__(self, program: Program, key: str | None) -> None:
        self.program, self.key = program, key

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
    return args


@collector_paused()
@room_for_deep_nests()
def make_program(
    schedule: Schedule,
    args: Sequence[Any] | None,
    name: str,
    checked: bool = True,
    strict_fp: bool = False,
) -> Program:
    frozen = FrozenSchedule(schedule, _check(schedule, args))
    return Program(NestBuilder(Bounds(frozen, checked), strict_fp), str(name))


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
    program = make_program(schedule, args, name, checked, strict_fp=True)
    for diagnostic in program.diagnostics:
        warnings.warn(f"this schedule cannot be built: {diagnostic}", stacklevel=2)
    return Lowered(program, program_key(schedule, args, checked))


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
    profile: bool = False,
) -> Kernel:
    """Compiles `schedule` into a kernel that takes an array or a number for each of `args`.

    `scalarize` keeps small buffers in registers. `strict_fp` forbids FMA and reassociation.
    `checked` tests the indices that cannot be proven in range. `libraries` are linked in.
    `sanitize` builds with AddressSanitizer and UBSan. With `profile`, each call leaves the time
    and the evaluations of every stage in the kernel's `profile`.
    """
    options = Options(
        resolve_target(target), bool(strict_fp), resolve_libraries(libraries), bool(sanitize)
    )
    if isinstance(schedule, Lowered):
        name = schedule.program.function.name if name is None else str(name)
        key = schedule.key
    else:
        name = "kernel" if name is None else str(name)
        key = program_key(schedule, _check(schedule, args), checked)
    if key is not None:
        key = cache.key_of(key, name, options.target.key, options.strict_fp, bool(scalarize))

    with Progress(f"building {title_of(name)}") as progress:
        if key and not profile and (entry := cache.fetch(key)):
            progress.step = "compiling C"
            signature, source = pickle.loads(entry)
            return Kernel(signature, source, options).prepare()
        progress.step = "inferring bounds"
        if isinstance(schedule, Lowered):
            program = schedule.to_build(strict_fp)
        else:
            program = make_program(schedule, args, name, checked, strict_fp)
        if program.diagnostics:
            raise program.diagnostics[0]
        if profile:
            timed = ProfiledProgram(program.bounds, name, strict_fp)
            return ProfiledKernel.of(_compile(timed, name, options, scalarize, progress), timed)
        kernel = _compile(program, name, options, scalarize, progress)
    if key:
        cache.store(key, pickle.dumps((kernel.signature, kernel.source)))
    return kernel


def _compile(
    program: Program, name: str, options: Options, scalarize: bool, progress: Progress
) -> Kernel:
    with Compilation(replace(program.function, name=name), options) as compilation:

        def finished(callee: Function, number: int, count: int) -> None:
            progress.step = f"optimising loops, {number} of {count} groups done"
            compilation.add(callee)

        progress.step = "optimising loops"
        width, strict_fp = options.target.vector_bytes, options.strict_fp
        function = program.optimized(width, scalarize, strict_fp, finished).function
        progress.step = compilation.status
        return compilation.finish(replace(function, name=name))
