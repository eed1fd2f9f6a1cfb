"""A program as an operator in torch's dispatcher, with no gradient: its kernel and its shapes."""

from __future__ import annotations

import uuid
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ..codegen.runtime.kernel import Kernel
from ..ir.dtypes import BOOL, is_float
from ..ir.errors import ArgumentError
from ..ir.expr import FOLD, Binary, Cast, Const, Expr, Not, Select, Var
from ..ir.node import postorder
from ..tensor.tensor import Tensor
from .package import torch
from .program import Program

_OPERATORS = FOLD | {"min": torch.sym_min, "max": torch.sym_max}
_MAX_SHAPES = 256


def define(owner: object, program: Program, functions: Mapping[str, str]) -> Any:
    """An operator that lives as long as `owner`, whose methods serve each dispatch key.

    Its name is new, since torch.compile keeps on disk what it has learnt of a name.
    """
    name, library = f"op_{uuid.uuid4().hex}", torch.library.Library("tensorexpr", "FRAGMENT")
    params = ", ".join(f"{_type(each)} a{at}" for at, each in enumerate(program.inputs))
    library.define(f"{name}({params}) -> ({', '.join(['Tensor'] * len(program.outputs))})")
    for key, method in functions.items():
        library.impl(name, _weakly(owner, method), key)
    weakref.finalize(owner, library._destroy)
    return getattr(torch.ops.tensorexpr, name).default


def _weakly(owner: object, method: str) -> Callable[..., Any]:
    proxy = weakref.proxy(owner)
    return lambda *args: getattr(proxy, method)(*args)


def _type(param: Tensor | Var) -> str:
    if isinstance(param, Tensor):
        return "Tensor"
    return "float" if is_float(param.dtype) else "bool" if param.dtype == BOOL else "SymInt"


class Dispatched:
    """Its kernel is built by the first call that has values."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._kernel: Kernel | None = None
        self._dtypes = [getattr(torch, each.dtype) for each in program.outputs]
        self._shapes: dict[tuple[Any, ...], list[list[int]]] = {}
        self._op = define(self, program, {"CPU": "_run", "Meta": "_traced"})

    def __call__(self, *args: Any) -> Sequence[Any]:
        results = self._op(*args)
        return results if len(self._dtypes) > 1 else (results,)

    def _run(self, *args: Any) -> Any:
        is_tensor = torch.is_tensor
        key = tuple(
            [each.shape if is_tensor(each) else isinstance(each, int) and each for each in args]
        )
        if (shapes := self._shapes.get(key)) is None:
            if len(self._shapes) >= _MAX_SHAPES:
                self._shapes.clear()
            shapes = self._shapes[key] = self._output_shapes(args)
        if self._kernel is None:
            self._kernel = self.program.build(self._sizes(args))
        outputs = [
            torch.empty(n, dtype=t, device="cpu") for n, t in zip(shapes, self._dtypes, strict=True)
        ]
        with torch.no_grad():
            self._kernel(
                *[each.contiguous() if is_tensor(each) else each for each in args], *outputs
            )
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def _traced(self, *args: Any) -> Any:
        like = next(filter(torch.is_tensor, args))
        pairs = zip(self._output_shapes(args), self._dtypes, strict=True)
        outputs = [like.new_empty(shape, dtype=dtype) for shape, dtype in pairs]
        return tuple(outputs) if len(outputs) > 1 else outputs[0]

    def _sizes(self, args: Sequence[Any]) -> dict[Var, Any]:
        """The kernel checks that they agree."""
        sizes: dict[Var, Any] = {}
        for param, value in zip(self.program.inputs, args, strict=True):
            if isinstance(param, Var):
                sizes |= {} if is_float(param.dtype) else {param: value}
            elif value.ndim != param.ndim:
                raise ArgumentError(
                    f"{self.program.settings.name}: {param.name} must have rank {param.ndim} and "
                    f"shape {list(param.shape)}, but the tensor has shape {list(value.shape)}. "
                    "Reshape it, or check the order of the arguments."
                )
            else:
                pairs = zip(param.shape, value.shape, strict=True)
                sizes = {var: found for var, found in pairs if isinstance(var, Var)} | sizes
        return sizes

    def _output_shapes(self, args: Sequence[Any]) -> list[list[Any]]:
        """In torch's symbolic integers, while it traces."""
        values: dict[Expr, Any] = dict(self._sizes(args).items())
        shapes = [each.shape for each in self.program.outputs]
        for node in postorder((extent for shape in shapes for extent in shape), values):
            values[node] = self._value(node, [values[each] for each in node.operands])
        return [[torch.sym_max(values[extent], 0) for extent in shape] for shape in shapes]

    def _value(self, node: Expr, operands: Sequence[Any]) -> Any:
        match node:
            case Const(value):
                return value
            case Binary(op) if not is_float(node.dtype):
                return _OPERATORS[op](*operands)
            case Cast(_, value) if not is_float(value.dtype):
                return int(bool(operands[0])) if value.dtype == BOOL else operands[0]
            case Not():
                return not operands[0]
            case Select():
                return operands[1] if operands[0] else operands[2]
        raise ArgumentError(
            f"{self.program.settings.name}: the shape of an output depends on {node}, which is no "
            "extent of an input. List that variable in inputs, and use only integers in shapes."
        )
