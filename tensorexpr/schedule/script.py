"""A schedule's history as Python source."""

from __future__ import annotations

import builtins
import json
import keyword
import numbers
import re
import textwrap
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any

from ..ir.expr import Binary, Cast, Const, Expr, Operand, Select, Var, lift
from ..ir.node import postorder
from ..tensor.axis import IterVar
from ..tensor.scan import ScanOp
from ..tensor.tensor import Operation, Tensor
from .history import Call, StageKey
from .layout import LayoutMap

_RESERVED = frozenset({"s", "te", "_", "schedule", *keyword.kwlist, *vars(builtins)})
_FUNCTIONS = frozenset({"min", "max", "truncdiv", "truncmod"})
_LONGEST_NAME = 32


def to_python(outputs: Sequence[Operation], history: Sequence[Call]) -> str:
    script = _Script(outputs, history)
    body = textwrap.indent("\n".join([*script.tensors, *script.lines, "return s"]), "    ")
    return f"from tensorexpr import te\n\n\ndef schedule({', '.join(script.parameters)}):\n{body}\n"


class _Script:
    """The body of a function from the outputs to their schedule."""

    def __init__(self, outputs: Sequence[Operation], history: Sequence[Call]) -> None:
        self._names: dict[Any, str] = {}
        self._taken = set(_RESERVED)
        self._readers = _nearest_readers(outputs)
        self._ops: dict[StageKey, Operation] = {}
        self._is_used = {id(leaf) for call in history for leaf in _leaves(_arguments(call))}
        self.parameters = [self._bind(op.output(0), op.name) for op in outputs]
        self.tensors: list[str] = []
        ops = [f"{name}.op" for name in self.parameters]
        self.lines = [f"s = te.create_schedule({ops[0] if len(ops) == 1 else _listed(ops)})"]
        previous = None
        for call in history:
            if call.stage != previous and (previous is not None or len(self.lines) == 1):
                self.lines.append("")
            previous = call.stage
            self._write(call)

    def _bind(self, value: Any, stem: str) -> str:
        """Gives `value` a variable. Users' names are any text, so only ASCII words are kept."""
        words = re.findall(r"[A-Za-z0-9_]+", stem)
        stem = "_".join(words)[:_LONGEST_NAME].lstrip("_") or "v"
        name = stem = f"v{stem}" if stem[0].isdigit() else stem
        count = 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        self._names[value] = name
        return name

    def _write(self, call: Call) -> None:
        self._ops = call.ops
        owner = "s" if call.stage is None else self._text(call.stage)
        arguments = [self._text(value) for value in call.args]
        arguments += [f"{name}={self._text(value)}" for name, value in call.keywords.items()]
        line = f"{owner}.{call.method}({', '.join(arguments)})"
        targets = "s" if call.method == "normalize" else self._targets(call)
        self.lines.append(f"{targets} = {line}" if targets else line)

    def _targets(self, call: Call) -> str:
        made = list(_leaves(call.result))
        if all(isinstance(each, IterVar) and id(each) not in self._is_used for each in made):
            return ""
        names = [self._result(each, call) for each in made]
        return _unpacking(names) if isinstance(call.result, list) else names[0]

    def _result(self, value: Any, call: Call) -> str:
        if isinstance(value, StageKey):
            return self._bind(value, "group")
        if not isinstance(value, IterVar):
            return self._bind(value, value.name)
        if id(value) not in self._is_used:
            return "_"
        root, *pieces = value.name.split(".")
        parents = [self._names[a] for a in _leaves(_arguments(call)) if isinstance(a, IterVar)]
        if call.method == "fuse":
            return self._bind(value, "_".join(parents) if 0 < len(parents) < 4 else "fused")
        if len(parents) == 1 and pieces:
            return self._bind(value, parents[0] + pieces[-1][:1])
        return self._bind(value, root + "".join(piece[:1] for piece in pieces))

    def _text(self, value: Any) -> str:
        match value:
            case StageKey(op):
                return self._names.get(value) or f"s[{self._tensor(op.output(0))}]"
            case Tensor():
                return self._tensor(value)
            case Operation():
                return f"{self._tensor(value.output(0))}.op"
            case list() | tuple():
                return _listed(list(map(self._text, value)))
            case IterVar():
                return self._axis(value)
            case str():
                return json.dumps(value) if value.isascii() else ascii(str(value))
            case bool() | None:
                return str(value)
            case numbers.Integral():
                return str(int(value))
            case Operand():
                return self._expression(value.as_expr())
            case LayoutMap():
                return self._layout(value)
        return self._parameter(value)

    def _parameter(self, value: Any) -> str:
        """What has no source, such as an intrinsic, is passed in."""
        if id(value) not in self._names:
            self.parameters.append(self._bind(id(value), str(getattr(value, "name", "value"))))
        return self._names[id(value)]

    def _tensor(self, tensor: Tensor) -> str:
        """Tensors are found by walking from the outputs, since names need not be distinct."""
        path = []
        while tensor not in self._names:
            named = next((each for each in tensor.op.outputs if each in self._names), None)
            if named is not None:
                path.append((tensor, named, f"op.output({tensor.value_index})"))
            elif tensor.op in self._readers:
                reader, position = self._readers[tensor.op]
                read = reader.input_tensors[position]
                if read is not tensor:
                    path.append((tensor, read, f"op.output({tensor.value_index})"))
                path.append((read, reader.output(0), f"op.input_tensors[{position}]"))
            else:
                return self._parameter(tensor)
            tensor = path[-1][1]
        for tensor, source, step in reversed(path):
            lines = self.tensors if tensor.op in self._readers else self.lines
            lines.append(f"{self._bind(tensor, tensor.name)} = {self._names[source]}.{step}")
        return self._names[tensor]

    def _axis(self, axis: IterVar) -> str:
        if axis in self._names:
            return self._names[axis]
        if axis.thread_tag:
            ends = [] if axis.bounds is None else [self._text(list(axis.bounds))]
            made = f"te.thread_axis({', '.join([*ends, self._text(axis.thread_tag)])})"
            self.lines.append(f"{self._bind(axis, axis.name)} = {made}")
        for key, op in self._ops.items():
            if isinstance(op, ScanOp) and axis is op.scan_axis:
                source = f"{self._text(key)}.op.scan_axis"
                self.lines.append(f"{self._bind(axis, 'time')} = {source}")
            for kind in ("axis", "reduce_axis"):
                axes = getattr(op, kind, [])
                if axis not in self._names and any(axis is each for each in axes):
                    source = f"{self._text(key)}.op.{kind}"
                    self.lines.append(f"{_unpacking(list(map(self._root, axes)))} = {source}")
        return self._names.get(axis) or self._parameter(axis)

    def _root(self, axis: IterVar) -> str:
        if id(axis) not in self._is_used:
            return "_"
        return self._names.get(axis) or self._bind(axis, axis.name)

    def _layout(self, layout: LayoutMap) -> str:
        names = [self._bind(var, var.name) for var in layout.old]
        results = [self._expression(each) for each in layout.results]
        return f"lambda {', '.join(names)}: {_listed(results)}"

    def _expression(self, root: Expr) -> str:
        texts: dict[Expr, str] = {}

        def operand(node: Expr) -> str:
            is_infix = isinstance(node, Binary) and node.op not in _FUNCTIONS
            return f"({texts[node]})" if is_infix else texts[node]

        for node in postorder([root]):
            match node:
                case Const(value, dtype):
                    is_plain = lift(value).dtype == dtype
                    texts[node] = repr(value) if is_plain else f'te.const({value!r}, "{dtype}")'
                case Var():
                    texts[node] = self._names.get(node) or self._size(node)
                case Binary(op, a, b) if op in _FUNCTIONS:
                    texts[node] = f"te.{op}({texts[a]}, {texts[b]})"
                case Binary(op, a, b):
                    texts[node] = f"{operand(a)} {op} {operand(b)}"
                case Cast(dtype, value):
                    texts[node] = f'{operand(value)}.astype("{dtype}")'
                case Select():
                    texts[node] = f"te.if_then_else({', '.join(texts[e] for e in node.operands)})"
                case _:
                    texts[node] = self._parameter(node)
        return texts[root]

    def _size(self, var: Var) -> str:
        """A variable is taken from a shape that holds it, or else passed in."""
        named = [each for each in self._names if isinstance(each, Tensor)]
        for tensor in (*named, *(op.output(0) for op in self._readers)):
            for dimension, extent in enumerate(tensor.shape):
                if extent is var:
                    source = f"{self._tensor(tensor)}.shape[{dimension}]"
                    self.lines.append(f"{self._bind(var, var.name)} = {source}")
                    return self._names[var]
        return self._parameter(var)


def _nearest_readers(outputs: Sequence[Operation]) -> dict[Operation, tuple[Operation, int]]:
    """For each operation, the reader closest to an output, and which of its inputs it is."""
    readers: dict[Operation, tuple[Operation, int]] = {}
    waiting = deque(outputs)
    while waiting:
        reader = waiting.popleft()
        for position, tensor in enumerate(reader.input_tensors):
            if tensor.op not in readers and tensor.op not in outputs:
                readers[tensor.op] = reader, position
                waiting.append(tensor.op)
    return readers


def _arguments(call: Call) -> list[Any]:
    return [*call.args, *call.keywords.values()]


def _leaves(value: Any) -> Iterator[Any]:
    if type(value) in (list, tuple):
        for item in value:
            yield from _leaves(item)
    elif value is not None:
        yield value


def _listed(texts: Sequence[str]) -> str:
    return f"[{', '.join(texts)}]"


def _unpacking(names: Sequence[str]) -> str:
    return f"({names[0]},)" if len(names) == 1 else ", ".join(names)
