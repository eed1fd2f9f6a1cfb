import array

import numpy as np
import pytest

from tensorexpr.ir.arrays import numpy_type
from tensorexpr.ir.dtypes import ELEMENT_TYPES, limits
from tensorexpr.ir.errors import ArgumentError, ArgumentTypeError, OutOfRangeError
from tests.support import runtime_kernels as kernels
from tests.support.runtime_kernels import compiled

same = np.testing.assert_array_equal


@pytest.fixture(scope="module")
def add():
    return compiled(kernels.add())


@pytest.fixture(scope="module")
def reverse():
    return compiled(kernels.reverse_twice())


def ramp(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def unaligned(a):
    moved = np.ndarray(a.shape, a.dtype, np.zeros(a.nbytes + 1, np.uint8), 1)
    moved[...] = a
    return moved


LAYOUTS = {
    "dense": np.copy,
    "fortran": np.asfortranarray,
    "slice": lambda a: np.repeat(a, 2, axis=1)[:, ::2],
    "negative strides": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "byte-swapped": lambda a: a.astype(a.dtype.newbyteorder()),
    "subclass": lambda a: np.ma.array(a.copy()),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_clean_result(add, layout):
    a = ramp(3, 5)
    for _ in range(2):  # the second call finds the first one's plan
        out = layout(np.zeros_like(a))
        add(layout(a), a * 2, out)
        same(out, a * 3)


def test_a_strided_output_leaves_its_gaps_alone(add):
    whole = np.full((3, 10), -1, "float32")
    add(ramp(3, 5), ramp(3, 5), whole[:, ::2])
    same(whole[:, ::2], ramp(3, 5) * 2)
    same(whole[:, 1::2], -1)


def test_inputs_may_be_broadcast_or_read_only(add):
    frozen = np.frombuffer(ramp(3, 5).tobytes(), "float32").reshape(3, 5)
    same(add.apply(frozen, np.broadcast_to(ramp(5), (3, 5))), ramp(3, 5) + ramp(5), strict=True)


def test_arrays_may_be_empty_or_have_no_dimensions(add):
    assert add.apply(ramp(0, 4), ramp(0, 4)).shape == (0, 4)
    scalar = compiled(kernels.add(rank=0))
    same(scalar.apply(np.float32(2), np.array(3, "float32")), np.array(5, "float32"), strict=True)
    with pytest.raises(ArgumentError, match="output C is read-only"):
        scalar(np.float32(2), np.float32(3), np.float32(0))


def test_memory_maps_and_buffers_are_used_in_place(add, reverse, tmp_path):
    ramp(3, 5).tofile(tmp_path / "in")
    source = np.memmap(tmp_path / "in", "float32", "r", shape=(3, 5))
    add(source, source, np.memmap(tmp_path / "out", "float32", "w+", shape=(3, 5)))
    same(np.fromfile(tmp_path / "out", "float32"), ramp(15) * 2)
    out = array.array("f", [0, 0])
    reverse(out, array.array("f", [1, 2]), 1, ramp(2))
    assert list(out) == [2, 1]


def test_dlpack_objects_are_used_in_place(add):
    class Foreign:
        def __init__(self, a):
            self.__dlpack__, self.__dlpack_device__ = a.__dlpack__, a.__dlpack_device__

    same(add.apply(Foreign(ramp(5, 3).T), ramp(3, 5)), ramp(5, 3).T + ramp(3, 5))


def test_torch_tensors_are_used_in_place(add):
    torch = pytest.importorskip("torch")
    a, out = torch.arange(15.0).reshape(3, 5), torch.zeros(5, 3).T
    add(a, a, out)
    assert torch.equal(out, a * 2)
    with pytest.raises(ArgumentTypeError, match="needs a gradient"):
        add(a.clone().requires_grad_(), a, out)


@pytest.mark.parametrize("shift", [-9, -3, 0, 3, 9])
def test_an_output_may_overlap_an_input(reverse, shift):
    reverse(ramp(10), ramp(10), 2, ramp(10))
    memory = ramp(30)
    reverse(memory[10 + shift : 20 + shift], memory[10:20], 2, other := ramp(10))
    same(memory[10 + shift : 20 + shift], np.arange(19, 9, -1))
    same(other, np.arange(19, 9, -1) * 2)


def test_overlap_is_noticed_after_a_call_without_it(add):
    add(ramp(1, 64), ramp(1, 64), ramp(1, 64))
    memory = ramp(1, 65)
    add(memory[:, :64], memory[:, :64], memory[:, 1:])
    same(memory[:, 1:], ramp(1, 64) * 2)


def test_outputs_may_interleave_but_not_overlap(reverse):
    memory = ramp(8)
    reverse(memory[::2], ramp(4), 10, memory[1::2])
    same(memory, [3, 30, 2, 20, 1, 10, 0, 0])
    with pytest.raises(ArgumentError, match="outputs B and C share memory"):
        reverse(memory[:4], ramp(4), 10, memory[3:7])


@pytest.mark.parametrize(
    "first, error, message",
    [
        (np.zeros((3, 5)), ArgumentTypeError, "A must have dtype float32, but .* float64"),
        (ramp(15), ArgumentError, "A must have rank 2"),
        (ramp(3, 4), ArgumentError, r"B must have shape \(3, 4\).* n = 4 from A"),
        (ramp(3, 5).tolist(), ArgumentTypeError, "A must be an array, but was given a list"),
        (None, ArgumentTypeError, "A must be an array"),
        (np.ma.masked_equal(ramp(3, 5), 1), ArgumentError, "masked elements"),
    ],
)
def test_a_wrong_argument_is_refused_before_anything_is_written(add, first, error, message):
    add(ramp(3, 5), ramp(3, 5), ramp(3, 5))
    out = np.full((3, 5), 7, "float32")
    with pytest.raises(error, match=message):
        add(first, ramp(3, 5), out)
    same(out, 7)


def test_an_output_that_cannot_hold_the_result_is_refused(add):
    a, frozen = ramp(3, 5), ramp(3, 5)
    add(a, a, frozen)
    add(a, a, ramp(3, 10)[:, ::2])
    frozen.flags.writeable = False
    for out in (frozen, np.lib.stride_tricks.as_strided(ramp(5), (3, 5), (0, 4))):
        with pytest.raises(ArgumentError, match="output C is read-only or broadcast"):
            add(a, a, out)


def test_a_wrong_count_says_how_to_call(add):
    with pytest.raises(TypeError, match=r"takes 3 arguments .* given 2.* use apply"):
        add(ramp(1, 1), ramp(1, 1))
    with pytest.raises(TypeError, match="apply takes no outputs"):
        add.apply(ramp(1, 1), ramp(1, 1), ramp(1, 1))


@pytest.mark.parametrize("dtype", ELEMENT_TYPES)
def test_scalars_keep_every_bit(dtype):
    echo = compiled(kernels.echo(dtype), optimize=0)
    for value in np.array([*limits(dtype), 1 / 3], object).astype(numpy_type(dtype)):
        same(echo.apply(value), value, strict=True)
        same(echo.apply(value.item()), value, strict=True)


def test_a_scalar_that_does_not_fit_is_refused():
    echo = compiled(kernels.echo("int32"), optimize=0)
    echo.apply(1)
    with pytest.raises(ArgumentError, match="outside the range of int32"):
        echo.apply(2**31)
    with pytest.raises(ArgumentTypeError, match="Pass an integer"):
        echo(1.0, np.zeros((), "int32"))


def test_each_call_checks_its_own_scalars(reverse):
    gather, a, at, out = (
        compiled(kernels.gather()),
        np.arange(5.0),
        np.int32([1] * 6),
        np.ones((2, 1)),
    )
    gather(a, at, 2, out)
    with pytest.raises(ArgumentError, match=r"Out must have shape \(3, 1\)"):
        gather(a, at, 3, out)
    for scale in (1.0, 2.5, float("inf"), float("nan"), 3):
        reverse(ramp(1), ramp(1) + 1, scale, scaled := ramp(1))
        same(scaled, [scale])
    with pytest.raises(ArgumentError, match="outside the range of float32"):
        reverse(ramp(1), ramp(1), 1e39, ramp(1))


def test_a_kernels_own_failures_become_errors_with_the_sizes():
    gather, a = compiled(kernels.gather()), np.arange(5.0)
    same(gather.apply(a, np.int32([4, 9, 1, 9]), 2), [[4], [1]])
    with pytest.raises(OutOfRangeError, match="gather: a read of A is outside its 5 elements"):
        gather.apply(a, np.int32([4, 9, 5, 9]), 2)
    with pytest.raises(ArgumentError, match="count is 3, above 2"):
        gather.apply(a, np.int32([4, 9, 1, 9]), 3)


def test_an_unnamed_kernel_is_called_kernel_once():
    with pytest.raises(ArgumentTypeError, match=r"^kernel: A must be an array"):
        compiled(kernels.add(name="kernel")).apply([1], [2])


def test_an_output_whose_elements_share_memory_is_refused(add):
    memory, a = np.zeros(16, "float32"), ramp(2, 3)
    add(a, a, np.ndarray((2, 3), "float32", memory, 0, (12, 8)))  # interleaved, but apart
    assert memory[:8].tolist() == [0, 0, 2, 6, 4, 8, 0, 10]
    for strides in [(4, 4), (16, 8), (12, 2)]:
        with pytest.raises(ArgumentError, match="elements of the output C share memory"):
            add(a, a, np.ndarray((2, 3), "float32", memory, 0, strides))


def test_two_maps_of_one_file_overlap(reverse, tmp_path):
    def mapped(mode, first):
        return np.memmap(tmp_path / "data", "float32", mode, offset=4 * first)

    ramp(4000).tofile(tmp_path / "data")
    reverse(mapped("r+", 2000)[:8], mapped("r", 0)[2000:2008], 1.0, np.empty(8, "float32"))
    same(mapped("r", 2000)[:8], np.arange(2007, 1999, -1))
    reverse(mapped("r+", 0)[:8:2], ramp(4), 2.0, mapped("r+", 1)[:8:2])
    same(mapped("r", 0)[:8], [3, 6, 2, 4, 1, 2, 0, 0])
    with pytest.raises(ArgumentError, match="share memory"):
        reverse(mapped("r+", 0)[:4], ramp(4), 2.0, mapped("r+", 3)[:4])


def test_torch_tensors_may_be_negated_views_or_scalars(add):
    torch = pytest.importorskip("torch")
    a = torch.from_numpy(ramp(2, 3))
    negated = torch.complex(a, a).conj().imag
    same(add.apply(negated, a), 0)
    with pytest.raises(ArgumentError, match="C is a negated view"):
        add(a, a, negated)
    assert compiled(kernels.echo("float32")).apply(a.sum()) == 15


def test_a_masked_scalar_is_refused():
    with pytest.raises(ArgumentTypeError, match="Pass a number"):
        compiled(kernels.echo("float32")).apply(np.ma.masked)
