"""The layers against torch, on random calls."""

import itertools
import random

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te
from tests.fuzz.generate.script import Script
from tests.support.layers import CALLS, Free

torch = pytest.importorskip("torch")


def drawn(rng, operand):
    if operand.dtype == "float32":
        numbers = np.asarray(rng.standard_normal(operand.shape))
        return np.asarray(abs(numbers) + 0.05 if operand.is_positive else numbers, "float32")
    if operand.dtype == "bool":
        return rng.random(operand.shape) < 0.6
    limits = np.iinfo(operand.dtype)
    low, high = (0, operand.below) if operand.below else (limits.min, limits.max + 1)
    return np.asarray(rng.integers(low, high, operand.shape), operand.dtype)


def listed(results):
    return list(results) if isinstance(results, tuple | list) else [results]


class Trial:
    def __init__(self, kind, seed, is_symbolic):
        self.call = call = CALLS[kind](Script(random.Random(seed)))
        rng, sizes = np.random.default_rng(seed), {}

        def extent(n):
            is_free = is_symbolic and isinstance(n, Free)
            return sizes.setdefault(n.name, te.var(n.name)) if is_free else int(n)

        arrays = {key: drawn(rng, operand) for key, operand in call.given.items()}
        tensors = {
            key: te.placeholder(list(map(extent, operand.shape)), operand.dtype, key)
            for key, operand in call.given.items()
        }
        self.inputs = {tensors[key]: array for key, array in arrays.items()}
        self.outputs = listed(getattr(ops, call.name)(**tensors, **call.options))
        given = {key: torch.from_numpy(array) for key, array in arrays.items()}
        wide = {key: t.double() if t.is_floating_point() else t for key, t in given.items()}
        results = listed(call.twin(torch, **wide))
        self.expected = [(t.float() if t.is_floating_point() else t).numpy() for t in results]

    def check(self, results):
        what = str(self.call[:3])
        for found, wanted in zip(listed(results), self.expected, strict=True):
            assert (found.dtype, found.shape) == (wanted.dtype, wanted.shape), what
            tolerance = 3e-5 * (wanted.dtype == "float32")
            np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=what)


@pytest.mark.parametrize("kind", CALLS)
def test_definitions_match_torch(kind, exhaustive):
    for seed in range(100 if exhaustive else 4):
        trial = Trial(kind, seed, is_symbolic=seed % 2)
        trial.check(tx.evaluate(trial.outputs, trial.inputs))


_SAMPLE = "conv_transpose", "lstm", "group_norm", "matmul_integer", "attention"


def test_kernels_match_torch(exhaustive):
    sweep = itertools.product(CALLS, range(6)) if exhaustive else ((kind, 1) for kind in _SAMPLE)
    for kind, seed in sweep:
        trial = Trial(kind, seed, is_symbolic=seed % 2)
        kernel = tx.build(tx.auto_schedule(trial.outputs), [*trial.inputs, *trial.outputs])
        trial.check(kernel.apply(*trial.inputs.values()))
