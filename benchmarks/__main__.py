"""Runs the benchmarks, prints their tables, and brings the stored tables and chart up to date."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path

from tqdm import tqdm

import tensorexpr as tx

from .harness import Group, Run, Unavailable
from .rig import chart, release, tables
from .rig.results import Results, Row, cpu_name
from .rig.runner import find_groups, run_group

_HERE = Path(__file__).parent
_PEERS = ("numpy", "torch", "halide", "numba", "apache-tvm", "onnxruntime", "openvino")
_QUICK_SECONDS = 0.01

Selection = list[tuple[Group, list[str]]]


def thread_counts(text: str) -> list[int]:
    counts = sorted({int(count) for count in text.split(",")})
    if counts[0] < 1:
        raise ValueError(text)
    return counts


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("filters", nargs="*", help="run the cases whose GROUP/CASE holds one of these")
    add("--threads", type=thread_counts, default=[1, 2], help="thread counts (default: 1,2)")
    add("--seconds", type=float, default=1.5, help="time to measure each case (default: 1.5)")
    add("--against", default=release.LATEST, help="the commit to run beside this one, or ''")
    add("--quick", action="store_true", help="check results at small sizes, and record nothing")
    add("--no-record", action="store_true", help="leave the results file and the docs alone")
    add("--list", action="store_true", help="name the cases and stop")
    add("--report", action="store_true", help="only rewrite the docs from the results file")
    return parser


def _select(groups: Sequence[Group], filters: Sequence[str]) -> Selection:
    def is_wanted(name: str) -> bool:
        return not filters or any(text.lower() in name.lower() for text in filters)

    chosen = ((g, [case for case in g.cases if is_wanted(f"{g.name}/{case}")]) for g in groups)
    return [(group, cases) for group, cases in chosen if cases]


def _measure(selection: Selection, options: argparse.Namespace) -> list[Row]:
    try:
        released = release.checkout(options.against) if options.against else None
    except Unavailable as reason:
        sys.exit(f"{options.against} cannot be checked out: {reason}. Pass --against ''.")
    jobs = [
        (group.name, cases, Run(threads, options.quick, released))
        for group, cases in selection
        for threads in (options.threads if group.threaded else [1])
    ]
    seconds = _QUICK_SECONDS if options.quick else options.seconds
    rows = []
    with tqdm(total=sum(len(cases) for _, cases, _ in jobs), unit="case", disable=None) as progress:
        for name, cases, run in jobs:
            progress.set_description(name)
            for row in run_group(name, cases, run, seconds):
                progress.write(f"{name}/{row.case} on {run.threads}: {tables.summary(row)}")
                sys.stdout.flush()
                progress.update()
                rows.append(row)
    return rows


def _record(rows: Sequence[Row], groups: Sequence[Group]) -> None:
    """Figures from different machines do not share a table: a new machine starts afresh."""
    machine = f"{cpu_name()} ({tx.target()})"
    results = Results.load()
    if results.machine != machine:
        results = Results(machine)
    installed = {each.name.lower(): each.version for each in metadata.distributions()}
    results.versions = {name: installed[name] for name in _PEERS if name in installed}
    results.update(rows, groups)
    results.save()


def _report(groups: Sequence[Group]) -> None:
    results = Results.load()
    if results.rows:
        for page in (*_HERE.parent.glob("docs/*.md"), _HERE / "README.md"):
            tables.fill_regions(page, groups, results)
        chart.draw(results, _HERE / "results.svg")


def main() -> int:
    parser = _parser()
    options = parser.parse_args()
    groups = list(find_groups().values())
    selection = _select(groups, options.filters)
    if not selection:
        parser.error(f"no case matches {' or '.join(options.filters)}; --list names them all")
    if options.list:
        print("\n".join(f"{group.name}/{case}" for group, cases in selection for case in cases))
        return 0
    if options.report:
        _report(groups)
        return 0
    rows = _measure(selection, options)
    print(f"\n{tables.all_tables(groups, rows)}")
    if not (options.quick or options.no_record):
        _record(rows, groups)
        _report(groups)
    failed = [f"{row.group}/{row.case} on {row.threads}" for row in rows if row.failure]
    if failed:
        print(f"\nFailed: {', '.join(failed)}", file=sys.stderr)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
