"""Exact regions and small buffers under fused and split loops."""

import itertools
import math

import islpy as isl
import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.bounds.inference import Bounds
from tensorexpr.ir.expr import variables
from tensorexpr.ir.stmt import Allocate, For, walk
from tensorexpr.schedule.frozen.schedule import FrozenSchedule
from tests.support.counted import counted, run, whole_numbers, with_count


def stencil(shape, halo, body=counted):
    """B reads a square of P in the last two dimensions."""
    padded = (*shape[:-2], *(extent + halo for extent in shape[-2:]))
    taps = list(itertools.product(range(halo + 1), repeat=2))
    A = te.placeholder(padded, name="A")
    P = te.compute(padded, lambda *i: body(A[i] * 2), name="P")
    B = te.compute(
        shape, lambda *i: sum(P[(*i[:-2], i[-2] + a, i[-1] + b)] for a, b in taps), name="B"
    )
    return A, P, B


def in_chunks(s, P, B, factor):
    outer, inner = s[B].split(s[B].fuse(*B.op.axis), factor)
    s[P].compute_at(s[B], outer)
    return outer, inner


def expected(a, halo):
    windows = np.lib.stride_tricks.sliding_window_view(a * 2, (halo + 1,) * 2, axis=(-2, -1))
    return windows.sum(axis=(-2, -1))


def enumerated(shape, factor, halo):
    """For each chunk, the producer's elements that it reads."""
    taps = list(itertools.product(range(halo + 1), repeat=2))
    points = list(itertools.product(*map(range, shape)))
    chunks = (points[start : start + factor] for start in range(0, len(points), factor))
    return [{(i + a, j + b) for i, j in chunk for a, b in taps} for chunk in chunks]


@pytest.mark.parametrize(
    ("shape", "factor", "halo", "box", "evaluations", "allocation"),
    [
        ((12, 6), 12, 0, (2, 6), 72, 12),
        ((12, 6), 9, 0, (2, 6), 72, 9),
        ((12, 6), 10, 0, (3, 6), 72, 10),
        ((12, 6), 3, 0, (1, 3), 72, 3),
        ((12, 6), 10, 2, (5, 8), 226, 32),
        ((4, 64, 56, 56), 100, 2, (2, 64, 58, 58), 1_791_254, 338),
    ],
)
def test_a_chunk_computes_and_holds_only_what_it_reads(
    shape, factor, halo, box, evaluations, allocation
):
    A, P, B = stencil(shape, halo)
    s, count = with_count(B)
    in_chunks(s, P, B, factor)
    report = tx.analyze(s, [A, B, count])[P]
    assert (report.box, report.evaluations, report.allocation) == (box, evaluations, allocation)
    assert report.exact
    a = whole_numbers([int(extent) for extent in A.shape])
    result, seen = run(s, [A], B, count, a)
    np.testing.assert_array_equal(result, expected(a, halo))
    assert seen == evaluations


def check_every_size(s, A, B, count, shapes, evaluations=math.prod, reference=lambda a: a * 2):
    kernel = tx.build(s, [A, B, count])
    for shape in shapes:
        a = whole_numbers(shape)
        result, seen = kernel.apply(a)
        np.testing.assert_array_equal(result, reference(a))
        assert seen == evaluations(shape), shape


def test_one_kernel_is_exact_for_every_symbolic_shape():
    m, n = te.var("m"), te.var("n")
    A, P, B = stencil((m, n), 0)
    s, count = with_count(B)
    in_chunks(s, P, B, 10)
    report = tx.analyze(s, [A, B, count], sizes={m: 12, n: 6})[P]
    assert (report.box, report.evaluations, report.allocation) == ((3, 6), 72, 10)
    assert tx.analyze(s, [A, B, count])[P].allocation == 10
    check_every_size(s, A, B, count, itertools.product(range(14), repeat=2))


def test_a_stencil_is_exact_for_every_symbolic_shape():
    m, n = te.var("m"), te.var("n")
    A, P, B = stencil((m, n), 2)
    s, count = with_count(B)
    in_chunks(s, P, B, 10)
    kernel = tx.build(s, [A, B, count])
    for shape in itertools.product(range(1, 14), repeat=2):
        a, b, seen = whole_numbers(np.add(shape, 2)), np.empty(shape, "f"), np.empty((), "int64")
        kernel(a, b, seen)
        np.testing.assert_array_equal(b, expected(a, 2))
        assert seen == sum(map(len, enumerated(shape, 10, 2)))


