import json
import math
import random
import signal

import pytest

from benchenv.workflows.bisect.axes import commits_between
from benchenv.workflows.bisect.search import search
from support.packages import make_package, make_wheel
from support.projects import claiming, eventually, files_in

FLAGS = ("--rounds", "2", "--time", "0.001")
# The package says how long it took, so that no verdict owes anything to this machine.
ASKS = claiming("__import__('lib').COST").replace('"-S", ', "")


def bisect(project, *arguments, expect=0):
    ran = project.benchenv("bisect", "s", *arguments, *FLAGS, "--json", expect=expect)
    ran.found = json.loads(ran.stdout) if ran.stdout else None
    return ran


def versions(project, good="1", bad="8", package="lib", *more, **settings):
    return bisect(project, "--package", package, "--good", good, "--bad", bad, *more, **settings)


def answer(ran):
    return ran.found["last_good"], ran.found["first_bad"]


@pytest.fixture
def lib(project, index):
    """Publishes a version for each piece of code, or for each cost."""
    project.configure('toolchains.t.requires = "lib==1"')
    project.scenario("s", None, ASKS)

    def publish(*codes):
        for number, code in enumerate(codes, start=1):
            if code is not None:
                index.publish(
                    "lib", str(number), code=code if type(code) is str else f"COST = {code}"
                )

    return publish


def searched(count, culprit, untestable=(), lie=None):
    asked = []

    def compare(reference, candidate):
        asked.append(candidate)
        if int(candidate) in untestable:
            return "untestable"
        is_bad = int(reference) < culprit <= int(candidate)
        return "bad" if is_bad != (len(asked) == lie) else "good"

    return search(list(map(str, range(count))), (), compare), len(asked)


@pytest.mark.parametrize("count", [2, 3, 5, 64, 100])
@pytest.mark.fast
def test_the_search_takes_log2_steps_and_survives_one_wrong_finding(count):
    for culprit in range(1, count):
        found, steps = searched(count, culprit)
        assert found == (str(culprit - 1), str(culprit), [], True)
        assert steps <= math.ceil(math.log2(count - 1)) + 1
        for lie in range(1, steps):
            assert searched(count, culprit, lie=lie)[0] == found


@pytest.mark.fast
def test_the_search_reports_the_narrowest_range_that_can_be_known():
    for rng in map(random.Random, range(300)):
        culprit, barred = rng.randrange(1, 64), set(rng.sample(range(1, 63), rng.randrange(40)))
        found, _ = searched(64, culprit, barred)
        low = max(set(range(culprit)) - barred)
        high = min(set(range(culprit, 64)) - barred)
        assert found == (str(low), str(high), list(map(str, range(low + 1, high))), True)
    assert searched(64, 5, range(20, 45))[1] <= 9


def test_the_first_slow_release_is_found_and_nothing_is_left_behind(project, lib):
    lib(1, 1, 1, 1, 1, 1.1, 1.1, 1.1)
    project.benchenv("lock")
    before = files_in(project.root)
    ran = versions(project)
    assert answer(ran) == ("5", "6")
    pairs = [(step["reference"], step["candidate"]) for step in ran.found["steps"]]
    assert pairs == [("1", "8"), ("1", "4"), ("1", "6"), ("1", "5"), ("5", "6")]
    assert ran.stderr.endswith("first bad: lib 6; last good: 5\n")
    assert files_in(project.root) == before
    assert list(project.root.rglob("pyvenv.cfg")) == []
    last = f"{ran.found['folder']}/{ran.found['steps'][-1]['run']}"
    again = project.run(last, command="reproduce", flags=(), expect=3)
    assert again.json["differences"][0]["packages"] == {"lib": ["5", "6"]}


def test_versions_that_cannot_be_tested_are_stepped_round(project, lib, index, tmp_path):
    lib(1, 1, None, None, "raise ImportError", 2, 2, 2)
    index.publish("lib", "4", requires=["nowhere"])
    (tmp_path / "links").mkdir()
    (tmp_path / "links/lib-3.tar.gz").write_text("which no one may try to build")
    project.variables["PIP_FIND_LINKS"] = str(tmp_path / "links")
    ran = versions(project)
    assert (answer(ran), ran.found["between"]) == (("2", "6"), ["3", "4", "5"])
    assert "the first bad lib is one of 3, 4, 5, 6" in ran.stderr
    assert "3 could not be tested: it has no wheel" in ran.stderr
    assert "nowhere" in ran.stderr


@pytest.mark.parametrize(
    ("code", "check", "said"),
    [
        ("raise ImportError('gone')", "", "failed: ImportError: gone"),
        ("VALUE = 2.0", "def check(ctx, output): assert output == 1", "wrong: check raised"),
        ("VALUE = 2.0", "", "outputs changed"),
    ],
)
def test_the_first_that_fails_or_is_wrong(project, lib, code, check, said):
    lib("VALUE = 1.0", "VALUE = 1.0", code, code)
    (project.root / "scenarios/s/scenario.toml").write_text('threshold = "900%"')
    project.scenario("s", f"import lib\ndef build(ctx): return lambda: lib.VALUE\n{check}")
    ran = versions(project, bad="4")
    assert answer(ran) == ("2", "3")
    assert said in ran.found["steps"][-1]["words"]


