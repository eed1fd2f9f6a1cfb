"""Automatic schedules under choices that the cost model would not make, as a tuner's are."""

import random

from tensorexpr import te
from tensorexpr.auto.choices import Choices
from tensorexpr.auto.machine import Machine
from tensorexpr.auto.scheduler import schedule_with
from tensorexpr.codegen.target import TARGETS, CacheSizes

# It takes a small machine to tile, pack and stream programs that are small enough for tests.
TINY_MACHINE = Machine(TARGETS["sse"], CacheSizes(256, 1024), threads=2)


class RandomChoices(Choices):
    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)

    def pick(self, stage, question, default, options):
        options = [default, *options]
        answer = self.random.choice(options) if self.random.random() < 0.5 else default
        return super().pick(stage, question, answer, options)


def computed(args):
    return [arg for arg in args if isinstance(arg, te.Tensor) and not is_input(arg)]


def is_input(tensor):
    return isinstance(tensor.op, te.PlaceholderOp)


def random_schedule(args, seed, sizes=None):
    return schedule_with(computed(args), TINY_MACHINE, sizes, RandomChoices(seed))


def replayed(s, *parameters):
    names = {}
    exec(s.to_python(), names)
    return names["schedule"](*(op.output(0) for op in s.outputs), *parameters)
