"""Gates and waivers, with the product's scheduler and workers that are no processes."""

import io
import itertools
import random
import re

import pytest

from benchenv.errors import UsageError
from benchenv.reports import findings, verdict, waivers
from benchenv.reports.exports import github
from benchenv.reports.formats import RENDERERS
from benchenv.reports.report import Report
from benchenv.reports.terminal import Terminal, tables
from benchenv.worker.metrics import known
from benchenv.worker.outcomes import Stop
from benchenv.worker.protocol import Inspected
from support.fakes import FakeLauncher, plan_for, run_with

pytestmark = pytest.mark.fast

MEMORY = 'gate.memory = "5%"'
COMPILING = 'gate.compile-time = "15%"'
ACCURACY = 'gate.metrics.accuracy = { better = "higher", threshold = "1%" }'
MB = 1_000_000


def is_new(job):
    return job.arm.side.toolchain == "new"


def by_side(old, new):
    """Gives each side its values in turn, again and again."""
    values = [itertools.cycle(each if isinstance(each, list) else [each]) for each in (old, new)]
    return lambda job: next(values[is_new(job)])


def launcher(seconds=(1e-3, 1e-3), inspected=None, sites=((), ()), graphs=(None, None), **rounds):
    """Each metric is given as the old and the new value, and perhaps a unit."""
    sampled = {name: (by_side(*each[:2]), (*each, "")[2]) for name, each in rounds.items()}
    apart = {name: by_side(*each) for name, each in (inspected or {}).items()}

    def metrics(job):
        found = {name: (value(job), unit) for name, (value, unit) in sampled.items()}
        return {name: each for name, each in found.items() if each[0] is not None}

    def inspect(job):
        own = (name for name in apart if known()[name].inspection == job.inspection)
        return Inspected({name: apart[name](job) for name in own}, graphs[is_new(job)])

    return FakeLauncher(
        lambda job, _: seconds[is_new(job)],
        metrics,
        inspect,
        lambda job: {"graph_breaks": list(sites[is_new(job)])},
    )


@pytest.fixture
def run(tmp_path):
    numbers = itertools.count()

    def run(settings, fake, **flags):
        (root := tmp_path / str(next(numbers))).mkdir()
        return run_with(fake, plan_for(root, settings=settings, **flags))

    return run


def change(summary, key, backend="eager"):
    (found,) = (c for c in summary.comparisons if c.gates and c.candidate.backend == backend)
    return found.metrics[key]


@pytest.mark.parametrize(
    ("old", "new", "expected", "samples", "code"),
    [
        (8 * MB, 10 * MB, "worse", 3, 3),
        (80 * MB, 81 * MB, "same", 1, 0),
        (10 * MB, 8 * MB, "better", 3, 0),
        (100_000, 300_000, "same", 3, 0),  # less than resident memory can tell
        (0, 5 * MB, "worse", 3, 3),
        (10 * MB, [10.8 * MB, 10.1 * MB], "inconclusive", 10, 0),
        (10 * MB, [40 * MB, 3 * MB], "inconclusive", 10, 5),
    ],
)
def test_memory_is_sampled_only_while_it_has_no_verdict(run, old, new, expected, samples, code):
    fake = launcher(inspected={"own_memory": (old, new)})
    summary = run(MEMORY, fake)
    assert (change(summary, "memory").verdict, summary.exit) == (expected, code)
    assert fake.inspections() == {"own_memory": samples}
    assert summary.comparisons[0].verdict == "same"


@pytest.mark.parametrize(("peak", "samples"), [(200 * MB, 0), (202 * MB, 3)])
def test_without_a_gate_memory_is_measured_if_the_peak_differs(run, peak, samples):
    memory = {"own_memory": (8 * MB, 10 * MB)}
    fake = launcher(inspected=memory, peak_memory=(200 * MB, peak, "byte"))
    summary = run("", fake)
    assert (summary.exit, fake.inspections()["own_memory"]) == (0, samples)
    if samples:
        assert (change(summary, "memory").verdict, change(summary, "memory").gates) == (
            "worse",
            False,
        )


def test_a_workload_that_varies_needs_three_samples_that_agree(run):
    for new, expected in (([8 * MB], "same"), ([8 * MB, 11 * MB, 5 * MB], "inconclusive")):
        value = by_side(8 * MB, new)
        fake = launcher()
        fake.inspect = lambda job, value=value: Inspected({"own_memory": value(job)}, varies=True)
        assert change(run(MEMORY, fake), "memory").verdict == expected
        assert fake.inspections()["own_memory"] >= 3
    alone = launcher()
    alone.inspect = fake.inspect
    run(MEMORY, alone, toolchains=["new"])
    assert alone.inspections()["own_memory"] == 3


