"""Shorthand for writing the loop IR in tests, and random programs made with it."""

import random

import numpy as np

from tensorexpr.bounds.sets.analyzer import Analyzer
from tensorexpr.ir.arith.polynomial import normalize
from tensorexpr.ir.dtypes import INDEX
from tensorexpr.ir.expr import (
    Binary,
    CallSite,
    ExternCall,
    Select,
    Var,
    cast,
    constant,
    index,
    maximum,
    minimum,
)
from tensorexpr.ir.memory import Buffer, Fail, Failure, Load
from tensorexpr.ir.stmt import (
    NOTHING,
    Allocate,
    For,
    Function,
    If,
    Let,
    Scalar,
    Store,
    all_nodes,
    block,
    walk,
)
from tensorexpr.passes.loops.auto_unroll import unroll_lane_reads
from tensorexpr.passes.loops.unroll import unroll, unroll_irregular
from tensorexpr.passes.memory.flatten import flatten
from tensorexpr.passes.pipeline import PASSES, PassContext
from tensorexpr.passes.vector.legalize import legalize_vectors
from tensorexpr.passes.vector.reductions import split_reductions
from tensorexpr.passes.vector.vectorize import vectorize
from tests.support.interpreter import interpret

EXTERNS = {"abs": abs}
OUT_OF_RANGE = Failure("index", "out of range")


def as_index(value):
    return index(value) if isinstance(value, int) else normalize(cast(value, INDEX))


def buffer(name, *shape, dtype="float32"):
    return Buffer(name, dtype, tuple(map(as_index, shape)))


def load(source, *indices):
    return Load(source, tuple(map(as_index, indices)))


def store(target, indices, value):
    indices = indices if isinstance(indices, tuple) else (indices,)
    return Store(target, tuple(map(as_index, indices)), cast(value, target.dtype))


def update(target, indices, value):
    indices = indices if isinstance(indices, tuple) else (indices,)
    return store(target, indices, load(target, *indices) + value)


def loop(name, stop, body, kind="serial", start=0, width=None):
    """`body` gives a statement, or a list of them, for the loop's variable."""
    var = Var(name)
    inside = body(var)
    if kind in ("vectorized", "unrolled") and width is None:
        width = stop
    inside = block(inside) if isinstance(inside, list) else inside
    return For(var, as_index(start), as_index(stop), inside, kind, width)


def vectorized(stop, body, **bounds):
    return loop("x", stop, body, "vectorized", **bounds)


def unrolled(stop, body, **bounds):
    return loop("u", stop, body, "unrolled", **bounds)


def call_abs(value):
    return ExternCall("int32", "abs", (cast(value, "int32"),), CallSite(), False)


def checked_load(source, position):
    inside = (position >= 0) & (position < source.shape[0])
    return Select(inside, load(source, position), Fail(source.dtype, OUT_OF_RANGE))


def nodes_of(body, kind):
    return [node for node in all_nodes(body) if isinstance(node, kind)]


def statements_in(body, kind):
    return [statement for statement in walk(body) if isinstance(statement, kind)]


def sample_arrays(buffers, scalars=()):
    """Small whole numbers, whose sums and products are exact in any order."""
    generator, machine = np.random.default_rng(0), interpret(NOTHING, {}, scalars)
    return {
        b: generator.integers(0, 8, [machine.scalar(e, {}) for e in b.shape]).astype(b.dtype)
        for b in buffers
    }


def assert_equivalent(before, after, buffers, scalars=()):
    """Interprets both programs, and returns the machine that ran the second."""
    arrays = sample_arrays(buffers, scalars)
    expected, actual = (interpret(body, arrays, scalars, EXTERNS) for body in (before, after))
    assert actual.outcome() == expected.outcome(), f"\n{before}\n\n{after}"
    return actual


def to_vectors(body, vector_bytes=64):
    body = split_reductions(flatten(body), vector_bytes, strict_fp=False)
    body = unroll_lane_reads(legalize_vectors(body, vector_bytes))
    return unroll(vectorize(unroll_irregular(body)))


