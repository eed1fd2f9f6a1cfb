"""Statements, memory, names and calls in emitted C."""

import ctypes
import mmap
import re
from dataclasses import replace

import numpy as np
import pytest

from tensorexpr.codegen.c.operations import vector_memory
from tensorexpr.codegen.runtime.callbacks import register_func
from tensorexpr.codegen.target import TARGETS, host_lacks, resolve_target
from tensorexpr.ir.errors import ArgumentError, OutOfMemoryError, OutOfRangeError
from tensorexpr.ir.expr import Binary, Call, Select, Var, cast, constant, index, maximum
from tensorexpr.ir.memory import Address, Buffer, Fail, Failure, Load
from tensorexpr.ir.stmt import Allocate, Evaluate, If, Let, Prefetch, Store
from tensorexpr.ir.vector import Broadcast, FirstLanes
from tensorexpr.passes.scalar.dce import eliminate_dead_code
from tensorexpr.tensor.scalar import call_extern, call_packed
from tests.support.handmade_ir import (
    RUNNABLE,
    array,
    build,
    compile_strictly,
    emit,
    function,
    loop,
    read,
    write,
)

i, j, n = Var("i"), Var("j"), Var("n")
needs_avx512 = pytest.mark.skipif(bool(host_lacks(TARGETS["avx512"])), reason="no AVX-512")


