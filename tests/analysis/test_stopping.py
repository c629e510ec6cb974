"""Seeded simulations that drive the product's own statistics and stopping rule."""

import collections
import math
import random

import pytest
from msgspec.structs import replace

from benchenv.analysis import statistics
from benchenv.analysis.results import RunResults
from benchenv.analysis.stopping import arms_due
from benchenv.execution.run import header_of
from benchenv.model import records
from benchenv.store.runs import RunStore
from support.fakes import plan_for

pytestmark = pytest.mark.fast

THRESHOLD, TURNS = 0.03, 10


def heavy(rng):
    """Student's distribution with 3 degrees of freedom."""
    return rng.gauss(0, 1) / math.sqrt(rng.gammavariate(1.5, 2) / 3)


def one_round(rng, noise, slowdown=1.0, in_turns=True):
    draw = (lambda: heavy(rng)) if noise == "heavy tails" else (lambda: rng.gauss(0, 1))
    bias = [(0.02 if noise == "round bias" else 0.007) * draw() for _ in "ab"]
    if in_turns:
        order = [arm for _ in range(TURNS) for arm in rng.sample([0, 1], 2)]
    else:
        order = [arm for arm in rng.sample([0, 1], 2) for _ in range(TURNS)]
    blocks, level, burst = ([], []), 0.0, 0
    for arm in order:
        level += 0.01 + rng.gauss(0, 0.01) if noise == "drift" else 0
        burst = (
            rng.randint(1, 5) if noise == "bursts" and rng.random() < 0.08 else max(0, burst - 1)
        )
        seconds = math.exp(level + bias[arm] + 0.01 * draw()) * (
            rng.uniform(1.5, 3) if burst else 1
        )
        blocks[arm].append(seconds * (slowdown if arm else 1))
    return blocks


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    return header_of(plan_for(folder), RunStore(folder), None)


def until_decided(header, blocks_of_a_round, among=1, ancestry=lambda _number: {}):
    """The comparison of one case, in a run of `among` cases, after its last round."""
    (case,), shard = header.cases, records.Shard(1, 1, [""] * among)
    built = [records.Provisioned(side, "", "", {}, None) for side in header.sides]
    results = RunResults(replace(header, shard=shard), built)
    number = 1
    while arms := arms_due(results, case, number, lambda _: False):
        timings = [
            records.Timing(arm, blocks, 1, 1, True, [], None, {}, [], "")
            for arm, blocks in zip(arms, blocks_of_a_round(), strict=True)
        ]
        results.add(records.Timed(case.name, number, timings, seconds=2, **ancestry(number)))
        number += 1
    return next(results.comparisons(case))


def covers(found, truth):
    return found.low <= truth <= found.high


@pytest.mark.parametrize("noise", ["drift", "bursts", "heavy tails", "round bias"])
def test_the_interval_at_which_a_run_stops_covers_the_truth(header, noise):
    rng = random.Random(noise)
    unchanged = [until_decided(header, lambda: one_round(rng, noise)) for _ in range(1000)]
    slowed = [until_decided(header, lambda: one_round(rng, noise, 1.06)) for _ in range(500)]
    assert sum(covers(found, 1) for found in unchanged) >= 985
    assert sum(covers(found, 1.06) for found in slowed) >= 490
    assert sum(found.verdict in ("slower", "faster") for found in unchanged) <= 5
    assert sum(found.verdict == "slower" for found in slowed) >= 480


@pytest.mark.parametrize(("first", "last"), [(3, 5), (3, 30), (2, 60)])
def test_the_intervals_of_all_looks_hold_together(first, last):
    rng, level = random.Random(last), statistics.confidence_each_look(0.99, first, last)
    limits = {n: statistics.student_t(level, n - 1) for n in range(first, last + 1)}

    def misses():
        total = squares = 0.0
        for n in range(1, last + 1):
            value = rng.gauss(0, 1)
            total, squares = total + value, squares + value**2
            if n in limits and total**2 * (n - 1) > limits[n] ** 2 * (n * squares - total**2):
                return True
        return False

    assert 0.005 < sum(misses() for _ in range(40_000)) / 40_000 < 0.011


