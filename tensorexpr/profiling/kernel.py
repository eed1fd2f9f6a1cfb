"""Kernels that say where each call's time went."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..codegen.runtime.kernel import Kernel
from ..codegen.toolchain.compiler import Objects
from ..codegen.toolchain.options import PathLike
from ..ir.displayable import Displayable
from ..ir.errors import ArgumentError, UnknownNameError
from ..ir.memory import Buffer
from ..tables import format_table
from ..tensor.tensor import Operation, Tensor
from .program import Account, ProfiledProgram

COLUMNS = ("stage", "computed at", "time (ms)", "share", "evaluations", "ns each")


@dataclass(frozen=True)
class StageProfile:
    """One stage in one call."""

    name: str
    place: str
    seconds: float | None = None
    """Without the stages attached to it. None inside a vectorized loop, whose stage pays for it."""
    evaluations: int = 0
    ops: tuple[Operation, ...] = field(default=(), repr=False, compare=False)
    root: int = field(default=0, repr=False, compare=False)
    """The position of the stage at the root in whose loops it runs, which may be its own."""

    def row(self, total: float) -> tuple[str, ...]:
        """The text for each of `COLUMNS`."""
        if (seconds := self.seconds) is None:
            return self.name, self.place, "?", "?", f"{self.evaluations:,}", "?"
        time, share = f"{seconds * 1e3:,.3f}", f"{seconds / total if total else 0:.0%}"
        each = f"{seconds * 1e9 / self.evaluations:,.2f}" if self.evaluations else "?"
        return self.name, self.place, time, share, f"{self.evaluations:,}", each


class Profile(Mapping[Any, StageProfile], Displayable):
    """A `StageProfile` for each stage that has loops, by tensor or by name. Prints as a table."""

    def __init__(self, stages: Sequence[StageProfile]) -> None:
        self._stages = stages

    @property
    def seconds(self) -> float:
        """The wall-clock time of the call, which is the sum of the stages' times."""
        return sum(stage.seconds or 0 for stage in self._stages)

    def __getitem__(self, key: Any) -> StageProfile:
        op = key.op if isinstance(key, Tensor) else key
        found = [
            s for s in self._stages if op in (s.ops if isinstance(op, Operation) else [s.name])
        ]
        if len(found) == 1:
            return found[0]
        name = getattr(key, "name", key)
        if found:
            raise UnknownNameError(f"{len(found)} stages are named {name}. Index by the tensor.")
        names = ", ".join(stage.name for stage in self._stages)
        raise UnknownNameError(f"{name} is not a stage with loops. Choose from {names}.")

    def __iter__(self) -> Iterator[Any]:
        names = [stage.name for stage in self._stages]
        return (s.name if names.count(s.name) == 1 else s.ops[0].output(0) for s in self._stages)

    def __len__(self) -> int:
        return len(self._stages)

    def rows(self) -> list[tuple[str, ...]]:
        return [stage.row(self.seconds) for stage in self._stages]

    def __repr__(self) -> str:
        return format_table(COLUMNS, self.rows())


class ProfiledKernel(Kernel):
    """Calls a kernel whose last two arguments take its measurements, and reads them."""

    def __init__(
        self, kernel: Kernel, stages: Sequence[StageProfile], accounts: Sequence[Account | None]
    ) -> None:
        inner = kernel.signature
        params, self._meters = inner.params[:-2], inner.params[-2:]
        signature = replace(inner, params=params, outputs=inner.outputs.intersection(params))
        super().__init__(signature, kernel.source, kernel.options, kernel.weights)
        self._kernel, self._stages, self._accounts = kernel, stages, accounts
        self._profile: Profile | None = None

    @classmethod
    def of(cls, kernel: Kernel, program: ProfiledProgram) -> ProfiledKernel:
        positions = {stage: at for at, stage in enumerate(program.schedule.stages)}
        stages = [
            StageProfile(
                stage.name,
                stage.place_name,
                0.0 if program.is_timed(stage) else None,
                ops=(stage.source.origin_op, stage.op),
                root=positions[stage.path[0].stage if stage.path else stage],
            )
            for stage in program.schedule.stages
        ]
        return cls(kernel, stages, program.accounts)

    @property
    def profile(self) -> Profile:
        """Each stage's time and evaluations in the latest call."""
        if self._profile is None:
            raise ArgumentError(f"{self.signature.title} has no profile yet. Call it first.")
        return self._profile

    def __reduce__(self) -> tuple[Any, ...]:
        return ProfiledKernel, (self._kernel, self._stages, self._accounts)

    def prepare(self, objects: Objects | None = None) -> Kernel:
        self._kernel.prepare(objects)
        return self

    def export(self, folder: PathLike) -> Path:
        raise ArgumentError(
            f"{self.signature.title} cannot be exported: it is built with profile=True, and its "
            "measurements are read in Python. Build it again without."
        )

    def _run(self, values: Sequence[Any], written: Sequence[Any] = ()) -> Any:
        """Every call comes here, since this kernel loads no entry of its own."""
        shapes = (self.signature.shape_of(m, {}) for m in self._meters if isinstance(m, Buffer))
        counts, clocks = (np.zeros(shape, np.int64) for shape in shapes)
        plan = self._kernel._run([*values, counts, clocks], written)
        seconds = self._own_seconds((clocks.sum(axis=0) / 1e9).tolist())
        self._profile = Profile([
            replace(stage, seconds=None if stage.seconds is None else time, evaluations=count)
            for stage, time, count in zip(self._stages, seconds, counts.tolist(), strict=True)
        ])  # fmt: skip
        return plan

    def _own_seconds(self, clocks: list[float]) -> list[float]:
        """A parallel loop's wall time is shared out as its threads spent theirs."""
        charged = [
            (account.stage, account.loop, time)
            for account, time in zip(self._accounts, clocks, strict=False)
            if account is not None and account.stage is not None and time > 0
        ]
        seconds = [0.0] * len(self._stages)
        for stage, loop, time in charged:
            threads = sum(spent for _, other, spent in charged if other == loop)
            seconds[stage] += time if loop is None else clocks[loop] * time / threads
        return seconds
