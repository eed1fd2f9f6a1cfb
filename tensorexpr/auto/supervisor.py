"""What an executor runs: it starts a trial's process, and outlives whatever happens to that."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress

from .fingerprint import cpu_model
from .trial import Outcome

# Not multiprocessing, which would run the user's script again, and cannot start from a daemon.
_PROGRAM = "import sys; sys.path[:] = sys.argv[1:]; from tensorexpr.auto.trial import main; main()"

_running: dict[subprocess.Popen[bytes], str] = {}


def supervise(run: str, job: bytes, threads: int, patience: float | None) -> Outcome | None:
    """The outcome of a pickled `Job`; None if it is stopped, as it is after `patience` seconds."""
    command = [sys.executable, "-c", _PROGRAM, *map(str, sys.path)]
    environment = os.environ | {"OMP_NUM_THREADS": str(threads), "OPENBLAS_NUM_THREADS": "1"}
    if threads > 1:  # two threads that start on one core would make every parallel loop look slow
        environment.setdefault("OMP_PROC_BIND", "spread")
    with tempfile.TemporaryFile() as reply, tempfile.TemporaryFile() as errors:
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
        _running[process] = run
        try:
            with (
                suppress(BrokenPipeError),
                open(process.stdin.fileno(), "wb", closefd=False) as pipe,
            ):
                pipe.write(job)
            status = process.wait(patience)
        except subprocess.TimeoutExpired:
            return None
        finally:
            was_stopped = _running.pop(process, None) is None
            _kill(process)
            process.stdin.close()
            process.wait()
        reply.seek(0)
        errors.seek(0)
        if was_stopped:
            return None
        if status == 0 and (answer := reply.read()):
            outcome: Outcome = pickle.loads(answer)
            return outcome
        if status == -signal.SIGALRM:
            return Outcome(cpu_model(), "timeout", detail="it ran past the time limit")
        last_words = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        return Outcome(cpu_model(), "crash", detail=f"{cause} {last_words}".strip())


def stop(run: str) -> None:
    """Ends those trials of a run that this process supervises."""
    for process, owner in _running.copy().items():
        if owner == run and _running.pop(process, None) is not None:
            _kill(process)


def _kill(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
