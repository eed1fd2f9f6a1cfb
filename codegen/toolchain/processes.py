"""Running a compiler, and ending it together with the programs that it has started."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path

_POLL_SECONDS = 0.05


def run(
    command: Sequence[str], cancelled: threading.Event | None = None, **variables: str
) -> subprocess.CompletedProcess[str]:
    """If the wait is interrupted or `cancelled`, none of the compiler's processes is left."""
    environment = os.environ | variables | {"LC_ALL": "C"}  # we read the diagnostics
    if "asan" in environment.get("LD_PRELOAD", ""):  # it is for kernels, and slows the compiler
        del environment["LD_PRELOAD"]
    with subprocess.Popen(
        command,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=environment,
    ) as process:
        try:
            while not (cancelled and cancelled.is_set()):
                with suppress(subprocess.TimeoutExpired):
                    texts = process.communicate(timeout=_POLL_SECONDS if cancelled else None)
                    output, errors = map(os.fsdecode, texts)
                    return subprocess.CompletedProcess(command, process.returncode, output, errors)
            raise CancelledError
        finally:
            if process.returncode is None:
                kill_tree(process.pid)
                process.wait()


def kill_tree(pid: int) -> None:
    """Kills a process and its descendants, as a compiler's driver leaves its passes running.

    They have no process group of their own, since a signal to ours must reach them too.
    """
    with suppress(ProcessLookupError):
        try:
            os.kill(pid, signal.SIGSTOP)  # so that it starts no more
            for child in _children(pid):
                kill_tree(child)
        finally:
            os.kill(pid, signal.SIGKILL)


def _children(pid: int) -> list[int]:
    if sys.platform != "linux":
        listed = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False)
        return list(map(int, listed.stdout.split()))
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with suppress(OSError, IndexError):  # it has just ended
            if int(Path("/proc", name, "stat").read_bytes().rpartition(b")")[2].split()[1]) == pid:
                children.append(int(name))
    return children
