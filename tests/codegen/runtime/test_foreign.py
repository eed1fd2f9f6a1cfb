"""Arrays that only look like memory, exports that copy, and memory that is mapped twice."""

import mmap
import os
from multiprocessing import shared_memory

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import ops, te

N = 1000
RAMP = np.arange(N, dtype="float32")
same = np.testing.assert_array_equal
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture(scope="module")
def flip():
    A = te.placeholder((N,), name="A")
    B = te.compute((N,), lambda i: A[N - 1 - i], name="B")
    kernel = tx.build(te.create_schedule(B.op), [A, B])
    for out in np.empty(N, "float32"), np.empty(N, "float32")[:]:  # a plan must not hide a map
        kernel(RAMP[:], out)
    return kernel


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def freed(torch):
    tensor = torch.ones(N + 4)[4:]
    tensor.untyped_storage().resize_(0)
    return tensor


def shrunk(torch):
    tensor = torch.ones(N)
    tensor.untyped_storage().resize_(8)
    return tensor


HOLLOW = {
    "masked": lambda t: t.masked.masked_tensor(t.ones(N), t.ones(N, dtype=t.bool)),
    "meta": lambda t: t.ones(N, device="meta"),
    "fake": lambda t: t._subclasses.FakeTensorMode().from_tensor(t.ones(N)),
    "functional": lambda t: t._to_functional_tensor(t.ones(N)),
    "zero": lambda t: t._efficientzerotensor(N),
    "sparse": lambda t: t.ones(N).to_sparse(),
    "conjugate": lambda t: t.ones(N, dtype=t.complex64).conj(),
    "gradient": lambda t: t.nn.Parameter(t.ones(N)),
    "uninitialized": lambda t: t.nn.parameter.UninitializedBuffer(),
    "freed": freed,
    "shrunk": shrunk,
}


@pytest.mark.parametrize("make", HOLLOW.values(), ids=HOLLOW)
def test_a_tensor_whose_memory_is_not_its_value_is_refused(flip, torch, make):
    flip(torch.ones(N), torch.empty(N))  # a plan must not hide it
    with pytest.raises(tx.Error, match="kernel: A "):
        flip.apply(make(torch))
    with pytest.raises(tx.Error, match="kernel: A "):
        flip(make(torch), torch.empty(N))
    with pytest.raises(tx.Error, match="kernel: B "):
        flip(torch.ones(N), make(torch))


def test_a_tensor_under_vmap_is_refused(flip, torch):
    with pytest.raises(tx.Error, match="kernel: A "):
        torch.vmap(flip.apply)(torch.ones(2, N))


def test_a_subclass_that_only_adds_methods_is_used_in_place(flip, torch):
    class Tagged(torch.Tensor):
        pass

    out = torch.nn.Parameter(torch.zeros(N), requires_grad=False)
    flip(torch.arange(float(N)).as_subclass(Tagged), out)
    same(out.numpy(), RAMP[::-1])


def test_a_scalar_without_a_value_is_refused(torch):
    x = te.var("x", "float32")
    B = te.compute((1,), lambda i: x)
    kernel = tx.build(te.create_schedule(B.op), [x, B])
    hidden = torch.masked.masked_tensor(torch.tensor(2.0), torch.tensor(False))
    for scalar in torch.ones((), device="meta"), hidden:
        with pytest.raises(tx.Error, match="kernel: x "):
            kernel.apply(scalar)


def test_a_masked_array_is_not_packed():
    A, B = te.placeholder((20, 9), name="A"), te.placeholder((9, 40), name="B")
    layout = tx.encoding(ops.matmul(A, B)).specialize()
    with pytest.raises(tx.Error, match="pack: B has masked elements"):
        layout.rhs.pack(np.ma.masked_equal(np.eye(9, 40, dtype="float32"), 1))


class Exporter:
    def __init__(self, data):
        self.data = data

    def __dlpack_device__(self):
        return self.data.__dlpack_device__()


class Cached(Exporter):
    """It exports one copy again and again, and owns up to that when asked."""

    def __init__(self, data):
        self.data, self.cache = data, data.copy()

    def __dlpack__(self, *, copy=None, **options):
        if copy is False:
            raise BufferError("a copy is needed")
        return self.cache.__dlpack__(**options)


class Careless(Exporter):
    def __dlpack__(self, *, copy=None, **options):
        return self.data.copy().__dlpack__(**options)


class Old(Exporter):
    def __dlpack__(self, stream=None):
        return self.data.__dlpack__()

    def __array__(self, dtype=None, copy=None):
        return self.data


class OldAndCopying(Old):
    def __array__(self, dtype=None, copy=None):
        return self.data.copy()


@pytest.mark.parametrize("kind", [Cached, Careless, OldAndCopying])
def test_an_export_that_copies_is_an_input_but_no_output(flip, kind):
    same(flip.apply(kind(RAMP)), RAMP[::-1])
    with pytest.raises(tx.Error, match=r"\bB\b.*(copy|read-only)"):
        flip(RAMP, kind(np.zeros(N, "float32")))


def test_an_old_exporter_is_written_in_place(flip):
    flip(RAMP, out := Old(np.zeros(N, "float32")))
    same(out.data, RAMP[::-1])


def through_mmap(path):
    with open(path, "r+b") as file:
        return np.frombuffer(mmap.mmap(file.fileno(), 0), "float32")


def through_a_link(path):
    os.link(path, link := path.with_name("link"))
    try:
        return np.memmap(link, "float32", "r+")
    finally:
        link.unlink()


MAPS = {
    "asarray": lambda path: np.asarray(np.memmap(path, "float32", "r+")),
    "views of views": lambda path: np.asarray(np.memmap(path, "uint8", "r+"))[:].view("float32"),
    "memoryview": lambda path: memoryview(np.memmap(path, "float32", "r+")),
    "mmap": through_mmap,
    "deleted link": through_a_link,
    "torch": lambda path: pytest.importorskip("torch").from_file(str(path), True, N),
}


@pytest.mark.parametrize("mapped", MAPS.values(), ids=MAPS)
def test_two_maps_of_one_file_overlap_however_they_are_made(flip, mapped, tmp_path):
    RAMP.tofile(path := tmp_path / "data")
    flip(mapped(path), mapped(path))
    same(np.fromfile(path, "float32"), RAMP[::-1])
    flip(np.asarray(np.memmap(path, "float32", "c")), mapped(path))
    same(np.fromfile(path, "float32"), RAMP)


def test_two_attachments_of_shared_memory_overlap(flip):
    first = shared_memory.SharedMemory(create=True, size=RAMP.nbytes)
    second = shared_memory.SharedMemory(first.name)
    first.unlink()
    source, result = (np.ndarray(N, "float32", each.buf) for each in (first, second))
    source[...] = RAMP
    flip(source, result)
    same(source, RAMP[::-1])
