"""The image kernels in Halide: the examples' own formulas, with several schedules for each.

Halide is given what tensorexpr has: constant sizes and strides, aligned arrays, and no checks.
"""

from __future__ import annotations

import hashlib
import re
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from examples.kernels import blur, harris, unsharp

from ..harness import ALIGNMENT, Array, Contender, Unavailable, cache_folder, empty

AUTOSCHEDULERS = ("Mullapudi2016", "Adams2019")


class Stages:
    """A pipeline under construction. Halide's first index is the column."""

    def __init__(self, define: Definition) -> None:
        import halide

        self.hl = halide
        self.x, self.y = halide.Var("x"), halide.Var("y")
        self.image = halide.ImageParam(halide.Float(32), 2, "image")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*interpreted as a float32")  # as it is by us
            *self.producers, self.output = define(self)

    def func(self, name: str, value: Any) -> Any:
        func = self.hl.Func(name)
        func[self.x, self.y] = value
        return func

    def around(self, func: Any) -> Callable[[int, int], Any]:
        return lambda dy, dx: func[self.x + dx, self.y + dy]


Definition = Callable[[Stages], list[Any]]
"""Gives the stages that are worth storing, and then the output."""


def define_blur(p: Stages) -> list[Any]:
    at = p.around(p.image)
    across = p.func("across", (at(0, 0) + at(0, 1) + at(0, 2)) * blur.THIRD)
    at = p.around(across)
    return [across, p.func("blurred", (at(0, 0) + at(1, 0) + at(2, 0)) * blur.THIRD)]


def define_unsharp(p: Stages) -> list[Any]:
    at = p.around(p.image)
    down = p.func("down", unsharp.gaussian(lambda d: at(d, 0)))
    blurred = unsharp.gaussian(lambda d: p.around(down)(0, d))
    return [down, p.func("sharp", 2 * at(unsharp.RADIUS, unsharp.RADIUS) - blurred)]


def define_harris(p: Stages) -> list[Any]:
    gx, gy = map(p.func, ("gx", "gy"), harris.sobel(p.around(p.image)))
    return [gx, gy, p.func("corners", harris.response(p.around(gx), p.around(gy)))]


@dataclass(frozen=True)
class HandSchedule:
    """Parallel strips of 48 rows, cut into tiles that are walked a few unrolled rows at a time."""

    producers: str
    """Computed for each "vector" (in registers) or each "step", or "sliding" down the tile."""
    rows: int
    columns: int | None = None
    """The width of a tile, if not that of the image."""
    prefetch: bool = False

    def __str__(self) -> str:
        tile = f"{self.rows}x{self.columns}" if self.columns else f"{self.rows}-row"
        return f"{tile} {self.producers}{', prefetch' * self.prefetch}"

    def apply(self, p: Stages, lanes: int, width: int) -> None:
        hl, x, y, output = p.hl, p.x, p.y, p.output
        strip, tile, row, lane = map(hl.Var, ("strip", "tile", "row", "lane"))
        output.tile(x, y, tile, strip, x, y, min(self.columns or width, width), 48)
        output.tile(x, y, lane, row, lanes, self.rows).vectorize(lane).unroll(row).parallel(strip)
        for producer in p.producers:
            if self.producers == "vector":
                producer.compute_at(output, x).vectorize(x, lanes).unroll(x).unroll(y)
                continue
            producer.compute_at(output, y).align_storage(x, lanes)
            if self.producers == "sliding":
                producer.store_at(output, tile).vectorize(x, lanes)
            else:
                producer.tile(x, y, lane, row, lanes, self.rows).vectorize(lane).unroll(row)
        if self.producers != "vector":
            for producer in p.producers[1:]:
                producer.compute_with(p.producers[0], x)
        if self.prefetch:
            reader = output if self.producers == "vector" else p.producers[0]
            steps = 2 * self.rows if self.producers == "sliding" else 1
            # By keyword: passed by position, the image is taken for a Func and nothing is fetched.
            strategy = hl.PrefetchBoundStrategy.NonFaulting
            reader.prefetch(image=p.image, at=x, offset=steps, strategy=strategy, **{"from": y})


def contender(
    name: str,
    define: Definition,
    schedule: HandSchedule | str,
    image: Array,
    shape: tuple[int, ...],
    threads: int,
) -> Contender:
    """`schedule` is one by hand, or the name of an autoscheduler."""
    p = Stages(define)
    hl, output = p.hl, empty(shape)
    target = hl.get_host_target()
    for buffer, (height, width) in ((p.image, image.shape), (p.output.output_buffer(), shape)):
        buffer.dim(0).set_bounds(0, width).dim(1).set_bounds(0, height).set_stride(width)
        buffer.set_estimates([(0, width), (0, height)])
        buffer.set_host_alignment(ALIGNMENT)
    try:
        if isinstance(schedule, HandSchedule):
            schedule.apply(p, target.natural_vector_size(hl.Float(32)), shape[1])
            pipeline, parameter = hl.Pipeline(p.output), p.image
        else:
            pipeline, parameter = _autoschedule(p, schedule, shape, threads)
        arrays = hl.Buffer(image), hl.Buffer(output)
        # A first run with the checks on, because an autoscheduler's result can fail them.
        pipeline.compile_to_callable([parameter], target)(*arrays)
        unchecked = target.with_feature(hl.TargetFeature.NoAsserts)
        kernel = pipeline.compile_to_callable([parameter], unchecked)
    except hl.HalideError as error:
        raise Unavailable(" ".join(str(error).split())) from None
    return Contender(name, lambda: kernel(*arrays), output)


def _autoschedule(p: Stages, name: str, shape: tuple[int, ...], threads: int) -> tuple[Any, Any]:
    """The scheduled pipeline and its input. The search is slow, so its result is kept on disk."""
    hl = p.hl
    target = hl.get_host_target()
    formulas = " ".join(str(func.value()) for func in (*p.producers, p.output))
    formulas = re.sub(r"\$\d+", "", formulas)  # Halide numbers the names that it has seen before
    key = repr((formulas, shape, threads, str(target), metadata.version("halide")))
    kept = cache_folder() / f"{name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.hlpipe"
    if not kept.exists():
        plugins = Path(hl.__file__).parent.glob(f"lib*/libautoschedule_{name.lower()}.*")
        if (plugin := next(plugins, None)) is None:
            raise Unavailable(f"this build of Halide has no {name}")
        hl.load_plugin(str(plugin))
        pipeline = hl.Pipeline(p.output)
        pipeline.apply_autoscheduler(
            target, hl.AutoschedulerParams(name, {"parallelism": str(threads)})
        )
        hl.serialize_pipeline(pipeline, str(partial := kept.with_suffix(".partial")))
        partial.replace(kept)
    return hl.deserialize_pipeline(str(kept), {p.image.name(): p.image.parameter()}), p.image
