"""Throughput and latency between two sides, with workers that are no processes."""

import random

import pytest

from benchenv.reports import metric_changes
from benchenv.worker import metrics
from support.fakes import FakeLauncher, plan_for, run_with

pytestmark = pytest.mark.fast


def run(root, settings, seconds=(1e-3, 1e-3), **pairs):
    def of_side(pair, job):
        return pair[job.arm.side.toolchain == "new"]

    fake = FakeLauncher(
        lambda job, _: of_side(seconds, job),
        lambda job: {name: of_side(p, job) for name, p in pairs.items() if of_side(p, job)},
    )
    return run_with(fake, plan_for(root, settings=settings)), fake


def tokens(old, new):
    return (old, "token"), new and (new, "token")


@pytest.mark.parametrize(
    ("seconds", "items", "verdict", "ratio", "code"),
    [
        ((1e-3, 1e-3), (32, 32), "same", 1, 0),
        ((1e-3, 2e-3), (32, 32), "worse", 0.5, 3),
        ((2e-3, 1e-3), (32, 8), "worse", 0.5, 3),  # sooner, only because it does less
        ((1e-3, 1e-3), (32, 64), "better", 2, 0),
        ((1e-3, 1e-3), (32, None), "incomparable", None, 5),
    ],
)
def test_throughput_gates(tmp_path, seconds, items, verdict, ratio, code):
    summary, _ = run(tmp_path, "gate.metrics.throughput = true", seconds, work_items=tokens(*items))
    found = summary.comparisons[0].metrics["throughput"]
    assert (found.verdict, found.unit, summary.exit) == (verdict, "token/s", code)
    assert found.ratio == pytest.approx(ratio)
    assert found.reference == pytest.approx(32 / seconds[0])
    assert summary.results[0].metrics["throughput"].value == pytest.approx(found.reference)


def test_throughputs_in_other_units_have_no_verdict(tmp_path):
    items = (8, "token"), (8, "image")
    summary, _ = run(tmp_path, "gate.metrics.throughput = true", work_items=items)
    assert summary.exit == 5


def test_a_scenario_keeps_its_own_metric_called_throughput(tmp_path):
    gate = 'gate.metrics.throughput = { better = "higher" }'
    summary, _ = run(tmp_path, gate, throughput=((100, "rows/s"), (50, "rows/s")))
    found = summary.comparisons[0].metrics["throughput"]
    assert (found.reference, found.candidate, found.verdict) == (100, 50, "worse")


def test_without_gates_the_table_of_changes_does_not_repeat_the_time(tmp_path):
    slower = (1, "second"), (2, "second")
    figures = {"work_items": tokens(8, 8), "call_p90": slower, "first_item": slower}
    summary, _ = run(tmp_path, "", (1e-3, 2e-3), **figures)
    assert [change.key for change in metric_changes.worst_first(summary)] == ["first_item"]
    assert summary.comparisons[0].metrics["call_p90"].verdict == "worse"


@pytest.mark.parametrize("name", ["first_item", "between_items", "call_median", "call_p99"])
def test_a_latency_gates_while_the_time_is_the_same(tmp_path, name):
    pair = {name: ((1, "second"), (1.5, "second"))}
    summary, _ = run(tmp_path, f'gate.metrics.{name} = "10%"', **pair)
    assert (summary.comparisons[0].verdict, summary.exit) == ("same", 3)


def test_a_gate_on_a_percentile_gets_enough_calls(tmp_path):
    _, fake = run(tmp_path, "gate.metrics.call_p99 = true", (0.05, 0.05))
    blocks = [job for step, job in fake.events if step == "block" and job.round == 1]
    assert len(blocks) == 2 * 200


def test_a_gate_on_a_percentile_that_one_side_is_too_slow_for_has_no_verdict(tmp_path):
    summary, _ = run(
        tmp_path, "gate.metrics.call_p99 = true", (1, 1), call_p99=((1, "second"), None)
    )
    assert summary.exit == 5
    assert "needs 200 calls" in summary.comparisons[0].metrics["call_p99"].reason


@pytest.mark.parametrize("seed", range(20))
def test_a_percentile_has_its_share_of_the_calls_below_it(seed):
    rng = random.Random(seed)
    calls = [rng.lognormvariate(0, 1) for _ in range(rng.choice([4, 5, 19, 20, 199, 200, 5000]))]
    arm = metrics.Measured(int, None, 0, single_calls=calls)
    for name, share in (("call_median", 0.5), ("call_p90", 0.9), ("call_p99", 0.99)):
        metric = metrics.known()[name]
        if (value := metric.sample(arm)) is None:
            assert len(calls) < metric.fewest_calls
        else:
            assert abs(sum(call < value for call in calls) - share * len(calls)) <= 1
