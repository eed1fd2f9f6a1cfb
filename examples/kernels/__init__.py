"""Hand schedules for common kernels. Each module is also a script that checks itself.

A module has `define(*sizes)`, which gives the kernel's arguments with the output last,
`schedule(args, target)`, and `reference(*inputs)` in NumPy. `EXAMPLES` lists them all:

    for example in EXAMPLES:
        args = example.define(*example.sizes)
        kernel = tx.build(example.schedule(args, tx.target()), args)
        result = kernel.apply(*random_inputs(args))
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from . import blur, conv2d, depthwise, harris, layer_norm, matmul, polynomial, softmax, unsharp


class Example(NamedTuple):
    name: str
    define: Callable
    schedule: Callable
    reference: Callable
    sizes: tuple[int, ...]
    """Those of the benchmark."""
    small_sizes: tuple[int, ...]
    """Sizes that no tile divides."""


def _example(module, sizes, small_sizes):
    name = module.__name__.rpartition(".")[2]
    return Example(name, module.define, module.schedule, module.reference, sizes, small_sizes)


EXAMPLES = [
    _example(matmul, (1024, 1024, 1024), (45, 83, 29)),
    _example(conv2d, (1, 56, 56, 64, 64), (2, 7, 17, 5, 37)),
    _example(depthwise, (1, 56, 56, 128), (2, 5, 19, 21)),
    _example(softmax, (4096, 1024), (7, 150)),
    _example(layer_norm, (4096, 1024), (7, 150)),
    _example(blur, (2160, 3840), (23, 53)),
    _example(unsharp, (2160, 3840), (11, 803)),
    _example(harris, (2160, 3840), (53, 501)),
    _example(polynomial, (1080, 1920), (37, 91)),
]


def random_inputs(args, seed=0):
    """An array of values between -1 and 1 for each input among `args`, of constant shapes."""
    random = np.random.default_rng(seed)
    shapes = [tuple(map(int, tensor.shape)) for tensor in args[:-1]]
    return [random.uniform(-1, 1, shape).astype("float32") for shape in shapes]
