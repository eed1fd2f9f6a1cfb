import copy
import pickle

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.contractions import INT8, contraction

IREE_TILES = {"avx512": (16, 16, 1), "avx2": (8, 8, 1), "sse": (8, 4, 1), "neon": (8, 8, 1)}


def encode(m, n, k=250, **options):
    return tx.encoding(contraction(m=m, n=n, k=k, **options)[2])


def operands(layout):
    return layout.lhs, layout.rhs, layout.result


# fmt: off
CHECKS = [
    (100, 500, "avx512", (16, 16, 1), [(7, 250, 16, 1), (32, 250, 16, 1), (7, 32, 16, 16)],
     [112000, 512000, 229376], [131072, 524288, 262144]),
    (100, 500, "avx2", (8, 8, 1), [(13, 250, 8, 1), (63, 250, 8, 1), (13, 63, 8, 8)],
     [104000, 504000, 209664], [131072, 524288, 262144]),
    (100, 500, "sse", (8, 4, 1), [(13, 250, 8, 1), (125, 250, 4, 1), (13, 125, 8, 4)],
     [104000, 500000, 208000], [131072, 524288, 262144]),
    (3, 500, "avx512", (4, 16, 1), [(1, 250, 4, 1), (32, 250, 16, 1), (1, 32, 4, 16)],
     [4000, 512000, 8192], [4096, 524288, 8192]),
    (500, 3, "avx512", (16, 4, 1), [(32, 250, 16, 1), (1, 250, 4, 1), (1, 32, 4, 16)],
     [512000, 4000, 8192], [524288, 4096, 8192]),
    (1, 500, "avx2", (1, 8, 1), [(1, 250, 1, 1), (63, 250, 8, 1), (1, 63, 1, 8)],
     [1000, 504000, 2016], [1024, 524288, 2048]),
    (4, 4, "avx512", (4, 16, 1), [(1, 250, 4, 1), (1, 250, 16, 1), (1, 1, 4, 16)],
     [4000, 16000, 256], [4096, 32768, 512]),
]
# fmt: on