def test_a_new_leak_fails_the_memory_gate_and_an_old_one_is_only_named(run):
    memory = {"own_memory": (8 * MB, 8 * MB)}
    assert run(MEMORY, launcher(inspected=memory | {"leak": (0, 4000)})).exit == 3
    old = run(MEMORY, launcher(inspected=memory | {"leak": (4000, 4100)}))
    assert old.exit == 0
    assert "leak: s eager on new holds 4.10 kB more with each call" in findings.remarks(old)
    assert run(MEMORY, launcher(inspected=memory | {"leak": (0, 4000)}, leak=(1, 1))).exit == 3
    settings = f"{MEMORY}\ngate.metrics.leak = false"
    assert run(settings, launcher(inspected=memory | {"leak": (0, 4000)})).exit == 0


def test_a_gate_that_cannot_be_measured_does_not_pass(run):
    def behaviour(job, step):
        if step == "inspect" and is_new(job):
            raise Stop("timeout", "passed its limit of 1 s")
        return 1e-3

    fake = FakeLauncher(behaviour, inspect=lambda _: {"own_memory": MB})
    summary = run(MEMORY, fake)
    assert (summary.exit, fake.inspections()["own_memory"]) == (5, 1)
    assert "memory: it could not be measured (timeout on new: passed its limit" in summary.outcome
    assert run(MEMORY, fake, allow_undecided=True).exit == 0


def test_an_interrupted_run_goes_on_with_the_samples_that_it_has(tmp_path):
    memory, plan = {"own_memory": (8 * MB, 10 * MB)}, plan_for(tmp_path, settings=MEMORY)
    first, second = launcher(inspected=memory), launcher(inspected=memory)

    def until_the_second_sample(job, step):
        if step == "inspect" and first.inspections()["own_memory"] == 2:
            raise KeyboardInterrupt
        return 1e-3

    first.behaviour = until_the_second_sample
    with pytest.raises(KeyboardInterrupt):
        run_with(first, plan)
    assert run_with(second, plan).exit == 3
    assert (second.rounds(), second.inspections()) == ({}, {"own_memory": 2})


def test_the_budget_leaves_each_gate_one_sample(run):
    fake = launcher(inspected={"compile_time": (10, [30, 5])})
    summary = run(f'{COMPILING}\nbudget = "1s"', fake, backends=["ts"])
    assert (summary.exit, fake.inspections()) == (5, {"cold_compile": 1})


@pytest.mark.parametrize(
    ("graphs", "new", "expected", "samples"),
    [
        (("a", "a"), [10.5], "same", 1),
        (("a", "b"), [10.5, 10.51], "same", 2),
        ((None, None), [10.5, 10.51], "same", 2),
        (("a", "a"), [13, 13.1], "worse", 3),  # the same graphs can take longer to trace
    ],
)
def test_identical_graphs_spare_the_repeats(run, graphs, new, expected, samples):
    fake = launcher(inspected={"compile_time": ([10, 10.01], new)}, graphs=graphs)
    summary = run(COMPILING, fake, backends=["ts"])
    found = change(summary, "compile-time", "ts")
    assert found.verdict == expected
    assert samples <= fake.inspections()["cold_compile"] <= (1 if samples == 1 else 3)
    said = "compile-time: the graphs and the toolchain are identical (s ts on new)"
    assert (said in findings.remarks(summary)) == (samples == 1)


@pytest.mark.parametrize(("factor", "fewest", "most"), [(1.0, 0, 0), (1.3, 29, 30)])
def test_compile_times_with_noise_are_judged_rightly(run, factor, fewest, most):
    rng, worse = random.Random(17), 0
    for _ in range(30):
        old, new = ([mean * rng.lognormvariate(0, 0.12) for _ in range(30)] for mean in (1, factor))
        fake = launcher(inspected={"compile_time": (old, new)})
        worse += run(COMPILING, fake, backends=["ts"], rounds=2).exit == 3
    assert fewest <= worse <= most


def test_a_machine_that_slows_down_does_not_hide_a_longer_compilation(run):
    speeds = [1, 2, 1.2, 3, 1.5]
    fake = launcher(inspected={"compile_time": (speeds, [1.3 * each for each in speeds])})
    assert (run(COMPILING, fake, backends=["ts"]).exit, fake.inspections()["cold_compile"]) == (
        3,
        3,
    )


def site(line, key):
    return {"file": "model.py", "line": line, "reason": f"reason {key}", "key": key}


