"""Turns expression DAGs into shallow trees, by naming the terms that repeat or lie deep.

A term under a lazy `Select` is named as `guard ? term : 0`, so it is evaluated exactly when it
would have been, and the statements stay flat however deeply the conditions nest.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ...ir.dtypes import HANDLE, INDEX, itemsize
from ...ir.errors import LimitError
from ...ir.expr import TRUE, Binary, Const, Expr, Not, Select, Var, constant
from ...ir.guards import branch_guards, evaluation_guards, is_lazy
from ...ir.limits import MAX_EXPRESSION_NODES
from ...ir.memory import Address
from ...ir.node import EFFECT, nodes_with, postorder, rewrite
from ...ir.stmt import (
    Block,
    Let,
    Stmt,
    Store,
    block,
    expressions,
    map_children,
    map_own_expressions,
    own_symbols,
    statements_of,
)
from ...ir.vector import Broadcast, FirstLanes
from ..bindings import with_definitions

_MAX_DEPTH = 32
_MAX_INLINE_INDEX_NODES = 24


def eliminate_common_subexpressions(body: Stmt) -> Stmt:
    result: list[Stmt] = []
    for group in _groups(statements_of(body)):
        roots = [expr for statement in group for expr in expressions(statement)]
        lets, trees = ([], {}) if _is_small_tree(roots) else _Sharing(roots).run()
        changes = [map_own_expressions(s, trees.__getitem__) for s in group] if lets else group
        for changed in with_definitions(changes, lets):
            result.append(
                eliminate_common_subexpressions(changed)
                if isinstance(changed, Block)
                else map_children(changed, eliminate_common_subexpressions)
            )
    return block(result)


def _is_small_tree(roots: list[Expr]) -> bool:
    """Whether no term repeats, and none can lie deep. That is so of most statements."""
    order = postorder(roots)
    terms = {node for node in order if node.operands or node.impure}
    uses = [each for each in (*roots, *(o for n in order for o in n.operands)) if each in terms]
    return len(uses) == len(terms) < _MAX_DEPTH


def _groups(statements: Sequence[Stmt]) -> Iterator[list[Stmt]]:
    """Runs that share terms: Lets and plain stores that do not read each other, and one more."""
    group: list[Stmt] = []
    defined: set[object] = set()
    for statement in statements:
        read = own_symbols(statement)
        is_after_store = any(isinstance(each, Store) for each in group[-1:])
        is_plain = isinstance(statement, Store) and EFFECT not in read
        may_write = Address in read and EFFECT in read
        if group and (
            may_write or not defined.isdisjoint(read) or (is_after_store and not is_plain)
        ):
            yield group
            group, defined = [], set()
        group.append(statement)
        if isinstance(statement, Let) and not may_write:
            defined.add(statement.var)
        elif isinstance(statement, Store) and is_plain and _hides_repeats(statement):
            defined.add(statement.buffer)
        else:
            yield group
            group, defined = [], set()
    if group:
        yield group


def _hides_repeats(store: Store) -> bool:
    """gcc shares terms with the next store, but not those in branches, nor across stored bytes."""
    return Select in store.symbols or itemsize(store.buffer.dtype) == 1


@dataclass(frozen=True, eq=False, repr=False)
class _Test(Expr):
    """Marks the condition of a lazy Select, so that no part of a guard is a term of the program."""

    condition: Expr


def _mark_test(node: Expr) -> Expr:
    if not is_lazy(node):
        return node
    return node.with_operands([_Test(node.operands[0]), *node.operands[1:]])


@dataclass(eq=False, slots=True)
class _GuardedTerm:
    """A term, and the guard under which one copy of it is evaluated."""

    node: Expr
    guard: Expr


class _Sharing:
    def __init__(self, roots: list[Expr]) -> None:
        self._roots = roots
        self._marked = roots
        self._guards: dict[Expr, Expr] = {}
        if any(map(is_lazy, nodes_with({Select}, roots))):
            done: dict[Expr, Expr] = {}
            self._marked = [rewrite(root, _mark_test, done) for root in roots]
            self._guards = _guards_known_in_time(self._marked)
        self._uses: dict[Expr, dict[Expr, _GuardedTerm]] = defaultdict(dict)
        self._operands: dict[_GuardedTerm, list[_GuardedTerm]] = {}

    def _use(self, node: Expr, path: Expr = TRUE) -> _GuardedTerm:
        guard, copies = self._guards.get(node, path), self._uses[node]
        if guard not in copies:
            copies[guard] = _GuardedTerm(node, guard)
        return copies[guard]

    def _operands_of(self, use: _GuardedTerm) -> list[_GuardedTerm]:
        if use not in self._operands:
            if len(self._operands) > 2 * MAX_EXPRESSION_NODES:  # guards are counted too
                raise LimitError(
                    "an expression has too many terms, because its conditions read "
                    "the values that they guard. Use compute_root or compute_at on some of "
                    "the stages that are inlined into it."
                )
            paths = [use.guard] * len(use.node.operands)
            if is_lazy(use.node):
                paths[1:] = branch_guards(use.guard, use.node)
            self._operands[use] = list(map(self._use, use.node.operands, paths))
        return self._operands[use]

    def run(self) -> tuple[list[Stmt], dict[Expr, Expr]]:
        """The Lets, and what each root becomes after them."""
        roots = list(map(self._use, self._marked))
        named: set[_GuardedTerm] = set()
        guards: list[_GuardedTerm] = []
        while True:  # a guard repeats the tests in it, which may need guards in turn
            self._choose_names(roots + guards, named)
            known, guards = guards, [self._use(u.guard) for u in named if u.guard is not TRUE]
            if len(guards) == len(known):
                break
        if not named:
            return [], {}

        def needs(use: _GuardedTerm) -> list[_GuardedTerm]:
            return [*([self._use(use.guard)] if use in named else []), *self._operands_of(use)]

        lets: list[Stmt] = []
        trees: dict[_GuardedTerm, Expr] = {}
        for use in postorder(roots, operands=needs):
            operands = [trees[operand] for operand in self._operands_of(use)]
            tree = operands[0] if isinstance(use.node, _Test) else use.node.with_operands(operands)
            if use in named and not isinstance(tree, Const | Var):
                lets.append(
                    Let(var := Var("t", tree.dtype, tree.lanes), self._guarded(use, tree, trees))
                )
                tree = var
            trees[use] = tree
        return lets, {root: trees[use] for root, use in zip(self._roots, roots, strict=True)}

    def _guarded(self, use: _GuardedTerm, tree: Expr, trees: dict[_GuardedTerm, Expr]) -> Expr:
        if use.node.impure:  # if another copy has run, this one takes its result
            for guard, copy in self._uses[use.node].items():
                if copy in trees:
                    tree = Select(trees[self._use(guard)], trees[copy], tree)
        if use.guard is TRUE:
            return tree
        zero = constant(0, tree.dtype)
        idle = zero if tree.lanes == 1 else Broadcast(zero, tree.lanes)
        return Select(trees[self._use(use.guard)], tree, idle)

    def _choose_names(self, roots: list[_GuardedTerm], named: set[_GuardedTerm]) -> None:
        """Adds to `named` the terms that repeat or lie deep."""
        order = postorder(roots, operands=self._operands_of)
        inline = _cheap_terms([use.node for use in order])
        copies = Counter(roots)
        for use in reversed(order):
            repeats = copies[use] > 1 or (use.node.impure and len(self._uses[use.node]) > 1)
            if repeats and use.node not in inline:
                named.add(use)
            for operand in self._operands_of(use):
                copies[operand] += 1 if use in named else copies[use]
        depths: dict[_GuardedTerm, int] = {}
        for use in order:
            depth = 1 + max((depths[operand] for operand in self._operands_of(use)), default=0)
            if depth > _MAX_DEPTH and use.node not in inline:
                named.add(use)
            depths[use] = 0 if use in named else depth


def _guards_known_in_time(roots: list[Expr]) -> dict[Expr, Expr]:
    """When each node is needed, unless telling takes the node's own value.

    That is so for x in `select(select(c, x, 0) > 0, x, 1)`, which then gets a copy for each path.
    """
    guards = evaluation_guards(roots)

    def needs(node: Expr) -> tuple[Expr, ...]:
        guard = guards.get(node, TRUE)
        return (
            node.operands
            if guard is TRUE or not (node.operands or node.impure)
            else (guard, *node.operands)
        )

    order = postorder([*roots, *guards.values()], operands=needs)
    needed_by: dict[Expr, list[Expr]] = defaultdict(list)
    for node in order:
        for needed in needs(node):
            needed_by[needed].append(node)
    cycle_of: dict[Expr, Expr] = {}  # strongly connected components, by Kosaraju's method
    for node in reversed(order):
        cycle_of |= dict.fromkeys(postorder([node], cycle_of, needed_by.__getitem__), node)
    return {n: g for n, g in guards.items() if cycle_of[n] is not cycle_of[g]}


def _cheap_terms(order: list[Expr]) -> set[Expr]:
    """What is better repeated than named. gcc folds a small index sum into an address."""
    cheap: set[Expr] = set()
    sizes: dict[Expr, int] = {}
    for node in order:
        if (
            isinstance(node, Binary)
            and node.dtype == INDEX
            and node.lanes == 1
            and node.op in "+-*"
        ):
            sizes[node] = 1 + sum(sizes.get(operand, 1) for operand in node.operands)
            if sizes[node] <= _MAX_INLINE_INDEX_NODES:
                cheap.add(node)
        elif (
            not (node.operands or node.impure)
            or node.dtype in (HANDLE, "void")
            or isinstance(node, FirstLanes)
            or (isinstance(node, Not) and isinstance(node.a, _Test))
            or (isinstance(node, Broadcast) and isinstance(node.value, Const | Var))
        ):
            cheap.add(node)
    return cheap
