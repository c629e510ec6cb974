"""Decides what a run will measure, from configuration and flags alone."""

import dataclasses
import functools
import math
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchenv import machine
from benchenv.config.backends import unknown
from benchenv.config.project import Project
from benchenv.config.scenarios import BATCH_OF_ONE, Scenario, matches
from benchenv.config.suites import Suite
from benchenv.config.toolchains import Toolchain
from benchenv.engine.snapshots import Snapshot
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.results.records import Case, Settings, Side
from benchenv.results.tally import Tally
from benchenv.wording import brief, plural, suggest

_DEFAULTS = {"timeout": 600.0, "threshold": 0.03, "time": 0.1, "min_rounds": 3, "max_rounds": 30}
_INTERPRETER = "interpreter"
_QUICK_TIME = 0.02
_MOST_JOBS = 8
_FEWEST_BLOCKS = 3  # in a round, so that its median can shrug off one


@dataclasses.dataclass(frozen=True)
class Request:
    """The flags of `benchenv run`."""

    suite: str | None = None
    toolchains: Sequence[str] = ()
    backends: Sequence[str] = ()
    only: Sequence[str] = ()
    against: str | None = None
    timeout: float | None = None
    threshold: float | None = None
    rounds: int | None = None
    time: float | None = None
    quick: bool = False
    locked: bool = False
    offline: bool = False
    allow_skip: bool = False
    strict: bool = False
    out: Path | None = None
    interpreter: str | None = None
    arguments: Sequence[str] = ()
    batch: int | None = None
    compile_batch: int | None = None
    jobs: int | None = None
    cold: bool = False
    flush_l2: bool | None = None


@dataclasses.dataclass(frozen=True)
class PlannedCase:
    case: Case
    scenario: Scenario
    counterpart: "PlannedCase | None" = None  # as the `--against` side has it

    def on(self, side: Side) -> "PlannedCase":
        return self.counterpart if side.is_past and self.counterpart else self

    def matches(self, pattern: str) -> bool:
        case = self.case
        label = case.name[len(case.scenario) + 1 : -1]
        return any(matches(pattern, name) for name in (case.name, case.scenario, label) if name)

    @property
    def is_on_request(self) -> bool:
        return any(map(self.matches, self.scenario.on_request))

    def exclusion(self, backend: str) -> str | None:
        """Why a backend is skipped without being started, if it is."""
        scenario = self.scenario
        if self.case.device not in scenario.devices:
            return f"the scenario runs only on {', '.join(scenario.devices)}"
        if backend != "eager" and scenario.command:
            return "a command has no backend but eager"
        if (
            backend != "eager"
            and scenario.backends is not None
            and backend not in scenario.backends
        ):
            return "not among the scenario's backends"
        return None


@dataclasses.dataclass(frozen=True)
class Reference:
    """The `--against` side."""

    side: Side
    project: Project
    snapshot: Snapshot | None = None
    versions: Mapping[str, str] | None = None  # those that a baseline was saved with
    saving: str | None = None  # the name of a baseline's folder
    # Today's environment identity and sources' fingerprint that would make it the same side.
    redundant_if: tuple[str, str] | None = None


@dataclasses.dataclass(frozen=True)
class Plan:
    project: Project
    request: Request
    suite: Suite
    sides: list[Side]
    backends: list[str]
    cases: list[PlannedCase]
    settings: Settings
    notes: list[str]
    reference: Reference | None = None
    gone: Sequence[str] = ()
    reproduces: Tally | None = None
    is_saved: bool = False  # as a baseline

    @functools.cached_property
    def sources(self) -> Snapshot:
        return Snapshot.of(self.project)

    def project_of(self, side: Side) -> Project:
        return self.reference.project if side.is_past and self.reference else self.project

    @property
    def timeout(self) -> float:
        """The limit for work that belongs to no one scenario."""
        return float(_setting("timeout", self.request, self.suite, self.project))


def _setting(name: str, *levels: object) -> Any:
    """The value from the first level that gives one."""
    given = (getattr(level, name, None) for level in levels)
    return next((value for value in given if value is not None), _DEFAULTS.get(name))


