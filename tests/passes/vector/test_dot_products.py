import shutil
import subprocess

import ml_dtypes
import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.ir.stmt import all_nodes
from tensorexpr.ir.vector import DotProduct
from tests.support.contractions import HOST_TARGETS, INT8, contraction, values

PAIRS = [
    ("int8", "int8", 4),
    ("int8", "uint8", 4),
    ("uint8", "uint8", 4),
    ("int16", "int16", 2),
    ("uint8", "int16", 2),
]


def dot_products(schedule, args, target="native"):
    function = tx.lower(schedule, args).trace(target)["dot_products"]
    return [node for node in all_nodes(function.body) if isinstance(node, DotProduct)]


def row_sums(A, B, taps):
    """A stage that is written out term by term."""
    return te.compute(
        A.shape[:1],
        lambda i: sum(A[i, p].astype("int32") * B[i, q].astype("int32") for p, q in taps),
    )


def vectorized(outputs):
    s = te.create_schedule([out.op for out in outputs])
    for out in outputs:
        s[out].vectorize(s[out].split(out.op.axis[0], 16)[1])
    return s


@pytest.mark.parametrize("target", HOST_TARGETS)
def test_dot_products_are_exact_for_all_signs_on_every_target(target):
    random, inputs, outputs, arrays, expected = np.random.default_rng(0), [], [], [], []
    for *types, depth in PAIRS:
        inputs += [te.placeholder((67, depth), dtype) for dtype in types]
        outputs.append(row_sums(*inputs[-2:], [(tap, tap) for tap in range(depth)]))
        a, b = (values(random, (67, depth), dtype) for dtype in types)
        for array in a, b:
            array[0], array[1] = np.iinfo(array.dtype).min, np.iinfo(array.dtype).max
        arrays += a, b
        expected.append((a.astype("int64") * b).sum(axis=1).astype("int32"))
    s, args = vectorized(outputs), [*inputs, *outputs]
    read = {(node.a.dtype, node.b.dtype) for node in dot_products(s, args, target)}
    assert len(read) == 4
    np.testing.assert_array_equal(tx.build(s, args, target).apply(*arrays), expected)


@pytest.mark.parametrize(
    ("taps", "count"),
    [
        ([(0, 0), (1, 1), (2, 2)], 0),
        ([(0, 1), (1, 0), (2, 2), (3, 3)], 0),
        ([(3, 3), (0, 0), (0, 0), (2, 2), (1, 1)], 1),
    ],
)
def test_only_whole_groups_of_matching_elements_are_taken(taps, count):
    A, B = (te.placeholder((16, 4), "int8") for _ in range(2))
    C = row_sums(A, B, taps)
    s, random = vectorized([C]), np.random.default_rng(0)
    assert len(dot_products(s, [A, B, C], "avx512")) == count
    a, b = (values(random, (16, 4), "int8") for _ in range(2))
    expected = sum(a[:, p].astype("int32") * b[:, q] for p, q in taps)
    np.testing.assert_array_equal(tx.build(s, [A, B, C]).apply(a, b), expected)


@pytest.mark.parametrize(
    ("target", "instruction"),
    [("avx512vnni", "vpdpbusd"), ("avxvnni", "vpdpbusd"), ("neon-dotprod", "sdot")],
)
def test_a_tiled_int8_product_uses_the_four_way_instruction(target, instruction):
    plan = tx.data_tile(contraction(types=INT8, m=2, n=64, k=8)[2], target)
    assert {node.depth for node in dot_products(plan.schedule, plan.args, target)} == {4}
    assert instruction in tx.build(plan.schedule, plan.args, target).get_source()


@pytest.mark.parametrize("target", [HOST_TARGETS[0], "portable"])
@pytest.mark.parametrize("form", ["mk,kn->mn", "mk,nk->mn"])
def test_bfloat16_products_are_added_in_pairs(form, target):
    A, B, C = args = contraction(form, ("bfloat16", "bfloat16", "float32"), m=7, n=22, k=13)
    plan, random = tx.data_tile(C, "avx512bf16"), np.random.default_rng(0)
    assert {node.dtype for node in dot_products(plan.schedule, args, target)} == {"float32"}
    a, b = (random.integers(-99, 99, list(map(int, each.shape))) / 4 for each in (A, B))
    a[2, -1] = np.inf  # the padding beside it must not make a NaN
    found = tx.build(plan.schedule, args, target).apply(
        *(x.astype(ml_dtypes.bfloat16) for x in (a, b))
    )
    np.testing.assert_array_equal(found, np.einsum(form, a, b))


@pytest.mark.parametrize("strict_fp", [False, True])
def test_a_bfloat16_matmul_takes_its_instruction_unless_the_order_is_strict(strict_fp):
    A, B = (te.placeholder((32, 32), "bfloat16") for _ in range(2))
    C = A @ B
    kernel = tx.build(
        tx.auto_schedule(C, "avx512bf16"), [A, B, C], "avx512bf16", strict_fp=strict_fp
    )
    assert ("vdpbf16ps" in kernel.get_source()) != strict_fp


@pytest.mark.parametrize("types", [INT8, ("uint8", "int8", "int32"), ("uint8", "uint8", "int32")])
def test_arms_dot_products_are_exact_under_emulation(types, tmp_path):
    if not all(map(shutil.which, ["aarch64-linux-gnu-gcc", "qemu-aarch64"])):
        pytest.skip("needs aarch64-linux-gnu-gcc and qemu-aarch64")
    plan = tx.data_tile(contraction(types=types, m=2, n=19, k=13)[2], "neon-dotprod")
    kernel = tx.build(plan.schedule, plan.args, "neon-dotprod", "product")
    kernel.export(tmp_path)
    random = np.random.default_rng(0)
    a, b = values(random, (2, 13), types[0]), values(random, (13, 19), types[1])
    (tmp_path / "main.c").write_text(
        f"""
        #include <stdio.h>
        #include "product.h"
        int main(void) {{
          {types[0]}_t a[] = {{{", ".join(map(str, a.flat))}}};
          {types[1]}_t b[] = {{{", ".join(map(str, b.flat))}}};
          int32_t c[2 * 19];
          return product(a, b, c) || !fwrite(c, sizeof c, 1, stdout);
        }}
        """
    )
    compiler = ["aarch64-linux-gnu-gcc", "-O1", "-static", *kernel.target.flags]
    subprocess.run([*compiler, "main.c", "product.c"], cwd=tmp_path, check=True)
    output = subprocess.check_output(["qemu-aarch64", "-cpu", "max", "a.out"], cwd=tmp_path)
    np.testing.assert_array_equal(np.frombuffer(output, "int32"), (a.astype("int32") @ b).flat)
