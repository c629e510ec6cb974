"""The values of `versus` take turns: first with fake workers, and then with real ones."""

import csv
import json
import os
import shutil

import numpy
import pytest

from benchenv.analysis.versus.outputs import Pair
from benchenv.devices import machine
from benchenv.errors import UsageError
from benchenv.execution.workers import ParentDied
from benchenv.model.records import Screened
from benchenv.planning.plan import assign_shard
from benchenv.reports.exports import csv_table
from benchenv.reports.versus import ways
from benchenv.worker.outcomes import Skip, Stop
from benchenv.worker.verify.observation import Record
from benchenv.worker.verify.values import describe
from support.fakes import FakeLauncher, FakeWorker, plan_for, run_with
from support.projects import REPOSITORY

fast = pytest.mark.fast
CALL = 0.001
FACTORS = {"plain": 1, "quick": 0.5, "twin": 0.5, "alike": 1}


def plan(root, values=("plain", "quick"), toml="", params="", settings="", **flags):
    (root / "scenarios/s").mkdir(parents=True, exist_ok=True)
    toml = toml or 'versus = "way"'
    text = f"{toml}\n[params]\nway = {json.dumps(values)}\n{params}"
    (root / "scenarios/s/scenario.toml").write_text(text)
    return plan_for(root, settings=settings, **{"toolchains": ["new"], **flags})


def way_of(job):
    return job.planned.case.params["way"]


def by_way(job, _step):
    factor = (1.5 if job.round % 2 else 1 / 1.5) if way_of(job) == "noisy" else FACTORS[way_of(job)]
    return CALL * factor / (3 if job.arm.backend == "inductor" else 1)


def found_in(summary):
    return {(c.reference.case, c.case): (c.verdict, c.rounds) for c in summary.across_values}


def fastest(summary):
    *_, table = ways.tables_of(summary)
    return [cells[table.headings.index("fastest")] for _, cells in table.rows]


@fast
def test_values_share_each_turn_and_take_only_the_rounds_that_they_need(tmp_path):
    launcher, values = FakeLauncher(by_way), ["plain", "quick", "alike", "noisy"]
    summary = run_with(launcher, plan(tmp_path, values, settings="max-rounds = 9"))
    blocks = [way_of(job) for step, job in launcher.events if step == "block" and job.round == 1]
    assert {frozenset(blocks[n : n + 4]) for n in range(0, len(blocks), 4)} == {frozenset(values)}
    assert found_in(summary) == {
        ("s[way=plain]", "s[way=quick]"): ("faster", 9),  # it is the fastest, so noisy needs it
        ("s[way=plain]", "s[way=alike]"): ("same", 6),
        ("s[way=plain]", "s[way=noisy]"): ("inconclusive", 9),
    }
    assert summary.across_values[0].ratio == pytest.approx(0.5)
    assert (summary.exit, summary.means, any(c.gates for c in summary.comparisons)) == (
        0,
        [],
        False,
    )


@fast
def test_each_size_has_its_fastest_way_among_values_and_backends_and_a_tie_is_a_tie(tmp_path):
    def behaviour(job, step):
        is_slowed = job.planned.case.params["n"] == 2 and way_of(job) == "twin"
        return by_way(job, step) * (1.5 if is_slowed else 1)

    made = plan(tmp_path, ["plain", "quick", "twin"], params="n = [1, 2]", backends=["inductor"])
    summary = run_with(launcher := FakeLauncher(behaviour), made)
    assert fastest(summary) == [
        "tie: way=quick inductor and way=twin inductor",
        "way=quick inductor",
    ]
    assert launcher.most_alive == 6
    assert all(c.reference.backend == c.candidate.backend for c in summary.across_values)
    assert (len(summary.across_values), len(summary.within_cases)) == (8, 6)


@fast
def test_a_suites_table_can_have_the_speed_up_over_the_first_value(tmp_path):
    made = plan(tmp_path, settings='suites.a.table.columns = ["way", "versus_speedup"]', suite="a")
    table = csv_table.render(run_with(FakeLauncher(by_way), made))
    assert table.splitlines()[1:] == ["cpu,s[way=plain],plain,1", "cpu,s[way=quick],quick,2"]


