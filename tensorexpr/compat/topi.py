"""`tx.ops`, with TVM's results and dtypes wherever those are not NumPy's.

In TVM an operator keeps the type of its input, and a literal is an int32 or a float32.
"""

from __future__ import annotations

import numbers
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from .. import ops, te
from ..ir import dtypes
from ..ir.errors import ArgumentError
from ..ir.expr import Expr, cast, lift, maximum, minimum
from ..ops import contractions, reductions
from ..ops.elementwise import apply
from ..ops.indexing import gathers
from ..ops.layers import convolution
from ..ops.precision import fill, result_type, rounded
from ..ops.shapes import as_list, check_tensor
from ..tensor.tensor import Tensor


def _common_type(kinds: Sequence[str]) -> str:
    """A float beats an integer, then the wider type wins, then the unsigned one."""

    def rank(dtype: str) -> tuple[bool, int, bool]:
        width = 1 if dtype == dtypes.BOOL else dtypes.bits(dtype)
        return dtypes.is_float(dtype), width, dtype in dtypes.UNSIGNED

    return max(kinds, key=rank)


def _common_type_of(owner: str, tensors: Sequence[Tensor]) -> str:
    for tensor in tensors:
        check_tensor(owner, tensor)
    return _common_type([dtypes.BOOL, *(tensor.dtype for tensor in tensors)])


def _unary(name: str, function: Callable[[Expr], Any]) -> Callable[[Tensor], Tensor]:
    return lambda x: apply(name, function, x)


def _binary(name: str, function: Callable[[Expr, Expr], Any]) -> Callable[[Any, Any], Tensor]:
    def matched(a: Any, b: Any) -> Any:
        dtype = _common_type([lift(a).dtype, lift(b).dtype])
        return function(fill(name, "lhs", a, dtype), fill(name, "rhs", b, dtype))

    return lambda lhs, rhs: apply(name, matched, lhs, rhs)


def _floor_divide(a: Expr, b: Expr) -> Expr:
    return te.floor(a / b) if dtypes.is_float(a.dtype) else a // b


def _floor_mod(a: Expr, b: Expr) -> Expr:
    return a - te.floor(a / b) * b if dtypes.is_float(a.dtype) else a % b


def _sign(x: Expr) -> Expr:
    zero = cast(0, x.dtype)
    return cast(x > zero, x.dtype) - cast(x < zero, x.dtype)


def clip(x: Tensor, a_min: Any, a_max: Any) -> Tensor:
    check_tensor("clip", x)

    def bound(limit: Any) -> Expr:
        if isinstance(limit, numbers.Real) and dtypes.is_integer(x.dtype):
            least, greatest = dtypes.integer_range(x.dtype)
            limit = min(max(limit, least), greatest)
        return cast(limit, x.dtype)

    def clipped(value: Expr, low: Any, high: Any) -> Expr:
        value = value if high is None else minimum(value, bound(high))
        return value if low is None else maximum(value, bound(low))

    return apply("clip", clipped, x, a_min, a_max)


