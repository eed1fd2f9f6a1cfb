"""The benchmark harness refuses wrong results, and keeps and reports what it measures."""

import fcntl
import shutil
import subprocess
import time
from functools import partial

import pytest

from benchmarks.harness import (
    Comparison,
    Contender,
    Figure,
    Group,
    Isolated,
    Run,
    optional,
    random_array,
)
from benchmarks.rig.processes import isolate
from benchmarks.rig.results import Results, Row, mean_ratio
from benchmarks.rig.runner import run_case, run_group
from benchmarks.rig.tables import fill_regions
from tests.support import ROOT

QUICK = Run(threads=1, quick=True)
A = random_array(64)
RIGHT, WRONG = Contender("right", lambda: 2 * A), Contender("wrong", lambda: 3 * A)


def compare(ours, *peers):
    group = Group("g", "G", cases={"c": lambda run: Comparison(ours, peers, 2 * A, bytes=512)})
    return run_case(group, "c", QUICK, seconds=0.001)


def test_a_wrong_result_of_ours_fails_the_case_untimed():
    row = compare(WRONG, RIGHT)
    assert "off by" in row.failure and row.seconds is None


def test_an_output_that_is_not_written_fails_even_if_it_held_the_answer():
    assert "off by" in compare(Contender("idle", lambda: None, 2 * A)).failure


def test_wrong_and_missing_peers_are_skipped_with_a_reason():
    row = compare(RIGHT, RIGHT, WRONG, optional("absent", lambda: __import__("no_such_peer")))
    assert list(row.peers) == ["right"] and row.unit == "GB/s"
    assert "off by" in row.skipped["wrong"] and "no_such_peer" in row.skipped["absent"]


def test_the_fastest_peer_counts_and_a_mean_needs_every_case():
    group = Group("g", "G", mean_target=1, cases=dict.fromkeys("ab"))
    rows = [Row("g", "a", 1, 1.0, {"p": 9.0, "q": 4.0}, 5), Row("g", "b", 1, 1.0, {"p": 1.0}, 1)]
    assert [(row.peer, row.met) for row in rows] == [("q", False), ("p", True)]
    assert mean_ratio(group, rows, 1) == pytest.approx(2)
    assert mean_ratio(group, rows[:1], 1) is None


def test_a_filtered_run_updates_only_its_rows_in_the_file_and_the_page(tmp_path):
    groups = [Group("g", "G", cases=dict.fromkeys("ab"))]
    file, page = tmp_path / "results.json", tmp_path / "page.md"
    figure = Row("g", "b", 1, figure=Figure(7, "ms", at_most=5))
    Results("cpu", {}, [Row("g", "a", 1, 2.0, {"p": 1.0}), figure, Row("g", "gone", 1)]).save(file)
    results = Results.load(file)
    results.update([fresh := Row("g", "a", 1, 1.0, {"p": 3.0})], groups)
    assert results.rows == [fresh, figure]

    page.write_text("before\n<!-- bench g -->\nstale\n<!-- /bench -->\nafter\n")
    fill_regions(page, groups, results)
    text = page.read_text()
    assert text.startswith("before\n") and text.endswith("after\n") and "stale" not in text
    assert "3.00" in text and "NO" in text


def test_a_group_runs_in_a_process_of_its_own(monkeypatch):
    monkeypatch.setattr("benchmarks.rig.runner.set_environment", lambda threads: None)
    (row,) = run_group("overhead", ["three arrays of 8"], QUICK, seconds=0.001)
    assert not row.failure and list(row.peers) == ["np.add"]


def test_a_release_runs_beside_us_and_is_no_peer(monkeypatch, tmp_path):
    monkeypatch.setattr("benchmarks.rig.runner.set_environment", lambda threads: None)
    shutil.copytree(ROOT / "tensorexpr", tmp_path / "tensorexpr")
    cases, run = ["three arrays of 8"], Run(1, True, tmp_path)
    (row,) = run_group("overhead", cases, run, seconds=0.001)
    assert row.gain and list(row.peers) == ["np.add"]
    (tmp_path / "tensorexpr/__init__.py").write_text("")
    (row,) = run_group("overhead", cases, run, seconds=0.001)
    assert not (row.failure or row.gain) and "lacks a name" in row.skipped["the release"]


def wait_for_a_compiler(lock):
    with lock.open("w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        subprocess.run(["sleep", "600"], stdout=held, check=True)


def test_a_peer_that_is_given_up_leaves_no_process(monkeypatch, tmp_path):
    def poll(connection, seconds):
        while not lock.exists():
            time.sleep(0.05)
        time.sleep(0.3)
        return False

    lock = tmp_path / "lock"
    monkeypatch.setattr("multiprocessing.connection.Connection.poll", poll)
    with isolate(Isolated("slow", partial(wait_for_a_compiler, lock)), 1) as peer:
        assert "not ready" in peer.reason
    time.sleep(0.3)
    with lock.open() as free:
        fcntl.flock(free, fcntl.LOCK_EX | fcntl.LOCK_NB)
