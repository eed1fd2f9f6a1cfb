"""Ways to read one dimension, all of them in range. Extents and indices are source text."""

from typing import NamedTuple


class Tap(NamedTuple):
    index: str
    guard: str = ""
    """The condition under which the index is in range, if it is not always."""


# Each takes the extent that is read and the reader's axis, and returns the reader's extent and its
# taps, or None if it does not apply.


def same(program, extent, i):
    return extent, [Tap(i)]


def stencil(program, extent, i):
    offsets = program.script.pick([(0, 1), (0, 1, 2), (0, 2), (0, 3), (1, 2, 4)])
    if program.least(extent) >= offsets[-1]:
        return f"{extent} - {offsets[-1]}", [Tap(f"{i} + {offset}") for offset in offsets]


def strided(program, extent, i):
    step = program.script.between(2, 4)
    offsets = program.script.pick([(0,), (step - 1,), (0, 1), (0, step)])
    if program.least(extent) >= offsets[-1]:
        taps = [Tap(f"{i} * {step} + {offset}") for offset in offsets]
        return f"({extent} + {step - 1 - offsets[-1]}) // {step}", taps


def reversal(program, extent, i):
    return extent, [Tap(f"{extent} - 1 - {i}"), Tap(i)][: program.script.between(1, 2)]


def crop(program, extent, i):
    before, after = program.script.between(0, 3), program.script.between(0, 2)
    if program.least(extent) >= before + after:
        return f"{extent} - {before + after}", [Tap(f"{i} + {before}")]


def upsampled(program, extent, i):
    times, operator = program.script.between(2, 3), program.script.pick(["//", "//", "%"])
    return f"{extent} * {times}", [
        Tap(f"{i} // {times}" if operator == "//" else f"{i} % {extent}")
    ]


def rotated(program, extent, i):
    step = program.script.pick(["1", "1", "3", i])
    return extent, [Tap(f"({i} * {step} + {program.script.between(1, 5)}) % {extent}")]


def hashed(program, extent, i):
    shift = program.script.pick([0, 33, 60])
    return extent, [Tap(f"(({i} + 2) * 6364136223846793005 + 11 >> {shift}) % {extent}")]


def clamped(program, extent, i):
    reach = program.script.between(1, 2)
    taps = [Tap(f"te.max({i} - {reach}, 0)"), Tap(f"te.min({i} + {reach}, {extent} - 1)"), Tap(i)]
    return extent, taps[: program.script.between(1, 3)]


def mirrored(program, extent, i):
    if program.least(extent) >= 3:
        return f"{extent} + 2", [Tap(f"te.if_then_else({i} < 2, 2 - {i}, {i} - 2)")]


def padded(program, extent, i):
    before, after = program.script.between(0, 2), program.script.between(0, 3)
    guard = f"te.all({i} >= {before}, {i} < {extent} + {before})"
    return f"{extent} + {before + after}", [Tap(f"{i} - {before}", guard)]


def padded_stencil(program, extent, i):
    return extent, [Tap(f"{i} - 1", f"{i} > 0"), Tap(f"{i} + 1", f"{i} + 1 < {extent}")]


def dilated(program, extent, i):
    return f"{extent} * 2", [Tap(f"{i} // 2", f"{i} % 2 == {program.script.between(0, 1)}")]


def gathered(program, extent, i):
    if program.least(extent) >= 1:
        count = program.extent()
        position = f"{program.index_input(count)}[{i}]"
        forms = [position, f"te.max(te.min({position} * 2 - 2, {extent} - 1), 0)"]
        return count, [Tap(program.script.pick([*forms, f"({position} + {i}) % {extent}"]))]


PATTERNS = {
    same: 22, stencil: 7, strided: 4, reversal: 3, crop: 2, upsampled: 2, rotated: 1, clamped: 3,
    mirrored: 1, padded: 3, padded_stencil: 2, dilated: 1, gathered: 2, hashed: 1,
}  # fmt: skip


def any_pattern(program, extent, i, patterns=PATTERNS):
    reader, taps = program.script.weighted(patterns)(program, extent, i) or same(program, extent, i)
    return program.folded(reader), taps


def fitted(program, extent, axes):
    """A tap on a dimension of any extent, by one of `axes`, which maps names to their extents."""
    script = program.script
    if (equal := [i for i in axes if axes[i] == extent]) and script.chance(0.9):
        return Tap(script.pick(equal))
    i = script.pick([*axes, *axes, "0"])
    if program.least(extent) == 0 or (i != "0" and script.chance(0.3)):
        return Tap(i, f"{i} < {extent}") if i != "0" or not extent.isdigit() else None
    if i == "0":
        return Tap(script.pick(["0", f"{extent} - 1", f"{extent} // 2"]))
    return Tap(script.pick([f"{i} % {extent}", f"te.min({i}, {extent} - 1)"]))
