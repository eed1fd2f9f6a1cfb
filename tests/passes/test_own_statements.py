"""The passes keep the meaning of statements that no schedule would make."""

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te
from tests.support.te_checks import assert_computes, refused, schedule_of

DATA = np.arange(6, 22, dtype="int32")
TWICE = "void twice(void *p) { *(int *)p *= 2; }"


def written_by(write):
    """`write(ib, a, out)` changes 16 zeros, which a second stage then copies."""
    A = te.placeholder(DATA.shape, "int32", name="A")

    def body(ins, outs):
        ib = te.ir_builder.create()
        out = ib.buffer_ptr(outs[0])
        with ib.for_range(0, 16) as i:
            out[i] = 0
        write(ib, ib.buffer_ptr(ins[0]), out)
        return ib.get()

    B = te.extern(DATA.shape, [A], body, dtype="int32", name="B")
    C = te.compute(DATA.shape, lambda i: B[i], name="C")
    s = schedule_of(C)
    s[C].pragma(C.op.axis[0], "import_c", TWICE)
    return s, [A, C]


def assert_writes(write, expected):
    padded = np.pad(np.array(expected, "int32"), (0, 16 - len(expected)))
    assert_computes(*written_by(write), [DATA], padded)


def test_a_partitioned_loop_reads_its_bound_once():
    def write(ib, a, out):
        out[0] = a[0]
        with ib.for_range(0, out[0]) as i:
            out[0] = out[0] - 1
            with ib.if_scope(i >= 2):
                out[i] = a[i]

    assert_writes(write, [0, 0, 8, 9, 10, 11])


def test_a_loop_reads_its_start_once():
    def write(ib, a, out):
        out[0] = a[0] - 4
        with ib.for_range(out[0], 6) as i:
            out[0] = out[0] + 1
            out[i] = 7

    assert_writes(write, [6, 0, 7, 7, 7, 7])


def test_a_loop_that_is_cut_into_rows_reads_its_bound_once():
    def write(ib, a, out):
        out[0] = a[1]
        with ib.for_range(0, out[0]) as i:
            out[0] = out[0] - 1
            out[i + 1] = a[i // 3]

    assert_writes(write, [0, 6, 6, 6, 7, 7, 7, 8])


@pytest.mark.parametrize(
    "pointer",
    [
        lambda a, view: view.access_ptr(),
        lambda a, view: view.access_ptr(offset=a[0] - 6),
        lambda a, view: te.if_then_else(a[0] > 0, view.access_ptr(), view.access_ptr(offset=1)),
    ],
    ids=["constant", "loaded", "chosen"],
)
def test_a_write_through_a_named_pointer_reaches_an_accumulator(pointer):
    def write(ib, a, out):
        named = ib.let("p", pointer(a, out.asobject()))
        with ib.for_range(0, 3) as i:
            out[0] = out[0] + a[i]
            ib.emit(te.call_extern("void", "twice", named))

    assert_writes(write, [((6 * 2 + 7) * 2 + 8) * 2])


def test_a_named_pointer_stays_where_it_was_made():
    def write(ib, a, out):
        out[1] = 5
        named = ib.let("p", out.asobject().access_ptr(offset=out[0] + 1))
        out[0] = 3
        ib.emit(te.call_extern("void", "twice", named))

    assert_writes(write, [3, 10])


def test_a_buffer_lives_while_a_named_pointer_to_it_is_used():
    def write(ib, a, out):
        first, second = (ib.allocate("int32", 1 << 14, name) for name in "uv")
        named = ib.let("p", first.asobject().access_ptr())
        second[a[0] - 6] = 5
        ib.emit(te.call_extern("void", "twice", named))
        out[0] = second[0]

    assert_writes(write, [5])


def test_an_update_of_one_element_may_follow_a_vector_store_that_starts_there():
    def write(ib, a, out):
        v = ib.allocate("int32", 4, "v")
        with ib.for_range(0, 4, kind="vectorize") as i:
            v[i] = a[i] * 2
        with ib.for_range(0, 4, kind="vectorize") as i:
            out[i] = a[i] + v[i]
        out[0] = out[0] + v[3]

    assert_writes(write, [36, 21, 24, 27])


def test_an_index_past_the_end_is_accepted_in_a_loop_that_may_be_empty():
    def write(ib, a, out):
        v = ib.allocate("int32", 2, "v")
        v[0], v[1] = a[0], a[1]
        with ib.for_range(0, 3, kind="unroll") as j, ib.for_range(j, te.min(a[0], 2)) as i:
            out[i] = out[i] + v[j]

    assert_writes(write, [6, 13])


@pytest.mark.parametrize(
    "size",
    [lambda ib, a, i: i + 1, lambda ib, a, i: a[0], lambda ib, a, i: ib.let("n", a[0])],
    ids=["loop", "data", "name"],
)
def test_a_buffer_whose_size_is_unknown_on_entry_is_refused(size):
    def write(ib, a, out):
        with ib.for_range(0, 4) as i:
            v = ib.allocate("int32", size(ib, a, i), "v")
            v[i] = a[i]
            out[i] = v[0]

    with refused("stage B", "buffer v", "largest size"):
        tx.build(*written_by(write))


def test_a_buffer_may_be_as_large_as_a_symbolic_shape():
    A = te.placeholder((te.var("n"),), "int32", name="A")

    def reverse(ins, outs):
        ib, (n,) = te.ir_builder.create(), A.shape
        v = ib.allocate("int32", n * 2, "v")
        with ib.for_range(0, n) as i:
            v[i * 2] = ib.buffer_ptr(ins[0])[i]
        with ib.for_range(0, n) as i:
            ib.buffer_ptr(outs[0])[i] = v[(n - 1 - i) * 2]
        return ib.get()

    B = te.extern(A.shape, [A], reverse, dtype="int32", name="B")
    assert_computes(schedule_of(B), [A, B], [DATA], DATA[::-1].copy())


def test_a_chosen_pointer_does_not_shift_the_later_arguments_of_a_python_call():
    seen = []
    tx.register_func("after_a_pointer", lambda pointer, number: seen.append(number), override=True)

    def write(ib, a, out):
        first, second = (out.asobject().access_ptr(offset=at) for at in (0, 1))
        ib.emit(te.call_packed("after_a_pointer", te.if_then_else(a[0] > 0, first, second), a[1]))

    assert_writes(write, [0])
    assert seen == [7]
