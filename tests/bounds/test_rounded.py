"""Producers that are read under random conditions with // and %, against NumPy.

The interpreter refuses a read of scratch that nothing wrote, which a kernel may get away with.
"""

import operator
import random

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import resolve_target
from tests.support.interpreter import interpret

# Each of these draws a function of a point, which takes axes or arrays of indices.


def linear(rng, most):
    scales, offset = [rng.randint(-most, most) for _ in range(3)], rng.randint(-9, 9)
    return lambda at: sum(map(operator.mul, at, scales)) + offset


def rounded(rng, may_nest=True):
    plain, divisor = linear(rng, rng.choice([1, 1, 2])), rng.randint(2, 5)
    inner = rounded(rng, False) if may_nest and rng.random() < 0.2 else lambda at: 0
    divide = rng.choice([operator.floordiv, operator.floordiv, operator.mod])
    return lambda at: divide(plain(at) + inner(at), divisor)


def comparison(rng, witness):
    """A band, an equality or a half space that holds at `witness`."""
    term, scale = rounded(rng), rng.choice([1, 1, 2, 3, 4, 6, 8, 12])
    plain, width = linear(rng, rng.choice([0, 1, 4, 4])), rng.choice([0, 1, 2, 4, None])
    shift = term(witness) * scale - plain(witness)

    def holds(at):
        gap = term(at) * scale - plain(at) - shift
        return gap >= 0 if width is None else (gap >= 0) & (gap <= width)

    return holds


def winding_band(rng, witness, extent):
    """A band as wide as the last axis's scale, which isl takes for a remainder by its extent."""
    width, divisor = rng.randint(2, 5), rng.randint(2, 5)
    plain, dividend, sign = linear(rng, 4), linear(rng, 1), rng.choice([-1, 1])

    def gap(at):
        outer = (*at[:2], 0)
        return (dividend(outer) + at[2] * sign) // divisor * extent * width - (
            plain(outer) + at[2] * width
        )

    return lambda at: (gap(at) >= gap(witness)) & (gap(at) < gap(witness) + width)


def condition(rng, shape):
    witness = [rng.randrange(extent) for extent in shape]
    if rng.random() < 0.3:
        return winding_band(rng, witness, shape[2])
    first, second = comparison(rng, witness), comparison(rng, witness)
    join = rng.choice([None, None, operator.and_, operator.or_])
    return first if join is None else lambda at: join(first(at), second(at))


def reshape_loops(rng, stage):
    for _ in range(rng.randint(0, 2)):
        loops = list(stage.leaf_iter_vars)
        if len(loops) > 1 and rng.random() < 0.4:
            at = rng.randrange(len(loops) - 1)
            stage.fuse(loops[at], loops[at + 1])
        else:
            stage.split(rng.choice(loops), rng.randint(2, 5))


def random_case(seed):
    rng = random.Random(seed)
    shape = rng.randint(2, 13), rng.randint(2, 13), rng.randint(2, 6)
    is_read, shift = condition(rng, shape), rng.choice([0, 0, 1])
    extents = [te.var(f"n{at}") if rng.random() < 0.2 else n for at, n in enumerate(shape)]
    A = te.placeholder((*extents[:2], extents[2] + shift), name="A")
    P = te.compute(A.shape, lambda *at: A[at] * 2, name="P")
    B = te.compute(
        extents,
        lambda i, j, k: te.if_then_else(is_read((i, j, k)), P[i, j, k] + P[i, j, k + shift], 0.0),
        name="B",
    )
    s = te.create_schedule(B.op)
    reshape_loops(rng, s[B])
    if rng.random() < 0.6:
        s[P].compute_at(s[B], rng.choice(list(s[B].leaf_iter_vars)))
    if rng.random() < 0.3:
        reshape_loops(rng, s[P])
    a = np.arange(1, np.prod(shape[:2]) * (shape[2] + shift) + 1, dtype="float32")
    a = a.reshape(*shape[:2], -1)
    taps = a[..., : shape[2]] + a[..., shift:]
    sizes = {var: n for var, n in zip(extents, shape, strict=True) if var is not n}
    return s, [A, B], sizes, a, np.where(is_read(np.indices(shape)), taps * 2, np.float32(0))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(10))
def test_every_element_that_is_read_is_computed_and_counted(seed):
    s, args, sizes, a, expected = random_case(seed)
    report = tx.analyze(s, args, sizes)
    program = report.program
    function = program.optimized(resolve_target().vector_bytes, True, False).function
    source, result = (program.storage.buffer(tensor) for tensor in args)
    arrays = {source: a, result: np.full_like(expected, np.nan)}
    values = {var: value.value for var, value in report.sizes.items()}
    np.testing.assert_array_equal(interpret(function.body, arrays, values)[result], expected)
    nest = interpret(program.function.body, arrays, values)
    if report["P"].exact:
        producer = program.storage.buffer(args[1].op.input_tensors[0])
        assert nest.writes[producer] == report["P"].evaluations