class RandomProgram:
    """Vectorized loops that are independent, or sums. Many reads are valid only where guarded."""

    SIZE = 48

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.n = Var("n")
        types = ["int32", self.random.choice(["int8", "uint8", "int16", "int64", "uint32"])]
        self.inputs = [buffer(f"in{k}", self.SIZE, dtype=t) for k, t in enumerate(types)]
        self.output = buffer("out", 3 * self.SIZE, dtype=self.random.choice(types))
        self.buffers = [*self.inputs, self.output]
        self.width = self.random.choice([1, 2, 3, 4, 5, 8, 12, 16, 17, 24])
        kind = self.random.random()
        self.body = (
            self._tile() if kind < 0.35 else self._loop(self.output) if kind < 0.8 else self._sums()
        )

    def after_each_pass(self, vector_bytes):
        """The name of each pass of the pipeline, and the function that it leaves."""
        params = (*self.buffers, Scalar(self.n, "int64"))
        function = Function("f", params, (), frozenset([self.output]), self.body)
        context = PassContext(Analyzer(), lambda var: var is self.n, vector_bytes)
        for name, run in PASSES:
            yield name, (function := run(function, context))

    def _bounds(self):
        width, pick = self.width, self.random.choice
        stop = pick([width, width, self.random.randint(0, width), minimum(self.n, width)])
        return {"stop": stop, "start": pick([0, 0, 0, 1, maximum(self.n - 6, 0)]), "width": width}

    def _loop(self, target):
        def body(x):
            position = self.random.choice([x, x, x + self.n, 40 - x, x * 3 + 1])
            return self._statement(target, position, [x], 3)

        return vectorized(body=body, **self._bounds())

    def _sums(self):
        """A few totals, whose terms come from a serial loop and a vectorized one."""

        def step(k, u, x):
            total = update(self.output, u + 5, cast(self._value([x, k, u], 2), self.output.dtype))
            return self.random.choice([total, If(self._condition([x, k, u], 1), total)])

        def rows(k):
            return unrolled(2, lambda u: vectorized(body=lambda x: step(k, u, x), **self._bounds()))

        return loop("k", minimum(self.n, 3), rows)

    def _tile(self):
        """A local buffer that is filled, updated in a loop, and read in other ways."""
        pick, width, bounds = self.random.choice, self.width, self._bounds()
        tile = buffer("tile", 2, width, dtype="int32")
        same = pick([True, False])

        def rows(body, **bounds):
            return unrolled(2, lambda i: vectorized(body=lambda x: body(i, x), **bounds))

        def column(x):
            return x if same else pick([x, width - 1 - x, x // 2, index(0)])

        fill = rows(
            lambda i, x: store(tile, (i, x), self._value([x, i], 1)),
            **(bounds if same else {"stop": width}),
        )
        steps = loop(
            "k",
            minimum(self.n, 3),
            lambda k: rows(lambda i, x: self._statement(tile, (i, x), [x, i, k], 1), **bounds),
        )
        copy = rows(lambda i, x: store(self.output, i * 24 + x, load(tile, i, column(x))), **bounds)
        total = loop("r", width, lambda r: update(self.output, 100, load(tile, 1, r)))
        return block([Allocate(tile), fill, steps, copy, *([] if same else [total])])

    def _statement(self, target, position, names, depth):
        def inner(*more):
            return self._statement(target, position, [*names, *more], depth - 1)

        match self.random.randrange(9) if depth else 8:
            case 0:
                return block([inner(), inner()])
            case 1 | 2:
                return If(
                    self._condition(names, 1), inner(), self.random.choice([NOTHING, inner()])
                )
            case 3:
                stop = self.random.choice([2, 2, minimum(self.n, 2), names[0] % 3])
                return loop("k", stop, inner, self.random.choice(["serial", "unrolled"]), width=2)
            case 4:
                var = Var("t")
                return block([Let(var, self._index(names, 0)), inner(var)])
            case 5:
                pair = buffer("pair", 2, dtype="int32")
                fill = unrolled(2, lambda u: store(pair, u, self._value([*names, u], 1)))
                use = update(target, position, load(pair, self._index(names, 0) % 2))
                return block([Allocate(pair), fill, use])
        return self.random.choice([store, update])(target, position, self._value(names, 2))

    def _index(self, names, depth):
        pick = self.random.choice
        name = pick([names[0], *names])
        linear = name * pick([1, 1, 1, -1, 2, 3, -2, 7, 0]) + pick(
            [0, 1, -2, 30, self.n, pick(names)]
        )
        if depth and self.random.random() < 0.25:
            return cast(self._value(names, depth - 1).astype("int16"), INDEX)
        forms = [
            linear // 2,
            linear % 5,
            minimum(linear, 20),
            name * self.n,
            linear % self.n,
            linear // 20,
        ]
        return as_index(pick([linear, linear, pick(forms)]))

    def _condition(self, names, depth):
        pick = self.random.choice
        match self.random.randrange(5) if depth else 0:
            case 1:
                return Binary(pick("&|"), *(self._condition(names, depth - 1) for _ in "ab"))
            case 2:
                return self._value(names, depth - 1) < 4
            case 3:
                return ~self._condition(names, depth - 1)
        limit = pick([index(3), index(10), self.n])
        return normalize(Binary(pick(["<", "<=", "<", "==", "!="]), self._index(names, 0), limit))

    def _value(self, names, depth):
        pick = self.random.choice
        source = pick(self.inputs)
        match self.random.randrange(10) if depth else self.random.randrange(5, 10):
            case 0 | 1:
                a, b = self._value(names, depth - 1), self._value(names, depth - 1)
                return Binary(pick(["+", "-", "*", "min", "max", "//", "%", "^"]), a, b)
            case 2:
                a, b = self._value(names, depth - 1), self._value(names, depth - 1)
                return Select(self._condition(names, depth), a, pick([b, a + b]))
            case 3:
                return call_abs(self._value(names, depth - 1) % 100)
            case 4:
                return cast(checked_load(source, self._index(names, depth)), "int32")
            case 5:
                return cast(self._index(names, depth), "int32")
            case 6:
                return cast(load(source, self._index(names, depth) % self.SIZE), "int32")
        position = self._index(names, 0)
        inside = normalize((position >= 0) & (position < self.SIZE))
        return Select(inside, cast(load(source, position), "int32"), constant(-1, "int32"))
