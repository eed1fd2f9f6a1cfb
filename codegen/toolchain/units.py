"""Translation units, compiled side by side while more are being written."""

from __future__ import annotations

import os
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from .compiler import Compiled, object_file
from .options import Options


class Units:
    """Close it, so that no compiler outlives a build that has failed or been interrupted."""

    def __init__(self, title: str, options: Options, parallel: bool) -> None:
        self._title, self._options, self._parallel = title, options, parallel
        self._pool = ThreadPoolExecutor(os.cpu_count(), "tensorexpr-compiler")
        self._cancelled = threading.Event()
        self.started: list[Future[Compiled]] = []

    def add(self, text: str) -> None:
        job = self._title, text, self._options, self._parallel, self._cancelled
        self.started.append(self._pool.submit(object_file, *job))

    def objects(self) -> list[Compiled]:
        return [future.result() for future in self.started]

    def close(self) -> None:
        self._cancelled.set()
        self._pool.shutdown(cancel_futures=True)
