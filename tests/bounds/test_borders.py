"""Chains of stencils that meet a border, whose cases must not add up from stage to stage."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.bounds.inference import Bounds
from tensorexpr.schedule.frozen.schedule import FrozenSchedule

CROSS = (0, 0), (-1, 0), (1, 0), (0, -1), (0, 1)
HEIGHT, WIDTH = 48, 72


def clamped(x):
    def at(i, j):
        return x[te.min(te.max(i, 0), HEIGHT - 1), te.min(te.max(j, 0), WIDTH - 1)]

    return te.compute(x.shape, lambda i, j: sum(at(i + a, j + b) for a, b in CROSS))


def fixed(x):
    def element(i, j):
        is_inside = te.all(i > 0, j > 0, i < HEIGHT - 1, j < WIDTH - 1)
        return te.if_then_else(is_inside, sum(x[i + a, j + b] for a, b in CROSS), x[i, j])

    return te.compute(x.shape, element)


def boxed_chain(step, rows, columns, slides):
    chain = [te.placeholder((HEIGHT, WIDTH), "int32", name="A")]
    for _ in range(6):
        chain.append(step(chain[-1]))
    s = te.create_schedule(chain[-1].op)
    root = s[chain[-1]]
    _, tile, row, _ = root.tile(*root.op.axis, rows, columns)
    band, _ = root.split(row, 4)
    for producer in chain[1:-1]:
        s[producer].compute_at(root, band if slides else tile)
        s[producer].compute_box()
        if slides:
            s[producer].store_at(root, tile)
    return s, chain


@pytest.mark.parametrize("step", [clamped, fixed])
@pytest.mark.parametrize("columns", [WIDTH, WIDTH // 2, WIDTH // 3])
def test_a_tile_holds_its_halo_and_starts_at_an_affine_place(step, columns):
    s, chain = boxed_chain(step, 24, columns, slides=False)
    args = [chain[0], chain[-1]]
    bounds = Bounds(FrozenSchedule(s, args))
    for found in bounds.required.bounds.values():
        assert not any(map(bounds.space.has_cases, found.box.origins))
    inner_edges = 2 * (WIDTH // columns - 1)
    halo = 5  # of the first stage
    expected = (HEIGHT + 2 * halo) * (WIDTH + inner_edges * halo)
    assert tx.analyze(s, args)[chain[1]].evaluations == expected
    tx.verify(s, args)


@pytest.mark.parametrize("step", [clamped, fixed])
def test_a_boxed_window_does_not_run_ahead_of_its_readers(step):
    s, chain = boxed_chain(step, 24, WIDTH, slides=True)
    args = [chain[0], chain[-1]]
    report = tx.analyze(s, args)
    for halo, producer in enumerate(reversed(chain[1:-1]), 1):
        assert report[producer].evaluations == (HEIGHT + 2 * halo) * WIDTH
    a = np.random.default_rng(0).integers(0, 9, (HEIGHT, WIDTH), "int32")
    (expected,) = tx.evaluate([chain[-1]], {chain[0]: a})
    np.testing.assert_array_equal(tx.build(s, args).apply(a), expected)
