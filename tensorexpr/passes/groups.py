"""Cuts a large program at its root stages, and makes a function of each distinct group.

A network repeats its layers, so it has far fewer functions than groups. Each goes through the
passes and the C compiler by itself, which keeps the time of both linear in the program's size.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from itertools import chain
from typing import Any

from ..bounds.sets.analyzer import Analyzer
from ..ir.dtypes import HANDLE, INDEX
from ..ir.expr import CallSite, Expr, Var, all_of, index, variables
from ..ir.memory import Address, Buffer, Failure, Load
from ..ir.node import Node
from ..ir.serialize import serialize
from ..ir.stmt import (
    Allocate,
    Block,
    Evaluate,
    For,
    Function,
    Invoke,
    Let,
    Scalar,
    Stmt,
    Store,
    allocated_buffers,
    block,
    statements_of,
    written_buffers,
)
from .analysis.accesses import is_pure, own_parts, walk_nested
from .analysis.code_size import node_count
from .memory.scalarize import may_fit_registers
from .scalar.limit_scalars import int64_scalars

_MIN_PROGRAM_SIZE = 1000
"""In expression nodes, counted as unrolled. A smaller program builds as soon in one piece."""


@dataclass(eq=False)
class Group:
    function: Function
    facts: Expr
    """What holds of its scalar parameters at every call."""
    size: int
    names: list[list[Buffer | Var]]
    """For each place that calls it, the buffers and variables there. The first are its own."""


def outline(function: Function, assumptions: Sequence[Expr]) -> tuple[Function, list[Group]]:
    """The function with calls in the place of its groups, and the distinct groups."""
    outliner = _Outliner(function, assumptions)
    body = outliner.root(function.body)
    return replace(function, body=body), list(outliner.groups.values())


class _Outliner:
    def __init__(self, function: Function, assumptions: Sequence[Expr]) -> None:
        self.groups: dict[str, Group] = {}
        self._inputs, self._in_place = set(function.params) - function.outputs, function.in_place
        self._assumptions = {fact: set(variables(fact)) for fact in assumptions}
        self._analyzer = Analyzer().assuming(all_of(assumptions))
        self._definitions: dict[Var, Let] = {}
        self._unpassed = int64_scalars(function)  # `limit_scalars` must see all their arithmetic

    def root(self, body: Stmt) -> Stmt:
        statements = statements_of(body)
        for statement in statements:
            if isinstance(statement, Let):
                self._define(statement)
        if statements and isinstance(last := statements[-1], Block):
            if all(isinstance(each, Let | Allocate) for each in statements[:-1]):
                return block([*statements[:-1], self.root(last)])
        parts = _parts_of(statements)
        sizes = [node_count(part) if For in part.symbols else 0 for part in parts]
        if sum(sizes) < _MIN_PROGRAM_SIZE or sum(map(bool, sizes)) < 2:
            return body
        pairs = zip(parts, sizes, strict=True)
        return block(self._called(part, size) if size else part for part, size in pairs)

    def _define(self, let: Let) -> None:
        var, value = let.var, let.value
        if not self._unpassed.isdisjoint(variables(value)):
            self._unpassed.add(var)
        elif var.dtype == INDEX and is_pure(value):
            self._definitions[var] = let
            if (least := self._analyzer.range(value)[0]) is not None:
                self._assumptions[index(least) <= var] = {var}
                self._analyzer = self._analyzer.given(var, value)

    def _called(self, part: Stmt, size: int) -> Stmt:
        """The call that replaces `part`, or `part` itself if it uses what cannot be passed."""
        body, used = self._with_definitions(part)
        if any(v in self._unpassed or v.dtype in (HANDLE, "int64") or v.lanes > 1 for v in used):
            return part
        facts = all_of(fact for fact, named in self._assumptions.items() if named <= used)
        written = written_buffers(body, self._inputs)
        in_place = tuple(pair for pair in self._in_place if body.symbols.issuperset(pair))
        key, objects = serialize(
            [body, facts, *chain(*in_place)], lambda value: _structure(value, written)
        )
        buffers = [each for each in objects if isinstance(each, Buffer)]
        own = set(allocated_buffers(body))
        passed = [buffer for buffer in buffers if buffer not in own]
        scalars = [each for each in objects if isinstance(each, Var) and each in used]
        if key not in self.groups:
            params: list[Buffer | Scalar] = [*passed, *(Scalar(v, v.dtype) for v in scalars)]
            name, outputs = f"group{len(self.groups) + 1}", frozenset(written - own)
            function = Function(name, tuple(params), (), outputs, body, in_place=in_place)
            self.groups[key] = Group(function, facts, size, [])
        group = self.groups[key]
        group.names.append([each for each in objects if isinstance(each, Buffer | Var)])
        arguments = (*(Address(buffer, index(0), ()) for buffer in passed), *scalars)
        return Evaluate(Invoke(group.function.name, arguments, index(0), CallSite()))

    def _with_definitions(self, body: Stmt) -> tuple[Stmt, set[Var]]:
        """`body`, and the variables that it takes from outside.

        It repeats a `Let` whose operands it takes anyway, so that the passes see how they relate.
        """
        used = _free_variables(body)
        lets = [let for var, let in self._definitions.items() if var in used]
        lets = [let for let in lets if used.issuperset(variables(let.value))]
        return block([*lets, *statements_of(body)]), used - {let.var for let in lets}


def _parts_of(statements: Sequence[Stmt]) -> list[Stmt]:
    """Each statement alone, but neighbours in a block with a buffer that may stay in registers."""
    uses: dict[Buffer, set[int]] = defaultdict(set)
    in_memory: set[Buffer] = set()
    for position, statement in enumerate(statements):
        for buffer, is_constant in _accesses(statement):
            uses[buffer].add(position)
            if not is_constant:
                in_memory.add(buffer)
    starting: dict[int, list[Allocate]] = defaultdict(list)
    for each in statements:
        if isinstance(each, Allocate) and may_fit_registers(each.buffer):
            at = uses[each.buffer]
            if at and each.buffer not in in_memory and max(at) - min(at) < len(at):
                if not any(isinstance(statements[position], Let) for position in at):
                    starting[min(at)].append(each)
    moved = {each for group in starting.values() for each in group}
    parts: list[Stmt] = []
    pending: list[Stmt] = []
    end = 0
    for position, statement in enumerate(statements):
        if statement not in moved:
            pending += [*starting[position], statement]
            end = max([end, *(max(uses[each.buffer]) for each in starting[position])])
            if position >= end:
                parts.append(pending[0] if len(pending) == 1 else Block(tuple(pending)))
                pending = []
    return parts


def _accesses(body: Stmt) -> Iterator[tuple[Buffer, bool]]:
    """The buffer of each access, and whether unrolling may make its index a constant."""
    for statement, around in walk_nested(body):
        rolled = {each.var for each in around if isinstance(each, For) and each.width is None}
        for part in own_parts(statement):
            if isinstance(part, Load | Store):
                yield part.buffer, rolled.isdisjoint(variables(*part.indices))
            elif isinstance(part, Address):
                yield part.buffer, False


def _free_variables(body: Stmt) -> set[Var]:
    """Those in the shapes of its buffers too, from which flat indices are made."""
    buffers = (each for each in body.symbols if isinstance(each, Buffer))
    named = variables(*(extent for buffer in buffers for extent in buffer.shape))
    return {*named, *(each for each in body.symbols if isinstance(each, Var))} - body.defined


def _structure(value: Any, written: set[Buffer]) -> Sequence[Any]:
    """All that the passes and the emitter read, but for names."""
    if isinstance(value, Var):
        return type(value).__name__, value.dtype, value.lanes
    if isinstance(value, Node):
        return type(value).__name__, *value.fields()
    if isinstance(value, Buffer):
        return (
            "buffer",
            value.dtype,
            value.shape,
            value.lanes,
            value in written,
            value.has_seven_bits,
        )
    if isinstance(value, Failure):  # it names its stage, and its values are the caller's
        return "failure", id(value)
    if isinstance(value, CallSite):
        return ("site",)
    return type(value).__name__, *(getattr(value, field.name) for field in fields(value))
