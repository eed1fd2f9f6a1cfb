"""The files on which a compiled kernel depends, as the compiler and the linker report them.

They are the files that were read, and the places where a new file would be found in their stead.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeAlias

Stamp: TypeAlias = "list[int] | None"
"""What changes when a file is written or replaced, even with its old date; None if it is absent."""

_SEARCH_LIST = re.compile(
    r"^(?:clang -cc1 version|ignoring \w+ directory|#include \S+ search).*?End of search list\.\n",
    re.MULTILINE | re.DOTALL,
)
_SEARCHED_FOLDER = re.compile(r'^(?: |ignoring \w+ directory ")(.+?)"?$', re.MULTILINE)
_MAKE_WORD = re.compile(r"(?:\\.|[^\s\\])+")
_PROBED_HEADER = re.compile(r'__has_include(?:_next)?\s*\(\s*[<"](.+?)[>"]')
_LIBRARY_SUFFIXES = (".so", ".a", ".dylib", ".tbd")


class DependencyReport(NamedTuple):
    """What a compiler says of its inputs when it is run with `flags`."""

    rule: str
    """For make: the source, then its headers."""
    trace: str
    """The linker's output: a file on each line."""
    diagnostics: str

    @staticmethod
    def flags(rule: Path, links: bool) -> list[str]:
        # With -t twice, the members of a thin archive are listed too.
        return ["-MD", "-MT", "kernel", "-MF", str(rule), "-Wp,-v", *["-Wl,-t,-t"] * links]

    def linked(self) -> list[str]:
        # Before version 2.32, GNU ld writes "-lname (path)".
        paths = (re.sub(r"^-l\S+ \((.+)\)$", r"\1", line) for line in self.trace.splitlines())
        return list(filter(os.path.isfile, dict.fromkeys(paths)))

    def stamps(self, source: Path, command: Sequence[str]) -> dict[str, Stamp] | None:
        """By path, as the compiler spelled it. None if they may not be those of what was read."""
        words = _MAKE_WORD.findall(self.rule)[1:]
        paths = [re.sub(r"\\([ \t#])|\$(\$)", r"\1\2", word) for word in words]
        if paths[:1] != [str(source)]:  # a second source has written its rule over ours
            return None
        headers, linked = paths[1:], self.linked()
        named = filter(os.path.isfile, (re.sub(r"^@|^-.*?[=,]", "", word) for word in command))
        rivals = *self._rival_headers(source, headers), *_rival_libraries(linked, command)
        found = {
            path: stamp_of(path) for path in dict.fromkeys([*headers, *linked, *named, *rivals])
        }
        started, now = source.stat().st_ctime_ns, time.time_ns()
        is_touched = any(stamp and started < stamp[0] <= now for stamp in found.values())
        return None if is_touched or not all(map(found.get, headers)) else found

    def _rival_headers(self, source: Path, headers: Sequence[str]) -> Iterator[str]:
        """Each name by which a header may have been asked for, in each folder that is searched."""
        folders = set(_SEARCHED_FOLDER.findall("".join(_SEARCH_LIST.findall(self.diagnostics))))
        names, quoting = set[str](), set[str]()
        for path in (str(source), *headers):
            with suppress(OSError):
                text = Path(path).read_text("utf-8", "replace")
                names.update(_PROBED_HEADER.findall(text))
                if path in headers and re.search(r"#\s*include\s*[^<\s_]|__has_include", text):
                    quoting.add(os.path.dirname(path))  # #include "..." looks there first
        for folder in folders:
            # The compiler may have resolved links in a header's path, and dropped a leading "./".
            for start in {os.path.join(each, "") for each in (folder, *_spellings(folder))}:
                names.update(path[len(start) :] for path in headers if path.startswith(start))
        return _each_in(folders | quoting, names)


def _spellings(folder: str) -> Iterable[str]:
    return os.path.realpath(folder), f"{folder}/".removeprefix("./")


def _rival_libraries(linked: Sequence[str], command: Sequence[str]) -> Iterator[str]:
    options = "\n".join(command)
    folders = {
        *os.environ.get("LIBRARY_PATH", "").split(os.pathsep),
        *re.findall(r"(?:^|,)-L[\n,]?([^\n,]+)", options, re.MULTILINE),
        *map(os.path.dirname, linked),
    }
    names = set(re.findall(r"^-l:(.+)", options, re.MULTILINE))
    for name in re.findall(r"^-l([^:\n].*)", options, re.MULTILINE):
        names.update(f"lib{name}{suffix}" for suffix in _LIBRARY_SUFFIXES)
    return _each_in(folders, names)


def _each_in(folders: Iterable[str], names: Iterable[str]) -> Iterator[str]:
    return (os.path.join(folder, name) for folder in sorted(folders) for name in sorted(names))


def without_report(diagnostics: str) -> str:
    return _SEARCH_LIST.sub("", diagnostics)


def stamp_of(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return [status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino]


def are_unchanged(stamps: Mapping[str, Stamp]) -> bool:
    return all(stamp_of(path) == stamp for path, stamp in stamps.items())
