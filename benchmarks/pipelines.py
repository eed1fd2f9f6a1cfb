"""Whole image pipelines under auto_schedule, against Halide's hand schedules and autoschedulers."""

from __future__ import annotations

import ast
import inspect
import os
import tempfile
import time
import warnings
from dataclasses import dataclass
from functools import partial
from typing import Any
from unittest import mock

import numpy as np

import tensorexpr as tx
from tensorexpr import te

from . import harness
from .harness import (
    ALIGNMENT,
    Array,
    Comparison,
    Contender,
    Figure,
    Group,
    Run,
    Unavailable,
    aligned,
    empty,
    optional,
)
from .peers.auto_halide import scheduled
from .peers.halide_pipelines import AUTOSCHEDULERS
from .programs import pipelines
from .rig.tables import duration

GROUP = Group("pipelines", "Whole image pipelines, 2560x1536, against Halide", mean_target=1.25)
SYMBOLIC = Group("pipelines-symbolic", "The same with symbolic sizes, against constant ones")
COSTS = Group("pipelines-costs", "Their definitions and cold builds, over Halide's", threaded=False)


@dataclass(frozen=True)
class Pipeline:
    name: str
    dtype: str
    peak: float
    channels: tuple[int, ...] = (3,)
    margin: int = 0
    tolerance: float = 1e-4
    """A pixel on the edge of a bin may fall to either side."""

    def image(self, run: Run) -> Array:
        """Smooth, with edges and noise: the speed of lookups depends on that."""
        height, width = (n + 2 * self.margin for n in run.size((1536, 2560), quick=(128, 256)))
        random, (y, x) = np.random.default_rng(0), np.ogrid[:height, :width]
        phases = random.uniform(0, 6, (*self.channels, 1, 1))
        scene = (
            0.45
            + 0.25 * np.sin(x / 97 + phases) * np.cos(y / 61)
            + 0.15 * ((x // 200 + y // 150) % 2)
        )
        noisy = np.clip(scene + random.normal(0, 0.03, scene.shape), 0, 1)
        return aligned((noisy * self.peak).astype(self.dtype))

    def build(self, image: Array, is_symbolic: bool = False) -> tx.Kernel:
        if not harness.with_peers:
            raise Unavailable("the release cannot express it")
        sizes = dict(zip(map(te.var, "hw"), image.shape[-2:], strict=True)) if is_symbolic else {}
        given = te.placeholder(
            (*self.channels, *sizes) if sizes else image.shape, self.dtype, "image"
        )
        out = getattr(pipelines, self.name)(given)
        return tx.build(tx.auto_schedule(out, sizes=sizes), [given, out])

    def ours(self, image: Array, is_symbolic: bool = False) -> Contender:
        kernel = self.build(image, is_symbolic)
        result = aligned(kernel.apply(image))
        return Contender(
            "symbolic" if is_symbolic else "tensorexpr", partial(kernel, image, result), result
        )


PIPELINES = {
    "bilateral grid": Pipeline("bilateral_grid", "float32", 1, (), tolerance=2e-3),
    "local Laplacian": Pipeline("local_laplacian", "uint16", 65535, tolerance=2e-3),
    "IIR blur": Pipeline("iir_blur", "float32", 1),
    "histogram equalisation": Pipeline("equalised", "uint8", 255, tolerance=0.02),
    "camera": Pipeline("camera", "uint16", 1023, (), pipelines.MARGIN, tolerance=0.01),
}


def _halide_apps() -> Any:
    try:
        from .peers import halide_apps
    except ImportError as error:
        raise Unavailable(str(error)) from None
    return halide_apps


def halide(
    case: Pipeline, image: Array, like: Array, scheduler: str | None, threads: int
) -> Contender:
    """It gets what tensorexpr has: constant sizes and strides, aligned arrays, and no checks."""
    apps = _halide_apps()
    hl, result = apps.hl, empty(like.shape, like.dtype)
    buffers, target = [hl.Buffer(image), hl.Buffer(result)], hl.get_host_target()
    given = hl.ImageParam(buffers[0].type(), image.ndim, "image")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*interpreted as a float32")  # as it is by us
        out, *stages = getattr(apps, case.name)(given)
    for parameter, buffer in zip((given, out.output_buffer()), buffers, strict=True):
        sides = [buffer.dim(at) for at in range(buffer.dimensions())]
        for at, side in enumerate(sides):
            parameter.dim(at).set_bounds(0, side.extent()).set_stride(side.stride())
        parameter.set_estimates([(0, side.extent()) for side in sides])
        parameter.set_host_alignment(ALIGNMENT)
    if scheduler is None:
        getattr(apps, f"schedule_{case.name}")(
            target.natural_vector_size(hl.Float(32)), out, *stages
        )
        kernel = out.compile_to_callable([given], target.with_feature(hl.TargetFeature.NoAsserts))
    else:
        key = inspect.getsource(getattr(apps, case.name)), image.shape
        kernel = scheduled(hl, out, [given], buffers, scheduler, threads, key)
    return Contender(f"Halide, {scheduler or 'by hand'}", partial(kernel, *buffers), result)


def against_halide(case: Pipeline, run: Run) -> Comparison:
    ours = case.ours(image := case.image(run))
    make = partial(halide, case, image, ours.output, threads=run.threads)
    (by_hand := make(None)).call()
    others = [
        optional(f"Halide, {name}", partial(make, name))
        for name in run.size(AUTOSCHEDULERS, quick=())
    ]
    return Comparison(
        ours, [by_hand, *others], np.array(by_hand.output), 0.9, tolerance=case.tolerance
    )


def against_constants(case: Pipeline, run: Run) -> Comparison:
    fixed = case.ours(image := case.image(run))
    expected = np.array(fixed.output)
    return Comparison(case.ours(image, True), [fixed], expected, 0.9, tolerance=case.tolerance)


def length(case: Pipeline, run: Run) -> Figure:
    """Types are left out, and so is Halide's schedule."""

    def nodes(module: Any) -> int:
        tree = ast.parse(inspect.getsource(getattr(module, case.name)))
        for node in ast.walk(tree):
            vars(node).update(annotation=None, returns=None)
        return sum(isinstance(node, ast.expr | ast.stmt) for node in ast.walk(tree))

    ours, theirs = nodes(pipelines), nodes(_halide_apps())
    return Figure(ours / theirs, "times", at_most=1, note=f"{ours} syntax nodes against {theirs}")


def cold_build(case: Pipeline, run: Run) -> Figure:
    like, _ = case.ours(image := case.image(run)).output, _halide_apps()
    with tempfile.TemporaryDirectory() as folder:
        with mock.patch.dict(os.environ, TENSOREXPR_CACHE_DIR=folder):
            start = time.perf_counter()
            case.build(image)
    middle = time.perf_counter()
    halide(case, image, like, None, run.threads)
    ours, theirs = middle - start, time.perf_counter() - middle
    return Figure(
        ours / theirs, "times", at_most=2, note=f"{duration(ours)} against {duration(theirs)}"
    )


for _title, _case in PIPELINES.items():
    GROUP.cases[_title] = partial(against_halide, _case)
    SYMBOLIC.cases[_title] = partial(against_constants, _case)
    COSTS.cases[f"{_title}, length"] = partial(length, _case)
    COSTS.cases[f"{_title}, build"] = partial(cold_build, _case)
