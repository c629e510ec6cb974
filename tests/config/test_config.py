import json

import pytest

from benchenv.config import values
from benchenv.config.loading import load_project
from benchenv.errors import UsageError
from benchenv.model.request import Request
from benchenv.planning.plan import make_plan

pytestmark = pytest.mark.fast


def plan_of(project, **flags):
    return make_plan(load_project(project.root), Request(**flags))


def names(plan):
    return [planned.case.name for planned in plan.cases]


def refusal(project, **flags):
    with pytest.raises(UsageError) as caught:
        plan_of(project, **flags)
    return str(caught.value)


@pytest.mark.parametrize(
    ("parser", "written", "meant"),
    [
        (values.duration, 90, 90),
        (values.duration, "90", 90),
        (values.duration, "90s", 90),
        (values.duration, "1.5m", 90),
        (values.duration, "1h30m", 5400),
        (values.duration, "1 h 30 min", 5400),
        (values.duration, "250ms", 0.25),
        (values.duration, 1e-5, 1e-5),
        (values.percentage, "5%", 0.05),
        (values.percentage, " 5 % ", 0.05),
        (values.size, "512MB", 512e6),
        (values.size, "2 GiB", 2 * 2**30),
        (values.dtype, "torch.BF16", "bfloat16"),
        (values.device, "CPU", "cpu"),
    ],
)
def test_values_are_read_as_people_write_them(parser, written, meant):
    assert parser(written) == meant


@pytest.mark.parametrize(
    ("parser", "written"),
    [
        *((values.duration, bad) for bad in (0, -1, True, "soon", "1h30", "nan", "1e999", [1])),
        *((values.percentage, bad) for bad in (5, 0.05, "5", "0%", "-1%", "%")),
        *((values.size, bad) for bad in (512, "512", "1 parsec")),
        *((values.count, bad) for bad in (0, 1.5, True, "x", float("inf"))),
    ],
)
def test_ambiguous_or_senseless_values_are_refused(parser, written):
    with pytest.raises(ValueError, match=r"write|expected"):
        parser(written)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("timout = 5", "benchenv.toml: timout: unknown key; did you mean 'timeout'?"),
        ("threshold = 5", "threshold: 5 could mean 5% or 500%"),
        ("toolchains.a.python = 3.10", "toolchains.a.python: 3.1 is a number"),
        ('toolchains.a.torch = "2.13.0+cpu"', 'accelerator = "cpu"'),
        ('toolchains.a.requires = ["numpy>>2"]', "toolchains.a.requires: 'numpy>>2' is not"),
        ('toolchains.a.requires = ["torch"]', "choose torch with the torch key"),
        ('toolchains.a = {interpreter = "x", torch = "2.13.0"}', "a.torch: has no effect"),
        ('toolchains."../up" = {}', "not a usable name"),
        ('suites.s.backends = ["inducter"]', "suites.s.backends: unknown backend 'inducter'; did"),
        ('suites.s.toolchains = ["defualt"]', "did you mean 'default'?"),
        ('suites.s.table.file = "../x.csv"', "suites.s.table.file: expected a file name"),
        ('suites.s.prepare = "make all"', "list its words"),
        ("suites.s.backend-options.ts = {x = 1}", "the ts backend takes no options"),
        ("min-rounds = 5\nmax-rounds = 2", "5 is more than max-rounds"),
        ("min-rounds = 5\nmin_rounds = 2", "already given as 'min-rounds'"),
        ("suites = 3", "suites: expected a table"),
        ("timeout = ", "not valid TOML"),
        ("[tool.benchenv]", "without the [tool.benchenv] prefix"),
    ],
)
def test_a_mistake_is_named_with_its_file_key_and_remedy(project, text, expected):
    project.configure(text)
    project.scenario("fine")
    assert expected in refusal(project)


