"""A side during a run: its environment, its preparation, and its parent for the current round."""

import dataclasses
import functools
import json
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

from benchenv.config import placeholders
from benchenv.config.project import Project
from benchenv.environments import caches
from benchenv.environments.environment import Environment
from benchenv.environments.variables import plainly
from benchenv.errors import ProvisionError
from benchenv.execution.tracing import lent_benchmarks
from benchenv.execution.workers.arms import Bounds, LiveArm
from benchenv.execution.workers.collectors import Collector
from benchenv.execution.workers.parents import Interpreter, Parent
from benchenv.files import remove, slug
from benchenv.model.records import Arm, Side
from benchenv.planning.cases import PlannedCase
from benchenv.planning.plan import Plan
from benchenv.processes import interrupts, supervised
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.logs import Log
from benchenv.processes.traces import Trace
from benchenv.sources import git
from benchenv.sources.path_maps import tree_of
from benchenv.sources.scenario_folders import ScenarioFolder
from benchenv.worker.adapters import ImportSpec
from benchenv.worker.outcomes import Skip, Stop
from benchenv.worker.spec import Spec

# The first import of torch compiles it, perhaps on a network disk, whatever a scenario's limit is.
_LEAST_IMPORT_TIMEOUT = 120
_LEAST_COLLECTION_TIMEOUT = 30


def can_fork(plan: Plan) -> bool:
    # Apple's frameworks do not survive a fork. Some caches' places are fixed as torch is imported.
    return sys.platform == "linux" and not plan.settings.cold


def forks(planned: PlannedCase, plan: Plan) -> bool:
    # A command would inherit its launcher's peak memory.
    return can_fork(plan) and planned.scenario.fork and not planned.scenario.command


def not_prepared_again(side: Side, stop: Stop, log: Path | None) -> ProvisionError:
    """Recorded as a failure, it would void the side's finished rounds, and so their verdict."""
    return ProvisionError(
        f"{side.label} cannot be prepared again: {stop.reason}; mend that, and resume the run", log
    )


def lacks_artifact(error: KeyError) -> Stop:
    return Skip(f"needs the artifact {error}, which no dep of this toolchain builds")


