"""Where passes say what became of each vectorized loop. The decisions themselves report here."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from enum import Enum
from typing import Any, NamedTuple

from ..ir.expr import Expr, Select, Var
from ..ir.memory import Address, Buffer, Load
from ..ir.node import nodes_with
from ..ir.stmt import For, Stmt, Store, expressions, stored_buffers
from ..ir.vector import Gather, Lane, Pack
from .analysis.accesses import walk_nested


class Reason(Enum):
    """What happens and why, with {} for a buffer or a function, and then the remedy."""

    ONE_ITERATION = (
        "has at most one iteration",
        "Vectorize a longer axis, or attach the stage further out",
    )
    REPLACED = (
        "is no longer a loop, as it was split or fused after vectorize",
        "Vectorize one of the new axes",
    )
    NESTED = "is not a vector, as a loop inside it is vectorized too", "Vectorize only one of them"
    STRICT_FP = (
        "runs serially, as strict_fp fixes the order of a float reduction",
        "Vectorize an output axis, or use rfactor",
    )
    CARRIED = (
        "runs serially, as each iteration needs what the one before has left in {}",
        "Vectorize an output axis, or use rfactor",
    )
    MANY_RESULTS = (
        "runs serially, as the loops inside it keep too many results of {} under way",
        "Move it inside the output axes with reorder",
    )
    EDGE = (
        "runs serially, as each lane would test or clamp its own index into {}",
        "If the edges matter, pad the input or split by a factor of the extent",
    )
    RAGGED = (
        "runs serially, as the range of the loop {} inside it differs from lane to lane",
        "Vectorize a loop further in, or use a fixed range and where=",
    )
    STATEMENT = (
        "runs serially, as it holds a call that is made for its effect or takes an address",
        "Vectorize a loop that holds no such call",
    )
    SHARED_CALL = (
        "runs serially, as vectors would repeat a call of external code",
        "Make the call in a stage of its own",
    )
    BRANCHES = (
        "runs serially, as its conditions would need too many masks",
        "Compute the terms that several branches share in a stage of their own",
    )
    GUARDED_STORE = (
        "runs serially, as each lane would test a condition and find its own place in {}",
        "Vectorize an axis along which the elements are neighbours",
    )
    STRIDED_LOAD = (
        "loads {} lane by lane, as the elements are not neighbours",
        "Vectorize an axis along which they are, or copy them into that order first",
    )
    COMPUTED_LOAD = (
        "loads {} lane by lane, as the index is not linear in the axis",
        "Vectorize an axis that the index does not divide or clamp",
    )
    INDEXED_LOAD = (
        "loads {} lane by lane, as the index depends on data",
        "If whole rows are picked, vectorize along the rows",
    )
    STORE = (
        "stores {} lane by lane, as the elements are not neighbours",
        "Vectorize the last axis, or change the layout",
    )
    EXTERN_CALL = "calls {} once for each lane", "Write it with te's operators, or use tensorize"
    MATH_CALL = (
        "calls {} once for each lane, as it has no vector form",
        "Use a polynomial or a table, or exp, log, tanh, sigmoid and erf, which have one",
    )
    DIVISION = (
        "divides lane by lane, as no instruction divides vectors of integers",
        "Divide by a constant, or in floats",
    )

    def __init__(self, text: str, remedy: str) -> None:
        self.about, self.remedy = text.format, remedy


_LOADS = {Reason.STRIDED_LOAD, Reason.COMPUTED_LOAD, Reason.INDEXED_LOAD}


class Remark(NamedTuple):
    reason: Reason
    subject: Buffer | str = ""


class Version(NamedTuple):
    """One copy of a vectorized loop, such as its interior or its tail."""

    loop: Var
    """The variable that it had before any pass."""
    remarks: tuple[Remark, ...]
    """Empty if it is all vectors."""
    within: Var | None = None
    """The innermost loop around it that no pass writes out."""
    written: frozenset[Buffer] = frozenset()


class Remarks:
    """One that is not `wanted` keeps nothing, and so costs an ordinary build nothing."""

    def __init__(self, wanted: bool = True) -> None:
        self.wanted = wanted
        self.versions: list[Version] = []
        self._origins: dict[Var, Var] = {}

    def piece(self, var: Var, loop: For) -> None:
        """Says that the loop over `var` stands for a part of `loop`."""
        if self.wanted:
            self._origins[var] = self._origins.get(loop.var, loop.var)

    def note(self, loop: For, remarks: Iterable[Remark], within: Var | None = None) -> None:
        if self.wanted:
            origin = self._origins.get(loop.var, loop.var)
            written = frozenset(buffer.original for buffer in stored_buffers(loop))
            self.versions.append(Version(origin, tuple(dict.fromkeys(remarks)), within, written))

    def serial(self, loop: For, reason: Reason, subject: Buffer | str = "") -> For:
        """The only way in which a pass gives up on a vectorized loop."""
        self.note(loop, [Remark(reason, subject)])
        return replace(loop, kind="serial", width=None)

    def confirm(self, body: Stmt) -> None:
        """Drops the accesses by lane that later passes have made into whole vectors after all."""
        if not self.wanted:
            return
        left = set(_accesses_by_lane(body))

        def holds(remark: Remark, version: Version) -> bool:
            is_store = remark.reason is Reason.STORE
            is_access = is_store or remark.reason in _LOADS
            places = ((remark.subject, is_store, version.within, b) for b in version.written)
            return not (is_access and left.isdisjoint(places))

        self.versions = [
            each._replace(remarks=tuple(r for r in each.remarks if holds(r, each)))
            for each in self.versions
        ]

    def adopt(self, other: Remarks, names: Mapping[Any, Any]) -> None:
        """Takes those of a group, with the variables and buffers of one place that calls it."""

        def renamed(subject: Buffer | str) -> Buffer | str:
            return names.get(subject.original, subject) if isinstance(subject, Buffer) else subject

        for loop, remarks, *_ in other.versions:
            own = (each._replace(subject=renamed(each.subject)) for each in remarks)
            self.versions.append(Version(names.get(loop, loop), tuple(own)))


UNWANTED = Remarks(wanted=False)


def _accesses_by_lane(body: Stmt) -> Iterator[tuple[Buffer, bool, Var | None, Buffer]]:
    """The buffer, whether it is a store, each loop around it, and where the next store goes."""
    waiting: list[tuple[Buffer, bool, Var | None]] = []
    for statement, around in walk_nested(body):
        gathers = nodes_with({Pack, Gather}, expressions(statement))
        lanes = (_unguarded(e) for n in gathers if isinstance(n, Pack | Gather) for e in n.operands)
        own = {(each.buffer, False) for each in lanes if isinstance(each, Load | Address)}
        if isinstance(statement, Store) and isinstance(statement.value, Lane):
            own.add((statement.buffer, True))
        loops = [None, *(each.var for each in around if isinstance(each, For))]
        waiting += ((*access, loop) for access in own for loop in loops)
        if isinstance(statement, Store):
            yield from ((*access, statement.buffer.original) for access in waiting)
            waiting = []


def _unguarded(lane: Expr) -> Expr:
    return lane.true_value if isinstance(lane, Select) else lane