@pytest.mark.parametrize(
    ("code", "toml", "expected"),
    [
        ("", 'mode = "training"', "scenario.toml: mode: unknown mode 'training'; did you mean"),
        ("", "[cuda]\nbatsh = 2", "cuda.batsh: unknown key; did you mean 'batch'?"),
        ("", "params.n = []", "n has no values"),
        ("", "params.n = [1, 1]", "the case s[n=1] occurs 2 times"),
        ("", "params.batch = [0]", "batch: expected a whole number"),
        ("", "params.day = [2026-01-01]", "put it in quotes"),
        ("", 'command = ["x"]', "either scenario.py or a command"),
        (None, 'tags = ["x"]', "nothing to run"),
        (None, 'command = ["x", "{sise}"]\nparams.size = [1]', "did you mean 'size'?"),
        ("", "\n".join(f"params.p{n} = {list(range(10))}" for n in range(9)), "1,000,000,000"),
    ],
)
def test_a_mistake_in_a_scenario_is_named(project, code, toml, expected):
    project.scenario("s", code, toml)
    assert expected in refusal(project)


def test_a_misnamed_scenario_file_is_not_passed_over(project):
    project.write("scenarios/s/Scenario.py", "")
    assert "rename it to scenario.py" in refusal(project)


def test_all_mistakes_come_together_with_exit_2_before_anything_is_installed(project):
    project.configure("timout = 5\nthreshold = 5")
    project.scenario("s", toml="batch = -1")
    ran = project.benchenv("run", expect=2)
    assert all(word in ran.stderr for word in ("3 mistakes", "timout", "threshold", "batch"))
    assert not (project.root / ".benchenv").exists()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["run", "--round", "3"], "unknown flag --round; did you mean '--rounds'?"),
        (["run", "-b", "inducter"], "did you mean 'inductor'?"),
        (["run", "-t", "defalt"], "did you mean 'default'?"),
        (["run", "--rounds", "0"], "--rounds: expected a whole number"),
        (["run", "--threshold", "5"], "percent sign"),
        (["run", "--only", "fine", "--only", "fone"], "'fone' matches no case; did you mean"),
        (["run", "--quick", "--strict"], "cannot go with --strict"),
        (["run", "nosuch"], "has no suite 'nosuch'"),
        (["run", "--out", "benchenv.toml"], "cannot write a run"),
        (["run", "--against", "main"], "or none, not 'main'; did you mean git:main?"),
        (["run", "--against", "baseline"], "no baseline 'default' is saved for default; run"),
        (["run", "--against", "git:main"], "needs git, and a project that is in a repository"),
        (["rnu"], "did you mean 'run'?"),
        ([], "give a command"),
    ],
)
def test_bad_flags_exit_2_before_anything_is_installed(project, arguments, expected):
    project.scenario("fine")
    assert expected in project.benchenv(*arguments, expect=2).stderr
    assert not (project.root / ".benchenv/envs").exists()


def test_two_configurations_are_refused(project):
    project.write("pyproject.toml", "[tool.benchenv]")
    assert "keep one of them" in refusal(project)


def test_pyproject_is_read_from_a_subfolder_and_scenarios_are_not_imported(project):
    (project.root / "benchenv.toml").unlink()
    project.write("pyproject.toml", '\ufeff[tool.benchenv]\r\nscenarios_dir = "bench"\r\n')
    project.write("bench/naïve one/scenario.py", "raise SystemExit(1)")
    project.write("bench/_helpers/scenario.py", "")
    project.write("bench/__pycache__/x.pyc", "")
    project.write("bench/README.md", "")
    listing = json.loads(project.benchenv("list", "--json", cwd="bench").stdout)
    assert [case["name"] for case in listing["cases"]] == ["naïve one"]
    assert "naïve one" in project.benchenv("list").stdout


