"""Random programs, small enough to enumerate, in which every read is in range."""

import random
from functools import reduce

from . import images, networks, operators, ordered, stages, values
from .conditions import CONDITIONS, band, strided_band
from .indexing import Tap, fitted
from .script import Script, listed, tupled
from .stages import Tensor, axes_of, external
from .values import DTYPES, Value

_EXTENTS = {
    4: 4, 1: 3, 2: 3, 3: 4, 5: 5, 6: 4, 7: 5, 8: 5, 9: 2, 11: 3, 12: 2, 13: 2, 16: 4, 17: 2, 23: 1,
    32: 1, 37: 1, 0: 1,
}  # fmt: skip
KINDS = {
    stages.mapped: 22, stages.reduced: 14, stages.reshaped: 4, stages.concatenated: 2,
    stages.scanned: 3, stages.external: 2, stages.guarded_gather: 2, ordered.recurrent: 5,
    ordered.scattered: 4, ordered.accumulated: 2, images.shapeless: 4, images.sliced: 2,
    images.nested: 2, images.woven: 2, images.narrow: 3, operators.applied: 6,
}  # fmt: skip
_MAX_ELEMENTS = 600
INDEX_INPUT = "I"
"""How the names of inputs that hold indices or range ends begin."""
_PRODUCT_DTYPES = (
    ("float32", "float32"), ("float64", "float64"), ("float16", "float32"), ("int8", "int32"),
    ("uint8", "int32"), ("int16", "int32"),
)  # fmt: skip


def random_program(seed):
    """A script whose `names` has the default schedule `s`, `outputs`, `args` and a list `sizes`."""
    script = Script(random.Random(seed))
    Program(script).write()
    return script


