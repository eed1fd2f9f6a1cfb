"""The loops of a packed contraction: tasks for threads, blocks for caches, tiles for registers."""

from __future__ import annotations

from ..ir import dtypes
from ..ir.memory import line_length
from ..schedule.schedule import Schedule
from ..schedule.stage import Stage
from ..tensor.axis import IterVar
from ..tensor.compute import PlaceholderOp
from ..tensor.tensor import Tensor
from . import tuning
from .contraction import Contraction, Role
from .layout import Layout, OperandLayout, tile_count
from .stages import Stages
from .tasks import Tasks, axes_of


def schedule_packed(
    s: Schedule, out: Tensor, contraction: Contraction, layout: Layout, stages: Stages, narrow: bool
) -> None:
    _PackedScheduler(s, contraction, layout, stages, narrow).run(s[out])


class _PackedScheduler:
    """A task packs a block of columns into the L2 cache, and passes its rows over that block."""

    def __init__(
        self, s: Schedule, contraction: Contraction, layout: Layout, stages: Stages, narrow: bool
    ) -> None:
        self.s, self.contraction, self.layout, self.stages = s, contraction, layout, stages
        self.is_narrow = narrow
        rows, columns = layout.result.tiles.values()
        self.tile = tuning.Grid(rows, columns, layout.tile[2])
        self.tasks = Tasks(contraction, layout)
        row_role, column_role = layout.grid_roles
        self.counts = (
            self._count(row_role, rows),
            self._count(column_role, columns),
            self._count("K", self.tile.depth),
        )
        self.blocking = tuning.choose_blocking(
            self.tile,
            self.counts,
            contraction.size("batch") or 1,
            dtypes.itemsize(stages.columns.dtype),
            self.tasks.threads,
            is_narrow=narrow,
            packs_columns=_is_computed(stages.columns),
        )

    def _count(self, role: Role, size: int) -> int | None:
        count = tile_count(self.layout.result.extents[role], size)
        return count if isinstance(count, int) else None

    def run(self, unpack: Stage) -> None:
        task, row_tile, column_tile = self._unpack(unpack)
        product, excess = self.s[self.stages.mmt4d], self.stages.excess
        if self.blocking.depth is None:
            product.compute_at(unpack, column_tile)
            self._micro_kernel(product, axes_of(product)[-2])
            block, rows = (unpack, task), (unpack, row_tile)
        else:
            product.compute_at(unpack, task)
            *_, row_tile, column_tile, _, _, k1, _ = axes_of(product)
            depth_block, k1 = product.split(k1, self.blocking.depth)
            self._micro_kernel(product, k1, depth_block, row_tile, column_tile)
            block, rows = (product, depth_block), (product, row_tile)
        if excess is not None:  # it sums whole columns, so they are packed whole
            block = unpack, task
            self._excess(self.s[excess]).compute_at(*block)
        if _is_computed(self.stages.columns):
            self._pack(self.stages.columns, self.layout.columns, block)
        self._rows(rows)

    def _unpack(self, stage: Stage) -> tuple[IterVar, IterVar, IterVar]:
        """Returns the loops over tasks, and over a task's tiles of rows and of columns."""
        axes = dict(zip(self.contraction.result.roles, axes_of(stage), strict=True))

        def split(role: Role, tile: int, block: int) -> tuple[IterVar, IterVar, IterVar]:
            tiles, inner = stage.split(axes[role] if role in axes else stage.fuse(), tile)
            return *stage.split(tiles, block), inner

        row_role, column_role = self.layout.grid_roles
        row_block, row_tile, row = split(row_role, self.tile.rows, self.blocking.rows)
        column_block, column_tile, column = split(
            column_role, self.tile.columns, self.blocking.columns
        )
        blocks: dict[Role, IterVar] = {"batch": axes["batch"]} if "batch" in axes else {}
        blocks |= {column_role: column_block, row_role: row_block}
        stage.reorder(*blocks.values(), row_tile, column_tile, row, column)
        task = self.tasks.share(stage, blocks)
        if self.blocking.depth is None and not self.layout.transposed:
            stage.unroll(row)
        stage.vectorize(column)
        return task, row_tile, column_tile

    def _micro_kernel(self, stage: Stage, k1: IterVar, *outer: IterVar) -> None:
        *_, row, column, _, k0 = axes_of(stage)
        stage.compute_box()
        stage.reorder(*outer, k1, k0, row, column)
        stage.unroll(k0)
        stage.unroll(row)
        stage.vectorize(column)
        columns = self.stages.columns
        step_bytes = self.tile.columns * self.tile.depth * dtypes.itemsize(columns.dtype)
        distance = max(tuning.WEIGHT_PREFETCH_BYTES // step_bytes, 1)
        if self.is_narrow and not _is_computed(columns) and self._is_deeper_than(distance):
            stage.prefetch(columns, k1, distance)

    def _is_deeper_than(self, steps: int) -> bool:
        return all(
            depth is None or depth > steps for depth in (self.counts[2], self.blocking.depth)
        )

    def _excess(self, stage: Stage) -> Stage:
        *_, column, k1, k0 = axes_of(stage)
        stage.compute_box()
        stage.reorder(k1, k0, column)
        stage.unroll(k0)
        stage.vectorize(column)
        return stage

    def _rows(self, tile: tuple[Stage, IterVar]) -> None:
        """Packs the rows once: beside their use if one task uses them, and otherwise beforehand."""
        rows, converted, operand = self.stages.rows, self.stages.converted_rows, self.layout.rows
        is_plain_copy = not _is_computed(operand.access.tensor) and converted is None
        # Rows that run along K are a few sequential streams as they stand.
        reads_in_place = is_plain_copy and operand.access.runs_along_k and self._few_rows()
        if _is_computed(rows) and (reads_in_place or converted is not None):
            self.s[rows].compute_inline()
        if converted is not None or (_is_computed(rows) and not reads_in_place):
            panels = self.counts[1]
            has_one_user = panels is not None and panels <= self.blocking.columns
            self._pack(
                rows if converted is None else converted, operand, tile if has_one_user else None
            )

    def _few_rows(self) -> bool:
        return self.tile.rows <= tuning.MOST_UNPACKED_ROWS

    def _pack(
        self, tensor: Tensor, operand: OperandLayout, place: tuple[Stage, IterVar] | None
    ) -> None:
        """Follows the source's own order, so that each of its cache lines is read once."""
        stage = self.s[tensor]
        *batch, outer, k1, inner, k0 = axes_of(stage)
        source = operand.access.tensor
        if operand.access.runs_along_k:
            first = outer
            if self.tile.depth > 1:
                stage.vectorize(k0)
            else:
                line = line_length(source.dtype)
                k1, element = stage.split(k1, line)
                stage.reorder(inner, k0, element)
                if _is_computed(source):  # the stores are scattered, so a mere copy gains nothing
                    stage.vectorize(element)
        else:
            first = k1
            stage.reorder(k1, outer)
            stage.unroll(k0)
            if self.tile.depth == 1:  # gcc interleaves the rows of a deeper tile better than we do
                stage.vectorize(inner)
            distance = max(tuning.PACK_PREFETCH_ROWS // self.tile.depth, 1)
            if place and not _is_computed(source) and self._is_deeper_than(distance):
                stage.prefetch(source, k1, distance)
        stage.compute_box()
        if place is not None:
            stage.compute_at(*place)
        elif not self.is_narrow or batch:
            role = "K" if first is k1 else operand.roles[-2]
            loops = zip([*operand.roles[:-2], role], [*batch, first], strict=True)
            self.tasks.share(stage, dict(loops))


def _is_computed(tensor: Tensor) -> bool:
    return not isinstance(tensor.op, PlaceholderOp)
