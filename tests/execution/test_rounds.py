import itertools
import json
import os

import pytest

from support.projects import SPIN

linux_only = pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="needs Linux")
two_cpus = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or len(os.sched_getaffinity(0)) < 2,
    reason="needs affinity and two CPUs",
)

TWO = """
toolchains.a.env = {SIDE = "a", COST = "0.001"}
toolchains.b.env = {SIDE = "b", COST = "0.003"}
"""
BOTH = ("-t", "a", "-t", "b")


def reporting(seconds):
    """A command that states its own time, so that a verdict does not depend on this machine."""
    script = f'echo "{{\\"seconds\\": {seconds}}}" > "$BENCHENV_METRICS"'
    return f"command = {json.dumps(['sh', '-c', script])}"


def test_results_follow_the_contract(project):
    project.configure(TWO)
    project.scenario("spin", SPIN.format(seconds=0))
    commit = project.commit()
    ran = project.run(*BOTH, "--rounds", "3", expect=None)
    data, result = ran.json, ran.result("spin", toolchain="b")
    assert (data["format"], data["complete"], data["exit"]) == (1, True, ran.code)
    assert data["git"] == {"commit": commit, "branch": "main", "dirty": False}
    assert data["machine"]["cpus"] == os.cpu_count()
    assert data["environments"][result["environment"]]["toolchain"] == "b"
    assert {
        "scenario": "spin",
        "params": {},
        "source": "working",
        "device": "cpu",
        "dtype": "float32",
        "batch": 8,
        "mode": "inference",
        "status": "ok",
        "reason": None,
        "rounds": 3,
    }.items() <= result.items()
    assert result["seconds"] >= 0.003
    assert result["metrics"]["peak_memory"]["unit"] == "byte"
    (comparison,) = data["comparisons"]
    assert comparison["axis"] == "toolchain"
    assert comparison["reference"] == {"toolchain": "a", "source": "working", "backend": "eager"}
    assert comparison["low"] < comparison["ratio"] < comparison["high"]
    for environment in data["environments"].values():
        assert (ran.folder / environment["lock"]).read_text().startswith("# benchenv lock")


def test_verdicts_gate_and_only_undecided_cases_get_more_rounds(project):
    project.configure(f"time = 0.001\nmax-rounds = 7\n{TWO}")
    lucky = "$([ $SIDE = a ] && echo 2 || echo $((PYTHONHASHSEED <= 3 ? 4 : 1)))"
    project.scenario("lucky", None, reporting(lucky))
    project.scenario("slower", None, reporting("$COST"))
    project.scenario("same", None, reporting("1"))
    noisy = "$([ $SIDE = a ] && echo 2 || echo $((1 + 3 * (PYTHONHASHSEED % 2))))"
    project.scenario("noisy", None, reporting(noisy))
    ran = project.run(*BOTH, flags=(), expect=3)
    found = {c["case"]: (c["verdict"], c["rounds"]) for c in ran.json["comparisons"]}
    assert found.pop("lucky") == found.pop("noisy") == ("inconclusive", 7)
    assert found == {"slower": ("slower", 6), "same": ("same", 3)}
    assert "3.0× slower [3.0, 3.0]" in ran.stdout
    faster = project.run("-t", "b", "-t", "a", "--only", "slower", flags=())
    assert faster.json["comparisons"][0]["verdict"] == "faster"
    project.run(*BOTH, "--only", "noisy", flags=(), expect=5)
    project.run(*BOTH, "--only", "noisy", "--strict", flags=(), expect=3)
    (quick,) = project.run(*BOTH, "--only", "slower", flags=["--quick"]).json["comparisons"]
    assert (quick["verdict"], quick["low"], quick["ratio"]) == (None, None, pytest.approx(3))


def test_no_round_starts_after_the_budget(project):
    project.configure('budget = "1ms"')
    project.scenario("s")
    ran = project.run("--rounds", "5")
    assert ran.result("s")["rounds"] == 1
    assert "budget" in ran.json["notes"][0]


def test_a_skip_where_the_reference_ran_is_a_failure(project):
    project.configure(TWO)
    project.scenario(
        "s",
        """
        import os

        def build(ctx):
            return int if os.environ["SIDE"] == "a" else ctx.skip("not here")
        """,
    )
    assert "skipped where a ran" in project.run(*BOTH, expect=1).stdout
    project.run("-t", "b", "-t", "a", expect=5)


