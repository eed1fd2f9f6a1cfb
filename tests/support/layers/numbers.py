"""Calls of the norms, the loss, attention, the recurrent layers and quantisation."""

from .calls import Call, Free, Operand, image, perhaps, several


def _features(script, channels):
    return Operand(image(script, script.between(1, 2), channels, (2, 2)))


def moments(script):
    axis, keepdims = script.pick([None, 1, (0, 2)]), script.chance(0.5)

    def twin(torch, data):
        return torch.var_mean(data, axis, correction=0, keepdim=keepdims)[::-1]

    return Call(
        "moments", {"data": _features(script, 3)}, {"axis": axis, "keepdims": keepdims}, twin
    )


def rms_norm(script):
    data, count = _features(script, 3), script.between(1, 2)
    operands = {"data": data, "gamma": perhaps(script, *data.shape[-count:])}

    def twin(torch, data, gamma=None):
        return torch.rms_norm(data, data.shape[-count:], gamma, 1e-5)

    return Call("rms_norm", operands, {"axis": tuple(range(-count, 0))}, twin)


def _with_parameters(script, channels):
    parameters = {name: perhaps(script, channels) for name in ("gamma", "beta")}
    return {"data": _features(script, channels), **parameters}


def batch_norm(script):
    operands = _with_parameters(script, 3)
    if script.chance(0.6):
        operands |= {"mean": Operand((3,)), "variance": Operand((3,), is_positive=True)}

    def twin(torch, data, gamma=None, beta=None, mean=None, variance=None):
        if mean is not None:  # torch's own has no slope by these
            data = ((data.movedim(1, -1) - mean) * (variance + 1e-5).rsqrt()).movedim(-1, 1)
        given = [None] * 2 if mean is None else [data.new_zeros(3), data.new_full([3], 1 - 1e-5)]
        return torch.nn.functional.batch_norm(data, *given, gamma, beta, mean is None)

    return Call("batch_norm", operands, {}, twin)


def instance_norm(script):
    def twin(torch, data, gamma=None, beta=None):
        return torch.nn.functional.instance_norm(data, weight=gamma, bias=beta)

    return Call("instance_norm", _with_parameters(script, 3), {}, twin)


def group_norm(script):
    groups, depth = several(script, 2, 1, 3)

    def twin(torch, data, gamma=None, beta=None):
        gamma = data.new_ones(groups * depth) if gamma is None else gamma
        return torch.nn.functional.group_norm(data, groups, gamma, beta)

    return Call("group_norm", _with_parameters(script, groups * depth), {"groups": groups}, twin)


def local_response_norm(script):
    options = {"size": script.between(1, 5), "alpha": 0.5, "beta": 0.6, "k": 2.0}

    def twin(torch, data):
        return torch.nn.functional.local_response_norm(data, **options)

    return Call("local_response_norm", {"data": _features(script, Free("c", 4))}, options, twin)


def lp_normalize(script):
    options = {"p": script.pick([1, 2, 3]), "axis": script.between(0, 2), "epsilon": 0.5}

    def twin(torch, data):
        return torch.nn.functional.normalize(data, *options.values())

    return Call("lp_normalize", {"data": _features(script, 3)}, options, twin)


def nll_loss(script):
    batch, _, *rest = shape = image(script, 2, 4)[: script.between(2, 4)]
    operands = {
        "log_probabilities": Operand(shape),
        "target": Operand((batch, *rest), "int64", 5),
        "weight": perhaps(script, 4, is_positive=True),
    }
    options = {"ignore_index": 4, "reduction": script.pick(["none", "sum", "mean"])}

    def twin(torch, log_probabilities, target, weight=None):
        def loss(scores):
            return torch.nn.functional.nll_loss(scores, target, **options)

        if weight is None:
            return loss(log_probabilities)
        # torch's own has no slope by the weight.
        weights = weight.expand_as(log_probabilities.movedim(1, -1)).movedim(-1, 1)
        total = loss(log_probabilities * weights)
        return total / loss(-weights) if options["reduction"] == "mean" else total

    return Call("nll_loss", operands, options, twin)


