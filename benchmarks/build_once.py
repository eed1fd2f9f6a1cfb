"""Builds one whole program in this process, and prints what that took as JSON.

usage: python -m benchmarks.build_once PROGRAM SIZE [FILE FOR ITS RESULT]
"""

from __future__ import annotations

import json
import sys
import time
from pathlib import Path

import numpy as np

import tensorexpr as tx

from .programs import whole


def _peak_kilobytes() -> int:
    """Not getrusage's, which starts at the parent's peak. 0 without Linux."""
    status = Path("/proc/self/status")
    return int(status.read_text().partition("VmHWM:")[2].split()[0]) if status.exists() else 0


def main(name: str, size: str, result: str = "") -> None:
    before, start = _peak_kilobytes(), time.perf_counter()
    program = getattr(whole, name)(int(size))
    kernel = tx.build(tx.auto_schedule(program.outputs), program.inputs + program.outputs)
    seconds, memory = time.perf_counter() - start, _peak_kilobytes() - before
    if result:
        np.save(result, kernel.apply(*program.arrays()))
    print(json.dumps([seconds, memory, len(kernel.get_source())]))


if __name__ == "__main__":
    main(*sys.argv[1:])