def test_arms_take_turns_and_a_waiting_arm_uses_no_cpu(project):
    project.configure(f"{TWO}\nsuites.s.samples = 12")
    project.scenario(
        "s",
        """
        import os, threading, time

        def build(ctx):
            trace = os.open("trace", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            side = os.environ["SIDE"].encode()

            def chatter():
                while True:
                    os.write(trace, side.upper())
                    time.sleep(0.0005)

            threading.Thread(target=chatter, daemon=True).start()
            return lambda: (os.write(trace, side), time.sleep(0.02), os.write(trace, side + b"."))
        """,
    )
    ran = project.run("s", *BOTH)
    trace = (project.root / "scenarios/s/trace").read_text()
    calls = [letter for letter in trace if letter in "ab"]
    assert len(list(itertools.groupby(calls))) >= 12
    assert ran.result("s", toolchain="a")["blocks"] >= 12
    during_calls = [call[call.index(call[-1]) :] for call in trace.split(".")[:-1]]
    disturbed = [call for call in during_calls if len(set(call.lower())) > 1]
    assert len(disturbed) <= len(during_calls) // 10  # a stop signal may land a moment late


@linux_only
def test_each_round_has_a_fresh_parent_and_each_arm_is_a_fork_unless_it_declines(project):
    code = """
        import os

        def build(ctx):
            forked = open("/proc/self/cmdline").read().split("\\0")[2] == "parent"
            with open("../seen", "a") as file:
                print(os.getppid(), os.environ["PYTHONHASHSEED"], forked, file=file)
            return int
        """
    project.scenario("a", code)
    project.scenario("b", code, "fork = false")
    project.run("--rounds", "2")
    parents, seeds, forked = zip(
        *map(str.split, (project.root / "scenarios/seen").read_text().splitlines()), strict=True
    )
    assert parents[0] == parents[1] != parents[2] == parents[3]
    assert seeds == ("1", "1", "2", "2")
    assert forked == ("True", "False", "True", "False")


def test_the_timeout_leaves_out_the_wait_for_other_arms(project):
    project.configure(TWO + "toolchains.c = {}\ntoolchains.d = {}")
    project.scenario("s", "import time\ndef build(ctx):\n    time.sleep(1)\n    return int")
    ran = project.run(*BOTH, "-t", "c", "-t", "d", "--timeout", "2.5")
    assert [result["status"] for result in ran.json["results"]] == ["ok"] * 4


def test_an_arm_that_fails_in_a_later_round_has_no_time_and_is_not_started_again(project):
    project.configure(TWO)
    project.scenario(
        "s",
        """
        import os

        def build(ctx):
            print(os.environ["SIDE"], end="", file=open("starts", "a"), flush=True)
            assert (os.environ["SIDE"], os.environ["PYTHONHASHSEED"]) != ("b", "2")
            return int
        """,
    )
    ran = project.run(*BOTH, "--rounds", "3", expect=1)
    assert sorted((project.root / "scenarios/s/starts").read_text()) == list("aaabb")
    assert ran.result("s", toolchain="a")["rounds"] == 3
    assert ran.result("s", toolchain="b")["seconds"] is None
    assert ran.json["comparisons"] == []


@two_cpus
def test_threads_and_cpus_are_set_and_recorded(project):
    project.configure("suites.one = {threads = 8, cpus = 1}")
    project.scenario(
        "s",
        """
        import os

        def build(ctx):
            assert len(os.sched_getaffinity(0)) == int(os.environ["OMP_NUM_THREADS"]) == 1
            return int
        """,
    )
    ran = project.run("one")
    assert (ran.result("s")["threads"], ran.result("s")["pinned"]) == (1, True)
    assert ran.json["notes"] == ["8 threads were asked for; there is room for 1 thread"]


@two_cpus
def test_a_workload_that_starts_threads_or_processes_is_not_crowded_onto_one_cpu(project):
    project.configure("suites.two.cpus = 2")
    check = "assert len(os.sched_getaffinity(0)) == 2"
    project.scenario(
        "threads",
        f"""
        import os, threading

        def call():
            thread = threading.Thread(target=sum, args=(range(50_000),))
            thread.start()
            thread.join()
            {check}

        def build(ctx):
            return call
        """,
    )
    project.scenario(
        "processes",
        f"import os\ndef call():\n    os.system('true')\n    {check}\nbuild = lambda ctx: call",
    )
    assert [r["pinned"] for r in project.run("two", "--time", "0.1").json["results"]] == [False] * 2


def test_a_stored_run_is_never_overwritten(project):
    project.scenario("s")
    first = project.run()
    before = (first.folder / "results.json").read_bytes()
    assert "already holds" in project.benchenv("run", "--out", first.folder, expect=2).stderr
    assert (first.folder / "results.json").read_bytes() == before