@pytest.mark.parametrize("depth", [0, 1, 2])
def test_three_symbolic_axes_are_exact_through_a_nested_attachment(depth):
    shape = tuple(map(te.var, "lmn"))
    A = te.placeholder(shape, name="A")
    Q = te.compute(shape, lambda *i: counted(A[i]), name="Q")
    P = te.compute(shape, lambda *i: counted(Q[i] * 2), name="P")
    B = te.compute(shape, lambda *i: P[i], name="B")
    s, count = with_count(B)
    in_chunks(s, P, B, 10)
    s[Q].compute_at(s[P], P.op.axis[depth])
    report = tx.analyze(s, [A, B, count])
    assert report[P].exact and report[Q].exact
    assert report[P].allocation == 10 and report[Q].allocation <= 10
    shapes = itertools.product([0, 1, 2, 3, 5, 11], repeat=3)
    check_every_size(s, A, B, count, shapes, lambda shape: 2 * math.prod(shape))


@pytest.mark.parametrize("shape", [(te.var("m"), te.var("n")), (13, 7)], ids=["symbolic", "fixed"])
def test_a_fused_producer_takes_the_chunk_as_its_range(shape):
    A = te.placeholder(shape, name="A")
    Q = te.compute(shape, lambda *i: counted(A[i]), name="Q")
    P = te.compute(shape, lambda *i: counted(Q[i] * 2), name="P")
    B = te.compute(shape, lambda *i: P[i], name="B")
    s, count = with_count(B)
    in_chunks(s, P, B, 10)
    outer, inner = s[P].split(s[P].fuse(*P.op.axis), 4)
    s[P].vectorize(inner)
    s[Q].compute_at(s[P], outer)
    report = tx.analyze(s, [A, B, count])
    assert (report[P].allocation, report[Q].allocation) == (10, 4)
    shapes = [shape] if shape[0] == 13 else itertools.product(range(14), repeat=2)
    check_every_size(s, A, B, count, shapes, lambda shape: 2 * math.prod(shape))


def test_a_vectorized_chunk_has_no_division_left():
    A, P, B = stencil((1080, 1920), 0, body=lambda value: value)
    s = te.create_schedule(B.op)
    _, inner = in_chunks(s, P, B, 1000)
    s[B].vectorize(s[B].split(inner, 8)[1])
    s[P].vectorize(s[P].split(s[P].fuse(*P.op.axis), 8)[1])
    final = str(tx.lower(s, [A, B]).trace()["vectorize"])
    assert ":+" in final and "//" not in final and "%" not in final


def inferred(s, args, P, loop_count):
    """For each iteration of the outermost loop, the elements of P's region; and its buffer."""
    schedule = FrozenSchedule(s, args)
    bounds = Bounds(schedule)
    stage, space = schedule.stage_of[P], bounds.space
    points = space.defined(bounds[stage].region.points)
    wanted = [stage.path[0].var, *stage.point]
    points = space.eliminate(points, lambda term: not any(term is var for var in wanted))
    order = [[term is var for term in space.terms_of(points)].index(True) for var in wanted]
    regions = [set() for _ in range(loop_count)]

    def add(point):
        at, *element = (point.get_coordinate_val(isl.dim_type.param, i).to_python() for i in order)
        regions[at].add(tuple(element))

    points.foreach_point(add)
    return regions, bounds[stage].layout.shape


@pytest.mark.parametrize("halo", [0, 2])
@pytest.mark.parametrize("rows", range(1, 8))
def test_regions_equal_an_enumeration(rows, halo, exhaustive):
    cases = [(n, factor) for n in range(1, 8) for factor in range(1, rows * n + 1)]
    for columns, factor in cases if exhaustive else cases[rows % 3 :: 7]:
        A, P, B = stencil((rows, columns), halo)
        s = te.create_schedule(B.op)
        in_chunks(s, P, B, factor)
        wanted = enumerated((rows, columns), factor, halo)
        regions, shape = inferred(s, [A, B], P, len(wanted))
        assert regions == wanted, (columns, factor)
        box = [max(np.ptp([point[at] for point in each]) + 1 for each in wanted) for at in (0, 1)]
        window = max(np.ptp([i * box[1] + j for i, j in each]) + 1 for each in wanted)
        assert math.prod(map(int, shape)) == window, (columns, factor)


def test_an_allocation_is_hoisted_and_mentions_no_loop_variable():
    m, n = te.var("m"), te.var("n")
    A, P, B = stencil((m, n), 2)
    s = te.create_schedule(B.op)
    outer, _ = in_chunks(s, P, B, 10)
    body = tx.lower(s, [A, B]).function.body
    (allocation,) = (each for each in walk(body) if isinstance(each, Allocate))
    assert body.body[0] is allocation
    assert {var.name for var in variables(*allocation.buffer.shape)} == {"n"}
    s[B].parallel(outer)
    loop = next(each for each in walk(tx.lower(s, [A, B]).function.body) if isinstance(each, For))
    assert isinstance(loop.body.body[0], Allocate)
