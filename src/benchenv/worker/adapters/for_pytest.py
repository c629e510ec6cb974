"""Collects and runs tests that use pytest-benchmark's fixture, as a plugin in its place."""

import contextlib
import functools
import importlib.util
import os
import sys
import types
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

from ..outcomes import Skip, Stop, as_stop
from ..protocol import Finished
from ..spec import ImportSpec
from . import PROGRESS, Entry, pytest_fixture
from .collecting import Collected, Then, plain, why_not_loaded
from .jobs import ArmContext
from .pytest_fixture import BenchmarkFixture, options_of

if importlib.util.find_spec("pytest") is None:
    raise Stop("failed", "this interpreter lacks pytest; install it there")

import pytest

# These plugins would time, trace, distribute or cut short the tests that benchenv runs.
_BLOCKED = ("benchmark", "codspeed", "pytest_cov", "xdist", "xdist.looponfail", "timeout")
_BLOCKED_TOO = ("faulthandler", "randomly", "rerunfailures", "pytest_forked")
_RELAXED = ("required_plugins=", "strict=false", "strict_markers=false", "strict_config=false")
_SWITCHES = ("only", "skip", "disable", "enable", "disable-gc")
_SETTINGS = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")


class _Plugin:
    def __init__(self, spec: ImportSpec, paths: list[str], then: Then) -> None:
        self.spec = spec
        self.paths = paths
        self.then = then
        self.found = Collected([], {})
        self.error: BaseException | None = None  # the one that ended the collection
        self.reports: list[Any] = []
        self.arm: ArmContext | None = None
        self.fixture: BenchmarkFixture | None = None

    def pytest_addoption(self, parser: Any) -> None:
        for switch in _SWITCHES:  # a conftest may read these options
            parser.addoption(f"--benchmark-{switch}", action="store_true")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(
        self, parser: Any, args: list[str]
    ) -> Generator[None, Any, None]:
        """Drops from addopts the flags of plugins that are not here."""
        if failure := (yield).excinfo:
            self.error = failure[1]
            return
        unknown = parser.parse_known_and_unknown_args(args)[1]
        flags = [word for word in unknown if word.startswith("-")]
        if given := [word for word in flags if word in self.spec.arguments]:
            raise Stop("failed", f"pytest does not know {given[0]}; correct import.pytest-args")
        args[:] = [word for word in args if word not in flags]
        if others := [word for word in flags if not word.startswith("--benchmark-")]:
            self.found.notes.append(f"left out of pytest's addopts: {' '.join(others)}")

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        """Makes unknown hooks optional, since a conftest may have some for blocked plugins."""
        for hook in manager.get_hookcallers(plugin) or ():
            if not hook.has_spec():
                for implementation in hook.get_hookimpls():
                    implementation.optionalhook = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        config.addinivalue_line("markers", "benchmark: the options of a benchmark")
        config.args[:] = self.paths  # without the values of the flags that were dropped
        vars(config.option).update(
            benchmark_only=True,
            benchmark_skip=False,
            benchmark_disable=False,
            strict=False,
            strict_markers=False,
            maxfail=0,
        )

    def pytest_collectstart(self, collector: Any) -> None:
        if collector.nodeid.endswith(".py"):
            print(f"{PROGRESS}{collector.nodeid}", flush=True)

    def pytest_exception_interact(self, call: Any) -> None:
        if call.when == "collect":
            self.error = call.excinfo.value

    def pytest_collectreport(self, report: Any) -> None:
        if report.passed:
            return
        name = "" if report.nodeid == "." else report.nodeid
        separator = "::" if ".py" in name else "/"
        scope = name + separator if name else ""
        if report.skipped:
            stop = ["skipped", _skip_reason(report)]
        else:
            print(report.longreprtext, flush=True)
            why = why_not_loaded(self.error) if self.error else report.longreprtext[-300:]
            stop = ["failed", f"cannot be collected: {why}"]
            self.error = None
        file = name.partition("::")[0] if ".py" in name else None
        if report.failed or not file or b"benchmark" in Path(self.spec.root, file).read_bytes():
            name = name or "pytest"
            self.found.entries.append(Entry(name, name, file, stop=stop, scope=scope))

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: Any) -> None:
        for item in session.items:
            is_benchmark = "benchmark" in getattr(item, "fixturenames", ())
            if is_benchmark and item.nodeid not in self.found.runners:
                self.found.entries.append(_entry(item))
                self.found.runners[item.nodeid] = functools.partial(self._run, item)
        self.then(self.found)

    @pytest.fixture
    def benchmark(self, request: Any) -> BenchmarkFixture:
        assert self.arm
        self.fixture = BenchmarkFixture(request.node, self.arm)
        return self.fixture

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> Any:
        return benchmark.weave

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        self.reports.append((report, call.excinfo.value if call.excinfo else None))

    def _run(self, item: Any, arm: ArmContext) -> Finished:
        self.arm = arm
        item.ihook.pytest_runtest_protocol(item=item, nextitem=None)
        was_timed = bool(self.fixture and self.fixture.stats)
        for report, error in sorted(self.reports, key=lambda pair: not pair[0].failed):
            if isinstance(error, Stop):
                raise error
            if report.failed:
                print(report.longreprtext, flush=True)
                raise _failure(report, error, was_timed)
            if report.skipped:
                raise Skip(_skip_reason(report))
        if not (self.fixture and self.fixture.job):
            raise Skip("the test never calls the benchmark fixture")
        if not was_timed:
            raise Stop("failed", "the benchmarked call raised an exception, which the test caught")
        return self.fixture.finish()


