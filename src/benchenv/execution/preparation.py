"""Runs a suite's `prepare` commands on one side."""

import os
import shlex
from collections.abc import Sequence

from benchenv.config import placeholders
from benchenv.environments import caches
from benchenv.execution.sides import SideSetup, lacks_artifact
from benchenv.files import remove, slug
from benchenv.processes import supervised
from benchenv.processes.traces import Trace
from benchenv.worker.outcomes import Stop


def commands_of(setup: SideSetup) -> Sequence[tuple[str, ...]]:
    return setup.project.suites.get(str(setup.plan.suite.name), setup.plan.suite).prepare


def prepare(setup: SideSetup, trace: Trace | None) -> bool:
    """Returns True if there are commands and all work. A failure marks the side as broken."""
    workdir = setup.folder / "work" / f"{slug(setup.side.label)}.prepare"
    remove(workdir)  # a killed attempt may have left it
    for words in commands_of(setup):
        caches.repair(setup.environment.variables)
        workdir.mkdir(parents=True, exist_ok=True)
        try:
            argv = placeholders.fill(words, setup.placeholders(workdir))
        except KeyError as error:
            setup.broken = lacks_artifact(error), None
            return False
        subject = f"the suite's prepare command `{shlex.join(words)}`"
        if failure := _run(setup, argv, subject, trace):
            setup.mark_broken(failure, setup.log("prepare"))
            return False
    return bool(commands_of(setup))


def _run(setup: SideSetup, argv: list[str], subject: str, trace: Trace | None) -> Stop | None:
    root = setup.project.root
    command = supervised.Command(argv, root, setup.variables(), trace=trace)
    if trace:  # without the kernel's reports, these are the only files that it is known to read
        for file in filter(os.path.isfile, (root / word for word in argv)):
            trace.note(str(file), os.O_RDONLY, exists=True)
    done = supervised.run(setup.loop, command, setup.log("prepare"), setup.plan.timeout, subject)
    if trace:
        trace.close()
        trace_may_be_the_cause = trace.met_setuid or "Interrupted system call" in done.output
        if done.failure and trace_may_be_the_cause:
            return _run(setup, argv, subject, None)
    return done.failure
