"""Judges one case: it must be refused with a tx.Error, or be right in every way that it claims."""

import os
import re
import traceback
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import numpy as np

from tensorexpr import driver, te
from tensorexpr.codegen import compilation
from tensorexpr.codegen.c.operations import vector_memory
from tensorexpr.codegen.compilation import Compilation
from tensorexpr.codegen.target import resolve_target
from tensorexpr.codegen.toolchain.options import Options
from tensorexpr.codegen.weights import offsets
from tensorexpr.inspect.report import Report
from tensorexpr.inspect.trials import compare, random_trial
from tensorexpr.ir import errors
from tensorexpr.ir.arrays import numpy_type
from tensorexpr.ir.expr import Select, variables
from tensorexpr.ir.node import postorder
from tensorexpr.ir.stmt import Allocate, walk
from tensorexpr.lowering import sums
from tensorexpr.passes import groups
from tensorexpr.passes.loops import unfuse
from tensorexpr.tensor.tensor import tensors_read

from ..generate.programs import INDEX_INPUT
from ..generate.script import execute
from .accuracy import Inaccurate, NumericTrial
from .enumeration import Enumeration, MarkingBuilder, TooLong

_REFUSALS = (errors.ScheduleError, errors.LimitError, errors.ArgumentError)
"""The programs read in range and call no C of their own, so no other error is excused."""
_GUARD_BYTES, _GUARD = 256, 0x5A


class Fault(AssertionError):
    def __init__(self, kind, detail):
        super().__init__(f"{kind}: {detail}")
        self.kind = kind


@dataclass
class Outcome:
    verdict: str
    """ "accepted", "refused" or "failed"."""
    kind: str = ""
    """What cases with the same cause have in common."""
    detail: str = ""
    exact: bool = False
    """Whether every stage claimed to be exact, and the enumeration confirmed it."""
    build_seconds: float = 0
    """From the first tensor to the kernel: CPU time, with the C compiler's."""


def judge(text, sanitize=False, optimize=1):
    try:
        return _check(text, sanitize, optimize)
    except _REFUSALS as error:
        return Outcome("refused", _without_names(str(error)), str(error))
    except Exception as error:
        return Outcome("failed", _kind_of(error), traceback.format_exc(limit=-6))


def _without_names(message):
    words = re.sub(r"\(.*?\)|\S*[\d.]\S*[^\s.:,]|\S*\d|\b[jnm]\b", "_", message)
    return re.sub(r"_[_ ,+*/-]*_", "_", words).split(". ")[0][:140]


def _kind_of(error):
    if isinstance(error, Fault | Inaccurate):
        return error.kind
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(frame.filename).stem}.{frame.name}"


@contextmanager
def _no_refusal(what):
    try:
        yield
    except _REFUSALS as error:
        raise Fault(f"{what} is refused: {_without_names(str(error))}", error) from None


def _define(text):
    """Only a schedule may be refused, and a numeric program's lines show where that begins."""
    if "import numpy" in text:
        with _no_refusal("a definition"):
            execute(text.partition("\noutputs =")[0])
    return execute(text)


def _build(case, sanitize, optimize, is_cut):
    """tx.build's kernel, with the builder of its nest, its program and its final function."""
    marking, lowering = _Spy(MarkingBuilder), _Spy(driver.Program)
    finishing = patch.object(Compilation, "finish", autospec=True, side_effect=Compilation.finish)
    short_blocks = patch.multiple(sums, LONGEST_SERIAL_SUM=4, _BLOCK_TERMS=3)
    with (
        patch.multiple(driver, NestBuilder=marking, Program=lowering, program_key=lambda *_: None),
        patch.object(driver, "Options", partial(Options, optimize=optimize)),
        finishing as finish,
        patch.object(groups, "_MIN_PROGRAM_SIZE", 0) if is_cut else nullcontext(),
        patch.object(compilation, "_MIN_UNIT_BYTES", 3000),
        short_blocks if "short_blocks" in case else nullcontext(),
    ):
        kernel = driver.build(case["s"], case["args"], sanitize=sanitize, **case["options"])
    return kernel, marking.result, lowering.result, finish.call_args.args[1]


