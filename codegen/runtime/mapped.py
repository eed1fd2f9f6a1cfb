"""Two maps of one file, or of one segment of shared memory, hold the same bytes at two addresses.

Only the operating system knows of every map, whichever library made it, so Linux is asked.
"""

from __future__ import annotations

import ctypes
import mmap
import os
import re
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..memory import Array, address

_PRESENT, _FILE_OR_SHARED = 1 << 63, 1 << 61
"""Bits of a page's entry in /proc/self/pagemap."""
_FILE_MAP = re.compile(rb"^(\w+)-(\w+) ...([sp]) (\w+) (?!00:00)(\S+ \d+)", re.MULTILINE)


class _Map(NamedTuple):
    start: int
    stop: int
    file: bytes
    """Its device and inode."""
    origin: int
    """The address at which the file's first byte would lie."""
    writes_through: bool


def is_borrowed(array: Array) -> bool:
    """Whether its memory comes from elsewhere than NumPy, and so may be a map."""
    while isinstance(base := array.base, np.ndarray):
        array = base
    return not array.flags.owndata


def aliases(arrays: Mapping[int, Array], outputs: Collection[int]) -> list[tuple[int, int]]:
    """Each (output, other array) where writing one changes the other through a second map."""
    borrowed = {at: array for at, array in arrays.items() if array.size and is_borrowed(array)}
    if len(borrowed) < 2:
        return []
    written = [at for at in borrowed if at in outputs and not is_anonymous(address(borrowed[at]))]
    pairs = [(output, at) for output in written for at in borrowed if at != output]
    try:
        maps = _file_maps() if pairs else []
    except OSError:  # with no /proc to ask, any input may be one
        return [(output, at) for output, at in pairs if at not in outputs]
    return [(i, j) for i, j in pairs if _is_mapped_twice(borrowed[i], borrowed[j], maps)]


def is_anonymous(start: int) -> bool:
    """Whether it surely lies in no map of a file. This spares most arrays the list of all maps."""
    ctypes.string_at(start, 1)  # only a page that is present has its kind on record
    try:
        pages = os.open("/proc/self/pagemap", os.O_RDONLY)
        try:
            entry = os.pread(pages, 8, start // mmap.PAGESIZE * 8)
        finally:
            os.close(pages)
    except OSError:
        return False
    return int.from_bytes(entry, sys.byteorder) & (_PRESENT | _FILE_OR_SHARED) == _PRESENT


def _file_maps() -> list[_Map]:
    found = _FILE_MAP.findall(Path("/proc/self/maps").read_bytes())
    return [
        _Map(int(start, 16), int(stop, 16), file, int(start, 16) - int(offset, 16), kind == b"s")
        for start, stop, kind, offset, file in found
    ]


def _is_mapped_twice(output: Array, other: Array, maps: list[_Map]) -> bool:
    first, second = (
        next((each for each in maps if each.start <= start < each.stop), None)
        for start in (address(output), address(other))
    )
    if first is None or second is None or not first.writes_through:
        return False
    if first.file != second.file or first.origin == second.origin:
        return False
    return bool(np.shares_memory(_in_file(output, first), _in_file(other, second)))


class _Phantom:
    """An array's layout at an address where nothing is, for NumPy to test for overlap."""

    def __init__(self, array: Array, start: int) -> None:
        self.__array_interface__ = array.__array_interface__ | {"data": (start, True)}


def _in_file(array: Array, within: _Map) -> Array:
    return np.asarray(_Phantom(array, mmap.PAGESIZE + address(array) - within.origin))
