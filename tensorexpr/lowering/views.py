"""The user's own statements, moved from the views that they were written for onto real buffers."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..ir.arith.polynomial import difference, normalize
from ..ir.dtypes import HANDLE, INDEX
from ..ir.errors import ScheduleError
from ..ir.exact import ExactIndices
from ..ir.expr import Expr, Var, cast, index, variables
from ..ir.fma import Forms, mark_products
from ..ir.memory import Address, Buffer, Load, product
from ..ir.stmt import (
    Block,
    For,
    Let,
    Stmt,
    Store,
    allocated_buffers,
    block,
    map_children,
    map_own_expressions,
    rewrite_expressions,
    substitute_in,
    transform,
    walk,
)
from ..passes.analysis.accesses import is_pure, replace_buffers
from ..passes.bindings import bind
from ..schedule.frozen.schedule import FrozenSchedule
from ..tensor.extern import BufferView


class Window(NamedTuple):
    """The part of a buffer that a view shows."""

    buffer: Buffer
    offset: Expr
    strides: Sequence[Expr]


def bind_views(
    schedule: FrozenSchedule,
    stage: str,
    body: Stmt,
    windows: Mapping[BufferView, Window],
    values: Mapping[Var, Expr],
) -> Stmt:
    """`body` on the windows' buffers, with exact indices. `values` are of its free variables."""
    bound = {var: value for var, value in values.items() if value.dtype == INDEX}
    scalars: dict[Expr, Expr] = {var: values[var] for var in values.keys() - bound.keys()}
    for view, window in windows.items():
        for wanted, real in zip(view.strides, window.strides, strict=False):
            if isinstance(wanted, Var) and wanted not in schedule.variables:
                bound.setdefault(wanted, real)
    exact = _exact_indices(schedule, body, bound, set(scalars))
    for view, window in windows.items():
        _check_strides(stage, view, window, exact)
    by_memory = {view.memory: window for view, window in windows.items()}

    def move_expression(node: Expr) -> Expr:
        if isinstance(node, Load | Address) and (window := by_memory.get(node.buffer)):
            if isinstance(node, Load):
                return Load(window.buffer, (normalize(window.offset + node.indices[0]),))
            _check_dense(stage, node, window)
            return Address(window.buffer, normalize(window.offset + node.offset), node.shape)
        return scalars.get(node, node)

    def move_store(statement: Stmt) -> Stmt:
        if isinstance(statement, Store) and (window := by_memory.get(statement.buffer)):
            position = normalize(window.offset + statement.indices[0])
            return replace(statement, buffer=window.buffer, indices=(position,))
        return statement

    body = transform(_exact(body, exact), _with_fusable_products)
    _check_sizes(schedule, stage, body)
    body = transform(_without_pointer_names(body), _with_fixed_bound)
    return transform(rewrite_expressions(body, move_expression), move_store)


def _exact_indices(
    schedule: FrozenSchedule, body: Stmt, bound: dict[Var, Expr], scalars: set[Expr]
) -> ExactIndices:
    bound |= {inner.var: Var(inner.var.name) for inner in walk(body) if isinstance(inner, For)}
    named = scalars | {inner.var for inner in walk(body) if isinstance(inner, Let)}
    return ExactIndices(
        lambda var: None if var in named else bound[var] if var in bound else schedule.size(var)
    )


def _check_strides(stage: str, view: BufferView, window: Window, exact: ExactIndices) -> None:
    rank = len(view.shape)
    for at, real in enumerate(window.strides):
        wanted = exact.index(view.offset_of([int(each == at) for each in range(rank)]))
        if difference(wanted, real) != 0 and difference(exact.index(view.shape[at]), index(1)) != 0:
            raise ScheduleError(
                f"stage {stage}: buffer {view.name} is declared with stride {wanted} in dimension "
                f"{at}, but that of {window.buffer.name} is {real}. Declare it with "
                "decl_buffer(..., strides=[te.var('s'), ...]), or copy the tile with cache_read."
            )


def _check_dense(stage: str, array: Address, window: Window) -> None:
    for at, (extent, real) in enumerate(zip(array.shape, window.strides, strict=False)):
        if extent is not index(1) and difference(product(array.shape[at + 1 :]), real) != 0:
            raise ScheduleError(
                f"stage {stage}: a tile of {window.buffer.name} is passed as an array, but its "
                "rows are not adjacent. Copy the tile with cache_read or cache_write."
            )


def _check_sizes(schedule: FrozenSchedule, stage: str, body: Stmt) -> None:
    local = body.defined
    for buffer in allocated_buffers(body):
        is_fixed = all(
            schedule.is_parameter(var) and var not in local for var in variables(*buffer.shape)
        )
        if not (is_fixed and is_pure(*buffer.shape)):
            raise ScheduleError(
                f"stage {stage}: buffer {buffer.name} has {buffer.size} elements, which is not "
                "known when the kernel starts. Allocate its largest size, written with constants "
                "and shape variables only."
            )


def _fixed(name: str, value: Expr, lets: list[Stmt]) -> Expr:
    """What `value` is now. An index is held as a number: isl would equate it with later loads."""
    if value.dtype == HANDLE:
        return value.with_operands([_fixed(name, operand, lets) for operand in value.operands])
    if is_pure(value):
        return value
    held = cast(value, "int64") if value.dtype == INDEX else value
    return cast(bind(name, held, lets), value.dtype)


def _with_fixed_bound(statement: Stmt) -> Stmt:
    """The passes repeat a loop's bound, and the body may overwrite what that reads."""
    if not isinstance(statement, For):
        return statement
    lets: list[Stmt] = []
    stop = _fixed(f"{statement.var.name}.stop", statement.stop, lets)
    return block([*lets, replace(statement, stop=stop)])


def _without_pointer_names(statement: Stmt) -> Stmt:
    """The passes tell by its `Address` that a call may touch a buffer, and a name would hide it."""
    if isinstance(statement, Block):
        kept: list[Stmt] = []
        pointers: dict[Expr, Expr] = {}
        for inner in statement.body:
            inner = substitute_in(inner, pointers)
            if isinstance(inner, Let) and inner.var.dtype == HANDLE:
                pointers[inner.var] = _fixed(inner.var.name, inner.value, kept)
            else:
                kept.append(inner)
        statement = Block(tuple(kept))
    return map_children(statement, _without_pointer_names)


def _exact(body: Stmt, exact: ExactIndices) -> Stmt:
    def convert(statement: Stmt) -> Stmt:
        match statement:
            case For(var, start, stop):
                counter = exact.index(var)
                assert isinstance(counter, Var)
                statement = replace(
                    statement, var=counter, start=exact.index(start), stop=exact.index(stop)
                )
            case Store(_, indices, value):
                positions = tuple(map(exact.index, indices))
                statement = replace(statement, indices=positions, value=exact.value(value))
            case _:
                statement = map_own_expressions(statement, exact.value)
        return map_children(statement, convert)

    sized = {b: b.reshaped(tuple(map(exact.index, b.shape))) for b in allocated_buffers(body)}
    return replace_buffers(convert(body), sized)


def _with_fusable_products(statement: Stmt) -> Stmt:
    return map_own_expressions(statement, lambda expr: mark_products([expr], Forms())[0])
