"""Has uv turn a toolchain's recipe into exact versions with hashes."""

import contextlib
import json
import re
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchenv.config.toolchains import Toolchain
from benchenv.environments import torch_builds, wheels
from benchenv.environments.locks import Pin, parse_pins
from benchenv.environments.targets import Target
from benchenv.environments.torch_builds import FAMILY
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError
from benchenv.processes.secrets import redact


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _mentions(message: str, name: str) -> bool:
    return re.search(rf"(?<![\w-]){name}(?![\w-])", message) is not None


class Resolver:
    def __init__(self, shop: Workshop, toolchain: Toolchain, target: Target, log: Path) -> None:
        self.shop = shop
        self.toolchain = toolchain
        self.target = target
        self.log = log
        self.links = [*toolchain.find_links, *shop.sources.find_links]
        self.local = [
            wheel
            for wheel in wheels.scan(self.links, target)
            if torch_builds.fits(wheel.name, wheel.version, toolchain, target)
        ]

    def resolve(self, preferred: Mapping[str, Pin]) -> dict[str, Pin]:
        """Keeps preferred versions where the recipe allows, then those in wheel folders."""
        requirements = list(self.toolchain.requires)
        if self.toolchain.torch:
            requirements.append(torch_builds.requirement_for(self.toolchain, self.target))
        if not requirements:
            return {}
        released = (wheel for wheel in self.local if not wheel.version.is_prerelease)
        oldest_first = sorted(released, key=lambda wheel: wheel.version)
        at_hand = {wheel.name: Pin(wheel.name, wheel.version, ()) for wheel in oldest_first}
        preferred = {**at_hand, **preferred}
        if self.shop.sources.no_index:
            return self._with_family(requirements, preferred, indexes=False)
        if {wheel.name for wheel in self.local}.issuperset(map(_name, requirements)):
            with contextlib.suppress(ProvisionError):
                return self._with_family(requirements, preferred, indexes=False)
        return self._with_family(requirements, preferred, indexes=True)

    def _with_family(
        self, requirements: list[str], preferred: Mapping[str, Pin], indexes: bool
    ) -> dict[str, Pin]:
        """uv ties only direct requirements to an index, so members are added as they turn up."""
        while True:
            named = set(map(_name, requirements))
            unnamed = [name for name in FAMILY if self.toolchain.torch and name not in named]
            try:
                pins = self._compile(requirements, preferred, indexes)
            except ProvisionError as error:
                if not (indexes and (needed := [n for n in unnamed if _mentions(error.cause, n)])):
                    raise self._explained(error, indexes) from None
            else:
                if not (needed := [name for name in unnamed if name in pins]):
                    return pins
            requirements = [*requirements, *needed]

    def _explained(self, error: ProvisionError, indexes: bool) -> ProvisionError:
        if not (self.toolchain.torch and any(_mentions(error.cause, name) for name in FAMILY)):
            return error
        if not indexes or any(wheel.name == "torch" for wheel in self.local):
            return error
        index = redact(torch_builds.index_for(self.toolchain, self.shop.sources))
        return ProvisionError(
            f"{error.cause} No wheel folder has this torch, so it was sought in {index}; "
            "check the version, or set torch-index or find-links",
            error.log,
        )

    def _compile(
        self, requirements: list[str], preferred: Mapping[str, Pin], indexes: bool
    ) -> dict[str, Pin]:
        with tempfile.TemporaryDirectory(prefix="benchenv-") as name:
            scratch = Path(name)
            folder = wheels.gather(self.local, scratch / "wheels")
            project = scratch / "pyproject.toml"
            project.write_text(self._project(requirements, folder, indexes), encoding="utf-8")
            output = scratch / "pins.txt"
            output.write_text("".join(map(str, preferred.values())), encoding="utf-8")
            pages = wheels.remote(self.links) if indexes or self.shop.sources.no_index else []
            arguments: list[str | Path] = [
                *("pip", "compile", project, "--output-file", output, "--quiet"),
                *("--generate-hashes", "--no-header", "--no-annotate"),
                *("--python", sys.executable, "--python-version", self.target.python),
                *("--python-platform", self.target.uv_platform),
                *(f"--find-links={link}" for link in (folder, *pages)),
                *(self.shop.sources.index_arguments() if indexes else ["--no-index"]),
            ]
            # torch's wheels ask for a newer macOS than uv assumes.
            variables = {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
            self.shop.uv(arguments, self.log, f"lock {self.toolchain.name}", variables)
            try:
                return parse_pins(output.read_text(encoding="utf-8"))
            except ValueError as error:
                raise ProvisionError(f"cannot lock {self.toolchain.name}: {error}") from None

    def _project(self, requirements: list[str], folder: Path, indexes: bool) -> str:
        lines = [
            "[project]",
            'name = "benchenv-toolchain"',
            'version = "0"',
            f"dependencies = {json.dumps(requirements)}",
        ]
        if self.toolchain.torch and indexes:
            index = torch_builds.index_for(self.toolchain, self.shop.sources)
            for name, url, layout in (
                ("folders", folder.as_uri(), "flat"),
                ("torch", index, "simple"),
            ):
                lines += ["[[tool.uv.index]]", f'name = "benchenv-{name}"', "explicit = true"]
                lines += [f"url = {json.dumps(url)}", f'format = "{layout}"']
            lines.append("[tool.uv.sources]")
            at_hand = {wheel.name for wheel in self.local}
            for name in sorted(set(map(_name, requirements)).intersection(FAMILY)):
                source = "folders" if name in at_hand else "torch"
                lines.append(f'{name} = {{ index = "benchenv-{source}" }}')
        return "\n".join(lines)
