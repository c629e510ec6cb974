"""Finds the operators among the events of torch's profiler."""

from collections.abc import Iterable, Iterator
from typing import Any


def outermost(events: Iterable[Any]) -> list[Any]:
    """The operators that no other operator has called."""
    found = (event for event in events if _is_operator(event.name))
    return [event for event in found if not any(map(_is_operator, callers(event)))]


def _is_operator(name: str) -> bool:
    namespace, _, operator = name.partition("::")
    return namespace.isidentifier() and operator.replace(".", "").isidentifier()


def callers(event: Any) -> Iterator[str]:
    while event := event.cpu_parent:
        yield event.name
