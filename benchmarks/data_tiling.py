"""`tx.data_tile` against OpenBLAS and torch, and its int8 product against its own float32.

`tx.auto_schedule` is held against it on the same products.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import resolve_target

from .harness import (
    Array,
    Comparison,
    Contender,
    Group,
    Peer,
    Run,
    Unavailable,
    aligned,
    empty,
    import_torch,
    optional,
    random_array,
)

MATMUL = Group("tiled", "Data-tiled products, packing included", mean_target=1.05)
NARROW = Group("narrow", "Narrow products with a prepacked 2048x2048 operand")
FUSED = Group("tiled-variants", "Batched, fused and int8 products")
AUTOMATIC = Group("auto-tiled", "Automatic schedules against data tiling, packing included")

SHAPES = [
    *((size, size, size) for size in (256, 512, 1024, 2048)),
    (384, 3072, 768),
    (3136, 64, 576),
    (1000, 999, 1001),
]


def like(array: Array, name: str) -> te.Tensor:
    return te.placeholder(array.shape, array.dtype, name)


def tiled(a: Array, b: Array, prepack: str = "", name: str = "tensorexpr") -> Contender:
    A, B = like(a, "A"), like(b, "B")
    C = tx.ops.matmul(A, B, out_dtype="int32" if a.dtype == "int8" else None)
    plan = tx.data_tile(C, prepacked=[each for each in (A, B) if each.name == prepack])
    kernel = tx.build(plan.schedule, plan.args)
    lhs = plan.layout.lhs.pack(a) if prepack == "A" else a
    rhs = plan.layout.rhs.pack(b) if prepack == "B" else b
    c = empty((*a.shape[:-1], b.shape[-1]), C.dtype)
    return Contender(name, lambda: kernel(lhs, rhs, c), c)


def library_products(run: Run, a: Array, b: Array, note: str = "") -> list[Peer]:
    def result() -> Array:
        return empty((*a.shape[:-1], b.shape[-1]), a.dtype)

    def with_torch() -> Contender:
        torch, c = import_torch(run), result()
        x, y, z = map(torch.from_numpy, (a, b, c))
        return Contender(f"torch{note}", lambda: torch.matmul(x, y, out=z), c)

    c = result()
    blas = Contender(f"OpenBLAS{note}", lambda: np.matmul(a, b, out=c), c)
    return [blas, optional(f"torch{note}", with_torch)]


def flops(a: Array, b: Array) -> int:
    return 2 * a.size * b.shape[-1]


def product(run: Run, shape: tuple[int, int, int], dtype: str) -> Comparison:
    m, n, k = run.size(shape, quick=(24, 32, 20))
    a, b = random_array((m, k), dtype), random_array((k, n), dtype, seed=1)
    # The peak is that of float32, whose vectors have twice the lanes of float64's.
    work = flops(a, b) if dtype == "float32" else 0
    return Comparison(tiled(a, b), library_products(run, a, b), a @ b, 0.95, flops=work)


def narrow_operands(run: Run, size: int) -> tuple[Array, Array]:
    wide = run.size(2048, quick=32)
    return random_array((size, wide)), random_array((wide, wide), seed=1)


def narrow(run: Run, size: int, axis: str) -> Comparison:
    """The peers may store the large operand in either order, since it is a constant."""
    a, b = narrow_operands(run, size)
    if axis == "M":
        ours, transposed = tiled(a, b, prepack="B"), (a, aligned(b.T).T)
    else:
        a, b = b, aligned(a.T)
        ours, transposed = tiled(a, b, prepack="A"), (aligned(a.T).T, b)
    peers = [*library_products(run, a, b), *library_products(run, *transposed, ", transposed")]
    return Comparison(ours, peers, a @ b, 1.0 if size == 1 else 2.5, flops=flops(a, b))


def onednn_linear(run: Run, x: Array, w: Array, bias: Array | None, activation: str) -> Contender:
    """What torch.compile calls for a linear layer with frozen weights."""
    torch = import_torch(run)
    if not torch.backends.mkldnn.is_available():
        raise Unavailable("this torch is built without oneDNN")
    onednn, data = torch.ops.mkldnn, torch.from_numpy(x)
    weights = onednn._reorder_linear_weight(torch.from_numpy(aligned(w.T)), len(x))
    offsets = None if bias is None else torch.from_numpy(bias)
    call = partial(onednn._linear_pointwise, data, weights, offsets, activation, [], "")
    return Contender("oneDNN, prepacked", call)


def narrow_against_onednn(run: Run, size: int) -> Comparison:
    a, b = narrow_operands(run, size)
    peer = optional("oneDNN, prepacked", partial(onednn_linear, run, a, b, None, "none"))
    return Comparison(tiled(a, b, prepack="B"), [peer], a @ b, 1.0, flops=flops(a, b))


for dtype in ("float32", "float64"):
    for shape in SHAPES:
        label = f"{dtype} {'x'.join(map(str, shape))}"
        MATMUL.cases[label] = partial(product, shape=shape, dtype=dtype)

NARROW.cases["M = 1"] = partial(narrow, size=1, axis="M")
for size in (3, 8, 16):
    NARROW.cases[f"M = {size}"] = partial(narrow, size=size, axis="M")
    NARROW.cases[f"N = {size}"] = partial(narrow, size=size, axis="N")
    NARROW.cases[f"M = {size}, against oneDNN"] = partial(narrow_against_onednn, size=size)


@FUSED.case("64 batches of 128x128x64")
def batched(run: Run) -> Comparison:
    batch, m, n, k = run.size((64, 128, 128, 64), quick=(2, 24, 32, 8))
    a, b = random_array((batch, m, k)), random_array((batch, k, n), seed=1)
    return Comparison(tiled(a, b), library_products(run, a, b), a @ b, 1.1, flops=flops(a, b))


@FUSED.case("512x1024x1024 with bias and ReLU")
def with_epilogue(run: Run) -> Comparison:
    m, n, k = run.size((512, 1024, 1024), quick=(24, 32, 20))
    x, w, bias = random_array((m, k)), random_array((k, n), seed=1), random_array(n, seed=2)
    Y, Bias = tx.ops.matmul(like(x, "X"), like(w, "W")), like(bias, "bias")
    plan = tx.data_tile(te.compute((m, n), lambda i, j: te.max(Y[i, j] + Bias[j], 0.0), "out"))
    kernel, ours, theirs = tx.build(plan.schedule, plan.args), empty((m, n)), empty((m, n))

    def with_numpy() -> Any:
        return np.maximum(np.add(np.matmul(x, w, out=theirs), bias, out=theirs), 0, out=theirs)

    def with_torch() -> Contender:
        torch, result = import_torch(run), empty((m, n))
        *operands, out = map(torch.from_numpy, (bias, x, w, result))
        return Contender("torch", lambda: torch.addmm(*operands, out=out).relu_(), result)

    return Comparison(
        Contender("tensorexpr", lambda: kernel(x, w, bias, ours), ours),
        [Contender("OpenBLAS", with_numpy, theirs), optional("torch", with_torch)],
        np.maximum(x @ w + bias, 0),
        1.1,
        flops=flops(x, w),
    )


@FUSED.case("int8 1024x1024x1024, against our float32")
def quantized(run: Run) -> Comparison:
    size = run.size(1024, quick=32)
    a, b = random_array((size, size), "int8"), random_array((size, size), "int8", seed=1)
    floats = tiled(aligned(a.astype("float32")), aligned(b.astype("float32")), name="float32")
    has_vnni = any("vnni" in feature for feature in resolve_target().features)
    expected = a.astype("float64") @ b.astype("float64")
    return Comparison(tiled(a, b), [floats], expected, 3.0 if has_vnni else None)


def both_ways(out: te.Tensor, arrays: list[Array]) -> tuple[Contender, Contender]:
    """By `auto_schedule` and by `data_tile`."""
    plan = tx.data_tile(out)

    def contender(name: str, schedule: te.Schedule) -> Contender:
        kernel, result = tx.build(schedule, plan.args), empty(tuple(map(int, out.shape)), out.dtype)
        return Contender(name, lambda: kernel(*arrays, result), result)

    return contender("auto_schedule", tx.auto_schedule(out)), contender("data_tile", plan.schedule)


def automatic(run: Run, shape: tuple[int, ...], dtype: str, epilogue: bool = False) -> Comparison:
    *batch, m, n, k = run.size(shape, quick=tuple(min(size, 24) for size in shape))
    arrays = [random_array((*batch, m, k), dtype), random_array((*batch, k, n), dtype, seed=1)]
    out = tx.ops.matmul(*map(like, arrays, "AB"), out_dtype="int32" if dtype == "int8" else None)
    expected = arrays[0].astype("float64") @ arrays[1].astype("float64")
    if epilogue:
        arrays.append(bias := random_array(n, seed=2))
        out, expected = tx.ops.relu(out + like(bias, "bias")), np.maximum(expected + bias, 0)
    ours, theirs = both_ways(out, arrays)
    return Comparison(ours, [theirs], expected, 0.95)


for dtype, shape in [
    *((dtype, shape) for dtype in ("float32", "float64") for shape in SHAPES),
    *(("float32", (size, 2048, 2048)) for size in (1, 3, 8, 16)),
    *(("float32", (2048, size, 2048)) for size in (3, 8, 16)),
    ("float32", (64, 128, 128, 64)),
    *(("int8", (size, size, size)) for size in (256, 1024)),
]:
    label = f"{dtype} {'x'.join(map(str, shape))}"
    AUTOMATIC.cases[label] = partial(automatic, shape=shape, dtype=dtype)
AUTOMATIC.cases["512x1024x1024 with bias and ReLU"] = partial(
    automatic, shape=(512, 1024, 1024), dtype="float32", epilogue=True
)


@FUSED.case("two-layer MLP, against auto_schedule")
def two_layers(run: Run) -> Comparison:
    batch, width, hidden = run.size((256, 512, 1024), quick=(19, 35, 70))
    shapes = (batch, width), (width, hidden), (hidden, width)
    x, w, v = arrays = [random_array(shape, seed=seed) for seed, shape in enumerate(shapes)]
    X, W, V = map(like, arrays, "XWV")
    theirs, ours = both_ways(tx.ops.matmul(tx.ops.relu(tx.ops.matmul(X, W)), V), arrays)
    return Comparison(ours, [theirs], np.maximum(x @ w, 0) @ v, 0.95)
