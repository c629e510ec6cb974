"""The scheduler with fake workers and a fake clock."""

import itertools
from collections import Counter

import pytest

from benchenv.errors import ProvisionError
from benchenv.execution.workers import NotLaunched, ParentDied
from benchenv.model.records import Screened
from benchenv.worker.outcomes import DEVICE_FULL, PREPARE_FAILED, Stop
from support.fakes import COMPILE_SECONDS, ROUND_SECONDS, FakeLauncher, plan_for, run_with

pytestmark = pytest.mark.fast

CALL = 0.001


def is_new(job):
    return job.arm.side.toolchain == "new"


def by_name(job, _step):
    """On the new side, each case takes as long as its name says."""
    factors = {"same": 1, "slow": 1.5, "noisy": 1.5 if job.round % 2 else 1 / 1.5}
    return CALL * (factors[job.planned.case.name] if is_new(job) else 1)


def verdicts(summary):
    return {found.case: found.verdict for found in summary.comparisons if found.gates}


def statuses(summary):
    return {(result.case, result.toolchain): result.status for result in summary.results}


def test_a_tie_stops_first_a_change_is_confirmed_and_noise_takes_every_round(tmp_path):
    launcher = FakeLauncher(by_name)
    summary = run_with(launcher, plan_for(tmp_path, ["same", "slow", "noisy"], "max-rounds = 12"))
    assert verdicts(summary) == {"same": "same", "slow": "slower", "noisy": "inconclusive"}
    assert launcher.rounds() == {"same": 3, "slow": 6, "noisy": 12}
    assert summary.exit == 3


def test_noise_in_the_short_round_of_an_unchanged_case_is_outweighed_by_more_turns(tmp_path):
    blocks = Counter()

    def behaviour(job, step):
        name = job.planned.case.name
        blocks[name] += step == "block" and is_new(job)
        is_slow = name == "slow" or (name == "disturbed" and 0 < blocks[name] < 7)
        return CALL * (1.3 if is_slow and is_new(job) else 1)

    plan = plan_for(tmp_path, ["quiet", "disturbed", "slow"], time=0.1)
    summary = run_with(
        FakeLauncher(behaviour),
        plan,
        lambda planned: Screened(planned.case.name, True, "no change"),
    )
    assert verdicts(summary) == {"quiet": "unchanged", "disturbed": "unchanged", "slow": "slower"}
    assert blocks["quiet"] < blocks["disturbed"] / 4


def test_a_fixed_number_of_rounds_holds_for_every_case(tmp_path):
    launcher = FakeLauncher(by_name)
    run_with(launcher, plan_for(tmp_path, ["same", "noisy"], rounds=4))
    assert launcher.rounds() == {"same": 4, "noisy": 4}


def test_the_rounds_fit_into_the_budget_and_an_open_case_is_named_and_does_not_pass(tmp_path):
    launcher, budget = FakeLauncher(by_name), 4.5 * ROUND_SECONDS
    summary = run_with(launcher, plan_for(tmp_path, ["noisy", "same"], budget=budget))
    assert launcher.rounds() == {"noisy": 4, "same": 3}
    assert launcher.now <= budget
    assert "the budget of 13.5 s ran out after 4 rounds; still open: noisy" in summary.notes
    assert summary.exit == 5


def test_fixed_rounds_that_a_budget_cuts_short_do_not_pass(tmp_path):
    plan = plan_for(tmp_path, ["slow"], rounds=6, budget=1)
    assert run_with(FakeLauncher(by_name), plan).exit == 5


def test_a_slow_case_does_not_use_up_the_budget_of_the_quick_ones(tmp_path):
    def behaviour(job, step):
        is_long = job.planned.case.name == "noisy"
        return by_name(job, step) * (2000 if is_long else 1)

    launcher = FakeLauncher(behaviour)
    summary = run_with(launcher, plan_for(tmp_path, ["noisy", "slow"], budget=75))
    assert verdicts(summary) == {"noisy": "inconclusive", "slow": "slower"}
    finished = [job.planned.case.name for step, job in launcher.events if step == "finish"]
    assert finished[12:18] == ["slow"] * 6


def test_a_cheap_case_goes_past_30_rounds_unless_max_rounds_is_set(tmp_path):
    def behaviour(job, _step):
        return CALL * (1.05 ** (1 if job.round % 2 else -1) if is_new(job) else 1)

    (found,) = run_with(FakeLauncher(behaviour), plan_for(tmp_path)).comparisons
    assert found.verdict == "same"
    assert 30 < found.rounds < 60
    (tmp_path / "set").mkdir()
    plan = plan_for(tmp_path / "set", settings="max-rounds = 30")
    (found,) = run_with(FakeLauncher(behaviour), plan).comparisons
    assert (found.verdict, found.rounds) == ("inconclusive", 30)


@pytest.mark.parametrize(
    ("factor", "is_shortened"),
    [
        (lambda _block: 1.1, True),
        (lambda block: 1 + block / 150, False),
        (lambda block: 4 if block % 20 == 19 else 1, False),
    ],
    ids=["steady", "grows", "stalls"],
)
def test_later_rounds_are_shorter_only_if_their_start_shows_all(tmp_path, factor, is_shortened):
    blocks = Counter()

    def behaviour(job, step):
        if not (is_new(job) and step == "block"):
            return CALL
        blocks[job.round] += 1
        return CALL * factor(blocks[job.round])

    summary = run_with(FakeLauncher(behaviour), plan_for(tmp_path, time=0.1))
    assert verdicts(summary) == {"s": "slower"}
    assert blocks[3] == blocks[1]
    assert (blocks[6] < 0.6 * blocks[1]) == is_shortened


