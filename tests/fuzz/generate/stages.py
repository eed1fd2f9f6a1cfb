"""Kinds of stage. Each reads `source`, and adds to the program unless it would be too large."""

import math
from functools import reduce
from typing import NamedTuple

from . import values
from .indexing import Tap, any_pattern, fitted
from .script import listed, tupled
from .values import Value

_ARGMAX = (
    "te.comm_reducer(lambda a, b: (te.if_then_else(te.any(a[1] > b[1], te.all(a[1] == b[1], "
    "a[0] < b[0])), a[0], b[0]), te.max(a[1], b[1])), "
    "lambda p, q: (te.max_value(p), te.min_value(q)))"
)
_COUNT_AND_SUM = (
    "te.comm_reducer(lambda a, b: (a[0] + b[0], a[1] + b[1]), "
    "lambda p, q: (te.const(0, p), te.const(0, q)))"
)


class Tensor(NamedTuple):
    name: str
    shape: tuple[str, ...]
    dtype: str
    peak: float


def axes_of(shape):
    return {f"i{at}": extent for at, extent in enumerate(shape)}


def mapped(program, source):
    """A pattern such as a stencil in each dimension, and perhaps a transpose or a broadcast."""
    script, dtype = program.script, program.dtype()
    axes, choices = {}, []
    for i, extent in axes_of(source.shape).items():
        if script.chance(0.06) and (tap := fitted(program, extent, axes)):  # a slice or a diagonal
            choices.append([tap])
        else:
            axes[i], taps = any_pattern(program, extent, i)
            choices.append(taps)
    if len(axes) < 3 and script.chance(0.1 if axes else 0.7):
        axes["j"] = program.extent()
    if script.chance(0.25):
        axes = dict(script.shuffled(axes.items()))
    shifts = [script.pick([0, 0, 1]) for _ in choices]
    reads = [
        [taps[(count + shift) % len(taps)] for taps, shift in zip(choices, shifts, strict=True)]
        for count in range(max(map(len, choices), default=1))
    ]
    if len(reads) > 1 and script.chance(0.3):
        reads.append([script.pick(taps) for taps in choices])
    terms = [program.read(source, taps, dtype) for taps in dict.fromkeys(map(tuple, reads))]
    program.finish(axes, reduce(lambda a, b: values.combine(script, a, b), terms))


def reshaped(program, source):
    """Merges two dimensions, cuts one in two, or skews one by a new axis."""
    script, axes = program.script, axes_of(source.shape)
    if not axes:
        return mapped(program, source)
    taps, at = [Tap(i) for i in axes], script.between(0, len(axes) - 1)
    i, extent, width = f"i{at}", source.shape[at], script.between(2, 5)
    if at and script.chance(0.6):
        outer = axes.pop(f"i{at - 1}")
        axes[i] = program.folded(f"{outer} * {extent}")
        taps[at - 1 : at + 1] = Tap(f"{i} // {extent}"), Tap(f"{i} % {extent}")
    elif program.least(extent) >= width and script.chance(0.3):
        axes |= {i: program.folded(f"{extent} - {width - 1}"), "j": str(width)}
        taps[at] = Tap(f"{i} + j")
    else:
        axes |= {i: program.folded(f"({extent} + {width - 1}) // {width}"), "j": str(width)}
        taps[at] = Tap(f"{i} * {width} + j", f"{i} * {width} + j < {extent}")
    program.finish(axes, program.read(source, taps, program.dtype()))


def concatenated(program, source):
    axes, dtype = axes_of(source.shape), program.dtype()
    if not axes:
        return mapped(program, source)
    i = program.script.pick(axes)
    extent = axes[i]
    twin = program.script.pick(t for t in program.tensors if t.shape == source.shape)
    first = program.read(source, [Tap(j) for j in axes], dtype)
    second = program.read(twin, [Tap(f"{j} - {extent}" if j == i else j) for j in axes], dtype)
    axes[i] = program.folded(f"{extent} * 2")
    program.finish(axes, values.choose(f"{i} < {extent}", first, second))


def _reduced_dimension(program, extent, i, k):
    """The extent of the output axis that remains, if one does; the range of `k`; and the tap."""
    script = program.script
    width, step = script.between(1, 4), script.pick([1, 1, 2, 3])
    match script.weighted({"all": 8, "window": 5, "padded": 2, "part": 1, "prefix": 3, "data": 2}):
        case "window" if program.least(extent) >= width:
            return (
                f"({extent} - {width}) // {step} + 1",
                ("0", str(width)),
                Tap(f"{i} * {step} + {k}"),
            )
        case "padded":
            return (
                extent,
                ("-1", "2"),
                Tap(f"{i} + {k}", f"te.all({i} + {k} >= 0, {i} + {k} < {extent})"),
            )
        case "part":
            return None, (str(width), extent), Tap(k)
        case "prefix":
            band = f"te.max({i} - {width}, 0)", f"{i} + 1"
            return extent, script.pick([("0", f"{i} + 1"), ("0", i), (i, extent), band]), Tap(k)
        case "data" if program.least(extent) >= 1:
            rows = program.extent()
            ends = program.index_input(f"{rows} + 1")
            return rows, (script.pick([f"{ends}[{i}]", "0"]), f"{ends}[{i} + 1]"), Tap(k)
    return None, ("0", extent), Tap(k)