@fast
def test_a_sweep_without_versus_ranks_its_backends(tmp_path):
    made = plan(tmp_path, ["plain"], "#", "n = [1, 2]", backends=["inductor", "ts"])
    assert fastest(run_with(FakeLauncher(by_way), made)) == ["inductor", "inductor"]


@fast
@pytest.mark.parametrize("budget", [None, 20])
def test_the_gate_is_the_same_with_and_without_versus_even_if_a_value_then_fails(tmp_path, budget):
    def run(root, toml):
        def behaviour(job, step):
            if len({way_of(w.job) for w in launcher.alive}) > 1 and way_of(job) == "alike":
                raise Stop("failed", "the port is taken")
            return by_way(job, step)

        launcher, sides = FakeLauncher(behaviour), ["old", "new"]
        values = ["plain", "quick", "alike"]
        return run_with(launcher, plan(root, values, toml, toolchains=sides, budget=budget))

    without, summary = run(tmp_path / "a", "#"), run(tmp_path / "b", "")
    for key in ("within_cases", "results", "means", "exit", "outcome"):
        assert getattr(summary, key) == getattr(without, key)
    rounds = 3 if budget else 6
    assert [(c.candidate.toolchain, c.case, c.rounds) for c in summary.across_values] == [
        (side, "s[way=quick]", rounds) for side in ("old", "new")
    ]
    assert any("s[way=alike] eager on new is left out of versus" in n for n in summary.notes)


@fast
def test_skip_unchanged_spares_the_values_too(tmp_path):
    made = plan(tmp_path, toolchains=["old", "new"])
    summary = run_with(FakeLauncher(by_way), made, lambda p: Screened(p.case.name, True, "same"))
    assert (summary.across_values, summary.notes) == (
        [],
        ["skip-unchanged leaves out versus for s"],
    )


@fast
@pytest.mark.parametrize(("stop", "code"), [(Stop("failed", "no"), 1), (Skip("not here"), 0)])
def test_the_next_value_is_the_reference_if_the_first_does_not_work(tmp_path, stop, code):
    def behaviour(job, step):
        if way_of(job) == "alike":
            raise stop
        return by_way(job, step)

    summary = run_with(FakeLauncher(behaviour), plan(tmp_path, ["alike", "plain", "quick"]))
    assert found_in(summary) == {("s[way=plain]", "s[way=quick]"): ("faster", 6)}
    assert (summary.exit, summary.rankings[0].left_out) == (code, 1)


@fast
@pytest.mark.parametrize("cause", ["interleave", "memory"])
def test_values_that_cannot_be_alive_together_still_get_a_ratio(tmp_path, monkeypatch, cause):
    def start(worker, usual=FakeWorker.start):
        ready = usual(worker)
        ready.peak = machine.usable_memory() // 2
        return ready

    monkeypatch.setattr(FakeWorker, "start", start)
    toml = 'versus = "way"\ninterleave = false' if cause == "interleave" else ""
    summary = run_with(launcher := FakeLauncher(by_way), plan(tmp_path, toml=toml))
    assert (launcher.most_alive, summary.across_values[0].verdict) == (1, "faster")
    assert any("do not fit in memory" in note for note in summary.notes) == (cause == "memory")


@fast
@pytest.mark.parametrize("sides", [["new"], ["old", "new"]])
@pytest.mark.parametrize("fault", [KeyboardInterrupt, ParentDied("crashed", "killed")])
def test_a_round_that_is_cut_short_is_taken_again_and_counts_once(tmp_path, sides, fault):
    faults = [fault]

    def behaviour(job, step):
        is_together = len({way_of(worker.job) for worker in launcher.alive}) > 1
        if faults and is_together and (job.round, step) == (2, "finish"):
            raise faults.pop()
        return by_way(job, step)

    launcher, made = FakeLauncher(behaviour), plan(tmp_path, toolchains=sides, rounds=4)
    if fault is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt):
            run_with(launcher, made)
    summary = run_with(launcher, made)
    assert (faults, {each.rounds for each in (*summary.comparisons, *summary.results)}) == ([], {4})


@fast
def test_the_values_stay_in_one_shard(tmp_path):
    shards = [assign_shard(plan(tmp_path, params="n = [1, 2, 3]", shard=(n, 2))) for n in (1, 2)]
    assert [sorted(p.case.params["n"] for p in each.cases) for each in shards] == [
        [1, 1, 3, 3],
        [2, 2],
    ]