def test_ends_that_do_not_differ_and_a_gradual_change_blame_no_version(project, lib):
    lib(1, 1.02, 1.04, 1.06, "raise SystemExit(5)")
    ran = versions(project, bad="2", expect=1)
    assert (answer(ran), len(ran.found["steps"])) == ((None, None), 1)
    assert "the two ends do not differ" in ran.stderr
    ran = versions(project, bad="4", expect=1)
    assert not ran.found["confirmed"]
    assert "the change is gradual" in ran.stderr
    assert "does not work at the good end, lib 5" in versions(project, "5", "1", expect=1).stderr


def test_it_resumes_after_a_kill_and_repeats_no_step(project, lib, tmp_path):
    hang = f"import os, time\nopen('{tmp_path}/held', 'w')\n"
    hang += f"while os.path.exists('{tmp_path}/hold'): time.sleep(0.05)\nCOST = 2"
    lib(1, 1, 1, 1, 2, hang, 2, 2)
    (tmp_path / "hold").touch()
    ends = ("--package=lib", "--good=1", "--bad=8", "--out", "out")
    for number, code in ((signal.SIGKILL, None), (signal.SIGINT, 130)):
        (tmp_path / "held").unlink(missing_ok=True)
        process = project.start("benchenv", "bisect", "s", *ends, *FLAGS, "--resume", "out")
        eventually((tmp_path / "held").exists)
        process.send_signal(number)
        said = project.finish(process, expect=code).stdout
    assert "finish it with: benchenv bisect --resume out" in said
    done = files_in(project.root / "out/steps/2")
    (tmp_path / "hold").unlink()
    project.scenario("s", None, ASKS + "# edited")
    assert "scenario.toml changed" in project.benchenv("bisect", "--resume=out", expect=2).stderr
    project.scenario("s", None, ASKS)
    assert "first bad: lib 5;" in project.benchenv("bisect", "--resume=out").stdout
    assert files_in(project.root / "out/steps/2") == done
    assert list(project.root.rglob("pyvenv.cfg")) == []


def torch_code(cost, commit):
    return f"COST = {cost}\nclass version: git_version = {commit!r}; cuda = None"


def test_nightlies_by_date_move_with_what_pins_them_and_the_rest_stays(project, index):
    def publish(version, vision, cost, path):
        index.publish("torch", f"{version}+cpu", path, code=torch_code(cost, f"c{version[-2:]}"))
        if vision:
            index.publish("torchvision", f"{vision}+cpu", path, requires=[f"torch=={version}"])

    publish("2.13.0", "0.28.0", 1, "stable")
    for day in range(10, 16):
        serial = f".0.dev202612{day}"
        publish(f"2.14{serial}", day != 12 and f"0.29{serial}", 1 + (day > 13), "nightly")
    index.publish("torchvision", "0.1.0.dev1+cpu", "nightly", requires=["torch"])
    index.publish("other", "1.0")
    make_package(project, "mine", "mine", requires=["torch==2.13.0"])
    project.configure(
        f"""
        deps.mine.path = "mine"
        toolchains.t.torch = "2.13.0"
        toolchains.t.torch-index = "{index.url("stable")}"
        toolchains.t.requires = ["torchvision==0.28.0", "other"]
        toolchains.n = {{torch = "nightly", torch-index = "{index.url("nightly")}"}}
        """
    )
    project.scenario("s", None, ASKS.replace("'lib'", "'torch'"))
    project.benchenv("lock", "t")
    index.publish("other", "2.0")
    ran = versions(project, "2.13.0", "2026-12-15", "torch")
    assert answer(ran) == ("2.14.0.dev20261213", "2.14.0.dev20261214")
    assert "no torchvision from 0.28.0+cpu on goes with it" in ran.stderr
    assert "was built from c13" in ran.stderr
    assert "compare/c13...c14" in ran.stderr
    assert all("other" not in step["packages"] for step in ran.found["steps"])
    assert "what moved with it: torchvision 0.29.0.dev20261213+cpu -> " in ran.stderr
    ran = versions(project, "nightly:2026-12-13", "2026-12-15", "torchvision")
    assert ran.found["steps"][-1]["packages"]["torch"][1] == "2.14.0.dev20261214+cpu"
    said = versions(project, "2026-11-01", "2026-12-15", "torch", expect=2).stderr
    assert "the nearest are 2026-12-10, " in said


def test_any_package_takes_along_those_that_it_pins(project, index):
    for number in range(1, 5):
        index.publish("core", str(number), code=f"COST = {1 + (number > 2)}")
        index.publish(
            "lib", str(number), requires=[f"core=={number}"], code="from core import COST"
        )
    project.configure('toolchains.t.requires = ["lib==1", "core==1"]')
    project.scenario("s", None, ASKS)
    assert "what moved with it: core 2 -> 3" in versions(project, bad="4").stderr
    assert answer(versions(project, "1", "4", "core")) == ("2", "3")


