"""A program with a schedule, as the text of a script: from a seed, or from Hypothesis."""

import random
from contextlib import suppress

from .programs import Program
from .schedules import Scheduler, write_options
from .script import Script, Stopped


def write_case(choices):
    """`choices` is a `random.Random`. The script defines `s`, `args`, `sizes` and `options`."""
    script = Script(choices)
    with suppress(Stopped):
        Program(script).write()
        write_options(script)
        Scheduler(script).write()
    return str(script)


def case_of(seed):
    return write_case(random.Random(seed))


def cases():
    """The Hypothesis strategy. Hypothesis makes every choice, and so can shrink a failure."""
    from hypothesis import strategies  # slow to import, and a campaign's workers use seeds

    return strategies.randoms(use_true_random=False).map(write_case)
