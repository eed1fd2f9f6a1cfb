"""A program with a schedule, as the text of a script: from a seed, or from Hypothesis."""

import random
from contextlib import suppress

from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks

from .programs import Program
from .schedules import Scheduler
from .script import Script, Stopped, listed


def by_hand(script):
    Program(script).write()
    _write_options(script)
    Scheduler(script).write()


def automatic(script):
    Program(script).write()
    _write_options(script)
    computed = "[arg for arg in args if isinstance(arg, te.Tensor) and arg.op.input_tensors]"
    estimate = script.pick([5, 100, 3000])
    estimates = f"{{arg: {estimate} for arg in args if not isinstance(arg, te.Tensor)}}"
    script.run(f's = tx.auto_schedule([*outputs, *{computed}], options["target"], {estimates})')


def stacked(script):
    Program(script).write()
    _write_options(script)
    scheduler = Scheduler(script)
    stages = scheduler.computed()
    is_plain = all(isinstance(stage.op, te.ComputeOp) and stage.op.axis for stage in stages)
    if not is_plain or len(script.names["outputs"]) > 1:
        return scheduler.write()
    names = [scheduler.tensor(stage) for stage in stages]
    axis = scheduler.axis(stages[-1], script.pick(stages[-1].op.axis))
    parts = ", ".join(f"{name}: {script.between(1, 4)}" for name in names)
    policy = script.pick(["exact", "exact", "common_multiple"])
    counts = f"{script.between(1, 4)}, {{{parts}}}"
    known = "{arg: sizes[0][arg.name] for arg in args if not isinstance(arg, te.Tensor)}"
    script.run(f's.tile_stack({listed(names)}, {axis}, {counts}, "{policy}", {known})')
    scheduler.mark(script.pick(stages))


def data_tiled(script):
    Program(script).write_contraction()
    _write_options(script)
    tile = script.pick([None, None, (2, 4, 1), (3, 8, 2)])
    script.run(f'plan = tx.data_tile(outputs[0], options["target"], tile={tile})')
    script.run("s = plan.schedule")


STYLES = {by_hand: 44, automatic: 3, stacked: 2, data_tiled: 1}


def _write_options(script):
    """The keywords for tx.build."""
    targets = [name for name, target in TARGETS.items() if not host_lacks(target)]
    options = {"target": script.pick(["native", "native", *targets])}
    for name, value in (("scalarize", False), ("strict_fp", True), ("checked", False)):
        options |= {name: value} if script.chance(0.15) else {}
    script.run(f"options = {options}")


def write_case(choices):
    """`choices` is a `random.Random`. The script defines `s`, `args`, `sizes` and `options`."""
    script = Script(choices)
    with suppress(Stopped):
        script.weighted(STYLES)(script)
    return str(script)


def case_of(seed):
    return write_case(random.Random(seed))


def cases():
    """The Hypothesis strategy. Hypothesis makes every choice, and so can shrink a failure."""
    from hypothesis import strategies  # slow to import, and a campaign's workers use seeds

    return strategies.randoms(use_true_random=False).map(write_case)
