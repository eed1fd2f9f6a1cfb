"""A C compiler whose runs a test can count and disturb."""

import shlex
import shutil


class Compiler:
    """A wrapper of gcc that counts its runs."""

    def __init__(self, folder):
        self.path, self._log = folder / "my cc", folder / "runs"
        self._log.touch()
        self.rewrite("")

    def rewrite(self, line):
        log, gcc = shlex.quote(str(self._log)), shlex.quote(shutil.which("gcc"))
        self.path.write_text(f'#!/bin/sh\necho >> {log}\n{line}\nexec {gcc} "$@"\n')
        self.path.chmod(0o755)

    @property
    def runs(self):
        return len(self._log.read_text())
