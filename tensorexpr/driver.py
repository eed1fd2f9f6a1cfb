"""From a schedule to a printed loop nest, or to a kernel."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .bounds.inference import Bounds
from .codegen.c import emit
from .codegen.runtime.kernel import Kernel, compile_kernel
from .codegen.target import Target, resolve_target
from .codegen.toolchain.options import Libraries
from .ir.depth import room_for_deep_nests
from .ir.displayable import Displayable
from .ir.errors import ArgumentError, ArgumentTypeError
from .ir.stmt import Function
from .lowering.nest import NestBuilder
from .lowering.program import Program
from .passes.memory.plan_storage import hoist_allocations
from .passes.pipeline import PassContext, Trace, run_passes
from .profiling.kernel import ProfiledKernel
from .profiling.program import ProfiledProgram
from .schedule.frozen.schedule import FrozenSchedule
from .schedule.schedule import Schedule


class Lowered(Displayable):
    """A schedule's loop nest. Print it, or pass it to `build`."""

    def __init__(self, program: Program) -> None:
        self.program = program

    @property
    @room_for_deep_nests()
    def function(self) -> Function:
        """The nest as the schedule describes it, with each buffer where it is allocated."""
        function = self.program.function
        return replace(function, body=hoist_allocations(function.body))

    @room_for_deep_nests()
    def to_build(self, strict_fp: bool) -> Program:
        """The program, with its long sums in blocks unless `strict_fp` forbids that."""
        if strict_fp:
            return self.program
        return Program(NestBuilder(self.program.bounds), self.program.function.name)

    def trace(
        self, target: str | Target = "native", *, scalarize: bool = True, strict_fp: bool = False
    ) -> dict[str, Function]:
        """The function after each pass, by the pass's name, in order."""
        program = self.to_build(strict_fp)
        steps = {"nest": program.function}
        optimize(program, resolve_target(target), scalarize, strict_fp, steps.__setitem__)
        return steps

    @room_for_deep_nests()
    def __str__(self) -> str:
        return str(self.function)

    __repr__ = __str__


@room_for_deep_nests()
def make_program(
    schedule: Schedule,
    args: Sequence[Any] | None,
    name: str,
    checked: bool = True,
    strict_fp: bool = False,
) -> Program:
    if not isinstance(schedule, Schedule):
        raise ArgumentTypeError(
            f"{schedule!r} is not a schedule. Make one with te.create_schedule(output.op)."
        )
    if args is None:
        raise ArgumentError("args is missing. List the input and output tensors, as in [A, B, C].")
    return Program(
        NestBuilder(Bounds(FrozenSchedule(schedule, args), checked), strict_fp), str(name)
    )


@room_for_deep_nests()
def optimize(
    program: Program, target: Target, scalarize: bool, strict_fp: bool, trace: Trace | None = None
) -> tuple[Function, PassContext]:
    is_parameter, idle = program.schedule.is_parameter, program.bounds.idle_sides
    context = PassContext(
        program.analyzer, is_parameter, target.vector_bytes, scalarize, strict_fp, idle
    )
    return run_passes(program.guarded(), context, trace), context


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
    return Lowered(program)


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
    machine = resolve_target(target)
    if isinstance(schedule, Lowered):
        program = schedule.to_build(strict_fp)
    else:
        program = make_program(schedule, args, "kernel", checked, strict_fp)
    if program.diagnostics:
        raise program.diagnostics[0]
    if profile:
        program = ProfiledProgram(program.bounds, program.function.name, strict_fp)
    function, _ = optimize(program, machine, scalarize, strict_fp)
    function = function if name is None else replace(function, name=str(name))
    kernel = compile_kernel(
        function,
        emit(function, machine),
        machine,
        strict_fp=strict_fp,
        libraries=libraries,
        sanitize=sanitize,
    )
    return ProfiledKernel.of(kernel, program) if isinstance(program, ProfiledProgram) else kernel