def test_arms_take_turns_and_neither_is_always_first(tmp_path):
    launcher = FakeLauncher(by_name)
    run_with(launcher, plan_for(tmp_path, ["same"], rounds=2, time=0.1))
    blocks = [is_new(job) for step, job in launcher.events if step == "block"]
    turns = list(zip(blocks[::2], blocks[1::2], strict=True))
    assert len(turns) >= 66
    assert set(turns) == {(True, False), (False, True)}
    assert abs(turns.count((True, False)) - len(turns) / 2) <= 1


@pytest.mark.parametrize("when", ["start", "block", "finish"])
def test_an_arm_that_fails_in_a_later_round_costs_only_itself(tmp_path, when):
    def behaviour(job, step):
        if (job.planned.case.name, is_new(job), job.round, step) == ("a", True, 2, when):
            raise Stop("crashed", "it was killed")
        return CALL

    launcher = FakeLauncher(behaviour)
    summary = run_with(launcher, plan_for(tmp_path, ["a", "b"]))
    assert statuses(summary)["a", "new"] == "crashed"
    assert verdicts(summary) == {"b": "same"}
    assert max(j.round for _, j in launcher.events if j.planned.case.name == "a" and is_new(j)) == 2
    assert summary.exit == 1


@pytest.mark.parametrize(("deaths", "status"), [(1, "ok"), (100, "crashed")])
def test_a_case_starts_again_when_a_parent_dies_but_not_for_ever(tmp_path, deaths, status):
    counter = itertools.count()

    def behaviour(job, step):
        if is_new(job) and step == "block" and next(counter) < deaths:
            raise ParentDied("crashed", "the parent interpreter was killed")
        return CALL

    summary = run_with(FakeLauncher(behaviour), plan_for(tmp_path))
    assert statuses(summary)["s", "new"] == status


@pytest.mark.parametrize(("codes", "status"), [([DEVICE_FULL], "ok"), ([], "failed")])
def test_arms_run_apart_by_the_code_of_a_failure_and_not_by_its_words(tmp_path, codes, status):
    def behaviour(job, step):
        if step == "start" and len(launcher.alive) > 1:
            raise Stop("failed", "out of GPU memory" if status == "failed" else "any words", codes)
        return CALL

    launcher = FakeLauncher(behaviour)
    summary = run_with(launcher, plan_for(tmp_path, settings='suites.g.device = "mps"', suite="g"))
    assert {result.status for result in summary.results} == {"ok", status}
    assert any("do not fit" in note for note in summary.notes) == (status == "ok")


def test_a_preparation_that_fails_after_a_round_ends_the_run_and_keeps_that_round(tmp_path):
    def behaviour(job, step):
        if job.round == 2:
            raise Stop("failed", "any words", [PREPARE_FAILED])
        return CALL

    plan = plan_for(tmp_path)
    with pytest.raises(ProvisionError, match="cannot be prepared again"):
        run_with(FakeLauncher(behaviour), plan)
    launcher = FakeLauncher(lambda *_: CALL)
    assert verdicts(run_with(launcher, plan)) == {"s": "same"}
    assert launcher.rounds() == {"s": 2}


def test_an_arm_that_cannot_be_launched_is_recorded_with_its_reason(tmp_path):
    class Refusing(FakeLauncher):
        def launch(self, job):
            if is_new(job):
                raise NotLaunched(Stop("failed", "no parent"))
            return super().launch(job)

    summary = run_with(Refusing(lambda *_: CALL), plan_for(tmp_path))
    assert [result.reason for result in summary.results] == [None, "no parent"]


def test_an_interrupted_run_goes_on_where_it_stopped(tmp_path):
    def behaviour(job, step):
        if (job.planned.case.name, job.round, step) == ("slow", 2, "block"):
            raise KeyboardInterrupt
        return by_name(job, step)

    plan, first, second = (
        plan_for(tmp_path, ["same", "slow"]),
        FakeLauncher(behaviour),
        FakeLauncher(by_name),
    )
    with pytest.raises(KeyboardInterrupt):
        run_with(first, plan)
    assert first.alive == []
    assert verdicts(run_with(second, plan)) == {"same": "same", "slow": "slower"}
    assert first.rounds() + second.rounds() == {"same": 3, "slow": 6}


@pytest.mark.parametrize("jobs", [2, 4])
def test_cases_compile_at_the_same_time_but_never_while_one_is_timed(tmp_path, jobs):
    launcher = FakeLauncher(lambda *_: CALL)  # a fake worker asserts that all others are paused
    flags = {"toolchains": ["new"], "backends": ["inductor"], "jobs": jobs, "rounds": 1}
    summary = run_with(launcher, plan_for(tmp_path, "abcd", **flags))
    assert {result.status for result in summary.results} == {"ok"}
    assert launcher.most_compiling == jobs
    assert launcher.now == pytest.approx(ROUND_SECONDS + 4 / jobs * COMPILE_SECONDS, abs=1)
