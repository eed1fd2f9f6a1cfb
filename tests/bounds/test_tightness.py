"""Programs on which other compilers compute too much, allocate too much, or go out of range."""

from itertools import product as pairs

import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import (
    assert_computes,
    assert_work,
    chunks,
    numbers,
    schedule_of,
    two_stages,
)


def reader(source_shape, shape, body):
    """C reads B, which is twice the input, as `body(B, *indices)` says."""
    A = te.placeholder(source_shape, name="A")
    B = te.compute(source_shape, lambda *i: A(*i) * 2, name="B")
    C = te.compute(shape, lambda *i: body(B, *i), name="C")
    return A, B, C, schedule_of(C)


def attach_to_tiles(s, output, factor, *producers):
    outer, _ = s[output].split(s[output].fuse(*output.op.axis), factor)
    for producer in producers:
        s[producer].compute_at(s[output], outer)


def check(s, args, inputs, expected, work):
    assert_computes(s, args, inputs, expected)
    report = tx.analyze(s, args)
    for tensor, iterations in work.items():
        assert_work(report[tensor], iterations)


def test_a_fused_chunk_that_crosses_a_row_end_computes_only_itself():
    A, B, C, s = two_stages(5, 11)
    attach_to_tiles(s, C, 7, B)
    a = numbers((5, 11))
    check(s, [A, C], [a], 2 * a + 1, {B: [[divmod(p, 11) for p in c] for c in chunks(55, 7)]})


def test_a_fused_chunk_of_symbolic_extents_is_right():
    A, B, C, s = two_stages(te.var("h"), te.var("w"))
    attach_to_tiles(s, C, 6, B)
    a = numbers((4, 5))
    assert_computes(s, [A, C], [a], 2 * a + 1)


def test_a_chunk_of_fused_reduce_axes_computes_each_term_once():
    y, x = te.reduce_axis((0, 5), "y"), te.reduce_axis((0, 7), "x")
    A, B, C, s = reader((5, 7), (1,), lambda B, _: te.sum(B[y, x], axis=[y, x]))
    s[B].compute_at(s[C], s[C].split(s[C].fuse(y, x), 3)[0])
    a = numbers((5, 7))
    work = {B: [[divmod(p, 7) for p in chunk] for chunk in chunks(35, 3)]}
    check(s, [A, C], [a], 2 * a.sum(keepdims=True)[0], work)


def test_readers_of_opposite_corners_cost_two_corners():
    A, B, _, _ = two_stages(12, 10)
    top = te.compute((2, 3), lambda i, j: B[i, j + 7] + 1, name="top")
    bottom = te.compute((2, 3), lambda i, j: B[i + 10, j] + 5, name="bottom")
    C, a = top * bottom, numbers((12, 10))
    corners = [*pairs(range(2), range(7, 10)), *pairs(range(10, 12), range(3))]
    want = (2 * a[:2, 7:] + 1) * (2 * a[10:, :3] + 5)
    check(schedule_of(C), [A, C], [a], want, {B: [corners]})


def test_a_strided_read_computes_only_its_stride():
    A, B, C, s = reader((30,), (5, 6), lambda B, i, j: B[5 * j + i])
    s[B].compute_at(s[C], C.op.axis[0])
    a = numbers(30)
    check(s, [A, C], [a], 2 * a.reshape(6, 5).T.copy(), {B: [range(i, 30, 5) for i in range(5)]})


