"""Kinds of stage that image programs have: borders, slices, resampling and narrow arithmetic."""

from functools import reduce

from . import values
from .indexing import Tap
from .script import tupled
from .stages import Tensor, axes_of, mapped
from .values import Value

_MODES = ("edge", "edge", "reflect", "symmetric", "wrap", "constant")


def _is_image(program, source):
    return source.shape and all(map(program.least, source.shape))


def _taps(program, tensor, axes, dtype, forms):
    script = program.script
    reads = (
        program.read(tensor, [Tap(script.pick([i, i, *forms]).format(i=i)) for i in axes], dtype)
        for _ in range(script.between(1, 3))
    )
    return reduce(lambda a, b: values.combine(script, a, b), reads)


def shapeless(program, source):
    """Stages without a shape over an extended image, read on both sides of it."""
    script, axes, dtype = program.script, axes_of(source.shape), program.dtype()
    if not _is_image(program, source):
        return mapped(program, source)
    image = source._replace(name=script.fresh("T"))
    script.run(f'{image.name} = ops.extend({source.name}, "{script.pick(_MODES)}")')
    forms = "{i} - 1", "{i} + 2", "({i} - 1) // 2", "{i} * 2 - 1"
    for _ in range(script.between(0, 2)):
        value, name = _taps(program, image, axes, dtype, forms), script.fresh("T")
        script.run(f'{name} = te.compute(None, lambda {", ".join(axes)}: {value.text}, "{name}")')
        image = Tensor(name, source.shape, dtype, value.peak)
    program.finish(axes, _taps(program, image, axes, dtype, forms))


def sliced(program, source):
    """NumPy's slices, or `resize` to the nearest element."""
    script, name = program.script, program.script.fresh("T")
    if not _is_image(program, source):
        return mapped(program, source)
    if script.chance(0.3):
        shape = (*source.shape[:-1], str(script.between(1, 12)))
        script.run(f'{name} = ops.resize({source.name}, {shape[-1]}, "nearest")')
    else:
        forms = {":": "{}", "::-1": "{}", "1:": "{} - 1", ":-1": "{} - 1", "::2": "({} + 1) // 2"}
        cuts = [script.pick(forms) for _ in source.shape]
        pairs = zip(cuts, source.shape, strict=True)
        shape = tuple(program.folded(forms[cut].format(extent)) for cut, extent in pairs)
        script.run(f"{name} = {source.name}[{', '.join(cuts)}] * 1")
    program.tensors.append(Tensor(name, shape, str(script.names[name].dtype), source.peak))


def nested(program, source):
    """Reductions inside an expression, under a condition or inside each other."""
    script, axes = program.script, axes_of(source.shape)
    dtype = program.dtype().replace("float16", "float32")
    if not axes:
        return mapped(program, source)

    def total(names, k):
        i = script.pick(axes)
        inner = names | {i: k}
        term = values.tame(program.read(source, [Tap(inner[j]) for j in axes], dtype))
        if k == "k" and script.chance(0.25):
            term = values.tame(values.combine(script, term, total(inner, "q")))
        ends = tupled(["0", script.pick([axes[i], axes[i], f"{names[i]} + 1"])])
        return Value(
            f'(lambda {k}: te.sum({term.text}, {k}))(te.reduce_axis({ends}, "{k}"))', dtype
        )

    own = program.read(source, [Tap(i) for i in axes], dtype)
    value = values.combine(script, own, total({i: i for i in axes}, "k"))
    if script.chance(0.3):
        value = values.choose(program.condition(axes), value, own)
    program.finish(axes, value)


def woven(program, source):
    """Interleaves the results of two formulas, by the parity of an index."""
    script, axes, dtype = program.script, axes_of(source.shape), program.dtype()
    if not axes:
        return mapped(program, source)
    i, times, shift = list(axes)[-1], script.pick([2, 2, 3, 4]), script.between(0, 1)
    taps = [Tap(f"({j} + {shift}) // {times}" if j == i else j) for j in axes]
    twin = script.pick(t for t in program.tensors if t.shape == source.shape)
    a, b = program.read(source, taps, dtype), values.vary(script, program.read(twin, taps, dtype))
    if program.least(axes[i]):
        axes[i] = program.folded(f"{axes[i]} * {times} - {shift}")
        program.finish(axes, values.choose(f"{i} % {times} == {script.between(0, 1)}", a, b))


_WIDE_FORMS = (
    "({a} + {b} + 1) // 2", "({a} + {b}) >> 1", "{a} * 3 + {b}", "({a} - {b}) * {k} // 8",
    "te.abs({a} - {b})", "te.clamp({a} + {b}, 0, 255)", "te.max({a}, {b} - {k})",
    "te.if_then_else({a} + {k} < {b}, {a}, -{b})", "({a} + 2 * {b} + 2) // 4", "({a} + {b}) % {k}",
    "{a} * {b} >> 8", "({a} + ({a} > {b})) // 3", "({a} << 3) ^ {b}",
)  # fmt: skip


def narrow(program, source):
    """Widens 8 and 16 bits, computes, and narrows again by wrapping or by saturating."""
    script, axes = program.script, axes_of(source.shape)
    types = ["uint8", "uint8", "int8", "int16", "uint16"]
    wide, result = script.pick(["int32", "int32", "int16", "uint16", "uint32"]), script.pick(types)

    def operand(value):  # spread over the whole range of the type
        return f'({value.text} * {script.pick([37, 101, 12345])}).astype("{script.pick(types)}")'

    own = Value(operand(program.read(source, [Tap(i) for i in axes], "int32")), "")
    other = Value(operand(program.other(axes, "int32")), "")
    inputs = []
    for each in own, other:
        name = script.fresh("T")
        function = f"lambda {', '.join(axes)}: {each.text}"
        script.run(f'{name} = te.compute({tupled(source.shape)}, {function}, "{name}")')
        inputs.append(f"{name}[{', '.join(axes) or '()'}]")
    a, b = (f'{each}.astype("{wide}")' for each in inputs)
    for _ in range(script.between(1, 2)):
        a = f"({script.pick(_WIDE_FORMS).format(a=a, b=b, k=script.between(2, 9))})"
    x, y = (f'{each}.astype("{result}")' for each in inputs)
    forms = [
        *[f'{a}.astype("{result}")'] * 4, f'te.saturating_cast({a}, "{result}")',
        f"te.saturating_add({x}, {y})", f"te.saturating_sub({x}, {y})",
        f'te.reinterpret("{result}", {a}.astype("int{result.partition("int")[2]}"))',
    ]  # fmt: skip
    program.define(axes, [Value(script.pick(forms), result)])
