"""Other tools' gates at 3%, each given about `seconds` to compare the calibration's cases."""

import json
import re
from collections.abc import Mapping

from _bench import Scratch

Extra = Mapping[str, int]  # the candidate's, by case
Verdicts = dict[str, str]  # for the cases that the tool calls slower or faster

_PYTEST = """
import json, pathlib, pytest, _workloads

EXTRA = json.loads(pathlib.Path("extra.json").read_text())

@pytest.mark.parametrize("case", EXTRA)
def test_case(benchmark, case):
    benchmark(_workloads.make(case, EXTRA[case]))
"""
_PYPERF = """
import json, pathlib, pyperf, time

def timed(loops, case, extra, made={}):
    import _workloads

    call = made.get(case) or made.setdefault(case, _workloads.make(case, extra))
    started = time.perf_counter()
    for _ in range(loops):
        call()
    return time.perf_counter() - started

runner = pyperf.Runner()
for case, extra in json.loads(pathlib.Path("extra.json").read_text()).items():
    runner.bench_time_func(case, timed, case, extra)
"""
_ASV = """
import json, os, pathlib
from . import _workloads

class Case:
    repeat = (5, 10_000, {seconds})

    def setup(self):
        extra = json.loads(pathlib.Path(os.environ["ASV_ENV_DIR"], "extra.json").read_text())
        name = type(self).__name__
        self.call = _workloads.make(name, extra[name])
"""


def _ask_for(project: Scratch, extra: Extra, candidate: bool) -> None:
    project.write("extra.json", json.dumps({case: n * candidate for case, n in extra.items()}))


def pytest_benchmark(project: Scratch, extra: Extra, seconds: float) -> Verdicts:
    """Its gate has no `faster`."""
    project.write("test_cases.py", _PYTEST)
    command = [project.program("peers", "pytest"), "test_cases.py"]
    command.append(f"--benchmark-max-time={seconds / 2 / len(extra) - 0.3}")
    _ask_for(project, extra, False)
    project.output(*command, "--benchmark-autosave")
    _ask_for(project, extra, True)
    gate = ["--benchmark-compare", "--benchmark-compare-fail=median:3%"]
    said = project.output(*command, *gate, codes=(0, 1), stderr=True)
    assert "Comparing against" in said, said
    return dict.fromkeys(
        re.findall(r"\[(\w+)\] \(.*\) - Field 'median' has failed", said), "slower"
    )


def pyperf(project: Scratch, extra: Extra, seconds: float) -> Verdicts:
    """Each of its processes imports torch, which takes most of the time."""
    project.write("perf.py", _PYPERF)
    python, processes = project.program("peers", "python"), max(2, round(seconds / len(extra) / 5))
    for name in ("old.json", "new.json"):
        (project.root / name).unlink(missing_ok=True)
        _ask_for(project, extra, name == "new.json")
        project.output(python, "perf.py", f"-p{processes}", "-n5", "--loops=50", "-o", name)
    said = project.output(
        python, "-m", "pyperf", "compare_to", "--min-speed=3", "old.json", "new.json"
    )
    assert re.search("slower|faster|not significant", said), said
    return dict(re.findall(r"^(\w+\d): .* (slower|faster)$", said, re.MULTILINE))


def asv_continuous(project: Scratch, extra: Extra, seconds: float) -> Verdicts:
    asv = project.program("peers", "asv")
    site = str(next(asv.parents[1].glob("lib/*/site-packages")))  # for the same torch
    project.write("suite/__init__.py", f"import sys\nsys.path.append({site!r})")
    project.write("suite/_workloads.py", (project.root / "_workloads.py").read_text())
    classes = (f"class {case}(Case):\n    def time_it(self): self.call()\n" for case in extra)
    project.write(
        "suite/cases.py", _ASV.format(seconds=seconds / 4 / len(extra) - 0.5) + "".join(classes)
    )
    settings = {
        "version": 1,
        "project": "p",
        "repo": ".",
        "branches": ["HEAD"],
        "benchmark_dir": "suite",
        "environment_type": "virtualenv",
        "launch_method": "forkserver",
        "build_command": [],
        "uninstall_command": [],
        "install_command": ["/bin/cp {build_dir}/extra.json {env_dir}"],
    }
    project.write("asv.conf.json", json.dumps(settings))
    project.output("git", "init")
    for candidate in (False, True):
        _ask_for(project, extra, candidate)
        project.output("git", "add", "extra.json")
        identity = ["-c", "user.name=b", "-c", "user.email=b@example.invalid"]
        project.output("git", *identity, "commit", "--allow-empty", "-m", "Change")
    project.output(asv, "machine", "--yes")
    flags = ["--factor=1.03", "--interleave-rounds", "--no-only-changed", "HEAD~1", "HEAD"]
    said = project.output(asv, "continuous", *flags, codes=(0, 1))
    marks = re.findall(r"^\| ([ +~-]) .*\| cases\.(\w+)\.time_it", said, re.MULTILINE)
    assert len(marks) == len(extra), said
    return {case: {"+": "slower", "-": "faster"}[mark] for mark, case in marks if mark in "+-"}


PEERS = {"pytest-benchmark": pytest_benchmark, "pyperf": pyperf, "asv continuous": asv_continuous}
