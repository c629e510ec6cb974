"""One call of `uv pip compile`."""

import dataclasses
import json
import re
import sys
import tempfile
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv.environments.context import ProvisionContext
from benchenv.environments.locks.lock_files import Pin, parse_pins
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import wheels
from benchenv.environments.packages.wheels import Wheel
from benchenv.errors import ProvisionError

_PROJECT = "benchenv-toolchain"


@dataclasses.dataclass(frozen=True)
class Index:
    name: str
    url: str
    is_flat: bool = False


@dataclasses.dataclass(frozen=True)
class Resolution:
    pins: dict[str, Pin]
    required_by: dict[str, set[str]]
    indexes: dict[str, str]  # the URL that each package was found on
    withheld: set[str]  # those of the withheld packages that are needed


@dataclasses.dataclass(frozen=True)
class Compilation:
    """What uv is asked to resolve. uv settles the requirements in their order."""

    requirements: Sequence[str]
    options: Sequence[str]
    local: Sequence[Wheel]
    # uv ties only a direct requirement to an index. None stands for the wheel folders.
    tied: Mapping[str, Index | None]
    preferred: Mapping[str, Pin] = dataclasses.field(default_factory=dict)
    constraints: Sequence[str] = ()
    excluded: Collection[str] = ()
    withheld: Collection[str] = ()  # must not be looked for on any index

    def run(self, context: ProvisionContext, target: Target, log: Path, task: str) -> Resolution:
        """Raises ProvisionError with uv's explanation."""
        with tempfile.TemporaryDirectory(prefix="benchenv-") as name:
            scratch = Path(name)
            folder = wheels.gather(self.local, scratch / "wheels")
            files = {
                "pyproject.toml": self._project(folder),
                "pins.txt": "".join(map(str, self.preferred.values())),
                "excludes": "\n".join(self.excluded),
                "constraints": "\n".join(self.constraints),
                "overrides": "\n".join(_placeholder(name, scratch) for name in self.withheld),
            }
            for file, text in files.items():
                (scratch / file).write_text(text, encoding="utf-8")
            output, lists = scratch / "pins.txt", ("excludes", "constraints", "overrides")
            arguments: list[str | Path] = [
                *("pip", "compile", scratch / "pyproject.toml", "--output-file", output, "--quiet"),
                *("--generate-hashes", "--no-header", "--emit-index-annotation"),
                *(f"--{name}={scratch / name}" for name in lists if files[name]),
                *("--python", sys.executable, "--python-version", target.python),
                *("--python-platform", target.uv_platform, f"--find-links={folder}"),
                *self.options,
            ]
            # torch's wheels ask for a newer macOS than uv assumes.
            context.uv(arguments, log, task, {"MACOSX_DEPLOYMENT_TARGET": "14.0"})
            try:
                return self._parse(output.read_text(encoding="utf-8"))
            except ValueError as error:
                raise ProvisionError(f"cannot {task}: {error}") from None

    def _project(self, folder: Path) -> str:
        folders = Index("benchenv-folders", folder.as_uri(), is_flat=True)
        tied = {package: index or folders for package, index in self.tied.items()}
        lines = ["[project]", f'name = "{_PROJECT}"', 'version = "0"']
        lines.append(f"dependencies = {json.dumps(self.requirements)}")
        for index in {index.name: index for index in tied.values()}.values():
            lines += ["[[tool.uv.index]]", f"name = {json.dumps(index.name)}", "explicit = true"]
            lines.append(f"url = {json.dumps(index.url)}")
            lines.append(f'format = "{"flat" if index.is_flat else "simple"}"')
        lines.append("[tool.uv.sources]")
        lines += [f"{name}.index = {json.dumps(index.name)}" for name, index in tied.items()]
        return "\n".join(lines)

    def _parse(self, output: str) -> Resolution:
        """Each package has its pin, and then the comments `via PACKAGES` and `from INDEX`."""
        found = Resolution({}, {}, {}, set())
        for block in filter(str.strip, re.split(r"\n(?=\S)", output)):
            name = canonicalize_name(re.split(r"[= ]", block)[0])
            if name in self.withheld:
                found.withheld.add(name)
                continue
            found.pins.update(parse_pins(block))
            requirers = re.findall(r"^ +# (?:via |  )([\w.-]+)$", block, re.MULTILINE)
            found.required_by[name] = set(requirers)
            if index := re.search(r"^ +# from (\S+)", block, re.MULTILINE):
                found.indexes[name] = index[1]
        return found


def _placeholder(name: str, scratch: Path) -> str:
    """Returns an override by an empty package, which shows in the output only if it is needed."""
    folder = scratch / "withheld" / name
    folder.mkdir(parents=True)
    (folder / "pyproject.toml").write_text(f'[project]\nname = "{name}"\nversion = "0"\n')
    return f"{name} @ {folder.as_uri()}"