def test_one_more_graph_break_fails_in_one_round_and_only_the_new_one_is_named(run, tmp_path):
    fake = launcher(graph_breaks=(1, 2), sites=([site(5, 1)], [site(7, 2), site(9, 1)]))
    summary = run("gate.graph-breaks = true", fake, rounds=1)
    assert (summary.exit, verdict.headline(summary)) == (3, "worse in graph-breaks")
    (complaint,) = (each for each in verdict.complaints(summary) if each.fails)
    assert complaint.words.endswith("graph-breaks 1 -> 2, 1 more; new at model.py:7: reason 2")
    (tmp_path / "model.py").touch()
    lines = list(github._annotations(Report(summary, tmp_path), tmp_path))
    assert lines[1].startswith("::error file=model.py,line=7::s eager on new is worse")


@pytest.mark.parametrize(("old", "new", "code"), [(None, 2, 3), (None, 0, 0), (2, None, 0)])
def test_a_side_that_compiles_nothing_has_no_graph_breaks(run, old, new, code):
    assert run("gate.graph-breaks = true", launcher(graph_breaks=(old, new))).exit == code


@pytest.mark.parametrize(
    ("old", "new", "expected", "code"),
    [
        (0.9, 0.85, "worse", 3),
        (1, 0.99005, "same", 0),
        (0.9, 0.95, "better", 0),
        (-2, -3, "worse", 3),
        (0.9, None, "incomparable", 5),
        (None, 0.9, "incomparable", 0),
    ],
)
def test_a_metric_of_the_scenario_gates(run, old, new, expected, code):
    summary = run(ACCURACY, launcher(accuracy=(old, new)))
    assert (change(summary, "accuracy").verdict, summary.exit) == (expected, code)


def test_a_noisy_metric_gets_more_rounds_than_the_time_needs(run):
    quiet, noisy = launcher(accuracy=(0.9, 0.9)), launcher(accuracy=(0.9, [0.85, 0.89, 0.82]))
    assert [run(ACCURACY, each).exit for each in (quiet, noisy)] == [0, 3]
    assert noisy.rounds()["s"] > quiet.rounds()["s"] == 3


def test_a_metric_that_no_case_reports_is_an_error(run):
    summary = run(ACCURACY, launcher(acuracy=(0.9, 0.5)))
    assert summary.exit == 2
    assert "names accuracy, which no case reports" in summary.outcome
    assert "did you mean 'acuracy'?" in summary.outcome
    derived = run('gate.metrics.gflops.better = "higher"', launcher(flops=(1, 1, "flop")))
    assert derived.outcome.startswith("gflops follows from the time")
    part = run(ACCURACY, launcher(), only=["s"])
    assert part.exit == 0
    assert part.outcome.endswith("none of these cases reports accuracy, so it does not gate here")


def test_a_skipped_case_need_not_report_its_metric(tmp_path):
    plan_for(tmp_path, ["s", "gpu"])
    (tmp_path / "scenarios/gpu/scenario.toml").write_text(f'devices = ["cuda"]\n{ACCURACY}')
    assert run_with(launcher(), plan_for(tmp_path, ["s", "gpu"])).exit == 0


def test_the_nearest_gate_wins(tmp_path):
    settings = f"{MEMORY}\n{ACCURACY}\ngate.recompiles = true\nsuites.t.gate.recompiles = false"
    plan_for(tmp_path, ["a", "b"])
    own = 'gate = { memory = "20%", metrics.accuracy = false, metrics.Peak-Memory = true }'
    (tmp_path / "scenarios/b/scenario.toml").write_text(own)
    a, b = (p.case.gates for p in plan_for(tmp_path, ["a", "b"], settings, suite="t").cases)
    assert {key: rule.threshold for key, rule in a.items()} == {
        "memory": 0.05,
        "leak": None,
        "accuracy": 0.01,
    }
    assert (set(b), b["memory"].threshold) == ({"memory", "leak", "peak_memory"}, 0.2)


def everything():
    """A launcher on which each kind of metric is worse."""
    apart = {"own_memory": (8 * MB, [10 * MB, 10.1 * MB]), "leak": (0, 5000), "operators": (4, 6)}
    own = {"accuracy": (0.9, 0.85), "errors": (0, 0.25), "loss": (1, 2), "steady": (7, 7)}
    return launcher((1e-3, 1.3e-3), apart, graph_breaks=(0, 2), **own)


ALL_GATES = f"""{MEMORY}\n{ACCURACY}
gate.graph-breaks = true
gate.metrics.operators = true
gate.metrics.errors = {{ better = "lower" }}
"""