@fast
def test_only_selects_by_one_parameter_and_a_note_says_if_the_first_value_is_left_out(tmp_path):
    def planned(*only):
        return plan(tmp_path, ["plain", "quick", "twin"], params="n = [12, 128]", only=only)

    assert [p.case.params["n"] for p in planned("n=12").cases] == [12] * 3
    assert planned("n=12").notes == planned("way=quick").notes == ()
    assert "s[n=12,way=plain], s[n=128" in planned("way=q*", "way=twin").notes[0].text
    with pytest.raises(UsageError, match=r"matches no case.*did you mean 'n=128'"):
        planned("n=1280")


@fast
def test_named_cases_take_turns_if_they_differ_only_in_that_parameter(tmp_path):
    cases = [("old", "plain", 1), ("new", "quick", 1), ("big", "quick", 2)]
    toml = "".join(f'[[cases]]\nname = "{a}"\nway = "{b}"\nn = {c}\n' for a, b, c in cases)
    summary = run_with(FakeLauncher(by_way), plan(tmp_path, toml=f'versus = "way"\n{toml}'))
    assert found_in(summary) == {("s[old]", "s[new]"): ("faster", 6)}


@fast
@pytest.mark.parametrize(
    ("values", "toml", "params", "words"),
    [
        (["a", "b"], 'versus = "wya"', "", "no parameter 'wya'; did you mean 'way'"),
        (["a"], 'versus = "threads"', "threads = [0, 1]", "threads: "),
        (["a"], "", "", "no two cases differ only in way"),
        (list(range(17)), "", "", "way has 17 values and the limit is 16"),
    ],
)
def test_a_versus_with_nothing_or_too_much_to_compare_is_refused(
    tmp_path, values, toml, params, words
):
    with pytest.raises(UsageError, match=words):
        plan(tmp_path, values, toml, params)


@fast
def test_dtype_and_threads_replace_the_suites_and_name_another_series(tmp_path):
    settings = 'suites.a = {dtype = "float64", threads = 64}'
    made = plan(tmp_path, settings=settings, suite="a", dtype="bfloat16", threads=1)
    assert {p.case.dtype for p in made.cases} == {"bfloat16"}
    assert (made.settings.threads, made.settings.variant) == (1, ["threads=1"])


@fast
@pytest.mark.parametrize(
    ("argument", "output", "rtol", "state", "drift"),
    [
        (numpy.ones(2, "f2"), numpy.array([1, 4], "f2"), 1e-2, "identical", None),
        (numpy.ones(2, "f2"), numpy.array([1, 4.03125], "f2"), 1e-2, "drifted", 1 / 129),
        (numpy.ones(2, "f4"), numpy.array([1, 4.03125], "f4"), 1e-4, "changed", 1 / 129),
        (numpy.ones(2, "f4"), numpy.array([1, 4], "i1"), 0, "identical", None),
        (numpy.ones(2, "f4"), numpy.array([1, numpy.nan], "f4"), 1e-4, "changed", None),
        (numpy.ones(2, "f4"), numpy.array([[1, 4]], "f4"), 1e-4, "changed", None),
        (numpy.zeros(2, "f4"), numpy.array([1, 2], "f4"), 1e-4, "other inputs", 0.5),
    ],
)
def test_outputs_of_another_type_are_compared_by_value(
    tmp_path, argument, output, rtol, state, drift
):
    def record(argument, output, rtol):
        given, made = describe(None, argument), describe(None, output)
        (tmp_path / made.value.digest).write_bytes(made.data)
        return Record({"argument 0": given.value}, {"output": made.value}, rtol, None)

    first = record(numpy.ones(2, "f4"), numpy.array([1, 4], "f4"), 1e-4)
    found = Pair(first, record(argument, output, rtol), tmp_path).judge()
    assert (found.state, found.drift) == (state, pytest.approx(drift))


OUTPUTS = """
import random

def build(ctx):
    way, noise = ctx.params["way"], random.SystemRandom().random()
    value = {"first": 2.0, "equal": 2.0, "near": 2.00001, "<b>|wrong": 3.0, "unseeded": noise}[way]
    loops = 1 if "wrong" in way else 20_000
    return lambda: sum(range(loops)) * 0 + value
"""


