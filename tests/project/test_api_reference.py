"""The API reference is complete, and names the real parameters."""

import inspect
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


@pytest.mark.parametrize(
    ("heading", "owner"),
    [("tx", tx), ("Kernel", tx.Kernel), ("te", te), ("Schedule", te.Schedule), ("Stage", te.Stage)],
    ids=["tx", "Kernel", "te", "Schedule", "Stage"],
)
def test_each_parameter_in_the_reference_is_a_keyword(heading, owner):
    sections = (DOCS / "reference.md").read_text(encoding="utf-8").split("\n## ")
    page = "".join(section for section in sections if section.startswith(f"`{heading}`"))
    first_cells = "".join(re.findall(r"^\| ([^|]+)", page, flags=re.MULTILINE))
    calls = re.findall(r"`(\w+)\(([^`]*)\)`", first_cells)
    unknown = []
    for name, listed in (call for call in calls if hasattr(owner, call[0])):
        real = inspect.signature(getattr(owner, name)).parameters
        shown = re.findall(r"(?:^|, )([a-z_]\w*)(?==|,|$)", listed)
        if not any(each.kind is each.VAR_POSITIONAL for each in real.values()):
            unknown += [f"{name}: {each}" for each in shown if each not in real]
    assert calls
    assert unknown == []