@pytest.mark.parametrize(("m", "n", "target", "tile", "shapes", "sizes", "old_sizes"), CHECKS)
def test_layouts_follow_irees_rules(m, n, target, tile, shapes, sizes, old_sizes):
    encoding = encode(m, n)
    layout = encoding.specialize(target, tile=IREE_TILES[target])
    assert (layout.tile, layout.transposed) == (tile, n == 3)
    assert [each.shape for each in operands(layout)] == shapes
    assert [each.nbytes for each in operands(layout)] == sizes
    pairs = zip(encoding.iteration_sizes, encoding.round_dims_to, strict=True)
    m, n, k = (-(-size // step) * step for size, step in pairs)
    assert [4 * m * k, 4 * n * k, 4 * m * n] == old_sizes


def test_a_matvec_is_a_transposed_narrow_product():
    for form in "mk,k->m", "mk,kn->mn":
        layout = encode(16, 1, 16, form=form).specialize("neon", tile=(8, 8, 1))
        assert [x.shape for x in operands(layout)] == [(2, 16, 8, 1), (1, 16, 1, 1), (1, 2, 1, 8)]


@pytest.mark.parametrize(
    ("m", "n", "narrow"),
    [(3, 500, (4, None)), (16, 17, (16, None)), (17, 500, (None, None)), (4, 3, (None, 4))],
)
def test_only_the_smaller_size_is_narrow_and_only_up_to_16(m, n, narrow):
    encoding = encode(m, n)
    assert (encoding.narrow_m, encoding.narrow_n) == narrow


def test_a_symbolic_size_is_never_narrow():
    m, n = te.var("m"), te.var("n")
    layouts = [encode(*mn).specialize("avx512", (16, 16, 1)) for mn in [(m, n), (3, n), (m, 3)]]
    assert [(each.tile, each.transposed) for each in layouts] == [
        ((16, 16, 1), False),
        ((4, 16, 1), False),
        ((16, 4, 1), True),
    ]
    assert encode(m, 3).iteration_sizes == (None, 3, 250)


def test_symbolic_storage_follows_the_same_formula():
    m, n = te.var("m"), te.var("n")
    encoding, sizes = encode(m, n), {m: 100, n: 500}
    layout = encoding.specialize("avx512", (16, 16, 1), sizes)
    assert [each.nbytes for each in operands(layout)] == [112000, 512000, 229376]
    assert encoding.result.nbytes("sse", (8, 4, 1), {m: 1 << 20, n: 1 << 20}) == 1 << 42
    assert "n" in str(encoding.rhs.nbytes(["sse", "avx512"]))


def test_bytes_are_padded_along_k():
    encoding = encode(3, 500, 251, types=INT8)
    layout = encoding.specialize("avx512vnni", tile=(16, 16, 2))
    assert encoding.element_types == INT8
    assert layout.tile == (4, 16, 2)
    assert [each.nbytes for each in operands(layout)] == [1008, 129024, 8192]


def test_a_buffer_for_several_layouts_takes_the_largest_total():
    encoding = encode(9, 17)
    layouts = [encoding.specialize("avx2", tile) for tile in [(4, 8, 1), (2, 16, 1)]]
    assert [layout.result.nbytes for layout in layouts] == [1152, 1280]
    assert encoding.result.nbytes(layouts) == 1280
    assert encode(100, 500).rhs.nbytes(["sse", "avx2", "avx512"]) == 512000


def test_packing_orders_the_tiles_and_pads_with_zeros():
    matrix = np.arange(1, 16, dtype="float32").reshape(3, 5)
    lhs = encode(3, 40, 5).specialize("sse", (2, 4, 2)).lhs.pack(matrix)
    rhs = encode(5, 5, 3).specialize("sse", (2, 4, 2)).rhs.pack(matrix)
    assert lhs.reshape(-1, 4).tolist() == [
        [1, 2, 6, 7], [3, 4, 8, 9], [5, 0, 10, 0], [11, 12, 0, 0], [13, 14, 0, 0], [15, 0, 0, 0],
    ]  # fmt: skip
    assert rhs.reshape(-1, 8).tolist() == [
        [1, 6, 2, 7, 3, 8, 4, 9], [11, 0, 12, 0, 13, 0, 14, 0],
        [5, 10, 0, 0, 0, 0, 0, 0], [15, 0, 0, 0, 0, 0, 0, 0],
    ]  # fmt: skip


@pytest.mark.parametrize("form", ["mk,kn->mn", "kbm,nbk->nbm", "mk,k->m", "k,kn->n"])
@pytest.mark.parametrize("is_symbolic", [False, True])
def test_unpack_undoes_pack(form, is_symbolic):
    sizes = {"b": 2, "m": 37, "n": 3, "k": 11}
    declared = {axis: te.var(axis) for axis in sizes} if is_symbolic else sizes
    tensors = contraction(form, **declared)
    layout = tx.encoding(tensors[2]).specialize("avx2", (8, 8, 2))
    for operand in operands(layout):
        axes = form.replace("->", ",").split(",")[tensors.index(operand.access.tensor)]
        array = np.random.default_rng(0).random([sizes[axis] for axis in axes], "float32")
        np.testing.assert_array_equal(operand.unpack(operand.pack(array)), array)


def test_roles_come_from_the_access_maps():
    encoding = encode(5, 6, 7, b=2, form="bkn,bkm->bmn")
    assert (encoding.lhs.tensor.name, encoding.rhs.tensor.name) == ("B", "A")
    assert encoding.iteration_sizes == (5, 6, 7)
    assert encoding.user_indexing_maps == (
        ("batch", "K", "M"),
        ("batch", "K", "N"),
        ("batch", "M", "N"),
    )


def test_of_several_axes_of_a_kind_the_last_wide_one_is_tiled():
    encoding = encode(40, 6, 20, a=3, j=2, form="makj,jkn->man")
    assert encoding.iteration_sizes == (120, 6, 40)
    assert encoding.user_indexing_maps[0] == ("M", "M_1", "K", "K_1")
    layout = encoding.specialize("avx2", (4, 8, 1))
    assert layout.lhs.shape == (3, 2, 5, 20, 8, 1)
    array = np.random.default_rng(0).random((40, 3, 20, 2), "float32")
    np.testing.assert_array_equal(layout.lhs.unpack(layout.lhs.pack(array)), array)


@pytest.mark.parametrize(
    ("target", "lanes", "tiles"),
    [
        ("avx512", 16, [(6, 4), (8, 3), (8, 3), (4, 4), (2, 4), (1, 4)]),
        ("avx2", 8, [(6, 2), (4, 3), (4, 3), (4, 2), (2, 4), (1, 4)]),
    ],
)
def test_the_default_tiles_stay_those_that_arrays_were_packed_for(target, lanes, tiles):
    found = [encode(m, 960).specialize(target).tile for m in (99, 16, 8, 4, 2, 1)]
    assert found == [(rows, vectors * lanes, 1) for rows, vectors in tiles]


A, B = te.placeholder((8, 8), name="A"), te.placeholder((8, 8), name="B")
k, r = te.reduce_axis((0, 4), "k"), te.reduce_axis((0, 4), "r")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda i, j: A[i, j] * B[i, j], "no reduction"),
        (lambda i, j: te.max(A[i, k] * B[k, j], axis=k), "not a sum of products"),
        (lambda i, j: te.sum(A[i, k] + B[k, j], axis=k), "not a sum of products"),
        (lambda i, j: te.sum(A[i, k] * B[k, j] * A[j, k], axis=k), "not one element"),
        (
            lambda i, j: te.sum(A[i, k] * B[r, j], axis=[k, r]),
            "does not depend on the reduce axis k",
        ),
        (lambda i, j: te.sum(A[i, k] * B[k, j], axis=k, where=k < i), "only where"),
        (lambda i, j: te.sum(A[i + k, k] * B[k, j], axis=k), "distinct plain axes"),
        (lambda i, j: te.sum(A[i, k] * B[i, j], axis=k), "does not depend on the reduce axis"),
        (lambda i, j: te.sum(A[i, k] * B[k, 0], axis=k), "no operand depends on axis j"),
    ],
)
def test_what_is_no_contraction_is_refused_with_the_reason(body, reason):
    for function in tx.encoding, tx.data_tile:
        with pytest.raises(tx.Error, match=f"stage C is not a contraction.*{reason}"):
            function(te.compute((4, 4), body, "C"))


