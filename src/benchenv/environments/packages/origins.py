"""Where a project says that its packages come from.

A private package may have the name of a public one. So a package with a declared origin is never
taken from the default index.
"""

import dataclasses
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps.dep_sources import DepSource, name_of
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages.origin_files import Origin, Reader
from benchenv.environments.packages.settings import Sources
from benchenv.environments.packages.torch_builds import PYTORCH_INDEXES
from benchenv.errors import ProvisionError
from benchenv.files import shown
from benchenv.processes.secrets import learn, without_logins


@dataclasses.dataclass(frozen=True)
class Origins:
    packages: Mapping[str, Origin]
    indexes: Sequence[Origin]  # which are searched first, for every package
    sources: Sources  # the settings of pip and uv, with those indexes
    supplied: set[str]  # the packages that deps provide

    def check_indexes(self) -> None:
        """Raises ProvisionError if an index is left out, since the default one would stand in."""
        for index in self.indexes:
            if unset := re.search(r"\$\{(\w+)", index.location):
                raise ProvisionError(
                    f"an index in {shown(index.file)} needs the variable {unset[1]}; set it"
                )

    def explain(self, error: ProvisionError) -> ProvisionError:
        """Adds to uv's error which of the project's indexes may have caused it."""
        mentioned = (origin for name, origin in self.packages.items() if name in error.cause)
        indexes = [each for each in (*mentioned, *self.indexes) if each.kind == "index"]
        if not (indexes and error.log):
            return error
        return ProvisionError(
            f"{error.cause}; {shown(indexes[0].file)} declares the index "
            f"{without_logins(indexes[0].location)}, so check its login and its packages, or set "
            "project-sources = false in the toolchain",
            error.log,
        )


def read(
    context: ProvisionContext, toolchain: Toolchain, target: Target, deps: Sequence[DepSource]
) -> Origins:
    """Reads the files of the project and of its deps. Raises ProvisionError for a broken one."""
    reader = Reader(context.sources, target)
    if toolchain.project_sources:
        reader.read_project(context.project.root, list(map(name_of, toolchain.requires)))
        for source in (source for source in deps if source.is_package):
            reader.read_folder(source.folder, source.dep.extras)
            reader.read_lines(source.requirements, source.folder)

    def is_torchs(origin: Origin) -> bool:  # the toolchain chooses that index, and its packages
        return bool(toolchain.torch) and origin.location.startswith(PYTORCH_INDEXES)

    declared = {"torch", *reader.packages}
    supplied = {each.package for each in deps if each.is_package or each.package in declared}
    decided = {*(FAMILY if toolchain.torch else ()), *supplied}
    packages = {n: o for n, o in reader.packages.items() if n not in decided and not is_torchs(o)}
    indexes = [origin for origin in reader.indexes if not is_torchs(origin)]
    learn({}, [origin.location for origin in (*packages.values(), *indexes)])
    usable = [origin for origin in indexes if "${" not in origin.location]
    default = next((origin for origin in usable if origin.is_default), None)
    extras = [*(o.argument for o in usable if o is not default), *context.sources.extra_indexes]
    sources = dataclasses.replace(
        context.sources,
        index=default.argument if default else context.sources.index,
        extra_indexes=tuple(
            url for url in dict.fromkeys(extras) if not (toolchain.torch and PYTORCH_INDEXES in url)
        ),
        takes_newest=context.sources.takes_newest and not indexes,
    )
    return Origins(packages, indexes, sources, supplied)


def refusal(package: str, origin: Origin, root: Path) -> ProvisionError:
    """Returns the error for a package whose origin benchenv cannot install from."""
    file = origin.file.relative_to(root) if origin.file.is_relative_to(root) else origin.file
    file_name = str(file) if file != Path() else "the project"
    if origin.kind == "index":
        return ProvisionError(
            f"{file_name} takes {package} from the index {origin.name}, which it does not define; "
            "add that index"
        )
    place = without_logins(origin.location)
    remedy = "put its wheel in a folder, and name that folder in the toolchain's find-links"
    if origin.kind == "git":
        url = place.removeprefix("git+").partition("#")[0]
        at_rev = re.fullmatch(r"(\w+://[^/]*/.*)@(.+)", url)
        keys = f'git = "{at_rev[1]}", rev = "{at_rev[2]}"' if at_rev else f'git = "{url}"'
        remedy = f"add deps.{package} = {{{keys}}} to the configuration, so that it is built"
    elif origin.kind == "path":
        place = os.path.relpath(place, root)
        remedy = f'add deps.{package}.path = "{place}" to the configuration, so that it is built'
        if place.endswith((".whl", ".tar.gz", ".zip")):
            remedy = f'add find-links = ["{os.path.dirname(place) or "."}"] to the toolchain'
    return ProvisionError(
        f"{file_name} takes {package} from {place}, and a package of that name on an index may "
        f"be someone else's; {remedy}"
    )
