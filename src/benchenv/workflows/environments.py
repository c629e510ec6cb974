"""The commands that lock, build and remove environments and deps."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchenv.config.loading import load_project
from benchenv.config.project import Project
from benchenv.environments import cleaning, guards, pretrained
from benchenv.environments import provision as provisioning
from benchenv.environments.context import ProvisionContext, learn_secrets
from benchenv.environments.deps.clones import Clone
from benchenv.environments.deps.dep_sources import locate
from benchenv.environments.locks.locking import (
    ask_backends,
    ensure_lock,
    lock_path,
    remember_requirements,
)
from benchenv.environments.locks.targets import Target
from benchenv.errors import Declined, Exit, Outcome, ProvisionError, UsageError
from benchenv.files import shown
from benchenv.model.pretrained import HubModel
from benchenv.model.request import Request
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.secrets import redact
from benchenv.reports.terminal import Terminal
from benchenv.reports.terminal.progress import progress_on
from benchenv.wording import plural

_Work = Callable[[ProvisionContext, str, Path], None]


@contextlib.contextmanager
def provision_context(
    project: Project, request: Request, terminal: Terminal | None = None
) -> Iterator[ProvisionContext]:
    learn_secrets(project)
    with progress_on(terminal or Terminal()) as progress:
        say, loop = progress.say, EventLoop(progress.refresh)
        yield ProvisionContext(
            project,
            loop,
            say,
            lambda _, text: say(text),
            progress.doing,
            request.locked,
            request.offline,
        )


def _for_each(project: Project, request: Request, names: Sequence[str], work: _Work) -> Outcome:
    """Does the work for each name. One failure does not stop the others."""
    failed, skipped = [], []
    with provision_context(project, request) as context:
        if not names:
            context.say(f"nothing for {request.command} to do in this project")
        for name in names:
            context.doing(name)
            try:
                work(context, name, provisioning.default_log(project, name))
            except Declined as error:
                skipped.append(f"{name}: {redact(str(error))}")
                context.say(f"skipped: {skipped[-1]}")
            except ProvisionError as error:
                failed.append(f"{name}: {redact(str(error))}")
                context.say(f"error: {failed[-1]}")
    if failed:
        return Outcome(Exit.ENVIRONMENT, failed[0])
    return Outcome(Exit.SKIPPED, skipped[0]) if skipped else Outcome(Exit.OK)


def _toolchains(project: Project, request: Request) -> list[str]:
    return [project.toolchain(name).name for name in request.toolchains or project.toolchains]


def lock(request: Request, upgrade: bool) -> Outcome:
    if upgrade and request.locked:
        raise UsageError("--upgrade changes locks and --locked forbids that; give one of them")
    project, work = load_project(Path.cwd()), functools.partial(_lock, upgrade=upgrade)
    return _for_each(project, request, _toolchains(project, request), work)


def _lock(context: ProvisionContext, name: str, log: Path, upgrade: bool = False) -> None:
    project, toolchain = context.project, context.project.toolchain(name)
    if toolchain.interpreter:
        context.say(f"{name}: an interpreter is used as it is, and has no lock")
        return
    sources = locate(context, toolchain, log)
    recipe, here = project.recipe_for(toolchain), Target.of(toolchain)
    sources = remember_requirements(project, toolchain, here, sources)
    sources = ask_backends(context, recipe, log, sources, even_if_locked=True)
    if any(source.computes_requirements and not source.was_asked for source in sources):
        _provision(context, name, log)  # only a build reveals them
        sources = remember_requirements(project, toolchain, here, sources)
    for platform in project.platforms or [None]:
        target = Target.of(toolchain, platform)
        pins = ensure_lock(context, recipe, target, log, sources, upgrade).pins
        context.say(f"{name}: {plural(len(pins), 'package')} locked for {target.suffix}")


def provision(request: Request, models: bool) -> Outcome:
    project = load_project(Path.cwd())
    scenarios = [each for found in project.scenarios.values() for each in found] if models else []
    wanted = list(dict.fromkeys(model for each in scenarios for model in each.models))
    work = functools.partial(_provision, models=wanted)
    return _for_each(project, request, _toolchains(project, request), work)


def _provision(
    context: ProvisionContext, name: str, log: Path, models: Sequence[HubModel] = ()
) -> None:
    with provisioning.provisioned(context, context.project.toolchain(name), log) as environment:
        for model in models if "huggingface-hub" in environment.inventory.packages else ():
            pretrained.fetch(context, environment, model, log)
        context.say(f"{name}: ready, {shown(environment.python)}")


def build_deps(request: Request) -> Outcome:
    project = load_project(Path.cwd())
    names = [n for n in _toolchains(project, request) if project.deps_of(project.toolchain(n))]
    return _for_each(project, request, names, _provision)


def clone_deps(request: Request) -> Outcome:
    project, pull = load_project(Path.cwd()), request.command == "pull-deps"
    names = [name for name, dep in project.deps.items() if dep.git]
    return _for_each(project, request, names, functools.partial(_clone, pull=pull))


def _clone(context: ProvisionContext, name: str, log: Path, pull: bool) -> None:
    project, clone = context.project, Clone.of(context, context.project.deps[name], log)
    with guards.exclusive(context, f"dep {name}", "clone"):
        commit = clone.ensure(pull)
    context.say(f"{name}: at {commit[:12]} in {shown(clone.folder)}")
    if not pull:
        return
    for toolchain in project.toolchains.values():
        # Its requirements may have moved with it. A lock that does not exist yet can wait.
        uses = clone.dep in project.deps_of(toolchain) and not toolchain.interpreter
        recipe = project.recipe_for(toolchain)
        if uses and not recipe.moves and lock_path(project, recipe, Target.of(recipe)).exists():
            _lock(context, toolchain.name, log)


def clean(_request: Request) -> Outcome:
    print("\n".join(cleaning.clean(load_project(Path.cwd()))) or "nothing to remove")
    return Outcome(Exit.OK)
