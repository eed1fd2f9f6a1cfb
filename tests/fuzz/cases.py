"""A program with a schedule, as the text of a script: from a seed, or from Hypothesis."""

import random
from contextlib import suppress

from tensorexpr import te
from tensorexpr.codegen.target import TARGETS, host_lacks

from .generate import images, layers, networks, ordered, stages
from .generate.numerics import NumericProgram
from .generate.programs import Program
from .generate.schedules import Scheduler
from .generate.script import Script, Stopped, listed

_PREPACKED = """\
operands = {plan.stages[r]: getattr(plan.layout, r) for r in ("lhs", "rhs") if plan.stages}
packed = {tensor: layout for tensor, layout in operands.items() if not tensor.op.input_tensors}
args = [next((t for t in packed if packed[t].access.tensor is arg), arg) for arg in args]"""


def by_hand(script):
    Program(script).write()
    _write_options(script)
    Scheduler(script).write()


def automatic(script):
    Program(script).write()
    _write_options(script)
    _schedule_automatically(script)


def differentiated(script):
    Program(script, dtype=script.pick(["float32", "float64"])).write_gradients()
    _write_options(script)
    if script.chance(0.4):
        return _schedule_automatically(script)
    Scheduler(script).write()


def layered(script):
    layers.write(script)
    _write_options(script)
    if script.chance(0.4):
        return _schedule_automatically(script)
    Scheduler(script).write()


def weighted(script):
    """What the optimiser does for constant weights, under its own choices or random ones."""
    networks.write(script, [script.weighted(networks.LAYERS) for _ in range(script.between(1, 4))])
    _write_options(script)
    if script.chance(0.5):
        return _schedule_automatically(script)
    script.run("from tests.support.auto_cases import random_schedule")
    script.run(f"s = random_schedule(args, {script.between(0, 999)})")


def winograd(script):
    """The stages that `s.winograd` makes, under any schedule."""
    (convolution,) = networks.write(
        script, [networks.plain_window, *[networks.activated] * script.chance(0.5)]
    )
    _write_options(script)
    script.run(f"s.winograd({convolution}, {script.pick([2, 4])}, {script.pick([1, 4, 8])})")
    Scheduler(script).write()


def numeric(script, write=NumericProgram.write):
    write(NumericProgram(script))
    _write_options(script)
    if script.chance(0.35):
        _schedule_automatically(script)
    else:
        Scheduler(script).write(inlining=0.5)


def banded(script):
    """Splits and fuses would bury the band under more divisions, so the loops are only marked."""
    Program(script).write_bands()
    _write_options(script)
    scheduler = Scheduler(script)
    producer, consumer = scheduler.computed()
    if consumer.op.reduce_axis and script.chance(0.7):
        scheduler.call(producer, "compute_inline")
    elif script.chance(0.5):
        place = scheduler.axis(consumer, script.pick(consumer.op.axis))
        scheduler.call(producer, "compute_at", f"s[{scheduler.tensor(consumer)}]", place)
    if script.chance(0.5):
        scheduler.mark(consumer)


def _schedule_automatically(script):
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
    program = Program(script)
    program.write_contraction()
    _write_options(script)
    tile = script.pick([None, None, (2, 4, 1), (3, 8, 2), (2, 8, 4)])
    prepacked = listed(name for name in program.inputs if script.chance(0.4))
    script.run(f'plan = tx.data_tile(outputs[0], options["target"], {prepacked}, {tile})')
    script.run("s = plan.schedule")
    if prepacked != "[]":
        script.run(_PREPACKED)


def packed(script):
    """The stages that `s.pack` makes, under any schedule."""
    Program(script).write_contraction()
    _write_options(script)
    scheduler = Scheduler(script)
    product = scheduler.tensor(scheduler.computed()[0])
    tile = script.pick([None, (1, 2, 1), (2, 4, 1), (3, 2, 2), (2, 4, 4)])
    script.run(f's.pack({product}, options["target"], {tile})')
    scheduler.write()


