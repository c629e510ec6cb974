import json
import os
import shutil
import signal
import types

import pytest

from benchenv.worker import protocol
from benchenv.worker.devices.cuda import Cuda
from benchenv.worker.outcomes import Skip
from benchenv.worker.ranks import faults, merging
from support import srun
from support.projects import FAST, REPOSITORY, TRIVIAL, eventually, processes_in

TWO = "ranks = 2"
TWO_SIDES = 'toolchains.a = {}\ntoolchains.b.env.SIDE = "b"'

# Each call is a collective: it waits until the other rank has made as many.
IN_STEP = """
import os, time

def build(ctx):
    own, other = (ctx.workdir / f"{os.getppid()}.{rank}" for rank in (ctx.rank, 1 - ctx.rank))
    own.touch()
    kept = []
    def call():
        with own.open("a") as file:
            file.write(".")
        while not other.exists() or other.stat().st_size < own.stat().st_size:
            time.sleep(1e-4)
        if ctx.rank == 1 and os.environ.get("SIDE"):
            kept.append(b"x" * 2**20)
        return own.stat().st_size
    return call

def check(ctx, output):
    return ctx.rank == 0 or output == 1  # on one rank, only the first call passes
"""

FAULTY = """
import os, signal, time

def build(ctx):
    fault, calls = ctx.params["fault"], []
    if fault == "skip" and ctx.rank == 1:
        ctx.skip("not today")
    def call():
        calls.append(1)
        if ctx.rank == 1 and len(calls) == 3:
            if fault == "raise":
                raise ValueError("broken")
            if fault == "hang":
                time.sleep(1000)
            os.kill(os.getpid(), {"crash": signal.SIGSEGV, "stop": signal.SIGSTOP}[fault])
    return call

def check(ctx, output):
    return (ctx.params["fault"], ctx.rank) != ("check", 1)
"""

# Reports its variables, and how many ranks of the other side's arm are stopped in each call.
LOOKING = """
import json, os, time

def build(ctx):
    print("hello from", ctx.rank)
    side, counts = os.environ.get("SIDE", "a"), []
    (ctx.workdir / f"{ctx.rank}.json").write_text(json.dumps(dict(os.environ)))
    (ctx.workdir.parent / f"{side}{ctx.rank}.pid").write_text(str(os.getpid()))
    ctx.metric("rank", ctx.rank)
    ctx.metric("throughput", 7, "image/s")
    ctx.work(flops=100)
    def call():
        time.sleep(0.02 * (ctx.rank == ctx.ranks - 1))
        others = [f.read_text() for f in ctx.workdir.parent.glob("*.pid") if f.name[0] != side]
        files = filter(os.path.exists, (f"/proc/{pid}/stat" for pid in others))
        counts.append([open(file).read().split()[2] for file in files].count("T"))
        ctx.metric("stopped", max(counts))
    return call
"""


def variables_of(ran, side):
    files = sorted(ran.folder.glob(f"work/s/{side}.eager/*.json"))
    return [json.loads(file.read_text()) for file in files]


def assert_ranks_work_together(ran, count):
    for side in "ab":
        result = ran.result("s", toolchain=side)
        metrics = {name: each["value"] for name, each in result["metrics"].items()}
        assert result["ranks"] == count
        assert result["seconds"] >= 0.02  # only the last rank sleeps
        assert (metrics["stopped"], metrics["flops"]) == (count, 100 * count)
        assert (metrics["rank"], metrics["throughput"]) == ((count - 1) / 2, 7)
    assert "[rank 1] hello from 1\n" in ran.log("s", toolchain="a")
    places = [{(v["MASTER_ADDR"], v["MASTER_PORT"]) for v in variables_of(ran, s)} for s in "ab"]
    ((first,), (second,)) = places
    assert first[0] == second[0] == "127.0.0.1"
    assert first[1] != second[1]


def test_ranks_get_their_variables_stop_together_and_last_as_long_as_the_slowest(project):
    project.configure(TWO_SIDES)
    project.scenario("s", LOOKING, "ranks = 3")
    ran = project.run("-t", "a", "-t", "b", expect=None)
    assert_ranks_work_together(ran, 3)
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE")
    found = ["".join(map(each.get, names)) for each in variables_of(ran, "a")]
    assert found == ["0033", "1133", "2233"]


