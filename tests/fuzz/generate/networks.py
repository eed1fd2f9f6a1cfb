"""Short chains of layers whose weights are constants."""

from .script import listed, tupled

_CHANNELS = {4: 3, 8: 4, 5: 1, 12: 2, 16: 3, 17: 1, 3: 1}


def constant(script, shape, dtype="float32", spread=8):
    """Of whole numbers, drawn as the script runs."""
    if "default_rng" not in script.names:
        script.run("from numpy.random import default_rng")
    name, low = script.fresh("K"), 0 if dtype[0] in "ub" else -spread
    drawn = f"default_rng({script.between(0, 99)}).integers({low}, {spread + 1}, {tupled(shape)})"
    script.run(f'{name} = te.constant({drawn}, "{dtype}", name="{name}")')
    return name


def write(script, layers):
    """Returns the names of its convolutions."""
    sizes = {"n": script.between(1, 2), "h": script.between(3, 9), "w": script.between(3, 9)}
    free = [name for name in sizes if script.chance(0.12)]
    for name in free:
        script.run(f'{name} = te.var("{name}")')
    n, h, w = (name if name in free else str(size) for name, size in sizes.items())
    shape = [n, str(script.weighted(_CHANNELS)), h, w]
    script.run(f'X = te.placeholder({tupled(shape)}, name="X")')
    chain, convolutions = ["X"], []
    for layer in layers:
        name = script.fresh("T")
        script.run(f"{name} = {layer(script, chain)}")
        chain.append(name)
        convolutions += [name] * (layer is plain_window)
    script.run(f"outputs = [{chain[-1]}]")
    script.run("s = te.create_schedule([tensor.op for tensor in outputs])")
    script.run(f"args = {listed([*free, 'X', '*outputs'])}")
    script.run(f"sizes = {[{name: sizes[name] for name in free}]}")
    script.run("rtol = 2e-4")
    return convolutions


def _channels(script, name):
    return int(script.names[name].shape[1])


def _convolution(script, source, window, stride=1, groups=1, outputs=None):
    outputs = outputs or script.weighted(_CHANNELS)
    shape = outputs, _channels(script, source) // groups, window, window
    filters = constant(script, list(map(str, shape)), spread=2)
    return f"ops.conv2d({source}, {filters}, {stride}, {window // 2}, groups={groups})"


def plain_window(script, chain):
    return _convolution(script, chain[-1], 3)


def strided(script, chain):
    return _convolution(script, chain[-1], script.pick([1, 3]), script.between(1, 2))


def depthwise(script, chain):
    count = _channels(script, chain[-1])
    return _convolution(script, chain[-1], 3, script.between(1, 2), count, count)


def transposed(script, chain):
    shape = _channels(script, chain[-1]), script.weighted(_CHANNELS), *[script.between(2, 3)] * 2
    return (
        f"ops.conv_transpose2d({chain[-1]}, {constant(script, list(map(str, shape)), spread=2)}, 2)"
    )


def activated(script, chain):
    bias = constant(script, [str(_channels(script, chain[-1])), "1", "1"])
    return f"ops.relu({chain[-1]} + {bias})"


def joined(script, chain):
    last = script.names[chain[-1]].shape
    alike = [name for name in chain if str(script.names[name].shape[2:]) == str(last[2:])]
    other = script.pick(alike)
    if _channels(script, other) == _channels(script, chain[-1]) and script.chance(0.7):
        return f"{chain[-1]} + {other}"
    return f"ops.concatenate([{chain[-1]}, {other}], 1)"


def pooled(script, chain):
    return f"ops.max_pool2d({chain[-1]}, 3, 2, 1)"


LAYERS = {
    plain_window: 5,
    strided: 3,
    depthwise: 2,
    transposed: 1,
    activated: 5,
    joined: 2,
    pooled: 1,
}
