"""Random programs with real numerics, which `model` judges."""

from .formulas import FLOATS, INTEGERS, Formulas, cast
from .indexing import any_pattern, clamped, padded, reversal, same, stencil, strided
from .programs import Program
from .script import listed
from .stages import Tensor, axes_of
from .values import Value

_FLOAT_DATA = {
    "fractions": 8, "positive": 2, "large": 2, "tiny": 1, "any_magnitude": 2, "special": 3,
    "masked": 2, "borders": 1,
}  # fmt: skip
_INTEGER_DATA = {"extremes": 3, "any_bits": 2, "small": 1}
_PATTERNS = {same: 24, stencil: 2, strided: 1, reversal: 1, clamped: 1, padded: 1}
_LONG = (4097, 5000, 12_288, 40_000, 65_536, 100_003, 150_000, 262_144)


class NumericProgram(Program):
    most_elements = 2_000_000

    def __init__(self, script, variables=None):
        super().__init__(script, variables)
        script.run("import numpy as np")
        self._data, self._float = {}, script.weighted(FLOATS)

    def write(self):
        self.script.weighted(PROGRAMS)(self)

    def conclude(self):
        self._conclude([tensor for tensor in self.tensors[:-1] if tensor.name not in self._data])
        self.script.run(f"data = {self._data}")

    def input(self, shape, dtype=None, data=None):
        script = self.script
        dtype = dtype or (script.weighted(FLOATS) if script.chance(0.2) else self._float)
        tensor = self.placeholder(shape, dtype)
        kinds = data or (_FLOAT_DATA if dtype in FLOATS else _INTEGER_DATA)
        self._data[tensor.name] = script.weighted(kinds)
        self.tensors.append(tensor)
        return tensor

    def rows(self):
        """A shape whose rows often fill a vector, and leave a tail."""
        shape = self._shape()[:3]
        if self.script.chance(0.5):
            shape[-1] = self.script.pick(["8", "16", "19", "32", "37", "64"])
        return shape

    def element(self, tensor, indices):
        return Value(f"{tensor.name}[{', '.join(indices) or '()'}]", tensor.dtype)

    def formulas(self, source, dtypes=(None,)):
        """The axes of a stage, and a writer of formulas that read `source` and its like."""
        script, axes, choices = self.script, {}, []
        for i, extent in axes_of(source.shape).items():
            axes[i], taps = any_pattern(self, extent, i, _PATTERNS)
            choices.append(taps)

        def read():
            tensor, taps = source, [script.pick(each) for each in choices]
            if script.chance(0.25):
                tensor = script.pick(t for t in self.tensors if t.shape == source.shape)
            elif len(self.inputs) < 3 and script.chance(0.3):
                tensor = self.input(source.shape, script.pick(dtypes))
            value = self.element(tensor, [tap.index for tap in taps])
            if guards := ", ".join(tap.guard for tap in taps if tap.guard):
                zero = f'te.const(0, "{tensor.dtype}")'
                return Value(
                    f"te.if_then_else(te.all({guards}), {value.text}, {zero})", value.dtype
                )
            return value

        return axes, Formulas(script, read, [*axes, *self.variables])

    def call(self, text, shape, dtype):
        """A stage, or several, that `text` makes of whole tensors."""
        self.script.run(f"{(name := self.script.fresh('T'))} = {text}")
        self.tensors.append(Tensor(name, tuple(shape), dtype, 0))
        return self.tensors[-1]


# Stages


def _real(program, source):
    axes, formulas = program.formulas(source)
    return program.define(axes, [formulas.real(program.script.weighted({1: 3, 2: 3, 3: 1}))])


def _integer(program, source):
    axes, formulas = program.formulas(source, INTEGERS)
    return program.define(axes, [formulas.integer(program.script.weighted({1: 3, 2: 3, 3: 1}))])


