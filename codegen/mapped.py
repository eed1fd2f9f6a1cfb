"""Two memory maps of one file hold the same bytes at different addresses."""

from __future__ import annotations

import mmap
import os
from typing import Any, NamedTuple

import numpy as np

from .memory import Array, address


class _Mapping(NamedTuple):
    owner: mmap.mmap
    file: object
    origin: int
    """The address at which the file's first byte would lie."""
    writes_through: bool


def is_mapped_twice(output: Any, other: Any) -> bool:
    """Whether writing `output` changes `other`, which is another map of the same file."""
    first, second = _mapping_of(output), _mapping_of(other)
    if first is None or second is None or first.owner is second.owner:
        return False
    if first.file != second.file or not first.writes_through:
        return False
    return bool(np.shares_memory(_in_file(output, first), _in_file(other, second)))


def _mapping_of(array: Any) -> _Mapping | None:
    while isinstance(array, np.memmap) and not isinstance(array.base, mmap.mmap):
        array = array.base
    if not isinstance(array, np.memmap) or array.filename is None:
        return None
    file: object = os.fspath(array.filename)
    try:
        status = os.stat(array.filename)
        file = status.st_dev, status.st_ino
    except OSError:
        pass  # it is deleted, and is known by its name alone
    owner: Any = array.base
    return _Mapping(owner, file, address(array) - array.offset, array.mode != "c")


class _Phantom:
    """An array's layout at an address where nothing is, for NumPy to test for overlap."""

    def __init__(self, array: Array, start: int) -> None:
        self.__array_interface__ = array.__array_interface__ | {"data": (start, True)}


def _in_file(array: Array, mapping: _Mapping) -> Array:
    return np.asarray(_Phantom(array, mmap.PAGESIZE + address(array) - mapping.origin))
