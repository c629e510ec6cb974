import json
import shlex
import sys

import pytest

from support.projects import claiming

FLAGS = ("--rounds", "6", "--time", "0.01")

PYTHON = """
import time

def steady(): time.sleep(0.002)
def pad(): time.sleep(0.001)
def reset(ctx): sorted([])

def build(ctx):
    def step():
        steady()
        for _ in range({pads}):
            pad()
    return step
"""

MODEL = """
import torch

KEPT = []

def build(ctx):
    torch.set_num_threads(1)  # on a busy machine, two threads can make any operator the slowest
    layers = torch.nn.Sequential(torch.nn.ReLU())
    table = torch.zeros({rows}, 1000)
    def model(x):
        y = layers(x[:{rows}])[0] + table[0, 0]
        {extra}
        return y + 1
    return model, (torch.randn(512, 512),)
"""


MEMORY = """
KEPT = []

def build(ctx):
    table = bytes({size})
    same = bytes(2_000_000)
    def step():
        KEPT.append(bytes({leak}))
        return len(bytes({size} // 2)) + len(table) + len(same)
    return step
"""


def explained(project, *arguments):
    ran = project.benchenv("explain", *arguments, "--json")
    traces = [line.partition(": ")[2] for line in ran.stderr.splitlines() if "Perfetto" in line]
    events = [json.loads((project.root / trace).read_text())["traceEvents"] for trace in traces]
    return json.loads(ran.stdout), ran.stderr, [{e.get("name") for e in each} for each in events]


def test_without_torch_it_lists_functions_from_the_sources_that_the_run_kept(project):
    project.scenario("s", PYTHON.format(pads=0))
    project.commit()
    project.scenario("s", "\n\n" + PYTHON.format(pads=5))
    ran = project.run("--against", "git:HEAD", flags=FLAGS, expect=3)
    project.scenario("s", "raise SystemExit")
    stored = (ran.folder / "journal.jsonl").read_bytes(), ran.json
    (command,) = [line for line in ran.stdout.splitlines() if "benchenv explain" in line]
    found, said, traces = explained(project, *shlex.split(command)[3:])
    calls = {change["name"]: change["calls"] for change in found["functions"]}
    assert found["functions"][0]["name"] == "<built-in method time.sleep>"
    assert (calls["scenario:pad"], calls["scenario:steady"]) == ([0, 5], [1, 1])
    assert "scenario:reset" not in calls
    assert "0 -> 5" in said
    assert (found["memory"], found["callers"], found["graphs"]) == ([], [], None)
    assert ["scenario:pad" in names for names in traces] == [False, True]
    assert "&lt;built-in method time.sleep&gt;" in (ran.folder / "report.html").read_text()
    assert ((ran.folder / "journal.jsonl").read_bytes(), ran.json) == stored


def test_it_names_the_lines_behind_more_memory_and_a_leak(project):
    project.scenario("s", MEMORY.format(size=1_000_000, leak=0))
    project.commit()
    project.scenario("s", "\n" + MEMORY.format(size=5_000_000, leak=30_000))
    ran = project.run("--against", "git:HEAD", expect=None)
    found, said, _ = explained(project, ran.folder, "s")
    peak, leak = (
        {
            each["line"]: change
            for each in memory["allocations"]
            if each["line"] and (change := round(each["bytes"][1] - each["bytes"][0], -4))
        }
        for memory in found["memory"]
    )
    assert peak.pop("scenario.py:6") == 4_000_000
    assert peak.pop("scenario.py:10") == pytest.approx(2_000_000, abs=40_000)
    assert list(peak) == ["scenario.py:9"]
    assert leak == {"scenario.py:9": 30_000}
    assert "left by each call (a leak)" in said
    assert "at scenario.py:6" in (ran.folder / "report.html").read_text()


def test_the_times_are_still_listed_if_a_workload_fails_when_it_is_inspected(project):
    project.configure("toolchains = {a = {}, b = {}}")
    picky = "import sys\ndef reset(ctx): assert not sys.gettrace(), 'traced'"
    project.scenario("s", PYTHON.format(pads=1) + picky)
    found, said, _ = explained(project, project.run("-t", "a", "-t", "b").folder, "s")
    assert "scenario:pad" in [change["name"] for change in found["functions"]]
    assert "memory and graphs are missing" in said
    logs = project.root / found["notes"][0].split()[-1].removesuffix(")")
    assert "AssertionError: traced" in (logs / "s/a.eager.log").read_text()