def test_outputs_are_compared_and_every_format_says_that_the_fastest_differs(project):
    values = '["first", "equal", "near", "<b>|wrong", "unseeded"]'
    project.scenario("s", OUTPUTS, f'versus = "way"\nparams.way = {values}')
    ran = project.run(flags=("--rounds", "3", "--time", "0.01"))
    found = {c["case"]: c for c in ran.json["comparisons"]}
    assert [(c["outputs"]["state"], c["outputs"]["drift"]) for c in found.values()] == [
        ("identical", None),
        ("drifted", pytest.approx(5e-6, rel=0.01)),
        ("changed", pytest.approx(1 / 3)),
        ("not compared", None),
    ]
    wrong = found["s[way=<b>|wrong]"]
    assert (wrong["axis"], wrong["gates"], wrong["reference"]["case"]) == (
        "param",
        False,
        "s[way=first]",
    )
    assert "case" not in wrong["candidate"]
    assert "way=<b>|wrong (outputs differ by 3.3e-01)" in ran.stdout
    for name, words in {
        "markdown": r"way=\<b\>\|wrong (outputs differ by 3.3e-01)",
        "html": "way=&lt;b&gt;|wrong (outputs differ by 3.3e-01)",
        "junit": "against s[way=first]; outputs: differ by 3.3e-01",
    }.items():
        assert words in project.benchenv("report", ran.folder, "--format", name).stdout
    again = project.benchenv("compare", ran.folder, ran.folder, "--format", "json", expect=None)
    assert json.loads(again.stdout)["rankings"] == ran.json["rankings"]


PLACED = """
import json, os
figures = {"seconds": 1 / int(os.environ["OMP_NUM_THREADS"]), "cpus": len(os.sched_getaffinity(0))}
json.dump(figures, open(os.environ["BENCHENV_METRICS"], "w"))
"""


@pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or machine.usable_cores() < 2, reason="needs two cores"
)
def test_threads_sets_a_commands_threads_and_cpus_and_shards_merge(project):
    command = json.dumps(["{python}", "-S", "-c", PLACED])
    params = "params = {threads = [1, 2, 9999], name = [1, 2]}"
    toml = f'command = {command}\nversus = "threads"\n{params}'
    project.scenario("s", None, toml)
    shards = [project.run("--shard", f"{n}/2", "--threads", "1").folder for n in (1, 2)]
    merged = project.benchenv("merge", *shards, "--out", "all", folder=project.root / "all")
    assert [c["ratio"] for c in merged.json["comparisons"]] == pytest.approx([0.5, 0.5])
    two = merged.result("s[name=1,threads=2]")
    assert (two["threads"], two["metrics"]["cpus"]["value"]) == (2, 2)
    assert merged.result("s[name=1,threads=1]")["metrics"]["cpus"]["value"] == 1
    assert "it needs 9999 threads" in merged.result("s[name=1,threads=9999]")["reason"]
    heading, first, *_ = csv.reader((merged.folder / "speedups.csv").read_text().splitlines())
    assert (heading, first[3:]) == (
        ["dev", "name", "seconds", "params.name", "threads"],
        ["1", "1"],
    )


@pytest.mark.slow
def test_the_shipped_scenarios_agree_with_their_first_values(bare_torch_project):
    project = bare_torch_project
    for name in ("attention", "channels_last", "precision"):
        shutil.copytree(REPOSITORY / "scenarios" / name, project.root / "scenarios" / name)
    ran = project.run("--only", "seq=32", "--only", "batch=1", "--only", "channels_last")
    outputs = [c["outputs"] for c in ran.json["comparisons"]]
    assert {each["state"] for each in outputs} <= {"identical", "drifted"}
    assert [(each["drift"] or 0) > 1e-3 for each in outputs] == [False, False, True, True]


def test_values_that_handle_other_numbers_of_items_are_named(project):
    code = "def build(ctx):\n    ctx.work(items=abs(ctx.params['n']))\n    return list"
    project.scenario("s", code, 'versus = "n"\nparams.n = [1, -1, 2]')
    assert "a call of s[n=2] handles another number of items" in project.run().stdout
