"""Contractions for the data tiling tests. As a script, it checks random ones under sanitizers."""

import sys

import numpy as np

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks

HOST_TARGETS = [name for name, target in TARGETS.items() if not host_lacks(target)]
TYPES = [
    ("float32", "float32", "float32"),
    ("float64", "float64", "float64"),
    ("int8", "int8", "int32"),
    ("uint8", "int8", "int32"),
    ("uint8", "uint8", "int32"),
    ("int16", "int16", "int32"),
    ("float16", "float32", "float32"),
]
FLOAT32, FLOAT64, INT8 = TYPES[:3]
FORMS = [
    "mk,kn->mn",
    "mk,nk->mn",
    "km,kn->mn",
    "bmk,bkn->bmn",
    "kbm,nbk->nbm",
    "mk,k->m",
    "k,kn->n",
]
MANY_AXES = [
    "amk,kn->amn",
    "mjk,jkn->mn",
    "bjmk,cbnkj->cbmn",
    "mk,kcn->mcn",
    "abmk,abkn->abmn",
    "kam,k->ma",
]


def contraction(form="mk,kn->mn", types=FLOAT32, **sizes):
    lhs, rhs, result = form.replace("->", ",").split(",")
    A = te.placeholder([sizes[axis] for axis in lhs], types[0], "A")
    B = te.placeholder([sizes[axis] for axis in rhs], types[1], "B")
    over = {axis: te.reduce_axis((0, sizes[axis]), axis) for axis in lhs if axis not in result}

    def body(*indices):
        at = dict(zip(result, indices, strict=True), **over)
        a, b = A(*map(at.get, lhs)), B(*map(at.get, rhs))
        return te.sum(a.astype(types[2]) * b.astype(types[2]), axis=list(over.values()))

    return A, B, te.compute([sizes[axis] for axis in result], body, "C")


def values(random, shape, dtype):
    """Integers over their whole range, or floats whose sums are exact in any order."""
    if np.dtype(dtype).kind == "f":
        return random.integers(-9, 10, shape).astype(dtype)
    limits = np.iinfo(dtype)
    return random.integers(limits.min, limits.max, shape, dtype, endpoint=True)


def operand_layout(plan, tensor):
    return plan.layout.lhs if plan.layout.lhs.access.tensor is tensor else plan.layout.rhs


def check(form, types, sizes, target="native", prepacked="", symbolic="", tile=None, **options):
    """Builds one kernel, and compares it with NumPy at each of `sizes`."""
    A, B, C = contraction(form, types, **sizes[0] | {axis: te.var(axis) for axis in symbolic})
    packed = [tensor for tensor in (A, B) if tensor.name in prepacked]
    plan = tx.data_tile(C, target, packed, tile)
    kernel = tx.build(plan.schedule, plan.args, target, **options)
    random = np.random.default_rng(0)
    for size in sizes:
        shapes = [[size[axis] for axis in axes] for axes in form.split("->")[0].split(",")]
        arrays = [values(random, *pair) for pair in zip(shapes, types, strict=False)]
        expected = np.einsum(form, *(array.astype("int64") for array in arrays)).astype(types[2])
        given = [
            operand_layout(plan, tensor).pack(array) if tensor in packed else array
            for tensor, array in zip((A, B), arrays, strict=True)
        ]
        numbers = [size[var.name] for var in plan.args[2:-1]]
        result = np.full_like(expected, 77, order="C")
        kernel(*given, *numbers, result)
        case = form, types, size, target, prepacked, symbolic, tile
        np.testing.assert_array_equal(result, expected, err_msg=str(case))
    return kernel


def random_sizes(random):
    """From 1 to 70, and narrow about half the time."""
    m, n, k = (int(random.integers(1, random.choice([17, 71, 71]))) for _ in range(3))
    return {
        "m": m,
        "n": n,
        "k": k,
    } | {axis: int(random.integers(1, 4)) for axis in "bacj"}


def check_random(seed, target, **options):
    random = np.random.default_rng(seed)
    prepacked = str(random.choice(["", "", "A", "B", "AB"]))
    form, types = FORMS[seed % len(FORMS)], TYPES[seed // 2 % len(TYPES)]
    check(form, types, [random_sizes(random)], target, prepacked, **options)


if __name__ == "__main__":
    for seed in map(int, sys.argv[1:]):
        check_random(seed, HOST_TARGETS[seed % len(HOST_TARGETS)], sanitize=True)
