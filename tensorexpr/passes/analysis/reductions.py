"""Finds the reduction that a loop carries from one iteration to the next."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.combiner import Step
from ...ir.expr import Binary, Expr, Select, Var
from ...ir.memory import Buffer, Load
from ...ir.node import postorder, substitute
from ...ir.stmt import (
    Allocate,
    Block,
    For,
    Let,
    Stmt,
    Store,
    children,
    own_symbols,
    walk,
)


class Reduction(NamedTuple):
    """The statement `update` runs `lets`, and then takes `terms` into `cells` by `step`."""

    update: Stmt
    lets: list[Stmt]
    cells: list[Load]
    terms: list[Expr]
    step: Step

    @property
    def operators(self) -> list[str]:
        """One for each cell, or none if the cells depend on each other."""
        found = [op for at in range(len(self.cells)) if (op := self.step.operator(at))]
        return found if len(found) == len(self.cells) else []

    def is_alone_in(self, scope: Stmt) -> bool:
        """Whether nothing else in `scope` touches the buffers of the cells."""
        buffers = {cell.buffer for cell in self.cells}
        inside = sum(_touches(each, buffers) for each in walk(self.update))
        return sum(_touches(each, buffers) for each in walk(scope)) == inside


def _touches(statement: Stmt, buffers: set[Buffer]) -> bool:
    if isinstance(statement, (Allocate, Store)) and statement.buffer in buffers:
        return True
    return not buffers.isdisjoint(own_symbols(statement))


def carried_stores(loop: For) -> list[Store]:
    """Those that write, in every iteration, the same element of a buffer that the loop reads."""
    varying: set[object] = {loop.var}
    read: set[object] = set()
    stores: list[Store] = []
    for statement in walk(loop.body):
        read |= own_symbols(statement)
        match statement:
            case Let(var, value) if not varying.isdisjoint(value.symbols):
                varying.add(var)
            case Allocate(buffer):
                varying.add(buffer)
            case Store(buffer, (offset,)) if varying.isdisjoint({buffer, *offset.symbols}):
                stores.append(statement)
    return [store for store in stores if store.buffer in read]


def reduction_of(loop: For) -> Reduction | None:
    """The one that `loop` carries, if it carries nothing else and may take any order."""
    if not (stores := carried_stores(loop)):
        return None
    update: Stmt = stores[0]
    if len(stores) > 1 or isinstance(stores[0].value, Var):  # a tuple names its values first
        update = next(each for each in walk(loop) if stores[0] in children(each))
    statements = update.body if isinstance(update, Block) else (update,)
    if [each for each in statements if not isinstance(each, Let)] != stores:
        return None
    cells = [Load(store.buffer, store.indices) for store in stores]
    buffers = {cell.buffer for cell in cells}
    lets: list[Stmt] = []
    named: dict[Expr, Expr] = {}
    for each in statements:
        if isinstance(each, Let):
            if buffers.isdisjoint((value := substitute(each.value, named)).symbols):
                lets.append(each)
            else:
                named[each.var] = value
    values = [substitute(store.value, named) for store in stores]
    terms = [term for value in values if (term := _term_of(value, buffers)) is not None]
    if len(terms) < len(values) or len(buffers) < len(cells):
        return None
    old, new = (tuple(Var(name, cell.dtype) for cell in cells) for name in ("old", "new"))
    names = dict(zip((*cells, *terms), (*old, *new), strict=True))
    # Two values may take in the same term.
    combined = (substitute(v, names | {t: n}) for v, t, n in zip(values, terms, new, strict=True))
    reduction = Reduction(update, lets, cells, terms, Step(old, new, tuple(combined)))
    return reduction if reduction.step.commutes() and reduction.is_alone_in(loop) else None


def _term_of(value: Expr, buffers: set[Buffer]) -> Expr | None:
    """The one operand, conditions aside, that `value` has beside what it reads of `buffers`."""

    def sources(node: Expr) -> tuple[Expr, ...]:
        if buffers.isdisjoint(node.symbols) or not isinstance(node, (Binary, Select)):
            return ()
        return node.operands[-2:]

    found = [n for n in postorder([value], operands=sources) if buffers.isdisjoint(n.symbols)]
    return found[0] if len(found) == 1 and found[0].dtype == value.dtype else None