def wide_vectors(script):
    """Loops of several vectors, which share their loads, their tails and their streams."""
    Program(script).write_rows()
    _write_options(script, native=12)
    scheduler = Scheduler(script)
    producer, consumer = scheduler.computed()
    for stage in [consumer, *[producer] * script.chance(0.5)]:
        lanes = script.pick([16, 32, 32, 48])
        outer, inner = scheduler.call(stage, "split", stage.op.axis[1], lanes, extents=[9, lanes])
        scheduler.call(stage, "vectorize", inner)
        if stage is consumer and script.chance(0.5):
            scheduler.call(stage, "stream_stores")
        if stage is consumer and script.chance(0.6):
            place = scheduler.axis(stage, script.pick([stage.op.axis[0], outer]))
            scheduler.call(producer, "compute_at", f"s[{scheduler.tensor(stage)}]", place)


def dot_products(script):
    Program(script).write_dots()
    _write_options(script)
    scheduler = Scheduler(script)
    (stage,) = scheduler.computed()
    (i, j), (k, d), lanes = stage.op.axis, stage.op.reduce_axis, script.pick([4, 8, 16, 32])
    outer, inner = scheduler.call(stage, "split", j, lanes, extents=[9, lanes])
    scheduler.call(stage, "reorder", *script.shuffled([i, outer, k]), d, inner)
    scheduler.call(stage, "unroll", d)
    scheduler.call(stage, "vectorize", inner)


def chained(script):
    Program(script, ["n"]).write_chain()
    _write_options(script)
    scheduler = Scheduler(script)
    scheduler.mark(script.pick(scheduler.computed()))


def in_order(script):
    """A recurrence or a scatter, in loops that may well break its order."""
    Program(script).write_one(
        script.pick([ordered.recurrent, ordered.recurrent, ordered.scattered])
    )
    _write_options(script)
    if script.chance(0.25):
        return _schedule_automatically(script)
    Scheduler(script).write()


def image_vectors(script):
    """Whole vectors of narrow, interleaved or transposed elements."""
    kind = script.pick(
        [images.narrow, images.narrow, images.woven, images.shapeless, stages.mapped]
    )
    Program(script).write_one(kind, [script.pick(["8", "9", "4"]), script.pick(["16", "18", "32"])])
    _write_options(script, native=12)
    if script.chance(0.4):
        return _schedule_automatically(script)
    scheduler = Scheduler(script)
    for stage in (each for each in scheduler.computed() if len(each.op.axis) > 1):
        sizes = script.pick([1, 4, 8]), script.pick([4, 8, 16, 32])
        *_, row, lane = scheduler.call(stage, "tile", *stage.op.axis[-2:], *sizes, extents=[9] * 4)
        if script.chance(0.3):
            scheduler.call(stage, "reorder", lane, row)
            row, lane = lane, row
        if sizes[0] * sizes[1] <= 64:
            scheduler.call(stage, "unroll", row)
        scheduler.call(stage, "vectorize", lane)


STYLES = {
    by_hand: 40, layered: 4, automatic: 3, stacked: 2, data_tiled: 2, wide_vectors: 4,
    dot_products: 2, packed: 2, chained: 2, banded: 6, numeric: 30, in_order: 14, image_vectors: 6,
    weighted: 3, winograd: 1, differentiated: 4,
}  # fmt: skip


def _write_options(script, native=2):
    """The keywords for tx.build. `native` is that target's weight, where each other has 1."""
    targets = [name for name, target in TARGETS.items() if not host_lacks(target)]
    options = {"target": script.pick([*["native"] * native, *targets])}
    for name, value in (("scalarize", False), ("strict_fp", True), ("checked", False)):
        options |= {name: value} if script.chance(0.15) else {}
    if "has_bad_indices" in script.names:
        options.pop("checked", None)
    script.run(f"options = {options}")
    if script.chance(0.3):
        script.run("short_blocks = True")


def write_case(choices):
    """`choices` is a `random.Random`. The script defines `s`, `args`, `sizes` and `options`.

    If it defines `packed`, that gives the layout of each argument that is prepacked. If it
    defines `data`, that gives the kind of numbers in each input, and the model judges the results.
    With `short_blocks`, even short sums are added up in blocks. `rtol` is the room that
    floats have where their arithmetic rounds.
    """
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