def reduced(program, source):
    """Sums, extrema and tuples over whole dimensions, windows, and ranges that vary."""
    script, dtype = program.script, program.dtype().replace("float16", "float32")
    axes, taps, ranges, plain = axes_of(source.shape), {}, [], {}
    if not axes:
        return mapped(program, source)
    for i in script.shuffled(axes)[: script.pick([1, 1, 2])]:
        k = i.replace("i", "k")
        kept, ends, taps[i] = _reduced_dimension(program, axes[i], i, k)
        ranges.append((k, ends))
        if ends[0] == "0" and "i" not in ends[1]:
            plain[k] = ends[1]
        axes[i] = kept and program.folded(kept)
    term = program.read(source, [taps.get(i, Tap(i)) for i in axes], dtype)
    axes = {i: extent for i, extent in axes.items() if extent}
    if len(axes) < 3 and script.chance(0.3):
        axes["j"] = program.extent()
    if script.chance(0.5):
        term = values.product(values.tame(term), program.other(axes | plain, dtype))
    else:
        term = values.tame(term)
    names = [k for k, _ in ranges]
    keywords = f"axis={listed(names)}"
    if script.chance(0.2):
        keywords += f", where={program.condition(dict.fromkeys(names, '4') | axes)}"
    total = Value("", dtype)
    reducer = script.weighted(
        {"te.sum": 12, "te.max": 2, "te.min": 1, _ARGMAX: 2, _COUNT_AND_SUM: 1}
    )
    if reducer in (_ARGMAX, _COUNT_AND_SUM):
        body = f"{reducer}(({names[0]}.var, {term.text}), {keywords})"
        return program.define(axes, [Value("", "int32"), total], body, ranges)
    if script.chance(0.05):
        keywords += f", init={values.constant(3, dtype).text}"
    elif script.chance(0.12):
        start = program.define(axes, [values.tame(program.other(axes, dtype))], keep=False)
        keywords += f", init={program.read(start, [Tap(i) for i in axes], dtype).text}"
    program.define(axes, [total], f"{reducer}({term.text}, {keywords})", ranges)


def scanned(program, source):
    """A recurrence along the first dimension, perhaps through a stage of its own."""
    script, dtype, axes = program.script, program.dtype(), axes_of(source.shape)
    depth = script.pick([1, 1, 2])
    if not axes:
        return mapped(program, source)
    here = [Tap(i) for i in axes]
    first = [Tap("i0", f"i0 < {axes['i0']}"), *here[1:]]  # the scan may be shorter than its init
    first = here if program.least(source.shape[0]) >= depth else first
    init = program.define(
        axes | {"i0": str(depth)}, [program.read(source, first, dtype)], keep=False
    )
    _scan_from(program, init, source)
    if script.chance(0.15):
        _scan_from(program, init, program.tensors[-1])


def _scan_from(program, init, source):
    script, dtype, axes = program.script, init.dtype, axes_of(source.shape)
    here, depth = [Tap(i) for i in axes], int(init.shape[0])
    state = program.placeholder(source.shape, dtype, "state")._replace(peak=math.inf)

    def across():
        forms = ("{i}", "{i}", "{extent} - 1 - {i}", "te.max({i} - 1, 0)")
        return [Tap(script.pick(forms).format(i=i, extent=axes[i])) for i in list(axes)[1:]]

    earlier = program.read(state, [Tap(f"i0 - {script.between(1, depth)}"), *across()], dtype)
    for _ in range(script.weighted({0: 4, 1: 3, 2: 3})):
        cell = program.define(axes, [values.vary(script, earlier)], keep=False)
        earlier = program.read(cell, [Tap("i0"), *across()], dtype)
    step = values.combine(script, earlier, program.read(source, here, dtype))
    update = program.define(axes, [step], keep=False)
    name = script.fresh("T")
    script.run(f'{name} = te.scan({init.name}, {update.name}, {state.name}, name="{name}")')
    program.tensors.append(Tensor(name, source.shape, dtype, math.inf))


def guarded_gather(program, source):
    """A gather through bad indices, in elements that a later stage skips by a condition on data."""
    script, dtype, axes = program.script, program.dtype(), axes_of(source.shape)
    if not axes or program.least(extent := axes[(i := script.pick(axes))]) == 0:
        return mapped(program, source)
    axes[i] = program.extent()
    shift = script.pick([" * 2 - 2", " - 1", " * 1000 - 2000"])
    position = f"{program.index_input(axes[i])}[{i}]{shift}"
    value = program.read(source, [Tap(position if j == i else j) for j in axes], dtype)
    for _ in range(script.pick([1, 1, 2])):
        hidden = program.define(axes, [values.vary(script, value)], keep=False)
        value = program.read(hidden, [Tap(j) for j in axes], dtype)
    script.run("has_bad_indices = True")
    is_good = f"te.all({position} >= 0, {position} < {extent})"
    program.finish(axes, values.choose(is_good, value, values.constant(2, dtype)))


_EXTERN = """def {name}_body(ins, outs):
    ib = te.ir_builder.create()
    x, y = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
    with ib.for_range(0, {count}, kind="{kind}") as i:
        y[i] = {value}
    return ib.get()
{name} = te.extern([{shape}], [{source}], {name}_body, name="{name}", dtype="{dtype}")"""


def external(program, source):
    """A te.extern, which reads all of `source` as one flat array, forward or backward."""
    script, dtype, name = program.script, program.dtype(), program.script.fresh("T")
    count = program.folded(" * ".join(["1", *source.shape]))
    first, second = (
        values.cast(Value(f"x[{position}]", source.dtype, source.peak), dtype)
        for position in script.shuffled(["i", f"{count} - 1 - i"])
    )
    value = values.combine(script, first, second) if script.chance(0.5) else first
    kinds = ["serial", "serial", "parallel", *["vectorize"] * (count.isdigit() and int(count) < 40)]
    fields = {"count": count, "kind": script.pick(kinds), "shape": tupled(source.shape)}
    script.run(
        _EXTERN.format(name=name, value=value.text, source=source.name, dtype=dtype, **fields)
    )
    program.tensors.append(Tensor(name, source.shape, dtype, value.peak))