def _entry(item: Any) -> Entry:
    call, group = getattr(item, "callspec", None), options_of(item).get("group")
    label = f"[{call.id}]" if call and item.nodeid.endswith(f"[{call.id}]") else ""
    family = item.nodeid.removesuffix(label)
    file, *inner = family.split("::")
    return Entry(
        name=item.nodeid,
        family=family,
        file=file,
        aliases=[file, os.path.basename(file), *inner, item.name],
        params={name: plain(value) for name, value in sorted(call.params.items())} if call else {},
        group=None if group is None else str(group),
    )


def _skip_reason(report: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}".removesuffix(": ")
    said = report.longrepr[2] if isinstance(report.longrepr, tuple) else report.longreprtext
    return str(said).removeprefix("Skipped: ")


def _failure(report: Any, error: BaseException | None, was_timed: bool) -> Stop:
    if error is None:
        return Stop("failed", report.longreprtext)  # a strict xfail that passed
    stop = as_stop(error)
    is_assertion = isinstance(error, AssertionError | pytest.fail.Exception)
    if was_timed and report.when == "call" and is_assertion:
        return Stop("wrong", f"after the call, {stop.reason}")
    if isinstance(error, pytest.FixtureLookupError):
        return Stop("failed", f"there is no fixture {error.argname!r}; add its plugin to requires")
    if isinstance(error, ModuleNotFoundError):
        return Stop("failed", why_not_loaded(error))
    return stop if report.when == "call" else stop.reworded(f"in {report.when}, {stop.reason}")


def _stand_in_for_the_package() -> None:
    """Fakes the package pytest_benchmark, from which suites import the fixture's class."""
    if importlib.util.find_spec("pytest_benchmark") is None:
        package = sys.modules["pytest_benchmark"] = types.ModuleType("pytest_benchmark")
        package.__path__ = []
        package.__spec__ = importlib.util.spec_from_loader(package.__name__, None, is_package=True)
        for name in ("fixture", "plugin"):
            sys.modules[f"pytest_benchmark.{name}"] = vars(package)[name] = pytest_fixture


def _has_settings(spec: ImportSpec) -> bool:
    starts = [Path(spec.root, path) for path in spec.paths]
    above = {folder for start in starts for folder in (start, *start.parents)}
    folders = [folder for folder in above if folder.is_relative_to(spec.top)]
    files = (f / f"{dot}{name}" for f in folders for name in _SETTINGS for dot in ("", "."))
    return any(f.is_file() and b"pytest" in f.name.encode() + f.read_bytes() for f in files)


def collect(spec: ImportSpec, only: str | None, then: Then) -> NoReturn:
    paths = [path for path in spec.paths if os.path.exists(path)]  # an older commit may lack some
    if not paths:
        then(Collected([], {}))
    file = (only or "").partition("::")[0]
    if os.path.isfile(file):
        paths = [file]
    _stand_in_for_the_package()
    # pytest's bytecode cache would write among the sources, and miss an edit in the same second.
    with contextlib.suppress(ImportError):
        rewriting = vars(importlib.import_module("_pytest.assertion.rewrite"))
        rewriting.update(_read_pyc=lambda *_, **__: None, try_makedirs=lambda *_: False)
    arguments = [
        *paths,
        *(f"-pno:{name}" for name in (*_BLOCKED, *_BLOCKED_TOO)),
        *(f"--override-ini={setting}" for setting in _RELAXED),
        f"--override-ini=cache_dir={spec.scratch}/cache",
        *(f"-Wignore::pytest.Pytest{kind}Warning" for kind in ("UnknownMark", "Config")),
        f"--rootdir={spec.root}",
        f"--confcutdir={spec.top}",
        f"--basetemp={spec.scratch}/tmp",
        # A copy of older sources lies inside today's project, and must not use its settings.
        *([] if _has_settings(spec) else ["-c", os.devnull]),
        # Clear the filters with which projects keep benchmarks out of ordinary test runs.
        *("-m", "", "-k", ""),
        *("--capture=no", "--color=no", "--continue-on-collection-errors", "-qq"),
        *spec.arguments,
    ]
    plugin = _Plugin(spec, paths, then)
    code = pytest.main(arguments, plugins=[plugin])
    cause = why_not_loaded(plugin.error) if plugin.error else f"it exited with {int(code)}"
    raise Stop("failed", f"pytest cannot collect {', '.join(paths)}: {cause}")
