"""Two elementwise layers of every small size. Run this file as a script for all 6,400 cases."""

import itertools
import random
from collections import Counter

import tensorexpr as tx
from tensorexpr import te

CASES = list(itertools.product(range(1, 65), range(1, 5), range(1, 6), range(1, 6)))


def layers(size, stencil=False):
    A = te.placeholder((size,), name="A")
    P = te.compute((size,), lambda i: A[i] * 2, name="P")

    def body(i):
        return P[te.max(i - 1, 0)] + P[i] + P[te.min(i + 1, size - 1)] if stencil else P[i] + 1

    C = te.compute((size,), body, name="C")
    return te.create_schedule(C.op), A, P, C


def padded_axis(s, tensor, tile, parts):
    tiles, _ = s[tensor].split(tensor.op.axis[0], tile)
    return s[tensor].split(tiles, parts)[1]


def schemes_that_cross(size, groups, p_parts, c_parts):
    s, _, P, C = layers(size)
    parts = {P: p_parts, C: c_parts}
    axes = {t: padded_axis(s, t, -(-size // (groups * n)), n) for t, n in parts.items()}
    crossing = ["separate"] * bool(tx.tile_graph(s, axes).crossings(P, C))
    for policy in ("common_multiple", "exact"):
        s = te.create_schedule(C.op)
        g = s.tile_stack([P, C], C.op.axis[0], groups, parts, policy)
        for tensor, count in parts.items():
            assert len(g.tiles(tensor)) == groups * count
            assert [i for (tile,) in g.tiles(tensor) for i in tile] == list(range(size))
        crossing += [policy] * bool(g.crossings(P, C))
    return crossing


def crosses_by_enumeration(size, groups, *parts):
    p_group, c_group = (-(-size // (groups * count)) * count for count in parts)
    return any(i // p_group != i // c_group for i in range(size))


def test_enumeration_finds_separate_padding_to_cross_in_2708_cases():
    assert sum(crosses_by_enumeration(*case) for case in CASES) == 2708


def test_only_separate_padding_crosses_groups():
    for case in random.Random(0).sample(CASES, 30):
        assert schemes_that_cross(*case) == ["separate"] * crosses_by_enumeration(*case), case


if __name__ == "__main__":
    counts = Counter(scheme for case in CASES for scheme in schemes_that_cross(*case))
    for scheme in ("separate", "common_multiple", "exact"):
        print(f"{scheme}: a crossing in {counts[scheme]} of {len(CASES)} cases")
