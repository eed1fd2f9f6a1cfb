"""Runs a loop nest in Python, and follows every element from where it is computed to its readers.

It uses nothing of bound inference. If each element that a stage computes is read before it is
overwritten or freed, and no read finds an unwritten one, the stage computes exactly what is needed.
"""

import math
from collections import Counter
from functools import cache, partial

import numpy as np

from tensorexpr.ir import dtypes
from tensorexpr.ir.expr import (
    COMPARISONS,
    FOLD,
    Binary,
    Call,
    Cast,
    Const,
    ExternCall,
    Not,
    Select,
    Text,
    Var,
)
from tensorexpr.ir.memory import Address, Buffer, Fail, Load
from tensorexpr.ir.node import postorder
from tensorexpr.ir.stmt import (
    NOTHING,
    Allocate,
    Block,
    Evaluate,
    For,
    If,
    Let,
    Store,
    block,
    transform,
)
from tensorexpr.lowering.nest import NestBuilder

_MAX_ELEMENTS, _MAX_ITERATIONS = 200_000, 1_000_000
_IN_MATH = """floor ceil fmod copysign hypot exp log log1p erf sin cos asin acos atan atan2 sinh
cosh tanh asinh acosh atanh pow sqrt""".split()
_FUNCTIONS = {
    "unlikely": bool,
    "neg": lambda x: -x,
    "abs": abs,
    "fabs": abs,
    "nearbyint": round,
    "exp2": lambda x: 2.0**x,
    "rsqrt": lambda x: 1 / math.sqrt(x),
    **{name: getattr(math, name) for name in _IN_MATH},
    "sigmoid": lambda x: 1 / (1 + math.exp(-x)),
    "fma": lambda a, b, c: a * b + c,
    "/": lambda a, b: a / b,
}


class StrayAccess(AssertionError):
    """The nest left a buffer, or read an element that it had not written."""


class TooLong(Exception):
    """The schedule recomputes or idles too much for Python to follow."""


class MarkingBuilder(NestBuilder):
    """Builds the usual nest, and keeps a copy with a mark where each stage and element starts."""

    def __init__(self, bounds, strict_fp=False):
        super().__init__(bounds, strict_fp)
        self.marks = {}

    def _marked(self, action, stage, statement):
        if statement is NOTHING:
            return NOTHING
        mark = Text(f"{action} {self.schedule.stages.index(stage)}")
        self.marks[mark] = action, stage
        return block([Evaluate(mark), statement])

    def stage(self, stage, known):
        body = self._marked("enter", stage, super().stage(stage, known))
        self.marks[leave := Text("leave")] = "leave", None
        return NOTHING if body is NOTHING else block([body, Evaluate(leave)])

    def element(self, stage, domain, statement):
        return self._marked("start", stage, statement)

    def build(self):
        self.marked = super().build()

        def unmark(statement):
            is_mark = isinstance(statement, Evaluate) and statement.value in self.marks
            return NOTHING if is_mark else statement

        return transform(self.marked, unmark)


class Memory:
    def __init__(self, name, shape, values=None):
        self.name, self.shape = name, [max(extent, 0) for extent in shape]
        self.size = math.prod(self.shape)
        self.values, self.elements = {} if values is None else dict(enumerate(values)), {}

    def position(self, indices):
        position, is_flat = 0, len(indices) == 1  # an intrinsic's accesses are
        for index, extent in zip(indices, [self.size] if is_flat else self.shape, strict=True):
            if not 0 <= index < extent:
                raise StrayAccess(f"{self.name}{list(indices)} is outside its buffer {self.shape}")
            position = position * extent + index
        return position


