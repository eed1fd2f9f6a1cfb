"""Runs the loop IR in Python, refusing whatever would be undefined in C.

Unwritten memory and masked lanes read as None, which spreads through arithmetic. It is an error
for it to reach an argument, an index, a condition, a mask or an external call.
"""

import math
from collections import Counter
from functools import partial, reduce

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
from tensorexpr.ir.memory import Address, Fail, Load
from tensorexpr.ir.stmt import Allocate, Block, Evaluate, For, If, Let, Prefetch, Store
from tensorexpr.ir.vector import (
    Broadcast,
    DotProduct,
    FirstLanes,
    Gather,
    Lane,
    Pack,
    Shuffle,
    VectorLoad,
    VectorReduce,
)

_CALLS = {
    "neg": lambda x: -x,
    "abs": abs,
    "fabs": abs,
    "unlikely": bool,
    "fma": lambda a, b, c: a * b + c,
}


class Undefined(AssertionError):
    """The program left its memory, or used a value that it never wrote."""


def interpret(body, arrays, scalars=(), externs=()):
    """Runs `body` on copies of `arrays`, a NumPy array for each argument's buffer."""
    machine = Machine(arrays, scalars, externs)
    machine.run(body)
    return machine


def _defined(value, role):
    if value is None:
        raise Undefined(f"{role} was never written")
    return value


def _operate(op, dtype, a, b):
    if dtype == dtypes.BOOL and op in ("&", "|") and (op == "|") in (a, b):
        return op == "|"  # whatever the other operand is
    if a is None or b is None:
        return None
    if op in ("min", "max") and (math.isnan(a) or math.isnan(b)):
        return math.nan
    value = a / b if op == "/" else FOLD[op](a, b)
    return value if op in COMPARISONS else dtypes.convert(value, dtype)