def test_parameters_multiply_out_and_names_sort_their_keys(project):
    project.scenario("g", toml='[params]\nm = [1, 2]\ndtype = ["fp16"]\nbatch = 4')
    project.scenario("h", toml='[[cases]]\nname = "small"\nn = 1\n[[cases]]\nn = 2\nfast = true')
    plan = plan_of(project)
    assert names(plan) == [
        "g[batch=4,dtype=float16,m=1]",
        "g[batch=4,dtype=float16,m=2]",
        "h[small]",
        "h[fast=true,n=2]",
    ]
    assert (plan.cases[0].case.batch, plan.cases[0].case.dtype) == (4, "float16")
    assert plan.cases[2].case.params == {"n": 1}


def test_a_device_table_overrides_any_key(project):
    project.configure('suites.gpu.device = "cuda"')
    project.scenario("s", toml="params = {m = 1, n = 1}\n[cuda]\nbatch = 64\nparams.n = 9")
    assert names(plan_of(project)) == ["s[m=1,n=1]"]
    (planned,) = plan_of(project, suite="gpu").cases
    assert (planned.case.name, planned.case.batch) == ("s[m=1,n=9]", 64)


def test_only_treats_brackets_as_text_and_tags_select(project):
    project.configure('suites.s.tags = "fast"\nsuites.typo.tags = "fats"')
    project.scenario("a", toml='tags = "fast"\nparams.n = [1, 12]')
    project.scenario("b")
    assert names(plan_of(project, only=["a[n=1]"])) == ["a[n=1]"]
    assert names(plan_of(project, only=["a[n=1?]", "b"])) == ["a[n=12]", "b"]
    assert names(plan_of(project, suite="s", only=["*"])) == ["a[n=1]", "a[n=12]"]
    assert "matches no case in the suite s" in refusal(project, suite="s", only=["b"])
    assert "suites.typo.tags: no scenario has the tag 'fats'" in refusal(project, suite="typo")


def test_the_flag_beats_the_scenario_which_beats_the_suite_which_beats_the_project(project):
    project.configure("timeout = 1\nsuites.s.timeout = 2")
    project.scenario("own", toml="timeout = 3")
    project.scenario("plain")

    def timeouts(**flags):
        return [planned.case.timeout for planned in plan_of(project, **flags).cases]

    assert timeouts() == [3, 1]
    assert timeouts(suite="s") == [3, 2]
    assert timeouts(suite="s", timeout=4) == [4, 4]


def test_a_case_on_request_runs_only_when_it_is_asked_for_by_itself(project):
    project.scenario("s", toml='cases = [{name = "small"}, {name = "huge"}]\non-request = "hu*"')
    assert (
        list(project.run().statuses())
        == list(project.run("--only", "s*").statuses())
        == ["s[small]"]
    )
    assert list(project.run("--only", "huge").statuses()) == ["s[huge]"]


def test_flags_override_both_batches_and_a_compile_batch_of_one_is_refused(project):
    project.scenario("free", toml="batch = 4\ncompile-batch = 3")
    project.scenario("static", toml="static-batch = true")
    project.scenario("swept", toml="params.batch = [1]")
    ran = project.run("--batch", "16", "--compile-batch", "5")
    sizes = [(case["batch"], case["compile_batch"]) for case in ran.journal[0]["cases"]]
    assert sizes == [(16, 5), (16, None), (1, 5)]
    assert "--batch does not apply" in ran.json["notes"][0]
    assert "size of 1 for a constant" in project.run("--compile-batch", "1", expect=2).stderr
    project.scenario("free", toml="compile-batch = 1")
    assert "compile-batch: an export" in project.run(expect=2).stderr


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('backends.inductor = "a:b"', "a backend of that name already"),
        ('backends.mine = "mine.py"', 'expected "module:function"'),
        ("backends.mine = {parallel = true}", "give entry"),
        ("suites.s.backend-options.dynamo.coverge = true", "did you mean 'coverage'"),
        ("suites.s.backend-options.online-autotune.candidates = 3", "candidates: expected"),
        ("suites.s.backend-options.mine = {}", "unknown backend 'mine'"),
    ],
)
def test_a_mistake_about_backends_is_named(project, text, expected):
    project.configure(text)
    assert expected in project.benchenv("list", expect=2).stderr
