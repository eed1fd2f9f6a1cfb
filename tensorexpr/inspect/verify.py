"""Checks a schedule's kernel against `evaluate`, on random inputs."""

from __future__ import annotations

import inspect
import math
import numbers
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from ..driver import Lowered, build
from ..ir.errors import (
    ArgumentError,
    ArgumentTypeError,
    Error,
    MismatchError,
    OutOfMemoryError,
    OutOfRangeError,
)
from ..ir.exact import exact_constant
from ..ir.expr import Expr, index
from ..schedule.frozen.schedule import FrozenSchedule
from ..schedule.schedule import Schedule
from .trials import random_trial

_SIZE_CHOICES = ((1,), (2, 3, 5), (7, 11, 13), (17, 19, 23, 37), (64,))
"""For each run, what a symbolic size may be: below, between and on the usual tile sizes."""
_MAX_ELEMENTS = 1 << 22


def verify(
    schedule: Schedule,
    args: Sequence[Any],
    sizes: Mapping[Any, int] | None = None,
    *,
    seed: int = 0,
    rtol: float | None = None,
    **options: Any,
) -> None:
    """Builds `schedule` with `options`, and raises `MismatchError` if it differs from `evaluate`.

    Symbolic sizes that `sizes` leaves out take several values in turn. Integers must be equal.
    Floats may differ by `rtol`, which by default suits the program's dtypes and reductions.
    """
    _check_keywords(schedule, seed, rtol, options)
    kernel, rng = build(schedule, args, **options), np.random.default_rng(seed)
    strict_fp = options.get("strict_fp", False)
    diagnostics: list[ArgumentError | OutOfRangeError] = []
    choices = list(_size_choices(FrozenSchedule(schedule, args), sizes, rng))
    for chosen in choices:
        try:
            for positive in (False, True):
                trial = random_trial(
                    schedule, args, chosen, rng, positive=positive, strict_fp=strict_fp
                )
                kernel(*(arguments := trial.arguments()))
                trial.check(arguments, rtol)
                if not trial.has_nans:  # one root of a negative number hides a whole sum
                    break
        except (ArgumentError, OutOfRangeError) as diagnostic:  # the program excludes these sizes
            diagnostics.append(diagnostic)
        except MismatchError as mismatch:
            named = "".join(f", {var.name}={value}" for var, value in chosen.items())
            raise MismatchError(f"with seed={seed}{named}: {mismatch}") from None
        except MemoryError as error:
            if isinstance(error, Error):
                raise
            raise OutOfMemoryError(
                f"verify has no room for its arrays: {error}. Use smaller sizes."
            ) from None
    if len(diagnostics) == len(choices):
        last = diagnostics[-1]
        hint = " If the sizes that verify tried are the cause, pass sizes=." * (len(choices) > 1)
        raise type(last)(f"{last}{hint}")


def _check_keywords(schedule: object, seed: Any, rtol: object, options: Mapping[str, Any]) -> None:
    if isinstance(schedule, Lowered):
        raise ArgumentTypeError("verify was given a loop nest. Pass the schedule that was lowered.")
    try:
        np.random.default_rng(seed)
    except (TypeError, ValueError):
        raise ArgumentError(f"seed is {seed!r}. Pass an integer that is 0 or more.") from None
    if rtol is not None and not (isinstance(rtol, numbers.Real) and float(rtol) >= 0):
        raise ArgumentError(f"rtol is {rtol!r}. Pass a number that is 0 or more.")
    known = list(inspect.signature(build).parameters)[2:]
    if unknown := [name for name in options if name not in known]:
        raise ArgumentTypeError(
            f"verify has no option {unknown[0]}. Use sizes, seed, rtol, {', '.join(known)}."
        )


def _size_choices(
    frozen: FrozenSchedule, sizes: Mapping[Any, int] | None, rng: np.random.Generator
) -> Iterator[dict[Any, int]]:
    given = frozen.size_values(sizes)
    fixed = {v: exact_constant(given[e]) or 0 for v, e in frozen.variables.items() if e in given}
    free = [var for var in frozen.variables if var not in fixed]
    for count, choices in enumerate(_SIZE_CHOICES if free else [()]):
        chosen = fixed | {var: int(rng.choice(choices)) for var in free}
        values: dict[Expr, Expr] = {frozen.variables[v]: index(n) for v, n in chosen.items()}
        tensors = frozen.tensor_args
        shapes = (
            [exact_constant(extent, values) or 0 for extent in frozen.shape(t)] for t in tensors
        )
        if count < 2 or max(map(math.prod, shapes), default=0) <= _MAX_ELEMENTS:
            yield chosen
