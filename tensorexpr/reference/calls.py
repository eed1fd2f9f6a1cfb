"""Calls of the user's C and Python functions."""

from __future__ import annotations

import ctypes
import ctypes.util
import math
import re
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np

from ..codegen.runtime.callbacks import lookup
from ..ir.arrays import numpy_type
from ..ir.dtypes import HANDLE, working_type
from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.expr import Expr, ExternCall, Text
from ..ir.memory import Address, Buffer
from .operators import Array

_REAL_FUNCTION = re.compile(
    r"""(a?(sin|cos|tan)h?|atan2|exp(2|10|m1)?|log(2|10|1p|b)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma
    |ceil|floor|trunc|round|rint|nearbyint|f(abs|dim|ma|max|min|mod)|remainder|copysign|nextafter)
    (?P<single>f)?""",
    re.VERBOSE,
)
"""These functions of libm keep their own types, and C converts to and from the call's."""


def call_in_lanes(
    call: ExternCall,
    stage: str,
    values: Mapping[Expr, Array],
    buffers: Mapping[Buffer, Array],
    lanes: Array,
    results: Array,
) -> None:
    """Makes the call once in each of `lanes`, on `values`, and writes to `results`."""
    if not lanes.any():
        return

    def column(node: Expr) -> list[Any]:
        return list(np.broadcast_to(values[node], results.shape)[lanes].tolist())

    def arguments(node: Expr, wrap_array: Callable[[Array], Any] | None = None) -> list[Any]:
        if isinstance(node, Text):
            return [node.value if call.packed else node.value.encode()] * count
        if isinstance(node, Address) and call.packed:
            memory = buffers[node.buffer].reshape(-1)
            views = [
                memory[offset : offset + math.prod(shape)].reshape(shape)
                for offset, *shape in zip(*map(column, node.operands), strict=True)
            ]
            return list(map(wrap_array, views)) if wrap_array else views
        return column(node)

    count = int(np.count_nonzero(lanes))
    function, wrap_array = lookup(call.name) if call.packed else (_c_function(call, stage), None)
    columns = [arguments(node, wrap_array) for node in call.args]
    returned = [function(*(each[lane] for each in columns)) for lane in range(count)]
    if not call.packed and call.dtype != "void":
        results[lanes] = returned


@cache
def _libraries() -> tuple[ctypes.CDLL, ...]:
    return ctypes.CDLL(None), ctypes.CDLL(ctypes.util.find_library("m"))


def _c_function(call: ExternCall, stage: str) -> Any:
    if "float16" in (call.dtype, *(argument.dtype for argument in call.args)):
        raise ArgumentTypeError(
            f"stage {stage}: evaluate cannot pass float16 to or from the C function {call.name}. "
            "Use float32 in the call, and cast."
        )
    types = [call.dtype, *(argument.dtype for argument in call.args)]
    if real := _REAL_FUNCTION.fullmatch(call.name):
        types = ["float32" if real["single"] else "float64"] * len(types)
    prototype = ctypes.CFUNCTYPE(*map(_c_type, types))
    for library in _libraries():
        if hasattr(library, call.name):
            return prototype((call.name, library))
    raise ArgumentError(
        f"stage {stage}: evaluate cannot find the C function {call.name} in libm or in this "
        "process. Load its library first, with ctypes.CDLL(path, mode=ctypes.RTLD_GLOBAL)."
    )


def _c_type(dtype: str) -> Any:
    if dtype == "void":
        return None
    if dtype == HANDLE:
        return ctypes.c_void_p
    return np.ctypeslib.as_ctypes_type(numpy_type(working_type(dtype)))
