"""What an executor runs: it starts a trial's process, and outlives whatever happens to that."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress

from . import workspace
from .fingerprint import cpu_model
from .trial import Outcome

# Not multiprocessing, which would run the user's script again, and cannot start from a daemon.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from tensorexpr.tuner.trial import main; main()"
_POLL_SECONDS = 0.02
_BINDING = {"OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY"}
_CORES = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else None
"""Before OpenMP binds this thread to one of them, which a trial would inherit."""


def supervise(run: str, job: bytes, threads: int, patience: float) -> Outcome | None:
    """The outcome of a pickled `Job`; None if its run ends first, or `patience` seconds pass."""
    command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    if threads > 1:  # two threads that start on one core would make every parallel loop look slow
        environment.setdefault("OMP_PROC_BIND", "spread")
    end = time.monotonic() + patience
    with (
        workspace.taking_part(run) as has_ended,
        tempfile.TemporaryFile() as reply,
        tempfile.TemporaryFile() as errors,
    ):
        if has_ended():
            return None
        # A session of its own: Ctrl-C does not pass for a crash, and one signal ends gcc too.
        process = subprocess.Popen(
            command,
            0,
            None,
            subprocess.PIPE,
            reply,
            errors,
            env=environment,
            start_new_session=True,
        )
        assert process.stdin is not None
        try:
            if _CORES and os.environ.keys() & _BINDING:
                os.sched_setaffinity(process.pid, _CORES)
            with (
                suppress(BrokenPipeError),
                open(process.stdin.fileno(), "wb", closefd=False) as pipe,
            ):
                pipe.write(job)
            while (status := process.poll()) is None:
                if has_ended() or time.monotonic() > end:
                    return None
                time.sleep(_POLL_SECONDS)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.stdin.close()
            process.wait()
        reply.seek(0)
        errors.seek(0)
        if status == 0 and (answer := reply.read()):
            outcome: Outcome = pickle.loads(answer)
            return outcome
        if status == -signal.SIGALRM:
            return Outcome(cpu_model(), "timeout", detail="it ran past the time limit")
        last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Outcome(cpu_model(), "crash", detail=f"{cause} {last_words}".strip())
