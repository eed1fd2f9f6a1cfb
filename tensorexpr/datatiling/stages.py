"""The pack, mmt4d and unpack stages that take the place of a contraction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..ir import dtypes
from ..ir.expr import TRUE, Expr, all_of, cast, constant, lift, select
from ..tensor import reduction
from ..tensor.axis import reduce_axis, spatial_axis
from ..tensor.compute import ComputeOp, PlaceholderOp
from ..tensor.tensor import Tensor
from . import tuning
from .contraction import Contraction, Role
from .layout import Layout, OperandLayout, Size, tile_count

_SIGN_BIT = 128


@dataclass(frozen=True, eq=False)
class Stages:
    rows: Tensor
    columns: Tensor
    """The packed operands. One that is prepacked is a placeholder."""
    converted_rows: Tensor | None
    """The rows as the multiplying instruction needs them: in another type, or padded anew."""
    excess: Tensor | None
    """What converting the rows has added to each column's sums."""
    mmt4d: Tensor
    unpack: ComputeOp

    @property
    def inserted(self) -> list[Tensor]:
        """All but the unpack, producers first."""
        tensors = self.rows, self.columns, self.converted_rows, self.excess, self.mmt4d
        return [tensor for tensor in tensors if tensor is not None]


def make_stages(contraction: Contraction, layout: Layout, prepacked: Sequence[Tensor]) -> Stages:
    rows, columns = (
        _packed_input(operand) if operand.access.tensor in prepacked else _pack(operand)
        for operand in (layout.rows, layout.columns)
    )
    dtype, offset = _multiplied_type(layout)
    # The padding of a prepacked operand may hold anything, as after `packed - zero_point`.
    # One zero silences a product of integers, but not one of floats: the other may be infinite.
    given = [operand.access.tensor in prepacked for operand in (layout.rows, layout.columns)]
    is_padded, is_float = _is_padded(layout.rows, "K"), dtypes.is_float(layout.result.dtype)
    clears_padding = is_padded and all(given) and not is_float
    converted = excess = None
    if dtype != rows.dtype or clears_padding:

        def convert(*at: Expr) -> Expr:
            inside = _is_term(layout, at[-3], at[-1]) if clears_padding else TRUE
            value = select(inside, rows(*at), constant(0, rows.dtype))
            return cast(cast(value, "int32") + offset if offset else value, dtype)

        converted = _stage(f"{rows.name}.{dtype}", _axis_names(layout.rows), rows.shape, convert)
    if offset:
        excess = _excess(layout, columns, offset)
    skips_padding = is_padded and any(given) and is_float
    product = _mmt4d(layout, rows if converted is None else converted, columns, skips_padding)
    unpack = _unpack(contraction, layout, product, excess)
    return Stages(rows, columns, converted, excess, product, unpack)


def _is_padded(operand: OperandLayout, role: Role) -> bool:
    size, extent = operand.tiles[role], operand.extents[role]
    return size > 1 and not (isinstance(extent, int) and extent % size == 0)


def _is_term(layout: Layout, k1: Expr, k0: Expr) -> Expr:
    """Whether a position along K lies before the padding."""
    return k1 * layout.tile[2] + k0 < layout.lhs.extents["K"]


def _multiplied_type(layout: Layout) -> tuple[str, int]:
    """The type in which the micro-kernel reads the rows, and what is added to make them fit it."""
    rows, columns, result = layout.rows.dtype, layout.columns.dtype, layout.result.dtype
    dot = tuning.dot_instruction(layout.target, (rows, columns, result))
    if dot is None or layout.tile[2] % 2:
        return result, 0
    if dot.depth == 2 or layout.tile[2] % 4:
        return "int16", 0
    if (rows != columns) == dot.mixes_signs:
        return rows, 0
    return ("uint8", _SIGN_BIT) if dtypes.is_signed(rows) else ("int8", -_SIGN_BIT)


