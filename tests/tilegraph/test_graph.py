"""Tile graphs of a 34-element producer and consumer, and of other splits made by hand."""

import json

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.tilegraph.test_sweep import layers, padded_axis

BALANCED = "0:0,1 1:1,2 2:2,3 3:4,5 4:5,6 5:6,7"


def pairs(text):
    """ "3:3,4" means that consumer tile 3 needs producer tiles 3 and 4."""
    needs = (item.split(":") for item in text.split())
    return sorted((int(p), int(c)) for c, producers in needs for p in producers.split(","))


def boundaries(g, tensor, dimension=0):
    ranges = [tile[dimension] for tile in g.tiles(tensor)]
    assert [r.start for r in ranges[1:]] == [r.stop for r in ranges[:-1]]
    return " ".join(map(str, [ranges[0].start, *(r.stop for r in ranges)]))


def balanced_axis(s, tensor, parts, dimension=0):
    group, share = s[tensor].split_evenly(tensor.op.axis[dimension], 2)
    tile, _ = s[tensor].split_evenly(share, parts)
    s[tensor].reorder(*dict.fromkeys([group, tile, *s[tensor].leaf_iter_vars]))
    return tile


def by_hand(p_split, c_split, stencil=False):
    s, _, P, C = layers(34, stencil)
    return tx.tile_graph(s, {P: padded_axis(s, P, *p_split), C: padded_axis(s, C, *c_split)}), P, C


def stacked(size=34, stencil=False, **options):
    s, A, P, C = layers(size, stencil)
    g = s.tile_stack([P, C], axis=C.op.axis[0], groups=2, parts={P: 4, C: 3}, **options)
    return g, s, A, P, C


def assert_same_as_untiled(s, A, C, *sizes):
    tiled, plain = (tx.build(x, [A, C], strict_fp=True) for x in (s, te.create_schedule(C.op)))
    for size in sizes or [34]:
        a = np.random.default_rng(0).random(size, "float32")
        assert tiled.apply(a).tobytes() == plain.apply(a).tobytes()


def test_separate_padding_makes_one_edge_cross():
    g, P, C = by_hand((5, 4), (6, 3))
    assert boundaries(g, P) == "0 5 10 15 20 25 30 34 34"
    assert boundaries(g, C) == "0 6 12 18 24 30 34"
    assert g.edges(P, C) == pairs("0:0,1 1:1,2 2:2,3 3:3,4 4:4,5 5:6")
    assert (g.crossings(P, C), g.backward(P, C)) == ([(3, 3)], [])


def test_swapped_factors_need_a_tile_of_a_later_group():
    g, P, C = by_hand((6, 3), (5, 4))
    assert g.edges(P, C) == pairs("0:0 1:0,1 2:1,2 3:2,3 4:3,4 5:4 6:5")
    assert g.backward(P, C) == [(3, 3)]


def test_a_common_multiple_leaves_empty_tiles_and_no_crossing():
    g, s, A, P, C = stacked(policy="common_multiple")
    assert boundaries(g, P) == "0 6 12 18 24 30 34 34 34"
    assert boundaries(g, C) == "0 8 16 24 32 34 34"
    assert g.edges(P, C) == pairs("0:0,1 1:1,2 2:2,3 3:4,5 4:5")
    assert g.crossings(P, C) == []
    assert_same_as_untiled(s, A, C)


def test_exact_tiles_are_balanced_with_the_larger_first():
    g, _, _, P, C = stacked()
    assert boundaries(g, P) == "0 5 9 13 17 22 26 30 34"
    assert boundaries(g, C) == "0 6 12 17 23 29 34"
    assert (g.edges(P, C), g.crossings(P, C)) == (pairs(BALANCED), [])
    assert g.live_bytes == (68, 68)


@pytest.mark.parametrize(("stencil", "figures"), [(False, (17, 34)), (True, (18, 36))])
def test_exact_stacks_recompute_only_the_halo(stencil, figures):
    _, s, A, P, C = stacked(stencil=stencil)
    report = tx.analyze(s, [A, C])[P]
    assert (report.allocation, report.evaluations) == figures
    assert_same_as_untiled(s, A, C)


def test_five_elements_leave_empty_tiles_without_edges():
    g, s, A, P, C = stacked(5)
    assert (boundaries(g, P), boundaries(g, C)) == ("0 1 2 3 3 4 5 5 5", "0 1 2 3 4 5 5")
    assert g.edges(P, C) == pairs("0:0 1:1 2:2 3:4 4:5")
    assert_same_as_untiled(s, A, C, 5)


