"""Gates with real processes, and with real torch."""

import json
import re
import shutil

import pytest

from support.projects import reporting

SIDES = '[toolchains.a]\nenv.B = "0"\n[toolchains.b]\nenv.B = "1"\n'
BOTH = ("-t", "a", "-t", "b")
# Only memory may fail these runs.
SETTINGS = 'threshold = "100000%"\ngate.memory = "5%"\n'
PREAMBLE = """
import collections, multiprocessing, os, subprocess, sys, time
B = int(os.environ["B"])
def fill(megabytes=8 + 2 * B):
    return b"1" * (megabytes * 10**6)
"""
CHILD = "import time; kept = b'1' * int({}e6); time.sleep(0.1)"
TWO_MORE = {
    "weights": "kept = fill()\n    return lambda: len(kept) and None",
    "temporary": "return lambda: len(fill()) and None",
    "while-built": "fill()\n    return lambda: None",
    "beside-imports": "import decimal, asyncio, pydoc\n    return lambda: len(fill()) and None",
    "fork": """def call():
        child = multiprocessing.get_context("fork").Process(target=fill)
        child.start()
        child.join()
    return call""",
    "mapped": """import mmap
    file = ctx.workdir / "weights"
    with file.open("wb") as written:
        written.writelines([b"1" * 10**4] * (800 + 200 * B))
    kept = mmap.mmap(os.open(file, os.O_RDONLY), 0, prot=mmap.PROT_READ)
    return lambda: kept.find(b"2")""",
}


def metrics_of(ran):
    return {
        (found["case"], found["candidate"]["backend"]): found["metrics"]
        for found in ran.json["comparisons"]
        if found["gates"]
    }


def test_two_megabytes_on_eight_are_caught_wherever_they_are_held(project):
    project.configure(SETTINGS + SIDES)
    for name, body in TWO_MORE.items():
        project.scenario(name, f"{PREAMBLE}\ndef build(ctx):\n    {body}\n")
    code = f"[sys.executable, '-S', '-c', {CHILD!r}.format(8 + 2 * B)]"
    project.scenario("child", f"{PREAMBLE}\ndef build(ctx):\n    return subprocess.call, ({code},)")
    words = ["{python}", "-S", "-c", "import os; b'1' * int(8e6 + 2e6 * int(os.environ['B']))"]
    project.scenario("command", None, f"command = {json.dumps(words)}")
    project.scenario("equal", f"{PREAMBLE}\ndef build(ctx):\n    return lambda: len(fill(8))")
    found = {
        case: each["memory"] for (case, _), each in metrics_of(project.run(*BOTH, expect=3)).items()
    }
    assert found.pop("equal")["verdict"] == "same"
    for case, memory in found.items():
        assert memory["verdict"] == "worse", case
        assert memory["candidate"] - memory["reference"] == pytest.approx(2e6, abs=4e5), case
        most = {"child": 14e6, "fork": 14e6, "command": 20e6}.get(case, 9e6)
        assert 7.5e6 < memory["reference"] < most, case


def test_a_leak_is_told_from_a_cache_that_fills_up(project):
    project.configure(SETTINGS + SIDES)
    for name, most in (("leak", None), ("cache", 20)):
        body = f"kept = collections.deque(maxlen={most} if B else 1)"
        call = "lambda: kept.append(os.urandom(3000))"
        project.scenario(name, f"{PREAMBLE}\ndef build(ctx):\n    {body}\n    return {call}")
    found = metrics_of(project.run(*BOTH, expect=3))
    assert found["leak", "eager"]["leak"]["candidate"] == pytest.approx(3000, rel=0.2)
    assert found["cache", "eager"]["leak"]["verdict"] == "same"


def test_figures_of_commands_and_of_imported_benchmarks_gate(project):
    named = "\n".join(
        f'gate.metrics.{name} = {{ better = "lower" }}'
        for name in ("errors", "track_loss", "mem_list")
    )
    project.configure(f'{SETTINGS}import.asv = "bench"\n{named}\n{SIDES}')
    suite = """
def track_loss(): return 1 + B
def track_other(): return 1 + B
def mem_list(): return {"key": [fill(1 + B)]}
def peakmem_fill(): fill()
"""
    project.write("bench/b.py", PREAMBLE + suite)
    script = """printf '{"errors": %s}' $B > $BENCHENV_METRICS"""
    project.write("scenarios/command/run.sh", script)
    project.scenario("command", None, 'command = ["sh", "run.sh"]')
    ran = project.run(*BOTH, flags=("--rounds", "2", "--time", "0.001"), expect=3)
    worse = {
        (case, key): change["candidate"]
        for (case, _), changes in metrics_of(ran).items()
        for key, change in changes.items()
        if change["gates"] and change["verdict"] == "worse"
    }
    assert worse == {
        ("command", "errors"): 1,
        ("b.track_loss", "value"): 2,
        ("b.mem_list", "value"): pytest.approx(2e6, abs=1000),
        ("b.peakmem_fill", "memory"): pytest.approx(1e7, abs=1e6),
    }
    assert ran.json["means"][0]["cases"] == 1
    assert "no verdict until [gate.metrics] names it (b.track_other)" in ran.stdout


