"""Finds the contraction behind an elementwise epilogue."""

from __future__ import annotations

from ..ir.errors import ArgumentError, ArgumentTypeError
from ..ir.exact import exact_constant
from ..ir.expr import Expr, Read
from ..ir.node import postorder
from ..schedule.schedule import upstream
from ..tensor.compute import ComputeOp
from ..tensor.tensor import Operation, Tensor
from .contraction import Contraction, NoContractionError, recognize


def _is_pointwise(op: Operation) -> bool:
    return isinstance(op, ComputeOp) and op.reduction is None and op.num_outputs == 1


def _same_extent(a: Expr, b: Expr) -> bool:
    return a is b or exact_constant(a - b) == 0


def _reads_in_place(reader: Operation, tensor: Tensor) -> bool:
    """Whether each element of `reader` reads only the element of `tensor` at its own indices."""
    if not (isinstance(reader, ComputeOp) and _is_pointwise(reader)):
        return False
    if len(reader.shape) != tensor.ndim or not all(map(_same_extent, reader.shape, tensor.shape)):
        return False
    return all(
        at is axis.var or (exact_constant(at) == 0 and exact_constant(extent) == 1)
        for read in postorder(reader.body)
        if isinstance(read, Read) and read.producer is tensor
        for at, axis, extent in zip(read.indices, reader.axis, reader.shape, strict=True)
    )


def find_contraction(out: Tensor) -> Contraction:
    """The contraction that `out` is, or else the first of which it is an elementwise function."""
    if not isinstance(out, Tensor):
        raise ArgumentTypeError(f"data_tile is given {out!r}. Pass the output tensor.")
    reached = postorder([out], operands=lambda t: t.op.input_tensors if _is_pointwise(t.op) else [])
    diagnostics: list[ArgumentError] = []
    for tensor in reached:
        if isinstance(tensor.op, ComputeOp) and tensor.op.reduction is not None:
            try:
                contraction = recognize(tensor)
                _check_epilogue(out, tensor)
            except ArgumentError as diagnostic:
                diagnostics.append(diagnostic)
            else:
                return contraction
    if diagnostics:
        raise diagnostics[0]
    raise NoContractionError(
        f"stage {out.name} is not a contraction, nor an elementwise function of one: it has no "
        "reduction. Pass a matrix product, or a bias or an activation applied to one."
    )


def _check_epilogue(out: Tensor, product: Tensor) -> None:
    fed = {product}
    for op in upstream([out.op]):
        for tensor in op.input_tensors:
            if tensor in fed:
                if not _reads_in_place(op, tensor):
                    raise ArgumentError(
                        f"stage {op.name} is not an elementwise epilogue of {product.name}: it "
                        f"does not read {tensor.name} at just its own indices and shape. Pass "
                        f"{tensor.name} to data_tile, and build {op.name} as another kernel."
                    )
                fed.update(op.outputs)