class Machine:
    """Every value is a list, with an item for each lane."""

    def __init__(self, arrays, scalars, externs):
        self.arguments = dict(arrays)
        self.scope = {buffer: array.ravel().tolist() for buffer, array in arrays.items()}
        self.scope |= {var: [value] for var, value in dict(scalars).items()}
        self.externs = dict(externs)
        self.heaps = [{}]
        self.reads, self.writes, self.calls = Counter(), Counter(), Counter()
        self.failures = set()

    def __getitem__(self, buffer):
        return np.array(self.scope[buffer], buffer.dtype).reshape(self.arguments[buffer].shape)

    def outcome(self):
        """All that the caller can observe."""
        return [self.scope[buffer] for buffer in self.arguments], self.calls, self.failures

    def run(self, statement):
        done = {}
        match statement:
            case Block(body):
                for inner in body:
                    self.run(inner)
                for inner in body:
                    if isinstance(inner, Let | Allocate):
                        del self.scope[inner.var if isinstance(inner, Let) else inner.buffer]
            case For():
                self._loop(statement)
            case If(condition, body, otherwise):
                self.run(body if self.scalar(condition, done) else otherwise)
            case Let(var, value):
                assert (var.dtype, var.lanes) == (value.dtype, value.lanes)
                self._declare(var, self.value(value, done))
            case Allocate():
                self._declare(statement.buffer, self._memory(statement))
            case Store():
                self._store(statement, done)
            case Prefetch(buffer):
                assert buffer in self.scope
            case Evaluate(value):
                self.value(value, done)

    def _declare(self, name, value):
        assert name not in self.scope, f"{name.name} is declared inside its own scope"
        self.scope[name] = value

    def _loop(self, loop):
        values = range(self.scalar(loop.start, {}), self.scalar(loop.stop, {}))
        if values and loop.kind in ("vectorized", "unrolled"):
            assert 0 <= values.start and values.stop <= loop.width
        for value in values:
            self._declare(loop.var, [value])
            self.heaps.append({} if loop.kind == "parallel" else self.heaps[-1])
            self.run(loop.body)
            self.heaps.pop()
            del self.scope[loop.var]

    def _memory(self, allocation):
        buffer = allocation.buffer
        if allocation.storage == "register":
            return [dtypes.convert(0, buffer.dtype)] * buffer.lanes
        size = math.prod(max(self.scalar(extent, {}), 0) for extent in buffer.shape)
        if allocation.storage == "heap":
            return _HeapView(self.heaps[-1], buffer, self.scalar(allocation.offset, {}), size)
        return [None] * size

    def _store(self, store, done):
        buffer, values = store.buffer, self.value(store.value, done)
        assert store.value.dtype == buffer.dtype
        if not store.indices and not buffer.shape:
            assert len(values) == buffer.lanes and store.mask is None
        first = self._position(buffer, store.indices, done)
        for lane in self._running(store.mask, len(values), done):
            self._check(buffer, first + lane)
            if buffer in self.arguments:
                _defined(values[lane], f"what is stored in {buffer.name}")
            self.scope[buffer][first + lane] = values[lane]
        self.writes[buffer] += 1

    def _position(self, buffer, indices, done):
        values = [self.scalar(index, done) for index in indices]
        if len(values) == 1:
            return values[0]
        position = 0
        for value, extent in zip(values, buffer.shape, strict=True):
            extent = self.scalar(extent, done)
            if not 0 <= value < extent:
                raise Undefined(f"{buffer.name}{values} is out of bounds")
            position = position * extent + value
        return position

    def _check(self, buffer, position):
        if not 0 <= position < len(self.scope[buffer]):
            raise Undefined(f"{buffer.name}[{position}] is out of bounds")

    def _running(self, mask, lanes, done):
        if mask is None:
            return range(lanes)
        assert (mask.dtype, mask.lanes) == (dtypes.BOOL, lanes)
        return [lane for lane, on in enumerate(self.value(mask, done)) if _defined(on, "a mask")]

    def _read(self, buffer, first, lanes, running):
        values = [None] * lanes
        for lane in running:
            self._check(buffer, first + lane)
            values[lane] = self.scope[buffer][first + lane]
        self.reads[buffer] += 1
        return values

    def scalar(self, expr, done):
        (value,) = self.value(expr, done)
        return _defined(value, "an index, a condition or an argument")

    def value(self, expr, done):
        if expr not in done:
            done[expr] = self._evaluate(expr, done)
            assert len(done[expr]) == expr.lanes and expr.lanes & (expr.lanes - 1) == 0
        return done[expr]

    def _evaluate(self, expr, done):
        def each(function, *operands):
            lanes = zip(*(self.value(operand, done) for operand in operands), strict=True)
            return [None if None in args else function(*args) for args in lanes]

        match expr:
            case Const(value) | Text(value):
                return [value]
            case Var():
                return self.scope[expr]
            case Binary(op, a, b):
                assert a.dtype == b.dtype
                pairs = zip(self.value(a, done), self.value(b, done), strict=True)
                return [_operate(op, a.dtype, *pair) for pair in pairs]
            case Not(a):
                return each(lambda x: not x, a)
            case Cast(dtype, value):
                return each(lambda x: dtypes.convert(x, dtype), value)
            case Call(dtype, name, args):
                return each(lambda *xs: dtypes.convert(_CALLS[name](*xs), dtype), *args)
            case Select(condition, a, b):
                assert (a.dtype, a.lanes) == (b.dtype, b.lanes)
                if condition.lanes == 1:
                    return self.value(a if self.scalar(condition, done) else b, done)
                lanes = zip(*(self.value(o, done) for o in expr.operands), strict=True)
                return [None if c is None else x if c else y for c, x, y in lanes]
            case Load(buffer, indices):
                first = self._position(buffer, indices, done)
                return self._read(buffer, first, buffer.lanes, range(buffer.lanes))
            case VectorLoad(buffer, offset, lanes, mask):
                assert lanes > 1
                running = self._running(mask, lanes, done)
                return self._read(buffer, self.scalar(offset, done), lanes, running)
            case Gather(start, base, offsets, mask):
                running, first = self._running(mask, expr.lanes, done), self.scalar(base, done)
                return [
                    self._read(start.buffer, first + at, 1, [0])[0] if lane in running else None
                    for lane, at in enumerate(self.value(offsets, done))
                ]
            case Address(buffer, offset):
                return [(self.scope[buffer], self.scalar(offset, done))]
            case ExternCall(dtype, name, args):
                values = [self.scalar(arg, done) for arg in args]
                self.calls[(name, *(v for v in values if not isinstance(v, tuple)))] += 1
                return [dtypes.convert(self.externs[name](*values), dtype)]
            case Fail(dtype, failure):
                self.failures.add(failure)
                return [dtypes.convert(0, dtype)]
            case Broadcast(value, lanes):
                assert value.lanes == 1 < lanes
                return self.value(value, done) * lanes
            case Pack(values):
                assert len({value.dtype for value in values}) == 1 < len(values)
                return [lane for value in values for lane in self.value(value, done)]
            case Lane(vector, position):
                assert vector.lanes > 1
                return [self.value(vector, done)[position]]
            case Shuffle(a, b, positions):
                assert (a.dtype, a.lanes) == (b.dtype, b.lanes) and min(a.lanes, expr.lanes) > 1
                both = self.value(a, done) + self.value(b, done)
                return [both[position] for position in positions]
            case DotProduct(a, b, start):
                sums, size = list(self.value(start, done)), expr.depth * start.lanes
                x, y = (self.value(each, done) * (size // each.lanes) for each in (a, b))
                for at in range(size):
                    terms = sums[at // expr.depth], x[at], y[at]
                    total = None if None in terms else terms[0] + terms[1] * terms[2]
                    sums[at // expr.depth] = total and dtypes.convert(total, "int32")
                return sums
            case VectorReduce(op, vector):
                assert vector.lanes > 1
                return [reduce(partial(_operate, op, expr.dtype), self.value(vector, done))]
            case FirstLanes(count, lanes):
                return [lane < self.scalar(count, done) for lane in range(lanes)]
        raise AssertionError(f"{type(expr).__name__} is not part of the loop IR")


class _HeapView:
    """A buffer in a scratch block. An element that another buffer overwrote is unwritten again."""

    def __init__(self, heap, buffer, offset, size):
        assert offset % 64 == 0
        self.heap, self.buffer, self.offset, self.size = heap, buffer, offset, size

    def __len__(self):
        return self.size

    def _bytes(self, position):
        step = dtypes.itemsize(self.buffer.dtype)
        return range(self.offset + position * step, self.offset + (position + 1) * step)

    def __getitem__(self, position):
        cells = [self.heap.get(byte, (None, None)) for byte in self._bytes(position)]
        return cells[0][1] if all(owner is self.buffer for owner, _ in cells) else None

    def __setitem__(self, position, value):
        self.heap.update(dict.fromkeys(self._bytes(position), (self.buffer, value)))
