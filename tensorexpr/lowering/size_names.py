"""Gives each derived size a variable, so that the nest spells it out once.

To the passes these are parameters. So they never look into the sizes above, and the levels of a
pyramid are equal but for names.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from ..bounds.inference import Bounds
from ..ir.arith.polynomial import simplify_node
from ..ir.dtypes import holds, is_integer
from ..ir.expr import Cast, Expr, Var, cast, index
from ..ir.node import postorder, rewrite, substitute
from ..ir.stmt import Function, Let, Stmt, allocated_buffers, block, specialize, statements_of
from ..passes.analysis.accesses import replace_buffers
from .storage import Storage


class SizeNames:
    def __init__(self, bounds: Bounds) -> None:
        schedule, self._intervals = bounds.schedule, bounds.domains.intervals
        # `limit_scalars` must see all the arithmetic on an int64 argument.
        wide = {exact for var, exact in schedule.variables.items() if var.dtype == "int64"}
        derived = {size: None for size in bounds.space.size_facts if wide.isdisjoint(size.symbols)}
        sizes = [size for size in postorder(derived) if size in derived]  # each after its parts
        self._names: dict[Expr, Expr] = {
            size: schedule.new_parameter(f"size{number}") for number, size in enumerate(sizes, 1)
        }
        self._sizes = {name: size for size, name in self._names.items()}

    def named(self, expr: Expr) -> Expr:
        return rewrite(expr, simplify_node, dict(self._names)) if self._names else expr

    def named_in(self, body: Stmt, storage: Storage) -> Stmt:
        """Also in the shapes of the buffers that it allocates, which `storage` is told of."""
        if not self._names:
            return body
        buffers = {
            b: replace(b, shape=tuple(map(self.named, b.shape))) for b in allocated_buffers(body)
        }
        storage.replace(buffers)
        values = {
            source: cast(name, source.dtype)
            for size, name in self._names.items()
            for source in _widened_from(size)
        }
        return specialize(replace_buffers(body, buffers), values | self._names)

    def spelled_out(self, expr: Expr) -> Expr:
        return substitute(expr, self._sizes)

    def facts(self) -> Iterator[Expr]:
        for size, name in self._names.items():
            low, high = self._intervals.of(size)
            yield from [] if low is None else [index(low) <= name]
            yield from [] if high is None else [name <= high]

    def defined_in(self, function: Function) -> Function:
        """With a `Let` for each name that it uses. The size of its scratch is asked for apart."""
        if not self._names:
            return function
        extents = (extent for buffer in allocated_buffers(function.body) for extent in buffer.shape)
        used = set(function.body.symbols).union(*(extent.symbols for extent in extents))
        lets: list[Stmt] = []
        for size, name in reversed(self._names.items()):
            if name in used and isinstance(name, Var):
                value = simplify_node(size.with_operands(list(map(self.named, size.operands))))
                lets.append(Let(name, value))
                used |= value.symbols
        shared, each = (
            None if size is None else self.spelled_out(size)
            for size in (function.shared_scratch, function.thread_scratch)
        )
        body = block([*reversed(lets), *statements_of(function.body)])
        return replace(function, body=body, shared_scratch=shared, thread_scratch=each)


def _widened_from(size: Expr) -> Iterator[Expr]:
    """The integers that it is an exact cast of. Indices may have those in its place."""
    while (
        isinstance(size, Cast)
        and is_integer(size.value.dtype)
        and holds(size.dtype, size.value.dtype)
    ):
        size = size.value
        yield size