def _converted(program, source):
    """Between floats and integers, or a comparison. Some of the floats are known when it builds."""
    script, (axes, formulas) = program.script, program.formulas(source, [None, *INTEGERS])
    if script.chance(0.25):
        value = formulas.real(0) if source.dtype in FLOATS else formulas.integer(0)
        return program.define(axes, [Value(formulas.condition(value), "bool")])
    if source.dtype not in FLOATS:
        value = formulas.integer(0)
        scaled = Value(f"{value.text} {script.pick('*+/')} 0.3", "float32")
        return program.define(axes, [script.pick([scaled, cast(value, script.weighted(FLOATS))])])
    value = formulas.real(script.between(0, 1))
    if axes and script.chance(0.4):
        i, literal = script.pick(axes), script.pick(["3e9", "-1e9", "1e19", "-3e18", "40.5"])
        forms = [f"te.if_then_else({i} < 3, {value.text}, {literal})"]
        forms += [f'({i}.astype("{value.dtype}") * {literal})']
        value = Value(script.pick(forms), value.dtype)
    return program.define(axes, [cast(value, script.pick(INTEGERS))])


def _reduce(program, reducer, source, over, term=None, keywords=""):
    """Reduces `source` along the axes `over`. `term` makes a term of the indices."""
    axes = axes_of(source.shape)
    indices = [i.replace("i", "k") if i in over else i for i in axes]
    value = term(indices) if term else program.element(source, indices)
    ranges = [(i.replace("i", "k"), ("0", axes.pop(i))) for i in over]
    body = f"te.{reducer}({value.text}, axis={listed(k for k, _ in ranges)}{keywords})"
    return program.define(axes, [value], body, ranges)


def _where(program, shape, over):
    names = [i.replace("i", "k") if i in over else i for i in axes_of(shape)]
    return f", where={program.condition(dict(zip(names, shape, strict=True)))}"


def _reduced(program, source):
    script = program.script
    if not source.shape or source.dtype == "bool":
        return _real(program, source)
    over = script.shuffled(axes_of(source.shape))[: script.pick([1, 1, 2])]

    def term(indices):
        formulas = Formulas(script, lambda: program.element(source, indices), indices)
        write = formulas.real if source.dtype in FLOATS else formulas.integer
        return write(script.between(0, 1))

    keywords = _where(program, source.shape, over) if script.chance(0.25) else ""
    return _reduce(program, script.pick(["sum", "max", "min"]), source, over, term, keywords)


def _operator(program, source):
    script = program.script
    if source.dtype not in FLOATS or not source.shape or 0 in map(program.least, source.shape):
        return _real(program, source)
    axis, shape = script.between(0, len(source.shape) - 1), list(source.shape)
    name = script.pick(["softmax", "log_softmax", "layer_norm", "layer_norm", "mean", "sum"])
    if name in ("mean", "sum"):
        del shape[axis]
    text = f"ops.{name}({source.name}, axis={axis})"
    if shape and script.chance(0.2):
        text = script.pick(["abs({})", "{} ** 2", "{} * 0.1"]).format(text)
    return program.call(text, shape, source.dtype)


# Programs


def _chain(program, dtype, kinds):
    script = program.script
    source = program.input(program.rows(), dtype)
    for _ in range(script.weighted({1: 3, 2: 4, 3: 2})):
        source = script.weighted(kinds)(program, source)
    program.conclude()


def reals(program):
    _chain(program, None, {_real: 8, _reduced: 4, _converted: 2, _operator: 2})


def integers(program):
    _chain(program, program.script.pick(INTEGERS), {_integer: 8, _reduced: 1, _converted: 2})


def conversions(program):
    _converted(
        program, program.input(program.rows(), data={"borders": 2, "special": 1, "large": 1})
    )
    program.conclude()


