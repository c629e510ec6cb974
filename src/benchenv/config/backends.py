"""The `[backends.NAME]` tables, and the names of backends."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

from benchenv.config import values
from benchenv.config.tables import Place, key, read_keys
from benchenv.wording import suggest
from benchenv.worker.backends import BACKENDS, Backend


def name(value: Any) -> str:
    return values.text(value).lower().replace("_", "-")


def unknown(names: Iterable[str], known: Mapping[str, Backend]) -> list[str]:
    """Returns an error message for each name that is not a known backend."""
    return [f"unknown backend {n!r}; {suggest(n, known)}" for n in names if n not in known]


def _entry(value: Any) -> str:
    entry = values.text(value)
    if not re.fullmatch(r"\w+(\.\w+)*:\w+", entry):
        raise ValueError(f'expected "module:function", as in "_backends:compile", not {value!r}')
    return entry


def options(value: Any) -> Mapping[str, Any]:
    return values.table(values.plain(value))


@dataclasses.dataclass(frozen=True)
class _Keys:
    entry: str | None = key(_entry)
    modes: tuple[str, ...] | None = key(values.many(values.mode))
    devices: tuple[str, ...] | None = key(values.many(values.device))
    needs: tuple[str, ...] | None = key(values.many(values.module))
    parallel: bool | None = key(values.boolean)
    options: Mapping[str, Any] | None = key(options)


def read_backends(tables: Any, place: Place) -> dict[str, Backend]:
    """Returns the built-in backends, followed by the project's own."""
    backends = dict(BACKENDS)
    for spelled, table in place.table(tables).items():
        at = place / spelled
        section = table if isinstance(table, dict) else {"entry": table}
        found = read_keys(_Keys, section, at)
        if at.parse(values.name, spelled) and name(spelled) in backends:
            at.complain("there is a backend of that name already; choose another")
        elif "entry" not in map(str.lower, section):
            at.complain('give entry = "module:function"')
        found["packages"] = found.pop("needs", ())
        # Unless it is marked as parallel, assume that it times things while it compiles.
        backends[name(spelled)] = Backend(
            **{"entry": "", **found}, takes_options=True, tunes=not found.get("parallel")
        )
    return backends
