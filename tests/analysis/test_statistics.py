import math
import random
from collections import Counter

import pytest

from benchenv.analysis.statistics import Estimate, estimate, judge, round_log_ratio, student_t
from benchenv.devices import machine
from benchenv.execution.rounds.turns import balanced_orders

pytestmark = pytest.mark.fast


@pytest.mark.parametrize(
    ("confidence", "freedom", "tabulated"),
    [(0.99, 1, 63.657), (0.99, 2, 9.925), (0.99, 5, 4.032), (0.999, 4, 8.610), (0.999, 29, 3.659)],
)
def test_critical_values_match_the_tables(confidence, freedom, tabulated):
    assert student_t(confidence, freedom) == pytest.approx(tabulated, abs=1e-3)


def test_one_round_has_a_ratio_and_no_interval():
    assert estimate([math.log(2)], 0.99) == (pytest.approx(2), None, None)


def test_pairing_cancels_a_drift_that_both_arms_share():
    drift = [1, 3, 9, 2, 5]
    assert round_log_ratio(drift, [1.1 * value for value in drift]) == pytest.approx(math.log(1.1))


def test_intervals_cover_the_truth_as_often_as_they_claim():
    rng = random.Random(1)
    found = [estimate([rng.gauss(0, 0.03) for _ in range(3)], 0.99) for _ in range(5000)]
    assert 0.985 < sum(each.low <= 1 <= each.high for each in found) / len(found) < 0.995


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        ((1.05, 1.01, 1.09), "slower"),
        ((1 / 1.05, 0.9, 0.99), "faster"),
        ((1.02, 1.01, 1.029), "same"),
        ((1.0, 0.9705, 1.02), "inconclusive"),  # 1/1.03 is 0.9709
        ((1.02, 1.005, 1.04), "inconclusive"),
        ((1.5, 0.99, 2.2), "inconclusive"),
        ((1.5, None, None), "inconclusive"),
    ],
)
def test_verdicts_follow_the_interval_and_the_threshold(found, verdict):
    assert judge(Estimate(*found), 0.03) == verdict


def test_turn_orders_are_random_and_balanced():
    orders = balanced_orders("abc", random.Random(0))
    turns = [next(orders) for _ in range(60)]
    assert set(Counter(place for turn in turns for place in enumerate(turn)).values()) == {20}
    assert len({tuple(turn) for turn in turns}) == 6


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/job/step",
            "sys/fs/cgroup/job/cpu.max": "250000 100000",
            "sys/fs/cgroup/job/step/cpu.max": "max 100000",
        },
        {
            "proc/self/cgroup": "2:cpu,cpuacct:/docker/abc",
            "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "250000",
            "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["cgroup2", "cgroup1"],
)
def test_64_cpus_under_a_quota_of_two_and_a_half_give_two_threads(project, files):
    for name, text in files.items():
        project.write(name, text)
    assert machine.capacity(64, machine.cpu_quota(project.root)) == 2
