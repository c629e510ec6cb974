"""The lock file: a requirements file of names, versions and hashes, headed by its recipe."""

import dataclasses
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from benchenv.config.toolchains import FAMILY
from benchenv.environments.packages import torch_builds
from benchenv.errors import ProvisionError, require_format
from benchenv.files import shown

FORMAT = 1
TORCH_INDEX = "torch index"  # as an origin
_OPTIONAL = ("declined", "origins", "machine", "left_out")  # lines of the header
_PIN = re.compile(r"([\w.-]+)===?(\S+)((?:\s+--hash=\w+:\w+)*)")


@dataclasses.dataclass(frozen=True)
class Pin:
    name: str
    version: Version
    hashes: tuple[str, ...]

    def __str__(self) -> str:
        lines = [torch_builds.exact(self.name, self.version), *(f"--hash={h}" for h in self.hashes)]
        return " \\\n    ".join(lines) + "\n"


@dataclasses.dataclass(frozen=True)
class Lock:
    recipe: Mapping[str, Any]
    pins: Mapping[str, Pin]
    # The versions in the project's own lock that the recipe does not allow.
    declined: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Where each package is from, unless that is the default index or it is in FAMILY.
    origins: Mapping[str, str] = dataclasses.field(default_factory=dict)
    machine: Mapping[str, str] = dataclasses.field(default_factory=dict)  # which resolved it
    # Why the requirements of a model of TorchBench are not among the pins, by its name.
    left_out: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @property
    def family(self) -> set[str]:
        """The packages that come from torch's index, if the toolchain has torch."""
        return {
            name for name in self.pins if name in FAMILY or self.origins.get(name) == TORCH_INDEX
        }

    @property
    def versions(self) -> dict[str, str]:
        return {name: str(pin.version) for name, pin in self.pins.items()}

    def __str__(self) -> str:
        header = (
            f"# benchenv lock, format {FORMAT}. Change the toolchain's recipe, not this file.\n"
            f"# recipe: {json.dumps(self.recipe, sort_keys=True)}\n"
        )
        for name in _OPTIONAL:
            if table := getattr(self, name):
                header += f"# {name}: {json.dumps(table, sort_keys=True)}\n"
        return header + "".join(map(str, self.pins.values()))


def parse_pins(text: str) -> dict[str, Pin]:
    pins = {}
    for line in re.sub(r"\\\r?\n", " ", text).splitlines():
        if not (line := line.partition("#")[0].strip()):
            continue
        try:
            if not (match := _PIN.fullmatch(line)):
                raise InvalidVersion
            name = canonicalize_name(match[1])
            pins[str(name)] = Pin(name, Version(match[2]), tuple(re.findall(r"=(\S+)", match[3])))
        except InvalidVersion:
            raise ValueError(f"{line[:60]!r} is not an exact version with hashes") from None
    return pins


def _in_header(name: str, text: str) -> Any:
    found = re.search(rf"^# {name}: (\{{.*\}})\s*$", text, re.MULTILINE)
    return json.loads(found[1]) if found else {}


def read_lock(path: Path) -> Lock | None:
    """Returns None if there is no such file. Raises ProvisionError if it is damaged."""
    try:
        text = path.read_text(encoding="utf-8-sig")
        found = re.search(r"^# benchenv lock, format (\d+)", text, re.MULTILINE)
        require_format(int(found[1]) if found else 0, FORMAT, shown(path), ProvisionError)
        optional = {name: _in_header(name, text) for name in _OPTIONAL}
        return Lock(_in_header("recipe", text), parse_pins(text), **optional)
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise ProvisionError(
            f"{shown(path)} is damaged: {error}; restore it, or delete it to lock afresh"
        ) from None
