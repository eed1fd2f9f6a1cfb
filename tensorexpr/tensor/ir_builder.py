"""Writes the statements of an extern or an intrinsic, one after another."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import reduce
from operator import mul
from typing import Any

from ..ir import dtypes
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.exact import exact_constant
from ..ir.expr import Expr, Var, lift
from ..ir.memory import Buffer, Load
from ..ir.node import postorder
from ..ir.stmt import NOTHING, Allocate, For, If, Let, LoopKind, Stmt, block
from .extern import BufferView, as_statement, decl_buffer
from .scalar import as_condition

_LOOP_KINDS: dict[str, LoopKind] = {
    "serial": "serial",
    "parallel": "parallel",
    "vectorize": "vectorized",
    "unroll": "unrolled",
}


class BufferPointer:
    """A buffer whose elements can be assigned to. One index is a flat position."""

    def __init__(self, builder: IRBuilder, view: BufferView) -> None:
        self._builder, self._view = builder, view
        self.dtype = view.dtype

    def asobject(self) -> BufferView:
        return self._view

    def as_argument(self) -> Expr:
        return self._view.as_argument()

    def __getitem__(self, indices: Any) -> Expr:
        return self._view.vload(indices)

    def __setitem__(self, indices: Any, value: Any) -> None:
        self._builder.emit(self._view.vstore(indices, value))


class IRBuilder:
    """Collects statements. Those made inside a `with` block go into its loop or branch."""

    def __init__(self) -> None:
        self._scopes: list[list[Stmt]] = [[]]

    def emit(self, stmt: Any) -> None:
        """Appends a statement or a call."""
        self._scopes[-1].append(as_statement(stmt, "emit"))

    def get(self) -> Stmt:
        """All that was emitted."""
        if len(self._scopes) > 1:
            raise ArgumentError("get() is called inside a loop or a branch. Call it after them.")
        return block(self._scopes[0])

    @contextmanager
    def _scope(self, enclose: Callable[[Stmt], Stmt], value: Any = None) -> Iterator[Any]:
        self._scopes.append([])
        try:
            yield value
        finally:
            body = block(self._scopes.pop())
        self._scopes[-1].append(enclose(body))

    def for_range(
        self, begin: Any, end: Any, name: str = "i", dtype: Any = "int32", kind: str = "serial"
    ) -> AbstractContextManager[Expr]:
        """A loop over [begin, end). `kind` is serial, parallel, vectorize or unroll."""
        if kind not in _LOOP_KINDS:
            raise ArgumentError(f"loop {name} has kind {kind!r}. Use {', '.join(_LOOP_KINDS)}.")
        counter, extent = Var(str(name), dtypes.canonical(dtype)), lift(end) - begin
        if not (dtypes.is_integer(extent.dtype) and dtypes.is_integer(counter.dtype)):
            raise ArgumentTypeError(f"loop {name} does not count in integers. Cast with astype.")
        width = None
        if kind in ("vectorize", "unroll") and (width := exact_constant(extent)) is None:
            raise ArgumentError(
                f"loop {name} cannot be {_LOOP_KINDS[kind]}: its extent {extent} is not a "
                "constant. Use a serial loop, or a constant range."
            )
        if any(node.impure or isinstance(node, Load) for node in postorder([lift(begin)])):
            begin = self.let(f"{name}.begin", begin)  # the body may overwrite what it reads
            extent = lift(end) - begin if width is None else lift(width)
        return self._scope(
            lambda body: For(counter, lift(0), extent, body, _LOOP_KINDS[kind], width),
            counter + begin,
        )

    def if_scope(self, cond: Any) -> AbstractContextManager[None]:
        """Statements that run only where `cond` holds."""
        condition = as_condition(cond, "if_scope")
        return self._scope(lambda body: If(condition, body))

    def else_scope(self) -> AbstractContextManager[None]:
        """The other branch of the `if_scope` just before."""
        statements = self._scopes[-1]
        branch = statements[-1] if statements else None
        if not (isinstance(branch, If) and branch.otherwise is NOTHING):
            raise ArgumentError("else_scope has no if_scope. Put it right after one.")
        statements.pop()
        return self._scope(lambda body: replace(branch, otherwise=body))

    def new_scope(self) -> AbstractContextManager[None]:
        """A block, at whose end its allocations and names are dropped."""
        return self._scope(lambda body: body)

    def let(self, var_name: str, value: Any) -> Var:
        """A name for what `value` is at this point."""
        named = lift(value)
        var = Var(str(var_name), named.dtype)
        self.emit(Let(var, named))
        return var

    def allocate(
        self,
        dtype: Any,
        shape: Any,
        name: str = "buf",
        axis_separators: Any = None,
        scope: str = "",
    ) -> BufferPointer:
        """Uninitialised memory, until the end of the enclosing block."""
        view = decl_buffer(shape, dtype, name, scope=scope)
        view.memory = Buffer(view.name, view.dtype, (reduce(mul, view.shape, lift(1)),))
        self.emit(Allocate(view.memory))
        return BufferPointer(self, view)

    def buffer_ptr(self, buf: BufferView) -> BufferPointer:
        """One of the buffers that the extern's or the intrinsic's function is given."""
        if not isinstance(buf, BufferView):
            raise ArgumentTypeError(f"buffer_ptr is given {buf!r}. Pass one of ins or outs.")
        return BufferPointer(self, buf)


def create() -> IRBuilder:
    """An empty builder."""
    return IRBuilder()
