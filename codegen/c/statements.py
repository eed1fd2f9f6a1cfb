"""Statements as C. Each parallel loop becomes a function, so that `restrict` holds inside it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator

from ...ir import dtypes
from ...ir.expr import Const, Expr, ExternCall, Var
from ...ir.memory import Address, Buffer, Fail, Load
from ...ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    Evaluate,
    For,
    Function,
    If,
    Let,
    Prefetch,
    Stmt,
    Store,
    all_nodes,
    expressions,
    statements_of,
    walk,
)
from ...ir.vector import VectorLoad
from . import scratch, vector_memory
from .expressions import Expressions, Scope, Value
from .externs import CALLBACK, STATUS, Externs, callback_type
from .names import Names
from .prelude import Prelude, Type
from .syntax import Lines, c_cast, call, declare, define, guarded, indent, infix

_OPENMP = guarded(
    "defined(_OPENMP)",
    ["#define TX_OMP(directive) _Pragma(directive)"],
    ["#define TX_OMP(directive)"],
)


def is_parallel(statement: Stmt) -> bool:
    return isinstance(statement, For) and statement.kind == "parallel"


def reads(nodes: Iterable[Expr]) -> dict[Var | Buffer, None]:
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


def _uses_heap(statement: Stmt) -> bool:
    return any(isinstance(s, Allocate) and s.storage == "heap" for s in walk(statement))


class Statements:
    def __init__(
        self, c: Prelude, externs: Externs, names: Names, scope: Scope, function: Function
    ) -> None:
        self._c, self._externs, self._names, self._scope = c, externs, names, scope
        self._function = function
        self._registers: set[Buffer] = set()
        self._fence = [f"{vector_memory.fence(c)};"] if _streams(function.body) else []
        self.outlined: list[str] = []
        """The functions that the parallel loops became."""

    def body(self) -> Lines:
        return [*self._block(self._function.body), *self._fence]

    def spell(self, *roots: Expr) -> Expressions:
        return Expressions(self._c, self._externs, self._scope, roots)

    def _block(self, body: Stmt) -> Lines:
        """The lines between a pair of braces."""
        lines: Lines = []
        declared: dict[int, str] = {}
        hidden: Scope = {}
        with self._names.scope():
            for statement in statements_of(body):
                named = _declared_by(statement)
                if named in self._scope:
                    hidden.setdefault(named, self._scope[named])
                lines += self._statement(statement)
                if named is not None:
                    declared[len(lines) - 1] = self._scope[named].code
        self._scope.update(hidden)
        return _mark_unread(lines, declared) if declared else lines

    def _statement(self, statement: Stmt) -> Lines:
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
                return [f"{declare(c.type(t), self._declare(var, t))} = {text};"]
            case Allocate():
                return [self._allocate(statement, code)]
            case Store():
                return [f"{code.store(statement)};"]
            case Prefetch(buffer, (offset,)):
                return [f"{self._prefetch(buffer, code[offset])};"]
            case Evaluate(value):
                return [f"{code[value] if value.dtype == 'void' else c_cast('void', code[value])};"]
        raise AssertionError(f"a {type(statement).__name__} should have been lowered")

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
            return f"_Alignas({scratch.ALIGNMENT}) {element} {name}[{max(1, buffer.size.value)}];"
        assert allocate.storage == "heap" and allocate.offset is not None
        # Not restrict: buffers whose lifetimes are disjoint share memory.
        start = infix(f"(char *){scratch.BLOCK}", "+", code[allocate.offset])
        return f"{element} *{name} = {c_cast(f'{element} *', start)};"

    def _prefetch(self, buffer: Buffer, offset: str) -> str:
        """The address is found in integers, since it may lie outside the buffer."""
        parameters = {"start": "const void *", "offset": "int64_t", "size": "size_t"}
        body = ["__builtin_prefetch((const void *)((uintptr_t)start + (uintptr_t)offset * size));"]
        helper = self._c.function("tx_prefetch", "void", parameters, lambda: body)
        return call(helper, self._scope[buffer].code, offset, dtypes.itemsize(buffer.dtype))

    def _loop(self, loop: For, code: Expressions) -> Lines:
        assert loop.kind == "serial", f"a {loop.kind} loop should have been lowered"
        with self._names.scope():
            stop, once = code[loop.stop], ""
            if not isinstance(loop.stop, Const | Var):
                stop = self._names.fresh(f"{loop.var.name}_stop")
                once = f", {stop} = {code[loop.stop]}"
            return self._for(loop, code[loop.start] + once, stop)

    def _for(self, loop: For, start: str, stop: str) -> Lines:
        t, hidden = Type.held(loop.var.dtype), self._scope.get(loop.var)
        name = self._declare(loop.var, t)
        head = f"for ({self._c.type(t)} {name} = {start}; {name} < {stop}; ++{name}) {{"
        lines = [head, *indent(self._block(loop.body)), "}"]
        if hidden:
            self._scope[loop.var] = hidden
        return lines

    def _parallel(self, loop: For, code: Expressions) -> Lines:
        self._c.define("TX_OMP", "\n".join(_OPENMP))
        outer = dict(self._scope)
        passed = list(self._captures(loop))
        bounds = []
        for name, bound in (("tx_start", loop.start), ("tx_stop", loop.stop)):
            bounds.append(code[bound] if isinstance(bound, Const) else name)
            passed += [] if isinstance(bound, Const) else [(f"int64_t {name}", code[bound])]
        with self._names.scope():
            lines = ['TX_OMP("omp for schedule(static) nowait")', *self._for(loop, *bounds)]
        self._scope.update(outer)
        name = self._c.numbered("tx_parallel", len(self.outlined))
        # Were it inlined early, gcc would forget what restrict says of its parameters.
        head = f"__attribute__((noinline)) static void {name}"
        fence = self._fence if _streams(loop) else []
        self.outlined.append(define(head, (declared for declared, _ in passed), [*lines, *fence]))
        # The other threads may read what this one has streamed.
        before, arguments = list(self._fence), []
        for declared, argument in passed:
            if declared.endswith((" tx_start", " tx_stop")) and not argument.isidentifier():
                before.append(f"{declared} = {argument};")  # once, not in each thread
                argument = declared.split()[-1]
            arguments.append(argument)
        lines = [*before, 'TX_OMP("omp parallel")', f"{call(name, *arguments)};"]
        return ["{", *indent(lines), "}"] if len(before) > len(self._fence) else lines

    def _captures(self, loop: For) -> Iterator[tuple[str, str]]:
        """The parameter and the argument for each thing from outside that the body uses."""
        c, nodes, inside = self._c, all_nodes(loop.body), list(walk(loop))
        touched = {s.buffer: None for s in inside if isinstance(s, Store | Prefetch)}
        written = {s.buffer for s in inside if isinstance(s, Store)}
        written |= {node.buffer for node in nodes if isinstance(node, Address)}
        own = {s.var if isinstance(s, For) else _declared_by(s) for s in inside}
        for named in reads(nodes) | touched:
            if named in own:
                continue
            name, t = self._scope[named]
            if isinstance(named, Buffer) and named not in self._registers:
                is_input = named in self._function.params and named not in self._function.outputs
                const = "const " if is_input or named not in written else ""
                yield f"{const}{c.type(t)} *restrict {name}", name
            elif named in written:
                self._scope[named] = Value(f"(*{name})", t)
                yield f"{c.type(t)} *{name}", f"&{name}"
            else:
                yield declare(c.type(t), name), name
        if _uses_heap(loop):
            sizes = scratch.sizes(self._function)
            part = scratch.thread_part(c, *map(self.spell(*sizes).__getitem__, sizes))
            yield f"void *restrict {scratch.BLOCK}", part
        if may_fail(nodes):
            yield f"int *{STATUS}", STATUS
        if calls_python(nodes):
            yield f"{callback_type(c)} {CALLBACK}", CALLBACK


def _declared_by(statement: Stmt) -> Var | Buffer | None:
    if isinstance(statement, Let):
        return statement.var
    return statement.buffer if isinstance(statement, Allocate) else None


_READ = re.compile(r"\b[A-Za-z]\w*\b(?! = )")
_ELEMENT_ASSIGNED = re.compile(r"^\s*\w+(?=\[)")


def unread(names: Iterable[str], lines: Iterable[str]) -> Lines:
    """Those of `names` that `lines` at most assign to, and that -Wall would call unused."""
    text = "\n".join(_ELEMENT_ASSIGNED.sub("", line) for line in lines)
    found = set(_READ.findall(text))
    return [name for name in names if name not in found]


def _mark_unread(lines: Lines, declared: dict[int, str]) -> Lines:
    uses = (line.partition(" = ")[2] if at in declared else line for at, line in enumerate(lines))
    idle = set(unread(declared.values(), uses))
    return [
        f"{line} (void){declared[at]};" if declared.get(at) in idle else line
        for at, line in enumerate(lines)
    ]
