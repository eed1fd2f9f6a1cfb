"""A program that measures itself: it runs against a clock, and then counts what it did."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from ..bounds.inference import Bounds
from ..bounds.scan.loop_domains import Level
from ..bounds.scan.scanning import Context, LoopPiece
from ..ir.expr import CallSite, Expr, ExternCall, Var, index
from ..ir.memory import Address, Buffer, line_length
from ..ir.stmt import (
    NOTHING,
    Evaluate,
    For,
    LoopKind,
    Stmt,
    block,
    is_parallel,
    is_vectorized,
    map_children,
    statements_of,
    walk,
)
from ..lowering.nest import NestBuilder
from ..lowering.program import Program
from ..passes.remarks import Remarks
from ..schedule.frozen.stage import LoweredStage
from .counting import Counting
from .profile import StageFacts
from .traffic import root_of
from .vector_loops import unvectorized

MAX_THREADS = 1024

_CLOCK_SOURCE = f"""\
#include <time.h>
#ifdef _OPENMP
int omp_get_thread_num(void);
#define tx_clock_thread() omp_get_thread_num()
#else
#define tx_clock_thread() 0
#endif

/* Stops one of this thread's clocks, and starts another. */
static inline void tx_switch_clock(void *clocks, int64_t row, int64_t from, int64_t to) {{
    int64_t *own = (int64_t *)clocks + tx_clock_thread() % {MAX_THREADS} * row;
    struct timespec now;
    timespec_get(&now, TIME_UTC);
    own[from] += now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
    own[to] -= now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}}"""
_SWITCH = "tx_switch_clock"


class Account(NamedTuple):
    """What one clock measures: a stage, by its position, or with None a whole parallel loop."""

    stage: int | None
    loop: int | None = None
    """The clock of the parallel loop around it, whose threads each keep their own time."""


class ProfiledProgram(Program):
    """It has two more outputs: its counters, and a row of clocks for each thread."""

    def __init__(self, bounds: Bounds, name: str, strict_fp: bool, only_roots: bool) -> None:
        builder = self._builder = _ProfilingBuilder(bounds, strict_fp, only_roots)
        super().__init__(builder, name)
        self.remarks = Remarks()
        self.accounts, self.tally = builder.accounts, builder.counting.tally
        extra = builder.counting.counts, builder.clocks
        self.function = replace(
            self.function,
            params=(*self.function.params, *extra),
            outputs=self.function.outputs.union(extra),
            c_sources=(*self.function.c_sources, _CLOCK_SOURCE),
        )

    def stage_facts(self) -> list[StageFacts]:
        """Once it is optimised."""
        positions = {stage: at for at, stage in enumerate(self.schedule.stages)}
        return [self._facts_of(stage, positions) for stage in positions]

    def _facts_of(self, stage: LoweredStage, positions: dict[LoweredStage, int]) -> StageFacts:
        hosts = [stage, *(loop.stage for loop in reversed(stage.path))]
        kinds = {loop.kind for loop in (*stage.path, *stage.loops)}
        return StageFacts(
            stage.name,
            stage.place_name,
            (stage.source.origin_op, stage.op),
            positions[root_of(stage)],
            positions[next(filter(self._builder.is_timed, hosts))],
            "parallel" in kinds or stage.is_extern,
            "vectorized" in kinds or stage.is_tensorized or not stage.body,
            unvectorized(stage, self._builder.vector_loops[stage], self.remarks),
        )


class _ProfilingBuilder(NestBuilder):
    def __init__(self, bounds: Bounds, strict_fp: bool, only_roots: bool) -> None:
        super().__init__(bounds, strict_fp)
        self._only_roots = only_roots
        self.vector_loops: dict[LoweredStage, dict[Var, str]] = defaultdict(dict)
        """The variable of each, with the name of its axis."""
        self._known: set[Var] = set()
        self.accounts: list[Account | None] = [None]
        """For each clock. The first runs while a thread is in no stage."""
        self._marks: dict[Expr, LoweredStage | None] = {}
        """Calls that stand where a stage begins, or with None where it ends."""

    def is_timed(self, stage: LoweredStage) -> bool:
        """Reading the clock inside a vectorized loop would make it a serial one."""
        return not any(self._only_roots or loop.kind == "vectorized" for loop in stage.path)

    def stage(self, stage: LoweredStage, context: Context) -> Stmt:
        nest = super().stage(stage, context)
        if stage.is_extern or stage.is_tensorized:
            self._note_vector_loops(stage, nest)
        if nest is NOTHING or not self.is_timed(stage):
            return nest
        begin, end = (ExternCall("void", _SWITCH, (), CallSite(), False) for _ in range(2))
        self._marks |= {begin: stage, end: None}
        return block([Evaluate(begin), nest, Evaluate(end)])

    def loop(
        self,
        stage: LoweredStage,
        level: Level,
        piece: LoopPiece,
        body: Stmt,
        kind: LoopKind,
        width: int | None,
    ) -> Stmt:
        loop = super().loop(stage, level, piece, body, kind, width)
        if kind == "vectorized":
            self._note_vector_loops(stage, loop, level.axis.name)
        return loop

    def _note_vector_loops(self, stage: LoweredStage, nest: Stmt, axis: str | None = None) -> None:
        """With `axis`, the outermost. Without, those in the user's own statements."""
        loops = filter(is_vectorized, walk(nest))
        for loop in islice(loops, 1 if axis else None):
            if loop.var not in self._known:
                self._known.add(loop.var)
                self.vector_loops[stage][loop.var] = axis or loop.var.name

    def build(self) -> Stmt:
        nest = super().build()
        # Each clock is first started at a mark or around a parallel loop, which starts two.
        starts = len(self._marks) // 2 + 2 * sum(map(self._holds_stages_in_threads, walk(nest)))
        row = 1 + starts + line_length("int64")  # padded, so that no two threads write one line
        self.clocks = Buffer("clocks", "int64", (index(MAX_THREADS), index(row)))
        self.counting = Counting(self, nest)
        return block([*statements_of(self._with_switches(nest, [], None)), self.counting.statement])

    def _with_switches(
        self, statement: Stmt, open_stages: list[LoweredStage], loop: int | None
    ) -> Stmt:
        """Walks in program order. `loop` is the clock of the parallel loop that it is in."""
        running = self._clock(open_stages, loop)
        if isinstance(statement, Evaluate) and statement.value in self._marks:
            stage = self._marks[statement.value]
            open_stages[:] = open_stages[:-1] if stage is None else [*open_stages, stage]
            return self._switch(running, self._clock(open_stages, loop))
        if loop is None and isinstance(statement, For) and self._holds_stages_in_threads(statement):
            whole = len(self.accounts)
            self.accounts.append(Account(None))
            own, body = self._clock(open_stages, whole), statement.body
            body = self._with_switches(body, open_stages, whole)
            statement = replace(
                statement, body=block([self._switch(0, own), body, self._switch(own, 0)])
            )
            return block([self._switch(running, whole), statement, self._switch(whole, running)])
        return map_children(statement, lambda child: self._with_switches(child, open_stages, loop))

    def _holds_stages_in_threads(self, loop: Stmt) -> bool:
        """A parallel loop that holds no other stage needs no clock inside it."""
        if not is_parallel(loop):
            return False
        return any(isinstance(s, Evaluate) and s.value in self._marks for s in walk(loop))

    def _clock(self, open_stages: Sequence[LoweredStage], loop: int | None) -> int:
        account = (
            Account(self.schedule.stages.index(open_stages[-1]), loop) if open_stages else None
        )
        if account not in self.accounts:
            self.accounts.append(account)
        return self.accounts.index(account)

    def _switch(self, stopped: int, started: int) -> Stmt:
        clocks, row = Address(self.clocks, index(0), ()), self.clocks.shape[1]
        args = (clocks, row, index(stopped), index(started))
        return Evaluate(ExternCall("void", _SWITCH, args, CallSite(), False))
