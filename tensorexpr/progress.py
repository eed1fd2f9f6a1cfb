"""A line that says what a long build is doing, on a terminal or in a notebook."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable

DELAY_SECONDS = 2.0
_REFRESH_SECONDS = 0.25


class Progress:
    """Shows nothing until the delay has passed, and leaves nothing behind.

    A thread draws it, since one step may take long.
    """

    def __init__(self, title: str) -> None:
        self._title, self._start = title, time.monotonic()
        self.step: str | Callable[[], str] = ""
        """What is being done, or a function that tells."""
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._draw, daemon=True) if _is_watched() else None

    def __enter__(self) -> Progress:
        if self._thread:
            self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._thread:
            self._thread.join()

    def _draw(self) -> None:
        if self._ended.wait(DELAY_SECONDS):
            return
        from tqdm import tqdm

        with tqdm(bar_format="{desc}", leave=False) as line:
            while True:
                step = self.step if isinstance(self.step, str) else self.step()
                elapsed = tqdm.format_interval(time.monotonic() - self._start)
                line.set_description_str(f"{self._title}: {step} [{elapsed}]")
                if self._ended.wait(_REFRESH_SECONDS):
                    return


def _is_watched() -> bool:
    stream = sys.stderr
    return stream is not None and ("ipykernel" in type(stream).__module__ or stream.isatty())
