"""Decides what a run will measure, from configuration and flags alone."""

import dataclasses
import functools
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from benchenv.analysis.results import RunResults
from benchenv.config.backends import unknown
from benchenv.config.project import Project
from benchenv.config.scenarios import BATCH_OF_ONE
from benchenv.config.suites import Suite
from benchenv.config.toolchains import Toolchain
from benchenv.errors import UsageError
from benchenv.execution.rounds.turns import Turns
from benchenv.model.records import Settings, Shard, Side
from benchenv.model.request import Request, setting
from benchenv.model.summary import Comparison
from benchenv.planning.cases import PlannedCase
from benchenv.planning.selection import select_ahead
from benchenv.planning.settings import settings_for
from benchenv.sources.scenario_folders import ScenarioFolder
from benchenv.sources.snapshots import Snapshot
from benchenv.wording import brief

_INTERPRETER = "interpreter"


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
    # Whether a file that a baseline lacks has changed since it was saved.
    has_changed: Callable[[Path], bool] | None = None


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
    caveats: list[str]  # the notes that limit what the exit code means
    reference: Reference | None = None
    gone: Sequence[str] = ()
    reproduces: RunResults | None = None
    is_saved: bool = False  # as a baseline
    shard: Shard | None = None  # once its cases are only that share
    in_place_of_turns: Turns | None = None
    suffices: Callable[[Comparison], bool] = lambda _: False  # though it has no verdict yet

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
    notes = [] if request.suite else list(_overlooked(project))
    caveats: list[str] = []
    if request.interpreter:
        project, names = _on_interpreter(project, request, names, caveats), [_INTERPRETER]
    backends = list(dict.fromkeys(["eager", *(request.backends or suite.backends)]))
    for cause in unknown(backends, project.backends):
        raise UsageError(f"-b/--backend: {cause}")
    if request.flush_l2 and suite.device != "cuda":
        raise UsageError('--flush-l2 is for a GPU; choose a suite with device = "cuda"')
    cases = _with_code(select_ahead(project, suite, request), project)
    for waiver in (waiver for waiver in project.waivers if waiver.has_expired):
        notes.append(f"the waiver for {waiver.case} expired on {waiver.until}; remove it")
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
        caveats=caveats,
    )


def _with_code(cases: list[PlannedCase], project: Project) -> list[PlannedCase]:
    code_of = functools.cache(ScenarioFolder(project).code_of)
    return [
        dataclasses.replace(p, case=replace(p.case, code=code_of(p.scenario.name))) for p in cases
    ]


def _overlooked(project: Project) -> Iterator[str]:
    """With a single suite, it is easy to take that one for the default."""
    if suite := project.sole_suite:
        others = tuple(name for name in suite.backends if name != "eager")
        if dataclasses.replace(suite, name=None, description=None, backends=others) != Suite():
            yield f"the suite {suite.name} is not used unless named: benchenv run {suite.name}"


def _on_interpreter(
    project: Project, request: Request, names: Sequence[str], caveats: list[str]
) -> Project:
    """An existing Python in place of the toolchains, with the first one's deps and variables."""
    if not (python := shutil.which(os.path.expanduser(str(request.interpreter)))):
        raise UsageError(f"--interpreter {request.interpreter} does not exist or cannot be run")
    if len(request.toolchains) > 1:
        raise UsageError("--interpreter takes the place of one toolchain; give -t at most once")
    if len(names) > 1:
        caveats.append(
            f"--interpreter took the place of {' and '.join(names)}, so none is compared"
        )
    first = project.toolchain(names[0])
    own = Toolchain(
        _INTERPRETER, interpreter=os.path.abspath(python), env=first.env, deps=first.deps
    )
    return dataclasses.replace(project, toolchains={**project.toolchains, _INTERPRETER: own})
