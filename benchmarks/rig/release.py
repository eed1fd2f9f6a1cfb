"""An earlier commit's compiler, which runs the same cases in a process of its own."""

from __future__ import annotations

import importlib
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from .. import harness
from ..harness import Contender, Group, Run, Unavailable

LATEST = "cc0eefe"

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("tensorexpr", "bounds", "codegen")


def checkout(revision: str) -> Path:
    """A folder from which that commit's tensorexpr can be imported."""
    commit = _git("rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()
    folder = harness.cache_folder() / commit
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=folder.parent) as draft:
            _git("archive", "--output", f"{draft}/tree.tar", commit, *_PACKAGES)
            subprocess.run(["tar", "xf", "tree.tar"], cwd=draft, check=True)
            Path(draft, "tree.tar").unlink()
            shutil.copytree(draft, folder, symlinks=True)
    return folder


def _git(*arguments: str) -> str:
    done = subprocess.run(["git", *arguments], cwd=_ROOT, capture_output=True, text=True)
    if done.returncode:
        raise Unavailable(done.stderr.strip())
    return done.stdout


def contender(module: str, group: str, case: str, run: Run) -> Contender:
    """Our side of a case, made by the release. Call it before tensorexpr is imported."""
    assert "tensorexpr" not in sys.modules
    sys.path.insert(0, str(run.release))
    harness.with_peers = False
    try:
        values = vars(importlib.import_module(module)).values()
        found = next(each for each in values if isinstance(each, Group) and each.name == group)
        return found.cases[case](run).ours
    except Unavailable:
        raise
    except AttributeError as error:
        raise Unavailable("it lacks a name that the case uses") from error
    except Exception as error:
        raise Unavailable(f"it cannot run {case}: {type(error).__name__}") from error
