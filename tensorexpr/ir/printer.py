"""Expressions and loop nests as Python-like text."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from . import dtypes
from .displayable import as_text
from .expr import Binary, Call, Cast, Const, Expr, ExternCall, Not, Read, Select, Text, Var, index
from .memory import Address, Buffer, Fail, Load
from .node import postorder
from .stmt import (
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
    expressions,
)
from .vector import VectorLoad, VectorReduce

_ATOM = 100
_PRECEDENCE = {
    "or": 1, "and": 2, "not": 3, "==": 4, "!=": 4, "<": 4, "<=": 4, "|": 5, "^": 6, "&": 7,
    "<<": 8, ">>": 8, "+": 9, "-": 9, "*": 10, "/": 10, "//": 10, "%": 10,
}  # fmt: skip
_LONGEST_REPEATED_TEXT = 120


@as_text.register
def format_expr(expr: Expr) -> str:
    printer = _Printer(lambda named: named.name)
    definitions, (text,) = printer.expressions([expr])
    return f"{text} where {'; '.join(definitions)}" if definitions else text


@as_text.register
def format_stmt(statement: Stmt) -> str:
    return "\n".join(_Printer(_DistinctNames()).lines(statement, ""))


@as_text.register
def format_function(function: Function) -> str:
    printer = _Printer(_DistinctNames())
    params = ", ".join(
        printer.declaration(p) if isinstance(p, Buffer) else f"{printer.name(p.var)}: {p.dtype}"
        for p in function.params
    )
    lines = [f"def {function.name}({params}):"]
    lines += [f"    require {printer.text(condition)}" for condition, _ in function.preconditions]
    text = "\n".join([*lines, *printer.lines(function.body, "    ")])
    return "\n\n".join([text, *map(format_function, function.callees)])


class _DistinctNames:
    """Numbers buffers that share a name, and variables that share one while both are in scope."""

    def __init__(self) -> None:
        self._names: dict[Var | Buffer, str] = {}
        self._taken: set[str] = set()

    def release(self, named: Var) -> None:
        self._taken.discard(self._names.pop(named, ""))

    def __call__(self, named: Var | Buffer) -> str:
        if named not in self._names:
            name, copies = named.name, 1
            while name in self._taken:
                copies += 1
                name = f"{named.name}_{copies}"
            self._names[named] = name
            self._taken.add(name)
        return self._names[named]


class _Printer:
    def __init__(self, name: Callable[[Var | Buffer], str]) -> None:
        self.name = name
        self.shared_terms = 0

    def declaration(self, buffer: Buffer) -> str:
        lanes = f"x{buffer.lanes}" if buffer.lanes > 1 else ""
        shape = ", ".join(map(self.text, buffer.shape))
        return f"{self.name(buffer)}: {buffer.dtype}{lanes}[{shape}]"

    def text(self, expr: Expr) -> str:
        return self.expressions([expr])[1][0]

    def expressions(self, roots: list[Expr]) -> tuple[list[str], list[str]]:
        """Definitions of the long terms that repeat, and the text of each root."""
        order = postorder(roots)
        uses = Counter(operand for node in order for operand in node.operands)
        definitions: list[str] = []
        done: dict[Expr, tuple[str, int]] = {}
        for node in order:
            text, precedence = self._node(node, done)
            if uses[node] > 1 and len(text) > _LONGEST_REPEATED_TEXT:
                self.shared_terms += 1
                definitions.append(f"${self.shared_terms} = {text}")
                text, precedence = f"${self.shared_terms}", _ATOM
            done[node] = text, precedence
        return definitions, [done[root][0] for root in roots]

    def _node(self, node: Expr, done: dict[Expr, tuple[str, int]]) -> tuple[str, int]:
        def operand(part: Expr, least: int) -> str:
            text, precedence = done[part]
            return text if precedence >= least else f"({text})"

        def listed(parts: Iterable[Expr]) -> str:
            return ", ".join(done[part][0] for part in parts)

        match node:
            case Binary(op, a, b):
                if a.dtype == dtypes.BOOL:
                    op = {"&": "and", "|": "or"}.get(op, op)
                if level := _PRECEDENCE.get(op):
                    left = operand(a, level + (level == _PRECEDENCE["<"]))
                    return f"{left} {op} {operand(b, level + 1)}", level
                text = f"{op}({listed(node.operands)})"
            case Not(a):
                return f"not {operand(a, _ATOM)}", _PRECEDENCE["not"]
            case Select(condition, a, b):
                return f"{operand(a, 1)} if {operand(condition, 1)} else {operand(b, 0)}", 0
            case Const(value, dtype):
                text = _shortest(value, dtype) if dtypes.is_float(dtype) else str(value)
            case Var():
                text = self.name(node)
            case Text(value):
                text = repr(value)
            case Cast(dtypes.INDEX, value) if dtypes.is_integer(value.dtype):
                return done[value]
            case Cast(dtype, value):
                text = f"{dtype}({done[value][0]})"
            case Call() | ExternCall() | Invoke():
                text = f"{node.name}({listed(node.args)})"
            case Read(producer, indices):
                text = f"{producer.name}[{listed(indices)}]"
            case Load(buffer, indices):
                text = self._element(buffer, listed(indices))
            case VectorLoad(buffer, offset, lanes, mask):
                masked = "" if mask is None else f", where={done[mask][0]}"
                text = f"{self.name(buffer)}[{done[offset][0]} :+ {lanes}{masked}]"
            case Address(buffer, offset):
                text = f"&{self.name(buffer)}[{done[offset][0]}]"
            case VectorReduce(op, vector):
                text = f"reduce({op}, {done[vector][0]})"
            case Fail():
                text = "index_error()"
            case _:
                text = self._generic(node, listed(node.operands))
        return text, _ATOM

    def _element(self, buffer: Buffer, indices: str) -> str:
        return f"{self.name(buffer)}[{indices}]" if indices else self.name(buffer)

    @staticmethod
    def _generic(node: Expr, operands: str) -> str:
        if describe := getattr(node, "describe", None):
            return str(describe())
        numbers = [str(field) for field in node.fields() if type(field) is int]
        numbers += [str(list(node.positions))] if hasattr(node, "positions") else []
        return f"{type(node).__name__.lower()}({', '.join([operands, *numbers])})"

    def lines(self, statement: Stmt, indent: str) -> Iterator[str]:
        definitions, texts = self.expressions(expressions(statement))
        yield from (indent + definition for definition in definitions)
        deeper = indent + "    "
        match statement:
            case Block(()):
                yield f"{indent}pass"
            case Block(body):
                for inner in body:
                    yield from self.lines(inner, indent)
            case For(var, start, _, body, kind, _, note):
                bounds = ", ".join(texts[1:] if start is index(0) else texts)
                loop = f"for {self.name(var)} in {'range' if kind == 'serial' else kind}({bounds}):"
                yield indent + loop + (f"  # {note}" if note else "")
                yield from self.lines(body, deeper)
                if isinstance(self.name, _DistinctNames):
                    self.name.release(var)
            case If(_, body, otherwise):
                yield f"{indent}if {texts[0]}:"
                yield from self.lines(body, deeper)
                if otherwise is not NOTHING:
                    yield f"{indent}else:"
                    yield from self.lines(otherwise, deeper)
            case Let(var):
                yield f"{indent}{self.name(var)} = {texts[0]}"
            case Allocate(buffer, storage):
                place = "" if storage == "memory" else f"  # {storage}"
                yield f"{indent}allocate {self.declaration(buffer)}{place}"
            case Store(buffer, indices, value, mask, streaming):
                position = ", ".join(texts[: len(indices)])
                if value.lanes > 1 and indices:
                    position += f" :+ {value.lanes}" + (
                        "" if mask is None else f", where={texts[-1]}"
                    )
                line = f"{indent}{self._element(buffer, position)} = {texts[len(indices)]}"
                yield line + ("  # streaming" if streaming else "")
            case Prefetch(buffer):
                yield f"{indent}prefetch {self._element(buffer, ', '.join(texts))}"
            case Evaluate():
                yield indent + texts[0]


def _shortest(value: float, dtype: str) -> str:
    """The fewest digits that give the float back. A bfloat16 shows as a float32."""
    return str(np.dtype("float32" if dtype == dtypes.BFLOAT16 else dtype).type(value))
