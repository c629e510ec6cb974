"""Collects and runs tests that were written for pytest-benchmark or pytest-codspeed."""

import functools
import importlib.util
import inspect
import os
from collections.abc import Generator
from pathlib import Path
from typing import Any, NoReturn

from ..outcomes import Skip, Stop, as_stop
from ..protocol import Finished
from ..spec import ImportSpec
from . import PROGRESS, Entry, parameters, pytest_items
from .collecting import Collected, Then, why_not_loaded
from .jobs import ArmContext
from .pytest_fixture import BenchmarkFixture, options_of

if importlib.util.find_spec("pytest") is None:
    raise Stop("failed", "this interpreter lacks pytest; install it there")

import pytest

from .pytest_settings import Settings

_LONGEST_ID = 100  # pytest gives a longer text a number in its place


class _Plugin:
    def __init__(self, spec: ImportSpec, settings: Settings, then: Then) -> None:
        self.spec = spec
        self.settings = settings
        self.places = parameters.Places(spec)
        self.then = then
        self.found = Collected([], {})
        self.error: BaseException | None = None  # of the file that is being collected
        self.reports: list[Any] = []
        self.arm: ArmContext | None = None
        self.fixture: BenchmarkFixture | None = None

    @pytest.hookimpl(trylast=True)
    def pytest_make_parametrize_id(self, val: Any) -> str | None:
        """Shortens a path first, or pytest might give it a number on only one side."""
        text = os.fsdecode(val) if isinstance(val, str | bytes) else ""
        short = self.places.removed(text)
        return parameters.escaped(short) if short != text and len(short) <= _LONGEST_ID else None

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
        found, given = self.found, []
        for item in session.items:
            is_benchmark = pytest_items.is_marked(item) or pytest_items.uses_the_fixture(item)
            if is_benchmark and (entry := _entry(item, self.places)).name not in found.runners:
                found.entries.append(entry)
                found.runners[entry.name] = functools.partial(self._run, item)
                given.append((entry, getattr(getattr(item, "callspec", None), "params", {})))
        parameters.identify(given, self.places)
        if dropped := " ".join(dict.fromkeys(self.settings.dropped)):
            found.notes.append(f"left out of pytest's addopts: {dropped}")
        self.then(found)

    def _fixture_for(self, item: Any, without_gc: bool) -> BenchmarkFixture:
        assert self.arm
        self.fixture = self.fixture or BenchmarkFixture(item, self.arm, without_gc)
        return self.fixture

    @pytest.fixture
    def benchmark(self, request: Any) -> BenchmarkFixture:
        return self._fixture_for(request.node, without_gc=False)

    @pytest.fixture
    def codspeed_benchmark(self, request: Any) -> BenchmarkFixture:
        return self._fixture_for(request.node, without_gc=True)

    @pytest.fixture
    def benchmark_weave(self, benchmark: BenchmarkFixture) -> Any:
        return benchmark.weave

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> Generator[None, Any, None]:
        report = (yield).get_result()
        self.reports.append((report, call.excinfo.value if call.excinfo else None))

    def _time_whole_test(self, item: Any) -> None:
        """Times a test that has only the mark, as pytest-codspeed does."""
        fixture = self._fixture_for(item, without_gc=True)
        if type(item) is pytest.Function and not inspect.iscoroutinefunction(test := item.obj):
            # Not through pytest's hooks, which would add some microseconds to each call.
            item.obj = functools.wraps(test)(lambda **kwargs: fixture.time_test(test, kwargs))
        else:
            item.runtest = functools.partial(fixture.time_test, item.runtest, {})

    def _run(self, item: Any, arm: ArmContext) -> Finished:
        self.arm = arm
        if not pytest_items.uses_the_fixture(item):
            self._time_whole_test(item)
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
        # Each process that takes a temporary folder first removes those of all others.
        self.fixture.job.has_written |= "tmp_path_factory" in item.fixturenames
        if not was_timed:
            raise Stop("failed", "the benchmarked call raised an exception, which the test caught")
        return self.fixture.finish()


def _entry(item: Any, places: parameters.Places) -> Entry:
    call, group = getattr(item, "callspec", None), options_of(item).get("group")
    label = f"[{call.id}]" if call and item.nodeid.endswith(f"[{call.id}]") else ""
    family = item.nodeid.removesuffix(label)
    file, *inner = family.split("::")
    params = sorted(call.params.items()) if call else []
    return Entry(
        name=family + places.removed(label),
        family=family,
        file=file,
        aliases=[file, os.path.basename(file), *inner, places.removed(item.name)],
        params={name: parameters.plain(value, places) for name, value in params},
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
        return stop.reworded(f"after the call, {stop.reason}", "wrong")
    if isinstance(error, pytest.FixtureLookupError):
        return Stop("failed", f"there is no fixture {error.argname!r}; add its plugin to requires")
    if isinstance(error, ModuleNotFoundError):
        return stop.reworded(why_not_loaded(error))
    return stop if report.when == "call" else stop.reworded(f"in {report.when}, {stop.reason}")


def collect(spec: ImportSpec, only: str | None, then: Then) -> NoReturn:
    paths = [path for path in spec.paths if os.path.exists(path)]  # an older commit may lack some
    if not paths:
        then(Collected([], {}))
    file = (only or "").partition("::")[0]
    if os.path.isfile(file):
        paths = [file]
    settings = Settings(spec, paths)
    raise settings.run(_Plugin(spec, settings, then))
