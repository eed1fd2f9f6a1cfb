"""A kernel's translation unit, with the entry points that `codegen.source` describes."""

from __future__ import annotations

from ...ir.dtypes import is_float
from ...ir.expr import Cast, ExternCall, Var, logical_not
from ...ir.memory import Buffer
from ...ir.stmt import Function, Scalar, all_nodes, walk
from ..source import SUCCESS, CSource
from ..target import Target
from . import entry_points, scratch
from .entry_points import RUN_ON_TEAM, SCRATCH, SIZE_FOR_TEAM, TEAM, Parameter, definition, numbers
from .expressions import Scope, Value
from .operations import float16
from .operations.externs import CALLBACK, STATUS, Externs, callback_type
from .statements import Statements, calls_python, is_parallel, may_fail, outlined_attribute
from .text.names import Names
from .text.preamble import preamble
from .text.prelude import Prelude, Type
from .text.syntax import Lines


def emit(function: Function, target: Target) -> CSource:
    """The C of a flattened function whose loops are all serial or parallel."""
    nodes, user_source = all_nodes(function.body), "\n\n".join(dict.fromkeys(function.c_sources))
    called = tuple({n.name: None for n in nodes if isinstance(n, ExternCall) and not n.packed})
    c, names = Prelude(target), Names(called, user_source)
    casts = {(node.value.dtype, node.dtype) for node in nodes if isinstance(node, Cast)}
    c.narrows_doubles = ("float64", "float32") in casts
    externs = Externs(c, user_source)
    symbol = names.symbol(function.name, entry_points.SUFFIXES)
    scope: Scope = {}
    parameters = [
        _declare(c, names, scope, function, p) for p in (*function.params, *function.sizes)
    ]
    if calls_python(nodes):
        parameters.append(Parameter(callback_type(c), CALLBACK))

    statements, rounding = Statements(c, externs, names, scope, function), _round_halves(c, scope)
    run = list(rounding)
    for condition, failure in function.preconditions:
        unmet = logical_not(condition)
        run.append(f"if ({statements.spell(unmet)[unmet]}) return {externs.status_of(failure)};")
    if may_fail(nodes):
        run += [f"int {STATUS}[1] = {{{SUCCESS}}};", *statements.body(), f"return *{STATUS};"]
    else:
        run += [*statements.body(), f"return {SUCCESS};"]
    size = [*rounding, *scratch.size_lines(c, function, scope, statements.spell)]

    kernel = "\n\n".join(
        [*statements.outlined, *_functions(c, function, symbol, parameters, size, run)]
    )
    sections = preamble(target, user_source, any(is_float(node.dtype) for node in nodes))
    return CSource(
        text="\n\n".join(filter(None, [*sections, c.render(kernel), kernel])) + "\n",
        symbol=symbol,
        declarations=tuple((each.type, each.name) for each in parameters),
        failures=tuple(externs.failures),
        callbacks=tuple(externs.callbacks),
        externs=called,
        parallel=any(map(is_parallel, walk(function.body))),
    )


def _declare(
    c: Prelude, names: Names, scope: Scope, function: Function, param: Buffer | Scalar | Var
) -> Parameter:
    if isinstance(param, Buffer):
        name, t = names.fresh(param.name), Type.stored(param.dtype)
        scope[param] = Value(name, t)
        return Parameter(f"{'' if param in function.outputs else 'const '}{c.type(t)} *", name)
    var = param.var if isinstance(param, Scalar) else param
    name, t = names.fresh(var.name), Type.held(var.dtype)
    scope[var] = Value(name, t)
    return Parameter(c.type(t), name)


def _round_halves(c: Prelude, parameters: Scope) -> Lines:
    """A float16 scalar is passed as a float, since not every compiler has `_Float16`."""
    return [
        f"{name} = {float16.rounded(c, t, name)};"
        for param, (name, t) in parameters.items()
        if isinstance(param, Var) and param.dtype == "float16"
    ]


def _functions(
    c: Prelude, function: Function, symbol: str, params: list[Parameter], size: Lines, run: Lines
) -> list[str]:
    """`size` is the body that finds the size of the scratch block, and `run` has the loops."""
    if scratch.is_per_thread(function):
        scratch.define_max_threads(c)
        head = f"{outlined_attribute(c)} static int {RUN_ON_TEAM}"
        return [
            definition(f"static size_t {SIZE_FOR_TEAM}", [*numbers(params), TEAM], size),
            definition(head, [*params, SCRATCH, TEAM], [f"(void){TEAM.name};", *run]),
            entry_points.with_thread_scratch(symbol, params),
        ]
    is_needed = scratch.is_needed(function)
    main = entry_points.with_shared_scratch if is_needed else entry_points.without_scratch
    return [
        definition(f"size_t {symbol}_scratch_bytes", numbers(params), size),
        definition(f"int {symbol}_run", [*params, SCRATCH], run),
        main(symbol, params),
    ]