def test_bad_arguments_are_refused():
    a, _, c = contraction(m=8, n=8, k=4)
    layout = tx.encoding(c).specialize()
    for call, reason in [
        (lambda: tx.encoding(c).specialize(tile=(4, 0, 1)), "three positive integers"),
        (lambda: tx.encoding(c).specialize("cuda"), "no target"),
        (lambda: tx.encoding(c).specialize(sizes={"n": 3}), "te.var"),
        (lambda: encode(99, 99).rhs.nbytes([layout]), "layout of another contraction"),
        (lambda: layout.lhs.pack([[1.0], [1.0, 2.0]]), "is not an array"),
        (lambda: tx.data_tile(c, prepacked=[A]), "not an operand of C"),
        (lambda: tx.data_tile(te.compute((8, 8), lambda i, j: c[j, i])), "not an elementwise"),
        (lambda: layout.lhs.pack(np.zeros((4, 8), a.dtype)), r"has shape \(8, 4\)"),
        (lambda: layout.lhs.pack(np.zeros((8, 4))), "has dtype float32"),
        (lambda: layout.lhs.unpack(np.zeros((8, 4), a.dtype)), "packed shape"),
    ]:
        with pytest.raises(tx.Error, match=reason):
            call()


def test_a_buffer_packed_for_another_layout_is_refused_even_if_its_shape_matches(tmp_path):
    _, b, c = contraction(m=20, n=20, k=5)
    plan = tx.data_tile(c, prepacked=[b], tile=(4, 4, 1))
    kernel = tx.build(plan.schedule, plan.args)
    kernel.export(tmp_path)
    ones = np.ones((20, 5), "float32")
    right = plan.layout.rhs.pack(ones.T)
    other_role = plan.layout.lhs.pack(ones)
    other_size = encode(20, 19, 5).specialize(tile=(4, 4, 1)).rhs.pack(ones[:19].T)
    other_tile = tx.encoding(c).specialize(tile=(4, 2, 1)).rhs.pack(ones.T).reshape(right.shape)
    for call in kernel, tx.load(tmp_path):
        for accepted in right, np.asarray(right):
            assert (call.apply(ones, accepted) == 5).all()
        for wrong in other_role, other_size, other_tile:
            for twin in (
                wrong,
                wrong.copy(),
                copy.deepcopy(wrong),
                pickle.loads(pickle.dumps(wrong)),
            ):
                with pytest.raises(tx.Error, match="packed for another layout"):
                    call(ones, twin, np.empty((20, 20), "float32"))
    with pytest.raises(tx.Error, match="packed for another layout"):
        plan.layout.rhs.unpack(other_role)
    with pytest.raises(tx.Error, match="must have rank 4"):
        kernel.apply(ones, ones.T)


def test_sizes_may_be_given_by_name():
    encoding = encode(100, te.var("n"))
    assert encoding.specialize("avx2", (8, 8, 1), {"n": 500}).rhs.nbytes == 504000
    assert encoding.rhs.nbytes("avx2", (8, 8, 1), {"n": 500}) == 504000


def test_prepacked_may_be_a_set_or_none():
    _, b, c = contraction(m=20, n=20, k=5)
    assert tx.data_tile(c, prepacked={b}).args[1].name == "B.packed"
    assert tx.data_tile(c, prepacked=None).args[1] is b


def test_a_product_that_wraps_before_its_cast_is_refused_with_the_remedy():
    a, k = te.placeholder((4, 4), "int8"), te.reduce_axis((0, 4))
    c = te.compute((4, 4), lambda i, j: te.sum((a[i, k] * a[k, j]).astype("int32"), axis=k))
    with pytest.raises(tx.Error, match=r"multiplies in int8.*Cast each factor"):
        tx.encoding(c)
