"""Forward and backward together, through `tx.to_torch`, against torch eager and compiled."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

import tensorexpr as tx
from tensorexpr import ops, te

from .harness import (
    Array,
    Comparison,
    Contender,
    Group,
    Run,
    import_torch,
    make_allocation_cheap,
    optional,
    random_array,
)

GROUP = Group("gradients", "Forward and backward", mean_target=1.5)
Function = Callable[..., Any]


def _compared(
    run: Run, define: Function, twin: Function, *arrays: Array, is_image: bool = False
) -> Comparison:
    """Each contender gives its result, and the gradient of every float input for one head."""
    make_allocation_cheap()
    torch = import_torch(run)
    inputs = [te.placeholder(a.shape, a.dtype, f"x{at}") for at, a in enumerate(arrays)]
    output, twin = define(*inputs), partial(twin, torch)
    given = list(map(torch.tensor, [*arrays, random_array(list(map(int, output.shape)), seed=9)]))

    def contender(name: str, function: Function, layout: Any = torch.preserve_format) -> Contender:
        *args, head = (each.clone(memory_format=layout) for each in given)
        leaves = [each.requires_grad_() for each in args if each.is_floating_point()]

        def step() -> Sequence[Any]:
            with torch.enable_grad():
                result = function(*args)
                return result, *torch.autograd.grad(result, leaves, head)

        return Contender(name, step, lambda: joined(step()))

    scales: list[float] = []

    def joined(results: Sequence[Any]) -> Array:
        """Each is scaled alike, so that none hides the errors of another."""
        parts = [each.detach().numpy().ravel() for each in results]
        scales.extend(abs(part).max() for part in parts[len(scales) :])
        return np.concatenate([part / scale for part, scale in zip(parts, scales, strict=True)])

    eager = contender("torch", twin)
    functions = {"torch": twin}
    if not run.quick:  # its C++ takes minutes to build
        functions["torch.compile"] = torch.compile(twin, fullgraph=True, dynamic=False)
    layouts = {"": torch.preserve_format} | ({", NHWC": torch.channels_last} if is_image else {})
    peers = [
        optional(name + suffix, partial(contender, name + suffix, function, layout))
        for (name, function), (suffix, layout) in product(functions.items(), layouts.items())
    ]
    ours = contender("tensorexpr", tx.to_torch(output, inputs))
    return Comparison(ours, peers, joined(eager.call()), target=0.9, tolerance=1e-3)


@GROUP.case("RMSNorm 4096x1024")
def rms_norm(run: Run) -> Comparison:
    def twin(torch: Any, x: Any, weight: Any) -> Any:
        return torch.nn.functional.rms_norm(x, weight.shape, weight, 1e-5)

    arrays = random_array((run.size(4096, quick=16), 1024)), random_array(1024, seed=1)
    return _compared(run, partial(ops.rms_norm, epsilon=1e-5), twin, *arrays)


@GROUP.case("SwiGLU 2048x2048")
def swiglu(run: Run) -> Comparison:
    def twin(torch: Any, gate: Any, value: Any) -> Any:
        return torch.nn.functional.silu(gate) * value

    arrays = (4 * random_array((run.size(2048, quick=8), 2048), seed=seed) for seed in (0, 1))
    return _compared(run, lambda gate, value: ops.silu(gate) * value, twin, *arrays)


@GROUP.case("cross-entropy 512x8192")
def cross_entropy(run: Run) -> Comparison:
    def define(scores: te.Tensor, labels: te.Tensor) -> te.Tensor:
        return ops.nll_loss(ops.log_softmax(scores), labels)

    def twin(torch: Any, scores: Any, labels: Any) -> Any:
        return torch.nn.functional.cross_entropy(scores, labels)

    rows, classes = run.size((512, 8192), quick=(8, 64))
    scores, labels = 4 * random_array((rows, classes)), random_array(rows, "int64") % classes
    return _compared(run, define, twin, scores, labels)


@GROUP.case("depthwise 3x3, 8x64x56x56")
def depthwise(run: Run) -> Comparison:
    def twin(torch: Any, x: Any, w: Any) -> Any:
        return torch.conv2d(x, w, None, 1, 1, 1, len(w))

    shape = run.size((8, 64, 56, 56), quick=(1, 2, 8, 16))
    x, w = random_array(shape), random_array((shape[1], 1, 3, 3), seed=1)
    return _compared(run, partial(ops.conv2d, padding=1, groups=len(w)), twin, x, w, is_image=True)


@GROUP.case("bilinear warp 4x3x256x256")
def warp(run: Run) -> Comparison:
    def twin(torch: Any, image: Any, grid: Any) -> Any:
        return torch.nn.functional.grid_sample(image, grid, align_corners=False)

    batch, side = run.size((4, 256), quick=(1, 16))
    u, v = np.meshgrid(*[np.linspace(-1, 1, side)] * 2)
    turned = np.stack([0.95 * u + 0.2 * v, 0.95 * v - 0.2 * u + 0.05 * np.sin(5 * u)], -1)
    pixels = (turned + 1) * side / 2 - 0.5 + random_array((batch, side, side, 2)) / 2
    # The slope by the grid jumps at whole pixels, where rounding would decide it.
    pixels = np.floor(pixels) + np.clip(pixels % 1, 0.001, 0.999)
    grid = ((pixels + 0.5) * 2 / side - 1).astype("float32")
    return _compared(run, ops.grid_sample, twin, random_array((batch, 3, side, side)), grid)


@GROUP.case("gated recurrence 8x64x1024")
def gated_recurrence(run: Run) -> Comparison:
    def define(gate: te.Tensor, x: te.Tensor) -> te.Tensor:
        def step(h: te.Tensor, b: Any, t: Any, c: Any) -> Any:
            return gate[b, t, c] * te.if_then_else(t > 0, h[b, t - 1, c], 0) + x[b, t, c]

        return te.recurrence(x.shape, step)

    def twin(torch: Any, gate: Any, x: Any) -> Any:
        states = [0]
        for a, b in zip(gate.unbind(1), x.unbind(1), strict=True):
            states.append(a * states[-1] + b)
        return torch.stack(states[1:], 1)

    shape = run.size((8, 64, 1024), quick=(2, 4, 32))
    return _compared(run, define, twin, random_array(shape), random_array(shape, seed=1))
