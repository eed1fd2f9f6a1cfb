"""The loop IR: immutable statements, and the function that holds them."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from operator import is_
from typing import Any, ClassVar, Literal, TypeAlias, TypeGuard

from .arith.polynomial import simplify_node
from .displayable import as_text
from .expr import CallSite, Const, Expr, Var
from .memory import Address, Buffer, Failure, Storage
from .node import Symbols, join_symbols, postorder, rewrite

LoopKind: TypeAlias = Literal["serial", "parallel", "vectorized", "unrolled"]


class Stmt:
    @cached_property
    def symbols(self) -> Symbols:
        """Those of all in and under it, with the kinds of its loops and of its buffers' storage."""
        tags = (self.__dict__.get(name) for name in ("buffer", "kind", "storage"))
        own = [type(self), *filter(None, tags)]
        return join_symbols(own, [*expressions(self), *children(self)])

    @cached_property
    def defined(self) -> frozenset[Expr]:
        """The variables of the loops and the `Let`s in and under it."""
        own = frozenset([self.var] if isinstance(self, (For, Let)) else [])
        return own.union(*(child.defined for child in children(self)))

    def __str__(self) -> str:
        return as_text(self)


@dataclass(frozen=True, eq=False)
class Block(Stmt):
    """Statements in order. A `Let` or an `Allocate` among them holds to the block's end."""

    body: tuple[Stmt, ...]


NOTHING = Block(())


@dataclass(frozen=True, eq=False)
class For(Stmt):
    """`var` runs over [start, stop). Vectorized and unrolled loops stay within [0, width)."""

    var: Var
    start: Expr
    stop: Expr
    body: Stmt
    kind: LoopKind = "serial"
    width: int | None = None
    note: str = ""


@dataclass(frozen=True, eq=False)
class If(Stmt):
    condition: Expr
    body: Stmt
    otherwise: Stmt = NOTHING


@dataclass(frozen=True, eq=False)
class Let(Stmt):
    var: Var
    value: Expr


@dataclass(frozen=True, eq=False)
class Allocate(Stmt):
    """A heap buffer lies `offset` bytes into the scratch block, or into its thread's part of it."""

    buffer: Buffer
    storage: Storage = "memory"
    offset: Expr | None = None


@dataclass(frozen=True, eq=False)
class Store(Stmt):
    """A vector value goes to consecutive elements, in the lanes that `mask` leaves on."""

    buffer: Buffer
    indices: tuple[Expr, ...]
    value: Expr
    mask: Expr | None = None
    streaming: bool = False


@dataclass(frozen=True, eq=False)
class Prefetch(Stmt):
    """A hint. The element need not exist."""

    buffer: Buffer
    indices: tuple[Expr, ...]


@dataclass(frozen=True, eq=False)
class Evaluate(Stmt):
    value: Expr


@dataclass(frozen=True, eq=False, repr=False)
class Invoke(Expr):
    """A call of one of the function's callees, whose scratch starts `offset` bytes into its own."""

    impure: ClassVar[bool] = True
    name: str
    args: tuple[Expr, ...]
    offset: Expr
    site: CallSite

    def _result_dtype(self) -> str:
        return "void"


@dataclass(frozen=True, eq=False)
class Scalar:
    """A number that the caller passes. Inside, an int32 or int64 is an exact index variable."""

    var: Var
    dtype: str


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    params: tuple[Buffer | Scalar, ...]
    """What the caller passes, in the user's order."""
    sizes: tuple[Var, ...]
    """The other variables. Each is by itself a dimension of a parameter, and is read from it."""
    outputs: frozenset[Buffer]
    body: Stmt
    preconditions: tuple[tuple[Expr, Failure], ...] = ()
    """Conditions on the scalars and sizes, tested before anything is written."""
    c_sources: tuple[str, ...] = ()
    """The user's own C, placed ahead of the kernel."""
    shared_scratch: Expr | None = None
    thread_scratch: Expr | None = None
    """Bytes of heap: once for the call, and once more for each thread."""
    callees: tuple[Function, ...] = ()
    """The groups of a large program. They have no callees, sizes or preconditions of their own."""
    in_place: tuple[tuple[Buffer, Buffer], ...] = ()
    """Each output with each input whose array it may be."""
    weights: tuple[Buffer, ...] = ()
    """Those of `params` that the kernel carries, and takes in one block."""

    def may_alias(self, buffer: Buffer) -> bool:
        return any(buffer in pair for pair in self.in_place)

    def __str__(self) -> str:
        return as_text(self)


def block(statements: Iterable[Stmt]) -> Stmt:
    """The statements in order, with inner blocks spliced in unless they declare something."""
    flat: list[Stmt] = []
    for statement in statements:
        if isinstance(statement, Block) and not any(map(_declares, statement.body)):
            flat.extend(statement.body)
        else:
            flat.append(statement)
    if all(map(_declares, flat)):
        return NOTHING
    return flat[0] if len(flat) == 1 else Block(tuple(flat))


def _declares(statement: Stmt) -> bool:
    return isinstance(statement, (Let, Allocate))


def is_parallel(statement: Stmt) -> TypeGuard[For]:
    return isinstance(statement, For) and statement.kind == "parallel"


