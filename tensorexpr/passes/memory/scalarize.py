"""Turns small local buffers whose indices are all constant into scalar and vector variables."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from ...ir.errors import OutOfRangeError
from ...ir.expr import Const, Expr, Select, all_of, chain, variables
from ...ir.memory import ALIGNMENT, Address, Buffer
from ...ir.node import rewrite
from ...ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    For,
    If,
    Let,
    Prefetch,
    Stmt,
    Store,
    allocated_buffers,
    block,
    map_children,
    map_own_expressions,
)
from ...ir.vector import FirstLanes
from ..analysis.accesses import (
    MemoryAccess,
    access_of,
    certain_nodes,
    is_pure,
    own_parts,
    walk_nested,
)
from ..scalar.dce import eliminate_dead_code
from .registers import RegisterLayout, Slot

MAX_VARIABLES = 64


@dataclass(frozen=True)
class Verdict:
    """What became of a buffer. If any copy of it stayed an array, that is the verdict."""

    storage: Literal["scalars", "vectors"] | None
    variables: int = 0
    """How many the largest copy has."""
    reason: str = ""
    """Why it stayed an array."""


def scalarize(body: Stmt) -> tuple[Stmt, dict[Buffer, Verdict]]:
    """The new body, and a verdict on each buffer that the loop nest allocated."""
    converted: list[_Local] = []
    while True:
        found = _find_locals(body)
        for local in found:
            local.plan()
        ready = [local for local in found if not local.reason]
        if not ready:
            break
        converted += ready
        whole = _convert(body, iter(found), {})
        body = eliminate_dead_code(whole)
        if body is whole:  # otherwise, a read that kept another buffer an array may be gone
            break
    live = set(allocated_buffers(body))
    registers: dict[Buffer, list[Buffer]] = {}
    for local in converted:
        own = [slot.register for slot in local.slots if slot.register in live]
        original = local.buffer.original
        registers[original] = max(registers.get(original, own), own, key=len)
    verdicts = {
        buffer: Verdict("vectors" if any(r.lanes > 1 for r in own) else "scalars", len(own))
        for buffer, own in registers.items()
    }
    arrays = (local for local in reversed(found) if local.reason)
    return body, verdicts | {a.buffer.original: Verdict(None, reason=a.reason) for a in arrays}


def may_fit_registers(buffer: Buffer) -> bool:
    size = buffer.constant_bytes
    return size is not None and size <= MAX_VARIABLES * ALIGNMENT


class _Use(NamedTuple):
    access: MemoryAccess
    loops: int
    writes: bool


@dataclass(eq=False)
class _Local:
    """One declaration of a buffer, and what happens to it while that is in scope."""

    buffer: Buffer
    depth: int
    """How many loops and conditions are around the declaration."""
    declared_at: int
    defined_at: dict[Expr, int]
    """The position in the program of each variable's latest definition so far."""
    reason: str = ""
    uses: list[_Use] = field(default_factory=list)
    changing: set[Expr] = field(default_factory=set)
    """The terms of masks that may take several values in the buffer's lifetime."""
    layout: RegisterLayout = field(init=False)
    slots: list[Slot] = field(default_factory=list)
    read_masks: dict[Slot, set[Expr]] = field(default_factory=dict)
    """The terms that the masks of all reads of a variable have in common."""

    def note(self, access: MemoryAccess, around: tuple[For | If, ...], writes: bool) -> None:
        loops = [outer for outer in around[self.depth :] if isinstance(outer, For)]
        self.reason = self.reason or _obstacle(access, loops)
        if not self.reason:
            self.uses.append(_Use(access, len(loops), writes))
            self.changing.update(filter(self._changes, _mask_terms(access)))

    def _changes(self, term: Expr) -> bool:
        inside = (self.defined_at.get(var, -1) > self.declared_at for var in variables(term))
        return any(inside) or not is_pure(term)

    def plan(self) -> None:
        """Chooses the variables, or gives the reason why there can be none."""
        if self.reason:
            return
        vectors = [use for use in self.uses if use.writes and use.access.lanes > 1]
        vectors.sort(key=lambda use: (-use.loops, -use.access.reach))  # the busiest fit exactly
        self.layout = RegisterLayout(
            self.buffer, ((_elements(use.access), use.access.lanes) for use in vectors)
        )
        for access in (use.access for use in self.uses if not use.writes):
            for slot in self.layout.slots(_elements(access)):
                terms = set(_mask_terms(access) if _lines_up(access, slot) else ())
                self.read_masks[slot] = self.read_masks.get(slot, terms) & terms
        if len(self.read_masks) > MAX_VARIABLES:
            self.reason = (
                f"it would take {len(self.read_masks)} variables, and the limit is {MAX_VARIABLES}"
            )
        touched = {element for use in self.uses for element in _elements(use.access)}
        self.slots = self.layout.slots(sorted(touched))

    def write(self, access: MemoryAccess, value: Expr) -> Stmt:
        elements = _elements(access)
        terms = _mask_terms(access)
        match self.layout.slots(elements):
            case [slot] if _lines_up(access, slot):
                # Lanes that every read masks off as well need not keep their values.
                unread = self.read_masks.get(slot, set()) - self.changing
                terms = [term for term in terms if term not in unread]
        if terms:
            value = Select(all_of(terms), value, self.layout.read(elements, access.lanes))
        return self.layout.write(elements, value)


