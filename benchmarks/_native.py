"""Runs a project's suite with its own tool, in an environment that has the versions of our lock."""

import ast
import contextlib
import itertools
import json
import re
import subprocess
from pathlib import Path

import json5
from uv import find_uv_bin

from _bench import REPOSITORY, Scratch
from benchenv.config.loading import load_project
from benchenv.environments.packages.settings import read_sources

_QUICK_ASV = ("--attribute=rounds=1", "--launch-method=spawn")  # which imports only what it runs
_NAMES_PLUGIN = """
import json, pathlib

def pytest_collection_finish(session):
    def is_benchmark(item):
        reasons = (mark.kwargs.get("reason", "") for mark in item.iter_markers("skip"))
        return not any("non-benchmark" in reason for reason in reasons)

    names = [item.nodeid for item in session.items if is_benchmark(item)]
    pathlib.Path("../names.json").write_text(json.dumps(names))
"""


def _install(project: Scratch, tool: str) -> Path:
    """Returns the new environment's bin folder."""
    sources, home = read_sources(REPOSITORY), project.root.parent / "native"
    (lock,) = load_project(project.root).locks_folder.glob("pinned.*.txt")
    pins = re.findall(r"^\S+==[^\s\\;]+", lock.read_text(), re.MULTILINE)
    links = [f"--find-links={link}" for link in sources.find_links if Path(link).exists()]
    install = ["pip", "install", "--python", home, *sources.index_arguments(), *links]
    for arguments in (
        ["venv", "--no-project", "--python", project.program("pinned", "python"), home],
        [*install, *pins, tool],
        [*install, "--no-deps", "--no-build-isolation", "--reinstall", project.root],
    ):
        argv = [find_uv_bin(), "--no-config", "--quiet", *arguments]
        if subprocess.run(argv, env=sources.variables, cwd=home.parent).returncode:
            raise SystemExit(f"{tool} or the project could not be installed")
    return home / "bin"


class PytestBenchmark:
    name = "pytest-benchmark"
    selecting = "--benchmark-only"

    def __init__(self, project: Scratch) -> None:
        self.project = project
        programs = _install(project, self.name)
        site = next(programs.parent.glob("lib/*/site-packages"))
        (site / "list_names.py").write_text(_NAMES_PLUGIN)
        # Projects put coverage and parallel workers into addopts, which would change the times.
        self.pytest = [programs / "pytest", "--rootdir=.", "-oaddopts=", "-Wignore", self.selecting]

    def names(self) -> list[str]:
        """Also looks where `init` did not, since it may have missed a file."""
        patterns = (":(glob)**/test_*.py", "*_test.py")
        found = self.project.output("git", "grep", "-l", "benchmark", "--", *patterns, codes=(0, 1))
        paths = [*load_project(self.project.root).imports.pytest]
        paths += [file for file in found.splitlines() if not file.startswith(tuple(paths))]
        self.project.output(*self.pytest, "-plist_names", "--collect-only", *paths, codes=(0, 2))
        return list(json.loads((self.project.root.parent / "names.json").read_text()))

    def seconds(self, names: list[str]) -> dict[str, float]:
        file = self.project.root.parent / "native.json"
        self.project.output(*self.pytest, f"--benchmark-json={file}", *names)
        found = json.loads(file.read_text())["benchmarks"]
        return {each["fullname"]: each["stats"]["median"] for each in found}


class CodSpeed(PytestBenchmark):
    name = "pytest-codspeed"
    selecting = "--codspeed"

    def seconds(self, names: list[str]) -> dict[str, float]:
        limits = ["--codspeed-warmup-time=0.3", "--codspeed-max-time=1"]
        self.project.output(*self.pytest, "--codspeed-mode=walltime", *limits, *names)
        file = max(self.project.root.glob(".codspeed/results_*.json"))
        found = json.loads(file.read_text())["benchmarks"]
        return {each["uri"]: each["stats"]["median_ns"] / 1e9 for each in found}


def _our_name(family: str, axes: list[str], values: tuple[str, ...]) -> str:
    """asv has the `repr` of each parameter, and benchenv spells strings and classes shorter."""
    parts = []
    for axis, value in sorted(zip(axes, values, strict=False)):
        with contextlib.suppress(ValueError, SyntaxError):
            value = str(ast.literal_eval(value))
        named = re.fullmatch(r"<(?:class|function) '?(?:\S+\.)?(\w+)'?>", value)
        parts.append(f"{axis}={named[1] if named else value}")
    return f"{family}[{','.join(parts)}]" if parts else family


class Asv:
    name = "asv"

    def __init__(self, project: Scratch, settings: Path) -> None:
        self.project, self.results = project, project.root.parent / "asv-results"
        self.program = _install(project, self.name) / "asv"
        folder = json5.loads(settings.read_text()).get("benchmark_dir", "benchmarks")
        # Its own settings would build other environments, and may clone the project again.
        own = {"version": 1, "project": "p", "repo": str(project.root), "branches": ["HEAD"]}
        own |= {"benchmark_dir": str(settings.parent / folder), "results_dir": str(self.results)}
        own |= {"environment_type": "existing"}
        project.write("native.conf.json", json.dumps(own))
        project.output(self.program, "machine", "--yes", "--config=native.conf.json")
        self._run("--bench=just-discover")
        self.found = json.loads((self.results / "benchmarks.json").read_text())
        del self.found["version"]
        self.cases = {
            _our_name(family, each["param_names"], values): (family, values)
            for family, each in self.found.items()
            for values in itertools.product(*each["params"])
        }

    def _run(self, *flags: str) -> None:
        commit = self.project.output("git", "rev-parse", "HEAD").strip()
        settings = ["--config=native.conf.json", "--python=same", f"--set-commit-hash={commit}"]
        self.project.output(self.program, "run", *settings, *flags)

    def names(self) -> list[str]:
        return list(self.cases)

    def seconds(self, names: list[str]) -> dict[str, float]:
        chosen = [self.cases[name] for name in names]
        labels = (
            family + (f"({', '.join(values)})" if values else "") for family, values in chosen
        )
        self._run(*_QUICK_ASV, *(f"--bench=^{re.escape(label)}$" for label in labels))
        (file,) = self.results.glob("*/*-existing*.json")
        results = json.loads(file.read_text())["results"]
        found = {}
        for name, (family, values) in zip(names, chosen, strict=True):
            position = list(itertools.product(*self.found[family]["params"])).index(values)
            found[name] = results[family][0][position]
        return found


def native_tool(project: Scratch) -> Asv | PytestBenchmark:
    if settings := project.output("git", "ls-files", "*asv.conf.json", "*asv.conf.jsonc"):
        return Asv(project, project.root / settings.splitlines()[0])
    uses_codspeed = project.output("git", "grep", "-il", "pytest.codspeed", codes=(0, 1))
    return CodSpeed(project) if uses_codspeed else PytestBenchmark(project)
