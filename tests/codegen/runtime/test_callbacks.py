"""What a Python callback may do with its arrays, and Ctrl-C between callbacks."""

import gc
import signal

import numpy as np
import pytest

import tensorexpr as tx
from tensorexpr import te

same = np.testing.assert_array_equal


def called(function, X, name="E"):
    tx.register_func("test_callbacks", function, override=True)
    return te.extern(X.shape, [X], lambda i, o: te.call_packed("test_callbacks", *i, *o), name)


@pytest.mark.parametrize("size", [64, 100_000], ids=["stack", "scratch"])
def test_kept_arrays_outlive_the_kernel_s_own_buffers(size):
    def record(source, result):
        result[...] = source + 1
        kept.append((source[::2], memoryview(result)))

    kept, A = [], te.placeholder((size,), name="A")
    B = called(record, A * 2) * 10
    kernel = tx.build(te.create_schedule(B.op), [A, B])
    for value in 1, 5:
        same(kernel.apply(np.full(size, value, "float32")), 20 * value + 10)
    for value, (source, result) in zip((1, 5), kept, strict=True):
        same(source, 2 * value)
        same(np.asarray(result), 2 * value + 1)


def test_the_caller_s_arrays_are_lent_uncopied_and_kept_alive():
    def record(source, result):
        result[...] = source
        kept.extend((source, result))

    kept, A = [], te.placeholder((1 << 20,), name="A")
    B = called(record, A)
    kernel = tx.build(te.create_schedule(B.op), [A, B])
    a = np.full(1 << 20, 3, "float32")
    b = kernel.apply(a)
    assert np.shares_memory(kept[0], a) and np.shares_memory(kept[1], b)
    del a, b
    gc.collect()
    kernel.apply(np.zeros(1 << 20, "float32"))
    same(kept[:2], 3)


def test_a_callback_cannot_write_a_read_only_input():
    A = te.placeholder((4,), name="A")
    B = called(lambda source, result: source.fill(1), A)
    with pytest.raises(ValueError, match="read-only"):
        tx.build(te.create_schedule(B.op), [A, B]).apply(np.frombuffer(bytes(16), "float32"))


def test_threads_fill_one_buffer_that_each_is_given_twice():
    def fill(first, second, at):
        first[at] = at
        second[at] *= 2

    def body(ins, outs):
        ib = te.ir_builder.create()
        with ib.for_range(0, 500, kind="parallel") as at:
            ib.emit(te.call_packed("test_callbacks", outs[0], outs[0], at))
        return ib.get()

    tx.register_func("test_callbacks", fill, override=True)
    B = te.extern((500,), [], body, dtype="int32") + 1
    same(tx.build(te.create_schedule(B.op), [B]).apply(), np.arange(500) * 2 + 1)


@pytest.mark.filterwarnings("error")
def test_ctrl_c_while_c_runs_is_raised_instead_of_the_next_callback():
    calls = []
    A = te.compute((1,), lambda i: te.call_extern("int32", "raise", int(signal.SIGINT)))
    B = called(lambda *arrays: calls.append(arrays), A)
    kernel = tx.build(te.create_schedule(B.op), [B])
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            kernel.apply()
        assert not calls and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, before)