def test_nested_nparts_splits_give_the_balanced_edges():
    s, _, P, C = layers(34)
    axes = {
        t: s[t].split(s[t].split(t.op.axis[0], nparts=2)[1], nparts=n)[0]
        for t, n in ((P, 4), (C, 3))
    }
    g = tx.tile_graph(s, axes)
    assert boundaries(g, P) == "0 5 10 15 17 22 27 32 34"
    assert g.edges(P, C) == pairs(BALANCED)


def test_a_stencil_crosses_groups_under_every_scheme_that_does_not_recompute():
    g, P, C = by_hand((5, 4), (6, 3), stencil=True)
    assert g.edges(P, C) == pairs("0:0,1 1:1,2 2:2,3 3:3,4 4:4,5,6 5:5,6")
    g, P, C = by_hand((6, 4), (8, 3), stencil=True)
    assert g.edges(P, C) == pairs("0:0,1 1:1,2 2:2,3,4 3:3,4,5 4:5")
    assert (g.crossings(P, C), g.backward(P, C)) == ([(3, 3), (4, 2)], [(4, 2)])
    s, _, P, C = layers(34, stencil=True)
    g = tx.tile_graph(s, {P: balanced_axis(s, P, 4), C: balanced_axis(s, C, 3)})
    assert g.edges(P, C) == pairs("0:0,1 1:1,2 2:2,3,4 3:3,4,5 4:5,6 5:6,7")
    assert (g.crossings(P, C), g.backward(P, C)) == ([(3, 3), (4, 2)], [(4, 2)])


def test_a_rolling_producer_runs_ahead_and_keeps_its_values():
    g, s, A, P, C = stacked(stencil=True)
    s[P].rolling_buffer()
    g = tx.tile_graph(s, g.tile_axes)
    assert boundaries(g, P) == "0 5 10 14 18 22 26 30 34"
    assert (len(g.edges(P, C)), g.crossings(P, C)) == (13, [(3, 3)])
    assert g.live_bytes == (18 * 4, (4 + 16) * 4)
    assert_same_as_untiled(s, A, C)


def test_a_permuted_producer_is_cut_along_the_axis_that_is_read():
    A = te.placeholder((34, 6), name="A")
    P = te.compute((34, 6), lambda i, j: A[i, j] * 2, name="P")
    C = te.compute((6, 34), lambda x, y: P[y, x], name="C")
    g = te.create_schedule(C.op).tile_stack([P, C], C.op.axis[1], 2, {P: 4, C: 3})
    assert boundaries(g, P) == "0 5 9 13 17 22 26 30 34"
    assert g.edges(P, C) == pairs(BALANCED)
    s = te.create_schedule(C.op)
    g = tx.tile_graph(s, {P: balanced_axis(s, P, 4), C: balanced_axis(s, C, 3)})
    assert [len(kind(P, C)) for kind in (g.edges, g.crossings, g.backward)] == [48, 24, 12]


@pytest.mark.parametrize("policy", ["exact", "common_multiple"])
def test_symbolic_sizes_give_the_graph_of_the_constant_ones(policy):
    n = te.var("n")
    g, s, A, P, C = stacked(n, policy=policy, sizes={n: 34})
    constant, _, _, *same = stacked(policy=policy)
    assert (g.tiles(C), g.edges(P, C)) == (constant.tiles(same[1]), constant.edges(*same))
    assert_same_as_untiled(s, A, C, 0, 5, 34, 101)
    with pytest.raises(tx.Error, match=r"Pass sizes=\{n: ...\}"):
        tx.tile_graph(s, g.tile_axes).edges(P, C)


