"""Calls of convolution, pooling and resampling."""

import itertools
import math

from .calls import Call, Free, Operand, image, perhaps, several


def _geometry(script, rank):
    taps, gaps = several(script, rank, 1, 4 if rank < 3 else 2), several(script, rank, 1, 2)
    spans = [(n - 1) * gap + 1 for n, gap in zip(taps, gaps, strict=True)]
    return taps, several(script, rank, 1, 3), gaps, spans


def _pad(torch, x, widths, value=0):
    rank = len(widths) // 2
    pairs = [width for at in reversed(range(rank)) for width in widths[at::rank]]
    return torch.nn.functional.pad(x, pairs, value=value)


def _functional(torch, name, rank):
    return getattr(torch.nn.functional, f"{name}{rank}d")


def _convolution(script, rank, dtype="float32"):
    taps, strides, gaps, spans = _geometry(script, rank)
    groups, depth, outputs = several(script, 3, 1, 2)
    operands = {
        "input": Operand(image(script, rank, groups * depth, spans), dtype),
        "filter": Operand((groups * outputs, depth, *taps), dtype),
    }
    widths = several(script, 2 * rank, 0, 2)
    options = {"strides": strides, "padding": widths, "dilation": gaps, "groups": groups}

    def twin(torch, input, filter, bias=None):
        padded = _pad(torch, input, widths)
        return _functional(torch, "conv", rank)(padded, filter, bias, strides, 0, gaps, groups)

    return operands, options, twin


def conv(script):
    rank = script.between(1, 3)
    operands, options, twin = _convolution(script, rank)
    operands["bias"] = perhaps(script, operands["filter"].shape[0])
    return Call(f"conv{rank}d", operands, options, twin)


def conv_integer(script):
    dtype = script.pick(["uint8", "int8"])
    operands, options, real = _convolution(script, script.between(1, 2), dtype)
    operands["input_zero_point"] = perhaps(script, dtype=dtype)
    outputs = operands["filter"].shape[: script.between(0, 1)]
    operands["filter_zero_point"] = perhaps(script, *outputs, dtype=dtype)

    def twin(torch, input, filter, input_zero_point=0, filter_zero_point=0):
        zeros = torch.as_tensor(filter_zero_point).reshape(-1, *[1] * (filter.ndim - 1))
        return real(torch, input.double() - input_zero_point, filter.double() - zeros).int()

    return Call("conv_integer", operands, options, twin)


def deform_conv(script):
    """Its twin samples one tap at a time with torch's grid_sample."""
    operands, options, _ = _convolution(script, 2)
    (batch, channels, *size), (_, _, *taps) = (each.shape for each in operands.values())
    strides, widths, gaps, groups = options.values()
    size, shared = list(map(int, size)), script.pick([1, channels])
    positions = [
        (size[at] + sum(widths[at::2]) - (taps[at] - 1) * gaps[at] - 1) // strides[at] + 1
        for at in (0, 1)
    ]
    operands["input"] = Operand((batch, channels, *size))
    operands["offsets"] = Operand((batch, shared * math.prod(taps) * 2, *positions))
    operands["mask"] = perhaps(script, batch, shared * math.prod(taps), *positions)

    def twin(torch, input, filter, offsets, mask=None):
        offsets, total = offsets.reshape(batch, shared, *taps, 2, *positions), 0
        mask = torch.ones_like(offsets[:, :, :, :, 0]) if mask is None else mask
        mask = mask.reshape(batch * shared, 1, *taps, *positions)
        bases = torch.meshgrid(*map(torch.arange, positions), indexing="ij")
        for y, x in itertools.product(*map(range, taps)):
            parts = [
                bases[at] * strides[at] + tap * gaps[at] - widths[at] + offsets[:, :, y, x, at]
                for at, tap in ((1, x), (0, y))
            ]
            grid = (torch.stack(parts, -1).flatten(0, 1) * 2 + 1) / torch.tensor(size[::-1]) - 1
            images = input.reshape(batch * shared, -1, *size)
            sampled = torch.nn.functional.grid_sample(images, grid, align_corners=False)
            sampled = (sampled * mask[:, :, y, x]).reshape(batch, channels, *positions)
            total += torch.conv2d(sampled, filter[:, :, y, x, None, None], groups=groups)
        return total

    return Call("deform_conv", operands, options | {"offset_groups": shared}, twin)


