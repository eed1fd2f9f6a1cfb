"""A kernel's translation unit, with the three entry points that `codegen.source` describes."""

from __future__ import annotations

from typing import NamedTuple

from ...ir.expr import ExternCall, Var, logical_not
from ...ir.memory import Buffer
from ...ir.stmt import Function, Scalar, all_nodes, walk
from ..source import OUT_OF_MEMORY, SUCCESS, CSource
from ..target import Target
from . import scratch
from .expressions import Scope, Value
from .externs import CALLBACK, STATUS, Externs, callback_type, interface_type
from .names import Names
from .preamble import preamble
from .prelude import Prelude, Type
from .statements import Statements, calls_python, is_parallel, may_fail
from .syntax import Lines, call, declare, define
from .unread import mark_unread_parameters


class _Parameter(NamedTuple):
    type: str
    name: str
    is_number: bool

    def __str__(self) -> str:
        return f"{self.type}restrict {self.name}" if self.type.endswith("*") else declare(*self[:2])


def emit(function: Function, target: Target) -> CSource:
    """The C of a flattened function whose loops are all serial or parallel."""
    nodes, user_source = all_nodes(function.body), "\n\n".join(dict.fromkeys(function.c_sources))
    called = tuple({n.name: None for n in nodes if isinstance(n, ExternCall) and not n.packed})
    c, names = Prelude(target), Names(called, user_source)
    externs = Externs(c, user_source)
    symbol = names.symbol(function.name, ("_run", "_scratch_bytes"))
    scope: Scope = {}
    parameters = [
        _declare(c, names, scope, function, p) for p in (*function.params, *function.sizes)
    ]
    declarations = tuple((parameter.type, parameter.name) for parameter in parameters)
    if calls_python(nodes):
        parameters.append(_Parameter(callback_type(c), CALLBACK, False))
        declarations += (parameters[-1][:2],)

    statements = Statements(c, externs, names, scope, function)
    run = []
    for condition, failure in function.requirements:
        unmet = logical_not(condition)
        run.append(f"if ({statements.spell(unmet)[unmet]}) return {externs.status_of(failure)};")
    if may_fail(nodes):
        run += [f"int {STATUS}[1] = {{{SUCCESS}}};", *statements.body(), f"return *{STATUS};"]
    else:
        run += [*statements.body(), f"return {SUCCESS};"]
    size = scratch.size_lines(c, function, scope, statements.spell)

    numbers = [parameter for parameter in parameters if parameter.is_number]
    block = _Parameter("void *", scratch.BLOCK, False)
    kernel = "\n\n".join(
        [
            *statements.outlined,
            _entry_point(f"size_t {symbol}_scratch_bytes", numbers, size),
            _entry_point(f"int {symbol}_run", [*parameters, block], run),
            _entry_point(f"int {symbol}", parameters, _allocating(function, symbol, parameters)),
        ]
    )
    sections = preamble(target, user_source)
    return CSource(
        text="\n\n".join(filter(None, [*sections, c.render(kernel), kernel])) + "\n",
        symbol=symbol,
        declarations=declarations,
        failures=tuple(externs.failures),
        callbacks=tuple(externs.callbacks),
        externs=called,
        parallel=any(map(is_parallel, walk(function.body))),
    )


def _declare(
    c: Prelude, names: Names, scope: Scope, function: Function, param: Buffer | Scalar | Var
) -> _Parameter:
    if isinstance(param, Buffer):
        name, t = names.fresh(param.name), Type.stored(param.dtype)
        scope[param] = Value(name, t)
        return _Parameter(
            f"{'' if param in function.outputs else 'const '}{c.type(t)} *", name, False
        )
    var = param.var if isinstance(param, Scalar) else param
    name = names.fresh(var.name)
    scope[var] = Value(name, Type.held(var.dtype))
    return _Parameter(interface_type(c, var.dtype), name, True)


def _entry_point(head: str, parameters: list[_Parameter], body: Lines) -> str:
    names = (parameter.name for parameter in parameters)
    return define(head, map(str, parameters), mark_unread_parameters(names, body))


def _allocating(function: Function, symbol: str, parameters: list[_Parameter]) -> Lines:
    arguments = [parameter.name for parameter in parameters]
    if not scratch.is_needed(function):
        return [f"return {call(f'{symbol}_run', *arguments, 'NULL')};"]
    size = call(f"{symbol}_scratch_bytes", *(each.name for each in parameters if each.is_number))
    # Aligned by hand, since aligned_alloc needs a header, and not every C library has it.
    slack = scratch.ALIGNMENT
    aligned = f"tx_block + -(uintptr_t)tx_block % {slack}"
    return [
        f"size_t tx_size = {size};",
        f"if (tx_size > PTRDIFF_MAX - {slack}) return {OUT_OF_MEMORY};",
        f"char *tx_block = __builtin_malloc(tx_size + {slack});",
        f"if (!tx_block) return {OUT_OF_MEMORY};",
        f"int tx_result = {call(f'{symbol}_run', *arguments, aligned)};",
        "__builtin_free(tx_block);",
        "return tx_result;",
    ]