def test_commits_are_searched_with_a_scenario_that_is_younger_than_they_are(project):
    project.configure('deps.lib.path = "lib"')
    commits = []
    for code in ("COST = 1", "COST = 1", None, "COST = 1", "COST = 2", "COST = 2"):
        make_package(project, "lib", "lib", code or "")
        project.write("lib/backend.py", "raise SystemExit(1)") if code is None else None
        commits.append(project.commit())
    project.scenario("s", None, ASKS)
    before = files_in(project.root)
    ran = bisect(project, "--git", "--good", "HEAD~5", "--bad", "HEAD")
    assert answer(ran) == (commits[3], commits[4])
    assert ": untestable: " in ran.stderr
    assert files_in(project.root) == before
    assert "swap them" in bisect(project, "--git", "--good=HEAD", "--bad=HEAD~1", expect=2).stderr


def test_a_slower_verdict_prints_a_bisect_command_that_works(project, lib):
    lib(1, 1, 2, 2)
    project.configure('toolchains.t.requires = "lib==1"\ntoolchains.new.requires = "lib"')
    said = project.run("-t", "t", "-t", "new", flags=FLAGS, expect=3).stdout.splitlines()
    (command,) = [line.split()[2:] for line in said if line.startswith("next: benchenv bisect")]
    assert "first bad: lib 3;" in project.benchenv(*command).stdout


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("s --good 1 --bad 2", "one of --package NAME and --git"),
        ("s --package lib --good 1 --bad 1.0", "both lib 1"),
        ("s --package lib --good 1 --bad 9", "has a lib 9; the nearest are 1, 2"),
        ("s --package lib --good 1 --bad soon", "expected a version, or a nightly's date"),
        ("s --package lib==1 --good 1 --bad 2", "a package's name alone"),
        ("s --package lbi --good 1 --bad 2", "check the name"),
        ("t --package lib --good 1 --bad 2", "matches no case"),
        ("s --package lib --good 1 --bad 2 --out scenarios", "is not empty"),
        ("s --git --good a --bad b", "in a repository"),
        ("--resume scenarios", "nothing to resume"),
    ],
)
def test_bad_input(project, lib, arguments, remedy):
    lib(1, 2)
    assert remedy in project.benchenv("bisect", *arguments.split(), expect=2).stderr
    assert list(project.root.glob(".benchenv/bisections/*")) == []


def test_wheel_folders_serve_when_no_index_answers(project, index):
    for number in (1, 2, 3):
        make_wheel(project.root / "wheels", "lib", str(number), code=f"COST = {number // 3 + 1}")
    project.configure('toolchains.t = {requires = "lib", find-links = "wheels"}')
    project.scenario("s", None, ASKS)
    index.refusal = 503
    ran = versions(project, bad="3")
    assert answer(ran) == ("2", "3")
    assert "answers 503" in ran.stderr


def test_a_good_end_that_came_in_through_a_merge(project):
    first = project.commit()
    project.git("switch", "-qc", "release")
    project.write("release", "")
    good, _ = project.commit(), project.commit()
    project.git("switch", "-q", "main")
    project.git("merge", "-q", "--no-ff", "-m", "Merge", "release")
    line = [project.git("rev-parse", "HEAD"), project.commit(), project.commit()]
    assert commits_between(project.root, good, "main") == [good, *line]
    assert commits_between(project.root, first, "main") == [first, *line]


def test_a_neighbour_that_worked_only_once_is_not_the_last_good(project, lib, tmp_path):
    once = f"import os\nCOST = 1\nopen('{tmp_path}/n', 'ab', buffering=0).write(b'.')\n"
    lib(1, 1, f"{once}assert os.path.getsize('{tmp_path}/n') <= 2", "1 / 0", "1 / 0")
    project.scenario("s", "import lib\ndef build(ctx): return int")
    (project.root / "scenarios/s/scenario.toml").unlink()
    assert answer(versions(project, bad="5")) == ("2", "3")


def test_the_answer_describes_its_own_two_versions(project, lib):
    lib(1, "1 / 0", 2)
    assert "steps/1 s" in versions(project, bad="3").stderr


def test_a_noisy_step_stops_once_it_is_clearly_not_the_bad_end(project, lib, tmp_path):
    count = f"open('{tmp_path}/n', 'ab', buffering=0)"
    wavering = f"(f := {count}).write(b'.')\nCOST = (0.9, 0.95, 1.05)[f.tell() // 4 % 3]"
    lib(1, wavering, 100)
    ends = ("--package=lib", "--good=1", "--bad=3")
    found = json.loads(project.benchenv("bisect", "s", *ends, "--time=0.001", "--json").stdout)
    assert (found["last_good"], found["first_bad"]) == ("2", "3")
    step = json.loads((project.root / found["folder"] / "steps/2/results.json").read_text())
    assert [(c["verdict"], c["rounds"]) for c in step["comparisons"]] == [("inconclusive", 3)]
