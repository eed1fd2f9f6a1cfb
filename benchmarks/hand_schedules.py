"""Builds the kernels of examples/kernels as contenders."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import NamedTuple

import tensorexpr as tx

from .harness import Array, Contender, empty, random_array


class Workload(NamedTuple):
    """An example at some size: its inputs, the right result, and the hand-scheduled kernel."""

    inputs: list[Array]
    expected: Array
    ours: Contender

    @property
    def bytes(self) -> int:
        return sum(array.nbytes for array in (*self.inputs, self.expected))


def build(example: ModuleType, sizes: Sequence[object]) -> tx.Kernel:
    args = example.define(*sizes)
    return tx.build(example.schedule(args, tx.target()), args)


def contender(name: str, kernel: tx.Kernel, inputs: Sequence[Array], like: Array) -> Contender:
    output = empty(like.shape)
    return Contender(name, lambda: kernel(*inputs, output), output)


def workload(example: ModuleType, sizes: Sequence[int]) -> Workload:
    shapes = [tuple(map(int, tensor.shape)) for tensor in example.define(*sizes)[:-1]]
    inputs = [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]
    expected = example.reference(*inputs)
    ours = contender("tensorexpr", build(example, sizes), inputs, expected)
    return Workload(inputs, expected, ours)
