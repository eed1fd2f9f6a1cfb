"""On the random tester's programs, automatic schedules build and are right, and any replays."""

import pytest

import tensorexpr as tx
from tests.fuzz.cases import case_of
from tests.fuzz.generate.programs import random_program
from tests.fuzz.generate.script import execute
from tests.fuzz.judge.oracles import judge
from tests.support.auto_cases import replayed


def automatic_case(seed, call):
    lines = [
        "from tests.support.auto_cases import computed, random_schedule",
        "options = {}",
        f"s = {call}",
    ]
    return str(random_program(seed)) + "\n".join(lines)


@pytest.mark.parametrize("seed", range(10))
def test_the_automatic_schedule_of_a_random_program_is_right(seed):
    outcome = judge(automatic_case(seed, "tx.auto_schedule(computed(args))"))
    assert outcome.verdict == "accepted", outcome.detail


@pytest.mark.parametrize("seed", range(100, 110))
def test_any_choices_give_a_right_schedule(seed):
    outcome = judge(automatic_case(seed, f"random_schedule(args, {seed})"))
    assert outcome.verdict == "accepted", outcome.detail


@pytest.mark.filterwarnings("ignore")
def test_random_hand_schedules_replay_to_the_same_stages():
    def described(s):
        return [
            [
                (each, each.attach_type, each.attach_ivar, each.store_place, each.iter_var_attrs),
                (each.relations, each.streams, each.rolls, getattr(each.op, "body", None)),
            ]
            for each in s.stages
        ]

    compared = 0
    for seed in range(60):
        try:
            s = execute(text := case_of(seed))["s"]
        except tx.Error:
            continue
        if "tensorize" in text:  # an intrinsic has no source, and must be passed in
            continue
        assert repr(described(replayed(s))) == repr(described(s)), seed
        compared += 1
    assert compared >= 30
