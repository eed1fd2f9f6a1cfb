"""Runs the statements of an extern stage, one at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..ir.errors import OutOfRangeError
from ..ir.expr import Expr, Var
from ..ir.memory import Buffer
from ..ir.stmt import Allocate, Block, Evaluate, For, If, Let, Prefetch, Stmt, Store
from ..tensor.extern import BufferView
from .operators import Array
from .program import ExprProgram, Scope, Task
from .stores import zeros


class Interpreter:
    def __init__(self, scope: Scope, arrays: Mapping[BufferView, Array]) -> None:
        self._variables = dict(scope.variables)
        self._buffers: dict[Buffer, Array] = {}
        self._scope = Scope(scope.stage, scope.store_of, self._variables, self._buffers)
        self._programs: dict[Stmt, ExprProgram] = {}
        for view, array in arrays.items():
            self._buffers[view.memory] = array.reshape(-1)
            strides = [math.prod(array.shape[after + 1 :]) for after in range(array.ndim)]
            declared = [*zip(view.shape, array.shape, strict=False)]
            for name, value in [*declared, *zip(view.strides, strides, strict=False)]:
                if isinstance(name, Var):
                    self._variables.setdefault(name, np.asarray(value, np.int64))

    def run(self, body: Stmt) -> Task[None]:
        pending = [iter([body])]
        while pending:
            statement = next(pending[-1], None)
            if statement is None:
                pending.pop()
            else:
                pending.append((yield from self._execute(statement)))

    def _execute(self, statement: Stmt) -> Task[Iterator[Stmt]]:
        """Does the statement's own work, and gives the statements to run inside it."""
        match statement:
            case Block(body):
                return iter(body)
            case For(var, start, stop, inside):
                begin, end = yield from self._evaluate(statement, [], [start, stop])
                return self._iterations(var, range(int(begin), int(end)), inside)
            case If(condition, then, otherwise):
                (holds,) = yield from self._evaluate(statement, [condition])
                return iter([then if holds else otherwise])
            case Let(var, value):
                (self._variables[var],) = yield from self._evaluate(statement, [value])
            case Allocate(buffer):
                extents = yield from self._evaluate(statement, [], buffer.shape)
                shape = tuple(max(0, int(extent)) for extent in extents)
                self._buffers[buffer] = zeros(buffer.name, shape, buffer.dtype)
            case Store(buffer, indices, value):
                stored, *where = yield from self._evaluate(statement, [value], indices)
                self._write(buffer, [int(index) for index in where], stored)
            case Evaluate(value):
                yield from self._evaluate(statement, [value])
            case _:
                assert isinstance(statement, Prefetch), statement
        return iter(())

    def _evaluate(
        self, statement: Stmt, values: Sequence[Expr], indices: Sequence[Expr] = ()
    ) -> Task[list[Array]]:
        if statement not in self._programs:
            self._programs[statement] = ExprProgram(values, indices)
        return self._programs[statement].run(self._scope)

    def _iterations(self, var: Var, values: range, body: Stmt) -> Iterator[Stmt]:
        for value in values:
            self._variables[var] = np.asarray(value, np.int64)
            yield body

    def _write(self, buffer: Buffer, where: list[int], value: Array) -> None:
        memory = self._buffers[buffer]
        if len(where) != memory.ndim:
            memory = memory.reshape(-1)
        if not all(0 <= index < extent for index, extent in zip(where, memory.shape, strict=False)):
            raise OutOfRangeError(
                f"stage {self._scope.stage} writes {buffer.name}{where}, outside its shape "
                f"{memory.shape}. Correct the index, or guard the store."
            )
        memory[tuple(where)] = value
