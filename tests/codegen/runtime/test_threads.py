"""How many threads a kernel runs on, and that each of them has scratch."""

import os
import shutil
import subprocess

import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.runtime.threads import core_count, thread_count
from tests.support import EXPORTS_V1
from tests.support.runtime_kernels import run_python

PLAIN = {name: value for name, value in os.environ.items() if not name.startswith("OMP_")}
CORES = len(os.sched_getaffinity(0))
ASK_FOR = """void omp_set_num_threads(int);
static int ask_for(int count) { if (count) omp_set_num_threads(count); return 0; }"""

needs_clang = pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")
COMPILERS = ["gcc", pytest.param("clang", marks=needs_clang)]


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """A kernel that asks OpenMP for `count` threads, unless that is 0. Then it fills rows of n with
    the size of its team, by way of each thread's scratch. Version 1 has the same."""
    n, count = te.var("n"), te.placeholder((1,), "int32", name="count")
    change = te.compute((1,), lambda i: te.call_extern("int32", "ask_for", count[0]))
    P = te.compute((8, n), lambda i, j: change[0] + i + j)
    size = te.call_extern("int32", "omp_get_num_threads")
    team = te.compute((8, n), lambda i, j: P[i, j] + P[i, n - 1 - j] - 2 * i - (n - 1) + size)
    s = te.create_schedule(team.op)
    s[change].pragma(change.op.axis[0], "import_c", ASK_FOR)
    s[P].compute_at(s[team], team.op.axis[0])
    s[team].parallel(team.op.axis[0])
    kernel = tx.build(s, [count, n, team], "portable", name="team")
    return kernel.export(tmp_path_factory.mktemp("team"))


def printed(script, folder, first="", **variables):
    start = f"""if True:
        {first}
        import ctypes, os, signal, sys, numpy as np, tensorexpr as tx
        from tensorexpr.codegen.runtime.threads import core_count, thread_count
        signal.alarm(100)
        def team(count=0, n=1 << 16):
            (size,) = np.unique(tx.load(sys.argv[1], "team").apply(np.int32([count]), n))
            return size
    """.rstrip(" ")
    output = run_python(start + script, folder, environment=PLAIN, **variables)
    return list(map(int, output.split()))


@pytest.mark.parametrize("version", ["today's", "1"])
def test_a_count_that_changes_during_a_call_holds_from_the_next(export, version):
    script = """
        kernel = tx.load(sys.argv[1], "team")
        for n in (16, 1 << 20):
            for count in (8, 2, 5, 1):
                print(*np.unique(kernel.apply(np.int32([count]), n)), thread_count())
    """
    folder = EXPORTS_V1 if version == "1" else export
    assert printed(script, folder, OMP_NUM_THREADS="1") == [1, 8, 8, 2, 2, 5, 5, 1] * 2


def test_a_callback_that_starts_torch_does_not_overrun_the_scratch():
    """torch sets OpenMP's count at its first parallel operator in each thread."""
    pytest.importorskip("torch")
    script = """if True:
        import threading, numpy as np, torch, tensorexpr as tx
        from tensorexpr import te
        torch.set_num_threads(4)
        tx.register_func("step", lambda a, b: np.copyto(b, a + torch.zeros(100000).sum().item()))
        n, A = 1 << 18, te.placeholder((8,))
        E = te.extern((8,), [A], lambda i, o: te.call_packed("step", i[0], o[0]))
        P = te.compute((8, n), lambda i, j: E[i] + j)
        C = te.compute((8, n), lambda i, j: P[i, j] + P[i, n - 1 - j])
        s = te.create_schedule(C.op)
        s[P].compute_at(s[C], C.op.axis[0])
        s[C].parallel(C.op.axis[0])
        kernel = tx.build(s, [A, C])
        threading.Thread(target=lambda: print(*np.unique(kernel.apply(np.ones(8, "f4"))))).start()
    """
    assert float(run_python(script, environment=PLAIN, OMP_NUM_THREADS="1")) == (1 << 18) + 1


