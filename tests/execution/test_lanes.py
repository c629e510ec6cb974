import json
import os
import sys

import pytest

from benchenv.execution.rounds.lanes import Cores
from benchenv.processes.event_loop import EventLoop

two_cores = pytest.mark.skipif(
    not hasattr(os, "sched_getaffinity") or Cores.of_machine().usable < 2,
    reason="needs affinity and two cores",
)
SIDES = "toolchains.a = {}\ntoolchains.b = {}\n"
FLAGS = ("-t", "a", "-t", "b", "--rounds", "3", "--time", "0.02")
SCENARIO = """
import os

def build(ctx):
    ctx.metric("cpus", len(os.sched_getaffinity(0)))
    return lambda: (sum(range(2000)), {action}) and None
"""


def lanes_by_case(ran):
    found = {}
    for entry in (entry for entry in ran.journal if entry["record"] == "timed"):
        found.setdefault(entry["case"], []).append(entry["lanes"])
    return found


@pytest.mark.fast
@pytest.mark.parametrize(
    ("cores", "width", "peaks", "most", "expected"),
    [
        (Cores([[3, 2, 1, 0]], 4, 100), 1, [1] * 9, 8, [[3], [2], [1], [0]]),
        (Cores([[3, 2, 1, 0]], 4, 100), 1, [1] * 9, 2, [[3], [2]]),
        (Cores([[3, 2, 1, 0]], 4, 100), 1, [1, 1], 8, [[3], [2]]),
        (Cores([[3, 2, 1, 0]], 3, 100), 2, [1] * 9, 8, [[3, 2]]),
        (Cores([[3, 2, 1, 0]], 4, 100), 1, [20, 30, 20, 1], 8, [[3], [2]]),
        (Cores([[5, 4, 3], [2, 1, 0]], 6, 100), 2, [1] * 9, 8, [[5, 4], [2, 1]]),
        (Cores([[3, 2], [1, 0]], 4, 100), 1, [1] * 9, 2, [[3], [1]]),
    ],
    ids=["all", "asked", "cases", "quota", "memory", "inside a node", "across nodes"],
)
def test_lanes_have_cores_of_their_own_within_every_limit(cores, width, peaks, most, expected):
    assert cores.lanes(width, peaks, most) == expected


@pytest.mark.fast
def test_tasks_go_on_while_others_wait_and_all_clean_up_if_one_fails():
    loop, events = EventLoop(), []

    def waits():
        try:
            assert loop.wait(lambda: "sent" in events)
            events.append("received")
            loop.wait(lambda: False)
        finally:
            assert not loop.wait(lambda: False, 0.001)
            events.append("cleaned up")

    def fails():
        events.append("sent")
        loop.wait(lambda: "received" in events)
        raise KeyError

    with pytest.raises(KeyError):
        loop.together([waits, fails])
    assert events == ["sent", "received", "cleaned up"]


@two_cores
def test_cases_that_only_compute_share_the_machine_from_their_second_round(project):
    project.configure(SIDES)
    for name, action in (("a", "0"), ("b", "0"), ("writes", "os.write(1, b'')")):
        project.scenario(name, SCENARIO.format(action=action))
    ran = project.run(*FLAGS, "--lanes", "2", expect=None)
    assert lanes_by_case(ran) == {"a": [1, 2, 2], "b": [1, 2, 2], "writes": [1, 1, 1]}
    assert ran.result("a", toolchain="b")["metrics"]["cpus"]["value"] == 1
    assert "side by side" in ran.json["notes"][0]
    for flags in ((*FLAGS, "--lanes", "1"), FLAGS[2:]):
        alone = project.run(*flags, expect=None)
        assert (lanes_by_case(alone)["a"], alone.json["notes"]) == ([1, 1, 1], [])


@two_cores
def test_a_parent_that_dies_in_a_lane_is_blamed_on_the_case_that_kills_it_alone(project):
    project.configure(SIDES)
    kills = "os.environ['PYTHONHASHSEED'] == '2' and os.kill(os.getppid(), 9)"
    for name, action in (("a", "0"), ("kills", kills), ("z", "0")):
        project.scenario(name, SCENARIO.format(action=action))
    ran = project.run(*FLAGS, expect=None)
    assert ran.statuses() == {"a": "ok", "kills": "crashed", "z": "ok"}
    assert [len(lanes_by_case(ran)[name]) for name in "az"] == [3, 3]


@two_cores
def test_a_failure_in_a_lane_counts_and_says_how_to_run_the_case_alone(project):
    project.configure(SIDES)
    for name, action in (("a", "0"), ("fails", "1 / (os.environ['PYTHONHASHSEED'] != '2')")):
        project.scenario(name, SCENARIO.format(action=action))
    assert "--lanes 1" in project.run(*FLAGS, expect=1).result("fails", toolchain="b")["reason"]


@two_cores
def test_imported_benchmarks_do_not_lose_their_folders_to_another_lane(project):
    python = f"toolchains.t.interpreter = {json.dumps(sys.executable)}"
    project.configure(f'import = {{asv = "suite", pytest = "tests"}}\n{python}')
    work = "[sum(range(2000)), os.getcwd()]"
    project.write("suite/s.py", f"import os\ndef time_a(): {work}\ndef time_b(): {work}")
    test = "def test_{}(benchmark, tmp_path):\n    benchmark(tmp_path.stat)\n"
    project.write("tests/test_s.py", test.format("c") + test.format("d"))
    ran = project.run("--lanes", "2", *FLAGS[4:])
    found = {case[-1]: lanes[-1] for case, lanes in lanes_by_case(ran).items()}
    assert found == {"a": 2, "b": 2, "c": 1, "d": 1}