def test_ranks_span_nodes_through_srun(project):
    project.configure(TWO_SIDES)
    project.scenario("s", LOOKING, "ranks = 4\nnodes = 2")
    project.scenario("f", FAULTY, 'ranks = 2\nnodes = 2\nparams.fault = ["crash"]')
    job = srun.allocation(project, 2)
    ran = project.run("-t", "a", "-t", "b", env=job, expect=1)
    assert_ranks_work_together(ran, 4)
    names = ("RANK", "LOCAL_RANK", "GROUP_RANK", "LOCAL_WORLD_SIZE")
    found = ["".join(map(each.get, names)) for each in variables_of(ran, "a")]
    assert found == ["0002", "1102", "2012", "3112"]
    reason = ran.result("f[fault=crash]", toolchain="a")["reason"]
    assert reason == "rank 1: it was killed by SIGSEGV"
    assert '"--nodes=2"' in (project.root.parent / "slurm-bin/calls").read_text()

    refused = project.run("--only", "s", env=job | {"SLURM_JOB_ID": "expired"}, expect=1)
    assert "srun exited with 1" in refused.result("s")["reason"]
    assert "job has expired" in refused.log("s")
    small = project.run("--only", "s", env=srun.allocation(project, 1), expect=None).result("s")
    assert small["status"] == "skipped"
    assert "a Slurm job of 2 nodes" in small["reason"]


def test_a_fault_names_its_rank(project):
    kinds = ["raise", "crash", "check", "skip", "hang", "stop"]
    project.scenario("s", FAULTY, f"{TWO}\ntimeout = 2\nparams.fault = {json.dumps(kinds)}")
    results = project.run(expect=1).json["results"]
    assert {r["params"]["fault"]: (r["status"], r["reason"]) for r in results} == {
        "raise": ("failed", "rank 1: ValueError: broken"),
        "crash": ("crashed", "rank 1: it was killed by SIGSEGV"),
        "check": ("wrong", "rank 1: check returned False"),
        "skip": ("skipped", "rank 1: not today"),
        "hang": (
            "timeout",
            "passed its limit of 2 s, waiting for rank 1 at scenario.py:14 in call",
        ),
        "stop": ("timeout", "passed its limit of 2 s, waiting for rank 1 (no answer)"),
    }


def test_all_ranks_make_equally_many_calls_and_a_leak_on_one_is_found(project):
    project.configure(f"gate.memory = true\n{TWO_SIDES}")
    project.scenario("s", IN_STEP, f"{TWO}\ntimeout = 30")
    ran = project.run("-t", "a", "-t", "b", expect=3)
    assert ran.json["comparisons"][0]["metrics"]["leak"]["verdict"] == "worse"
    for folder in ran.folder.glob("work/s/*"):
        calls = [{f.stem: f.stat().st_size for f in folder.glob(f"*.{rank}")} for rank in (0, 1)]
        assert calls[0] == calls[1] != {}


def test_only_one_rank_returns_an_iterator(project):
    code = """
    def build(ctx):
        ctx.work(items=3, unit="token")
        return lambda: iter("abc") if ctx.rank == 1 else None
    """
    project.scenario("s", code, TWO)
    metrics = project.run().result("s")["metrics"]
    assert metrics["work_items"]["value"] == 6
    assert metrics["first_item"]["value"] > 0


def test_a_changed_output_on_one_rank_fails_the_run(project):
    project.configure(TWO_SIDES)
    code = "import os\nbuild = lambda ctx: lambda: 1.0 + ctx.rank * ('SIDE' in os.environ)"
    project.scenario("s", code, TWO)
    outputs = project.run("-t", "a", "-t", "b", expect=3).json["comparisons"][0]["outputs"]
    assert outputs["state"] == "changed"
    assert outputs["where"].startswith("output on rank 1 ")


