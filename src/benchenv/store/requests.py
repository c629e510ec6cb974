"""Requests as they are stored. Format 1 has only a command line, which is read here."""

import argparse
import dataclasses
from collections.abc import Sequence
from typing import Any, TypeVar

from benchenv.config import suites, values
from benchenv.errors import UsageError
from benchenv.model.request import Request, Search
from benchenv.processes.secrets import storable_argument

T = TypeVar("T", Request, Search)
# The flags that were ever stored without a request. These tables do not follow new flags.
_SWITCHES = (
    *("quick", "locked", "offline", "allow-skip", "strict", "allow-undecided", "tracked-only"),
    *("cold", "flush-l2", "git", "json"),
)
_VALUES: dict[str, values.Parser[Any]] = {
    **dict.fromkeys(("interpreter", "out", "resume", "suite", "good", "bad"), str),
    **dict.fromkeys(("rounds", "batch", "compile-batch", "slurm"), values.count),
    **dict.fromkeys(("timeout", "time"), values.duration),
    "against": suites.against,
    "threshold": values.percentage,
    "jobs": values.jobs,
    "shard": values.shard,
    "name": values.name,
    "package": values.package,
}


def storable(request: Request) -> Request:
    """Without secrets, and without what the run's folder says already."""
    return without_secrets(dataclasses.replace(request, out=None, arguments=()))


def without_secrets(given: T) -> T:
    clean: dict[str, Any] = {}
    for name, value in vars(given).items():
        if isinstance(value, str):
            clean[name] = storable_argument(value)
        elif isinstance(value, list):
            clean[name] = list(map(storable_argument, value))
    return dataclasses.replace(given, **clean)


def restored(request: Request | None, arguments: Sequence[str]) -> Request:
    """Takes the two as a file has them. Raises UsageError if the command line is damaged."""
    return dataclasses.replace(request or _parsed(Request, arguments), arguments=arguments)


def restored_search(search: Search | None, arguments: Sequence[str]) -> Search:
    return search or _parsed(Search, arguments)


def _parsed(kind: type[Any], arguments: Sequence[str]) -> Any:
    parser = argparse.ArgumentParser(argument_default=argparse.SUPPRESS, exit_on_error=False)
    parser.add_argument("words", nargs="*", default=[])
    parser.add_argument("-t", "--toolchain", dest="toolchains", action="append")
    parser.add_argument("-b", "--backend", dest="backends", action="append", type=suites.backend)
    parser.add_argument("--only", action="append")
    for name in _SWITCHES:
        parser.add_argument(f"--{name}", action="store_true")
    for name, parse in _VALUES.items():
        parser.add_argument(f"--{name}", type=parse)
    try:
        given = vars(parser.parse_known_intermixed_args(arguments)[0])
    except argparse.ArgumentError as error:
        raise UsageError(f"the stored command line is damaged ({error}); start again") from None
    command, *rest = given.pop("words") or ["run"]
    given["command"] = command
    if rest:
        given[{"reproduce": "run", "bisect": "case"}.get(command, "suite")] = rest[0]
    return kind(**{f.name: given[f.name] for f in dataclasses.fields(kind) if f.name in given})
