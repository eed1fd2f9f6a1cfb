"""Loops that compute nothing, and add up what each stage's own would do."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ..bounds.scan.loop_domains import LoopDomain
from ..bounds.scan.scanning import Context
from ..ir.arith.polynomial import normalize
from ..ir.dtypes import BOOL
from ..ir.expr import TRUE, Call, Expr, ExternCall, Select, Var, cast, constant, index, select
from ..ir.guards import evaluation_guards
from ..ir.memory import Buffer, Load, product
from ..ir.node import EFFECT, nodes_with, rewrite
from ..ir.stmt import (
    NOTHING,
    Block,
    Evaluate,
    For,
    If,
    Let,
    Stmt,
    Store,
    block,
    statements_of,
    stored_buffers,
    walk,
    when,
)
from ..lowering.nest import NestBuilder
from ..passes.analysis.accesses import is_pure, replace_buffers
from ..schedule.frozen.stage import LoweredStage
from .operations import EITHER, operations
from .tally import EVALUATIONS, Slot, Tally
from .traffic import stored_tensors

_ZERO = constant(0, "int64")
_ELEMENT = Evaluate(Var("element"))


class _Amount(NamedTuple):
    slot: Slot
    value: Expr
    operands: frozenset[object] | None = None
    """The variables and buffers of operations that may yet leave a loop that changes none."""


_Amounts = list[_Amount]


class _MarkingBuilder(NestBuilder):
    """Each stage's nest stands under a condition that only names it, and each element is marked."""

    def __init__(self, real: NestBuilder) -> None:
        super().__init__(real.bounds, strict_fp=True)  # the blocks of a long sum are not asked for
        self.storage = real.storage
        self.marks: dict[Expr, LoweredStage] = {}

    def stage(self, stage: LoweredStage, context: Context) -> Stmt:
        mark = Var(stage.name, BOOL)
        self.marks[mark] = stage
        return when(mark, self.written_out(stage, context))

    def element(self, stage: LoweredStage, domain: LoopDomain, statement: Stmt) -> Stmt:
        return block([_ELEMENT, NOTHING if stage.is_extern else statement])


@dataclass(frozen=True)
class _Scope:
    stage: LoweredStage | None
    hidden: frozenset[object]
    """The symbols that the counting cannot evaluate."""
    counted: set[Expr] = field(default_factory=set)
    """The operations whose results are at hand."""

    def knows(self, *exprs: Expr) -> bool:
        """The address of a hidden buffer is known."""
        unknown = frozenset().union(*(self.hidden & expr.symbols for expr in exprs))
        has_load = any(Load in expr.symbols for expr in exprs)
        return all(isinstance(symbol, Buffer) and not has_load for symbol in unknown)

    def hiding(self, symbol: object) -> _Scope:
        return replace(self, hidden=self.hidden | {symbol})