@dataclasses.dataclass
class SideSetup:
    side: Side
    environment: Environment
    plan: Plan
    loop: EventLoop
    folder: Path  # the run's
    scratch: Path
    parent: Interpreter | None = None
    # By origin, and by whether it is traced.
    collectors: dict[tuple[str, bool], Collector] = dataclasses.field(default_factory=dict)
    traces: dict[str, Trace] = dataclasses.field(default_factory=dict)  # of those, by origin
    untraceable: set[str] = dataclasses.field(default_factory=set)  # origins
    lent_files: set[Path] = dataclasses.field(default_factory=set)  # today's benchmark files
    modules: set[str] = dataclasses.field(default_factory=set)  # from outside its environment
    prepared: set[tuple[str, Arm]] = dataclasses.field(default_factory=set)  # by case
    before_write: Callable[[str], None] = lambda _: None  # told of a traced process's writes
    preloads: bool = True
    broken: tuple[Stop, Path | None] | None = None
    """What stops every arm of this side, with its log."""

    @property
    def project(self) -> Project:
        return self.plan.project_of(self.side)

    @functools.cached_property
    def scenario_folder(self) -> ScenarioFolder:
        return ScenarioFolder(self.project)

    @functools.cached_property
    def python(self) -> str:
        """Torch's own folder is among those that it hands to a compiler."""
        folder = (python := self.environment.python).parent.parent
        return str(plainly(folder) / python.relative_to(folder))

    def own_folders(self) -> tuple[str, ...]:
        environment = self.environment
        made = (environment.cache, environment.variables["TMPDIR"], self.folder / "work")
        return (*environment.inventory.sites, *map(str, (*made, self.project.home / "builds")))

    @functools.cached_property
    def _machinery(self) -> tuple[str, ...]:
        project, top = self.project, tree_of(self.project.host)
        folders = [
            *map(Path, self.own_folders()),
            project.data,
            project.home,
            self.folder,
            self.scratch,
        ]
        # An interpreter's environment may lie inside the project, as .venv does.
        prefix = Path(self.environment.toolchain.interpreter or "/").absolute().parent.parent
        if top in prefix.parents:
            folders.append(prefix)
        real = {os.path.realpath(folder) for folder in folders}
        return tuple(f"{name}{os.sep}" for name in real if not top.is_relative_to(name))

    def is_machinery(self, path: Path) -> bool:
        """Whether it is of an environment, a cache, git or a copy, and so not the user's file."""
        return f"{path}{os.sep}".startswith(self._machinery) or ".git" in path.parts

    def new_trace(self, name: str) -> Trace:
        file = self.scratch / "traces" / slug(f"{self.side.label}.{name}")
        trace = Trace(self.loop, file, self.environment.variables.get("PYTHONPYCACHEPREFIX", ""))
        trace.before_write = self.before_write
        return trace

    def dep_modules(self) -> dict[str, str]:
        deps, site = self.environment.deps.values(), self.environment.deps_site
        return {module: str(site) for dep in deps for module in dep.modules}

    @functools.cached_property
    def _top(self) -> Path:
        return git.top_of(self.project.root)

    def has_import(self, origin: str) -> bool:
        return origin in self.project.imports.origins or origin.endswith(lent_benchmarks.SUFFIX)

    def order_for(self, origin: str) -> ImportSpec:
        if origin.endswith(lent_benchmarks.SUFFIX):
            found = self.plan.project.imports.origins[origin.removesuffix(lent_benchmarks.SUFFIX)]
            root, top = (
                lent_benchmarks.root_for(self.project),
                lent_benchmarks.tree_for(self.project),
            )
        else:
            found, root, top = self.project.imports.origins[origin], self.project.root, self._top
        return ImportSpec(
            kind=found.kind,
            paths=list(found.paths),
            arguments=list(found.arguments),
            prefix=found.prefix,
            root=str(root),
            top=str(top),
            scratch=str(self.scratch / "imports" / slug(self.side.label) / slug(origin)),
            has_torch=self.environment.inventory.has_torch,
            dep_modules=self.dep_modules(),
            own_folders=list(self.own_folders()),
        )

    def collection_log(self, origin: str) -> Path:
        return self._log(slug(origin))

    def has_obstacles(self, origin: str) -> bool:
        """Whether a part of the import did not load, when it was last collected."""
        entries = json.loads(Path(self.order_for(origin).listing).read_bytes())
        return any(entry["scope"] is not None for entry in entries)

    def collector(self, origin: str, is_traced: bool = False) -> Collector:
        """This round's, which collects when it is first asked for. Raises Stop."""
        if (known := self.collectors.get((origin, is_traced))) and known.is_alive():
            return known
        if known:
            self.collectors.pop((origin, is_traced)).close()
        assert self.parent
        fresh = None if can_fork(self.plan) else self.fresh_variables()
        if is_traced:
            self.close_traced_collector(origin)
            self.traces[origin] = self.new_trace(origin)
        made = Collector(self.loop, self.parent, self.collection_log(origin), fresh)
        self.collectors[origin, is_traced] = made
        timeout = self.plan.project.import_timeout or max(
            self.plan.timeout, _LEAST_COLLECTION_TIMEOUT
        )
        made.collect(self.order_for(origin), timeout, self.traces[origin] if is_traced else None)
        return made

    def close_traced_collector(self, origin: str) -> None:
        if collector := self.collectors.pop((origin, True), None):
            collector.close()
        if trace := self.traces.pop(origin, None):
            trace.close()

    def parent_of(self, planned: PlannedCase, is_traced: bool = False) -> Parent:
        assert self.parent
        if planned.case.origin and forks(planned, self.plan):
            return self.collector(planned.case.origin, is_traced)
        return self.parent

    def new_arm(
        self, parent: Parent, planned: PlannedCase, spec: Spec, log: Path, title: str
    ) -> LiveArm:
        """Clears the way for an arm, and opens its log under this title. It is not started yet."""
        own = planned.on(self.side)
        caches.mend(self.environment.variables)
        if spec.prepare:
            remove(Path(spec.workdir))  # as an attempt that was killed left it
        bounds = Bounds(planned.case.timeout, own.scenario.memory, Path(own.case.file or "").name)
        return LiveArm(self.loop, parent, Log(self.loop, log, title), bounds)

    def _log(self, name: str) -> Path:
        return self.folder / "logs" / f"{slug(self.side.label)}.{name}.log"

    def _variables(self, blas_threads: int) -> dict[str, str]:
        threads = str(self.plan.settings.threads)
        return {
            "OMP_NUM_THREADS": threads,
            "MKL_NUM_THREADS": threads,
            "OPENBLAS_NUM_THREADS": str(blas_threads),
            **self.environment.variables,
        }

    def fresh_variables(self) -> dict[str, str]:
        return self._variables(self.plan.settings.threads)

    def placeholders(self, workdir: Path) -> dict[str, object]:
        return {
            **self.environment.artifacts,
            "python": self.python,
            "workdir": str(workdir),
            "device": self.plan.suite.device,
            "dtype": self.plan.suite.dtype,
            "threads": self.plan.settings.threads,
        }

    @property
    def prepare_commands(self) -> Sequence[tuple[str, ...]]:
        return self.project.suites.get(str(self.plan.suite.name), self.plan.suite).prepare

    def prepare(self, trace: Trace | None) -> bool:
        """Runs the suite's prepare commands up to the first that fails. True if some all worked."""
        workdir = self.folder / "work" / f"{slug(self.side.label)}.prepare"
        remove(workdir)  # as an attempt that was killed left it
        for words in self.prepare_commands:
            caches.mend(self.environment.variables)
            workdir.mkdir(parents=True, exist_ok=True)
            try:
                argv = placeholders.fill(words, self.placeholders(workdir))
            except KeyError as error:
                self.broken = lacks_artifact(error), None
                return False
            subject = f"the suite's prepare command `{shlex.join(words)}`"
            if failure := self._run_preparation(argv, subject, trace):
                self._break(failure, self._log("prepare"))
                return False
        return bool(self.prepare_commands)

    def _run_preparation(self, argv: list[str], subject: str, trace: Trace | None) -> Stop | None:
        root, log = self.project.root, self._log("prepare")
        command = supervised.Command(argv, root, self.fresh_variables(), trace=trace)
        if trace:  # without the kernel's reports, this is all that is known of it
            for file in filter(os.path.isfile, (root / word for word in argv)):
                trace.note(str(file), os.O_RDONLY, exists=True)
        done = supervised.run(self.loop, command, log, self.plan.timeout, subject)
        if trace:
            trace.close()
            is_its_fault = trace.met_setuid or "Interrupted system call" in done.output
            if done.failure and is_its_fault:
                return self._run_preparation(argv, subject, None)
        return done.failure

    def _break(self, stop: Stop, log: Path) -> None:
        interrupts.await_own_signal(stop)
        self.broken = stop, log

    def open(self, round_number: int) -> None:
        """Starts a parent for this round unless one is alive, and does not wait for it."""
        if self.broken or (self.parent and self.parent.is_alive()):
            return
        self.close()
        forked = any(forks(planned.on(self.side), self.plan) for planned in self.plan.cases)
        wants_torch = self.environment.inventory.has_torch and forked
        preloads = ["numpy.random"] if wants_torch else []
        # Some of these ask for the GPU as they load, and CUDA does not survive a fork after that.
        for backend in (
            self.plan.backends if wants_torch and self.plan.suite.device == "cpu" else ()
        ):
            preloads += self.project.backends[backend].preloads
        # OpenBLAS starts its threads when it is loaded, and a parent must have none.
        variables = self._variables(blas_threads=1) | {"PYTHONHASHSEED": str(round_number)}
        self.parent = Interpreter(
            self.loop,
            supervised.Command([self.python], self.project.root, variables),
            self._log("parent"),
            f"round {round_number}",
            imports=["torch"] if wants_torch else [],
            preloads=preloads if self.preloads else [],
        )

    def await_parent(self, round_number: int) -> None:
        if not (parent := self.parent) or self.broken:
            return
        usual = max(self.plan.timeout, _LEAST_IMPORT_TIMEOUT)
        try:
            parent.await_imports(self.plan.project.import_timeout or usual)
        except Stop as stop:
            self.close()
            if parent.has_imported and self.preloads:
                # Only the arms that need the faulty module should meet it.
                self.preloads = False
                self.open(round_number)
                self.await_parent(round_number)
            else:
                self._break(stop, parent.log.path)

    def close(self) -> None:
        while self.collectors:
            self.collectors.popitem()[1].close()
        if self.parent:
            self.parent.close()
            self.parent = None
        for trace in self.traces.values():
            trace.close()
