"""What the runtime knows of a kernel besides its C, as JSON data and back.

Exports outlive releases. A change to this format or to the calling convention takes a new VERSION,
and `decode` goes on reading the old ones.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, TypeAlias

from ...ir import dtypes
from ...ir.dtypes import INDEX
from ...ir.expr import FOLD, Binary, Cast, Const, Expr, Not, Select, Var
from ...ir.memory import Buffer, Failure, Packing
from ...ir.node import postorder
from ...ir.stmt import Scalar
from ..signature import Param, Signature
from ..source import Callback, CallbackArgument, CSource
from ..target import resolve_target
from ..toolchain.options import Options, resolve_libraries
from .upgrade import upgraded

FORMAT, VERSION = "tensorexpr-kernel", 2

Manifest: TypeAlias = dict[str, Any]
Reference: TypeAlias = int | str
"""An integer, a variable by its name in C, or "#n" for row n of `terms`."""


def c_names(signature: Signature, source: CSource) -> dict[Buffer | Var, str]:
    """The name in C of each buffer, scalar and size."""
    named = [param.var if isinstance(param, Scalar) else param for param in signature.params]
    pairs = zip([*named, *signature.sizes], source.declarations, strict=False)
    return {each: name for each, (_, name) in pairs}


def encode(signature: Signature, source: CSource, options: Options) -> Manifest:
    names = c_names(signature, source)
    terms = _Terms({each: name for each, name in names.items() if isinstance(each, Var)})

    def parameter(param: Param) -> Manifest:
        if isinstance(param, Scalar):
            var = param.var
            return {"kind": "scalar", "name": var.name, "dtype": param.dtype, "held_as": var.dtype}
        kind = "output" if param in signature.outputs else "input"
        shape = list(map(terms.refer, param.shape))
        entry: Manifest = {"kind": kind, "name": param.name, "dtype": param.dtype, "shape": shape}
        if param.packing:
            form, extents = param.packing
            entry["packing"] = {"form": form, "extents": list(map(terms.refer, extents))}
        return entry

    return {
        "format": FORMAT,
        "version": VERSION,
        "name": signature.name,
        "symbol": source.symbol,
        "target": options.target.name,
        "strict_fp": options.strict_fp,
        "optimize": int(options.optimize),
        "parallel": source.parallel,
        "libraries": list(options.libraries),
        "externs": list(source.externs),
        "parameters": list(map(parameter, signature.params)),
        "in_place": [list(map(signature.params.index, pair)) for pair in signature.in_place],
        "sizes": [size.name for size in signature.sizes],
        "weight_bytes": signature.weight_bytes,
        "declarations": [{"type": c_type, "name": name} for c_type, name in source.declarations],
        "failures": [
            {"kind": f.kind, "message": f.message, "values": list(map(terms.refer, f.values))}
            for f in source.failures
        ],
        "callbacks": list(map(asdict, source.callbacks)),
        "terms": terms.table,
    }


class _Terms:
    """Expressions as a flat table, since they may be deep and share parts."""

    def __init__(self, variables: Mapping[Var, str]) -> None:
        self._references: dict[Expr, Reference] = dict(variables.items())
        self.table: list[list[Any]] = []

    def refer(self, expr: Expr) -> Reference:
        for node in postorder([expr], self._references):
            if isinstance(node, Const) and node.dtype == INDEX:
                self._references[node] = int(node.value)
            else:
                self._references[node] = f"#{len(self.table)}"
                self.table.append(self._row(node))
        return self._references[expr]

    def _row(self, node: Expr) -> list[Any]:
        operands = [self._references[operand] for operand in node.operands]
        match node:
            case Binary(op):
                return [op, *operands]
            case Select():
                return ["select", *operands]
            case Not():
                return ["not", *operands]
            case Cast(dtype):
                return ["cast", dtype, *operands]
            case Const(value, dtype):  # JSON has no infinity
                return ["const", dtype, repr(value) if dtypes.is_float(dtype) else value]
        return ["opaque", node.dtype, str(node)]  # Python can only print it


def decode(manifest: Manifest, text: str) -> tuple[Signature, CSource, Options]:
    """Raises LookupError, TypeError or ValueError if the data are not what `encode` gives."""
    declarations = tuple((each["type"], each["name"]) for each in manifest["declarations"])
    entries, names = manifest["parameters"], [name for _, name in declarations]
    weight_bytes = manifest.get("weight_bytes", 0)
    last = bool(weight_bytes) + bool(manifest["callbacks"])
    if len(names) != len(entries) + len(manifest["sizes"]) + last:
        raise ValueError("the declarations do not match the parameters")
    scalars = {
        name: Var(entry["name"], _held_type(entry["held_as"]))
        for name, entry in zip(names, entries, strict=False)
        if entry["kind"] == "scalar"
    }
    sizes = dict(zip(names[len(entries) :], map(Var, manifest["sizes"]), strict=False))
    known: dict[str, Expr] = {**scalars, **sizes}
    for position, row in enumerate(manifest["terms"]):
        known[f"#{position}"] = _term(row, known)

    def parameter(name: str, entry: Manifest) -> Param:
        dtype = dtypes.canonical(entry["dtype"])
        if name in scalars:
            return Scalar(scalars[name], dtype)
        if packing := entry.get("packing"):
            packing = Packing(
                packing["form"], tuple(_resolve(n, known) for n in packing["extents"])
            )
        shape = tuple(_resolve(n, known) for n in entry["shape"])
        return Buffer(entry["name"], dtype, shape, packing=packing)

    params = tuple(map(parameter, names, entries))
    outputs = frozenset(
        param
        for param, entry in zip(params, entries, strict=True)
        if isinstance(param, Buffer) and entry["kind"] == "output"
    )
    buffers = {at: param for at, param in enumerate(params) if isinstance(param, Buffer)}
    pairs = manifest["in_place"] if manifest["version"] > 1 else ()
    in_place = tuple((buffers[output], buffers[given]) for output, given in pairs)
    failures = tuple(
        Failure(f["kind"], f["message"], tuple(_resolve(value, known) for value in f["values"]))
        for f in manifest["failures"]
    )
    callbacks = tuple(
        Callback(site["name"], tuple(CallbackArgument(**each) for each in site["arguments"]))
        for site in manifest["callbacks"]
    )
    externs, parallel = tuple(manifest["externs"]), manifest["parallel"]
    source = CSource(text, manifest["symbol"], declarations, failures, callbacks, externs, parallel)
    return (
        Signature(manifest["name"], params, tuple(sizes.values()), outputs, in_place, weight_bytes),
        upgraded(source) if manifest["version"] == 1 else source,
        Options(
            resolve_target(manifest["target"]),
            manifest["strict_fp"],
            resolve_libraries(manifest["libraries"]),
            optimize=manifest["optimize"],
        ),
    )


def _held_type(dtype: str) -> str:
    return dtype if dtype == INDEX else dtypes.canonical(dtype)


def _resolve(reference: Reference, known: Mapping[str, Expr]) -> Expr:
    return Const(reference, INDEX) if isinstance(reference, int) else known[reference]


def _term(row: list[Any], known: Mapping[str, Expr]) -> Expr:
    match row:
        case ["select", condition, a, b]:
            return Select(*(_resolve(each, known) for each in (condition, a, b)))
        case ["not", a]:
            return Not(_resolve(a, known))
        case ["cast", dtype, a]:
            return Cast(_held_type(dtype), _resolve(a, known))
        case ["const", dtype, value]:
            return Const(float(value) if dtypes.is_float(dtype) else value, _held_type(dtype))
        case ["opaque", dtype, text]:
            return Var(text, dtype)
        case [op, a, b] if op in FOLD or op == "/":
            return Binary(op, _resolve(a, known), _resolve(b, known))
    raise ValueError(f"{row!r} is no term")