class Program:
    most_elements = _MAX_ELEMENTS

    def __init__(self, script, variables=None, dtype=None):
        self.script, self.tensors, self.inputs = script, [], []
        self.variables = variables or ["n", "m"][: script.weighted({0: 15, 1: 4, 2: 1})]
        self.sizes = [
            {name: min(script.weighted(_EXTENTS), 17) for name in self.variables}
            for _ in range(2 if self.variables else 1)
        ]
        self._dtype = dtype or script.weighted(DTYPES)
        for name in self.variables:
            script.run(f'{name} = te.{script.pick(["size_var", "var"])}("{name}")')

    def write(self):
        script = self.script
        self.tensors.append(self.placeholder(self._shape()))
        if script.chance(0.75):  # so that what comes next reads a stage, not an input
            self._copy(self.tensors[0])
        for _ in range(script.weighted({1: 10, 2: 6, 3: 2, 4: 1})):
            source = self.tensors[-1] if script.chance(0.9) else script.pick(self.tensors)
            script.weighted(KINDS)(self, source)
        if len(self.tensors) == 1:
            self._copy(self.tensors[0])
        self._conclude(self.tensors[1:-1])

    def write_gradients(self):
        """The gradients of a program take the place of its outputs."""
        self.write()
        script, names = self.script, self.script.names
        floats = [name for name in self.inputs if values.is_float(names[name].dtype)]
        if not (floats and values.is_float((output := self.tensors[-1]).dtype)):
            return
        head, wanted = self.placeholder(output.shape, output.dtype), script.shuffled(floats)[:2]
        grads = [script.fresh("T") for _ in wanted]
        script.run(f"{listed(grads)} = te.gradient({output.name}, {listed(wanted)}, {head.name})")
        self.tensors = [Tensor(grads[0], (), "", 0)]
        self._conclude([], grads[1:])
        script.run(f"rtol = {1e-2 if 'float16' in str(script) else 1e-4}")

    def write_one(self, kind, shape=None):
        """One stage of a kind, perhaps between two plain ones."""
        self.tensors.append(self.placeholder(shape or self._shape()))
        if self.script.chance(0.4):
            self._copy(self.tensors[0])
        kind(self, self.tensors[-1])
        if len(self.tensors) == 1 or self.script.chance(0.3):
            self._copy(self.tensors[-1])
        self._conclude([])

    def write_contraction(self):
        """A matrix product, perhaps batched, transposed, widening or with an epilogue."""
        script = self.script
        axes = {i: self.extent() for i in script.pick(["ij", "ij", "ij", "i", "bij", "aij", "icj"])}
        while self.count(axes.values()) > _MAX_ELEMENTS:
            axes[script.pick(axes)] = "3"
        summed = {"k": self.extent()} | ({"d": script.pick("123")} if script.chance(0.25) else {})
        extents = axes | summed
        narrow, wide = script.pick(_PRODUCT_DTYPES)
        factors = []
        for absent in "jc", "ia":
            indices = script.shuffled(i for i in extents if i not in absent)
            operand = self.placeholder([extents[i] for i in indices], narrow)
            factors.append(self.read(operand, [Tap(i) for i in indices], wide))
        body = f"te.sum({values.product(*factors).text}, axis={listed(summed)})"
        ranges = [(k, ("0", extent)) for k, extent in summed.items()]
        product = self.define(axes, [Value("", wide)], body, ranges)
        if script.chance(0.4):
            self._copy(product)
        self._conclude([])

    def write_dots(self):
        """Sums of products of adjacent narrow integers, which CPUs make in one instruction."""
        script = self.script
        axes = {"i": str(script.between(1, 3)), "j": script.pick(["8", "16", "19", self.extent()])}
        extents = axes | {"k": self.extent(), "d": script.pick(["4", "4", "2", "3"])}
        factors = []
        for indices in (script.pick(["ikd", "ikd", "kjd"]), "kjd"):
            narrow = script.pick(["int8", "int8", "uint8", "uint8", "int16"])
            operand = self.placeholder([extents[i] for i in indices], narrow)
            factors.append(self.read(operand, [Tap(i) for i in indices], "int32"))
        body = f"te.sum({values.product(*factors).text}, axis=[k, d])"
        self.define(axes, [Value("", "int32")], body, [(k, ("0", extents[k])) for k in "kd"])
        self._conclude([])

    def write_rows(self):
        """A stencil along rows that hold several vectors, even of the widest target."""
        script = self.script
        dtype = self._dtype = script.pick(["float32", "float32", "float64", "int32", self._dtype])
        width = script.pick([32, 48, 64, 37, 70])
        width = self.folded(f"n + {width - 16}") if self.variables else str(width)
        offsets = script.pick([(0, 1, 2), (0, 1, 2), (0, 1, 2, 3, 4), (0, 3, 16), (1, 2, 4)])
        rows = str(script.between(1, 3))
        shape = rows, self.folded(f"{width} + {offsets[-1]}")
        self.tensors.append(self.placeholder(shape, dtype))
        self._copy(self.tensors[0])
        taps = [self.read(self.tensors[1], [Tap("i0"), Tap(f"i1 + {at}")], dtype) for at in offsets]
        value = reduce(lambda a, b: values.combine(script, a, b), taps)
        if values.is_float(dtype) and script.chance(0.7):
            value = values.curved(script, value)
        self.define({"i0": rows, "i1": width}, [value])
        self._conclude([])

    def write_bands(self):
        """A stage that is read or summed only in a band, so that divisions bound the loops."""
        script = self.script
        shape = [str(script.between(9, 13)), str(script.between(9, 13)), script.pick("3332")]
        dtype, axes = self._dtype.replace("float16", "float32"), axes_of(shape)
        self.tensors.append(self.placeholder(shape))
        self._copy(self.tensors[0])
        outside, inside = (self.read(t, [Tap(i) for i in axes], dtype) for t in self.tensors)
        condition = script.pick([strided_band] * 3 + [band])(self, axes)
        if script.chance(0.65):
            body = f"te.sum({values.tame(inside).text}, axis=i2, where={condition})"
            self.define(axes_of(shape[:2]), [Value("", dtype)], body, [("i2", ("0", shape[2]))])
        else:
            self.define(axes, [values.choose(condition, inside, outside)])
        self._conclude([])

    def write_chain(self):
        """Stages of a symbolic size, which lie on the heap and take turns in its memory."""
        script = self.script
        self.tensors.append(self.placeholder(["n"]))
        for _ in range(script.between(4, 6)):
            if script.chance(0.1):
                external(self, self.tensors[-1])
                continue
            dtype, tap = self.dtype(), Tap(script.pick(["i0", "n - 1 - i0"]))
            value = self.read(self.tensors[-1], [tap], dtype)
            if script.chance(0.3):
                earlier = self.read(script.pick(self.tensors), [Tap("i0")], dtype)
                value = values.combine(script, value, earlier)
            self.define({"i0": "n"}, [values.vary(script, value)])
        self._conclude([])

    def _conclude(self, others, more=()):
        script = self.script
        outputs = [
            self.tensors[-1],
            *([script.pick(others)] if others and script.chance(0.1) else []),
        ]
        script.run(f"outputs = {listed([*(tensor.name for tensor in outputs), *more])}")
        script.run("s = te.create_schedule([tensor.op for tensor in outputs])")
        used = [t.name for t in others if script.names[t.name] in script.names["s"]]
        used = [name for name in used if name not in (tensor.name for tensor in outputs)]
        shown = [script.pick(used)] if used and script.chance(0.05) else []
        script.run(f"args = {listed([*self.variables, *self.inputs, *shown, '*outputs'])}")
        script.run(f"sizes = {self.sizes}")

    # Sizes

    def extent(self):
        if self.variables and self.script.chance(0.6):
            return self.script.pick(self.variables)
        return str(self.script.weighted(_EXTENTS))

    def _values(self, extent):
        return [eval(extent, dict(sizes)) for sizes in self.sizes]

    def least(self, extent):
        return min(self._values(extent))

    def count(self, shape):
        return max(self._values(" * ".join(["1", *(f"max({extent}, 1)" for extent in shape)])))

    def folded(self, extent):
        if not any(name in extent for name in self.variables):
            return str(eval(extent))
        return extent if extent.isalpha() else f"({extent})"

    def _shape(self):
        shape = [self.extent() for _ in range(self.script.weighted({2: 10, 1: 4, 3: 5, 4: 1}))]
        while self.count(shape) > _MAX_ELEMENTS // 2:
            shape[max(range(len(shape)), key=lambda at: self.count([shape[at]]))] = "3"
        return shape

    # Tensors

    def placeholder(self, shape, dtype=None, prefix="X"):
        name, dtype = self.script.fresh(prefix), dtype or self.dtype()
        self.script.run(f'{name} = te.placeholder({tupled(shape)}, "{dtype}", name="{name}")')
        if prefix != "state":
            self.inputs.append(name)
        return Tensor(name, tuple(shape), dtype, 8)

    def _constant(self, shape):
        """Or a stage of one, which may run at build time."""
        dtype, axes = self.dtype(), axes_of(shape)
        tensor = Tensor(networks.constant(self.script, shape, dtype), tuple(shape), dtype, 8)
        if self.script.chance(0.4):
            return tensor
        value = self.read(tensor, [Tap(i) for i in axes], dtype)
        return self.define(axes, [values.vary(self.script, value)], keep=False)

    def index_input(self, extent):
        dtype = self.script.pick(["int32", "int32", "int64"])
        return self.placeholder([self.folded(extent)], dtype, INDEX_INPUT).name

    def dtype(self):
        return self.script.weighted(DTYPES) if self.script.chance(0.15) else self._dtype

    def define(self, axes, results, body=None, ranges=(), keep=True):
        """A compute over `axes`. Its `ranges` are reduce axes, which may depend on those."""
        shape = tuple(axes.values())
        if keep and self.count(shape) > self.most_elements:
            return None
        name = self.script.fresh("T")
        names = [name] if len(results) == 1 else [f"{name}_{at}" for at in range(len(results))]
        body = body or (results[0].text if len(results) == 1 else tupled(r.text for r in results))
        for axis, ends in reversed(ranges):
            body = f'(lambda {axis}: {body})(te.reduce_axis({tupled(ends)}, name="{axis}"))'
        function = f"lambda {', '.join(axes)}: {body}"
        self.script.run(
            f'{", ".join(names)} = te.compute({tupled(shape)}, {function}, name="{name}")'
        )
        made = [Tensor(n, shape, r.dtype, r.peak) for n, r in zip(names, results, strict=True)]
        self.tensors += self.script.shuffled(made) if keep else []
        return made[0]

    def read(self, tensor, taps, dtype):
        text = f"{tensor.name}[{', '.join(tap.index for tap in taps) or '()'}]"
        value = values.cast(Value(text, tensor.dtype, tensor.peak), dtype)
        if guards := [tap.guard for tap in taps if tap.guard]:
            condition = guards[0] if len(guards) == 1 else f"te.all({', '.join(guards)})"
            return values.choose(condition, value, values.constant(1, dtype))
        return value

    def other(self, axes, dtype):
        """A read of some earlier tensor, which makes a diamond, or of a new input."""
        script = self.script
        if script.chance(0.6):
            tensor = script.pick(self.tensors)
        else:
            shape = script.shuffled(axes.values())[: script.between(0, 2)]
            is_constant = all(map(str.isdecimal, shape)) and script.chance(0.3)
            tensor = self._constant(shape) if is_constant else self.placeholder(shape)
        taps = [fitted(self, extent, axes) for extent in tensor.shape]
        return self.read(tensor, taps, dtype) if all(taps) else values.constant(2, dtype)

    def condition(self, axes):
        return self.script.weighted(CONDITIONS)(self, axes)

    def finish(self, axes, value):
        """Defines a stage from `value`, perhaps with more operands, conditions or results."""
        script, dtype = self.script, value.dtype
        if script.chance(0.3):
            value = values.combine(script, value, self.other(axes, dtype))
        if axes and script.chance(0.1):
            position = values.cast(Value(script.pick(axes), "int32"), dtype)
            value = values.combine(script, value, position)
        if script.chance(0.3):
            value = values.vary(script, value)
        if axes and script.chance(0.12):
            value = values.choose(self.condition(axes), value, self.other(axes, dtype))
        if script.chance(0.03):
            value = Value(f"({value.text} > 2)", "bool")
        extra = [self.other(axes, self.dtype())] if script.chance(0.04) else []
        self.define(axes, [value, *extra])

    def _copy(self, source):
        axes = axes_of(source.shape)
        value = self.read(source, [Tap(i) for i in axes], self.dtype())
        self.define(axes, [values.vary(self.script, value)])