CALLER = """
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include "team.h"

enum { N = 64, GUARD = 16 * N * 4 };

/* The size of the team, or -1 if it wrote past the block. */
static int run(size_t size, int is_sized) {
  int32_t count = 0, out[8 * N];
  char *block = aligned_alloc(64, size + GUARD);
  memset(block, 7, size + GUARD);
  if (is_sized ? team_run_sized(&count, N, out, block, size) : team_run(&count, N, out, block))
    out[0] = -1;
  for (int at = 0; at < GUARD; ++at)
    if (block[size + at] != 7) out[0] = -1;
  free(block);
  return out[0];
}

int main(void) {
  omp_set_num_threads(2);
  size_t for_two = team_scratch_bytes(N);
  omp_set_num_threads(6);
  printf("%d %d ", run(for_two, 0), run(for_two, 1));
  size_t for_six = team_scratch_bytes(N);
  printf("%d %d ", run(for_two, 0), run(for_six, 0));
  omp_set_max_active_levels(2);
#pragma omp parallel num_threads(2)
  {
    omp_set_num_threads(3);
    printf("%d ", run(for_two, 0));
  }
  omp_set_dynamic(1);
  printf("%d", run(for_two, 0) > 0);
}
"""


@pytest.mark.parametrize("version", ["today's", "1"])
@pytest.mark.parametrize("cc", COMPILERS)
def test_a_block_is_safe_under_any_later_count(export, tmp_path, cc, version):
    tx.load(EXPORTS_V1 if version == "1" else export, "team").export(tmp_path)
    (tmp_path / "main.c").write_text(CALLER)
    command = [cc, "-std=c11", "-Wall", "-Wextra", "-Werror", "-fopenmp", "main.c", "team.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.check_output([tmp_path / "a.out"], env=PLAIN) == b"2 6 6 6 3 3 1"


@pytest.mark.parametrize(
    "variables, expected",
    [
        ({"OMP_PROC_BIND": "true", "OMP_PLACES": "threads"}, CORES),
        ({"OMP_NUM_THREADS": "5", "OMP_THREAD_LIMIT": "3"}, 3),
    ],
)
def test_the_count_is_that_of_the_team(export, variables, expected):
    script = """
        print(thread_count(), len(os.sched_getaffinity(0)), team(), thread_count(), core_count())
    """
    assert printed(script, export, **variables) == [expected, CORES, expected, expected, CORES]


@pytest.mark.parametrize("is_first", [False, True], ids=["after our import", "before it"])
def test_what_dask_sets_for_its_workers_does_not_hold_for_their_parent(export, is_first):
    pytest.importorskip("distributed")
    cluster = (
        "import distributed; cluster = "
        "distributed.LocalCluster(n_workers=1, host='127.0.0.1', dashboard_address=None)"
    )
    script = f"""
        {"" if is_first else cluster}
        print(thread_count(), team(), os.environ["OMP_NUM_THREADS"])
        cluster.close()
    """
    assert printed(script, export, cluster if is_first else "") == [CORES, CORES, 1]


@pytest.mark.parametrize("cc", COMPILERS)
def test_every_forked_child_keeps_its_threads(export, cc):
    script = """
        team(count=3)
        for _ in range(3):
            if not os.fork():
                print(team(), flush=True)
                os._exit(0)
            os.wait()
        print(team())
    """
    assert printed(script, export, CC=cc, OMP_NUM_THREADS="2") == [3] * 4


def test_threads_are_counted_without_a_compiler(monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    assert thread_count() == core_count() == CORES


@pytest.mark.parametrize("dtype", ["float32", "int32"])
@pytest.mark.parametrize("is_old", [False, True], ids=["built", "exported by 0.1"])
def test_no_thread_writes_back_an_element_of_another(dtype, is_old):
    """Left to itself, gcc 12 does so here, and about one call in 250 loses a store."""
    script = f"""
from dataclasses import replace
import numpy as np
import tensorexpr as tx
from tensorexpr import te
from tensorexpr.codegen.c.text.preamble import OWN_STORES_ONLY
from tensorexpr.codegen.export.upgrade import upgraded

A = te.placeholder((2, 4), "{dtype}", name="A")
B = te.compute((2, 4), lambda i, j: A[i, j] * 3, name="B")
s = te.create_schedule(B.op)
outer, inner = s[B].split(B.op.axis[1], 2)
s[B].reorder(outer, B.op.axis[0], inner)
s[B].parallel(outer)
kernel = tx.build(s, [A, B])
if {is_old}:
    old = replace(kernel.source, text=kernel.source.text.replace(OWN_STORES_ONLY, ""))
    kernel = tx.Kernel(kernel.signature, upgraded(old), kernel.options)
a, results = np.arange(8, dtype=A.dtype).reshape(2, 4), np.zeros((20_000, 2, 4), A.dtype)
for result in results:
    kernel(a, result)
print(np.count_nonzero(results != 3 * a))
"""
    assert run_python(script, environment=PLAIN, OMP_NUM_THREADS="2") == "0"