def _elements(access: MemoryAccess) -> range:
    assert isinstance(access.offset, Const)
    return range(access.offset.value, access.offset.value + access.reach)


def _lines_up(access: MemoryAccess, slot: Slot) -> bool:
    return _elements(access).start == slot.elements.start and access.lanes == slot.register.lanes


def _mask_terms(access: MemoryAccess) -> list[Expr]:
    """The terms of the mask, less those that the access's reach accounts for."""
    terms = [] if access.mask is None else chain("&", access.mask)
    return [t for t in terms if not (isinstance(t, FirstLanes) and isinstance(t.count, Const))]


def _obstacle(access: MemoryAccess, loops: list[For]) -> str:
    for loop in loops:
        if loop.kind == "parallel":
            return f"the threads of the parallel loop {loop.var.name} share it"
    if isinstance(access.offset, Const):
        return ""
    problem = f"its index {access.offset} is not constant"
    if not is_pure(access.offset):
        return f"{problem}: it depends on data"
    used = set(variables(access.offset))
    rolled = [loop.var.name for loop in loops if loop.var in used]
    return f"{problem}: unroll or vectorize {', '.join(rolled)}" if rolled else problem


def _find_locals(body: Stmt) -> list[_Local]:
    """Each declaration of memory in program order. Those of one buffer have disjoint scopes."""
    found: list[_Local] = []
    current: dict[Buffer, _Local] = {}
    defined_at: dict[Expr, int] = {}
    for position, (statement, around) in enumerate(walk_nested(body)):
        if isinstance(statement, For | Let):
            defined_at[statement.var] = position
        elif isinstance(statement, Allocate) and statement.storage == "memory":
            buffer = statement.buffer
            found.append(_Local(buffer, len(around), position, defined_at))
            current[buffer] = found[-1]
            if buffer.constant_bytes is None:
                found[-1].reason = f"its size, {buffer.size}, is not constant"
        for item in own_parts(statement, current):
            if isinstance(item, Address) and item.buffer in current:
                current[item.buffer].reason = "its address is passed to an external call"
            elif (access := access_of(item)) and access.buffer in current:
                _check_range(access, statement, around)
                current[access.buffer].note(access, around, writes=item is statement)
    return found


def _check_range(access: MemoryAccess, statement: Stmt, around: tuple[For | If, ...]) -> None:
    """Refuses a constant index beyond the buffer, unless the access may never run."""
    if not isinstance(offset := access.offset, Const) or access.mask is not None:
        return
    if not isinstance(size := access.buffer.size, Const):
        return
    if 0 <= offset.value <= size.value - access.lanes or not all(map(_is_entered, around)):
        return
    certain = [access_of(statement), *map(access_of, certain_nodes(statement))]
    if access.load() in {other.load() for other in certain if other}:
        element = offset.value if offset.value < 0 else offset.value + access.lanes - 1
        raise OutOfRangeError(
            f"stage {access.buffer.name}: element {element} is accessed, but its buffer has "
            f"{size.value} elements. Keep the index in range, or guard it with te.if_then_else."
        )


def _is_entered(outer: For | If) -> bool:
    """Whether the body is certain to run."""
    match outer:
        case For(_, Const(start), Const(stop)):
            return bool(start < stop)
    return False


def _convert(statement: Stmt, declared: Iterator[_Local], current: dict[Buffer, _Local]) -> Stmt:
    """Rewrites in program order, meeting the declarations as `_find_locals` did."""

    def converted(item: Expr | Stmt) -> tuple[_Local, MemoryAccess] | None:
        access = access_of(item)
        return (current[access.buffer], access) if access and access.buffer in current else None

    def read(node: Expr) -> Expr:
        found = converted(node)
        return found[0].layout.read(_elements(found[1]), node.lanes) if found else node

    if isinstance(statement, Block):
        result: list[Stmt] = []
        for inner in statement.body:
            if isinstance(inner, Allocate) and inner.storage == "memory":
                local = next(declared)
                current.pop(inner.buffer, None)
                if not local.reason:
                    current[inner.buffer] = local
                    result += [Allocate(slot.register, "register") for slot in local.slots]
                    continue
            result.append(_convert(inner, declared, current))
        return block(result)
    done: dict[Expr, Expr] = {}
    statement = map_own_expressions(statement, lambda expr: rewrite(expr, read, done, current))
    if isinstance(statement, Store) and (found := converted(statement)):
        return found[0].write(found[1], statement.value)
    if isinstance(statement, Prefetch) and statement.buffer in current:
        return NOTHING
    return map_children(statement, lambda child: _convert(child, declared, current))
