"""What the trials on one machine share: turns at its cores, the reference, and word of the end."""

from __future__ import annotations

import fcntl
import os
import pickle
import stat
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from ..ir.errors import ToolchainError

_STALE_SECONDS = 3600
_SECONDS_TO_LEAVE = 5


def _folder() -> Path:
    folder = Path(tempfile.gettempdir(), f"tensorexpr-tuning-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise ToolchainError(f"{folder} is not a private folder. Remove it, or set TMPDIR.")
    return folder


@contextmanager
def cores(alone: bool) -> Iterator[None]:
    """Compilers share the machine; a measurement has it alone. A killed holder lets go."""
    with (_folder() / "gate").open("a") as gate, (_folder() / "cores").open("a") as lock:
        # Waiting at the gate keeps a stream of compilers from starving a measurement.
        fcntl.flock(gate, fcntl.LOCK_EX)
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        fcntl.flock(gate, fcntl.LOCK_UN)
        yield


def once(run: str, make: Callable[[], Any]) -> Any:
    """The result of `make`, which only the first trial of a run on this machine calls."""
    path = _folder() / f"{run}.reference"
    with path.open("a+b") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        os.utime(file.fileno())
        file.seek(0)
        with suppress(EOFError, pickle.UnpicklingError):  # empty, or its writer was killed
            return pickle.load(file)
        _sweep()
        result = make()
        file.truncate(0)
        pickle.dump(result, file, pickle.HIGHEST_PROTOCOL)
        return result


@contextmanager
def taking_part(run: str) -> Iterator[Callable[[], bool]]:
    """Held for as long as a trial's process exists. Gives a test of whether the run has ended."""
    folder = _folder()
    with (folder / f"{run}.trials").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_SH)
        os.utime(lock.fileno())
        yield (folder / f"{run}.ended").exists


def end(run: str) -> None:
    """Has the run's trials on this machine stop, whichever process started them, and waits."""
    folder = _folder()
    (folder / f"{run}.ended").touch()  # it stays, for a task that has yet to start
    deadline = time.monotonic() + _SECONDS_TO_LEAVE
    with (folder / f"{run}.trials").open("a") as lock:
        while time.monotonic() < deadline:  # a worker may be suspended
            with suppress(BlockingIOError):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            time.sleep(0.01)
    for kind in "trials", "reference":
        (folder / f"{run}.{kind}").unlink(missing_ok=True)


def _sweep() -> None:
    """Removes what earlier runs have left."""
    for path in _folder().glob("*.*"):
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > _STALE_SECONDS:
                path.unlink()
