"""The command line, and the one place where errors become messages."""

import contextlib
import errno
import importlib
import logging
import os
import sys
import traceback
from collections.abc import Iterator, Sequence

from benchenv.cli.parser import parse
from benchenv.errors import INTERRUPTED, PREFIX, BenchenvError, Exit, Outcome
from benchenv.processes.interrupts import interruptible
from benchenv.processes.secrets import redact
from benchenv.wording import printable

_MACHINE_TROUBLE = {
    errno.ENOSPC: "free some space, or move environments with BENCHENV_HOME",
    errno.EDQUOT: "free some space, or move environments with BENCHENV_HOME",
    errno.EFBIG: "raise the limit on file sizes (ulimit -f)",
    errno.EMFILE: "raise the limit on open files (ulimit -n)",
    errno.ENFILE: "close other programs",
    errno.ENOMEM: "free some memory",
    errno.EAGAIN: "raise the limit on processes (ulimit -u)",
    errno.EIO: "check the disk",
    errno.ESTALE: "check the network file system",
    errno.ENOLCK: "set BENCHENV_HOME and --out to a file system that has locks",
    errno.ENAMETOOLONG: "use a shorter name or folder",
    errno.ELOOP: "fix the link",
    errno.EISDIR: "check the path",
    errno.EACCES: "check its permissions",
    errno.EPERM: "check its permissions",
    errno.EROFS: "set BENCHENV_HOME and --out to places that can be written",
    errno.ENOTDIR: "check the path",
    errno.EEXIST: "check the path",
}


def invoke(arguments: Sequence[str]) -> Outcome:
    """Runs one command. A traceback is shown only for a bug."""
    try:
        with interruptible():
            command = parse(arguments)
            with _logging(command.is_verbose):
                # Imported only now, so that each command pays for its own imports alone.
                module, _, function = command.workflow.partition(":")
                workflow = getattr(
                    importlib.import_module(f"benchenv.workflows.{module}"), function
                )
                outcome: Outcome = workflow(command.request, **command.others)
                return outcome
    except BenchenvError as error:
        return _complain(error.exit, str(error))
    except KeyboardInterrupt:
        return _complain(Exit.INTERRUPTED, INTERRUPTED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Outcome(Exit.INTERRUPTED, "its output was closed")
    except Exception as error:
        if isinstance(error, OSError) and (remedy := _MACHINE_TROUBLE.get(error.errno or 0)):
            where = f"{error.filename}: " if error.filename else ""
            parts = [f"{where}{error.strerror}", remedy, vars(error).get("next_step")]
            return _complain(Exit.ENVIRONMENT, "; ".join(filter(None, parts)))
        traceback.print_exc()
        return _complain(Exit.BUG, "this is a bug in benchenv; please report it with the above")


class _LogLines(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # sys.stderr is looked up each time, since a live progress line replaces it.
        line = f"{record.relativeCreated / 1000:7.3f}s {record.name}: {record.getMessage()}"
        print(printable(redact(line)), file=sys.stderr)


@contextlib.contextmanager
def _logging(is_verbose: bool) -> Iterator[None]:
    """Nox runs several commands in one process, so the logger is restored afterwards."""
    logger, handler = logging.getLogger("benchenv"), _LogLines()
    before = logger.level, logger.propagate
    if is_verbose:
        logger.addHandler(handler)
        logger.setLevel(logging.DEBUG)
    logger.propagate = False  # Nox's own handler would not hide secrets
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(before[0])
        logger.propagate = before[1]


def _complain(code: Exit, message: str) -> Outcome:
    message = "\n".join(map(printable, redact(message).split("\n")))
    print(PREFIX + message, file=sys.stderr)
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from benchenv.reports.exports import github  # which is slow to import

        print(github.annotation("error", f"benchenv: {message}"), file=sys.stderr)
    return Outcome(code, message.splitlines()[0].rstrip(":"))


def main(arguments: Sequence[str] | None = None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(errors="replace")
    return int(invoke(sys.argv[1:] if arguments is None else arguments).exit)