@pytest.mark.parametrize(("before", "words"), [("ranks = 1", "1"), ("", "None")])
def test_sides_with_other_ranks_are_incomparable(project, before, words):
    project.scenario("s", "build = lambda ctx: lambda: 1.0", before)
    project.commit()
    project.scenario("s", None, TWO)
    ran = project.run("--against", "git:HEAD", expect=5)
    assert f"ranks {words} against 2" in ran.json["comparisons"][0]["reason"]
    assert [result["ranks"] for result in ran.json["results"]] == [1, 2]


def test_ranks_as_a_parameter_and_the_memory_limit_of_all(project):
    code = "def build(ctx):\n    ctx.held = b'x' * 100_000_000\n    return int"
    project.scenario("s", code, 'ranks = 1\nparams.ranks = [1, 2]\nmemory = "190MB"\nfork = false')
    project.scenario("c", None, 'command = ["test", "{ranks}", "=", "3"]\nparams.ranks = [3]')
    ran = project.run(expect=1)
    assert ran.statuses() == {"c[ranks=3]": "ok", "s[ranks=1]": "ok", "s[ranks=2]": "crashed"}
    assert "passed its memory limit" in ran.result("s[ranks=2]")["reason"]


def test_ranks_take_turns_with_versus_and_threads_are_never_fewer_than_a_case_says(project):
    code = "build = lambda ctx: lambda: 1.0"
    project.scenario("s", code, 'ranks = 1\nversus = "ranks"\nparams.ranks = [1, 2]')
    project.scenario("t", code, "ranks = 2\nparams.threads = [2]")
    project.scenario("u", code, "params = {ranks = [64], threads = ['many']}")
    project.configure("suites.s.cpus = 2")
    ran = project.run("--allow-skip")
    (found,) = ran.json["comparisons"]
    assert (found["axis"], found["outputs"]["state"]) == ("param", "not compared")
    assert ran.result("t[threads=2]")["status"] == "skipped"
    unrelated = ran.result("u[ranks=64,threads=many]")
    assert (unrelated["status"], unrelated["ranks"]) == ("ok", 1)


def test_an_interrupt_leaves_no_rank(project):
    code = """
    import time

    def build(ctx):
        (ctx.workdir / str(ctx.rank)).touch()
        time.sleep(999)
    """
    project.scenario("s", code, TWO)
    folder = project.new_folder()
    process = project.start("benchenv", "run", *FAST, "--out", folder)
    eventually(lambda: len(list(folder.glob("work/s/*/*"))) == 2)
    os.kill(process.pid, signal.SIGINT)
    project.finish(process, expect=130)
    assert processes_in(project.root) == []


@pytest.mark.fast
@pytest.mark.parametrize(
    ("code", "toml", "words"),
    [
        (TRIVIAL, "ranks = 0", "from 1 to 256"),
        (
            TRIVIAL,
            "ranks = 2\nparams.ranks = [2, 'low']",
            "not 'low'; if it means something else, rename it",
        ),
        (TRIVIAL, "nodes = 2\n[[cases]]\nranks = 3", "set ranks to a multiple of 2"),
        (TRIVIAL, "nodes = 2", "set ranks to a multiple of 2"),
        (None, 'ranks = 2\ncommand = "true"', "have the command start its processes"),
    ],
)
def test_bad_ranks_are_refused(project, code, toml, words):
    project.scenario("s", code, toml)
    assert words in project.benchenv("list", expect=2).output


@pytest.mark.fast
def test_each_rank_takes_a_card_of_its_own(monkeypatch):
    monkeypatch.setattr(os, "environ", {})
    taken = []
    cuda = types.SimpleNamespace(device_count=lambda: 2, set_device=taken.append)
    device = Cuda("cuda", types.SimpleNamespace(cuda=cuda))
    assert (device.take_for_rank(1, 2), taken) == ("nccl", [1])
    with pytest.raises(Skip, match="3 ranks need a card each, and this machine has 2"):
        device.take_for_rank(0, 3)


@pytest.mark.fast
def test_the_cause_is_named_before_its_effects_and_before_a_skip():
    failures = {
        0: protocol.Failed("failed", "RuntimeError: Connection closed by peer [127.0.0.1]:5"),
        1: protocol.Failed("skipped", "no data"),
        2: protocol.Failed("crashed", "it was killed"),
    }
    assert faults.of_failures(failures, 3).reason == "rank 2: it was killed"
    assert faults.of_failures({0: failures[1], 1: failures[1]}, 2).reason == "no data"


