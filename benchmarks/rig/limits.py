"""The FMA peak and the copy bandwidth. They drift, so they take turns beside each case."""

from __future__ import annotations

import ctypes
import os
import shlex
import subprocess
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

import tensorexpr as tx

from ..harness import Comparison, Contender, empty

FMA, COPY = "GFLOP/s", "GB/s"
_STEPS = 200_000


class Limit(NamedTuple):
    """A loop that does nothing but one kind of work."""

    contender: Contender
    unit: str
    work: float
    """Operations or bytes in one call."""


def limits_for(comparison: Comparison, threads: int) -> list[Limit]:
    peak = [_fma_peak(threads)] if comparison.flops else []
    return peak + (_copies(comparison.bytes) if comparison.bytes else [])


def _chains() -> int:
    return tx.target().registers * 3 // 4


def _fma_peak(threads: int) -> Limit:
    function = _library().multiply_add
    steps, factor = ctypes.c_int64(_STEPS), ctypes.c_float(0.5)
    flops = 2 * _STEPS * _chains() * (tx.target().vector_bytes // 4) * threads
    return Limit(Contender("FMA peak", lambda: function(steps, factor)), FMA, flops)


def _copies(traffic: int) -> list[Limit]:
    """They move as many bytes as the case does, and so meet the same level of cache."""
    vector_bytes = tx.target().vector_bytes
    count = max(1, traffic // 2 // vector_bytes)
    arrays = empty((2, count * vector_bytes), "uint8")
    arrays.fill(1)
    arguments = *(row.ctypes.data_as(ctypes.c_void_p) for row in arrays), ctypes.c_int64(count)
    return [
        Limit(Contender("copy", lambda copy=copy: copy(*arguments)), COPY, arrays.nbytes)
        for copy in (_library().copy, _library().copy_streaming)
    ]


@cache
def _library() -> ctypes.CDLL:
    target = tx.target()
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "limits.so")
        command = [
            *shlex.split(os.environ.get("CC") or "gcc"),
            *("-O2", "-ffp-contract=fast", "-fopenmp", "-fPIC", "-shared", *target.flags),
            *(f"-DVECTOR_BYTES={target.vector_bytes}", f"-DCHAINS={_chains()}"),
            *(Path(__file__).with_suffix(".c"), "-o", library),
        ]
        subprocess.run(command, check=True)
        return ctypes.CDLL(str(library))
