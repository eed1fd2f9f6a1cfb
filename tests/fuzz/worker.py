"""A child process that judges cases, so that a crash or a hang costs one case and not the run."""

import faulthandler
import gc
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from tensorexpr.codegen.toolchain.sanitizers import sanitizer_environment, sanitizers_are_loaded

from .cases import case_of
from .judge.oracles import Outcome, judge

_CPU_SECONDS, _WALL_SECONDS = 120, 600
"""CPU time leaves out the system's, which is mostly spent waking the threads that sleep here."""
_ROOT = Path(__file__).parents[2]


class Worker:
    def __init__(self, sanitize=False):
        self._sanitize, self._child = sanitize, None

    def _start(self):
        environment = sanitizer_environment() if self._sanitize else dict(os.environ)
        environment |= {
            "TENSOREXPR_CACHE_MB": "0",
            "OMP_NUM_THREADS": "3",
            "OMP_WAIT_POLICY": "passive",
            "OPENBLAS_NUM_THREADS": "1",
        }
        if self._sanitize:  # Python's and isl's own allocations need no history
            environment["ASAN_OPTIONS"] += ":malloc_context_size=0:quarantine_size_mb=8"
        self._log = tempfile.TemporaryFile("w+", errors="replace")
        self._child = subprocess.Popen(
            [sys.executable, "-m", "tests.fuzz.worker"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            cwd=_ROOT,
            env=environment,
            text=True,
        )

    def judge(self, case, optimize=1):
        """The text of `case`, which is a seed or that text, and its outcome."""
        if self._child is None:
            self._start()
        print(json.dumps([case, optimize]), file=self._child.stdin, flush=True)
        text = json.loads(self._child.stdout.readline() or '""')
        if answer := self._child.stdout.readline():
            return text, Outcome(**json.loads(answer))
        status = self._child.wait()
        self._log.seek(0)
        log = self._log.read()
        self.close()
        if not text and "Traceback" in log:
            raise RuntimeError(f"the tester itself failed on case {case}:\n{log}")
        return text, Outcome("failed", _cause(status, log), log[:4000])

    def close(self):
        if self._child is not None:
            self._child.kill()
            self._child.communicate()
            self._log.close()
            self._child = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()


def _cause(status, log):
    if status == -signal.SIGVTALRM or "Timeout (" in log:
        return "time-out"
    if found := re.search(r"AddressSanitizer: [\w-]+|runtime error: [a-z ]+", log):
        return found[0].strip()
    return f"crash with status {status}"


def _serve():
    if not sanitizers_are_loaded():
        faulthandler.enable()
    faulthandler.register(signal.SIGVTALRM, chain=True)  # says where, and then the signal kills
    gc.freeze()  # the imported modules need not be traced again and again
    gc.set_threshold(20_000)
    for line in sys.stdin:
        case, optimize = json.loads(line)
        signal.setitimer(signal.ITIMER_VIRTUAL, _CPU_SECONDS)
        faulthandler.dump_traceback_later(_WALL_SECONDS, exit=True)
        text = case if isinstance(case, str) else case_of(case)
        print(json.dumps(text), flush=True)
        outcome = judge(text, sanitizers_are_loaded(), optimize)
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(asdict(outcome)), flush=True)


if __name__ == "__main__":
    _serve()
