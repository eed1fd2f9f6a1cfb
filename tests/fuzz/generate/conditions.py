"""Conditions on a stage's axes. `axes` maps their names to their extents, as source text."""


def plain(program, axes):
    script = program.script
    a, b = script.pick(axes), script.pick(axes)
    forms = [f"{a} % 3 != 1", f"{a} + {b} < 7", f"te.any({a} < 2, {b} > 4)", f"{a} * {b} < 9"]
    return script.pick(forms + [f"{a} <= {b}", f"{a} != {b}"] * 2 * (a != b))


def _affine(script, axes, largest):
    factors = {i: script.between(-largest, largest) for i in axes}
    terms = (i if factor == 1 else f"{i} * {factor}" for i, factor in factors.items() if factor)
    return " + ".join(terms) or script.pick(axes)


def _rounded(script, axes):
    """A term with // or %, perhaps one inside another."""
    term = f"{_affine(script, axes, script.pick([1, 1, 2, 3]))} + {script.between(0, 9)}"
    if script.chance(0.1):
        term += f" + {_rounded(script, axes)}"
    divisor = script.between(2, 7)
    scale = script.pick([1, 2, divisor, divisor * 2, divisor * 3, script.between(2, 13)])
    return f"({term}) {script.pick(['//', '//', '//', '%'])} {divisor} * {scale}"


def _within(program, axes, start, rounded, width):
    """`rounded` is from 0 to `width` above `start`, which is shifted to meet it at some point."""
    point = {i: program.script.between(0, max(program.least(n) - 1, 0)) for i, n in axes.items()}
    start += f" + {eval(f'{rounded} - ({start})', point)}"
    return f"te.all({start} <= {rounded}, {rounded} <= {start} + {width})"


def band(program, axes):
    script = program.script
    start, rounded = _affine(script, axes, 5), _rounded(script, axes)
    return _within(program, axes, start, rounded, script.pick([2, 2, 1, 1, 3, 0, 5]))


def strided_band(program, axes):
    """Narrower than a step that both terms share, so that it hides a stride of the last axis."""
    script, (*others, i) = program.script, axes
    width = min(max(program.least(axes[i]) - 1, 1), 3)
    step, sign = width + script.pick([1, 1, 2]), script.pick([1, -1])
    start = " + ".join(f"{j} * {script.pick([1, -1, 2, -2, 3, -3])}" for j in others) or "0"
    inner = _affine(script, others, 1) if others else "0"
    rounded = f"({inner} + {i} * {-sign} + {script.between(0, 9)}) // {script.between(4, 7)}"
    rounded += f" * {step * script.pick([3, 3, 3, 4])}"
    return _within(program, axes, f"{start} + {i} * {step * sign}", rounded, width)


def rounded(program, axes):
    script = program.script
    other = _rounded(script, axes) if script.chance(0.4) else _affine(script, axes, 3)
    return f"{_rounded(script, axes)} {script.pick(['<', '>=', '==', '!='])} {other}"


def joined(program, axes):
    parts = (program.script.pick([plain, band, band, rounded])(program, axes) for _ in range(2))
    return f"te.{program.script.pick(['any', 'any', 'all'])}({', '.join(parts)})"


CONDITIONS = {plain: 10, band: 4, strided_band: 2, rounded: 3, joined: 2}