@pytest.mark.fast
def test_a_hang_inside_collectives_says_what_is_known():
    stack = (
        'Thread 1 (most recent call first):\n  File "/lib/threading.py", line 1 in wait\n'
        'Thread 2 (most recent call first):\n  File "/x/torch/distributed/c10d.py", line 9 in a\n'
        '  File "/p/s/scenario.py", line {} in step\n'
    )
    stacks = [stack.format(3), stack.format(5)]
    assert faults.of_hang(stacks, [], "/p/s") == (
        ", with every rank waiting: "
        "rank 0 at scenario.py:3 in step, rank 1 at scenario.py:5 in step"
    )
    assert faults.of_hang(stacks, [0], "/p/s").startswith(", with rank 1 at scenario.py:5 in step,")


@pytest.mark.fast
def test_figures_of_ranks_are_merged_so_that_none_is_hidden():
    def finished(size, sites, notes):
        figures = {"peak_memory": (size, "byte"), "compile_time": (size, "second")}
        figures["graph_breaks"] = len(sites), ""
        return protocol.Finished(figures, notes, sites={"graph_breaks": sites}, peak=size, cores=1)

    said = [finished(1, [{"line": 1}], ["all"]), finished(2, [{"line": 2}], ["all", "one"])]
    found = merging.merged(said, types.SimpleNamespace(observation=None))
    values = {name: value for name, (value, _) in found.metrics.items()}
    assert values == {"peak_memory": 3, "compile_time": 2, "graph_breaks": 2}
    assert (found.notes, found.peak, found.cores) == (["all", "rank 1: one"], 3, None)


def test_the_included_scenarios_run_on_two_ranks(bare_torch_project):
    project = bare_torch_project
    for name in ("ddp", "fsdp2", "all_reduce"):
        shutil.copytree(REPOSITORY / "scenarios" / name, project.root / "scenarios" / name)
    shutil.copy(REPOSITORY / "scenarios/_data_parallel.py", project.root / "scenarios")
    results = project.run("--quick", flags=()).json["results"]
    assert [(result["status"], result["ranks"]) for result in results] == [("ok", 2)] * 4


GLOO = """
import glob, os, time, torch
from torch import distributed

def build(ctx):
    fault, calls = ctx.params["fault"], []
    tables = [open(name).read() for name in glob.glob("/proc/net/tcp*")]
    (ctx.workdir / f"{ctx.rank}.tcp").write_text("".join(tables))
    links = [f"/proc/self/fd/{name}" for name in os.listdir("/proc/self/fd")]
    (ctx.workdir / f"{ctx.rank}.fd").write_text(" ".join(map(os.path.realpath, links)))
    def call(x):
        calls.append(1)
        if ctx.rank == 1 and len(calls) == 2:
            os._exit(3) if fault == "exit" else time.sleep(1000)
        distributed.all_reduce(x)
    return call, (torch.zeros(4),)
"""


def test_gloo_listens_on_loopback_and_a_rank_that_lost_its_peer_is_not_blamed(bare_torch_project):
    project = bare_torch_project
    project.scenario("s", GLOO, f'{TWO}\ntimeout = 4\nparams.fault = ["exit", "hang"]')
    ran = project.run(expect=1)
    assert ran.result("s[fault=exit]")["reason"].startswith("rank 1: the scenario, before it")
    assert ", waiting for rank 1 at scenario.py:14 in call" in ran.result("s[fault=hang]")["reason"]
    listening = [
        row[1].partition(":")[0]
        for file in ran.folder.rglob("*.tcp")
        for row in map(str.split, file.read_text().splitlines())
        if row[3] == "0A" and f"socket:[{row[9]}]" in file.with_suffix(".fd").read_text()
    ]
    assert len(listening) >= 6  # in each case, the store and both ranks
    assert set(listening) <= {"0100007F", "00000000000000000000000001000000"}
    assert processes_in(project.root) == []
