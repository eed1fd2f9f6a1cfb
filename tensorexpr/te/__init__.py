"""TVM's tensor-expression vocabulary. This module only gathers names."""

from ..schedule.schedule import Schedule, create_schedule
from ..schedule.stage import Stage
from ..tensor.axis import reduce_axis, thread_axis
from ..tensor.compute import ComputeOp, PlaceholderOp, compute, placeholder
from ..tensor.extern import ExternOp, decl_buffer, extern
from ..tensor.math import (
    abs,
    acos,
    acosh,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    ceil,
    copysign,
    cos,
    cosh,
    erf,
    exp,
    exp2,
    exp10,
    floor,
    fmod,
    hypot,
    isfinite,
    isinf,
    isnan,
    ldexp,
    log,
    log1p,
    log2,
    log10,
    nearbyint,
    nextafter,
    popcount,
    power,
    round,
    rsqrt,
    sigmoid,
    sin,
    sinh,
    sqrt,
    tan,
    tanh,
    trunc,
)  # fmt: skip
from ..tensor.reduction import comm_reducer, max, min, sum
from ..tensor.scalar import (
    all,
    any,
    call_extern,
    call_packed,
    ceildiv,
    const,
    div,
    floordiv,
    floormod,
    if_then_else,
    max_value,
    min_value,
    size_var,
    truncdiv,
    truncmod,
    var,
)  # fmt: skip
from ..tensor.scalar import floordiv as indexdiv
from ..tensor.scalar import floormod as indexmod
from ..tensor.scan import ScanOp, scan
from ..tensor.tags import tag_scope
from ..tensor.tensor import Operation, Tensor, TensorSlice
from . import schedule

__all__ = [
    "ComputeOp", "ExternOp", "Operation", "PlaceholderOp", "ScanOp", "Schedule", "Stage", "Tensor",
    "TensorSlice", "abs", "acos", "acosh", "all", "any", "asin", "asinh", "atan", "atan2", "atanh",
    "call_extern", "call_packed", "ceil", "ceildiv", "comm_reducer", "compute", "const", "copysign",
    "cos", "cosh", "create_schedule", "decl_buffer", "div", "erf", "exp", "exp2", "exp10", "extern",
    "floor", "floordiv", "floormod", "fmod", "hypot", "if_then_else", "indexdiv", "indexmod",
    "isfinite", "isinf", "isnan", "ldexp", "log", "log1p", "log2", "log10", "max", "max_value",
    "min", "min_value", "nearbyint", "nextafter", "placeholder", "popcount", "power", "reduce_axis",
    "round", "rsqrt", "scan", "schedule", "sigmoid", "sin", "sinh", "size_var", "sqrt", "sum",
    "tag_scope", "tan", "tanh", "thread_axis", "trunc", "truncdiv", "truncmod", "var",
]  # fmt: skip
