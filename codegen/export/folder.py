"""Kernels as folders of plain files: C, a header, any weights and a manifest for each."""

from __future__ import annotations

import hashlib
import json
import os
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, TypeAlias, TypeVar

from ...ir.errors import ArgumentError, ArgumentTypeError
from ..c.text.names import is_system_header
from ..memory import Array, aligned_empty
from ..signature import Signature
from ..source import CSource
from ..toolchain.options import Options, PathLike
from . import manifest
from .header import WEIGHTS_SUFFIX, entry_points, header_text
from .manifest import Manifest

_MANIFEST = ".manifest.json"

_Content: TypeAlias = "str | Array"
_C = TypeVar("_C", bound=_Content)


class Exported(NamedTuple):
    """All that there is to know of a kernel."""

    signature: Signature
    source: CSource
    options: Options
    weights: Array | None = None


def write(kernel: Exported, folder: PathLike) -> Path:
    """Writes the kernel's files. It replaces only an unedited export of the same name."""
    path, symbol = _as_path(folder), kernel.source.symbol
    if is_system_header(symbol):  # it was loaded from an export of release 0.1
        raise ArgumentError(
            f"{kernel.signature.title} is not exported, because {symbol}.h would hide the system's "
            "header of that name. Build the kernel again from its schedule."
        )
    parts = kernel.signature, kernel.source, replace(kernel.options, sanitize=False)
    files: dict[str, _Content] = {f"{symbol}.c": kernel.source.text}
    files[f"{symbol}.h"] = header_text(*parts)
    if kernel.weights is not None:
        files[symbol + WEIGHTS_SUFFIX] = kernel.weights
    data = manifest.encode(*parts)
    data["files"] = {name: _digest(text) for name, text in files.items()}
    data["digest"] = _manifest_digest(data)
    files[symbol + _MANIFEST] = json.dumps(data, indent=2) + "\n"
    try:
        path.mkdir(parents=True, exist_ok=True)
        _check_replaceable(kernel, path, files)
        _check_linkable(kernel, path)
        superseded = _superseded(kernel, path, files)
        _write_all(path, files)
        for file in superseded:
            file.unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentError(
            f"{kernel.signature.title} cannot be exported to {path}: {error.strerror}. "
            "Name a folder that you can write to."
        ) from None
    return path


def read(folder: PathLike, name: str | None) -> Exported:
    """The kernel that was exported to `folder`. `name` chooses among several."""
    if not isinstance(name, str | None):
        raise ArgumentTypeError(f"name is {name!r}. Pass the name of one kernel, as a str.")
    path = _find_manifest(_as_path(folder), name)
    data = _read_manifest(path)

    def checked(suffix: str, read: Callable[[Path], _C]) -> _C:
        file = path.with_name(data["symbol"] + suffix)
        with _refusing_damage(file):
            if _digest(content := read(file)) != data["files"].get(file.name):
                raise ValueError("it differs from what was exported")
        return content

    with _refusing_damage(path):
        text, _ = checked(".c", _read), checked(".h", _read)
        signature, source, options = manifest.decode(data, text)
        weights = checked(WEIGHTS_SUFFIX, _read_weights) if signature.weight_bytes else None
        return Exported(signature, source, options, weights)


def _as_path(folder: PathLike) -> Path:
    if not isinstance(folder, str | os.PathLike) or "\0" in os.fsdecode(folder) or folder == "":
        raise ArgumentTypeError(f"{folder!r} is not the path of a folder. Pass a str or a Path.")
    return Path(os.path.expanduser(os.fsdecode(folder)))


def _read(file: Path) -> str:
    return file.read_text(encoding="utf-8-sig")


def _read_weights(file: Path) -> Array:
    weights = aligned_empty((file.stat().st_size,), "uint8", str(file))
    with file.open("rb") as opened:
        opened.readinto(weights.data)
    return weights


def _digest(content: _Content) -> str:
    """A text's line ends do not count, since version control may convert them."""
    if isinstance(content, str):
        return hashlib.sha256(
            content.replace("\r\n", "\n").replace("\r", "\n").encode()
        ).hexdigest()
    return hashlib.sha256(content.data).hexdigest()


def _manifest_digest(data: Manifest) -> str:
    content = {key: value for key, value in data.items() if key != "digest"}
    return _digest(json.dumps(content, sort_keys=True, separators=(",", ":")))


class _RefusedError(ArgumentError):
    """A file of an export is not usable."""


@contextmanager
def _refusing_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except _RefusedError:
        raise
    except (OSError, LookupError, TypeError, ValueError, AttributeError, RecursionError) as error:
        if isinstance(error, OSError):
            cause = f"it cannot be read ({error.strerror})"
        else:
            cause = f"it has no entry {error}" if isinstance(error, KeyError) else str(error)
        raise _RefusedError(
            f"{file} is damaged: {cause.rstrip('.')}. "
            "Restore it, or export the kernel again to a new folder."
        ) from None


