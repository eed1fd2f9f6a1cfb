"""Statements as C. Each parallel loop becomes a function, so that `restrict` holds inside it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...ir.expr import Const, Expr, ExternCall, Var
from ...ir.memory import ALIGNMENT, Address, Buffer, Fail, Load
from ...ir.node import postorder
from ...ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    Evaluate,
    For,
    Function,
    If,
    Invoke,
    Let,
    Prefetch,
    Stmt,
    Store,
    all_nodes,
    expressions,
    is_parallel,
    statements_of,
    walk,
    written_buffers,
)
from ...ir.vector import VectorLoad
from . import scratch
from .expressions import Expressions, Scope, Value
from .operations import vector_memory
from .operations.externs import CALLBACK, STATUS, Externs, callback_type
from .scalar_loops import must_stay_rolled, must_stay_scalar, stay_scalar
from .text.names import Names
from .text.prelude import Prelude, Type
from .text.syntax import Lines, c_cast, call, declare, define, guarded, indent

_OUTLINED = guarded(
    "__has_attribute(noipa)",
    ["#define TX_OUTLINED __attribute__((noipa))"],
    ["#define TX_OUTLINED __attribute__((noinline))"],
)
"""Inlined early, a loop loses its restrict. And gcc 12 can miss its stores, and drop the call."""
_ROLLED = "#pragma GCC unroll 1"
_OPENMP = guarded(
    "defined(_OPENMP)",
    ["#define TX_OMP(directive) _Pragma(directive)"],
    ["#define TX_OMP(directive)"],
)


def outlined_attribute(c: Prelude) -> str:
    return c.define("TX_OUTLINED", "\n".join(_OUTLINED))


def _named_in(nodes: Iterable[Expr]) -> dict[Var | Buffer, None]:
    """The variables and buffers that `nodes` name, in order."""
    return {
        node if isinstance(node, Var) else node.buffer: None
        for node in nodes
        if isinstance(node, Var | Load | VectorLoad | Address)
    }


def calls_python(nodes: Iterable[Expr]) -> bool:
    return any(isinstance(node, ExternCall) and node.packed for node in nodes)


def may_fail(nodes: list[Expr]) -> bool:
    return calls_python(nodes) or any(isinstance(node, Fail) for node in nodes)


def _streams(statement: Stmt) -> bool:
    return any(isinstance(inner, Store) and inner.streaming for inner in walk(statement))


class Statements:
    def __init__(
        self,
        c: Prelude,
        externs: Externs,
        names: Names,
        scope: Scope,
        function: Function,
        stem: str,
        calls: Mapping[str, Callable[[Sequence[str], str], str]],
    ) -> None:
        """The names of its parallel loops start with `stem`. `calls` spell those of its callees."""
        self._stem, self._calls = stem, calls
        self._c, self._externs, self._names, self._scope = c, externs, names, scope
        self._function = function
        self._inputs = set(function.params) - function.outputs
        self._registers: set[Buffer] = set()
        self._from_data: set[Expr] = set()
        self._fence = [f"{vector_memory.fence(c)};"] if _streams(function.body) else []
        self.keeps_loops = False
        """Whether the C compiler is told not to unroll."""
        self.outlined: list[str] = []
        """The functions that the parallel loops became."""

    def body(self) -> Lines:
        return [*self._block(self._function.body), *self._fence]

    def spell(self, *roots: Expr) -> Expressions:
        return Expressions(self._c, self._externs, self._scope, roots)

    @contextmanager
    def _inner_scope(self) -> Iterator[None]:
        outer = dict(self._scope)
        with self._names.scope():
            yield
        self._scope.clear()
        self._scope.update(outer)

    def _block(self, body: Stmt) -> Lines:
        """The lines between a pair of braces."""
        with self._inner_scope():
            return [line for each in statements_of(body) for line in self._statement(each)]

    def _statement(self, statement: Stmt) -> Lines:
        if isinstance(statement, Evaluate) and isinstance(statement.value, Invoke):
            return [f"{self._invoke(statement.value)};"]
        c, code = self._c, self.spell(*expressions(statement))
        match statement:
            case Block():
                return ["{", *indent(self._block(statement)), "}"]
            case For():
                return (self._parallel if is_parallel(statement) else self._loop)(statement, code)
            case If(condition, then, otherwise):
                lines = [f"if ({code[condition]}) {{", *indent(self._block(then))]
                if otherwise is not NOTHING:
                    lines += ["} else {", *indent(self._block(otherwise))]
                return [*lines, "}"]
            case Let(var, value):
                text, t = code.value(value)
                if self._is_from_data(value):
                    self._from_data.add(var)
                return [f"{declare(c.type(t), self._declare(var, t))} = {text};"]
            case Allocate():
                return [self._allocate(statement, code)]
            case Store():
                return [f"{code.store(statement)};"]
            case Prefetch(buffer, (offset,)):
                address = vector_memory.address(
                    c, buffer.dtype, self._scope[buffer].code, code[offset]
                )
                return [f"{call('__builtin_prefetch', address)};"]
            case Evaluate(value):
                return [f"{code[value] if value.dtype == 'void' else c_cast('void', code[value])};"]
        raise AssertionError(f"a {type(statement).__name__} should have been lowered")

    def _invoke(self, invoke: Invoke) -> str:
        code = self.spell(*invoke.operands)
        block = scratch.address(code[invoke.offset])
        return self._calls[invoke.name]([code[argument] for argument in invoke.args], block)

    def _declare(self, named: Var | Buffer, t: Type) -> str:
        name = self._names.fresh(named.name)
        self._scope[named] = Value(name, t)
        return name

    def _allocate(self, allocate: Allocate, code: Expressions) -> str:
        c, buffer = self._c, allocate.buffer
        if allocate.storage == "register":
            self._registers.add(buffer)
            t = Type.held(buffer.dtype, buffer.lanes)
            return f"{c.type(t)} {self._declare(buffer, t)} = {'0' if t.lanes == 1 else '{0}'};"
        self._registers.discard(buffer)
        t = Type.stored(buffer.dtype)
        element, name = c.type(t), self._declare(buffer, t)
        if allocate.storage == "stack":
            assert isinstance(buffer.size, Const)
            return f"_Alignas({ALIGNMENT}) {element} {name}[{max(1, buffer.size.value)}];"
        assert allocate.storage == "heap" and allocate.offset is not None
        # Not restrict: buffers whose lifetimes are disjoint share memory.
        start = scratch.address(code[allocate.offset])
        return f"{element} *{name} = {c_cast(f'{element} *', start)};"

    def _loop(self, loop: For, code: Expressions) -> Lines:
        assert loop.kind == "serial", f"a {loop.kind} loop should have been lowered"
        with self._inner_scope():
            stop, once = code[loop.stop], ""
            if not isinstance(loop.stop, Const | Var):
                stop = self._names.fresh(f"{loop.var.name}_stop")
                once = f", {stop} = {code[loop.stop]}"
            # Bad data could make the range so long that its error would never be raised.
            if self._is_from_data(loop.start, loop.stop) and may_fail(all_nodes(loop.body)):
                stop = f"{stop} && !__atomic_load_n({STATUS}, __ATOMIC_RELAXED)"
            is_rolled = self.keeps_loops and all(isinstance(e, Const) for e in expressions(loop))
            is_rolled |= must_stay_rolled(loop)
            lines = self._for(loop, code[loop.start] + once, stop)
            return [_ROLLED, *lines] if is_rolled else lines

    def _is_from_data(self, *roots: Expr) -> bool:
        return any(isinstance(node, Load) or node in self._from_data for node in postorder(roots))

    def _for(self, loop: For, start: str, stop: str) -> Lines:
        t = Type.held(loop.var.dtype)
        name = self._declare(loop.var, t)
        head = f"for ({self._c.type(t)} {name} = {start}; {name} < {stop}; ++{name}) {{"
        first = [stay_scalar(self._c)] if must_stay_scalar(loop) else []
        return [head, *indent([*first, *self._block(loop.body)]), "}"]

    def _parallel(self, loop: For, code: Expressions) -> Lines:
        self._c.define("TX_OMP", "\n".join(_OPENMP))
        lines = list(self._fence)  # the other threads may read what this one has streamed
        bounds, passed = [], {}
        for end, bound in (("start", loop.start), ("stop", loop.stop)):
            name = code[bound]
            if not isinstance(bound, Const | Var):  # found once, not in each thread
                name = self._names.fresh(f"{loop.var.name}_{end}")
                lines.append(f"int64_t {name} = {code[bound]};")
            if not isinstance(bound, Const):
                passed[f"{self._c.type(Type.held(bound.dtype))} {name}"] = name
            bounds.append(name)
        with self._inner_scope():
            passed |= self._captures(loop)
            shared = ['TX_OMP("omp for schedule(static) nowait")', *self._for(loop, *bounds)]
        name = self._c.numbered(self._stem, len(self.outlined))
        head = f"{outlined_attribute(self._c)} static void {name}"
        self.outlined.append(define(head, passed, shared + (self._fence if _streams(loop) else [])))
        directive = scratch.parallel_directive(scratch.is_per_thread(self._function))
        return [*lines, directive, f"{call(name, *passed.values())};"]

    def _captures(self, loop: For) -> Iterator[tuple[str, str]]:
        """The parameter and the argument for each thing from outside that the body uses."""
        c, nodes, written = self._c, all_nodes(loop.body), written_buffers(loop.body, self._inputs)
        touched = {s.buffer: None for s in walk(loop) if isinstance(s, Store | Prefetch)}
        for named in _named_in(nodes) | touched:
            if named not in self._scope:
                continue
            name, t = self._scope[named]
            if isinstance(named, Buffer) and named not in self._registers:
                const = "" if named in written and named not in self._inputs else "const "
                restrict = "" if self._function.may_alias(named) else "restrict "
                yield f"{const}{c.type(t)} *{restrict}{name}", name
            elif named in written:
                self._scope[named] = Value(f"(*{name})", t)
                yield f"{c.type(t)} *{name}", f"&{name}"
            else:
                yield declare(c.type(t), name), name
        if "heap" in loop.symbols:
            sizes = scratch.sizes(self._function)
            part = scratch.thread_part(c, *map(self.spell(*sizes).__getitem__, sizes))
            yield f"void *restrict {scratch.BLOCK}", part
        if may_fail(nodes):
            yield f"int *{STATUS}", STATUS
        if calls_python(nodes):
            yield f"{callback_type(c)} {CALLBACK}", CALLBACK