def conv_transpose(script):
    rank = script.pick([1, 1, 2, 2, 3])
    taps, strides, gaps, _ = _geometry(script, rank)
    if rank == 1:
        taps, strides, gaps = several(script, 1, 1, 7), *(several(script, 1, 1, 6) for _ in "sd")
    groups, depth, outputs = several(script, 3, 1, 2)
    widths = several(script, 2 * rank, 0, 1)
    extra = tuple(script.between(0, stride - 1) for stride in strides)
    operands = {
        "input": Operand(image(script, rank, groups * depth, (3, 3, 3))),
        "filter": Operand((groups * depth, outputs, *taps)),
        "bias": perhaps(script, groups * outputs),
    }

    def twin(torch, input, filter, bias=None):
        function = _functional(torch, "conv_transpose", rank)
        whole = function(input, filter, bias, strides, 0, extra, groups, gaps)
        return _pad(torch, whole, [-width for width in widths])

    options = {"strides": strides, "padding": widths, "dilation": gaps, "groups": groups}
    return Call(f"conv_transpose{rank}d", operands, options | {"output_padding": extra}, twin)


def col2im(script):
    taps, strides, gaps, spans = _geometry(script, 2)
    size, widths = tuple(span + script.between(0, 4) for span in spans), several(script, 2, 0, 2)
    count = math.prod((size[a] + 2 * widths[a] - spans[a]) // strides[a] + 1 for a in (0, 1))
    data = Operand((Free("n", 2), script.between(1, 2) * math.prod(taps), count))
    options = {"size": size, "kernel": taps, "stride": strides, "padding": widths, "dilation": gaps}

    def twin(torch, data):
        return torch.nn.functional.fold(data, size, taps, gaps, widths, strides)

    return Call("col2im", {"data": data}, options, twin)


def _pooling(script, is_dilated):
    rank = script.between(1, 3)
    taps, strides, gaps, spans = _geometry(script, rank)
    options = {"kernel": taps, "stride": strides, "ceil_mode": script.chance(0.5)}
    options["padding"] = tuple(script.between(0, n // 2) for n in taps)
    options |= {"dilation": gaps} if is_dilated else {}
    return rank, {"data": Operand(image(script, rank, 2, spans))}, options


def _as_in_torch(options):
    return {"kernel_size" if key == "kernel" else key: value for key, value in options.items()}


def max_pool(script):
    rank, operands, options = _pooling(script, is_dilated=True)
    wants_indices = script.chance(0.5)

    def twin(torch, data):
        both = _functional(torch, "max_pool", rank)(
            data, return_indices=True, **_as_in_torch(options)
        )
        return both[wants_indices]

    return Call("argmax_pool" if wants_indices else f"max_pool{rank}d", operands, options, twin)


def avg_pool(script):
    rank, operands, options = _pooling(script, is_dilated=False)
    options["count_include_pad"] = script.chance(0.5)

    def twin(torch, data):
        return _functional(torch, "avg_pool", rank)(data, **_as_in_torch(options))

    return Call(f"avg_pool{rank}d", operands, options, twin)


def lp_pool(script):
    rank, operands, options = _pooling(script, is_dilated=False)
    p, taps, strides = script.pick([1, 2, 3]), options["kernel"], options["stride"]

    def twin(torch, data):
        padded = _pad(torch, data.abs() ** p, options["padding"] * 2)
        means = _functional(torch, "avg_pool", rank)(padded, taps, strides)
        return (means * math.prod(taps)) ** (1 / p)

    return Call("lp_pool", operands, options | {"p": p, "ceil_mode": False}, twin)


def global_pool(script):
    data, p = Operand(image(script, script.between(1, 3), 3)), script.pick([1, 2, 2.5])
    axes, kind = tuple(range(2, len(data.shape))), script.pick(["max", "avg", "lp"])

    def twin(torch, data):
        if kind == "lp":
            return torch.linalg.vector_norm(data, p, axes, True)
        return (data.amax if kind == "max" else data.mean)(axes, True)

    return Call("global_pool", {"data": data}, {"pool_type": kind, "p": p}, twin)


def adaptive_avg_pool(script):
    rank = script.between(1, 3)
    size = several(script, rank, 1, 4)

    def twin(torch, data):
        return _functional(torch, "adaptive_avg_pool", rank)(data, size)

    return Call(
        "adaptive_avg_pool", {"data": Operand(image(script, rank, 2))}, {"size": size}, twin
    )


def max_unpool(script):
    """With one value for each image, so that no two indices clash."""
    size, shape = several(script, 2, 1, 5), (Free("n", 2), 3, 1, 1)
    operands = {"data": Operand(shape), "indices": Operand(shape, "int64", math.prod(size))}

    def twin(torch, data, indices):
        return torch.nn.functional.max_unpool2d(data, indices, size, output_size=size)

    return Call("max_unpool", operands, {"size": size}, twin)


def resize(script):
    method = script.pick(["nearest", "nearest-exact", "bilinear", "bicubic"])
    options = {"method": method.removesuffix("-exact")}
    if script.chance(0.5):
        options["size"] = several(script, 2, 2, 8)
    else:
        options["scales"] = tuple(script.pick([0.5, 0.8, 1.6, 2.0]) for _ in "hw")
    if method == "nearest-exact":
        options |= {"coordinates": "half_pixel", "rounding": "round_prefer_ceil"}
    if antialias := method.startswith("bi") and script.chance(0.5):
        options |= {"antialias": True, "exclude_outside": True, "sharpness": -0.5}
    # torch finds positions in floats, and copies along an axis that keeps its extent.
    data = Operand((Free("n", 2), 2, Free("h", script.pick([9, 11])), Free("w", 13)))

    def twin(torch, data):
        size, scales = options.get("size"), options.get("scales")
        return torch.nn.functional.interpolate(data, size, scales, method, antialias=antialias)

    return Call("resize", {"data": data}, options, twin)


def grid_sample(script):
    rank = script.pick([2, 2, 3])
    data = Operand(image(script, rank, 2))
    grid = Operand((data.shape[0], *several(script, rank, 1, 3), rank))
    options = {
        "method": script.pick(["bilinear", "nearest", "bicubic"][: 5 - rank]),
        "padding_mode": script.pick(["zeros", "border", "reflection"]),
        "align_corners": script.chance(0.5),
    }

    def twin(torch, data, grid):
        return torch.nn.functional.grid_sample(data, grid, *options.values())

    return Call("grid_sample", {"data": data, "grid": grid}, options, twin)


def roi_align(script):
    """Its twin samples with torch's grid_sample, and pools the samples."""
    size, ratio, aligned = several(script, 2, 1, 3), script.between(0, 2), script.chance(0.5)
    count, shape = Free("boxes", 3), (2, *image(script, 2, 2)[1:])
    operands = {
        "data": Operand(shape),
        "boxes": Operand((count, 4), is_positive=True),
        "batch_indices": Operand((count,), "int64", 2),
    }

    def points(torch, start, end, bins):
        length = end - start if aligned else max(end - start, 1)
        total = bins * (ratio or max(math.ceil(length / bins), 0))
        return start - 0.5 * aligned + (torch.arange(total) + 0.5) * length / max(total, 1)

    def twin(torch, data, boxes, batch_indices):
        results, extents = [], torch.tensor(shape[:1:-1])
        for (x1, y1, x2, y2), index in zip((boxes * 2).tolist(), batch_indices, strict=True):
            axes = points(torch, x1, x2, size[1]), points(torch, y1, y2, size[0])
            grid = torch.stack(torch.meshgrid(*axes, indexing="xy"), -1).double()[None]
            if not grid.numel():
                results.append(data.new_zeros(1, 2, *size))
                continue
            sampled = torch.nn.functional.grid_sample(
                data[None, index], (grid * 2 + 1) / extents - 1, "bilinear", "border", False
            )
            near = ((grid >= -1) & (grid <= extents)).all(-1)
            results.append(torch.nn.functional.adaptive_avg_pool2d(sampled * near, size))
        return torch.cat(results)

    options = {"size": size, "spatial_scale": 2.0, "sampling_ratio": ratio, "aligned": aligned}
    return Call("roi_align", operands, options, twin)


CALLS = (
    conv, conv_integer, deform_conv, conv_transpose, col2im, max_pool, avg_pool, lp_pool,
    global_pool, adaptive_avg_pool, max_unpool, resize, grid_sample, roi_align,
)  # fmt: skip
