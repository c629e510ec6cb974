"""Decides what a run will measure, from configuration and flags alone."""

import dataclasses
import functools
import math
import os
import shutil
from collections.abc import Mapping, Sequence

from benchenv import machine
from benchenv.config.backends import unknown
from benchenv.config.project import Project
from benchenv.config.scenarios import BATCH_OF_ONE
from benchenv.config.suites import Suite
from benchenv.config.toolchains import Toolchain
from benchenv.engine.cases import PlannedCase
from benchenv.engine.request import Request, setting
from benchenv.engine.selection import select_ahead
from benchenv.engine.snapshots import Snapshot
from benchenv.engine.turns import Turns
from benchenv.errors import UsageError
from benchenv.results.records import Settings, Shard, Side
from benchenv.results.tally import Tally
from benchenv.wording import brief, plural

_INTERPRETER = "interpreter"
_QUICK_TIME = 0.02
_MOST_JOBS = 8
_FEWEST_BLOCKS = 3  # in a round, so that its median can shrug off one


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
    shard: Shard | None = None  # once its cases are only that share
    in_place_of_turns: Turns | None = None

    @functools.cached_property
    def sources(self) -> Snapshot:
        return Snapshot.of(self.project)

    @property
    def origins(self) -> list[str]:
        """The imports that it has cases from, or has yet to collect."""
        return list(dict.fromkeys(p.case.origin for p in self.cases if p.case.origin))

    def project_of(self, side: Side) -> Project:
        return self.reference.project if side.is_past and self.reference else self.project

    @property
    def timeout(self) -> float:
        """The limit for work that belongs to no one scenario."""
        return float(setting("timeout", self.request, self.suite, self.project))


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
    cases = select_ahead(project, suite, request)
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


def settings_for(project: Project, suite: Suite, request: Request, notes: list[str]) -> Settings:
    least, most = (setting(name, suite, project) for name in ("min_rounds", "max_rounds"))
    if suite.min_rounds or project.min_rounds:
        most = max(least, most)
    least = min(least, most)
    if fixed := 1 if request.quick else request.rounds:
        least = most = fixed
    time = setting("time", request, suite, project)
    blocks = max(_FEWEST_BLOCKS, math.ceil((suite.samples or 0) / least))
    if request.quick:
        time, blocks = request.time or min(time, _QUICK_TIME), 1
    threads, cpus = _place(project, suite, notes)
    return Settings(
        time=time,
        min_rounds=least,
        max_rounds=most,
        min_blocks=blocks,
        budget=setting("budget", suite, project),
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
    if given := setting("jobs", request, suite, project):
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
