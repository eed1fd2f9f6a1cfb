"""Asks the OpenMP runtime that kernels use about threads and cores."""

from __future__ import annotations

import ctypes
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from ...ir.errors import ToolchainError
from ..source import CSource
from ..target import TARGETS
from ..toolchain import compiler
from ..toolchain.options import Options
from .library import Library

_TITLE = "the count of threads"
_QUESTIONS = """\
#ifdef _OPENMP
int omp_get_max_threads(void), omp_get_thread_limit(void), omp_get_num_procs(void);
int omp_get_active_level(void), omp_get_max_active_levels(void);

int threads(void) {
  int asked = omp_get_max_threads(), limit = omp_get_thread_limit();
  if (omp_get_active_level() >= omp_get_max_active_levels()) return 1;
  return asked < limit ? asked : limit;
}
int cores(void) { return omp_get_num_procs(); }
#else
int threads(void) { return 1; }
int cores(void) { return 0; }
#endif
"""


def core_count() -> int:
    """How many cores this process may use."""
    return _ask("cores")


def thread_count() -> int:
    """How many threads a kernel will run on, if this thread calls it now."""
    return _ask("threads")


def _ask(question: str) -> int:
    """The runtime's "threads" or "cores". Without an answer, the cores of the calling thread."""
    try:
        answer = _runtime_of(compiler.find_compiler()).function(question, ctypes.c_int, [])()
    except ToolchainError:  # scheduling for an export needs no compiler
        answer = 0
    if answer:
        return int(answer)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _runtime_of(command: compiler.Command) -> Library:
    source = CSource(_QUESTIONS, "threads", (), (), (), (), parallel=True)
    options = Options(TARGETS["portable"], optimize=0)
    binary = compiler.shared_library(_TITLE, source, options)
    # Under OMP_PROC_BIND, libgomp binds the thread that loads it, and whatever that one starts.
    with ThreadPoolExecutor(1) as elsewhere:
        return elsewhere.submit(Library, _TITLE, binary, options).result()