def attention(script):
    heads, shared = script.pick([(1, 1), (2, 2), (4, 2), (3, 1)])
    batch, queries = Free("n", script.between(1, 2)), Free("q", script.between(1, 9))
    keys = queries if script.chance(0.4) else Free("k", script.between(1, 9))
    depth, width = several(script, 2, 1, 5)
    hidden = script.pick([(queries, keys), (batch, 1, 1, keys), (heads, queries, keys)])
    operands = {
        "query": Operand((batch, heads, queries, depth)),
        "key": Operand((batch, shared, keys, depth)),
        "value": Operand((batch, shared, keys, width)),
        "mask": perhaps(script, *hidden, dtype=script.pick(["bool", "float32"])),
    }
    is_causal, scale, past = script.chance(0.6), script.pick([None, 0.3]), script.pick([0, 0, 2])

    def twin(torch, query, key, value, mask=None):
        bias = query.new_zeros(queries, keys)
        bias += torch.full_like(bias, -torch.inf).triu(past + 1) if is_causal else 0
        if mask is not None:
            bias = bias.where(mask, -torch.inf) if mask.dtype == torch.bool else bias + mask
        function = torch.nn.functional.scaled_dot_product_attention
        return function(query, key, value, bias, scale=scale, enable_gqa=True)

    return Call("attention", operands, {"is_causal": is_causal, "scale": scale, "past": past}, twin)


def _recurrent(script, name, gates):
    """Its twin runs torch's cell a step at a time."""
    steps, batch = Free("t", script.between(1, 4)), Free("n", script.between(1, 3))
    features, width = several(script, 2, 1, 4)
    operands = {
        "data": Operand((steps, batch, features)),
        "weight": Operand((gates * width, features)),
        "hidden_weight": Operand((gates * width, width)),
        "bias": perhaps(script, gates * width),
        "initial": perhaps(script, batch, width),
        "lengths": perhaps(script, batch, dtype="int32", below=steps + 1),
    }
    operands |= {"hidden_bias": perhaps(script, gates * width)} if name == "gru" else {}
    operands |= {"initial_cell": perhaps(script, batch, width)} if name == "lstm" else {}
    reverse = script.chance(0.5)

    def twin(torch, data, weight, hidden_weight, **given):
        biases = [given.get(key, data.new_zeros(gates * width)) for key in ("bias", "hidden_bias")]
        keys = ["initial", "initial_cell"][: 1 + (name == "lstm")]
        states = [given.get(key, data.new_zeros(batch, width)) for key in keys]
        cell = getattr(torch, f"{name.replace('rnn', 'rnn_tanh')}_cell")
        outputs = data.new_zeros(steps, batch, width)
        for t in range(steps)[:: -1 if reverse else 1]:
            new = cell(data[t], states if states[1:] else states[0], weight, hidden_weight, *biases)
            new = new if states[1:] else [new]
            runs = t < given.get("lengths", torch.tensor([steps]))[:, None]
            states = [torch.where(runs, *pair) for pair in zip(new, states, strict=True)]
            outputs[t] = states[0] * runs
        return outputs, *states

    return Call(name, operands, {"reverse": reverse}, twin)


def rnn(script):
    return _recurrent(script, "rnn", 1)


def gru(script):
    return _recurrent(script, "gru", 3)


def lstm(script):
    return _recurrent(script, "lstm", 4)