def before_a_guard_page(values):
    """A copy of `values`, after whose last byte any access is a crash."""
    memory = np.frombuffer(mmap.mmap(-1, 2 * mmap.PAGESIZE), "uint8")
    end = ctypes.c_void_p(memory.ctypes.data + mmap.PAGESIZE)
    assert ctypes.CDLL(None).mprotect(end, ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    copy = memory[mmap.PAGESIZE - values.nbytes : mmap.PAGESIZE].view(values.dtype)
    copy[:] = values
    return copy


def masked_copies(lanes):
    dtypes = ("bool", "int8", "float16", "int32", "float32", "int64", "float64")
    inputs, outputs = ([array(side, dtype, n) for dtype in dtypes] for side in "ab")
    inside, body = FirstLanes(n - i * lanes, lanes), []
    for a, b in zip(inputs, outputs, strict=True):
        wanted = inside & (
            read(inputs[4], i * lanes, lanes, inside) != Broadcast(constant(2, "float32"), lanes)
        )
        body.append(write(b, i * lanes, read(a, i * lanes, lanes, inside), wanted))
    return function(inputs, outputs, loop(i, n // lanes + 2, *body), sizes=[n])


@pytest.mark.parametrize("target", RUNNABLE)
@pytest.mark.parametrize(("lanes", "inlined"), [(2, 1000), (16, 1000), (16, 0)])
def test_masked_lanes_touch_no_memory(target, lanes, inlined, monkeypatch):
    monkeypatch.setattr(vector_memory, "_MAX_INLINED_LANES", inlined)
    copies = masked_copies(lanes)
    kernel = build(copies, target, optimize=1)
    for size in (1, 16, 37):
        inputs = [before_a_guard_page(np.arange(size).astype(b.dtype)) for b in copies.params[:7]]
        outputs = [before_a_guard_page(np.zeros_like(each)) for each in inputs]
        kernel(*inputs, *outputs)
        for given, result in zip(inputs, outputs, strict=True):
            np.testing.assert_array_equal(result, given * (np.arange(size) != 2))


def test_only_a_kernel_with_many_emulated_masks_calls_functions_for_them():
    few, many = (emit(masked_copies(lanes), TARGETS["sse"]).text for lanes in (4, 64))
    assert "noinline" not in few and re.search(r"noinline.* tx_masked_load", many)


def through_scratch(name="kernel"):
    """Doubles into shared scratch, then copies each row through its thread's scratch and stack."""
    a, b = array("a", "float32", n * 16), array("b", "float32", n * 16)
    shared, own, stack = (
        array("all", "float32", n * 16),
        array("own", "float32", 16),
        array("row", "float32", 16),
    )
    two = Buffer("two", "float32", ())
    return function(
        [n, a],
        [b],
        Allocate(two, "register"),
        Store(two, (), constant(2, "float32")),
        Allocate(shared, "heap", index(0)),
        loop(i, n * 16, write(shared, i, read(a, i) * Load(two, ())), kind="parallel"),
        loop(
            i,
            n,
            Allocate(own, "heap", index(0)),
            Allocate(stack, "stack"),
            Prefetch(a, (i * (1 << 50),)),
            loop(j, 16, write(own, j, read(shared, i * 16 + j))),
            loop(j, 16, write(stack, j, read(own, j))),
            write(b, i * 16, read(stack, 0, 16), streaming=True),
            kind="parallel",
        ),
        name=name,
        shared_scratch=n * 64,
        thread_scratch=index(64),
    )


@pytest.mark.parametrize("target", RUNNABLE)
def test_threads_have_their_own_scratch_and_stream_at_any_alignment(target):
    kernel, values = build(through_scratch(), target), np.arange(16_000, dtype="float32")
    for offset in range(16):
        result = np.zeros(16_016, "float32")[offset : offset + 16_000]
        kernel(1000, values, result)
        np.testing.assert_array_equal(result, values * 2)


@pytest.mark.parametrize("size", [1 << 21, 1 << 32])
def test_a_scratch_size_that_overflows_is_out_of_memory(size):
    huge, out = array("huge", "int8", n), array("out", "int8", 1)
    body = Allocate(huge, "heap", index(0)), write(out, 0, read(huge, 0))
    kernel = build(function([n], [out], *body, shared_scratch=maximum(n * n * n, 64)))
    with pytest.raises(OutOfMemoryError):
        kernel.apply(size)


def test_index_arithmetic_keeps_its_grouping_and_its_64_bits():
    out, big = array("out", "int64", 5), index(2_000_000_000)
    terms = [
        n - (n - 3) - index(-6),
        3 * (n % 4) + n // 4 + n // 3 * (n % 3),
        Select(n < 0, index(2), index(3)) * big,
        Binary("+", big, big),
        Binary("truncdiv", n * n, index(2) * (n * n // 20)),
    ]
    kernel = build(
        function([n], [out], *(write(out, at, cast(t, "int64")) for at, t in enumerate(terms)))
    )
    assert kernel.apply(-7).tolist() == [9, -5, 4_000_000_000, 4_000_000_000, 12]


def test_small_int64_constants_are_divided_in_64_bits(tmp_path):
    out, chosen = (
        array("out", "int64", 1),
        Select(n < 0, constant(-5, "int64"), constant(7, "int64")),
    )
    program = function([n], [out], write(out, 0, chosen // constant(1 << 33, "int64")))
    compile_strictly("gcc", [emit(program, resolve_target()).text], tmp_path, "-c")
    assert [build(program).apply(size).item() for size in (-1, 1)] == [-1, 0]


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32", "int64", "uint64"])
def test_constants_keep_every_bit(dtype):
    if "int" in dtype:
        values = np.array([np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        info = np.finfo(dtype)
        values = np.array(
            [0.1 + 0.2, -0.0, 1e22, info.max, info.smallest_subnormal, -np.inf, np.nan], dtype
        )
    out = array("out", dtype, 2 * len(values))
    stores = (
        write(out, 2 * at, Broadcast(constant(v.item(), dtype), 2)) for at, v in enumerate(values)
    )
    assert build(function([], [out], *stores)).apply().tobytes() == values.repeat(2).tobytes()


AWKWARD = [
    "double", "expf", "tmp.0", "tmp_0", "tmp_0", "2 free", "", "π", "é", "tx_status",
    "tx", "NULL", "int64_t", "INT64_MIN", "__LINE__", "linux", "*/ x", "true",
    "kernel_free_run", "M_PI", "i", "WIDTH",
]  # fmt: skip


def awkwardly_named():
    inputs, out = [array(name, "float32", 1) for name in AWKWARD], array("i_stop", "float32", 1)
    total = sum(Call("float32", "exp", (read(each, i),)) for each in inputs)
    unused = Let(Var("for"), n), Allocate(array("i", "int8", 0), "stack")
    body = loop(i, n - 1, *unused, write(out, i, total), kind="parallel")
    header = "#include <math.h>\n#define WIDTH 3"
    return function([*inputs, n, Var("i")], [out], body, name="free", c_sources=(header,))


def test_any_text_can_be_a_name():
    zeros = np.zeros((len(AWKWARD), 1), "float32")
    assert build(awkwardly_named()).apply(*zeros, 2, 0) == len(AWKWARD)


def test_equal_programs_give_equal_text_with_only_the_helpers_that_they_use():
    text = emit(through_scratch(), resolve_target()).text
    assert text == emit(through_scratch(), resolve_target()).text
    assert "for (int64_t j = 0; j < 16; ++j)" in text
    assert all(text.count(name) > 1 for name in re.findall(r"\btx_\w+", text))


def calling_out():
    a, out = array("a", "float32", 4), array("out", "float32", 4)
    source = "static short count(void) { static short calls; return ++calls; }\n"
    source += "static void bump(float *p, long by) { *p += by; }"
    value = call_extern("float32", "pow", read(a, i), 2) + call_extern("int32", "strlen", 'é"??/\n')
    counted = maximum(call_extern("int32", "count"), 0) // 1 % 100
    return function(
        [a],
        [out],
        loop(i, 4, write(out, i, value + Select(i < 2, counted, constant(0, "int32")))),
        Evaluate(call_extern("void", "bump", Address(out, index(3), ()), 100)),
        Evaluate(call_packed("emit.negate", Address(out, index(1), (index(2),)), 0.5, -3, "x")),
        name="calling_out",
        c_sources=(source, source),
    )


def test_externs_come_from_libm_the_process_the_users_c_and_python():
    seen = []

    def negate(view, *rest):
        seen.append(rest)
        view *= -1

    register_func("emit.negate", negate, override=True)
    result = build(calling_out()).apply(np.arange(4, dtype="float32"))
    assert result.tolist() == [8, -10, -11, 116]
    assert seen == [(0.5, -3, "x")]


def failing():
    a, out = array("a", "int64", n), array("out", "int64", n)
    at = cast(read(a, i), "index")
    checked = Select((at >= 0) & (at < n), at, Fail("index", Failure("index", "a has {0}", (n,))))
    body = loop(i, n, If(i < 100, write(out, i, read(a, checked))), kind="parallel")
    requirement = (n > 1, Failure("value", "too few"))
    return function([a], [out], body, name="failing", sizes=[n], preconditions=(requirement,))


def test_failures_and_unmet_requirements_are_reported():
    kernel = build(failing())
    assert kernel.apply(np.array([2, 0, 1])).tolist() == [1, 2, 0]
    with pytest.raises(OutOfRangeError, match="a has 3"):
        kernel.apply(np.array([2, 0, 1 << 40]))
    with pytest.raises(ArgumentError, match="too few"):
        kernel.apply(np.array([0]))


@pytest.mark.parametrize(
    ("compiler", "target", "openmp"),
    [
        ("gcc", "native", ["-fopenmp"]),
        ("gcc", "portable", []),
        ("clang", "native", []),
        ("aarch64-linux-gnu-gcc", "neon", ["-fopenmp"]),
    ],
)
def test_kernels_link_into_one_program_without_warnings(compiler, target, openmp, tmp_path):
    target = resolve_target(target)
    kernels = [
        through_scratch("one"),
        through_scratch("two"),
        awkwardly_named(),
        calling_out(),
        failing(),
        masked_copies(4),
    ]
    kernels = [replace(kernel, body=eliminate_dead_code(kernel.body)) for kernel in kernels]
    texts = [emit(kernel, target).text for kernel in kernels] + ["int main(void) { return 0; }"]
    compile_strictly(compiler, texts, tmp_path, "-O2", *openmp, *target.flags, "-lm")


def register_tile():
    a, b, out = (
        array("a", "float32", n * 6),
        array("b", "float32", n * 64),
        array("c", "float32", 384),
    )

    def factors(r, v):
        return Broadcast(read(a, i * 6 + r), 16), read(b, i * 64 + v * 16, 16)

    sums = {(r, v): Buffer("sum", "float32", (), 16) for r in range(6) for v in range(4)}
    updates = (
        Store(s, (), Call("float32", "fma", (*factors(r, v), Load(s, ()))))
        for (r, v), s in sums.items()
    )
    return function(
        [n, a, b],
        [out],
        *(Allocate(s, "register") for s in sums.values()),
        *(Store(s, (), Broadcast(constant(0, "float32"), 16)) for s in sums.values()),
        loop(i, n, *updates),
        *(write(out, r * 64 + v * 16, Load(s, ())) for (r, v), s in sums.items()),
    )


@needs_avx512
def test_a_register_tile_stays_in_registers():
    assembly = build(register_tile(), "avx512").get_source("asm")
    assert re.search(r"vfmadd\d+ps.*zmm", assembly)
    assert re.search(r"vbroadcastss\s+-?\d*\(", assembly)
    assert not re.search(r"zmm.*\(%r[sb]p\)|\(%r[sb]p\).*zmm", assembly)


@needs_avx512
def test_selects_and_tails_use_mask_registers():
    a, out = array("a", "float32", 16), array("out", "float32", 16)
    x = read(a, 0, 16, FirstLanes(n, 16))
    store = write(out, 0, Select(x < x * x, x + x, x), FirstLanes(n, 16))
    assembly = build(function([n, a], [out], store), "avx512").get_source("asm")
    assert "kmov" in assembly
    assert not re.search(r"vpternlog|vpmovm2|vpmov.2m|vpand", assembly)


def test_a_parallel_loop_sees_scalars_of_any_type_and_writes_an_outer_register():
    half, flag, out = Var("half", "float16"), Var("flag", "bool"), array("out", "float16", 1)
    last = Buffer("last", "float16", ())
    kernel = function(
        [half, flag, n],
        [out],
        Allocate(last, "register"),
        loop(i, n, If(flag & i.equal(n - 1), Store(last, (), half * half)), kind="parallel"),
        write(out, 0, Load(last, ())),
    )
    assert build(kernel).apply(1.1, True, 9) == np.float16(1.1) * np.float16(1.1)
