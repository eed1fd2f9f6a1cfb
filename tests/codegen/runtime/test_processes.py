import gc
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tensorexpr.codegen import memory
from tensorexpr.codegen.runtime.callbacks import register_func
from tensorexpr.codegen.toolchain.sanitizers import sanitizer_environment
from tensorexpr.ir.errors import ArgumentError, OutOfMemoryError, ToolchainError
from tests.support import runtime_kernels as kernels
from tests.support.runtime_kernels import compiled, run_python

same = np.testing.assert_array_equal


def test_a_running_kernel_lets_python_run():
    handshake = """
    int handshake(volatile int *flags) {
      flags[0] = 1;
      for (long spin = 0; spin < 20000000000 && !flags[1]; ++spin) {}
      return flags[1] ? 2 : 3;
    }"""
    flags = np.zeros(2, "int32")
    thread = threading.Thread(
        target=compiled(kernels.calling("handshake", handshake)), args=[flags]
    )
    thread.start()
    while not flags[0]:
        thread.join(0.001)
    flags[1] = 1
    thread.join()
    assert flags[0] == 2


def test_threads_share_a_kernel_but_not_its_scratch():
    reverse = pickle.loads(pickle.dumps(compiled(kernels.reverse_twice())))  # not loaded yet

    def is_right(seed):
        a = np.arange(20_000 + seed % 7, dtype="float32") + seed
        return np.array_equal(reverse.apply(a, seed)[1], a[::-1] * seed)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(is_right, range(120)))


def test_a_pickled_kernel_runs_and_fails_alike_in_another_process(tmp_path):
    (tmp_path / "kernel").write_bytes(pickle.dumps(compiled(kernels.gather())))
    script = """if True:
        import pickle, sys, numpy as np
        gather = pickle.load(open(sys.argv[1], "rb"))
        print(gather.apply(np.arange(5.0), np.int32([3, 0]), 1))
        try:
            gather.apply(np.arange(5.0), np.int32([3, 0]), 2)
        except ValueError as error:
            print(error)
    """
    printed = run_python(script, tmp_path / "kernel", TENSOREXPR_CACHE_DIR=str(tmp_path / "empty"))
    assert printed.splitlines() == ["[[3.]]", "kernel gather: count is 2, above 1"]


def test_both_sides_of_a_fork_can_go_on_in_parallel():
    script = """if True:
        import os, signal, numpy as np, tests.support.runtime_kernels as kernels
        add, a = kernels.compiled(kernels.add(kind="parallel")), np.ones((9, 9), "float32")
        for generation in range(3):
            signal.alarm(30)
            assert add.apply(a, a).sum() == 162
            if os.fork():
                assert add.apply(a, a).sum() == 162
                os._exit(os.wait()[1] != 0)
        print(add.apply(a, a).sum())
    """
    assert run_python(script, OMP_NUM_THREADS="3") == "162.0"


@pytest.mark.parametrize("size", [2**27, 2**31 - 1, 2**40])
def test_scratch_that_cannot_be_had_is_a_memory_error_and_leaks_nothing(size):
    hungry = compiled(kernels.hungry())
    tracemalloc.start()
    for _ in range(20):
        with pytest.raises(OutOfMemoryError, match="hungry: its scratch"):
            hungry.apply(size)
    gc.collect()
    kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(False, 0)])
    tracemalloc.stop()
    assert sum(trace.size for trace in kept.traces if trace.size < size) < 1000
    assert hungry.apply(100) == 100


def test_an_output_that_cannot_be_had_is_a_memory_error():
    huge = np.broadcast_to(np.float32(1), (2**25, 2**25))
    with pytest.raises(MemoryError, match="the output C needs"):
        compiled(kernels.add()).apply(huge, huge)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs Linux's list of mappings")
def test_kernels_that_are_dropped_are_unloaded():
    def loaded():
        gc.collect()
        return Path("/proc/self/maps").read_text().count("/tensorexpr-")

    before = loaded()
    held = [compiled(kernels.add()) for _ in range(20)]
    assert loaded() > before
    held.clear()
    assert loaded() == before


def test_callbacks_get_views_and_their_exceptions_come_through():
    @register_func("test_runtime.scale", override=True)
    def scale(a, out, n, label):
        out[:] = a * len(label) * (6 // n)

    kernel = compiled(kernels.calling_python("test_runtime.scale"))
    same(kernel.apply(np.float32([1, 2])), [15, 30])
    with pytest.raises(ZeroDivisionError):
        kernel.apply(np.float32([]))
    with pytest.raises(ArgumentError, match="no function is registered as nowhere"):
        compiled(kernels.calling_python("nowhere")).apply(np.float32([1]))


def test_sanitized_kernels_report_a_stray_write():
    try:
        environment = sanitizer_environment()
    except ToolchainError as error:
        pytest.skip(str(error))
    script = """if True:
        import tests.support.runtime_kernels as kernels, numpy as np
        stray = kernels.calling("stray", "int stray(int *out) { return out[1000] = 1; }")
        kernels.compiled(stray, sanitize=True)(np.zeros(1000, "int32")[:2])
    """
    with pytest.raises(AssertionError, match="heap-buffer-overflow"):
        run_python(script, environment=environment)
    with pytest.raises(ToolchainError, match="no sanitizer runtime"):
        compiled(kernels.echo("int8"), sanitize=True).apply(1)


def test_scratch_is_kept_between_calls_until_it_is_released():
    memory.release_scratch()
    block = memory.borrow_scratch(1 << 20, "scratch")
    memory.return_scratch(block)
    assert memory.borrow_scratch(1 << 10, "scratch") is block
    memory.return_scratch(block)
    memory.release_scratch()
    assert memory.borrow_scratch(1 << 10, "scratch") is not block


@pytest.mark.skipif(not Path("/proc/self/statm").exists(), reason="it needs Linux")
def test_kept_scratch_gives_way_when_memory_runs_out():
    script = """
import resource, numpy as np, tests.support.runtime_kernels as kernels
hungry, add = kernels.compiled(kernels.hungry()), kernels.compiled(kernels.add(rank=1))
a = np.zeros(16 << 20, "float32")
hungry.apply(1 << 14)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + (16 << 20),) * 2)
print(add.apply(a, a)[-1])
"""
    assert run_python(script) == "0.0"
