"""Ending a program together with those that it has started."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path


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
