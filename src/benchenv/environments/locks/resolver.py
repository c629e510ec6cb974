"""Has uv turn a toolchain's recipe into exact versions with hashes."""

import contextlib
import json
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps.dep_sources import name_of
from benchenv.environments.locks.lock_files import Pin, parse_pins
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import nightlies, torch_builds, wheels
from benchenv.environments.packages.indexes import listing
from benchenv.errors import ProvisionError
from benchenv.processes.secrets import redact
from benchenv.wording import brief


def _mentions(message: str, name: str) -> bool:
    return re.search(rf"(?<![\w-]){name}(?![\w-])", message) is not None


class Resolver:
    def __init__(
        self,
        context: ProvisionContext,
        toolchain: Toolchain,
        target: Target,
        log: Path,
        supplied: set[str],
    ) -> None:
        self.context = context
        self.toolchain = toolchain
        self.target = target
        self.log = log
        self.supplied = supplied  # the packages that deps provide
        self.from_source: list[str] = []  # the only packages that a bisection may build
        self._constraints: Sequence[str] = ()
        self.links = nightlies.links_for(context, toolchain)
        # Only the index knows which torch is the newest.
        wants_newest = toolchain.moves and not toolchain.varied
        ask_index = wants_newest and not (context.sources.no_index or context.sources.offline)
        self.local = [
            wheel
            for wheel in wheels.scan(self.links, target)
            if torch_builds.fits(wheel.name, wheel.version, toolchain, target)
            and not (ask_index and wheel.name in FAMILY)
        ]
        self.local_torch = [wheel.version for wheel in self.local if wheel.name == "torch"]

    def _torch_requirement(self) -> str:
        if self.toolchain.moves:
            return "torch"
        if self.local_torch:
            version = max(self.local_torch)
        elif str(self.toolchain.torch).startswith("nightly:"):
            version = nightlies.version_on_day(self.context, self.toolchain, self.target)
        else:
            version = torch_builds.pinned_version(self.toolchain, self.target)
        return torch_builds.exact("torch", version)

    def resolve(
        self, for_deps: list[str], preferred: Mapping[str, Pin], constraints: Sequence[str] = ()
    ) -> dict[str, Pin]:
        """Keeps preferred versions where the recipe allows, then those in wheel folders."""
        self._constraints = constraints
        requirements = [*self.toolchain.requires, *for_deps]
        if self.toolchain.torch:
            requirements.append(self._torch_requirement())
        # uv settles requirements in order. Each torchvision pins a torch, often the day before's,
        # so torch goes last; the other way round, uv would fall back to some ancient torchvision.
        requirements.sort(key=lambda line: name_of(line) == "torch")
        if not requirements:
            return {}
        released = (wheel for wheel in self.local if not wheel.version.is_prerelease)
        oldest_first = sorted(released, key=lambda wheel: wheel.version)
        in_folders = {wheel.name: Pin(wheel.name, wheel.version, ()) for wheel in oldest_first}
        preferred = {**in_folders, **preferred}
        if self.context.sources.no_index:
            return self._with_family(requirements, preferred, indexes=False)
        if {wheel.name for wheel in self.local}.issuperset(map(name_of, requirements)):
            with contextlib.suppress(ProvisionError):
                return self._with_family(requirements, preferred, indexes=False)
        return self._with_family(requirements, preferred, indexes=True)

    def _with_family(
        self, requirements: list[str], preferred: Mapping[str, Pin], indexes: bool
    ) -> dict[str, Pin]:
        """Resolves, naming torch's packages as they appear: uv ties only those to an index."""
        while True:
            named = set(map(name_of, requirements))
            unnamed = [name for name in FAMILY if self.toolchain.torch and name not in named]
            try:
                pins = self._compile(requirements, preferred, indexes)
            except ProvisionError as error:
                if self._allow_source_build(error, preferred):
                    continue
                needed = [name for name in unnamed if _mentions(error.cause, name)]
                if not (indexes and needed):
                    raise self._explained(error, indexes) from None
            else:
                needed = [name for name in unnamed if name in pins]
                if not needed:
                    return pins
            requirements = [*requirements, *needed]

    def _allow_source_build(self, error: ProvisionError, preferred: Mapping[str, Pin]) -> bool:
        """Allows a locked package with no wheel to be built. Returns whether to try again."""
        found = re.search(r"([\w.-]+)\S* ha(?:s|ve) no usable wheels", error.cause)
        name = found[1] if found else ""
        if name not in preferred or name in (self.toolchain.varied, *self.from_source):
            return False
        self.from_source.append(name)
        return True

    def _explained(self, error: ProvisionError, indexes: bool) -> ProvisionError:
        if not (self.toolchain.torch and any(_mentions(error.cause, name) for name in FAMILY)):
            return error
        if not indexes or self.local_torch or self.context.sources.offline:
            return error
        index = torch_builds.index_for(self.toolchain, self.context.sources)
        try:
            offered = [w.version for w in listing(self.context, index, "torch", self.target)]
        except ProvisionError as index_error:
            return ProvisionError(index_error.cause, error.log)
        if any(torch_builds.fits("torch", found, self.toolchain, self.target) for found in offered):
            return error
        newest = brief([str(version) for version in sorted(set(offered), reverse=True)], 3)
        return ProvisionError(
            f"neither a wheel folder nor {redact(index)} has {self.toolchain.describe_torch()} "
            f"for {self.target.suffix}; that index has {newest or 'no torch for it'}",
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
            excluded = scratch / "excluded.txt"
            excluded.write_text("\n".join(self.supplied), encoding="utf-8")
            constraints = scratch / "constraints.txt"
            constraints.write_text("\n".join(self._constraints), encoding="utf-8")
            pages = wheels.remote(self.links) if indexes or self.context.sources.no_index else []
            arguments: list[str | Path] = [
                *("pip", "compile", project, "--output-file", output, "--quiet"),
                *("--generate-hashes", "--no-header", "--no-annotate", "--excludes", excluded),
                *(("--constraints", constraints) if self._constraints else ()),
                *("--python", sys.executable, "--python-version", self.target.python),
                *("--python-platform", self.target.uv_platform),
                *(f"--prerelease-package={n}=allow" for n in FAMILY if self.toolchain.is_nightly),
                *(["--only-binary=:all:"] if self.toolchain.varied else []),
                *(f"--no-binary={name}" for name in self.from_source),
                *(f"--find-links={link}" for link in (folder, *pages)),
                *(self.context.sources.index_arguments() if indexes else ["--no-index"]),
            ]
            # torch's wheels ask for a newer macOS than uv assumes.
            variables = {"MACOSX_DEPLOYMENT_TARGET": "14.0"}
            self.context.uv(arguments, self.log, f"lock {self.toolchain.name}", variables)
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
            index = torch_builds.index_for(self.toolchain, self.context.sources)
            places = [("folders", folder.as_uri(), "flat"), ("torch", index, "simple")]
            for name, url, layout in places:
                lines += ["[[tool.uv.index]]", f'name = "benchenv-{name}"', "explicit = true"]
                lines += [f"url = {json.dumps(url)}", f'format = "{layout}"']
            lines.append("[tool.uv.sources]")
            in_folders = {wheel.name for wheel in self.local}
            for name in sorted(set(map(name_of, requirements)).intersection(FAMILY)):
                source = "folders" if name in in_folders else "torch"
                lines.append(f'{name} = {{ index = "benchenv-{source}" }}')
        return "\n".join(lines)