class _Spy:
    def __init__(self, function):
        self._function = function

    def __call__(self, *arguments, **keywords):
        self.result = self._function(*arguments, **keywords)
        return self.result


# The cases are too small to cross these thresholds as they stand.
@patch.multiple(unfuse, _STRIP=5, _MIN_STRIPS=3)
@patch.object(vector_memory, "_MAX_INLINED_LANES", 64)
def _check(text, sanitize, optimize):
    began = _cpu_seconds()
    is_automatic = re.search(r"(auto|random)_schedule\(", text)
    with _no_refusal("an automatic schedule") if is_automatic else nullcontext():
        is_numeric = "data" in (case := _define(text))
        # What gcc does to floats, it does only at the level at which users compile.
        level, is_cut = 3 if is_numeric else optimize, len(text) % 2
        kernel, builder, program, function = _build(case, sanitize, level, is_cut)
    build_seconds = round(_cpu_seconds() - began, 2)
    _check_allocations(program, program.function, function, *function.callees)
    target = resolve_target(case["options"].get("target", "native"))
    scalarize = case["options"].get("scalarize", True)
    exact, diagnostics = not is_numeric, []
    for seed, sizes in enumerate(case["sizes"]):
        trial = NumericTrial(text, case, sizes, seed) if is_numeric else _trial(case, sizes, seed)
        try:
            arguments = _run(kernel, trial, guard=not sanitize)
        except errors.ArgumentError as refusal:  # on entry, for these sizes
            diagnostics.append(refusal)
            continue
        if is_numeric:
            trial.check(arguments)
            continue
        report = Report(program, program.schedule.size_values(sizes), target, scalarize)
        confirmed = False
        with suppress(TooLong):
            confirmed = _check_nest(builder, report, trial, _weights(kernel, program.function))
        exact &= confirmed
        trial.check(arguments)
        _run_in_place(kernel, trial)
    if len(diagnostics) == len(case["sizes"]):
        raise diagnostics[0]
    return Outcome("accepted", exact=exact, build_seconds=build_seconds)


def _cpu_seconds():
    return sum(os.times()[:4])


def _trial(case, sizes, seed):
    """Prepacked operands are drawn as they were declared, and so is the result defined."""
    args, packed = case["args"], case.get("packed")
    if not packed:
        trial = random_trial(case["s"], args, sizes, seed, whole_numbers=True)
        return replace(trial, rtol=case.get("rtol", 0))
    plain = [packed[arg].access.tensor if arg in packed else arg for arg in args]
    trial = random_trial(te.create_schedule(args[-1].op), plain, sizes, seed, whole_numbers=True)
    arrays = {t: layout.pack(trial.inputs[layout.access.tensor]) for t, layout in packed.items()}
    return replace(trial, args=args, inputs=trial.inputs | arrays, rtol=0)


def _check_allocations(program, *functions):
    for statement in (each for function in functions for each in walk(function.body)):
        if isinstance(statement, Allocate):
            for var in variables(*statement.buffer.shape):
                if not program.schedule.is_parameter(var):
                    raise Fault("a size varies", f"{statement.buffer.name} depends on {var.name}")


