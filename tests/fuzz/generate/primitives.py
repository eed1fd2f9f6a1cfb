"""Random uses of each schedule primitive.

To add one, write a function of `(scheduler, stage)` that calls `scheduler.call`, and give it a
weight in `LOOPS`, `MARKS` or `REWRITES`.
"""

import math

from tensorexpr import te
from tensorexpr.ir.expr import Const

from .script import listed


def _parts(extent, size):
    return extent if extent == math.inf else -(-extent // size)


def _spatial(stage):
    return [axis for axis in stage.leaf_iter_vars if axis.iter_type == axis.DataPar]


# Loops


def split(scheduler, stage, axis=None):
    if not stage.leaf_iter_vars:
        return []
    script, size = scheduler.script, scheduler.factor()
    axis = script.pick(stage.leaf_iter_vars) if axis is None else axis
    extents = _parts(scheduler.extent(axis), size), size
    if scheduler.variables and script.chance(0.12):
        keyword, variable = script.pick(["factor", "nparts"]), script.pick(scheduler.variables)
        return scheduler.call(
            stage, "split", axis, f"{keyword}={variable} // 2 + 1", extents=[math.inf] * 2
        )
    if script.chance(0.2):
        return scheduler.call(stage, "split", axis, f"nparts={size}", extents=extents[::-1])
    unguarded = ["disable_predication=True"] * script.chance(0.02)
    return scheduler.call(stage, "split", axis, size, *unguarded, extents=extents)


def split_evenly(scheduler, stage):
    axis, parts = scheduler.script.pick(stage.leaf_iter_vars), scheduler.script.between(1, 5)
    extents = parts, _parts(scheduler.extent(axis), parts)
    scheduler.call(stage, "split_evenly", axis, parts, extents=extents)


def fuse(scheduler, stage):
    script, leaves = scheduler.script, stage.leaf_iter_vars
    first = script.between(0, max(len(leaves) - 2, 0))
    axes = leaves[first : first + script.pick([2, 2, 2, 3, 4])]
    if not script.chance(0.1):
        axes = [axis for axis in axes if axis.iter_type == axes[0].iter_type]
    if len(axes) > 1 and all(a is b for a, b in zip(axes, leaves[first:], strict=False)):
        extent = math.prod(map(scheduler.extent, axes))
        return scheduler.call(stage, "fuse", *axes, extents=[extent])[0]
    if script.chance(0.1):
        return scheduler.call(stage, "fuse", extents=[1])[0]


def fuse_and_split(scheduler, stage):
    split(scheduler, stage, fuse(scheduler, stage))


def reorder(scheduler, stage):
    if len(stage.leaf_iter_vars) > 1 and isinstance(stage.op, te.ComputeOp):
        scheduler.call(stage, "reorder", *scheduler.script.shuffled(stage.leaf_iter_vars))


def tile(scheduler, stage):
    if len(axes := _spatial(stage)[-2:]) == 2:
        sizes = [scheduler.factor(), scheduler.factor()]
        counts = [_parts(scheduler.extent(a), size) for a, size in zip(axes, sizes, strict=True)]
        scheduler.call(stage, "tile", *axes, *sizes, extents=counts + sizes)


def skew(scheduler, stage):
    """Perhaps as a wavefront, or in tiles."""
    script, axes = scheduler.script, _spatial(stage)
    if len(axes) < 2 or not isinstance(stage.op, te.ComputeOp):
        return
    first = script.between(0, len(axes) - 2)
    (outer, inner), factor = axes[first : first + 2], script.pick([1, 1, 1, 2, 3, -1])
    extents = (
        scheduler.extent(outer),
        scheduler.extent(inner) + abs(factor) * scheduler.extent(outer),
    )
    outer, inner = scheduler.call(stage, "skew", outer, inner, factor, extents=extents)
    if script.chance(0.4):
        scheduler.call(stage, "reorder", inner, outer)
    elif script.chance(0.5):
        sizes = [scheduler.factor(), scheduler.factor()]
        scheduler.call(stage, "tile", outer, inner, *sizes, extents=[math.inf] * 2 + sizes)


def reverse(scheduler, stage):
    axis = scheduler.script.pick(stage.leaf_iter_vars)
    scheduler.call(stage, "reverse", axis, extents=[scheduler.extent(axis)])


# Marks


def vectorize(scheduler, stage):
    script = scheduler.script
    reduced = [axis for axis in stage.leaf_iter_vars if axis.is_reduction]
    if not (axes := reduced if reduced and script.chance(0.4) else _spatial(stage)):
        return
    axis = script.pick(axes) if script.chance(0.15) else axes[-1]
    if scheduler.extent(axis) > 40 or script.chance(0.3):
        size = script.pick([4, 8, 16, 2, 3, 12, 32])
        extents = _parts(scheduler.extent(axis), size), size
        _, axis = scheduler.call(stage, "split", axis, size, extents=extents)
    if stage.leaf_iter_vars[-1] is not axis and script.chance(0.6):
        others = [leaf for leaf in stage.leaf_iter_vars if leaf is not axis]
        scheduler.call(stage, "reorder", *others, axis)
    scheduler.call(stage, "vectorize", axis)
    if script.chance(0.1):
        scheduler.call(stage, "stream_stores")


def unroll(scheduler, stage):
    axis = scheduler.script.pick(stage.leaf_iter_vars)
    if scheduler.may_copy(scheduler.extent(axis)):
        scheduler.call(stage, "unroll", axis)


def parallel(scheduler, stage):
    axes = stage.leaf_iter_vars if scheduler.script.chance(0.03) else _spatial(stage)
    if axes:
        scheduler.call(stage, "parallel", scheduler.script.pick([axes[0], *axes]))


def prefetch(scheduler, stage):
    script = scheduler.script
    axes = [axis for axis in stage.leaf_iter_vars if scheduler.extent(axis) > 1]
    if axes and stage.op.input_tensors and (stage.attach_ivar is None or script.chance(0.2)):
        tensor = scheduler.name_of(script.pick(stage.op.input_tensors))
        scheduler.call(stage, "prefetch", tensor, script.pick(axes), script.between(1, 3))


def storage_align(scheduler, stage):
    script = scheduler.script
    if stage.op.axis and not stage.is_output:
        sizes = script.pick([2, 4, 8, 5]), script.between(0, 1)
        scheduler.call(stage, "storage_align", script.pick(stage.op.axis), *sizes)


# Rewrites, which add stages


def cache_read(scheduler, stage):
    if isinstance(stage.op, te.ComputeOp) and stage.op.input_tensors:
        tensor = scheduler.script.pick(stage.op.input_tensors)
        call = f's.cache_read({scheduler.name_of(tensor)}, "local", [{scheduler.tensor(stage)}])'
        scheduler.new_tensors(1, call)


def cache_write(scheduler, stage):
    if isinstance(stage.op, te.ComputeOp):
        if stage.op.axis and scheduler.script.chance(0.3):  # the cache takes the loops' layout
            scheduler.script.pick([split, reorder, tile, fuse])(scheduler, stage)
        names = scheduler.tensors(stage)
        tensors = listed(names) if len(names) > 1 else names[0]
        scheduler.new_tensors(len(names), f's.cache_write({tensors}, "local")')


def rfactor(scheduler, stage):
    script = scheduler.script
    reductions = [each for each in scheduler.computed() if getattr(each.op, "reduce_axis", ())]
    if not reductions:
        return
    if (stage := script.pick(reductions)) in scheduler.finished:
        return
    axis = script.pick(stage.op.reduce_axis)
    if len(stage.op.reduce_axis) == 2 and script.chance(0.3):
        extent = math.prod(map(scheduler.extent, stage.op.reduce_axis))
        (axis,) = scheduler.call(stage, "fuse", *stage.op.reduce_axis, extents=[extent])
    if scheduler.extent(axis) == math.inf or script.chance(0.7):
        pieces = split(scheduler, stage, axis)
        axis = min(script.shuffled(pieces), key=lambda piece: scheduler.extent(piece) == math.inf)
    position = script.between(0, len(stage.op.axis))
    call = f"s.rfactor({scheduler.tensor(stage)}, {scheduler.axis(stage, axis)}, {position})"
    scheduler.new_tensors(stage.op.num_outputs, call)


def lane_sums(scheduler, stage):
    """A vector of partial results for each element, whose lanes are combined at the end."""
    script = scheduler.script
    reductions = [each for each in scheduler.computed() if getattr(each.op, "reduce_axis", ())]
    if not reductions or (stage := script.pick(reductions)) in scheduler.finished:
        return
    axis, lanes = stage.op.reduce_axis[-1], script.pick([4, 4, 8, 2, 16])
    _, inner = scheduler.call(stage, "split", axis, lanes, extents=[math.inf, lanes])
    name, rank = scheduler.tensor(stage), len(stage.op.axis)
    call = f"s.rfactor({name}, {scheduler.axis(stage, inner)}, {rank})"
    scheduler.new_tensors(stage.op.num_outputs, call)
    partial = scheduler.s.stages[scheduler.s.stages.index(stage) - 1]
    if rank:
        scheduler.call(
            partial, "compute_at", f"s[{name}]", scheduler.axis(stage, stage.op.axis[-1])
        )
    scheduler.call(partial, "reorder", *partial.op.reduce_axis, partial.op.axis[-1])
    scheduler.call(partial, "vectorize", partial.op.axis[-1])
    scheduler.finished |= {stage, partial}


def _has_constant_shape(stage):
    shape = stage.op.output(0).shape
    return bool(shape) and all(isinstance(extent, Const) and int(extent) for extent in shape)


def transform_layout(scheduler, stage):
    script = scheduler.script
    stage = script.pick([stage, *scheduler.s.producers(stage)])
    shape = stage.op.output(0).shape
    has_scan = any(isinstance(each.op, te.ScanOp) for each in scheduler.s.stages)
    if has_scan or not _has_constant_shape(stage):
        return
    if "data" in script.names and scheduler.is_argument(stage):  # the model knows no layouts
        return
    old, at = [f"i{at}" for at in range(len(shape))], script.between(0, len(shape) - 1)
    new, extent = list(old), int(shape[at])
    size = script.pick(size for size in range(1, extent + 1) if extent % size == 0)
    if at and script.chance(0.3):
        new[at - 1 : at + 1] = [f"i{at - 1} * {extent} + i{at}"]
    else:
        forms = [[f"i{at} // {size}", f"i{at} % {size}"]] * 2 + [[f"{extent - 1} - i{at}"]]
        new[at : at + 1] = script.pick(forms)
    mapping = f"lambda {', '.join(old)}: {listed(script.shuffled(new))}"
    scheduler.call(stage, "transform_layout", mapping)


_ROW_COPY = """def row_copy(dtype, width):
    x = te.placeholder((width,), dtype)
    def code(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, width) as i:
            ib.emit(outs[0].vstore(i, ins[0].vload(i)))
        return ib.get()
    y = te.compute((width,), lambda i: x[i])
    views = {t: te.decl_buffer(t.shape, dtype, strides=[te.var("s")]) for t in (x, y)}
    return te.decl_tensor_intrin(y.op, code, binds=views)"""


def tensorize(scheduler, stage):
    """A cache_write, whose copy goes by an intrinsic along any axis, and may leave a tail."""
    script, op = scheduler.script, stage.op
    if not (isinstance(op, te.ComputeOp) and op.num_outputs == 1):
        return
    if not (stage.is_output and _has_constant_shape(stage)):
        return
    scheduler.new_tensors(1, f's.cache_write({scheduler.tensor(stage)}, "local")')
    at = script.between(0, len(op.axis) - 1)
    width = script.between(1, int(op.shape[at]))
    _, inner = scheduler.call(stage, "split", op.axis[at], width, extents=[math.inf, width])
    scheduler.call(stage, "reorder", *(a for a in stage.leaf_iter_vars if a is not inner), inner)
    script.run(_ROW_COPY)
    scheduler.call(stage, "tensorize", inner, f'row_copy("{op.output(0).dtype}", {width})')
    scheduler.finished.add(stage)


def compute_with(scheduler, stage):
    """Two copies of a stage's inputs, or any two stages, in the same outer loops."""
    script, pair = scheduler.script, []
    if not (isinstance(stage.op, te.ComputeOp) and stage.op.input_tensors):
        return
    for tensor in script.shuffled(stage.op.input_tensors)[:2]:
        call = f's.cache_read({scheduler.name_of(tensor)}, "local", [{scheduler.tensor(stage)}])'
        before = set(scheduler.s.stages)
        scheduler.new_tensors(1, call)
        pair += [each for each in scheduler.s.stages if each not in before]
    first, second = pair[0], pair[-1] if len(pair) > 1 else script.pick(scheduler.computed())
    depth = min(len(first.leaf_iter_vars), len(second.leaf_iter_vars))
    if depth and first is not second:
        axis = second.leaf_iter_vars[script.between(0, depth - 1)]
        partner = f"s[{scheduler.tensor(second)}]"
        scheduler.call(first, "compute_with", partner, scheduler.axis(second, axis))
        scheduler.finished |= {first, second}


def register_tile(scheduler, stage):
    """A micro-kernel: a tile's accumulators, unrolled and vectorized inside the reduction."""
    script = scheduler.script
    if not (isinstance(stage.op, te.ComputeOp) and stage.op.axis and stage.op.num_outputs == 1):
        return
    scheduler.new_tensors(1, f's.cache_write({scheduler.tensor(stage)}, "local")')
    cache = scheduler.s.stages[scheduler.s.stages.index(stage) - 1]
    sizes = [script.between(1, 3), script.pick([4, 8, 16, 32])][-len(stage.op.axis) :]
    pieces = [
        scheduler.call(stage, "split", axis, size, extents=[math.inf, size])
        for axis, size in zip(stage.op.axis[-2:], sizes, strict=True)
    ]
    outer, inner = zip(*pieces, strict=True)
    scheduler.call(stage, "reorder", *outer, *inner)
    scheduler.call(
        cache, "compute_at", f"s[{scheduler.tensor(stage)}]", scheduler.axis(stage, outer[-1])
    )
    scheduler.call(cache, "reorder", *cache.op.reduce_axis, *cache.op.axis)
    for each, axes in ((stage, inner), (cache, cache.op.axis[-2:])):
        for axis, method in zip(reversed(axes), ("vectorize", "unroll"), strict=False):
            scheduler.call(each, method, axis)
    if script.chance(0.3):
        scheduler.call(cache, "compute_box")
    scheduler.finished |= {stage, cache}


LOOPS = {
    split: 8,
    fuse_and_split: 5,
    fuse: 2,
    reorder: 4,
    tile: 3,
    split_evenly: 2,
    skew: 2,
    reverse: 2,
}
MARKS = {vectorize: 9, unroll: 5, parallel: 3, prefetch: 1, storage_align: 1}
REWRITES = {
    cache_read: 4, cache_write: 4, rfactor: 6, register_tile: 3, transform_layout: 2,
    lane_sums: 5, tensorize: 2, compute_with: 2,
}  # fmt: skip
