"""Programs of many stages, written with no schedule. They use only the documented names."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

from tensorexpr import ops, te

from ..harness import Array, random_array


@dataclass
class Program:
    inputs: list[te.Tensor] = field(default_factory=list)
    outputs: list[te.Tensor] = field(default_factory=list)
    sizes: dict[te.Var, int] = field(default_factory=dict)
    """The values at which to run it."""

    def input(self, *shape: Any) -> te.Tensor:
        self.inputs.append(te.placeholder(shape, name=f"input{len(self.inputs)}"))
        return self.inputs[-1]

    def arrays(self) -> list[Array]:
        """An array for each input. Weights are scaled so that no layer's values grow."""
        arrays = []
        for seed, tensor in enumerate(self.inputs):
            shape = [self.sizes[n] if n in self.sizes else int(n) for n in tensor.shape]
            arrays.append(random_array(shape, seed=seed))
            arrays[-1] /= math.sqrt(math.prod(shape[1:])) if seed else 1
        return arrays


def resnet(blocks: int = 2, side: int = 224) -> Program:
    """ResNet-18 at batch 1, with its batch norms folded into biases."""
    program = Program()

    def conv(x: te.Tensor, channels: int, window: int, stride: int) -> te.Tensor:
        filters = program.input(channels, x.shape[1], window, window)
        return ops.add(ops.conv2d(x, filters, stride, window // 2), program.input(channels, 1, 1))

    x = ops.max_pool2d(ops.relu(conv(program.input(1, 3, side, side), 64, 7, 2)), 3, 2, 1)
    for channels in (64, 128, 256, 512):
        for block in range(blocks):
            stride = 2 if block == 0 and channels > 64 else 1
            y = conv(ops.relu(conv(x, channels, 3, stride)), channels, 3, 1)
            x = ops.relu(ops.add(y, x if stride == 1 else conv(x, channels, 1, stride)))
    features = ops.reshape(ops.global_pool(x, "avg"), (1, 512))
    program.outputs.append(ops.dense(features, program.input(1000, 512), program.input(1000)))
    return program


def encoder(layers: int = 6, tokens: int = 128, width: int = 384, heads: int = 12) -> Program:
    """A transformer encoder of MiniLM's shape."""
    program = Program()
    depth = width // heads

    def dense(x: te.Tensor, units: int) -> te.Tensor:
        return ops.dense(x, program.input(units, x.shape[1]), program.input(units))

    def by_head(x: te.Tensor) -> te.Tensor:
        return ops.transpose(ops.reshape(dense(x, width), (tokens, heads, depth)), (1, 0, 2))

    def add_and_normalize(x: te.Tensor, y: te.Tensor) -> te.Tensor:
        return ops.layer_norm(ops.add(x, y), program.input(width), program.input(width))

    x = program.input(tokens, width)
    for _ in range(layers):
        scores = ops.multiply(ops.matmul(by_head(x), by_head(x), transp_b=True), depth**-0.5)
        mixed = ops.transpose(ops.matmul(ops.softmax(scores), by_head(x)), (1, 0, 2))
        x = add_and_normalize(x, dense(ops.reshape(mixed, (tokens, width)), width))
        x = add_and_normalize(x, dense(ops.gelu(dense(x, 4 * width)), width))
    program.outputs.append(x)
    return program


def stencils(count: int = 40, side: int = 1024) -> Program:
    """Five-point averages, each of the one before, and so two points shorter."""
    program = Program()

    def average(x: te.Tensor, name: str) -> te.Tensor:
        def five(i: Any, j: Any) -> Any:
            return x[i, j + 1] + x[i + 1, j] + x[i + 1, j + 1] + x[i + 1, j + 2] + x[i + 2, j + 1]

        return te.compute([n - 2 for n in x.shape], lambda i, j: five(i, j) * 0.2, name=name)

    x = program.input(side + 2 * count, side + 2 * count)
    for number in range(count):
        x = average(x, f"step{number}")
    program.outputs.append(x)
    return program


def pyramid(levels: int = 8) -> Program:
    """Boosts the detail at each level of a Laplacian pyramid, for an image of any size."""
    height, width = te.var("height"), te.var("width")
    program = Program(sizes={height: 768, width: 1280})

    def clamped(x: te.Tensor, *point: Any) -> Any:
        return x[tuple(te.max(te.min(i, n - 1), 0) for i, n in zip(point, x.shape, strict=True))]

    def halved(x: te.Tensor, name: str) -> te.Tensor:
        h, w = (te.max(n // 2, 1) for n in x.shape)
        taps = tuple(enumerate((0.125, 0.375, 0.375, 0.125), -1))
        rows = te.compute(
            (h, x.shape[1]),
            lambda i, j: sum(clamped(x, 2 * i + d, j) * weight for d, weight in taps),
            name=f"{name}_rows",
        )
        return te.compute(
            (h, w),
            lambda i, j: sum(clamped(rows, i, 2 * j + d) * weight for d, weight in taps),
            name=name,
        )

    def doubled(x: te.Tensor, like: te.Tensor, name: str) -> te.Tensor:
        def farther(i: Any) -> Any:
            return i // 2 - 1 + 2 * (i % 2)

        columns = te.compute(
            (x.shape[0], like.shape[1]),
            lambda i, j: 0.25 * clamped(x, i, farther(j)) + 0.75 * clamped(x, i, j // 2),
            name=f"{name}_columns",
        )
        return te.compute(
            like.shape,
            lambda i, j: (
                0.25 * clamped(columns, farther(i), j) + 0.75 * clamped(columns, i // 2, j)
            ),
            name=name,
        )

    blurred = [program.input(height, width)]
    for level in range(1, levels):
        blurred.append(halved(blurred[-1], f"blurred{level}"))
    result = blurred[-1]
    for level in reversed(range(levels - 1)):
        fine = blurred[level]
        detail = ops.subtract(fine, doubled(blurred[level + 1], fine, f"smooth{level}"))
        result = ops.add(doubled(result, fine, f"coarse{level}"), ops.multiply(detail, 1.5))
    program.outputs.append(result)
    return program
