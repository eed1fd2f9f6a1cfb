"""A schedule as one function: its parameters, its tests on entry, and its loop nest."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..bounds.inference import Bounds
from ..bounds.sets.analyzer import Analyzer
from ..ir.errors import ArgumentError, Error
from ..ir.expr import Var, all_of, variables
from ..ir.limits import room_for_deep_nests
from ..ir.memory import Buffer, size_failure
from ..ir.stmt import Function, Scalar, all_nodes, allocated_buffers
from ..passes.optimize import Finished, Optimized, optimize
from ..passes.pipeline import PassContext
from ..passes.remarks import UNWANTED
from ..passes.scalar.simplify import simplify
from ..schedule.frozen.schedule import FrozenSchedule
from ..tensor.constant import WeightOp
from ..tensor.tensor import Tensor
from .nest import NestBuilder
from .pragmas import imported_c, unbuildable
from .size_names import SizeNames


class Program:
    """`function` can always be printed. It can be built if there are no `diagnostics`."""

    remarks = UNWANTED
    """Where `optimized` says what became of each vectorized loop."""

    def __init__(self, builder: NestBuilder, name: str) -> None:
        self.bounds: Bounds = builder.bounds
        self.schedule: FrozenSchedule = builder.schedule
        self.storage = builder.storage
        names = self.size_names = SizeNames(self.bounds)
        nest = names.named_in(builder.build(), self.storage)
        self._facts = [*map(names.named, self.bounds.domains.assumptions), *names.facts()]
        self.analyzer = Analyzer().assuming(all_of(self._facts))
        params, buffer = tuple(map(self._param, self.schedule.args)), self.storage.buffer
        buffers = [param for param in params if isinstance(param, Buffer)]
        scalars = {param.var for param in params if isinstance(param, Scalar)}
        extents = (extent for each in buffers for extent in each.shape)
        sizes = dict.fromkeys(e for e in extents if isinstance(e, Var) and e not in scalars)
        written = (t for t in self.schedule.tensor_args if t in self.schedule.stage_of)
        inputs = (t for t in self.schedule.tensor_args if t in self.schedule.source)
        carried = {t: None for t in inputs if isinstance(self.schedule.source[t].op, WeightOp)}
        self.nest = Function(
            name,
            params,
            tuple(sizes),
            frozenset(map(self.storage.buffer, written)),
            simplify(nest, self.analyzer),
            tuple(self.bounds.findings.preconditions),
            tuple(
                dict.fromkeys(code for stage in self.schedule.stages for code in imported_c(stage))
            ),
            in_place=tuple(
                (buffer(a), buffer(b)) for a, b in self.bounds.in_place if b not in carried
            ),
            weights=tuple(map(buffer, carried)),
        )
        """`function`, but for the `Let`s of its derived sizes."""
        self.function = names.defined_in(self.nest)
        self.diagnostics: list[Error] = [
            *self.schedule.diagnostics,
            *self._missing_tensors(),
            *self._missing_variables({*sizes, *scalars}),
            *(diagnostic for stage in self.schedule.stages for diagnostic in unbuildable(stage)),
            *self.bounds.findings.diagnostics,
        ]

    def guarded(self) -> Function:
        """The function, testing on entry all that was assumed of the sizes."""
        assumed = self.bounds.domains.assumptions.items()
        tests = tuple((test, size_failure("value", f"{text}.", test)) for test, text in assumed)
        preconditions = (*self.bounds.size_tests, *tests, *self.function.preconditions)
        return replace(self.function, preconditions=preconditions)

    @room_for_deep_nests()
    def optimized(
        self,
        vector_bytes: int,
        scalarize: bool,
        strict_fp: bool,
        finished: Finished | None = None,
        traced: bool = False,
    ) -> Optimized:
        is_parameter, idle = self.schedule.is_parameter, self.bounds.idle_sides
        context = PassContext(
            self.analyzer, is_parameter, vector_bytes, scalarize, strict_fp, idle, self.remarks
        )
        nest, defined = replace(self.guarded(), body=self.nest.body), self.size_names.defined_in
        done = optimize(nest, self._facts, context, finished, traced)
        steps = {name: defined(step) for name, step in done.steps.items()}
        return replace(done, function=defined(done.function), steps=steps)

    def _param(self, arg: Tensor | Var) -> Buffer | Scalar:
        if isinstance(arg, Tensor):
            return self.storage.buffer(arg)
        return Scalar(self.schedule.variables.get(arg, arg), arg.dtype)

    def _missing_tensors(self) -> Iterator[Error]:
        schedule = self.schedule
        known = {*schedule.args, *schedule.stage_of, *schedule.stored_in}
        for tensor, readers in self.bounds.required.readers.items():
            if readers and tensor not in known:
                yield ArgumentError(
                    f"stage {readers[0][0].name} reads the input {tensor.name}, which is not in "
                    "args. Add it to args."
                )

    def _missing_variables(self, given: set[Var]) -> Iterator[Error]:
        function = self.guarded()
        buffers = allocated_buffers(function.body)
        buffers += [param for param in function.params if isinstance(param, Buffer)]
        used = variables(
            *(node for node in all_nodes(function.body) if isinstance(node, Var)),
            *(test for test, _ in function.preconditions),
            *(extent for buffer in buffers for extent in buffer.shape),
        )
        bound = given | function.body.defined
        for var in used:
            if var not in bound:
                assert self.schedule.is_parameter(var), f"{var.name} is used outside its loop"
                yield ArgumentError(
                    f"{var.name} has no value: it is not in args, nor by itself a dimension of a "
                    f"tensor there. If it is a te.var, add it to args; if it is an axis, use it "
                    "only in the stage that loops or reduces over it."
                )