def _find_manifest(folder: Path, name: str | None) -> Path:
    try:
        found = sorted(path for path in folder.iterdir() if _is_manifest(path))
    except OSError as error:
        raise ArgumentError(
            f"cannot load from {folder}: {error.strerror}. Name a folder that export wrote."
        ) from None
    if not found:
        raise ArgumentError(
            f"{folder} holds no manifest (*{_MANIFEST}). Name a folder that export wrote."
        )
    symbols = {path.name.removesuffix(_MANIFEST): path for path in found}
    if name is None and len(found) == 1:
        return found[0]
    if name in symbols:
        return symbols[name]
    for path in found if name is not None else ():
        if _read_manifest(path).get("name") == name:
            return path
    raise ArgumentError(f"{folder} holds the kernels {', '.join(symbols)}. Pass one as name=.")


def _is_manifest(path: Path) -> bool:
    return path.name.endswith(_MANIFEST) and not path.name.startswith(".")  # macOS leaves ._ twins


def _read_manifest(path: Path) -> Manifest:
    with _refusing_damage(path):
        data = json.loads(_read(path))
        if not isinstance(data, dict) or data.get("format") != manifest.FORMAT:
            raise ValueError("it is not the manifest of a tensorexpr kernel")
        version = data["version"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its version is {version!r}")
        if version > manifest.VERSION:
            raise _RefusedError(
                f"{path} has format version {version}, which is newer than this tensorexpr reads "
                f"(up to {manifest.VERSION}). Upgrade tensorexpr, or export the kernel again."
            )
        if data["digest"] != _manifest_digest(data):
            raise ValueError("its entries differ from what was exported")
    return data


def _check_replaceable(kernel: Exported, folder: Path, files: Mapping[str, _Content]) -> None:
    manifest_name = kernel.source.symbol + _MANIFEST
    try:
        earlier = _read_manifest(folder / manifest_name)
    except _RefusedError:
        earlier = {}
    is_ours = earlier.get("name") == kernel.signature.name
    for name, text in files.items():
        file = folder / name
        if not os.path.lexists(file):
            continue
        if file.is_file() and not file.is_symlink():
            found = _found_digest(file)
            # The first also lets an export that was cut short be finished.
            if found == _digest(text):
                continue
            if is_ours and (name == manifest_name or found == earlier.get("files", {}).get(name)):
                continue
        raise ArgumentError(
            f"{kernel.signature.title} is not exported, because that would overwrite {file}, "
            "which is not an unedited export of it. "
            "Move that file, or use another folder or kernel name."
        )


def _superseded(kernel: Exported, folder: Path, written: Collection[str]) -> list[Path]:
    """The files of an export of the same name that are not written anew.

    They are weights that it no longer has, or are under another C name, which `load` might choose.
    """
    files = []
    for path in filter(_is_manifest, folder.iterdir()):
        try:
            earlier = _read_manifest(path)
        except _RefusedError:
            continue
        if earlier.get("name") != kernel.signature.name:
            continue
        for suffix in (".c", ".h", *[WEIGHTS_SUFFIX] * bool(earlier.get("weight_bytes"))):
            file = path.with_name(path.name.removesuffix(_MANIFEST) + suffix)
            if file.name in written:
                continue
            if file.exists() and _found_digest(file) != earlier.get("files", {}).get(file.name):
                raise ArgumentError(
                    f"{kernel.signature.title} is not exported, because that would delete {file}, "
                    "which is an edited export of it. Move that file, or use another folder."
                )
            files.append(file)
        files += [path] * (path.name not in written)
    return files


def _found_digest(file: Path) -> str:
    if file.suffix == WEIGHTS_SUFFIX:
        return _digest(_read_weights(file))
    return _digest(file.read_text(encoding="utf-8-sig", errors="replace"))


def _check_linkable(kernel: Exported, folder: Path) -> None:
    """A kernel `f` also defines `f_run`, which a kernel of that name would define again."""
    symbol = kernel.source.symbol
    for path in filter(_is_manifest, folder.iterdir()):
        other = path.name.removesuffix(_MANIFEST)
        if other != symbol and (shared := set(entry_points(symbol)) & set(entry_points(other))):
            raise ArgumentError(
                f"{kernel.signature.title} is not exported, because {other} in {folder} also "
                f"defines the C function {min(shared)}, so they could not be linked together. "
                "Use another kernel name."
            )


def _write_all(folder: Path, files: Mapping[str, _Content]) -> None:
    """No file is replaced until all are written, so a full disk leaves an earlier export whole."""
    drafts = {name: folder / f".{name}.{uuid.uuid4().hex}.partial" for name in files}
    try:
        for name, draft in drafts.items():
            content = files[name]
            draft.write_bytes(content.encode() if isinstance(content, str) else content.data)
        for name, draft in drafts.items():
            draft.replace(folder / name)
    finally:
        for draft in drafts.values():
            draft.unlink(missing_ok=True)
