"""Starts pytest with a project's settings, without the plugins that those settings expect."""

import argparse
import contextlib
import importlib
import importlib.util
import os
import sys
import types
from collections.abc import Generator
from pathlib import Path
from typing import Any

import pytest

from ..outcomes import Stop
from ..spec import ImportSpec
from . import pytest_fixture
from .collecting import why_not_loaded

# benchenv takes the place of these two. Suites import the fixture's class from them.
_REPLACED = ("benchmark", "codspeed")
# These would trace, distribute, repeat or cut short the tests that benchenv runs.
_BLOCKED = ("cov", "xdist", "timeout", "faulthandler", "randomly", "rerunfailures", "forked")
_RELAXED = ("required_plugins=", "strict=false", "strict_markers=false", "strict_config=false")
_STRICT = {"strict": False, "strict_markers": False, "strict_config": False}
_FILES = ("pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg")

# The options of the replaced plugins with their defaults, since a conftest may read them.
_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["only", "skip", "disable", "enable", "disable-gc", "autosave"], False),
    **dict.fromkeys(["save-data", "verbose", "quiet"], False),
    **dict.fromkeys(["save", "json", "cprofile", "columns", "time-unit", "precision"], None),
    **dict.fromkeys(["compare", "compare-fail", "histogram", "cprofile-dump", "warmup"], None),
    "min-time": "0.000005",
    "max-time": "1.0",
    "min-rounds": 5,
    "confidence": 0.99,
    "calibration-precision": 10,
    "warmup-iterations": 100_000,
    "netrc": "",
    "cprofile-loops": "1",
    "cprofile-top": 25,
    "storage": "file://./.benchmarks",
    "sort": "min",
    "group-by": "group",
    "name": "normal",
    "timer": pytest_fixture.TIMER,
}
_OPTIONS = {f"--benchmark-{name}": default for name, default in _OPTIONS.items()} | {
    "--codspeed": False,
    **{f"--codspeed-{name}": None for name in ("mode", "warmup-time", "max-time", "max-rounds")},
}
# Projects use these to keep benchmarks out of ordinary test runs.
_FORCED = dict.fromkeys(["benchmark_only", "benchmark_enable", "codspeed"], True)
_FORCED |= dict.fromkeys(["benchmark_skip", "benchmark_disable"], False)


class Settings:
    """A plugin that drops the settings that cannot apply, and keeps the error that ends pytest."""

    def __init__(self, spec: ImportSpec, paths: list[str]) -> None:
        self.spec = spec
        self.paths = paths
        self.dropped: list[str] = []  # from addopts
        self._error: BaseException | None = None
        self._config: Any = None

    def run(self, plugin: object) -> Stop:
        """Runs pytest. It returns only if pytest ends before it has collected the tests."""
        _stand_in_for_packages()
        _patch_pytest()
        # A conftest may ask whether these are there. The real ones cannot load under a taken name.
        replaced = map(types.ModuleType, _REPLACED)
        fixtures = sys.modules[__name__]
        code = pytest.main(self._arguments(), plugins=[self, plugin, fixtures, *replaced])
        cause = self._explain(self._error) if self._error else f"it exited with {int(code)}"
        return Stop("failed", f"pytest cannot collect {', '.join(self.paths)}: {cause}")

    def _arguments(self) -> list[str]:
        spec = self.spec
        modules = (f"pytest_{name}.plugin" for name in (*_REPLACED, "cov"))
        others = ("pytest_benchmark", "pytest_codspeed", "xdist.plugin", "xdist.looponfail")
        return [
            *self.paths,
            *(f"-pno:{name}" for name in (*_BLOCKED, *modules, *others)),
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

    def _explain(self, error: BaseException) -> str:
        if not isinstance(error, pytest.UsageError) or error.__cause__:
            return why_not_loaded(error)
        lines = [line.strip() for line in str(error).splitlines() if line.strip()]
        # Leave out the usage of the command, and the frames of a traceback.
        words = [line.partition("error: ")[2] for line in lines if ": error: " in line]
        words = words or (lines if len(lines) <= 4 else [*lines[:2], lines[-1]])
        file = getattr(self._config, "_inipath", None)
        settings = os.path.relpath(file) if file and file.is_file() else "pytest's settings"
        return f"{' '.join(words)}; correct {settings} or import.pytest-args"

    def pytest_addhooks(self, pluginmanager: Any) -> None:
        """Makes `-p NAME` in addopts optional. pytest acts on it before any other hook."""
        load = pluginmanager.consider_pluginarg

        def load_if_possible(name: str) -> None:
            package = name.partition(".")[0].removeprefix("pytest_")
            if package in _BLOCKED:
                self.dropped.append(f"-p {name}")
            elif package not in _REPLACED:
                try:
                    load(name)
                except (ImportError, pytest.UsageError) as error:
                    missing = getattr(error.__cause__ or error, "name", None)
                    is_asked_for = {name, f"-p{name}"} & set(self.spec.arguments)
                    if is_asked_for or missing != name.partition(".")[0]:
                        raise
                    self.dropped.append(f"-p {name}")

        pluginmanager.consider_pluginarg = load_if_possible

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_parse(self, pluginmanager: Any) -> Generator[None, Any, None]:
        self._config = pluginmanager.get_plugin("pytestconfig")
        if failure := (yield).excinfo:
            self._error = failure[1]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self) -> Generator[None, Any, None]:
        if failure := (yield).excinfo:
            self._error = failure[1]

    def pytest_internalerror(self, excinfo: Any) -> None:
        self._error = excinfo.value

    def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
        self._error = excinfo.value  # of pytest.exit

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(
        self, early_config: Any, parser: Any, args: list[str]
    ) -> Generator[None, Any, None]:
        """Drops from addopts the flags of plugins that are not here."""
        if (yield).excinfo:
            return
        _add_options(parser, taken=vars(parser.parse_known_args(args)))
        unknown = parser.parse_known_and_unknown_args(args)[1]
        flags = [word for word in unknown if word.startswith("-")]
        if given := [word for word in flags if word in self.spec.arguments]:
            raise Stop("failed", f"pytest does not know {given[0]}; correct import.pytest-args")
        args[:] = [word for word in args if word not in flags]
        self.dropped += flags

    def pytest_plugin_registered(self, plugin: object, manager: Any) -> None:
        """Makes unknown hooks optional, since a conftest may have some for blocked plugins."""
        for hook in manager.get_hookcallers(plugin) or ():
            if not hook.has_spec():
                for implementation in hook.get_hookimpls():
                    implementation.optionalhook = True

    @pytest.hookimpl(tryfirst=True)
    def pytest_configure(self, config: Any) -> None:
        for mark in pytest_fixture.NAMES:
            config.addinivalue_line("markers", f"{mark}: a benchmark, and its options")
        config.args[:] = self.paths  # without the values of the flags that were dropped
        vars(config.known_args_namespace).update(_STRICT)
        vars(config.option).update(_STRICT, **_FORCED, maxfail=0)


