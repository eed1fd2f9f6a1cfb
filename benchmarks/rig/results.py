"""What was measured, and the file that keeps it."""

from __future__ import annotations

import json
import platform
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..harness import Figure, Group

RESULTS = Path(__file__).parent.with_name("results.json")


@dataclass
class Row:
    """One case on some number of threads: a comparison, a figure, or the reason for neither."""

    group: str
    case: str
    threads: int
    seconds: float | None = None
    peers: dict[str, float] = field(default_factory=dict)
    """The seconds of each peer that ran."""
    target: float | None = None
    release: float | None = None
    """The seconds of the same kernel, built by an earlier commit."""
    rate: float | None = None
    limit: float | None = None
    """The machine's own rate, measured beside the case."""
    unit: str = ""
    figure: Figure | None = None
    skipped: dict[str, str] = field(default_factory=dict)
    """Why a peer, or the case itself, did not run."""
    failure: str = ""

    @property
    def peer(self) -> str | None:
        return min(self.peers, key=self.peers.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        return min(self.peers.values()) / self.seconds if self.peers and self.seconds else None

    @property
    def gain(self) -> float | None:
        """The release's time over ours."""
        return self.release / self.seconds if self.release and self.seconds else None

    @property
    def met(self) -> bool | None:
        """None where there is no goal, or nothing to judge it by."""
        if self.figure is not None:
            value, most, least = self.figure.value, self.figure.at_most, self.figure.at_least
            if most is None and least is None:
                return None
            return (most is None or value <= most) and (least is None or value >= least)
        return None if self.ratio is None or self.target is None else self.ratio >= self.target


def mean_ratio(group: Group, rows: Iterable[Row], threads: int) -> float | None:
    """The geometric mean of a group's ratios, if every case has run."""
    own = [row for row in rows if (row.group, row.threads) == (group.name, threads)]
    ratios = [row.ratio for row in own if row.figure is None]
    if len(own) < len(group.cases) or not ratios or None in ratios:
        return None
    return statistics.geometric_mean(ratios)


def mean_gain(group: Group, rows: Iterable[Row], threads: int) -> float | None:
    """Over the cases that the release can run."""
    gains = [r.gain for r in rows if (r.group, r.threads) == (group.name, threads) and r.gain]
    return statistics.geometric_mean(gains) if gains else None


def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


@dataclass
class Results:
    machine: str
    versions: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    @classmethod
    def load(cls, path: Path = RESULTS) -> Results:
        if not path.exists():
            return cls("")
        kept = json.loads(path.read_text(encoding="utf-8"))
        rows = [
            Row(**row | {"figure": Figure(**row["figure"]) if "figure" in row else None})
            for row in kept["rows"]
        ]
        return cls(kept["machine"], kept["versions"], rows)

    def update(self, rows: Iterable[Row], groups: Sequence[Group]) -> None:
        """Replaces rows by their new measurements, and drops those of cases that are gone."""
        cases = [(group.name, case) for group in groups for case in group.cases]
        latest = {(row.group, row.case, row.threads): row for row in (*self.rows, *rows)}
        self.rows = sorted(
            (row for row in latest.values() if (row.group, row.case) in cases),
            key=lambda row: (cases.index((row.group, row.case)), row.threads),
        )

    def save(self, path: Path = RESULTS) -> None:
        rows = [{key: value for key, value in asdict(row).items() if value} for row in self.rows]
        text = json.dumps(vars(self) | {"rows": rows}, indent=1, ensure_ascii=False)
        path.write_text(text + "\n", encoding="utf-8")
