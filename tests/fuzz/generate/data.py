"""Inputs for the numeric programs. Each function fills a shape with numbers of one kind."""

import ml_dtypes
import numpy as np


def fractions(rng, shape, info):
    return rng.normal(0, rng.choice([0.3, 1, 5, 40]), shape)


def positive(rng, shape, info):
    return rng.uniform(0, rng.choice([1, 3]), shape)


def large(rng, shape, info):
    return rng.normal(0, 1, shape) * float(info.max) ** rng.choice([0.3, 0.45, 0.9])


def tiny(rng, shape, info):
    """Subnormal, or so small that a product is."""
    return rng.normal(0, 1, shape) * float(info.tiny) ** rng.choice([0.5, 1])


def any_magnitude(rng, shape, info):
    return np.ldexp(rng.uniform(-1, 1, shape), rng.integers(info.minexp, info.maxexp, shape))


def special(rng, shape, info):
    numbers = [np.inf, -np.inf, np.inf, -np.inf, np.nan, 0.0, -0.0, info.max, info.min, info.tiny]
    is_special = rng.random(shape) < rng.choice([0.05, 0.4])
    return np.where(is_special, rng.choice(numbers, shape), fractions(rng, shape, info))


def masked(rng, shape, info):
    """As attention scores are: some elements, and some rows whole."""
    is_masked = (rng.random(shape) < 0.2) | (rng.random((*shape[:-1], 1)[: len(shape)]) < 0.4)
    mask = rng.choice([info.min, info.min, -np.inf, -np.inf, np.inf])
    return np.where(is_masked, mask, fractions(rng, shape, info))


def borders(rng, shape, info):
    """At and around the ends of the integer types."""
    ends = rng.choice([-1, 1], shape) * 2.0 ** rng.choice([0, 7, 8, 15, 16, 31, 32, 63, 64], shape)
    return ends * (1 + info.eps * rng.integers(-1, 2, shape)) + rng.choice([0, 0.5, -1], shape)


def flat(rng, shape, info):
    """Every addition to a long sum of these rounds the same way."""
    return np.full(shape, rng.uniform(0.01, 0.2))


def spiked(rng, shape, info):
    """Rare elements so large that a running sum which holds one loses all of the others."""
    array = np.full(shape, min(float(info.eps), 2.0**-23) * 0.45)
    array[(0,) * len(shape) if array.size else ...] = 1
    return array * rng.choice([1, -1, 1024])


def small(rng, shape, info):
    return rng.integers(max(info.min, -20), 21, shape, info.dtype)


def any_bits(rng, shape, info):
    return rng.integers(info.min, info.max, shape, info.dtype, endpoint=True)


def extremes(rng, shape, info):
    ends = [sign * 2**bits for sign in (1, -1) for bits in (0, 7, 8, 15, 16, 31, 32, 63, 64)]
    numbers = [n for end in ends for n in (end - 1, end) if info.min <= n <= info.max]
    return rng.choice(np.array(numbers, info.dtype), shape)


def draw(kind, rng, shape, dtype):
    """`kind` names one of the functions above."""
    info = ml_dtypes.finfo(dtype) if "float" in dtype else np.iinfo(dtype)
    with np.errstate(over="ignore"):
        return np.array(globals()[kind](rng, shape, info), dtype)