def _run(kernel, trial, guard):
    """Calls the kernel between guard zones; or on bare arrays, around which ASan has its own."""
    given = trial.arguments()
    arguments, blocks = list(given), {}
    for at, array in enumerate(given):
        if isinstance(array, np.ndarray):
            margin = _GUARD_BYTES + at % 3 * array.itemsize if guard else 0
            block = np.full(array.nbytes + 2 * margin, _GUARD, np.uint8)
            inside = block[margin : margin + array.nbytes]
            arguments[at] = inside.view(array.dtype).reshape(array.shape)
            arguments[at][...] = array
            blocks[at] = block[:margin], block[margin + array.nbytes :]
    kernel(*arguments)
    for at, zones in blocks.items():
        tensor = trial.args[at]
        if any((zone != _GUARD).any() for zone in zones):
            raise Fault("stray write", f"the kernel wrote outside {tensor.name}")
        if tensor in trial.inputs and arguments[at].tobytes() != given[at].tobytes():
            raise Fault("stray write", f"the kernel wrote to its input {tensor.name}")
    return arguments


def _run_in_place(kernel, trial):
    """An output may be any input that is like it, whether or not that was proven safe."""
    arguments = [np.copy(a) if isinstance(a, np.ndarray) else a for a in trial.arguments()]
    tensors = [(at, arg) for at, arg in enumerate(trial.args) if isinstance(arg, te.Tensor)]
    for (at, output), (source, given) in product(tensors, tensors):
        a, b = arguments[at], arguments[source]
        if output in trial.expected and given in trial.inputs:
            if (a.shape, a.dtype) == (b.shape, b.dtype):
                arguments[at] = b
                kernel(*arguments)
                try:
                    return trial.check(arguments)
                except errors.MismatchError as error:
                    raise Fault("wrong value in place", error) from None


def _weights(kernel, function):
    """The array of each tensor that the kernel carries."""
    starts = offsets(buffer.constant_bytes for buffer in function.weights)
    return [
        np.ndarray(tuple(map(int, buffer.shape)), numpy_type(buffer.dtype), kernel.weights, start)
        for buffer, start in zip(function.weights, starts, strict=False)
    ]


def _check_nest(builder, report, trial, weights):
    """Whether all stages are exact, having checked the nest's values and each stage's figures."""
    schedule, function = builder.schedule, report.program.function
    sizes = {var: value.value for var, value in report.sizes.items()}
    run = Enumeration(builder, function, [*trial.arguments(), *weights], sizes)
    for tensor, expected in trial.expected.items():
        found = run.values(builder.storage.buffer(tensor))
        if None in found:
            raise Fault("unwritten output", f"{tensor.name}, at position {found.index(None)}")
        try:
            values = np.array(found, tensor.dtype).reshape(expected.shape)
            compare(tensor.name, values, expected, trial.rtol)
        except errors.MismatchError as error:
            raise Fault("wrong value in the nest", error) from None
    # Where a region depends on data, the report gives the most that it can be.
    nodes = postorder(value for stage in schedule.stages for value in stage.body)
    follows_data = any(arg.name.startswith(INDEX_INPUT) for arg in schedule.args) or bool(
        tensors_read(node.condition for node in nodes if isinstance(node, Select))
    )
    for stage in schedule.stages:
        reported = report[stage.tensors[0]]
        if not (reported.exact and isinstance(stage.op, te.ComputeOp)) or stage.is_tensorized:
            continue
        try:
            spare = reported.evaluations - run.computed[stage]
        except errors.ArgumentError:  # it stands in a loop whose range is loaded
            assert follows_data
            spare = 0
        if spare < 0 or (spare and not follows_data):
            counts = f"{reported.evaluations} evaluations, but makes {run.computed[stage]}"
            raise Fault("wrong count", f"{stage.name} reports {counts}, for sizes {sizes}")
        is_kept = stage.is_whole or stage.tensors[0] in schedule.stored_in
        # Tensors that take turns share their points, and only the first turn's are followed.
        is_kept |= builder.bounds[stage].in_turns is not None
        if run.unread[stage] and not is_kept:
            counts = f"{run.unread[stage]} of its {run.computed[stage]} elements are never read"
            raise Fault("not exact", f"{stage.name} claims to be, but {counts}, for sizes {sizes}")
    return all(stage.exact for stage in report.values())