def test_interleaved_tiles_have_steps_and_only_true_edges():
    s, _, P, C = layers(3000)
    rows, lanes = s[P].split(P.op.axis[0], 300)
    s[P].reorder(lanes, rows)
    g = tx.tile_graph(s, {P: lanes, C: s[C].split(C.op.axis[0], 7)[0]})
    assert g.tiles(P)[5] == (range(5, 3000, 300),)
    assert g.edges(P, C) == sorted({(i % 300, i // 7) for i in range(3000)})


def test_chunks_of_fused_axes_are_not_taken_for_their_boxes():
    A = te.placeholder((12, 6), name="A")
    P = te.compute((12, 6), lambda i, j: A[i, j] * 2, name="P")
    C = te.compute((6, 12), lambda i, j: te.if_then_else(i <= j, P[j, i], 0.0), name="C")
    s = te.create_schedule([P.op, C.op])
    g = tx.tile_graph(s, {t: s[t].split(s[t].fuse(*t.op.axis), n)[0] for t, n in ((P, 10), (C, 7))})
    read = [(i, j) for i in range(6) for j in range(i, 12)]
    assert g.edges(P, C) == sorted({((j * 6 + i) // 10, (i * 12 + j) // 7) for i, j in read})
    assert g.elements(P) == [10] * 7 + [2]


def test_only_tiles_that_finish_a_reduction_have_edges_out():
    A = te.placeholder((4, 6), name="A")
    P = te.compute((4, 6), lambda i, j: A[i, j] * 2, name="P")
    k = te.reduce_axis((0, 6), name="k")
    R = te.compute((4,), lambda i: te.sum(P[i, k], axis=k), name="R")
    C = te.compute((4,), lambda i: R[i] + 1, name="C")
    s = te.create_schedule(C.op)
    io, ko, _, _ = s[R].tile(R.op.axis[0], k, 2, 3)
    jo = s[P].tile(*P.op.axis, 2, 3)[1]
    g = tx.tile_graph(s, {P: jo, R: ko, C: C.op.axis[0]})
    assert g.edges(P, R) == [(0, 0), (1, 1), (2, 2), (3, 3)]
    assert g.edges(R, C) == [(1, 0), (1, 1), (3, 2), (3, 3)]
    through_r = tx.tile_graph(s, {P: jo, C: C.op.axis[0]})
    assert through_r.edges(P, C) == pairs("0:0,1 1:0,1 2:2,3 3:2,3")
    assert tx.tile_graph(s, {R: io}).tiles(R) == [(range(2),), (range(2, 4),)]


def test_an_index_from_data_may_need_any_tile_and_says_so():
    A, where = te.placeholder((8,), name="A"), te.placeholder((4,), "int32", name="where")
    P = te.compute((8,), lambda i: A[i] * 2, name="P")
    C = te.compute((4,), lambda i: P[where[i]], name="C")
    s = te.create_schedule(C.op)
    g = tx.tile_graph(s, {t: s[t].split(t.op.axis[0], nparts=2)[0] for t in (P, C)})
    assert g.edges(P, C) == pairs("0:0,1 1:0,1")
    assert "depends on data" in g.reason


def test_the_steady_state_lies_between_the_clamped_ends():
    s, _, P, C = layers(60, stencil=True)
    g = s.tile_stack([P, C], C.op.axis[0], 6, 2)
    assert (g.prologue, g.steady_state, g.tail) == (range(1), (1, 2, 3, 4), range(5, 6))
    assert repr(g).splitlines()[3].split() == ["1-4", "steady", "2x6", "2x5", "4", "0", "0", "48"]


def test_a_graph_of_many_tiles_over_a_huge_tensor_is_worked_out():
    s, _, P, C = layers(2_000_000_000, stencil=True)
    g = s.tile_stack([P, C], C.op.axis[0], 2000, {P: 3, C: 2})
    assert len(g.edges(P, C)) == 2000 * 4
    assert sum(g.elements(P)) == 2_000_000_000 + 2 * 1999


def test_exports_hold_every_edge_and_keep_names_as_text():
    A = te.placeholder((34,), name="A")
    P = te.compute((34,), lambda i: A[i], name='P"];\n\\')
    C = te.compute((34,), lambda i: P[i], name="C")
    s = te.create_schedule(C.op)
    g = tx.tile_graph(s, {P: padded_axis(s, P, 5, 4), C: padded_axis(s, C, 6, 3)})
    (link,) = json.loads(json.dumps(g.to_dict()))["links"]
    assert (len(link["edges"]), link["crossings"]) == (11, [[3, 3]])
    dot = g.to_dot()
    assert (dot.count("->"), dot.count("darkorange")) == (11, 1)
    assert r'[label="P\"]; \\ 0\n[0:5]"];' in dot


def test_an_axis_of_another_stage_is_refused_with_the_choices():
    s, _, P, C = layers(8)
    with pytest.raises(tx.Error, match=r"stage P cannot be tiled by i.*axis i of P"):
        tx.tile_graph(s, {P: C.op.axis[0]})
