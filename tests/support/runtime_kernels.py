"""Small kernels written in the loop IR, to test the runtime apart from the compiler."""

import os
import subprocess
import sys

from tensorexpr.ir.expr import CallSite, ExternCall, Select, Text, Var, cast, index
from tensorexpr.ir.memory import Address, Buffer, Fail, Failure, Load
from tensorexpr.ir.stmt import Allocate, Block, Evaluate, For, Function, Scalar, Store
from tests.support import ROOT
from tests.support.handmade_ir import build


def compiled(function, target="portable", **options):
    return build(function, target, **options)


def loop(extent, body, kind="serial"):
    i = Var("i")
    return For(i, index(0), extent, body(i), kind)


def add(rank=2, dtype="float32", kind="serial", name="add", names="ABC"):
    """C = A + B, at any shape of that rank."""
    shape = tuple(map(Var, "mnp"[:rank]))
    A, B, C = (Buffer(each, dtype, shape) for each in names)
    body = loop(C.size, lambda i: Store(C, (i,), Load(A, (i,)) + Load(B, (i,))), kind)
    return Function(name, (A, B, C), shape, frozenset({C}), body)


def reverse_twice():
    """Two outputs: A backward, and that times a scalar. The second reads a copy on the heap."""
    n, scale = Var("n"), Var("scale", "float32")
    A, B, C, T = (Buffer(name, "float32", (n,)) for name in "ABCT")
    body = (
        Allocate(T, "heap", index(0)),
        loop(n, lambda i: Store(T, (i,), Load(A, (n - 1 - i,))), "parallel"),
        loop(n, lambda i: Store(B, (i,), Load(A, (n - 1 - i,)))),
        loop(n, lambda i: Store(C, (i,), Load(T, (i,)) * scale)),
    )
    params = (B, A, Scalar(scale, "float32"), C)
    return Function("reverse", params, (n,), frozenset({B, C}), Block(body), shared_scratch=n * 4)


def gather(name="gather"):
    """Out[i] = A[At[2 * i]], for a scalar `count` of at most half of At's length."""
    n, m, count = Var("n"), Var("m"), Var("count")
    A, At = Buffer("A", "float64", (n,)), Buffer("At", "int32", (m,))
    Out = Buffer("Out", "float64", (Select(count < 0, index(0), count), (n + 1) // (n + 1)))
    stray = Fail("float64", Failure("index", "a read of A is outside its {0} elements", (n,)))

    def element(i):
        at = cast(Load(At, (i * 2,)), "index")
        return Store(Out, (i,), Select((at >= 0) & (at < n), Load(A, (at,)), stray))

    enough = count * 2 <= m, Failure("value", "count is {0}, above {1}", (count, m // 2))
    params = (A, At, Scalar(count, "int32"), Out)
    body = loop(count, element, "parallel")
    return Function(name, params, (n, m), frozenset({Out}), body, (enough,))


def echo(dtype):
    """Out[()] = value."""
    value, Out = (
        Var("value", "index" if dtype in ("int32", "int64") else dtype),
        Buffer("Out", dtype, ()),
    )
    body = Store(Out, (index(0),), cast(value, dtype))
    return Function("echo", (Scalar(value, dtype), Out), (), frozenset({Out}), body)


def hungry():
    """Needs as many bytes of scratch as the square of its scalar."""
    size, Out = Var("size"), Buffer("Out", "int64", ())
    params, body = (Scalar(size, "int64"), Out), Store(Out, (index(0),), cast(size, "int64"))
    return Function("hungry", params, (), frozenset({Out}), body, shared_scratch=size * size)


def calling(name, c_source=""):
    """Out[0] = name(Out), for a C function."""
    Out = Buffer("Out", "int32", (index(2),))
    call = ExternCall("int32", name, (Address(Out, index(0), ()),), CallSite(), False)
    body = Store(Out, (index(0),), call)
    return Function("calling", (Out,), (), frozenset({Out}), body, c_sources=(c_source,))


def calling_python(name):
    """name(A, Out, n, "label"), for a registered function."""
    n = Var("n")
    A, Out = (Buffer(each, "float32", (n,)) for each in ("A", "Out"))
    args = (Address(A, index(0), (n,)), Address(Out, index(0), (n,)), n, Text("label"))
    body = Evaluate(ExternCall("int32", name, args, CallSite(), True))
    return Function("calling_python", (A, Out), (n,), frozenset({Out}), body)


def run_python(script, *arguments, environment=os.environ, **variables):
    """What a script prints in a process of its own, where it can import this module."""
    folders = [str(ROOT), *filter(None, [environment.get("PYTHONPATH")])]
    result = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)],
        env={**environment, "PYTHONPATH": os.pathsep.join(folders), **variables},
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()