class Counting:
    """`statement` fills `counts`. It runs after the real nest, whose root buffers it may read.

    A loop in which the amounts do not change becomes a product, so most of them vanish. An
    operation that does not change in the loops around it counts once, as the C compiler hoists it.
    """

    def __init__(self, real: NestBuilder, real_nest: Stmt) -> None:
        self._schedule, builder = real.schedule, _MarkingBuilder(real)
        nest, self._marks = builder.build(), builder.marks
        self._positions = {stage: at for at, stage in enumerate(self._schedule.stages)}
        self._tensors = {
            real.storage.buffer(t): at for at, t in enumerate(stored_tensors(real.schedule))
        }
        externs = {at for stage, at in self._positions.items() if stage.is_extern}
        self.tally = Tally(len(self._positions), externs)
        draft = self._draft = Buffer("counts", "int64", (index(1),))
        buffers = {each for each in nest.symbols if isinstance(each, Buffer)}
        scope = _Scope(None, frozenset({EFFECT, *(buffers - _lasting(real))}))
        shared = {each.var for each in statements_of(real_nest) if isinstance(each, Let)}
        own = [s for s in statements_of(nest) if not (isinstance(s, Let) and s.var in shared)]
        amounts, loops = self._block(own, scope)
        drafted = block([loops, self._added(amounts)])
        self.counts = replace(draft, shape=(index(max(len(self.tally.slots), 1)),))
        self.statement = replace_buffers(drafted, {draft: self.counts})

    def _block(self, statements: Sequence[Stmt], scope: _Scope) -> tuple[_Amounts, Stmt]:
        """The amounts that can be told outside these statements, and what adds up the others."""
        amounts: _Amounts = []
        kept: list[Stmt] = []
        for statement in statements:
            own, rest = self._statement(statement, scope)
            amounts += own
            kept.append(rest)
            if isinstance(statement, Let) and scope.knows(statement.value):
                kept.append(statement)
            elif isinstance(statement, Let):
                scope = scope.hiding(statement.var)
        outside, inside = _parted(amounts, {each.var for each in kept if isinstance(each, Let)})
        return outside, block([*kept, self._added(inside)])

    def _statement(self, statement: Stmt, scope: _Scope) -> tuple[_Amounts, Stmt]:
        match statement:
            case If(mark, body) if mark in self._marks:
                inside = _Scope(self._marks[mark], scope.hidden)
                amounts, adding = self._block(statements_of(body), inside)
                return [each._replace(operands=None) for each in amounts], adding
            case If():
                return self._branches(statement, scope)
            case For():
                return self._loop(statement, scope)
            case Block(body):
                return self._block(body, scope)
        if (stage := scope.stage) is None:
            return [], NOTHING
        match statement:
            case Evaluate() if statement is _ELEMENT:
                whole = self._schedule.shape(stage.tensors[0])[len(stage.point) :]
                slot = Slot(self._positions[stage], EVALUATIONS)
                return [_Amount(slot, cast(product(whole), "int64"))], NOTHING
            case Store(buffer, indices, value):
                return self._work([value], scope, Load(buffer, indices)), NOTHING
            case Let(_, value):
                return self._work([value], scope), NOTHING
        return [], NOTHING

    def _branches(self, branch: If, scope: _Scope) -> tuple[_Amounts, Stmt]:
        """An index check counts as passed, but without it no load inside is safe."""
        condition, testing = branch.condition, self._work([branch.condition], scope)
        is_known = scope.knows(condition)
        inside = scope if is_known else scope.hiding(Load)
        (taken, body), (skipped, otherwise) = (
            self._block(statements_of(each), replace(inside, counted=set(scope.counted)))
            for each in (branch.body, branch.otherwise)
        )
        if EFFECT in condition.symbols:
            return [*testing, *taken], body
        if not is_known:
            return self._given_up([*taken, *skipped], block([body, otherwise]))
        taken = [a._replace(value=select(condition, a.value, _ZERO)) for a in _joined(taken)]
        skipped = [a._replace(value=select(condition, _ZERO, a.value)) for a in _joined(skipped)]
        return [*testing, *taken, *skipped], when(condition, body, otherwise)

    def _loop(self, loop: For, scope: _Scope) -> tuple[_Amounts, Stmt]:
        start, stop, scope = loop.start, loop.stop, replace(scope, counted=set())
        amounts, body = self._block(statements_of(loop.body), scope)
        if not scope.knows(start, stop):
            return self._given_up(amounts, body)
        outside, inside = _parted(amounts, {loop.var})
        runs, count = normalize(start < stop), cast(normalize(stop - start), "int64")
        changing = {*loop.defined, *stored_buffers(loop), EFFECT}

        def repeated(amount: _Amount) -> _Amount:
            """A vectorized or unrolled loop leaves its results in registers, for outer ones."""
            slot, once, operands = amount
            if operands is not None and operands.isdisjoint(changing):
                return amount
            if operands is None or loop.width is None:
                return _Amount(slot, once * count)
            return _Amount(slot, once * count, operands - {loop.var})

        totals = [
            each._replace(value=select(runs, each.value, _ZERO))
            for each in _joined(map(repeated, outside))
        ]
        body = block([body, self._added(inside)])
        return totals, NOTHING if body is NOTHING else For(loop.var, start, stop, body)

    def _given_up(self, amounts: _Amounts, adding: Stmt) -> tuple[_Amounts, Stmt]:
        written = {each.indices[0] for each in walk(adding) if isinstance(each, Store)}
        self.tally.unknown.update(each.slot for each in amounts)
        self.tally.unknown.update(s for s, at in self.tally.slots.items() if index(at) in written)
        return [], NOTHING

    def _work(self, roots: list[Expr], scope: _Scope, *cells: Load) -> _Amounts:
        """A choice by index costs the side that it takes. One by data costs both, like vectors."""
        if scope.stage is None:
            return []

        def eager(node: Expr) -> Expr:
            if isinstance(node, Select):
                if not (is_pure(node.condition) and scope.knows(node.condition)):
                    return Call(node.dtype, EITHER, node.operands)
            return node

        accessed = [n.buffer for n in nodes_with({Load}, [*cells, *roots]) if isinstance(n, Load)]
        counts: Counter[tuple[str | int, Expr, frozenset[object] | None]] = Counter(
            (self._tensors[buffer], TRUE, None) for buffer in accessed if buffer in self._tensors
        )
        roots = [rewrite(root, eager, only={Select}) for root in roots]
        guards = evaluation_guards(roots)
        for node, kind in operations(roots).items():
            if node not in scope.counted:
                operands = (s for s in node.symbols if isinstance(s, Var | Buffer) or s is EFFECT)
                counts[kind, guards[node], frozenset(operands)] += 1
            if guards[node] is TRUE:
                scope.counted.add(node)
        stage = self._positions[scope.stage]
        if any(ExternCall in root.symbols for root in roots):
            self.tally.externs.add(stage)
        return [
            _Amount(Slot(stage, what), select(guard, constant(count, "int64"), _ZERO), operands)
            for (what, guard, operands), count in counts.items()
        ]

    def _added(self, amounts: _Amounts) -> Stmt:
        totals: dict[Slot, Expr] = defaultdict(lambda: _ZERO)
        for slot, value, _ in amounts:
            totals[slot] += value
        stores = []
        for slot, total in totals.items():
            at = (index(self.tally.slots.setdefault(slot, len(self.tally.slots))),)
            stores.append(Store(self._draft, at, Load(self._draft, at) + total))
        return block(stores)


