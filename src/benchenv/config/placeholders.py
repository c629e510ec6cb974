"""Checks and fills the `{name}` placeholders in the words of a command."""

import itertools
import json
import re
from collections.abc import Collection, Iterable, Mapping

from benchenv.config.tables import Place
from benchenv.config.values import Command
from benchenv.wording import suggest

FOR_SUITES = ("python", "workdir", "device", "dtype", "threads")
FOR_SCENARIOS = (*FOR_SUITES, "batch")

# Other braces stay text, so JSON, Python literals and a shell's ${NAME} need no escaping.
_PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w-]*\})\}|(?<!\$)\{([^\W\d][\w-]*)\}")


def is_name(word: str) -> bool:
    return re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]*", word) is not None


def spell(value: object) -> str:
    """Returns a parameter's value as it is written in a case's name or in a command."""
    if isinstance(value, str):
        return value
    return json.dumps(value, separators=(",", ":"), sort_keys=True, ensure_ascii=False)


def check(commands: Iterable[Command], known: Collection[str], place: Place) -> None:
    for word in itertools.chain(*commands):
        for _, name in _PLACEHOLDER.findall(word):
            if name and name not in known:
                place.complain(
                    f"unknown placeholder {{{name}}}; {suggest(name, known)} "
                    f"(for the text itself, write {{{{{name}}}}})"
                )


def fill(command: Command, settings: Mapping[str, object]) -> list[str]:
    """Fills in the placeholders. Raises KeyError for an artifact that the toolchain lacks."""
    return [
        _PLACEHOLDER.sub(lambda match: match[1] or spell(settings[match[2]]), word)
        for word in command
    ]