class Enumeration:
    """`computed` counts each stage's elements, and `unread` those that no other stage has read."""

    def __init__(self, builder, function, arguments, variables):
        self.computed, self._read = Counter(), Counter()
        self._running, self._element, self._total, self._iterations = [], None, 0, 0
        self._marks, self._scope, self._getters = builder.marks, dict(variables), {}
        for param, argument in zip(function.params, arguments, strict=True):
            if isinstance(param, Buffer):
                values = None if param in function.outputs else argument.ravel().tolist()
                self._scope[param] = Memory(param.name, argument.shape, values)
        self._action(builder.marked)()
        self.unread = self.computed - self._read

    def values(self, buffer):
        """What an argument holds at the end, in row-major order; None where nothing was written."""
        memory = self._scope[buffer]
        return [memory.values.get(at) for at in range(memory.size)]

    def enter(self, stage):
        self._running.append(stage)

    def leave(self, _):
        self._running.pop()

    def start(self, stage):
        self.computed[stage] += 1
        self._total += 1
        if self._total > _MAX_ELEMENTS:
            raise TooLong
        self._element = [stage, set()]

    def _load(self, memory, indices):
        position = memory.position(indices)
        if position not in memory.values:
            raise StrayAccess(f"{memory.name}{list(indices)} is read before it is written")
        element = memory.elements.get(position)
        if element and element[0] and (element[0] not in self._running[-1:] or element[0].states):
            self._read[element[0]] += 1
            element[0] = None
        return memory.values[position]

    def _store(self, memory, indices, value):
        position = memory.position(indices)
        memory.values[position] = value
        if (
            self._element
            and memory not in self._element[1]
            and self._element[0] is self._running[-1]
        ):
            self._element[1].add(memory)
            memory.elements[position] = self._element

    # The nest as closures, which run several times faster than a walk of the tree

    def _action(self, statement):
        scope, get = self._scope, self._getter
        match statement:
            case Block(body):
                actions = [self._action(inner) for inner in body]
                return lambda: [action() for action in actions]
            case For(var, start, stop, body):
                first, last, action = get(start), get(stop), self._action(body)
                is_narrow = statement.kind in ("unrolled", "vectorized")

                def loop():
                    values = range(first(), last())
                    self._iterations += len(values)
                    if self._iterations > _MAX_ITERATIONS:
                        raise TooLong
                    for scope[var] in values:
                        if is_narrow and not 0 <= scope[var] < statement.width:
                            raise StrayAccess(f"{var.name} is outside its loop's declared width")
                        action()

                return loop
            case If(condition, body, otherwise):
                test, then, other = get(condition), self._action(body), self._action(otherwise)
                return lambda: then() if test() else other()
            case Let(var, value):
                result = get(value)
                return lambda: scope.update({var: result()})
            case Allocate(buffer):
                shape = self._each(buffer.shape)
                return lambda: scope.update({buffer: Memory(buffer.name, shape())})
            case Store(buffer, indices, value):
                where, result = self._each(indices), get(value)
                return lambda: self._store(scope[buffer], where(), result())
            case Evaluate(value) if value in self._marks:
                action, stage = self._marks[value]
                return partial(getattr(self, action), stage)
            case Evaluate(value):
                return get(value)
        return lambda: None  # a prefetch

    def _each(self, exprs):
        getters = [self._getter(expr) for expr in exprs]
        return lambda: [getter() for getter in getters]

    def _getter(self, expr):
        for node in postorder([expr], self._getters):
            self._getters[node] = self._translate(node, [self._getters[o] for o in node.operands])
        return self._getters[expr]

    def _translate(self, node, operands):
        scope, convert = self._scope, _converter(node.dtype)
        match node, operands:
            case Const(value), _:
                return lambda: value
            case Var(), _:
                return lambda: scope[node]
            case Binary("&"), [a, b] if _is_guard(node):
                return lambda: a() and b()
            case Binary("|"), [a, b] if _is_guard(node):
                return lambda: a() or b()
            case Binary(op), [a, b]:
                function = FOLD.get(op) or _FUNCTIONS[op]
                if node.dtype == dtypes.INDEX or op in COMPARISONS:
                    return lambda: function(a(), b())
                return lambda: convert(function(a(), b()))
            case Not(), [a]:
                return lambda: not a()
            case Cast(), [a]:
                return lambda: convert(a())
            case Select(), [condition, a, b]:
                return lambda: a() if condition() else b()
            case Address(buffer), _:
                return lambda: id(scope[buffer])
            case Call(dtype, "reinterpret", (value,)), [a]:
                return lambda: np.array(a(), value.dtype).view(dtype).item()
            case Call(_, name) | ExternCall(_, name), _:
                return lambda: convert(_FUNCTIONS[name](*(operand() for operand in operands)))
            case Load(buffer), _:
                return lambda: self._load(scope[buffer], [operand() for operand in operands])
            case Fail(_, failure), _:
                return partial(_fail, failure.message)
        raise NotImplementedError(f"the enumeration does not know {type(node).__name__}")


def _is_guard(node):
    """It may stop early, as it neither reads nor fails. Some have hundreds of terms."""
    return node.dtype == dtypes.BOOL and Load not in node.symbols and Fail not in node.symbols


def _fail(message):
    raise StrayAccess(f"a check fails on valid inputs: {message}")


@cache
def _converter(dtype):
    """Floats need no rounding, since the programs keep them exact."""
    if dtype not in (*dtypes.SIGNED, *dtypes.UNSIGNED):
        return float if dtypes.is_float(dtype) else bool if dtype == dtypes.BOOL else int
    low, high = dtypes.integer_range(dtype)
    return lambda value: (int(value) - low) % (high - low + 1) + low
