"""The loop IR: immutable statements, and the function that holds them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Literal, TypeAlias

from .arith.polynomial import simplify_node
from .displayable import as_text
from .expr import CallSite, Const, Expr, Var
from .memory import Buffer, Failure, Storage
from .node import postorder, rewrite

LoopKind: TypeAlias = Literal["serial", "parallel", "vectorized", "unrolled"]


class Stmt:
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
    return isinstance(statement, Let | Allocate)


def statements_of(statement: Stmt) -> tuple[Stmt, ...]:
    return statement.body if isinstance(statement, Block) else (statement,)


def when(condition: Expr, body: Stmt, otherwise: Stmt = NOTHING) -> Stmt:
    if isinstance(condition, Const):
        return body if condition.value else otherwise
    return NOTHING if body is NOTHING and otherwise is NOTHING else If(condition, body, otherwise)


def children(statement: Stmt) -> tuple[Stmt, ...]:
    match statement:
        case Block(body):
            return body
        case For():
            return (statement.body,)
        case If(_, body, otherwise):
            return (body, otherwise)
    return ()


def map_children(statement: Stmt, change: Callable[[Stmt], Stmt]) -> Stmt:
    match statement:
        case Block(body):
            return block(map(change, body))
        case For():
            inside = change(statement.body)
            return NOTHING if inside is NOTHING else replace(statement, body=inside)
        case If(condition, then, otherwise):
            return when(condition, change(then), change(otherwise))
    return statement


def transform(statement: Stmt, rule: Callable[[Stmt], Stmt]) -> Stmt:
    """Rebuild `statement` from the inside out through `rule`."""
    return rule(map_children(statement, lambda child: transform(child, rule)))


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


def map_own_expressions(statement: Stmt, change: Callable[[Expr], Expr]) -> Stmt:
    updates: dict[str, Any] = {}
    for name in _EXPRESSION_FIELDS[type(statement)]:
        value = getattr(statement, name)
        if value is not None:
            updates[name] = tuple(map(change, value)) if isinstance(value, tuple) else change(value)
    return replace(statement, **updates) if updates else statement  # type: ignore[type-var]


def rewrite_expressions(
    statement: Stmt, rule: Callable[[Expr], Expr], done: dict[Expr, Expr] | None = None
) -> Stmt:
    """Pass every expression node in and under `statement` through `rule`, leaves first."""
    results = {} if done is None else done

    def change(inner: Stmt) -> Stmt:
        inner = map_own_expressions(inner, lambda expr: rewrite(expr, rule, results))
        return map_children(inner, change)

    return change(statement)


def specialize(statement: Stmt, values: Mapping[Any, Expr]) -> Stmt:
    """`statement` with variables or terms replaced, and its index arithmetic simplified."""
    return rewrite_expressions(statement, simplify_node, dict(values))