def test_a_remainder_written_by_subtraction_is_in_range():
    A, B, C, s = reader((3, 8), (24,), lambda B, i: B[i // 8, i - i // 8 * 8])
    attach_to_tiles(s, C, 4, B)
    a = numbers((3, 8))
    check(s, [A, C], [a], 2 * a.ravel(), {B: [[divmod(p, 8) for p in c] for c in chunks(24, 4)]})


def test_halos_stop_at_the_padding_of_each_layer():
    n, a = 14, numbers(14)
    stages, want = [te.placeholder((n,), name="A")], a
    for _ in range(3):
        padded = tx.ops.pad(stages[-1], 1)
        stages += [padded, te.compute((n,), lambda i: padded[i] + padded[i + 1] - padded[i + 2])]
        want = np.convolve(want, np.float32([-1, 1, 1]), "same")
    s = schedule_of(stages[-1])
    attach_to_tiles(s, stages[-1], 4, *stages[1:-1])
    work, needed = {}, chunks(n, 4)
    for at in (5, 3, 1):
        work[stages[at]] = [range(each.start, each.stop + 2) for each in needed]
        needed = [range(max(each.start - 1, 0), min(each.stop + 1, n)) for each in needed]
        work |= {stages[at - 1]: needed} if at > 1 else {}
    check(s, [stages[0], stages[-1]], [a], want, work)


def test_an_index_clamped_by_branches_needs_only_the_clamped_range():
    def clamped(B, i):
        return B[te.if_then_else(i < 4, 0, te.if_then_else(i >= 12, 7, i - 4))]

    A, B, C, s = reader((8,), (15,), clamped)
    attach_to_tiles(s, C, 6, B)
    a, source = numbers(8), np.clip(np.arange(15) - 4, 0, 7)
    check(s, [A, C], [a], 2 * a[source], {B: [source[chunk] for chunk in chunks(15, 6)]})


def test_a_modulo_needs_only_the_residues_that_a_tile_reaches():
    A, ring, _, _ = two_stages(18)
    short = te.compute((9,), lambda i: A[i] + 4, name="short")
    C = te.compute((18,), lambda i: ring[(i + 14) % 18] * short[i % 9], name="C")
    s, a, i = schedule_of(C), numbers(18), np.arange(18)
    attach_to_tiles(s, C, 3, ring, short)
    read = {ring: (i + 14) % 18, short: i % 9}
    work = {tensor: [at[chunk] for chunk in chunks(18, 3)] for tensor, at in read.items()}
    check(s, [A, C], [a], 2 * a[read[ring]] * (a[read[short]] + 4), work)


def test_a_reduction_from_the_output_index_needs_a_triangle():
    def suffix(B, i, j):
        k = te.reduce_axis((j, 8), "k")
        return te.sum(B[i, k], axis=k)

    A, B, C, s = reader((3, 8), (3, 8), suffix)
    s[B].compute_at(s[C], s[C].split(C.op.axis[1], 3)[1])
    a = numbers((3, 8))
    work = {B: [pairs([i], range(j, 8)) for i, j in pairs(range(3), range(8))]}
    check(s, [A, C], [a], 2 * a @ np.tri(8, dtype="float32"), work)


def test_ragged_bounds_are_loaded_only_for_real_rows():
    A, ends = te.placeholder((12,), name="A"), te.placeholder((6,), "int32", name="ends")

    def segment(i):
        k = te.reduce_axis((0, ends[i + 1] - ends[i]), "k")
        return te.sum(A[ends[i] + k], axis=k)

    C = te.compute((5,), segment, name="C")
    s, a, e = schedule_of(C), numbers(12), np.int32([0, 0, 5, 6, 6, 12])
    s[C].split(C.op.axis[0], 4)
    assert_computes(
        s, [A, ends, C], [a, e], np.float32([a[e[i] : e[i + 1]].sum() for i in range(5)])
    )


def test_a_clamped_lookup_needs_only_part_of_its_table():
    keys = te.placeholder((30,), "int32", name="keys")
    table = te.compute((900,), lambda i: 3 * i * i, name="table")
    C = te.compute((30,), lambda i: table[te.min(te.max(keys[i], 10), 21)], name="C")
    k = numbers(30, "int32", -5, 40)
    check(schedule_of(C), [keys, C], [k], 3 * k.clip(10, 21) ** 2, {table: [range(10, 22)]})


def test_a_stage_that_only_a_where_reads_is_computed():
    k = te.reduce_axis((0, 13), "k")
    A, B, C, s = reader((13,), (4,), lambda B, i: te.sum(k + i, axis=k, where=B[k] > 0))
    a = numbers(13)
    want = np.int32([(np.flatnonzero(a > 0) + i).sum() for i in range(4)])
    check(s, [A, C], [a], want, {B: [range(13)]})


def test_an_attachment_follows_a_later_split_to_its_inner_piece():
    A, B, C, s = two_stages(3, 10)
    s[B].compute_at(s[C], C.op.axis[1])
    s[C].split(C.op.axis[1], 4)
    a = numbers((3, 10))
    check(s, [A, C], [a], 2 * a + 1, {B: [[point] for point in pairs(range(3), range(10))]})


def test_a_region_that_grows_with_the_loop_gets_the_largest_buffer():
    A, B, C, s = reader((25, 3), (7, 3), lambda B, i, j: B[4 * i, j] - B[i + 3, j])
    s[B].compute_at(s[C], C.op.axis[0])
    a = numbers((25, 3))
    work = {B: [pairs([4 * i, i + 3], range(3)) for i in range(7)]}
    check(s, [A, C], [a], 2 * (a[::4] - a[3:10]), work)


def test_a_corner_of_a_fused_stage_beyond_32_bits_is_computed_alone():
    rows, columns = 80021, 75011
    huge = te.compute((rows, columns), lambda i, j: i % 53 - j % 31, name="huge")
    C = te.compute((3, 4), lambda i, j: huge[rows - 3 + i, columns - 4 + j], name="C")
    s, i, j = schedule_of(C), np.arange(rows - 3, rows), np.arange(columns - 4, columns)
    s[huge].fuse(*huge.op.axis)
    check(s, [C], [], np.int32(i[:, None] % 53 - j % 31), {huge: [pairs(i, j)]})


def test_a_box_of_many_megabytes_in_a_parallel_loop_is_not_on_the_stack():
    n = 4_000_000
    wide = te.compute((2, n), lambda i, j: i + j % 11, name="wide")
    C = te.compute((2, 3), lambda i, j: wide[i, j] - wide[i, n - 1 - j], name="C")
    s, j = schedule_of(C), np.arange(3)
    s[C].parallel(C.op.axis[0])
    s[wide].compute_at(s[C], C.op.axis[0])
    work = {wide: [pairs([i], [*j, *(n - 1 - j)]) for i in range(2)]}
    check(s, [C], [], np.int32([j - (n - 1 - j) % 11] * 2), work)


def test_a_cached_edge_tile_skips_the_corner_that_nothing_reads():
    A = te.placeholder((10, 9), name="A")
    C = te.compute((9, 8), lambda i, j: A[i, j] * 3 - A[i + 1, j] - A[i, j + 1], name="C")
    s, a = schedule_of(C), numbers((10, 9))
    copy = s.cache_read(A, "local", [C])
    s[copy].compute_at(s[C], s[C].tile(*C.op.axis, 2, 5)[1])
    tiles = [
        [(i + di, j + dj) for i, j in pairs(*tile) for di, dj in ((0, 0), (1, 0), (0, 1))]
        for tile in pairs(chunks(9, 2), chunks(8, 5))
    ]
    check(s, [A, C], [a], 3 * a[:-1, :-1] - a[1:, :-1] - a[:-1, 1:], {copy: tiles})


def test_forty_stencils_under_one_tile_grow_their_halos_by_one_each():
    want = a = numbers(61, "int32", 0, 99)
    stages = [te.placeholder((61,), "int32", name="A")]
    for size in range(60, 20, -1):
        last = stages[-1]
        stages.append(te.compute((size,), lambda i: (last[i] + 2 * last[i + 1]) % 101))
        want = (want[:-1] + 2 * want[1:]) % 101
    s = schedule_of(stages[-1])
    attach_to_tiles(s, stages[-1], 6, *stages[1:-1])
    work = {
        stage: [range(chunk.start, chunk.stop + halo) for chunk in chunks(21, 6)]
        for halo, stage in enumerate(stages[-2:0:-1], 1)
    }
    check(s, [stages[0], stages[-1]], [a], want, work)