def _total(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def total(data: Tensor, axis: Any = None, keepdims: bool = False) -> Tensor:
        check_tensor(function.__name__, data)
        return function(data, axis, keepdims, data.dtype)

    return total


def _position(owner: str) -> Callable[..., Tensor]:
    def position(
        data: Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False
    ) -> Tensor:
        check_tensor(owner, data)
        dtype = "int64" if any(dtypes.bits(n.dtype) > 32 for n in data.shape) else "int32"
        return reductions.position(owner, data, axis, keepdims, select_last_index, dtype)

    return position


_TAKE_MODES: dict[str, Callable[[Expr, Expr], Expr]] = {
    "clip": lambda index, extent: minimum(maximum(index, 0), cast(extent, "int64") - 1),
    "wrap": lambda index, extent: cast(index, "int64") % cast(extent, "int64"),
    "fast": lambda index, extent: index,
}


def take(
    a: Tensor, indices: Tensor, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Tensor:
    if batch_dims:
        raise ArgumentError("take: batch_dims is not supported. Write the gather as a te.compute.")
    if mode not in _TAKE_MODES:
        raise ArgumentError(f"take: mode is {mode!r}. Use one of {', '.join(_TAKE_MODES)}.")
    return gathers.gather(a, indices, axis, _TAKE_MODES[mode])


def concatenate(a_tuple: Sequence[Tensor], axis: int = 0) -> Tensor:
    dtype = _common_type_of("concatenate", as_list(a_tuple))
    return ops.concatenate([rounded(tensor, dtype) for tensor in a_tuple], axis)


# A script schedules the tensor that a product returns, so in float16 too that is the sum itself.


def matmul(
    a: Tensor, b: Tensor, transp_a: bool = False, transp_b: bool = False, out_dtype: Any = None
) -> Tensor:
    dtype = result_type("matmul", out_dtype or _common_type_of("matmul", (a, b)), a, b)
    return contractions.matmul_in(dtype, a, b, transp_a, transp_b)


def einsum(subscripts: str, *operand: Tensor) -> Tensor:
    return contractions.einsum_in(_common_type_of("einsum", operand), subscripts, operand)


def dense(
    data: Tensor, weight: Tensor, bias: Tensor | None = None, out_dtype: Any = None
) -> Tensor:
    check_tensor("dense", weight, rank=2)
    product = matmul(data, weight, False, True, result_type("dense", out_dtype, data))
    return product if bias is None else contractions.biased(product, bias, product.dtype)


def conv2d(
    input: Tensor,
    filter: Tensor,
    strides: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    data_layout: str = "NCHW",
    kernel_layout: str = "",
    out_dtype: Any = None,
    groups: int = 1,
) -> Tensor:
    geometry = strides, padding, dilation, data_layout, kernel_layout, groups
    check_tensor("conv2d", input, rank=4)
    return convolution.conv_in(result_type("conv2d", out_dtype, input), input, filter, *geometry)


def _conv2d_by_layout(
    layout: str,
    Input: Tensor,
    Filter: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    out_dtype: Any = None,
) -> Tensor:
    return conv2d(Input, Filter, stride, padding, dilation, layout, out_dtype=out_dtype)


def pool2d(
    data: Tensor,
    kernel: Any,
    stride: Any,
    dilation: Any,
    padding: Any,
    pool_type: str,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    count_include_pad: bool = True,
) -> Tensor:
    geometry = kernel, stride, dilation, padding
    options = pool_type, ceil_mode, layout, count_include_pad
    return ops.pool2d(data, *geometry, *options, keeps_outside=True)


_UNARY = {
    name: getattr(te, name)
    for name in "exp log log2 log10 sqrt rsqrt erf sigmoid tanh sin cos tan round".split()
}
_BINARY: dict[str, Callable[[Expr, Expr], Any]] = {
    "add": operator.add, "subtract": operator.sub, "multiply": operator.mul, "divide": te.div,
    "floor_divide": _floor_divide, "floor_mod": _floor_mod, "power": te.power,
    "maximum": maximum, "minimum": minimum, "equal": operator.eq, "not_equal": operator.ne,
    "less": operator.lt, "less_equal": operator.le,
    "greater": operator.gt, "greater_equal": operator.ge,
}  # fmt: skip

_UNLIKE = "arange argsort dft gather_nd one_hot scatter scatter_nd sort stft topk".split()
"""TVM's functions of these names take other arguments, or mean other things by them."""

TOPI: dict[str, Any] = {
    **{name: getattr(ops, name) for name in ops.__all__ if name not in _UNLIKE},
    **{name: _unary(name, function) for name, function in (_UNARY | {"sign": _sign}).items()},
    **{name: _binary(name, function) for name, function in _BINARY.items()},
    **{function.__name__: _total(function) for function in (ops.sum, ops.prod)},
    **{name: _position(name) for name in ("argmax", "argmin")},
    **{f.__name__: f for f in (clip, take, concatenate, matmul, einsum, dense, conv2d, pool2d)},
}
NN = TOPI | {
    f"conv2d_{layout.lower()}": partial(_conv2d_by_layout, layout) for layout in ("NCHW", "NHWC")
}
