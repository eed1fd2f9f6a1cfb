"""What a benchmark is made of.

Every `Group` at the top level of a module of this package is found and run:

    GROUP = Group("scale", "Scaling an array")

    @GROUP.case("doubling")
    def doubling(run: Run) -> Comparison:
        a = random_array(run.size(1 << 24, quick=100))
        ours, theirs = empty(a.shape), empty(a.shape)
        kernel = tx.build(...)
        return Comparison(
            Contender("tensorexpr", lambda: kernel(a, ours), ours),
            [Contender("NumPy", lambda: np.multiply(a, 2, out=theirs), theirs)],
            expected=2 * a,
            target=1.0,
            bytes=2 * a.nbytes,
        )

A case is set up only when it is selected, in a process whose thread counts are already set. The
process that lists the cases imports every module, so import a peer inside the function that
needs it, and wrap that function in `optional`.
"""

from __future__ import annotations

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

ALIGNMENT = 64
_HUGE_PAGE = 2 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3

with_peers = True
"""False in the process that runs the release."""

Array = NDArray[Any]
Size = TypeVar("Size")


@dataclass(frozen=True)
class Run:
    """The conditions under which a case is set up."""

    threads: int
    quick: bool
    """A trial of the suite itself: small sizes, next to no timing, and nothing recorded."""
    release: Path | None = None
    """A folder with an earlier tensorexpr, which runs each comparison beside this one."""

    def size(self, full: Size, quick: Size) -> Size:
        return quick if self.quick else full


@dataclass(frozen=True)
class Contender:
    """One way to do a case's work."""

    name: str
    call: Callable[[], object]
    output: ArrayLike | Callable[[], ArrayLike] | None = None
    """The array that `call` fills, or a function that gives it in the layout of the expected
    result. None means that `call` returns it."""


@dataclass(frozen=True)
class Isolated:
    """A contender that is made and run in a process of its own, taking turns with the others."""

    name: str
    make: Callable[[], Contender]
    """It is pickled: use a top-level function, or a `functools.partial` of one."""


@dataclass(frozen=True)
class Missing:
    """A peer that cannot run here."""

    name: str
    reason: str


Peer = Contender | Isolated | Missing


class Unavailable(Exception):
    """Raise it, with the reason, to skip a case, or within `optional` to skip a peer."""


@dataclass(frozen=True)
class Comparison:
    """Our time against that of the fastest of some peers."""

    ours: Contender
    peers: Sequence[Peer]
    expected: Array | None
    """What each contender must give; None where the work has no array as its result."""
    target: float | None = None
    """The least ratio, the peer's time over ours, that meets the goal."""
    flops: float = 0
    """Floating-point operations in one call, to be held against the machine's FMA peak."""
    bytes: int = 0
    """Bytes that one call must read and write, to be held against a copy that moves as many."""
    tolerance: float = 1e-4
    """The largest error allowed, as a share of the largest magnitude in `expected`."""


@dataclass(frozen=True)
class Figure:
    """A number that a case has measured by itself."""

    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    note: str = ""


Setup = Callable[[Run], Comparison | Figure]


@dataclass
class Group:
    """Cases that share a process and a table."""

    name: str
    title: str
    mean_target: float | None = None
    """The least geometric mean of the comparisons' ratios that meets the goal."""
    threaded: bool = True
    """False where the number of threads makes no difference: the group then runs once, on one."""
    cases: dict[str, Setup] = field(default_factory=dict)

    def case(self, name: str) -> Callable[[Setup], Setup]:
        """A decorator that adds a case. For a family of them, assign `partial`s to `cases`."""

        def add(setup: Setup) -> Setup:
            self.cases[name] = setup
            return setup

        return add


def optional(name: str, make: Callable[[], Contender]) -> Contender | Missing:
    """The peer that `make` gives, or why there is none."""
    if not with_peers:
        return Missing(name, "only our side is wanted")
    try:
        return make()
    except (ImportError, Unavailable) as error:
        return Missing(name, str(error))


def empty(shape: int | Sequence[int], dtype: DTypeLike = "float32") -> Array:
    """An array that starts on a cache line, which NumPy's own need not.

    A large one gets new pages. On those that malloc reuses, a kernel can take twice as long.
    """
    extents = (shape,) if isinstance(shape, int) else tuple(shape)
    size = math.prod(extents) * np.dtype(dtype).itemsize
    step = _HUGE_PAGE if size >= _HUGE_PAGE and sys.platform == "linux" else ALIGNMENT
    whole = -(-size // step) * step
    block = np.empty(whole + step, np.uint8)
    start = -block.ctypes.data % step
    for advice in (mmap.MADV_DONTNEED, mmap.MADV_HUGEPAGE) if step == _HUGE_PAGE else ():
        first = ctypes.c_void_p(block.ctypes.data + start)
        ctypes.CDLL(None).madvise(first, ctypes.c_size_t(whole), advice)
    return block[start : start + size].view(dtype).reshape(extents)


def aligned(array: Array) -> Array:
    """A row-major copy that starts on a cache line."""
    copy = empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def random_array(shape: int | Sequence[int], dtype: DTypeLike = "float32", seed: int = 0) -> Array:
    """An aligned array of floats between -1 and 1, or of integers over their whole range."""
    random, array = np.random.default_rng(seed), empty(shape, dtype)
    if array.dtype.kind == "f":
        array[...] = random.uniform(-1, 1, array.shape)
    else:
        limits = np.iinfo(array.dtype)
        array[...] = random.integers(limits.min, limits.max, array.shape, array.dtype, True)
    return array


def make_allocation_cheap() -> None:
    """Some of torch's operators always allocate their output. It should not be new pages."""
    os.environ["THP_MEM_ALLOC_ENABLE"] = "1"  # huge pages, as NumPy asks for
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 1 << 30)
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)


def import_torch(run: Run) -> Any:
    """torch, set to the run's threads and to keep no gradients."""
    import torch

    torch.set_num_threads(run.threads)
    torch.set_grad_enabled(False)
    return torch


def cache_folder() -> Path:
    """A place outside the repository for what is slow to make, such as a peer's tuned kernel."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = home / "tensorexpr-benchmarks"
    folder.mkdir(parents=True, exist_ok=True)
    return folder