def _lasting(builder: NestBuilder) -> set[Buffer]:
    """The buffers that hold, after the call, what was read from them during it."""
    schedule = builder.schedule
    inputs = {t for t in schedule.tensor_args if t not in schedule.stage_of}
    roots = {t for s in schedule.stages if not (s.path or s.states) for t in s.tensors}
    overwritten = {source for _, source in builder.bounds.in_place}
    lasting = (inputs | roots).difference(overwritten, schedule.stored_in)
    return set(map(builder.storage.buffer, lasting))


def _parted(amounts: _Amounts, names: set[Var]) -> tuple[_Amounts, _Amounts]:
    """Those without any of `names`, and the others."""
    outside = [each for each in amounts if each.value.symbols.isdisjoint(names)]
    return outside, [each for each in amounts if not each.value.symbols.isdisjoint(names)]


def _joined(amounts: Iterable[_Amount]) -> _Amounts:
    """Adds up those that depend on the same variables, and so will leave the same loops."""
    sums: dict[object, _Amount] = {}
    for each in amounts:
        names = frozenset(symbol for symbol in each.value.symbols if isinstance(symbol, Var))
        key = each.slot, each.operands, names
        sums[key] = each._replace(value=sums[key].value + each.value) if key in sums else each
    return list(sums.values())