def make_plan(project: Project, request: Request) -> Plan:
    suite = project.suite(request.suite)
    names = request.toolchains or suite.toolchains or list(project.toolchains)[:1]
    notes: list[str] = []
    if request.interpreter:
        project, names = _on_interpreter(project, request, names, notes), [_INTERPRETER]
    backends = list(dict.fromkeys(["eager", *(request.backends or suite.backends)]))
    for cause in unknown(backends, project.backends):
        raise UsageError(f"-b/--backend: {cause}")
    if request.flush_l2 and suite.device != "cuda":
        raise UsageError('--flush-l2 is for a GPU; choose a suite with device = "cuda"')
    cases = _select(project, suite, request)
    if any(planned.case.compile_batch == 1 for planned in cases):
        raise UsageError(f"--compile-batch: {BATCH_OF_ONE}")
    if request.batch and (fixed := [p.case.name for p in cases if p.case.batch != request.batch]):
        notes.append(f"--batch does not apply where the batch is a parameter: {brief(fixed, 3)}")
    return Plan(
        project=project,
        request=request,
        suite=suite,
        sides=[Side(project.toolchain(name).name) for name in dict.fromkeys(names)],
        backends=backends,
        cases=cases,
        settings=settings_for(project, suite, request, notes),
        notes=notes,
    )


def _on_interpreter(
    project: Project, request: Request, names: Sequence[str], notes: list[str]
) -> Project:
    """An existing Python in place of the toolchains, with the first one's deps and variables."""
    if not (python := shutil.which(os.path.expanduser(str(request.interpreter)))):
        raise UsageError(f"--interpreter {request.interpreter} does not exist or cannot be run")
    if len(request.toolchains) > 1:
        raise UsageError("--interpreter takes the place of one toolchain; give -t at most once")
    if len(names) > 1:
        notes.append(f"--interpreter took the place of {' and '.join(names)}, so none is compared")
    first = project.toolchain(names[0])
    own = Toolchain(
        _INTERPRETER, interpreter=os.path.abspath(python), env=first.env, deps=first.deps
    )
    return dataclasses.replace(project, toolchains={**project.toolchains, _INTERPRETER: own})


def all_cases(project: Project, suite: Suite, request: Request) -> Iterator[PlannedCase]:
    for scenario in project.scenarios[suite.device]:
        levels = (request, scenario, suite, project)
        for name, params in scenario.expand():
            case = Case(
                name=name,
                scenario=scenario.name,
                params=dict(params),
                device=suite.device,
                dtype=params.get("dtype", suite.dtype),
                batch=params.get("batch", request.batch or scenario.batch),
                compile_batch=None if scenario.static_batch else _setting("compile_batch", *levels),
                mode=scenario.mode or suite.mode,
                timing=scenario.timing,
                timeout=_setting("timeout", *levels),
                threshold=_setting("threshold", *levels),
                interleave=scenario.interleave,
                flush_l2=suite.device == "cuda"
                and not scenario.command
                and bool(_setting("flush_l2", *levels)),
            )
            yield PlannedCase(case, scenario)


def _select(project: Project, suite: Suite, request: Request) -> list[PlannedCase]:
    cases = list(all_cases(project, suite, request))
    if not cases:
        raise UsageError(
            f"there are no scenarios in {shown(project.root / project.scenarios_dir)}; "
            "add a folder there with a scenario.py that defines build(ctx)"
        )
    where = project.place / "suites" / str(suite.name)
    tags = {tag for planned in cases for tag in planned.scenario.tags}
    for tag in (tag for tag in suite.tags if tag not in tags):
        raise UsageError(
            (where / "tags").at(f"no scenario has the tag {tag!r}; {suggest(tag, tags)}")
        )
    if suite.tags:
        cases = [planned for planned in cases if set(suite.tags) & set(planned.scenario.tags)]
    cases, requested = _narrow(cases, suite.only, (where / "only").at(""), "")
    scope = f" in the suite {suite.name}" * bool(suite.name)
    cases, named = _narrow(cases, request.only, "--only ", scope)
    requested |= named
    if not (chosen := [p for p in cases if p.case.name in requested or not p.is_on_request]):
        raise UsageError("every case is on-request; name some with --only")
    return chosen