def test_a_red_run_prints_the_waivers_that_pass_it(run):
    red = run(ALL_GATES, everything(), cases=['a "b"'])
    toml = waivers.to_pass(red)
    keys = ["time", "memory", "leak", "graph-breaks", "operators", "accuracy", "errors"]
    assert re.findall('metric = "(.*)"', toml) == keys
    green = run(f"{ALL_GATES}\n{toml}", everything(), cases=['a "b"'])
    assert (red.exit, green.exit, verdict.headline(green)) == (3, 0, "passed, with a waiver")
    (found,) = green.comparisons
    assert (found.verdict, found.metrics["memory"].verdict) == ("slower", "worse")
    assert found.waived == found.metrics["memory"].waived == "Say here why this is accepted"
    assert not any("unused" in note for note in green.notes)
    assert "<failure" not in RENDERERS["junit"](Report(green, None))
    tables = toml.split("\n\n")
    for left_out in tables:
        others = "\n".join(each for each in tables if each != left_out)
        assert run(f"{ALL_GATES}\n{others}", everything(), cases=['a "b"']).exit == 3


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ('up-to = "25%"', 0),
        ('up-to = "2MB"', 0),
        ('up-to = "24%"', 3),
        ('up-to = "1.9MB"', 3),
        ('up-to = "25%", until = 2020-01-01', 3),
    ],
)
def test_a_waiver_holds_up_to_its_size_and_its_date(run, fields, code):
    waiver = f'waivers = [{{ case = "s*", metric = "memory", reason = "r", {fields} }}]'
    summary = run(f"{MEMORY}\n{waiver}", launcher(inspected={"own_memory": (8 * MB, 10 * MB)}))
    assert (summary.exit, summary.notes) == (code, [])


def test_a_waiver_takes_whole_names_and_shares_of_negative_values(run, tmp_path):
    waiver = 'waivers = [{ case = "s", metric = "accuracy", up-to = "20%", reason = "r" }]'
    assert run(f"{ACCURACY}\n{waiver}", launcher(accuracy=(-1, -1.1))).exit == 0
    beyond = run(f"{ACCURACY}\n{waiver}", launcher(accuracy=(-1, -1.3)))
    assert change(beyond, "accuracy").reason == "it is worse than its waiver allows"
    plan_for(tmp_path, ["s", "other"])
    (tmp_path / "scenarios/other/scenario.toml").write_text('cases = [{ name = "s" }]')
    cases = {p.case.name: p.case.waivers for p in plan_for(tmp_path, settings=waiver).cases}
    assert {name: len(found) for name, found in cases.items()} == {"other[s]": 0, "s": 1}


def test_an_unused_waiver_is_pointed_out(run, tmp_path):
    waiver = 'waivers = [{{ case = "{}", up-to = "9%", reason = "r" }}]'
    (note,) = run(waiver.format("s"), launcher()).notes
    assert note.startswith("the waiver of time for s is unused")
    (note,) = plan_for(tmp_path, settings=waiver.format("other")).unmatched_waivers()
    assert "matches no case" in note.text


def test_every_report_shows_the_changes_worst_first_and_is_quiet_about_the_rest(run, tmp_path):
    summary = run(ALL_GATES, everything())
    tables.show_results(summary, Terminal(text := io.StringIO()))
    assert re.search(r"accuracy +errors +loss +steady +own memory", text.getvalue())
    order = re.findall(r"(?m)^s eager on new +(\S+)", text.getvalue())
    assert order == ["leak", "graph-breaks", "errors", "operators", "memory", "accuracy", "loss"]
    for kind in ("markdown", "html", "junit"):
        rendered = RENDERERS[kind](Report(summary, tmp_path))
        assert all(words in rendered for words in ("5.6% less", "25.4% more", "steady")), kind
        assert ("up-to" in rendered) == (kind != "junit")


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ("gate.memory = 5", "write it with a percent sign"),
        ('gate.graph-breaks = "5%"', "expected true or false"),
        ("gate.memmory = true", "did you mean 'memory'?"),
        ("gate.metrics.accuracy = true", "say which way is better"),
        ('gate.metrics.accuracy = { better = "up" }', "accuracy: better: unknown direction"),
        ("gate.metrics.compile_time = true", "compile-time belongs directly under [gate]"),
        ("gate.metrics.time = true", "the key threshold"),
        ('waivers = [{ case = "s", reason = "r" }]', 'as in up-to = "12%"'),
        ('waivers = [{ case = "s", up-to = 12, reason = "r" }]', "with a percent sign"),
        ('waivers = [{ case = "s", up-to = "5%" }]', "needs a case and a reason"),
        ('waivers = [{ case = "s", metric = "memory", up-to = 5, reason = "r" }]', "with a unit"),
        ('waivers = [{ case = "s", metric = "gone", up-to = 1, reason = "r" }]', "has no size"),
        ('waivers = [{ case = "s", metric = "x", up-to = -1, reason = "r" }]', "above zero"),
    ],
)
def test_a_mistake_in_a_gate_or_a_waiver_names_its_remedy(tmp_path, settings, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        plan_for(tmp_path, settings=settings)