def _stage(
    name: str, axis_names: Sequence[str], shape: Sequence[Size], body: Callable[..., Any]
) -> Tensor:
    axes = [spatial_axis(*pair) for pair in zip(axis_names, map(lift, shape), strict=True)]
    return ComputeOp(name, axes, [body(*(axis.var for axis in axes))]).output(0)


def _axis_names(operand: OperandLayout) -> list[str]:
    outer = [f"{role.lower()}1" if role in operand.tiles else role for role in operand.roles]
    return [*outer, *(f"{role.lower()}0" for role in operand.tiles)]


def _packed_input(operand: OperandLayout) -> Tensor:
    name, shape = f"{operand.access.tensor.name}.packed", tuple(map(lift, operand.shape))
    return PlaceholderOp(name, shape, operand.dtype, operand.packing).output(0)


def _pack(operand: OperandLayout) -> Tensor:
    def body(*at: Expr) -> Expr:
        position = dict(zip(operand.roles, at, strict=False))
        inside = []
        for (role, size), inner in zip(operand.tiles.items(), at[-2:], strict=True):
            position[role] = position[role] * size + inner
            if _is_padded(operand, role):
                inside.append(position[role] < operand.extents[role])
        return select(all_of(inside), operand.access.at(position), constant(0, operand.dtype))

    return _stage(f"{operand.access.tensor.name}.pack", _axis_names(operand), operand.shape, body)


def _sum_over_depth(
    layout: Layout, term: Callable[[Expr, Expr], Expr], skips_padding: bool = False
) -> Any:
    depth = layout.tile[2]
    k1 = reduce_axis((0, tile_count(layout.lhs.extents["K"], depth)), "k1")
    k0 = reduce_axis((0, depth), "k0")
    where = _is_term(layout, k1.var, k0.var) if skips_padding else None
    return reduction.sum(term(k1.var, k0.var), [k1, k0], where=where)


def _mmt4d(layout: Layout, rows: Tensor, columns: Tensor, skips_padding: bool) -> Tensor:
    """The sums of float16 products stay float32 until the unpack, which rounds them once."""
    result = layout.result
    wide = "float32" if result.dtype == "float16" else result.dtype

    def body(*at: Expr) -> Any:
        *batch, row_tile, column_tile, row, column = at

        def term(k1: Expr, k0: Expr) -> Expr:
            left = cast(rows(*batch, row_tile, k1, row, k0), result.dtype)
            right = cast(columns(*batch, column_tile, k1, column, k0), result.dtype)
            return cast(left * right, wide)

        return _sum_over_depth(layout, term, skips_padding)

    return _stage(f"{result.access.tensor.name}.mmt4d", _axis_names(result), result.shape, body)


def _excess(layout: Layout, columns: Tensor, offset: int) -> Tensor:
    """Both this and the product wrap at 32 bits, so their difference is exact."""

    def body(*at: Expr) -> Any:
        return _sum_over_depth(
            layout, lambda k1, k0: cast(columns(*at[:-1], k1, at[-1], k0), "int32") * offset
        )

    names, shape = _axis_names(layout.columns), columns.shape
    name = f"{layout.result.access.tensor.name}.excess"
    return _stage(name, [*names[:-3], names[-2]], [*shape[:-3], shape[-2]], body)


def _unpack(
    contraction: Contraction, layout: Layout, product: Tensor, excess: Tensor | None
) -> ComputeOp:
    op, tiles = contraction.result.tensor.op, layout.result.tiles
    assert isinstance(op, ComputeOp)
    position: dict[Role, Expr] = dict.fromkeys(tiles, lift(0))
    position |= {
        role: axis.var for role, axis in zip(contraction.result.roles, op.axis, strict=True)
    }
    batch = [position["batch"]] if "batch" in position else []
    outer = [position[role] // size for role, size in tiles.items()]
    inner = [position[role] % size for role, size in tiles.items()]
    value = product(*batch, *outer, *inner)
    if excess is not None:
        value -= excess(*batch, outer[1], inner[1])
    if contraction.start is not None:
        value = contraction.start + value
    return ComputeOp(op.name, op.axis, [cast(value, layout.result.dtype)], op.tag, op.attrs)
