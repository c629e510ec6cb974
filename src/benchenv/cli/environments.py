"""`benchenv lock`, `benchenv provision` and `benchenv clean`."""

import functools
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from benchenv.cli import Outcome
from benchenv.config.project import load_project
from benchenv.config.toolchains import Toolchain
from benchenv.environments import provision as provisioning
from benchenv.environments.locking import ensure_lock
from benchenv.environments.targets import Target
from benchenv.environments.workshop import Workshop
from benchenv.errors import Exit, ProvisionError, UsageError
from benchenv.files import shown
from benchenv.processes.reactor import Reactor
from benchenv.processes.secrets import redact
from benchenv.reports.progress import progress_on
from benchenv.reports.terminal import open_console


def lock(options: Namespace) -> Outcome:
    if options.upgrade and options.locked:
        raise UsageError("--upgrade changes locks and --locked forbids that; give one of them")
    return _for_each(options, functools.partial(_lock, upgrade=options.upgrade))


def provision(options: Namespace) -> Outcome:
    return _for_each(options, _provision)


def _lock(shop: Workshop, toolchain: Toolchain, log: Path, upgrade: bool) -> None:
    if toolchain.interpreter:
        shop.say(f"{toolchain.name}: an interpreter is used as it is, and has no lock")
        return
    for platform in shop.project.platforms or [None]:
        target = Target.of(toolchain, platform)
        pins = ensure_lock(shop, toolchain, target, log, upgrade).pins
        shop.say(f"{toolchain.name}: locked for {target.suffix}, packages: {len(pins)}")


def _provision(shop: Workshop, toolchain: Toolchain, log: Path) -> None:
    with provisioning.provisioned(shop, toolchain, log) as environment:
        shop.say(f"{toolchain.name}: ready, {shown(environment.python)}")


def _for_each(options: Namespace, work: Callable[[Workshop, Toolchain, Path], None]) -> Outcome:
    """One toolchain's failure does not stop the others."""
    project = load_project(Path.cwd())
    toolchains = [project.toolchain(name) for name in options.toolchains or project.toolchains]
    failed = []
    with progress_on(open_console()) as progress:
        reactor = Reactor(progress.refresh)
        shop = Workshop(
            project, reactor, progress.say, progress.say, options.locked, options.offline
        )
        for toolchain in toolchains:
            progress.doing(toolchain.name)
            try:
                work(shop, toolchain, provisioning.default_log(project, toolchain))
            except ProvisionError as error:
                progress.say(f"{toolchain.name}: {redact(str(error))}", "red")
                failed.append(toolchain.name)
    if failed:
        return Outcome(Exit.ENVIRONMENT, f"could not {options.command} {', '.join(failed)}")
    return Outcome(Exit.OK)


def clean(_options: Namespace) -> Outcome:
    removed = provisioning.clean(load_project(Path.cwd()))
    print("\n".join(f"removed {shown(folder)}" for folder in removed) or "nothing to remove")
    return Outcome(Exit.OK)
