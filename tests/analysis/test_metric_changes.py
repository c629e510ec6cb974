import io

import pytest

from benchenv.reports import metric_changes
from benchenv.reports.formats import RENDERERS
from benchenv.reports.report import Report
from benchenv.reports.terminal import Terminal, tables
from benchenv.worker import metrics
from benchenv.worker.metrics import Metric
from support.fakes import FakeLauncher, plan_for, run_with

pytestmark = pytest.mark.fast


def compared(tmp_path, name, unit, old, new, rounds=3):
    def values(job):
        by_round = new if job.arm.side.toolchain == "new" else old
        return {name: (by_round[(job.round - 1) % len(by_round)], unit)}

    return run_with(FakeLauncher(lambda *_: 0.001, values), plan_for(tmp_path, rounds=rounds))


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ([100e6, 101e6], [200e6, 202e6], "worse"),
        ([200e6], [100e6], "better"),
        ([100e6], [102e6], "same"),
        ([100e6], [60e6, 200e6], "inconclusive"),
    ],
)
def test_memory_gets_a_verdict_that_does_not_gate(tmp_path, old, new, verdict):
    summary = compared(tmp_path, "peak_memory", "byte", old, new)
    (found,) = summary.comparisons
    assert found.metrics["peak_memory"].verdict == verdict
    assert (found.peak_memory.reference, found.peak_memory.candidate) == (old[0], new[0])
    assert summary.exit == 0
    shown = [change.status for change in metric_changes.worst_first(summary)]
    assert shown == {"worse": ["worse, not gated"], "better": ["better"]}.get(verdict, [])


def test_a_varying_count_that_drops_to_zero_is_judged(tmp_path):
    (found,) = compared(tmp_path, "peak_gpu_memory", "byte", [7, 8], [0], rounds=4).comparisons
    assert (found.metrics["peak_gpu_memory"].verdict, found.metrics["peak_gpu_memory"].ratio) == (
        "better",
        None,
    )


def test_a_scenarios_own_figures_keep_their_names_and_units_in_the_terminal(tmp_path):
    own = {
        "outputs": (7, ""),
        "bandwidth": (12, "MB/s"),
        "time": (3, "step"),
        "device_time": (5, "ms"),
    }
    plan = plan_for(tmp_path, settings=f"suites.t.table.columns = {list(own)}", suite="t")
    summary = run_with(FakeLauncher(lambda *_: 0.001, lambda _: own | {"flops": (1, "flop")}), plan)
    tables.show_results(summary, Terminal(text := io.StringIO()))
    assert "outputs bandwidth MB/s time step device_time ms" in " ".join(text.getvalue().split())
    assert "GB/s" not in text.getvalue()
    assert "device_gflops" not in summary.results[0].metrics


def test_one_round_gives_no_verdict(tmp_path):
    (found,) = compared(tmp_path, "peak_memory", "byte", [1e6], [9e6], rounds=1).comparisons
    assert found.metrics["peak_memory"].verdict == "inconclusive"


def test_a_scenarios_own_figure_with_another_unit_is_not_judged(tmp_path):
    (found,) = compared(tmp_path, "device_time", "cycle", [1], [9]).comparisons
    assert found.metrics == {}


@pytest.mark.parametrize(
    ("better", "old", "new", "verdict"),
    [
        ("lower", 0, 2, "worse"),
        ("higher", 0, 2, "better"),
        ("higher", 4, 2, "worse"),
        ("lower", 0, 0, "same"),
    ],
)
def test_a_new_metric_is_judged_and_shown(tmp_path, monkeypatch, better, old, new, verdict):
    monkeypatch.setitem(
        metrics.known(), "hits", Metric("hits", "cache hits", "hit", better, sample=lambda _: None)
    )
    summary = compared(tmp_path, "hits", "hit", [old], [new])
    assert summary.comparisons[0].metrics["hits"].verdict == verdict
    for kind in ("markdown", "html", "junit"):
        text = RENDERERS[kind](Report(summary, tmp_path / "run"))
        assert "cache hits" in text
        assert f"{new} hit" in text
