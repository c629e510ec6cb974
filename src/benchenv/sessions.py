"""Nox sessions. `register()` is all that a noxfile needs to call."""

import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import nox
import nox.registry

from benchenv import cli
from benchenv.cli.parser import split_run_flags
from benchenv.config.project import find_configuration
from benchenv.errors import BenchenvError, Exit

__all__ = ["register"]

_Arguments = Callable[[Sequence[str]], list[str]]


def register(prefix: str = "") -> None:
    """Adds a session for each suite, and `baseline`, `setup` and `clean`.

    Call it after your own sessions: a name that is taken stays yours. None runs by default.
    """
    try:
        # Only names are read here, so that a mistake elsewhere leaves other sessions usable.
        _, table = find_configuration(Path.cwd())
    except BenchenvError as error:
        print(f"benchenv: error: {error}", file=sys.stderr)
        raise SystemExit(error.exit) from None
    suites, toolchains = (
        found if isinstance(found := table.get(name), dict) else {}
        for name in ("suites", "toolchains")
    )

    def add(name: str, purpose: str, arguments: _Arguments) -> None:
        def session(session: nox.Session) -> None:
            call(session, arguments)

        session.__doc__ = purpose
        if prefix + name not in nox.registry.get():
            # benchenv owns the environments: Nox would reuse one whose pins have changed.
            nox.session(name=prefix + name, python=False, default=False, allow_parallel=False)(
                session
            )

    # A suite may be called baseline too, and then the session runs that suite and saves it.
    own = ["baseline"] * ("baseline" in suites)
    add("baseline", "Measure, and save the run as the baseline.", _passing("baseline", *own))
    for name, suite in suites.items():
        described = isinstance(suite, dict) and suite.get("description")
        add(name, str(described or f"Run the suite {name}."), _passing("run", name))
    add("setup", "Build the first toolchain's environment.", _providing(list(toolchains)[:1]))
    add("clean", "Remove environments and caches; keep runs and baselines.", lambda _: ["clean"])


def _passing(*words: str) -> _Arguments:
    return lambda flags: [*words, *flags]


def _providing(toolchains: Sequence[str]) -> _Arguments:
    def arguments(flags: Sequence[str]) -> list[str]:
        options, rest = split_run_flags(flags)
        switches = [f"--{name}" for name in ("locked", "offline") if getattr(options, name)]
        return ["provision", *(options.toolchains or toolchains), *rest, *switches]

    return arguments


def call(session: nox.Session, arguments: _Arguments) -> None:
    """Runs a command in Nox's own process, since Nox would kill a child before it had saved."""
    try:
        outcome = cli.invoke(arguments(session.posargs))
    except BenchenvError as error:
        session.error(str(error))
    if outcome.exit == Exit.INTERRUPTED:
        raise KeyboardInterrupt
    if outcome.exit == Exit.SKIPPED and not os.environ.get("CI"):
        session.skip(outcome.words)
    if outcome.exit:
        session.error(f"{outcome.words} [exit {int(outcome.exit)}]")
