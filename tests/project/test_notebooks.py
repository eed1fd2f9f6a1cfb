"""The example notebooks run. Run this file as a script to store fresh outputs in them."""

import re
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

nbclient = pytest.importorskip("nbclient", reason="the notebook extra is not installed")
nbformat = pytest.importorskip("nbformat")
pytest.importorskip("matplotlib", reason="the notebook extra is not installed")

NOTEBOOKS = sorted((ROOT / "examples").glob("*.ipynb"))
MACHINE_PATH = re.compile(r"(?<![\w.<])/(home|root|tmp|usr|var|opt|work|Users)/")


def executed(path):
    notebook = nbformat.read(path, as_version=4)
    return nbclient.execute(notebook, timeout=300, record_timing=False, coalesce_streams=True)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", ())]


def rich_forms(notebook):
    return [sorted(output.data) for output in outputs(notebook) if "data" in output]


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_a_notebook_runs_and_shows_what_is_stored_in_it(path):
    stored = nbformat.read(path, as_version=4)
    assert rich_forms(executed(path)) == rich_forms(stored) != []
    for output in outputs(stored):
        assert output.get("name") != "stderr"
        assert not MACHINE_PATH.search(output.get("text") or output.data["text/plain"])


if __name__ == "__main__":
    for path in map(Path, sys.argv[1:] or NOTEBOOKS):
        nbformat.write(executed(path), path)
