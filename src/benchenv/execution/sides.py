"""One side of a run, once its environment is built: its folders, variables and imports."""

import dataclasses
import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path

from benchenv.config.project import Project
from benchenv.environments.environment import Environment
from benchenv.environments.variables import without_spaces
from benchenv.errors import ProvisionError
from benchenv.execution.tracing import lent_benchmarks
from benchenv.files import slug
from benchenv.model.cases import Arm, Side
from benchenv.model.pretrained import HubModel
from benchenv.planning.cases import WITH_NEW_FILES
from benchenv.planning.plan import Plan
from benchenv.processes import interrupts
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.traces import Trace
from benchenv.sources import git
from benchenv.sources.path_maps import top_of, tree_of
from benchenv.sources.scenario_folders import ScenarioFolder
from benchenv.worker.outcomes import Skip, Stop
from benchenv.worker.spec import ImportSpec


def not_prepared_again(side: Side, stop: Stop, log: Path | None) -> ProvisionError:
    """This ends the run. Recording a failure would lose the verdict of the finished rounds."""
    return ProvisionError(
        f"{side.label} cannot be prepared again: {stop.reason}; fix that, and resume the run", log
    )


def lacks_artifact(error: KeyError) -> Stop:
    return Skip(f"needs the artifact {error}, which no dep of this toolchain builds")


def _without_spaces(python: Path) -> str:
    """Torch passes its own folder to a compiler unquoted."""
    folder = python.parent.parent
    return str(without_spaces(folder) / python.relative_to(folder))


@dataclasses.dataclass
class SideSetup:
    side: Side
    environment: Environment
    plan: Plan
    loop: EventLoop
    folder: Path  # the run's
    scratch: Path
    lent_files: set[Path] = dataclasses.field(default_factory=set)  # today's benchmark files
    prepared: set[tuple[str, Arm]] = dataclasses.field(default_factory=set)  # by case
    # The folder of each pretrained model, or why it could not be fetched.
    models: dict[HubModel, Path | ProvisionError] = dataclasses.field(default_factory=dict)
    before_write: Callable[[str], None] = lambda _: None  # is told of a traced process's writes
    broken: tuple[Stop, Path | None] | None = None  # what stops all its arms, with a log

    @property
    def project(self) -> Project:
        return self.plan.project_of(self.side)

    @functools.cached_property
    def scenario_folder(self) -> ScenarioFolder:
        return ScenarioFolder(self.project)

    @functools.cached_property
    def python(self) -> str:
        return _without_spaces(self.environment.python)

    @functools.cached_property
    def base_python(self) -> str:
        """The toolchain's own Python, which does not have this side's deps."""
        return _without_spaces(self.environment.base_python or self.environment.python)

    @functools.cached_property
    def toolchain_sites(self) -> list[str]:
        """The folders of the locked packages, by each path that leads there."""
        environment = self.environment
        deps = environment.deps_site.resolve() if environment.deps_site else None
        real = {Path(site).resolve() for site in environment.inventory.sites} - {deps}
        linked = Path(self.base_python).parent.parent.glob("lib/*/site-packages")
        named = [*map(Path, environment.inventory.sites), *linked]
        return sorted(
            {str(p) for site in named if site.resolve() in real for p in (site, site.resolve())}
        )

    def own_folders(self) -> tuple[str, ...]:
        environment = self.environment
        made = (environment.cache, environment.variables["TMPDIR"], self.folder / "work")
        hubs = {each.parents[2] for each in self.models.values() if isinstance(each, Path)}
        return (
            *environment.inventory.sites,
            *map(str, (*made, *hubs, self.project.home / "builds")),
        )

    @functools.cached_property
    def _internal_folders(self) -> tuple[str, ...]:
        project, top = self.project, tree_of(self.project.original)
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

    def is_internal(self, path: Path) -> bool:
        """Whether a path belongs to an environment, a cache, git or a copy, and not to the user."""
        return f"{path}{os.sep}".startswith(self._internal_folders) or ".git" in path.parts

    def new_trace(self, name: str) -> Trace:
        file = self.scratch / "traces" / slug(f"{self.side.label}.{name}")
        trace = Trace(self.loop, file, self.environment.variables.get("PYTHONPYCACHEPREFIX", ""))
        trace.before_write = self.before_write
        if self.plan.settings.skip_unchanged and not self.side.is_past and sys.platform == "linux":
            trace.installed = self.toolchain_sites
        return trace

    def dep_modules(self) -> dict[str, str]:
        deps, site = self.environment.deps.values(), self.environment.deps_site
        return {module: str(site) for dep in deps for module in dep.modules}

    def has_import(self, origin: str) -> bool:
        return origin in self.project.imports.origins or origin.endswith(WITH_NEW_FILES)

    @functools.cached_property
    def _commit(self) -> str | None:
        project = self.project
        return project.replica.commit if project.replica else git.commit_of(project.root, "HEAD")

    def import_spec(self, origin: str) -> ImportSpec:
        project = self.project
        if origin.endswith(WITH_NEW_FILES):
            found = self.plan.project.imports.origins[origin.removesuffix(WITH_NEW_FILES)]
            root, top = lent_benchmarks.root_for(project), lent_benchmarks.tree_for(project)
        else:
            found, root, top = project.imports.origins[origin], project.root, top_of(project.root)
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
            roots=[str(root), str(project.original.root)],
            tops=[str(top), str(top_of(project.original.root))],
            toolchain=self.side.toolchain,
            commit=self._commit,
            modules=found.modules_named(self.plan.project.root, self.plan.request.only),
        )

    def log(self, name: str) -> Path:
        return self.folder / "logs" / f"{slug(self.side.label)}.{slug(name)}.log"

    def variables(self, blas_threads: int | None = None) -> dict[str, str]:
        threads = self.plan.settings.threads
        return {
            "OMP_NUM_THREADS": str(threads),
            "MKL_NUM_THREADS": str(threads),
            "OPENBLAS_NUM_THREADS": str(blas_threads or threads),
            **self.environment.variables,
        }

    def placeholders(self, workdir: Path) -> dict[str, object]:
        return {
            **self.environment.artifacts,
            "python": self.python,
            "workdir": str(workdir),
            "device": self.plan.suite.device,
            "dtype": self.plan.suite.dtype,
            "threads": self.plan.settings.threads,
        }

    def mark_broken(self, stop: Stop, log: Path) -> None:
        interrupts.await_own_signal(stop)
        self.broken = stop, log