def test_with_torch_it_lists_operators_callers_memory_and_graphs(bare_torch_project):
    project = bare_torch_project
    project.scenario("s", MODEL.format(rows=100, extra=""))
    project.run("--quick", command="baseline", flags=("--name", "explained"))
    extra = "y = x.sort().values[0] if y.isfinite().all() else y\n        keep(y)"
    keep = "@torch.compiler.disable\ndef keep(y): KEPT.append(y.repeat(8))\n"
    project.scenario("s", MODEL.format(rows=400, extra=extra) + keep)
    ran = project.run("--against", "baseline:explained", "-b", "dynamo", expect=None)
    found, said, traces = explained(project, ran.folder, "s", "-b", "dynamo")
    assert (found["operators"][0]["name"], found["operators"][0]["calls"]) == ("aten::sort", [0, 1])
    assert "graph breaks: 0 -> 2" in said
    assert " at 0x" not in said
    (relu,) = [caller for caller in found["callers"] if caller["operator"] == "aten::relu"]
    assert relu["line"].startswith("scenario.py:")
    assert {each["shapes"]: each["calls"] for each in relu["inputs"]} == {
        "[100, 512]": [1, 0],
        "[400, 512]": [0, 1],
    }
    peak, leak = (each["allocations"] for each in found["memory"] if each["kind"] == "tensors")
    table = {"operator": "aten::zeros", "module": "", "line": "scenario.py:9"}
    assert table | {"bytes": [400_000, 1_600_000]} in peak
    assert [(each["operator"], each["bytes"]) for each in leak] == [("aten::repeat", [0, 16384])]
    assert "+ Tensor.sort(float32[512, 512])" in said
    assert "captured graphs: 1 -> 3" in said
    assert "+Tensor.sort(" in next(ran.folder.glob("explain/*/graphs.diff")).read_text()
    assert ["aten::sort" in names for names in traces] == [False, True]


def test_an_imported_benchmark_and_a_run_that_kept_no_sources(project):
    project.configure('import.asv = "b"\nsources-limit = "1B"')
    project.write("b/m.py", "def time_x(): pass\ndef time_y(): raise SystemExit")
    project.commit()
    project.write("b/m.py", "def time_x(): sum(range(9999))\ndef time_y(): raise SystemExit")
    ran = project.run("--against", "git:HEAD", expect=1)
    found, said, _ = explained(project, ran.folder, "m.time_x")
    assert found["functions"][0]["name"] == "<built-in method builtins.sum>"
    assert "today's were profiled" in said
    assert (
        "needs two arms that work"
        in project.benchenv("explain", ran.folder, "m.time_y", expect=2).stderr
    )


@pytest.mark.parametrize(
    ("flags", "asked", "remedy"),
    [
        ("-t a", "s", "compares s with nothing"),
        ("-t a -t b", "ss", "did you mean 's'?"),
        ("-t a -t b", "s -b ts", "has no backend 'ts'"),
        ("-t a -t b", "command", "cannot be profiled"),
    ],
)
def test_what_cannot_be_explained(project, flags, asked, remedy):
    project.configure("toolchains = {a = {}, b = {}}")
    project.scenario("s")
    project.scenario("command", None, claiming(1))
    folder = project.run(*flags.split()).folder
    assert remedy in project.benchenv("explain", folder, *asked.split(), expect=2).stderr


def test_a_run_on_an_interpreter_and_a_step_of_its_bisection(project):
    for pads in (0, 5):
        project.scenario("s", PYTHON.format(pads=pads))
        project.commit()
    flags = (*FLAGS, "--interpreter", sys.executable)
    said = project.run("--against", "git:HEAD~1", flags=flags, expect=3).stdout.splitlines()
    first, bisect = (shlex.split(line)[2:] for line in said if line.startswith("next: "))
    said = project.benchenv(*bisect).stdout.partition("to see what changed: benchenv")[2]
    for command in (first, shlex.split(said.splitlines()[0])):
        assert "0 -> 5" in project.benchenv(*command).stdout