def test_a_run_of_100_unchanged_cases_seldom_fails(header):
    rng = random.Random(0)

    def rounds():
        return [1.0], [math.exp(rng.gauss(0, 0.04))]

    failed = sum(
        any(until_decided(header, rounds, among=100).verdict == "slower" for _ in range(100))
        for _ in range(60)
    )
    assert failed <= 4


def test_arms_that_alternate_as_whole_processes_get_a_wider_interval_that_still_covers():
    rng = random.Random(1)
    widths = {}
    for in_turns in (True, False):
        found = [
            statistics.weigh(
                [
                    statistics.evidence(*one_round(rng, "drift", 1, in_turns), in_turns)
                    for _ in range(10)
                ],
                0.99,
                0.03,
            )
            for _ in range(300)
        ]
        assert sum(covers(each.estimate, 1) for each in found) >= 291
        widths[in_turns] = sum(each.estimate.high - each.estimate.low for each in found)
    assert widths[False] > 3 * widths[True]


def test_a_slowdown_of_every_fifth_call_is_not_hidden_by_the_median():
    rounds = [statistics.evidence([1.0] * 10, [1, 1, 1, 1, 4 + n / 50] * 2, True) for n in range(3)]
    found = statistics.weigh(rounds, 0.999, THRESHOLD)
    assert (found.verdict, found.uneven) == ("slower", True)


def test_rounds_of_the_same_two_parents_count_as_one_sample(header):
    rng, numbers = random.Random(0), []

    def one_comparison():
        biases = collections.defaultdict(lambda: rng.gauss(0, 0.03))

        def parent(number):
            return number if number <= 3 else 3 + number // 3

        def blocks():
            numbers.append(len(numbers) + 1)
            return [1.0], [math.exp(biases[parent(numbers[-1])] + rng.gauss(0, 0.002))]

        numbers.clear()
        return until_decided(
            header, blocks, 1, lambda n: dict.fromkeys(("parent", "sample"), parent(n))
        )

    found = [one_comparison() for _ in range(500)]
    assert sum(covers(each, 1) for each in found) >= 490
    assert sum(each.verdict in ("slower", "faster") for each in found) <= 3


def test_a_slowdown_under_one_hash_seed_is_not_averaged_away_by_a_shared_parent():
    parents = [1, 2, 3, 3, 4, 4, 4, 4, 5, 5, 5, 5, 5, 5, 5, 5, 6, 6, 6, 6, 6, 6, 6, 6]
    rounds = [statistics.Evidence(*[0.04 * (p == 6)] * 2, parent=p) for p in parents]
    assert statistics.weigh(rounds, 0.999, THRESHOLD).verdict == "inconclusive"
    independent = [each._replace(parent=None) for each in rounds]
    assert statistics.weigh(independent, 0.999, THRESHOLD).verdict == "same"


@pytest.mark.parametrize(
    ("waited", "verdict"),
    [
        ((0.3, -0.2, 0.1, -0.4), "same"),
        ((0.3, 0.1, 0.9, 0.2), "inconclusive"),
        ((0.3,) * 4, "slower"),
    ],
)
def test_waits_count_if_only_the_candidate_keeps_having_them(waited, verdict):
    rounds = [statistics.Evidence(0, 0, each) for each in waited]
    assert statistics.weigh(rounds, 0.999, THRESHOLD).verdict == verdict


def test_the_interval_covers_an_effect_that_depends_on_the_hash_seed():
    rng, sizes = random.Random(0), (1, 1, 2, 4, 8, 14)
    parents = [parent for parent, size in enumerate(sizes, 1) for _ in range(size)]

    def interval():
        effects = {parent: rng.gauss(0, 0.04) for parent in set(parents)}
        return statistics.estimate([rng.gauss(effects[p], 0.01) for p in parents], 0.999, parents)

    assert sum(covers(interval(), 1) for _ in range(2000)) >= 1985