def peaks(program):
    """Elements beside their own maximum. Both readers must see the same bits, inlined or not."""
    script, shape = program.script, program.rows()
    shape = [extent if program.least(extent) else "5" for extent in shape]
    x = program.input(shape, data={"fractions": 1, "large": 2, "masked": 2})
    axes, scale = axes_of(shape), script.pick(["80**-0.5", "0.3", "-0.7"])
    if script.chance(0.6):
        scores = program.call(f"{x.name} * {scale}", shape, x.dtype)
    elif script.chance(0.5):
        a, b = (program.element(t, axes).text for t in (x, program.input(shape, x.dtype)))
        forms = [
            f"{a} * {b}",
            f"{a} * {scale} + {b}",
            f"{a} * {b} - {a} * {scale}",
            f"te.tanh({b})",
        ]
        scores = program.define(axes, [Value(script.pick(forms), x.dtype)])
    else:
        scores = _real(program, x)
    axes = axes_of(scores.shape)
    at = len(axes) - 1 if script.chance(0.8) else script.between(0, len(axes) - 1)
    if script.chance(0.5) and program.least(scores.shape[at]):
        name = script.pick(["softmax", "softmax", "log_softmax"])
        program.call(f"ops.{name}({scores.name}, axis={at})", scores.shape, scores.dtype)
    else:
        peak = _reduce(program, script.pick(["max", "max", "min"]), scores, [f"i{at}"])
        p = program.element(scores, axes).text
        m = program.element(peak, [i for i in axes if i != f"i{at}"]).text
        forms = [f"{p} - {m}", f"{m} - {p}", f"te.exp({p} - {m})"]
        results = [*(Value(form, scores.dtype) for form in forms), Value(f"{p} == {m}", "bool")]
        program.define(axes, [script.pick(results)])
    program.conclude()


def long_sums(program):
    """Long enough, and of such terms, that adding them up one by one would break the bound."""
    script, count = program.script, program.script.pick(_LONG)
    lengths = [str(count)]
    if script.chance(0.35):
        inner = script.pick([3, 16, 100, 333, 4096])
        lengths = script.shuffled([str(count // inner + 1), str(inner)])
    if program.variables and script.chance(0.8):  # only the first sizes are long
        program.sizes[0]["n"], lengths[0] = int(lengths[0]), "n"
    width = script.pick([[], ["1"], ["2"], ["3"], ["4" if count > 50_000 else "17"]])
    is_across = script.chance(0.3)
    shape = [*lengths, *width] if is_across else [*width, *lengths]
    over = script.shuffled(list(axes_of(shape))[0 if is_across else len(width) :][: len(lengths)])
    x = program.input(shape, data={"spiked": 5, "flat": 3, "positive": 1, "fractions": 1})
    if script.chance(0.2):
        x = program.call(f"{x.name} * 0.7", shape, x.dtype)
    if len(over) == 1 and script.chance(0.25):
        name = script.pick(["sum", "mean"])
        program.call(f"ops.{name}({x.name}, axis={over[0][1:]})", width, x.dtype)
        return program.conclude()

    def term(indices):
        value = program.element(x, indices)
        if script.chance(0.3):
            weights = program.input(lengths, x.dtype, {"flat": 2, "positive": 1})
            weight = program.element(weights, [k for k in indices if k[0] == "k"])
            return Value(f"{value.text} * {weight.text}", x.dtype)
        return cast(value, script.weighted(FLOATS)) if script.chance(0.1) else value

    k = over[0].replace("i", "k")
    wheres = [f", where={each}" for each in (f"{k} % 3 != 1", f"{k} // 5 % 7 < 6", f"{k} != 1")]
    keywords = script.pick([*[""] * 7, *wheres, ", init=0.25"])
    total = _reduce(program, "sum", x, over, term, keywords)
    if width and script.chance(0.3):
        program.call(f"{total.name} * 0.1", total.shape, total.dtype)
    program.conclude()


PROGRAMS = {reals: 8, integers: 4, conversions: 1, peaks: 3, long_sums: 4}
