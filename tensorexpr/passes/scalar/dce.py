"""Dead code elimination, by marking from the effects along the definitions that they need."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import count

from ...ir.dtypes import INDEX
from ...ir.node import postorder
from ...ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    Evaluate,
    For,
    If,
    Let,
    Prefetch,
    Stmt,
    Store,
    children,
    map_children,
    own_symbols,
)
from ..analysis.accesses import has_effect

_REMOVABLE = frozenset({Let, "register", "stack", "heap"})


def eliminate_dead_code(body: Stmt) -> Stmt:
    """Drops the names that nothing needs, and the buffers with a place that nothing reads.

    The calls and checks in a dropped value stay, unless it is an index: the loop nest names those
    wherever they could be needed.
    """
    if body.symbols.isdisjoint(_REMOVABLE):
        return body
    graph = _Dependences(body)
    live = set(postorder(graph.roots, operands=graph.needs.__getitem__))
    return body if graph.removable <= live else _sweep(body, count(), graph.removable - live)


class _Dependences:
    """Statements are numbered in program order, since the copies of a loop share their names."""

    def __init__(self, body: Stmt) -> None:
        self.needs: dict[int, list[int]] = defaultdict(list)
        self.roots: list[int] = []
        self.removable: set[int] = set()
        self._declared: dict[object, int] = {}
        self._numbers = count()
        self._add(body, [])

    def _add(self, statement: Stmt, around: list[int]) -> None:
        number, declared = next(self._numbers), self._declared
        read = own_symbols(statement)
        self.needs[number] += [*around, *(declared[each] for each in read if each in declared)]
        match statement:
            case Block() | For() | If():
                if isinstance(statement, For):
                    declared.pop(statement.var, None)
                for child in children(statement):
                    self._add(child, [number])
                return
            case Let(var):
                declared[var] = number
            case Allocate(buffer, storage) if storage != "memory":
                declared[buffer] = number
            case Store(buffer, indices) | Prefetch(buffer, indices) if (
                buffer in declared and not has_effect(*indices)
            ):
                self.needs[declared[buffer]].append(number)
            case _:
                self.needs[number] += [declared[s] for s in statement.symbols if s in declared]
                self.roots.append(number)
                return
        self.removable.add(number)
        if _effect(statement) is not NOTHING:  # what is left of it needs the same
            self.roots += self.needs[number]


def _effect(statement: Stmt) -> Stmt:
    """What is left of a statement whose result nothing needs."""
    match statement:
        case Let(_, value) | Store(_, _, value) if value.dtype != INDEX and has_effect(value):
            return Evaluate(value)
    return NOTHING


def _sweep(statement: Stmt, numbers: Iterator[int], dead: set[int]) -> Stmt:
    if next(numbers) in dead:
        return _effect(statement)
    return map_children(statement, lambda child: _sweep(child, numbers, dead))
