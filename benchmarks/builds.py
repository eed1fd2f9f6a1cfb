"""Whole programs: the time from definition to kernel, how that grows, and the kernels' speed."""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import tensorexpr as tx

from .harness import Array, Comparison, Contender, Figure, Group, Run, Unavailable, empty
from .programs import whole
from .rig.processes import give_up
from .rig.tables import duration

BUILDS = Group("builds", "From definition to kernel, against the release", threaded=False)
GROWTH = Group("growth", "Ten times the stages, with a cold cache", threaded=False)
KERNELS = Group("programs", "Whole programs under auto_schedule")

_PROGRAMS = {
    "ResNet-18": ("resnet", 2),
    "six-layer encoder": ("encoder", 6),
    "40 stencils": ("stencils", 40),
    "eight-level pyramid": ("pyramid", 8),
}
_ROOT = Path(__file__).parent.parent
_MAX_ROUNDS, _ENOUGH_SECONDS, _PATIENCE_SECONDS = 3, 45, 120


class Build(NamedTuple):
    seconds: float
    kilobytes: int = 0
    c_bytes: int = 0
    """0 if it was given up."""


def _program(title: str, run: Run) -> tuple[str, int]:
    name, size = _PROGRAMS[title]
    return name, run.size(size, quick=1 + (name == "pyramid"))


@cache
def _expected(name: str, size: int) -> Array:
    program = getattr(whole, name)(size)
    return tx.evaluate(program.outputs, dict(zip(program.inputs, program.arrays(), strict=True)))[0]


def _build(tree: Path, name: str, size: int, folder: str, check: bool = False) -> Build:
    """In a new process, with the compiler in `tree`, the cache in `folder`, and every core."""
    variables = {key: value for key, value in os.environ.items() if key != "OMP_NUM_THREADS"}
    variables |= {"PYTHONPATH": f"{tree}{os.pathsep}{_ROOT}", "TENSOREXPR_CACHE_DIR": folder}
    result = f"{folder}/result.npy" if check else ""
    command = [sys.executable, "-m", f"{__package__}.build_once", name, str(size), result]
    with subprocess.Popen(command, cwd=folder, env=variables, stdout=subprocess.PIPE) as process:
        try:
            printed, _ = process.communicate(timeout=_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            give_up(process.pid)
            if tree == _ROOT:
                raise
            return Build(_PATIENCE_SECONDS)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    if check:
        expected = _expected(name, size)
        np.testing.assert_allclose(np.load(result), expected, 0, 1e-4 * np.abs(expected).max())
    return Build(*json.loads(printed))


def _median(builds: list[Build]) -> Build:
    return Build(*map(statistics.median_low, zip(*builds, strict=True)))


@cache
def _race(title: str, run: Run) -> dict[tuple[Path, str], Build]:
    """Each compiler's build with a cold cache, and then with a warm one."""
    if run.release is None:
        raise Unavailable("there is no release to compare with")
    builds: dict[tuple[Path, str], list[Build]] = {}
    end = time.monotonic() + _ENOUGH_SECONDS
    for _ in range(run.size(_MAX_ROUNDS, quick=1)):
        for tree in (_ROOT, run.release):
            with tempfile.TemporaryDirectory() as folder:
                build = partial(_build, tree, *_program(title, run), folder, check=True)
                cold = build()
                builds.setdefault((tree, "cold"), []).append(cold)
                builds.setdefault((tree, "warm"), []).append(build() if cold.c_bytes else cold)
        if time.monotonic() > end:
            break
    return {key: _median(each) for key, each in builds.items()}


def _speedup(title: str, state: str, run: Run) -> Figure:
    ours, theirs = (_race(title, run)[tree, state] for tree in (_ROOT, run.release))
    note = f"{duration(ours.seconds)} against {duration(theirs.seconds)}"
    if not theirs.c_bytes:
        note += ", at which the release's build was stopped"
    elif state == "cold":
        note += f"; {ours.c_bytes // 1000} KB of C against {theirs.c_bytes // 1000}"
    least = 2.5 if state == "cold" else 20
    return Figure(theirs.seconds / ours.seconds, "times", at_least=least, note=note)


@cache
def _growth(title: str, run: Run) -> tuple[Build, Build]:
    name, size = _program(title, run)
    builds = []
    for each in (size, run.size(10, quick=2) * size):
        with tempfile.TemporaryDirectory() as folder:
            builds.append(_build(_ROOT, name, each, folder))
    return builds[0], builds[1]


def _time_growth(title: str, run: Run) -> Figure:
    few, many = (build.seconds for build in _growth(title, run))
    return Figure(many / few, "times", at_most=12, note=f"{duration(few)} to {duration(many)}")


def _memory_growth(title: str, run: Run) -> Figure:
    few, many = (max(build.kilobytes, 1) for build in _growth(title, run))
    return Figure(many / few, "times", at_most=12, note=f"{few >> 10} MB to {many >> 10} MB")


def _kernel(title: str, run: Run) -> Comparison:
    name, size = _program(title, run)
    program, expected = getattr(whole, name)(size), _expected(name, size)
    kernel = tx.build(tx.auto_schedule(program.outputs), program.inputs + program.outputs)
    result = empty(expected.shape)
    ours = Contender("tensorexpr", partial(kernel, *program.arrays(), result), result)
    return Comparison(ours, [], expected)


for _title in _PROGRAMS:
    KERNELS.cases[_title] = partial(_kernel, _title)
    for _state in ("cold", "warm"):
        BUILDS.cases[f"{_title}, {_state}"] = partial(_speedup, _title, _state)
    if "pyramid" not in _title:  # 80 levels would need an image 2**80 wide
        GROWTH.cases[f"{_title}, time"] = partial(_time_growth, _title)
        GROWTH.cases[f"{_title}, memory"] = partial(_memory_growth, _title)


@BUILDS.case("geometric mean, cold")
def _mean_speedup(run: Run) -> Figure:
    speedups = [_speedup(title, "cold", run).value for title in _PROGRAMS]
    return Figure(statistics.geometric_mean(speedups), "times", at_least=4)
