"""The `[deps.NAME]` and `[hardware.NAME]` tables."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

from benchenv.config import placeholders, values
from benchenv.config.tables import Place, key, read_keys

DEVICE_FLAG = "device_type_flag"  # an output of build-binaries, beside the artifacts


def _artifact(name: str, path: Any) -> tuple[str, str]:
    if not placeholders.is_name(name) or name in (*placeholders.FOR_SCENARIOS, DEVICE_FLAG):
        raise ValueError(f"{name!r} cannot name an artifact; use another word, as in runner")
    parts = PurePath(values.text(path)).parts
    if not parts or os.path.isabs(values.text(path)) or ".." in parts:
        raise ValueError(f"{name} must be a path inside the dep's folder, not {path!r}")
    return name, values.text(path)


def _artifacts(value: Any) -> Mapping[str, str]:
    return values.each_entry(_artifact, value)


def _git_word(value: Any) -> str:
    word = values.text(value)
    if word.startswith("-"):
        raise ValueError(f"{word!r} would be taken for one of git's options")
    return word


@dataclasses.dataclass(frozen=True)
class Dep:
    """Something that is built from source inside a toolchain."""

    name: str
    path: str | None = key(values.text)
    git: str | None = key(_git_word)
    rev: str = key(_git_word, "HEAD")
    extras: tuple[str, ...] = key(values.many(values.name), ())
    after: tuple[str, ...] = key(values.many(values.text), ())
    build: tuple[values.Command, ...] | None = key(values.commands)
    artifacts: Mapping[str, str] = key(_artifacts, {})
    env: Mapping[str, str] = key(values.variables, {})
    timeout: float = key(values.duration, 3600.0)
    memory: int | None = key(values.size)


@dataclasses.dataclass(frozen=True)
class Hardware:
    """What `build-binaries` builds for one kind of machine."""

    name: str
    toolchain: str | None = key(values.text)
    device: str = key(values.device, "cpu")
    platform: str | None = key(values.platform)
    deps: tuple[str, ...] = key(values.many(values.text), ())
    env: Mapping[str, str] = key(values.variables, {})


def read_dep(name: str, table: Mapping[str, Any], place: Place, root: Path) -> Dep:
    found = read_keys(Dep, table, place)
    given = {spelled.lower() for spelled in table}
    if len(given & {"path", "git"}) != 1:
        place.complain('give either path = "FOLDER" or git = "URL"')
    elif "rev" in found and "git" not in given:
        (place / "rev").complain("only a git dep has a rev; a path is used as it is")
    if "extras" in found and "build" in found:
        (place / "extras").complain("only a Python package has extras; remove this or build")
    if "path" in found:
        found["path"] = os.path.abspath(root / os.path.expanduser(found["path"]))
    return Dep(name, **found)
