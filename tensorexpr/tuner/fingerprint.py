"""What identifies a computation and a CPU in a log."""

from __future__ import annotations

import platform
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from ..ir.expr import Expr, Var
from ..ir.serialize import serialize
from ..schedule.schedule import upstream
from ..tensor.axis import IterVar
from ..tensor.compute import ComputeOp
from ..tensor.extern import ExternOp
from ..tensor.scan import ScanOp
from ..tensor.tensor import Operation, Tensor
from .spellings import Bodies, spellings

_CPU_FIELDS = ("model name", "cpu family", "model", "CPU implementer", "CPU part")
_MAX_SPELLINGS = 64


def fingerprints(outputs: Sequence[Operation], sizes: Mapping[Expr, int]) -> Iterator[str]:
    """The computation's digest, and then the others under which a log may have it."""
    for bodies in islice(spellings(upstream(outputs)), _MAX_SPELLINGS):
        yield _digest(outputs, sizes, bodies)


def _digest(outputs: Sequence[Operation], sizes: Mapping[Expr, int], bodies: Bodies) -> str:
    """Of the structure, the types and the sizes. Names play no part."""
    return serialize(outputs, lambda value: _parts(value, sizes, bodies)).digest[:32]


def _parts(value: Any, sizes: Mapping[Expr, int], bodies: Bodies) -> Sequence[Any]:
    match value:
        case Var():
            return "var", value.dtype, sizes.get(value)
        case IterVar():
            return "axis", value.var, value.bounds
        case Tensor():
            return "tensor", value.op, value.value_index
        case ComputeOp():
            return "compute", value.axis, bodies.get(value, value.body), *value.state_placeholder
        case ScanOp():
            return "scan", value.init, value.update, value.state_placeholder
        case Operation():
            code = (value.inputs, value.body) if isinstance(value, ExternOp) else ()
            return "operation", [(each.shape, each.dtype) for each in value.outputs], code
    names = [field.name for field in fields(value)] if is_dataclass(value) else []
    if not isinstance(value, Expr):  # a function's name matters; a buffer's does not
        names = [name for name in names if name != "name"]
    return type(value).__name__, *(getattr(value, name) for name in names)


@cache
def cpu_model() -> str:
    """The host's CPU, as exactly as the system names it."""
    try:
        first = Path("/proc/cpuinfo").read_text(errors="replace").partition("\n\n")[0]
    except OSError:
        first = ""
    pairs = (line.partition(":") for line in first.splitlines())
    found = {key.strip(): value.strip() for key, _, value in pairs}
    named = ", ".join(found[field] for field in _CPU_FIELDS if field in found)
    return named or f"{platform.machine()} {platform.processor()}".strip()
