"""Compiled kernels on disk, as bytes under a key.

The cache only ever saves time. Whatever is wrong with it (a damaged entry, a full disk, a folder
that is read-only or not private), the kernel is compiled again. It needs no locks: an entry
appears by a rename, and ends with a digest that is checked on every read.
"""

from __future__ import annotations

import hashlib
import os
import re
import stat
import sys
import tempfile
import warnings
from contextlib import suppress
from pathlib import Path

from ...ir.errors import ArgumentError

DEFAULT_MEGABYTES = 256

_SHARDS = "0123456789abcdef"  # each is trimmed alone, so a store never lists the whole cache
_DIGEST_BYTES = hashlib.sha256().digest_size
_OUR_FILE = re.compile(r"[0-9a-f]{64}\.kernel(\.\w+\.partial)?")


def cache_folder() -> Path:
    if chosen := os.environ.get("TENSOREXPR_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    usual = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(usual), "tensorexpr")


def key_of(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def fetch(key: str) -> bytes | None:
    path = _entry(key)
    try:
        with path.open("rb") as file:
            # The digest shows damage, not forgery, and these bytes are about to be run.
            if not _is_private(os.fstat(file.fileno())):
                return None
            stored = file.read()
    except OSError:
        return None
    content, digest = stored[:-_DIGEST_BYTES], stored[-_DIGEST_BYTES:]
    if digest != _digest(key, content):
        return None
    with suppress(OSError):
        os.utime(path)  # marks it as recently used
    return content


def store(key: str, content: bytes) -> None:
    path, limit = _entry(key), _limit_bytes() // len(_SHARDS)
    if len(content) + _DIGEST_BYTES > limit:  # it would push out its whole shard, and then itself
        return
    with suppress(OSError):
        cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
        if not _is_private(path.parent.stat()):
            warnings.warn(
                f"kernels are not cached, because other users can write to {path.parent}. "
                "Set TENSOREXPR_CACHE_DIR to a folder of your own.",
                stacklevel=2,
            )
            return
        _write_atomically(path, content + _digest(key, content))
        _trim(path.parent, limit)


def _entry(key: str) -> Path:
    return cache_folder() / f"kernels-{key[0]}" / f"{key}.kernel"


def _digest(key: str, content: bytes) -> bytes:
    return hashlib.sha256(key.encode() + content).digest()


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _limit_bytes() -> int:
    megabytes = os.environ.get("TENSOREXPR_CACHE_MB", "").strip() or str(DEFAULT_MEGABYTES)
    if not megabytes.isdecimal():
        raise ArgumentError(
            f"TENSOREXPR_CACHE_MB is {megabytes!r}. Set it to a whole number of megabytes."
        )
    return int(megabytes) << 20


def _write_atomically(path: Path, content: bytes) -> None:
    handle, partial = tempfile.mkstemp(".partial", f"{path.name}.", path.parent)
    try:
        with open(handle, "wb") as file:
            file.write(content)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)


def _trim(shard: Path, limit: int) -> None:
    """Deletes the least recently used entries, and in their turn what killed writers left."""
    files = []
    for name in filter(_OUR_FILE.fullmatch, os.listdir(shard)):
        with suppress(FileNotFoundError):  # another process may be trimming too
            status = os.stat(os.path.join(shard, name))
            files.append((status.st_mtime_ns, status.st_size, name))
    total = 0
    for _, size, name in sorted(files, reverse=True):
        total += size
        if total > limit:
            (shard / name).unlink(missing_ok=True)
