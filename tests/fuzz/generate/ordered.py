"""Kinds of stage whose loops have an order to keep: recurrences and scatters."""

import math
from functools import reduce

from . import values
from .indexing import Tap
from .script import tupled
from .stages import Tensor, axes_of, mapped
from .values import Value


def _add(program, names, shape, dtypes):
    made = [Tensor(n, shape, dtype, math.inf) for n, dtype in zip(names, dtypes, strict=True)]
    program.tensors += program.script.shuffled(made)


def _earlier(script, axes, signs):
    """The taps of an element that comes earlier, if each axis runs as its sign says."""
    first, taps = script.between(0, len(axes) - 1), []
    for at, ((i, extent), sign) in enumerate(zip(axes.items(), signs, strict=True)):
        back = 0 if at < first else script.pick([1, 1, 2] if at == first else [0, 0, 1, -1])
        index = f"{i} - {back * sign}" if back else i
        guard = f"{index} >= 0" if back * sign > 0 else f"{index} < {extent}"
        taps.append(Tap(index, guard if back else ""))
        if at > first and script.chance(0.08):
            taps[-1] = Tap(script.pick(["0", f"{extent} - 1 - {i}", f"te.max({i} - 1, 0)"]))
    return taps


def recurrent(program, source):
    """One or two tensors that read their own elements, in any direction, and perhaps in a sum."""
    script, axes = program.script, axes_of(source.shape)
    if not axes:
        return mapped(program, source)
    dtype, name = program.dtype().replace("float16", "float32"), script.fresh("T")
    count, signs = script.pick([1, 1, 1, 2]), [script.pick([1, 1, -1]) for _ in axes]
    own = [Tensor(f"R[{at}]" if count > 1 else "R", source.shape, dtype, math.inf) for at in (0, 1)]
    here, bodies = [Tap(i) for i in axes], []
    for at in range(count):
        terms = [program.read(source, here, dtype)]
        for _ in range(script.between(1, 3)):
            taps = _earlier(script, axes, signs)
            terms.append(program.read(script.pick(own[:count]), taps, dtype))
        if at and script.chance(0.6):  # it takes its turn after the first
            terms.append(program.read(own[0], here, dtype))
        if script.chance(0.2):
            i, sign = script.pick(zip(axes, signs, strict=True))
            ends = tupled(["0", i] if sign > 0 else [f"{i} + 1", axes[i]])
            term = program.read(own[0], [Tap("k" if j == i else j) for j in axes], dtype)
            total = f"{script.pick(['te.sum', 'te.sum', 'te.max'])}({values.tame(term).text}, k)"
            terms.append(Value(f'(lambda k: {total})(te.reduce_axis({ends}, "k"))', dtype))
        bodies.append(reduce(lambda a, b: values.combine(script, a, b), terms).text)
    names = [name] if count == 1 else [f"{name}_0", f"{name}_1"]
    body, dtypes = (bodies[0], repr(dtype)) if count == 1 else (tupled(bodies), [dtype] * 2)
    function = f"lambda R, {', '.join(axes)}: {body}"
    call = f'te.recurrence({tupled(source.shape)}, {function}, {dtypes}, "{name}")'
    script.run(f"{', '.join(names)} = {call}")
    _add(program, names, source.shape, [dtype] * count)
    if script.chance(0.4):  # the last step alone, so that the buffer folds
        i, sign = next(iter(axes)), signs[0]
        if program.least(axes[i]) >= 1:
            last = Tap(f"{axes.pop(i)} - 1" if sign > 0 else axes.pop(i) and "0")
            taps = [last, *here[1:]]
            program.define(axes, [program.read(program.tensors[-1], taps, dtype)])


def _target(program, extent, domain):
    script, i = program.script, program.script.pick(domain)
    if script.chance(0.35):
        position = f"{program.index_input(domain[i])}[{i}]"
        return script.pick([position, f"({position} * 7 + {i}) % {extent}"])
    forms = [i, f"{extent} - 1 - {i}", f"{i} // 2"]
    if domain[i] == extent and script.chance(0.7):
        return script.pick(forms)
    return script.pick([f"{i} % {extent}", f"te.min({i} * 2, {extent} - 1)", f"{extent} // 2"])


def scattered(program, source):
    """Sends values into `source`, to distinct or clashing indices, by a reducer or without."""
    script, dtype = program.script, source.dtype
    if (
        not source.shape
        or dtype in ("bool", "float16")
        or not all(map(program.least, source.shape))
    ):
        return mapped(program, source)
    extents = (script.pick([*source.shape, program.extent()]) for _ in range(script.between(1, 2)))
    domain = {f"d{at}": extent for at, extent in enumerate(extents)}
    targets = tupled(_target(program, extent, domain) for extent in source.shape)
    value, name = values.tame(program.other(domain, dtype)), script.fresh("T")
    if script.chance(0.4):
        value = values.combine(script, value, values.cast(Value("d0", "int32"), dtype))
    reducer = script.pick(["te.sum", "te.sum", "te.max", "None"])
    function = f"lambda {', '.join(domain)}: ({targets}, {value.text})"
    call = f'te.scatter({source.name}, {tupled(domain.values())}, {function}, {reducer}, "{name}")'
    script.run(f"{name} = {call}")
    _add(program, [name], source.shape, [dtype])


def accumulated(program, source):
    """`cumsum`, `bincount` and `scatter_add`."""
    script, axes = program.script, axes_of(source.shape)
    if not axes or source.dtype in ("bool", "float16"):
        return mapped(program, source)
    value = values.tame(program.read(source, [Tap(i) for i in axes], source.dtype))
    if not (small := program.define(axes, [value], keep=False)):
        return None
    name, axis, shape = script.fresh("T"), script.between(0, len(axes) - 1), source.shape
    match script.pick(["cumsum", "cumsum", "bincount", "scatter_add"]):
        case "bincount":
            shape = (str(script.between(1, 9)),)
            call = f'bincount(ops.floor_mod({small.name}.astype("int32"), {shape[0]}), {shape[0]})'
        case "scatter_add" if program.least(shape[axis]):
            indices = program.index_input(shape[axis])
            call = f"scatter_add({small.name}, {indices}, {small.name}, {axis})"
        case _:
            call = f"cumsum({small.name}, {axis}, exclusive={script.chance(0.3)})"
    script.run(f"{name} = ops.{call}")
    _add(program, [name], shape, [str(script.names[name].dtype)])
