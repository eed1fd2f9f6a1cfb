"""A lowered loop nest under the class and field names of TVM's statements."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

from ..ir import stmt
from ..ir.arith.polynomial import normalize


class ForKind(IntEnum):
    SERIAL, PARALLEL, VECTORIZED, UNROLLED, THREAD_BINDING = range(5)


class Statement:
    """Shows `source` as TVM's class `type_name`, with `fields` as its attributes."""

    def __init__(self, type_name: str, source: stmt.Stmt, **fields: Any) -> None:
        self.type_name, self.source, self._fields = type_name, source, fields
        vars(self).update(fields)

    def parts(self) -> Iterator[Any]:
        for value in self._fields.values():
            yield from value if isinstance(value, list | tuple) else [value]

    def __getitem__(self, position: int) -> Any:
        return self._fields.get("seq", [self])[position]

    def __len__(self) -> int:
        return len(self._fields.get("seq", [self]))

    def __repr__(self) -> str:
        return str(self.source)


def view(source: stmt.Stmt) -> Statement:
    match source:
        case stmt.For(var, start, stop, body, kind):
            ends = {"min": start, "extent": normalize(stop - start)}
            return Statement(
                "For", source, loop_var=var, **ends, kind=ForKind[kind.upper()], body=view(body)
            )
        case stmt.If(condition, then, otherwise):
            other = None if otherwise is stmt.NOTHING else view(otherwise)
            return Statement(
                "IfThenElse", source, condition=condition, then_case=view(then), else_case=other
            )
        case stmt.Store(buffer, indices, value):
            return Statement("BufferStore", source, buffer=buffer, indices=indices, value=value)
        case stmt.Evaluate(value):
            return Statement("Evaluate", source, value=value)
        case stmt.Prefetch(buffer):
            return Statement("Prefetch", source, buffer=buffer)
    return _sequence(stmt.statements_of(source))


def _sequence(statements: Sequence[stmt.Stmt]) -> Statement:
    """In TVM a declaration holds the statements that follow it, as its body."""
    following: list[Statement] = []
    for position in reversed(range(len(statements))):
        source = stmt.Block(tuple(statements[position:]))
        match statements[position]:
            case stmt.Let(var, value):
                body = _joined(following)
                following = [Statement("LetStmt", source, var=var, value=value, body=body)]
            case stmt.Allocate(buffer):
                fields = {"buffer_var": buffer, "dtype": buffer.dtype, "extents": [buffer.size]}
                following = [Statement("Allocate", source, **fields, body=_joined(following))]
            case other:
                following.insert(0, view(other))
    return _joined(following)


def _joined(views: list[Statement]) -> Statement:
    if len(views) == 1:
        return views[0]
    return Statement("SeqStmt", stmt.Block(tuple(each.source for each in views)), seq=views)
