"""What one call has measured: each stage's time and work, against the machine's limits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from ..codegen.runtime.kernel import Kernel
from ..ir.displayable import Displayable, as_text
from ..ir.errors import ArgumentTypeError
from ..schedule.lookup import only_match
from ..tensor.tensor import Operation, Tensor
from .limits import Limits
from .roofs import Roof, roof_of
from .tally import Counts
from .traffic import Transfer
from .vector_loops import Unvectorized


@dataclass(frozen=True)
class StageFacts:
    """What is known of a stage before any call. Other stages go by their positions."""

    name: str
    place: str
    ops: tuple[Operation, ...]
    root: int
    """The stage at the root in whose loops it runs, which may be itself."""
    payer: int
    """The stage whose clock runs while it does."""
    is_parallel: bool
    is_vectorized: bool
    """Whether that was asked for, or the user's own code may be."""
    unvectorized: tuple[Unvectorized, ...]


@dataclass(frozen=True, eq=False)
class StageProfile:
    """One stage in one call. Its rates and its limit take in the stages whose time it pays for."""

    name: str
    place: str
    seconds: float | None
    """Without the stages attached to it. None if it has no clock, and its host pays for it."""
    evaluations: int | None
    operations: int | None
    ops: tuple[Operation, ...] = field(repr=False)
    root: int = field(repr=False)
    """The position of the stage at the root in whose loops it runs, which may be its own."""
    _profile: Profile = field(repr=False)
    _position: int = field(repr=False)

    @property
    def bytes(self) -> int | None:
        """Of the distinct elements that it is the first, in its root's loops, to read or write."""
        return None if self.operations is None else self._bytes_of([self._position])

    @property
    def operations_per_second(self) -> float | None:
        work = self._work
        return None if work is None or not self.seconds else work.total() / self.seconds

    @property
    def bytes_per_second(self) -> float | None:
        if self._work is None or not self.seconds:
            return None
        return self._bytes_of(self._paid_for) / self.seconds

    @property
    def limit(self) -> str | None:
        """The kind of arithmetic, or the level of memory, that sets its least time."""
        return None if self.roof is None else self.roof.limit

    @property
    def efficiency(self) -> float | None:
        """That least time over its own."""
        return None if self.roof is None or not self.seconds else self.roof.seconds / self.seconds

    @cached_property
    def roof(self) -> Roof | None:
        if self._work is None:
            return None
        transfers = (each for at in self._paid_for for each in self._profile.transfers[at])
        return roof_of(self._work, transfers, self._profile.limits)

    @cached_property
    def _paid_for(self) -> list[int]:
        return [at for at, each in enumerate(self._profile.facts) if each.payer == self._position]

    @cached_property
    def _work(self) -> Counter[str] | None:
        if self.seconds is None or self.operations is None:
            return None
        counts = (self._profile.counts[at].operations for at in self._paid_for)
        return sum((Counter(each or {}) for each in counts), Counter[str]())

    def _bytes_of(self, positions: Sequence[int]) -> int:
        return sum(each.bytes for at in positions for each in self._profile.transfers[at])


class Profile(Mapping[Any, StageProfile], Displayable):
    """A `StageProfile` for each stage that has loops, by tensor or by name. Prints as a table."""

    def __init__(
        self,
        facts: Sequence[StageFacts],
        seconds: Sequence[float],
        counts: Sequence[Counts],
        transfers: Callable[[], list[list[Transfer]]],
        limits: Limits,
    ) -> None:
        self.facts, self.counts, self._transfers, self.limits = facts, counts, transfers, limits
        self.stages = [
            StageProfile(
                known.name,
                known.place,
                seconds[at] if known.payer == at else None,
                found.evaluations,
                None if found.operations is None else sum(found.operations.values()),
                known.ops,
                known.root,
                self,
                at,
            )
            for at, (known, found) in enumerate(zip(facts, counts, strict=True))
        ]

    @cached_property
    def seconds(self) -> float:
        """The wall-clock time of the call, which is the sum of the stages' times."""
        return sum(stage.seconds or 0 for stage in self.stages)

    @property
    def unvectorized(self) -> list[Unvectorized]:
        """Each loop that was asked to vectorize and is serial, or works lane by lane."""
        return [loop for stage in self.facts for loop in stage.unvectorized]

    @cached_property
    def transfers(self) -> list[list[Transfer]]:
        return self._transfers()

    def share(self, stage: StageProfile) -> float:
        return stage.seconds / self.seconds if stage.seconds else 0.0

    def __getitem__(self, key: Any) -> StageProfile:
        op = key.op if isinstance(key, Tensor) else key
        found = [s for s in self.stages if op in (s.ops if isinstance(op, Operation) else [s.name])]
        return only_match(found, key, (stage.name for stage in self.stages))

    def __iter__(self) -> Iterator[Any]:
        names = [stage.name for stage in self.stages]
        return (s.name if names.count(s.name) == 1 else s.ops[0].output(0) for s in self.stages)

    def __len__(self) -> int:
        return len(self.stages)

    def __repr__(self) -> str:
        return as_text(self)


def require_profile(given: object, function: str) -> None:
    if not isinstance(given, Profile):
        raise ArgumentTypeError(
            f"{function} is given {'a kernel' if isinstance(given, Kernel) else repr(given)}, "
            "which is no profile. Build a kernel with profile=True, call it, and pass its profile."
        )