def test_a_gone_case_fails_until_a_waiver_accepts_it(project):
    project.configure("gate.gone = true")
    project.scenario("kept")
    project.scenario("attention", None, 'command = "true"')
    project.commit()
    before = project.run()
    shutil.rmtree(project.root / "scenarios/attention")
    project.scenario("attention2", "import math\ndef build(ctx):\n    return math.sqrt, (2,)")
    ran = project.run("--against", "git:HEAD", expect=3)
    assert "attention is gone; it may have been renamed to attention2" in ran.stdout
    junit = project.benchenv("report", ran.folder, "--format", "junit").stdout
    assert '<failure type="gone"' in junit
    project.benchenv("compare", before.folder, ran.folder, expect=3)
    waiver = re.search(r"(?s)\[\[waivers.*?\n\n", ran.stdout)[0]
    project.configure(f"gate.gone = true\n{waiver}")
    passed = project.run("--against", "git:HEAD")
    assert "waived: Say here why this is accepted (attention is gone)" in passed.stdout
    project.benchenv("compare", before.folder, passed.folder)


def test_outputs_that_vary_have_no_verdict_once_they_must_gate(project):
    project.scenario("s", "import os\ndef build(ctx):\n    return os.urandom, (8,)")
    project.configure(SIDES)
    project.run(*BOTH)
    project.configure(f"gate.outputs = true\n{SIDES}")
    ran = project.run(*BOTH, expect=5)
    assert metrics_of(ran)["s", "eager"]["outputs"]["verdict"] == "incomparable"
    assert "seed it" in ran.json["outcome"]


def test_shards_and_stored_runs_keep_every_metric(project):
    project.configure(SETTINGS + SIDES)
    for name in ("one", "two"):
        project.scenario(name, f"{PREAMBLE}\ndef build(ctx):\n    {TWO_MORE['weights']}")
    shards = [project.run(*BOTH, "--shard", f"{n}/2", expect=3).folder for n in (1, 2)]
    merged = project.benchenv("merge", *shards, "--out", project.new_folder(), expect=3)
    assert merged.stdout.endswith("worse: memory in one, memory in two\n")
    old, new = (project.run("-t", name).folder for name in "ab")
    assert "memory in one" in project.benchenv("compare", old, new, expect=3).stdout
    project.configure(SIDES)
    without = project.run("-t", "a").folder
    assert "turn its gate on for both" in project.benchenv("compare", without, new, expect=5).stdout


@pytest.mark.parametrize(("metric", "first_bad"), [("memory", 1), ("value", 3)])
def test_a_bisection_finds_the_commit_behind_a_metric(project, metric, first_bad):
    commits = []
    for number in range(4):
        kept = f"kept = b'1' * {8 + 2 * (number >= 1)}_000_000"
        project.scenario(
            "s",
            reporting(f"0.9 - {number >= 3} / 10", "").replace("    ret", f"    {kept}\n    ret"),
        )
        commits.append(project.commit())
    ends = ("--git", "--good", commits[0], "--bad", commits[-1], "--time", "0.001")
    ran = project.benchenv("bisect", "s", "--metric", metric, *ends, "--json")
    assert json.loads(ran.stdout)["first_bad"] == commits[first_bad]
    assert f"s is worse in {metric} at {commits[first_bad][:10]}" in ran.stderr


MODEL = """
import os, torch
B = int(os.environ["B"])

def helper(x):
    print(end="")
    return x + 1

def build(ctx):
    weights, ctx.table = torch.ones(1_000_000), b"1" * (4_000_000 + 2_000_000 * B)
    def model(x):
        x = helper(x * weights[0])
        if B and x.sum() > 0:
            x = x * 1
        return x * 2
    if ctx.params["own"]:
        model = torch.compile(model, backend="eager")
        for size in range(2, 3 + B):
            model(torch.ones(size))
    return model, (torch.ones(2),)
"""


def test_with_torch_counts_memory_and_compile_time_gate(bare_torch_project):
    project = bare_torch_project
    gates = 'graph-breaks = true, recompiles = true, memory = "5%", compile-time = "300%"'
    python = project.root / ".benchenv/envs/pinned-cpu/bin/python"
    sides = re.sub(r"(?m)^env", f"interpreter = {json.dumps(str(python))}\nenv", SIDES)
    project.configure(f"gate = {{ {gates} }}\n{sides}")
    project.scenario("backend", MODEL, "params.own = [0]\ngate.metrics.operators = true")
    project.scenario(
        "own", MODEL, 'params.own = [1]\nbackends = ["eager"]\ngate.compile-time = false'
    )
    ran = project.run(*BOTH, "-b", "dynamo", expect=3)
    found = metrics_of(ran)
    backend, own = found["backend[own=0]", "dynamo"], found["own[own=1]", "eager"]
    for each in (backend, own):
        assert (each["graph-breaks"]["reference"], each["graph-breaks"]["candidate"]) == (1, 2)
        (site,) = each["graph-breaks"]["sites"]
        assert (site["file"].rpartition("/")[2], site["line"]) == ("scenario.py", 13)
        assert "branch" in site["reason"]
        assert each["memory"]["reference"] == pytest.approx(8e6, abs=1e6)
        assert each["memory"]["verdict"] == "worse"
    assert (backend["recompiles"]["verdict"], own["recompiles"]["verdict"]) == ("same", "worse")
    assert "size mismatch" in own["recompiles"]["sites"][0]["reason"]
    assert backend["operators"]["candidate"] - backend["operators"]["reference"] >= 3
    assert backend["compile-time"]["gates"]
    assert backend["compile-time"]["samples"] >= 2
