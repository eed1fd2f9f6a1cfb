"""A seeded slice of the random tester, and proof that it notices faults planted in the compiler."""

import json
import random
import re
from contextlib import suppress
from functools import partial
from itertools import pairwise

import pytest
from hypothesis import HealthCheck, given, settings

import tensorexpr as tx
from tensorexpr.bounds.sets.space import Space
from tensorexpr.codegen.target import TARGETS, host_lacks
from tensorexpr.codegen.toolchain.sanitizers import sanitizer_environment
from tests.fuzz.__main__ import main
from tests.fuzz.cases import (
    banded,
    case_of,
    cases,
    chained,
    data_tiled,
    dot_products,
    numeric,
    wide_vectors,
)
from tests.fuzz.generate.numerics import long_sums, peaks
from tests.fuzz.generate.programs import random_program
from tests.fuzz.generate.script import Script, Stopped
from tests.fuzz.judge.oracles import judge
from tests.fuzz.shrink import shrink
from tests.fuzz.worker import Worker

STENCIL = """import tensorexpr as tx
from tensorexpr import te
X = te.placeholder((7, 12), "int32", name="X")
T1 = te.compute((7, 12), lambda i, j: X[i, j] * 3, name="T1")
T2 = te.compute((7, 10), lambda i, j: T1[i, j] + T1[i, j + 1], name="T2")
s = te.create_schedule(T2.op)
outer, inner = s[T2].split(T2.op.axis[1], 4)
s[T1].compute_at(s[T2], outer)
args, sizes, options = [X, T2], [{}], {}
"""


def has_sanitizers():
    try:
        return bool(sanitizer_environment())
    except tx.Error:
        return False


needs_sanitizers = pytest.mark.skipif(not has_sanitizers(), reason="the compiler has no libasan")


@pytest.fixture(scope="module")
def worker():
    with Worker() as running:
        yield running