@pytest.fixture(scope="session")
def worker_id() -> str:
    return "master"  # as xdist gives it when it distributes nothing


@pytest.fixture
def no_cover() -> None:
    """Takes the place of pytest-cov's fixture. There is no coverage to turn off."""


def _add_options(parser: Any, taken: dict[str, Any]) -> None:
    """A project without these plugins may have defined some of the options itself."""
    for flag, default in _OPTIONS.items():
        settings: dict[str, Any] = {"action": "store_true"}
        if default is not False:
            kind = str if default is None else type(default)
            settings = {"nargs": "?", "const": True, "default": default, "type": kind}
        if flag[2:].replace("-", "_") not in taken:
            with contextlib.suppress(ValueError, argparse.ArgumentError):
                parser.addoption(flag, **settings)


def _stand_in_for_packages() -> None:
    for name in (f"pytest_{name}" for name in _REPLACED):
        if importlib.util.find_spec(name) is None:
            package = sys.modules[name] = types.ModuleType(name)
            package.__path__ = []
            package.__spec__ = importlib.util.spec_from_loader(name, None, is_package=True)
            vars(package)["BenchmarkFixture"] = pytest_fixture.BenchmarkFixture
            for module in ("fixture", "plugin"):
                sys.modules[f"{name}.{module}"] = vars(package)[module] = pytest_fixture


class _NeverRaised(Warning):
    pass


def _patch_pytest() -> None:
    """Changes two things for which pytest has no hook."""
    # Its bytecode cache would write among the sources, and miss an edit in the same second.
    with contextlib.suppress(ImportError):
        rewriting = vars(importlib.import_module("_pytest.assertion.rewrite"))
        rewriting.update(_read_pyc=lambda *_, **__: None, try_makedirs=lambda *_: False)
    # A filter for the warnings of a missing package has nothing to filter, so it is no error.
    with contextlib.suppress(ImportError, KeyError):
        config = vars(importlib.import_module("_pytest.config"))
        resolve = config["_resolve_warning_category"]

        def resolve_if_possible(category: str) -> Any:
            with contextlib.suppress(ImportError):
                return resolve(category)
            return _NeverRaised

        config["_resolve_warning_category"] = resolve_if_possible


def _has_settings(spec: ImportSpec) -> bool:
    starts = [Path(spec.root, path) for path in spec.paths]
    above = {folder for start in starts for folder in (start, *start.parents)}
    folders = [folder for folder in above if folder.is_relative_to(spec.top)]
    files = (f / f"{dot}{name}" for f in folders for name in _FILES for dot in ("", "."))
    return any(f.is_file() and b"pytest" in f.name.encode() + f.read_bytes() for f in files)