def _narrow(
    cases: list[PlannedCase], patterns: Sequence[str], origin: str, scope: str
) -> tuple[list[PlannedCase], set[str]]:
    """The cases that match, and those of them that were asked for rather than swept in."""
    chosen: set[str] = set()
    requested: set[str] = set()
    for pattern in patterns:
        found = [planned for planned in cases if planned.matches(pattern)]
        # Even beside patterns that match, since a renamed scenario would drop out unseen.
        if not found:
            names = [p.case.name if "[" in pattern else p.case.scenario for p in cases]
            raise UsageError(
                f"{origin}{pattern!r} matches no case{scope}; {suggest(pattern, names)}"
            )
        chosen.update(planned.case.name for planned in found)
        if all(planned.is_on_request for planned in found):
            requested.update(planned.case.name for planned in found)
    return [planned for planned in cases if not patterns or planned.case.name in chosen], requested


def settings_for(project: Project, suite: Suite, request: Request, notes: list[str]) -> Settings:
    least, most = (_setting(name, suite, project) for name in ("min_rounds", "max_rounds"))
    if suite.min_rounds or project.min_rounds:
        most = max(least, most)
    least = min(least, most)
    if fixed := 1 if request.quick else request.rounds:
        least = most = fixed
    time = _setting("time", request, suite, project)
    blocks = max(_FEWEST_BLOCKS, math.ceil((suite.samples or 0) / least))
    if request.quick:
        time, blocks = request.time or min(time, _QUICK_TIME), 1
    threads, cpus = _place(project, suite, notes)
    return Settings(
        time=time,
        min_rounds=least,
        max_rounds=most,
        min_blocks=blocks,
        budget=_setting("budget", suite, project),
        threads=threads,
        cpus=cpus,
        quick=request.quick,
        strict=request.strict,
        allow_skip=request.allow_skip,
        table_file=suite.table.file,
        table_columns=list(suite.table.columns),
        jobs=_jobs(project, suite, request, notes),
        cold=request.cold,
    )


def _jobs(project: Project, suite: Suite, request: Request, notes: list[str]) -> int:
    if suite.device != "cpu" and (request.jobs or 1) > 1:
        notes.append("--jobs does not apply on a GPU, where compiling times kernels")
    if suite.device != "cpu" or request.cold:
        return 1
    if given := _setting("jobs", request, suite, project):
        return int(given)
    cores = len(machine.one_for_each_core(machine.allowed_cpus())) or os.cpu_count() or 1
    return min(_MOST_JOBS, machine.capacity(cores, machine.cpu_quota()))


def _place(project: Project, suite: Suite, notes: list[str]) -> tuple[int, list[int]]:
    """The number of threads and the CPUs, which are the same for every arm."""
    allowed = machine.allowed_cpus()
    # CPU 0 serves most interrupts, so it is taken last.
    cores = machine.one_for_each_core(allowed)[::-1]
    ranked = [*cores, *(cpu for cpu in allowed[::-1] if cpu not in cores)]
    if not allowed:
        notes.append("this system has no CPU affinity, so threads run unpinned")
    elif isinstance(suite.cpus, tuple):
        if barred := [cpu for cpu in suite.cpus if cpu not in allowed]:
            place = project.place / "suites" / str(suite.name) / "cpus"
            raise UsageError(place.at(f"CPU {barred[0]} is not available; choose from {allowed}"))
        ranked = list(suite.cpus)
    elif suite.cpus:
        ranked = ranked[: suite.cpus]
    there = len(ranked) or os.cpu_count() or 1
    most = machine.capacity(there, machine.cpu_quota())
    threads = min(most, suite.threads or (there if suite.cpus else len(cores) or there))
    if suite.threads and suite.threads > threads:
        notes.append(
            f"{suite.threads} threads were asked for; there is room for {plural(threads, 'thread')}"
        )
    return threads, ranked if suite.cpus else ranked[:threads]
