"""Small pieces of messages."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_WORKFLOW_COMMAND = re.compile(r"^(\s*:)(?=:)|(##)(?=\[)")


def printable(text: str) -> str:
    """Escapes text to one line that can control neither a terminal nor a CI runner."""
    spelled = _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _WORKFLOW_COMMAND.sub(lambda match: f"{match[0]} ", spelled)


def printable_lines(text: str) -> str:
    """Escapes text as `printable` does, but keeps its line breaks and tabs."""
    return "".join(
        part if part in "\t\n" else printable(part) for part in re.split("([\t\n])", text)
    )


def plural(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 's'}"


def brief(items: Sequence[str], most: int = 5) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def suggest(word: str, known: Iterable[str]) -> str:
    """Returns a hint with the nearest valid name, or else with the list of valid names."""
    names = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(word.lower(), names, n=1):
        return f"did you mean {names[close[0]]!r}?"
    return f"choose from {brief(sorted(names.values()), 30)}" if names else "there are none"


def differing(before: Mapping[str, Any], after: Mapping[str, Any]) -> list[str]:
    """Returns one phrase for each difference between two tables, such as "torch 1 -> 2"."""
    found = []
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name), after.get(name)
        if isinstance(old, list) and isinstance(new, list):
            found += [f"{name} lost {item}" for item in old if item not in new]
            found += [f"{name} gained {item}" for item in new if item not in old]
        elif (old is None) != (new is None):
            found.append(f"{name} {new} added" if old is None else f"{name} {old} removed")
        elif old != new:
            found.append(f"{name} {old} -> {new}")
    return found