@settings(
    max_examples=30,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
@given(text=cases())
def test_a_random_schedule_is_right_or_is_refused(worker, text):
    _, outcome = worker.judge(text)
    assert outcome.verdict != "failed", f"{text}\n{outcome.detail}"


@needs_sanitizers
@pytest.mark.parametrize("seed", range(30))
def test_a_schedule_is_right_wherever_isl_runs_out_of_steps(seed, monkeypatch):
    text, choices, budget = case_of(seed), random.Random(seed), Space.budget

    def starved(space, operations=None):
        is_short = choices.random() < 0.3
        return budget(space, int(10 ** choices.uniform(0.5, 4)) if is_short else operations)

    monkeypatch.setattr(Space, "budget", starved)
    outcome = judge(text, optimize=0)
    assert outcome.verdict != "failed", f"{outcome.detail}\n{text}"


def test_campaigns_add_up_and_pass_under_the_sanitizers(tmp_path, capsys):
    common = ["--seed", "2001", "--jobs", "1", "--folder", str(tmp_path)]
    assert not main([*common, "--pairs", "4", "--sanitize", "1"])
    assert not main([*common, "--pairs", "8", "--sanitize", "0"])
    records = [json.loads(line) for line in (tmp_path / "tally.jsonl").read_text().splitlines()]
    assert [record["seed"] for record in records] == list(range(2001, 2013))
    accepted = [record for record in records if record["verdict"] == "accepted"]
    assert len(accepted) >= 8 and any(record["sanitized"] for record in accepted)
    assert f"12 pairs: {len(accepted)} accepted" in capsys.readouterr().out


def test_a_seed_gives_one_program_that_verifies_unscheduled():
    script = random_program(7)
    assert str(script) == str(random_program(7)) != str(random_program(8))
    tx.verify(script.names["s"], script.names["args"], script.names["sizes"][0])


def written(style, count, first=0):
    for seed in range(first, first + count):
        with suppress(Stopped):
            style(script := Script(random.Random(seed)))
        yield script


@pytest.mark.parametrize(
    ("style", "passes"),
    [
        (wide_vectors, {"align_loads", "batch_streams"}),
        (dot_products, {"dot_products"}),
    ],
)
def test_a_style_reaches_the_passes_that_it_is_for(style, passes):
    changed = set()
    for script in written(style, 12):
        trace = tx.lower(script.names["s"], script.names["args"]).trace("avx512vnni")
        texts = {name: str(function) for name, function in trace.items()}
        changed |= {name for before, name in pairwise(texts) if texts[before] != texts[name]}
    assert passes <= changed


@pytest.mark.parametrize(("style", "feature"), [(chained, "te.extern"), (data_tiled, "packed =")])
def test_externs_and_prepacked_operands_are_judged(worker, style, feature):
    text = next(text for text in map(str, written(style, 30)) if feature in text)
    assert worker.judge(text)[1].verdict == "accepted"


# Planted faults


def test_the_stencil_passes_until_a_fault_is_planted():
    outcome = judge(STENCIL)
    assert (outcome.verdict, outcome.exact) == ("accepted", True)


def with_fault(fault, text=STENCIL):
    return f"{text}from tests.fuzz import planted\nplanted.{fault}()\n"


@pytest.fixture(scope="module")
def faulty_worker():
    with Worker() as running:
        yield running


@pytest.mark.parametrize(
    ("fault", "symptom"),
    [
        ("region_one_short", r"T1\[0, 4\] is outside its buffer"),
        ("region_one_long", "T1 claims to be, but 21 of its 112 elements are never read"),
        ("dropped_tail_guard", "the kernel wrote outside T2"),
        ("miscount", "T1 reports 92 evaluations, but makes 91"),
    ],
)
def test_a_planted_fault_is_caught(faulty_worker, fault, symptom):
    _, outcome = faulty_worker.judge(with_fault(fault))
    assert outcome.verdict == "failed" and re.search(symptom, outcome.detail), outcome


needs_fma = pytest.mark.skipif(bool(host_lacks(TARGETS["avx2"])), reason="the host has no AVX2")


@pytest.mark.parametrize(
    ("fault", "style", "feature", "first", "symptom"),
    [
        ("left_over_division", banded, "//", 7, "wrong value|StrayAccess"),
        ("serial_sum", partial(numeric, write=long_sums), "sum", 2, "wrong value in the kernel"),
        pytest.param(
            "fused_product", partial(numeric, write=peaks), "softmax", 8,
            "wrong value in the kernel", marks=needs_fma,
        ),
    ],
)  # fmt: skip
def test_random_cases_catch_a_fault_that_is_put_back(
    worker, faulty_worker, fault, style, feature, first, symptom
):
    """The slice starts near a catch, to be quick, and is long enough to survive a new generator."""
    texts = (text for text in map(str, written(style, 120, first)) if feature in text)
    outcomes = ((text, faulty_worker.judge(with_fault(fault, text))[1]) for text in texts)
    text, outcome = next(pair for pair in outcomes if pair[1].verdict == "failed")
    assert re.match(symptom, outcome.kind), f"{text}\n{outcome.detail}"
    assert worker.judge(text)[1].verdict == "accepted"


def test_only_a_schedule_by_hand_may_be_refused():
    spoilt = "s[T1].compute_inline(); args.insert(1, T1)"
    assert judge(f"{STENCIL}s = te.create_schedule(T2.op)\n{spoilt}").verdict == "refused"
    outcome = judge(f"{STENCIL}s = tx.auto_schedule(T2)\n{spoilt}")
    assert outcome.kind.startswith("an automatic schedule is refused")


@needs_sanitizers
def test_a_short_buffer_is_caught_by_the_sanitizers():
    with Worker(sanitize=True) as sanitizing:
        _, outcome = sanitizing.judge(with_fault("short_buffer") + "options['scalarize'] = False")
    assert outcome.verdict == "failed" and re.search("AddressSanitizer|runtime error", outcome.kind)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("{}[0]", "KeyError"),
        ("import os; os.abort()", "crash"),
        ("import signal; signal.raise_signal(signal.SIGVTALRM)", "time-out"),
    ],
)
def test_an_internal_error_a_crash_and_a_time_out_are_failures(faulty_worker, line, kind):
    _, outcome = faulty_worker.judge(STENCIL + line)
    assert outcome.verdict == "failed" and outcome.kind.startswith(kind)


def test_shrinking_keeps_only_what_the_failure_needs():
    smaller = shrink(STENCIL, lambda text: "split" in text and "j + 1" in text)
    assert "lambda i, j: T1[i, j + 1]," in smaller and "compute_at" not in smaller


def test_a_masked_vector_may_start_before_its_buffer_under_the_sanitizers():
    case = """
import tensorexpr as tx
from tensorexpr import te
X = te.placeholder((9, 4), "uint32", name="X")
P = te.compute((9, 4), lambda i, j: X[i, j], name="P")
zero = te.const(0, "uint32")
T = te.compute((9, 4), lambda i, j: te.if_then_else(j > 0, P[i, j - 1], zero), name="T")
s, args, sizes, options = te.create_schedule(T.op), [X, T], [{}], {"target": "portable"}
s[P].compute_at(s[T], T.op.axis[0])
s[T].vectorize(T.op.axis[1])
"""
    with Worker(sanitize=True) as worker:
        assert worker.judge(case, optimize=3)[1].verdict == "accepted"
