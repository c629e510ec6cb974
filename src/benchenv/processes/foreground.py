"""Runs a command that has the user's terminal."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from benchenv.errors import UsageError
from benchenv.processes import interrupts
from benchenv.worker.process import tree

# A measured arm has no terminal, so a toolchain's variables lack these.
_OF_THE_TERMINAL = (
    *("TERM", "COLORTERM", "COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR"),
    *("DISPLAY", "PAGER", "EDITOR", "PYTHONBREAKPOINT"),
)


@contextlib.contextmanager
def leaving_no_process() -> Iterator[None]:
    """Ends what the commands inside have left running, as when one has crashed."""
    tree.adopt_orphans()
    earlier = tree.children()
    try:
        yield
    finally:
        tree.sweep(keep=earlier)


def run(argv: Sequence[str], variables: Mapping[str, str], cwd: Path | None = None) -> int:
    """Returns its exit code, which is negative for a signal. Raises UsageError."""
    own = {name: os.environ[name] for name in _OF_THE_TERMINAL if name in os.environ}
    try:
        process = subprocess.Popen(argv, env=own | dict(variables), cwd=cwd)
    except OSError as error:
        raise UsageError(
            f"cannot start {argv[0]}: {error.strerror}; give its path, or add its package to the "
            "toolchain's requires"
        ) from None

    def pass_on(number: int, _frame: object) -> None:
        if number != signal.SIGINT:  # the terminal sends that to both, and a debugger survives it
            process.send_signal(number)

    with interrupts.handled_by(pass_on):
        return process.wait()
