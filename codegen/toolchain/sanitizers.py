"""Running kernels under AddressSanitizer and UBSan, whose runtime must be loaded first of all."""

from __future__ import annotations

import ctypes
import os

from ...ir.errors import ToolchainError
from .compiler import find_compiler
from .processes import run


def sanitizer_environment() -> dict[str, str]:
    """The environment for a child process that is to call kernels built with `sanitize=True`."""
    compiler = find_compiler()
    runtimes = [
        run([*compiler, f"-print-file-name={name}"]).stdout.strip()
        for name in ("libasan.so", "libubsan.so")
    ]
    if not all(map(os.path.isabs, runtimes)):
        raise ToolchainError(
            f"{compiler[0]} has no libasan.so or libubsan.so. Use gcc on Linux, with both."
        )
    return os.environ | {
        "LD_PRELOAD": ":".join(runtimes),
        # Python does not free everything at exit, and a huge request must stay a MemoryError.
        "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1",
    }


def sanitizers_are_loaded() -> bool:
    return hasattr(ctypes.CDLL(None), "__asan_init")
