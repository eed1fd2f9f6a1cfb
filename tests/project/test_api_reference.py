"""The API reference is complete."""

import re

import pytest

import tensorexpr as tx
from tensorexpr import te
from tensorexpr.schedule.loops import StageLoops
from tensorexpr.tensor.ir_builder import IRBuilder
from tests.support import ROOT

DOCS = ROOT / "docs"


@pytest.mark.parametrize(
    "owner",
    [tx, te, te.schedule, te.Schedule, te.Stage, StageLoops, tx.Kernel, IRBuilder, tx.ops],
    ids=lambda owner: owner.__name__,
)
def test_every_public_name_is_documented(owner):
    names = ["ops.md", "layers.md"] if owner is tx.ops else ["reference.md"]
    page = "".join((DOCS / name).read_text(encoding="utf-8") for name in names)
    prose = re.sub(r"```.*?```", "", page, flags=re.DOTALL)
    documented = {re.match(r"\w*", span)[0] for span in re.findall(r"`([^`]+)`", prose)}
    public = getattr(owner, "__all__", [name for name in vars(owner) if name[0] != "_"])
    assert set(public) - documented == set()
