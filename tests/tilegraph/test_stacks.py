"""tile_stack on stacks of many kinds, against an enumeration and the unfused result."""

import itertools
import random

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te


class Stack:
    """Layers that add up taps. A tap maps a point to an element, for integers and for axes."""

    def __init__(self, shape):
        self.input = te.placeholder(shape, name="A")
        self.layers, self.taps, self.shapes = [], {}, {self.input: shape}

    def add(self, shape, taps):
        def body(i, j):
            return sum(source[tap(i, j)] * (at + 1.5) for at, (source, tap) in enumerate(taps))

        layer = te.compute(shape, body, name=f"L{len(self.layers)}")
        self.layers.append(layer)
        self.taps[layer], self.shapes[layer] = taps, shape
        return layer

    def add_random(self, rng):
        last = (self.layers or [self.input])[-1]
        h, w = self.shapes[last]
        kinds = [
            ((h, w), [lambda i, j: (i, j)]),
            ((w, h), [lambda i, j: (j, i)]),
            ((h, w), [lambda i, j: (h - 1 - i, j)]),
            ((h - 2, w), [lambda i, j, d=d: (i + d, j) for d in range(3)]),
            ((h, w - 2), [lambda i, j, d=d: (i, j + d) for d in (0, 2)]),
            ((h // 2, w), [lambda i, j, d=d: (2 * i + d, j) for d in range(2)]),
            ((h // 2, w), [lambda i, j: (2 * i, j)]),
            ((2 * h, w), [lambda i, j: (i // 2, j)]),
            ((w, h), [lambda i, j: ((i * h + j) // w, (i * h + j) % w)]),
        ]
        shape, taps = rng.choice([kind for kind in kinds if min(kind[0]) > 0])
        twins = [layer for layer in self.layers[:-1] if self.shapes[layer] == shape]
        self.add(shape, [(last, tap) for tap in taps] + [(t, lambda i, j: (i, j)) for t in twins])

    def reads(self, layer, points, source):
        return {tap(*p) for t, tap in self.taps[layer] if t is source for p in points}

    def check(self, s, g):
        """Each group's tiles part what it needs, and edges are just where elements pass."""
        last, held = self.layers[-1], {}
        for layer in reversed(self.layers):
            boxes = [set(itertools.product(*tile)) for tile in g.tiles(layer)]
            groups = g.groups(layer)
            if layer is last:
                held[last] = boxes
                assert sorted(p for b in boxes for p in b) == list(np.ndindex(self.shapes[last]))
                continue
            wanted = {
                (reader, tile, group): self.reads(reader, points, layer)
                for reader in held
                for tile, (points, group) in enumerate(
                    zip(held[reader], g.groups(reader), strict=True)
                )
            }
            needed = [set() for _ in range(g.group_count)]
            for (_, _, group), points in wanted.items():
                needed[group] |= points
            tiles = [box & needed[group] for box, group in zip(boxes, groups, strict=True)]
            assert list(map(len, tiles)) == g.elements(layer)
            assert sum(map(len, tiles)) == sum(map(len, needed))
            for reader in held:
                assert g.edges(layer, reader) == sorted(
                    (a, b)
                    for (each, b, group), points in wanted.items()
                    for a, tile in enumerate(tiles)
                    if each is reader and groups[a] == group and tile & points
                )
            held[layer] = tiles
        assert_same_as_unfused(s, self.input, last)


def assert_same_as_unfused(s, source, result):
    a = np.random.default_rng(0).random([int(n) for n in source.shape], "float32")
    schedules = (s, te.create_schedule(result.op))
    fused, plain = (tx.build(each, [source, result], strict_fp=True) for each in schedules)
    assert fused.apply(a).tobytes() == plain.apply(a).tobytes()


@pytest.mark.parametrize("seed", [*range(1, 13), 121])
def test_random_stacks_agree_with_enumeration_and_with_the_unfused_result(seed):
    rng = random.Random(seed)
    stack = Stack((rng.randint(5, 14), rng.randint(5, 14)))
    for _ in range(rng.randint(2, 4)):
        stack.add_random(rng)
    last = stack.layers[-1]
    axes = rng.sample(list(last.op.axis), rng.choice([1, 1, 2]))
    groups = [rng.randint(1, 4) for _ in axes]
    parts = {layer: [rng.randint(1, 4) for _ in axes] for layer in stack.layers}
    s = te.create_schedule(last.op)
    policy = rng.choice(["exact", "common_multiple"])
    stack.check(s, s.tile_stack(stack.layers, axes, groups, parts, policy))


def conv_relu_pool():
    A = te.placeholder((3, 22, 42), name="A")
    c, y, x = (te.reduce_axis((0, 3), name=name) for name in "cyx")
    conv = te.compute(
        (4, 20, 40), lambda o, i, j: te.sum(A[c, i + y, j + x] * (o + x), axis=[c, y, x]), "conv"
    )
    relu = te.compute(conv.shape, lambda o, i, j: te.max(conv[o, i, j] - 20, 0), "relu")
    u, v = (te.reduce_axis((0, 2), name=name) for name in "uv")
    pool = te.compute(
        (4, 10, 20), lambda o, i, j: te.max(relu[o, 2 * i + u, 2 * j + v], axis=[u, v]), "pool"
    )
    return te.create_schedule(pool.op), A, conv, relu, pool


def test_inner_axes_can_be_split_vectorized_and_unrolled():
    s, A, conv, relu, pool = conv_relu_pool()
    s[relu].compute_inline()
    g = s.tile_stack([conv, pool], pool.op.axis[1], groups=3, parts={conv: 3, pool: 2})
    assert [tile[1] for tile in g.tiles(conv)[:3]] == [range(3), range(3, 6), range(6, 8)]
    for tensor in (conv, pool):
        _, _, columns, *taps = g.inner_axes(tensor)
        _, lanes = s[tensor].split(columns, 8)
        s[tensor].reorder(*taps, lanes)
        s[tensor].vectorize(lanes)
        s[tensor].unroll(taps[-1])
    assert str(tx.lower(s, [A, pool])).count("parallel") == 2
    assert_same_as_unfused(s, A, pool)


def test_a_flattening_reshape_cuts_the_dimension_that_advances():
    A = te.placeholder((3, 12), name="A")
    P = te.compute((3, 12), lambda i, j: A[i, j] * 2, name="P")
    C = te.compute((36,), lambda k: P[k % 3, k // 3], name="C")
    s = te.create_schedule(C.op)
    g = s.tile_stack([P, C], C.op.axis[0], groups=2, parts=2)
    assert g.tiles(P)[1] == (range(3), range(3, 6))
    assert g.edges(P, C) == [(0, 0), (1, 1), (2, 2), (3, 3)]
    assert_same_as_unfused(s, A, C)


def test_a_scalar_stage_is_recomputed_in_each_group():
    A = te.placeholder((9,), name="A")
    k = te.reduce_axis((0, 9), name="k")
    total = te.compute((), lambda: te.sum(A[k], axis=k), name="total")
    C = te.compute((9,), lambda i: A[i] / total(), name="C")
    s = te.create_schedule(C.op)
    g = s.tile_stack([total, C], C.op.axis[0], groups=2, parts=2)
    assert g.edges(total, C) == [(0, 0), (0, 1), (2, 2), (2, 3)]
    assert_same_as_unfused(s, A, C)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"groups": 0}, "stage pool: groups is 0, which is not positive"),
        (lambda t: {"groups": 2.5}, "stage pool: groups is 2.5. Pass an integer"),
        (lambda t: {"groups": (2, 2)}, "one count for each of the 1 axes"),
        (lambda t: {"parts": {t[1]: -1}}, "stage conv: parts is -1, which is not positive"),
        (lambda t: {"stages": t[2:], "parts": {t[1]: 2}}, "conv, which is not in the stack"),
        (lambda t: {"stages": t[1::2]}, "conv, pool do not form a stack: relu reads conv"),
        (lambda t: {"stages": t}, "stage A has no loops to cut or draw: it is an input"),
        (lambda t: {"stages": [t[3], t[3]]}, "pool twice"),
        (lambda t: {"axis": t[1].op.axis[1]}, "stage pool: .* belongs to another stage"),
        (lambda t: {"axis": t[3].op.reduce_axis[0]}, "axis u is a reduction"),
        (lambda t: {"policy": "padded"}, "'exact' or 'common_multiple'"),
        (lambda t: {"sizes": {"n": 3}}, "sizes holds 'n'"),
    ],
)
def test_a_refused_call_leaves_the_schedule_as_it_was(change, message):
    s, *tensors = conv_relu_pool()
    args = [tensors[0], tensors[-1]]
    before = str(tx.lower(s, args)), s.to_python()
    call = {"stages": tensors[1:], "axis": tensors[-1].op.axis[1], "groups": 2, "parts": 2}
    with pytest.raises(tx.Error, match=message):
        s.tile_stack(**call | change(tensors))
    assert (str(tx.lower(s, args)), s.to_python()) == before