def _quantized(script, data_type, dtype):
    """The operands and options of either direction, and how a parameter spreads over the data."""
    shape, axis = (Free("n", 2), 5, 3), script.between(1, 2)
    block = script.pick([0, 0, 2, 3])
    blocks = [-(-n // block) if block and at == axis else n for at, n in enumerate(shape)]
    own = tuple(blocks) if block else script.pick([(), (shape[axis],)])
    operands = {
        "data": Operand(shape, data_type),
        "scale": Operand(own, is_positive=True),
        "zero_point": perhaps(script, *own, dtype=dtype),
    }

    def spread(parameter):
        if block:
            return parameter.repeat_interleave(block, axis).narrow(axis, 0, shape[axis])
        return parameter.reshape(-1, *[1] * (2 - axis))

    return operands, {"axis": axis, "block_size": block}, spread


def quantize(script):
    dtype = script.pick(["uint8", "int8", "int16"])
    operands, options, spread = _quantized(script, "float32", dtype)

    def twin(torch, data, scale, zero_point=None):
        steps = (data / spread(scale)).round() + (0 if zero_point is None else spread(zero_point))
        limits = torch.iinfo(getattr(torch, dtype))
        return steps.clamp(limits.min, limits.max).to(getattr(torch, dtype))

    return Call("quantize", operands, options | {"dtype": dtype}, twin)


def dequantize(script):
    dtype = script.pick(["uint8", "int8", "int32"])
    operands, options, spread = _quantized(script, dtype, dtype)

    def twin(torch, data, scale, zero_point=None):
        return (data.double() - (0 if zero_point is None else spread(zero_point))) * spread(scale)

    return Call("dequantize", operands, options, twin)


def dynamic_quantize(script):
    data = Operand(image(script, 1, 3), is_positive=script.chance(0.3))

    def twin(torch, data):
        least = data.min().clamp(max=0)
        scale = (data.max().clamp(min=0) - least) / 255
        zero = (-least / scale).round()
        return ((data / scale).round() + zero).clamp(0, 255).byte(), scale, zero.byte()

    return Call("dynamic_quantize", {"data": data}, {}, twin)


def matmul_integer(script):
    left, right = script.pick(["uint8", "int8"]), script.pick(["uint8", "int8"])
    rows, inner, columns = Free("n", 3), Free("k", script.between(1, 9)), script.between(2, 5)
    a_shape = script.pick([(rows, inner), (2, rows, inner), (inner,)])
    b_shape = script.pick([(inner, columns), (inner, columns), (2, inner, columns), (inner,)])
    by_row = [(), (rows,), (*a_shape[:-1], 1)] if len(a_shape) > 1 else [()]
    by_column = [(), (columns,)][: len(b_shape)]
    operands = {
        "a": Operand(a_shape, left),
        "b": Operand(b_shape, right),
        "a_zero_point": perhaps(script, *script.pick(by_row), dtype=left),
        "b_zero_point": perhaps(script, *script.pick(by_column), dtype=right),
    }

    def twin(torch, a, b, a_zero_point=0, b_zero_point=0):
        zeros = torch.as_tensor(a_zero_point)
        return (a.int() - (zeros[:, None] if zeros.ndim == 1 else zeros)) @ (b.int() - b_zero_point)

    return Call("matmul_integer", operands, {}, twin)


def _unpacked(torch, packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(-2)


def unpack_int4(script):
    return Call("unpack_int4", {"packed": Operand(image(script, 1, 2), "uint8")}, {}, _unpacked)


def matmul_int4(script):
    outputs, blocks, pairs = several(script, 3, 1, 4)
    inner = blocks * pairs * 2 - script.between(0, 1)
    operands = {
        "data": Operand((*script.pick([(), (2,)]), Free("n", 3), inner)),
        "packed": Operand((outputs, blocks, pairs), "uint8"),
        "scales": Operand((outputs, blocks)),
        "zero_points": perhaps(script, outputs, blocks, dtype="uint8", below=16),
    }

    def twin(torch, data, packed, scales, zero_points=8):
        steps = _unpacked(torch, packed).double() - torch.as_tensor(zero_points)[..., None]
        return data @ (steps * scales[..., None]).flatten(1)[:, :inner].T

    return Call("matmul_int4", operands, {}, twin)


CALLS = (
    moments, rms_norm, batch_norm, instance_norm, group_norm, local_response_norm, lp_normalize,
    nll_loss, attention, rnn, gru, lstm, quantize, dequantize, dynamic_quantize, matmul_integer,
    unpack_int4, matmul_int4,
)  # fmt: skip