def is_vectorized(statement: Stmt) -> TypeGuard[For]:
    return isinstance(statement, For) and statement.kind == "vectorized"


def statements_of(statement: Stmt) -> tuple[Stmt, ...]:
    return statement.body if isinstance(statement, Block) else (statement,)


def when(condition: Expr, body: Stmt, otherwise: Stmt = NOTHING) -> Stmt:
    if isinstance(condition, Const):
        return body if condition.value else otherwise
    return NOTHING if body is NOTHING and otherwise is NOTHING else If(condition, body, otherwise)


def children(statement: Stmt) -> tuple[Stmt, ...]:
    if isinstance(statement, Block):
        return statement.body
    if isinstance(statement, For):
        return (statement.body,)
    return (statement.body, statement.otherwise) if isinstance(statement, If) else ()


def with_children(statement: Stmt, parts: Sequence[Stmt]) -> Stmt:
    """A statement that does not change stays the same object, with what is cached on it."""
    if all(map(is_, parts, children(statement))):
        return statement
    if isinstance(statement, For):
        return NOTHING if parts[0] is NOTHING else replace(statement, body=parts[0])
    return when(statement.condition, *parts) if isinstance(statement, If) else block(parts)


def map_children(statement: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    parts = children(statement)
    return with_children(statement, list(map(change, parts))) if parts else statement


def transform(
    statement: Stmt, rule: Callable[[Stmt], Stmt], only: Collection[object] | None = None
) -> Stmt:
    """Rebuild `statement` from the inside out through `rule`, where one of `only` occurs."""
    if only is not None and statement.symbols.isdisjoint(only):
        return statement
    return rule(map_children(statement, lambda child: transform(child, rule, only)))


def walk(statement: Stmt) -> Iterator[Stmt]:
    """Every statement, in program order."""
    stack = [statement]
    while stack:
        current = stack.pop()
        yield current
        stack.extend(reversed(children(current)))


_EXPRESSION_FIELDS: dict[type[Stmt], tuple[str, ...]] = {
    Block: (),
    For: ("start", "stop"),
    If: ("condition",),
    Let: ("value",),
    Allocate: ("offset",),
    Store: ("indices", "value", "mask"),
    Prefetch: ("indices",),
    Evaluate: ("value",),
}


def expressions(statement: Stmt) -> list[Expr]:
    """The expressions that this statement itself evaluates."""
    found: list[Expr] = []
    for name in _EXPRESSION_FIELDS[type(statement)]:
        value = getattr(statement, name)
        if value is not None:
            found.extend(value if isinstance(value, tuple) else [value])
    return found


def all_nodes(statement: Stmt) -> list[Expr]:
    """Every expression node in and under `statement`."""
    return postorder(expr for inner in walk(statement) for expr in expressions(inner))


def own_symbols(statement: Stmt) -> Symbols:
    """Those of the expressions that this statement itself evaluates."""
    return join_symbols((), expressions(statement))


def allocated_buffers(body: Stmt) -> list[Buffer]:
    return [each.buffer for each in walk(body) if isinstance(each, Allocate)]


def stored_buffers(body: Stmt) -> list[Buffer]:
    """In program order, once for each store."""
    return [each.buffer for each in walk(body) if isinstance(each, Store)]


def written_buffers(body: Stmt, inputs: set[Buffer | Scalar]) -> set[Buffer]:
    """Those that it stores to, and those but `inputs` whose address it hands to a call."""
    addressed = {node.buffer for node in all_nodes(body) if isinstance(node, Address)}
    return (addressed - inputs).union(stored_buffers(body))


def map_own_expressions(statement: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    state = statement.__dict__
    updates: dict[str, Any] = {}
    for name in _EXPRESSION_FIELDS[type(statement)]:
        if isinstance(old := state[name], tuple):
            if not all(map(is_, parts := tuple(map(change, old)), old)):
                updates[name] = parts
        elif old is not None and (new := change(old)) is not old:
            updates[name] = new
    if "condition" in updates:
        return when(updates["condition"], *children(statement))
    return replace(statement, **updates) if updates else statement  # type: ignore[type-var]


def rewrite_expressions(
    statement: Stmt,
    rule: Callable[[Expr], Expr],
    done: dict[Expr, Expr] | None = None,
    only: Collection[object] | None = None,
) -> Stmt:
    """Pass the expressions in and under `statement` through `rewrite`."""
    results = {} if done is None else done

    def change(inner: Stmt) -> Stmt:
        return map_own_expressions(inner, lambda expr: rewrite(expr, rule, results, only))

    return transform(statement, change, only)


def substitute_in(
    statement: Stmt, replacements: Mapping[Any, Expr], only: Collection[object] | None = None
) -> Stmt:
    """`statement` with the given nodes replaced, all at once."""
    if not replacements:
        return statement
    return rewrite_expressions(statement, lambda node: node, dict(replacements), only)


def specialize(statement: Stmt, values: Mapping[Any, Expr]) -> Stmt:
    """`statement` with variables or terms replaced, and the arithmetic on them simplified."""
    only = frozenset().union(*(term.symbols for term in values))
    return rewrite_expressions(statement, simplify_scalar, dict(values), only)


def simplify_scalar(node: Expr) -> Expr:
    """The normal form of indices knows nothing of vectors."""
    return simplify_node(node) if node.lanes == 1 else node
