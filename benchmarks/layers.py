"""Neural network layers against torch, in each form that might be its fastest."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from examples.kernels import conv2d, depthwise, layer_norm, softmax

from .hand_schedules import workload
from .harness import (
    Array,
    Comparison,
    Contender,
    Group,
    Peer,
    Run,
    Unavailable,
    aligned,
    empty,
    import_torch,
    make_allocation_cheap,
    optional,
)

GROUP = Group("layers", "Neural network layers")


def _torch_peer(name: str, run: Run, make: Callable[[Any], tuple[Any, Any]]) -> Peer:
    """`make` takes the torch module, and gives a contender's call and output."""
    make_allocation_cheap()
    return optional(name, lambda: Contender(name, *make(import_torch(run))))


def _torch_convolutions(run: Run, x: Array, filters: Array, groups: int) -> list[Peer]:
    """`x` is NHWC and `filters` is OIHW. Changes of layout are not timed."""

    def operands(torch: Any, channels_last: bool) -> list[Any]:
        layout = torch.channels_last if channels_last else torch.contiguous_format
        tensors = torch.from_numpy(x).permute(0, 3, 1, 2), torch.from_numpy(aligned(filters))
        return [tensor.clone(memory_format=layout) for tensor in tensors]

    def with_output(call: Callable[[], Any]) -> tuple[Any, Any]:
        return call, lambda: call().permute(0, 2, 3, 1).numpy()

    def eager(torch: Any, channels_last: bool) -> tuple[Any, Any]:
        image, weights = operands(torch, channels_last)
        return with_output(lambda: torch.conv2d(image, weights, None, 1, 1, 1, groups))

    def prepacked(torch: Any) -> tuple[Any, Any]:
        """The calls that torch.compile makes for frozen weights."""
        if not torch.backends.mkldnn.is_available():
            raise Unavailable("this build of torch has no oneDNN")
        image, weights = operands(torch, channels_last=True)
        onednn, geometry = torch.ops.mkldnn, ([1, 1], [1, 1], [1, 1], groups)
        packed = onednn._reorder_convolution_weight(weights, *geometry, list(image.shape))
        convolve = onednn._convolution_pointwise.default
        return with_output(lambda: convolve(image, packed, None, *geometry, "none", [], ""))

    return [
        _torch_peer("torch NCHW", run, lambda torch: eager(torch, channels_last=False)),
        _torch_peer("torch NHWC", run, lambda torch: eager(torch, channels_last=True)),
        _torch_peer("torch NHWC, prepacked", run, prepacked),
    ]


@GROUP.case("conv2d 3x3, 64 to 64, 56x56")
def dense_convolution(run: Run) -> Comparison:
    side = run.size(56, quick=14)
    (x, w), expected, ours = workload(conv2d, (1, side, side, 64, 64))
    peers = _torch_convolutions(run, x, w.transpose(3, 2, 0, 1), groups=1)
    return Comparison(ours, peers, expected, target=1.0, flops=2 * side**2 * w.size)


@GROUP.case("depthwise 3x3, 128, 56x56")
def depthwise_convolution(run: Run) -> Comparison:
    side, channels = run.size(56, quick=16), 128
    work = workload(depthwise, (1, side, side, channels))
    x, w = work.inputs
    peers = _torch_convolutions(run, x, w.transpose(2, 0, 1)[:, np.newaxis], groups=channels)
    flops = 2 * side**2 * w.size
    return Comparison(work.ours, peers, work.expected, target=1.4, flops=flops, bytes=work.bytes)


@GROUP.case("softmax 4096x1024")
def row_softmax(run: Run) -> Comparison:
    work = workload(softmax, (run.size(4096, quick=16), 1024))

    def preallocated(torch: Any) -> tuple[Any, Any]:
        output = empty(work.expected.shape)
        x, y = torch.from_numpy(*work.inputs), torch.from_numpy(output)
        return lambda: torch._softmax(x, 1, False, out=y), output

    peers = [_torch_peer("torch", run, preallocated)]
    return Comparison(work.ours, peers, work.expected, target=1.3, bytes=work.bytes)


@GROUP.case("layer norm 4096x1024")
def row_layer_norm(run: Run) -> Comparison:
    work = workload(layer_norm, (run.size(4096, quick=16), 1024))

    def allocating(torch: Any) -> tuple[Any, Any]:
        """Its form with `out=` only adds a copy."""
        x, gain, bias = map(torch.from_numpy, work.inputs)
        return lambda: torch.layer_norm(x, gain.shape, gain, bias, layer_norm.EPSILON), None

    peers = [_torch_peer("torch", run, allocating)]
    return Comparison(work.ours, peers, work.expected, target=1.3, bytes=work.bytes)
