"""Image pipelines against Halide: the best of its hand schedules and autoschedulers."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from types import ModuleType

from examples.kernels import blur, harris, unsharp

from .hand_schedules import workload
from .harness import Comparison, Group, Run, optional
from .peers import halide_pipelines as pipelines
from .peers.halide_pipelines import HandSchedule

GROUP = Group("images", "Image pipelines, 3840x2160", mean_target=1.15)


def against_halide(
    example: ModuleType, define: pipelines.Definition, by_hand: Sequence[HandSchedule], run: Run
) -> Comparison:
    shape = run.size((2160, 3840), quick=(96, 960))
    work = workload(example, shape)
    peers = []
    for schedule in run.size([*by_hand, *pipelines.AUTOSCHEDULERS], quick=by_hand[:1]):
        name = f"Halide, {schedule}"
        make = partial(
            pipelines.contender, name, define, schedule, *work.inputs, shape, run.threads
        )
        peers.append(optional(name, make))
    return Comparison(work.ours, peers, work.expected, target=1.0, bytes=work.bytes)


_BLURS = [
    HandSchedule("sliding", rows=1),
    HandSchedule("vector", rows=1),
    HandSchedule("vector", rows=4),
    HandSchedule("vector", rows=8),
    HandSchedule("vector", rows=4, prefetch=True),
]
_UNSHARPS = [
    HandSchedule("step", rows=1),
    HandSchedule("step", rows=8, columns=480),
    HandSchedule("step", rows=4, columns=768),
    HandSchedule("step", rows=4, columns=768, prefetch=True),
    HandSchedule("step", rows=4),
]
_HARRISES = [
    HandSchedule("sliding", rows=1),
    HandSchedule("sliding", rows=2, columns=960),
    HandSchedule("sliding", rows=2, columns=480, prefetch=True),
    HandSchedule("sliding", rows=2),
    HandSchedule("step", rows=8, columns=480),
]

GROUP.cases |= {
    "blur 3x3": partial(against_halide, blur, pipelines.define_blur, _BLURS),
    "unsharp mask": partial(against_halide, unsharp, pipelines.define_unsharp, _UNSHARPS),
    "Harris corners": partial(against_halide, harris, pipelines.define_harris, _HARRISES),
}
