"""Finds torch's family: the packages of which torch's index has builds of its own.

PyTorch's indexes also hold old copies of ordinary packages, and those must not be used.
"""

import concurrent.futures
import functools
from collections.abc import Collection, Iterable, Mapping

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from benchenv.config.toolchains import FAMILY, Toolchain
from benchenv.environments.context import ProvisionContext
from benchenv.environments.deps.dep_sources import name_of
from benchenv.environments.locks.lock_files import Pin
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import indexes, torch_builds
from benchenv.environments.packages.indexes import IndexProblem
from benchenv.environments.packages.origins import Origins
from benchenv.environments.packages.wheels import Wheel

_AT_ONCE = 8


class Family:
    """The members that are known so far. More are found as a toolchain is resolved."""

    def __init__(
        self,
        context: ProvisionContext,
        toolchain: Toolchain,
        target: Target,
        origins: Origins,
        local: Collection[Wheel],
    ) -> None:
        self.names = set(FAMILY) if toolchain.torch else set()
        self._moves = toolchain.moves and not toolchain.varied
        self._has_local_torch = any(wheel.name == "torch" for wheel in local)
        # The folders of a nightly only hold what was kept of its index.
        self._has_own_folder = self._has_local_torch and not toolchain.is_nightly
        in_folders = () if toolchain.is_nightly else (wheel.name for wheel in local)
        self._others = {*origins.packages, *origins.supplied, *in_folders}
        sources = origins.sources
        self._index = _TorchIndex(context, torch_builds.index_for(toolchain, sources), target)
        self.has_index = bool(
            toolchain.torch
            and toolchain.torch_index != "pypi"
            and not (sources.no_index or sources.offline)
            # With torch in a wheel folder, PyTorch's own index may well be out of reach.
            and (toolchain.torch_index or not self._has_own_folder)
        )

    def look_among(self, lines: Iterable[str], pins: Mapping[str, Pin] | None = None) -> None:
        """Asks the index about these requirements, and their pins. Raises IndexProblem."""
        wanted = {
            name_of(line): SpecifierSet() if self._moves else Requirement(line).specifier
            for line in lines
            if name_of(line) not in self.names | self._others
            if "torch" in name_of(line) or not self._has_own_folder
        }
        if not self.has_index:
            return
        try:
            self.names |= self._index.own_among(wanted)
            if pins:
                self.names |= self._index.rebuilt_among([pins[name] for name in wanted])
        except IndexProblem:
            if not self._has_local_torch:
                raise
            self.has_index = False  # the wheel folders stand in for it


class _TorchIndex:
    def __init__(self, context: ProvisionContext, url: str, target: Target) -> None:
        self._context, self._url, self._target = context, url, target
        self._files: dict[str, list[Wheel]] = {}

    def own_among(self, wanted: Mapping[str, SpecifierSet]) -> set[str]:
        """Returns the packages with a fitting build for one variant or day. Raises IndexProblem."""
        self._list(wanted)
        return {
            name
            for name, allowed in wanted.items()
            for version in (wheel.version for wheel in self._files[name])
            if version.local or torch_builds.day_of(version)
            if allowed.contains(version, prereleases=True)
        }

    def rebuilt_among(self, pins: Collection[Pin]) -> set[str]:
        """Returns the packages that it has at the same version, but only as other files."""
        self._list([pin.name for pin in pins])
        found = set()
        for pin in pins:
            hashes = {w.hash for w in self._files[pin.name] if w.version == pin.version and w.hash}
            if hashes and hashes.isdisjoint(pin.hashes):
                found.add(pin.name)
        return found

    @functools.cached_property
    def _names(self) -> set[str] | None:
        """What its front page lists, so that it is not asked about private packages."""
        try:
            links = indexes.links_on(self._context, self._url, "/")
        except IndexProblem as problem:
            if problem.status is None:
                raise
            return None
        return {canonicalize_name(link.url.rstrip("/").rpartition("/")[2]) for link in links}

    def _list(self, names: Collection[str]) -> None:
        new = [name for name in names if name not in self._files]
        listed = [name for name in new if not self._names or name in self._names]
        with concurrent.futures.ThreadPoolExecutor(_AT_ONCE) as pool:
            found = dict(zip(listed, pool.map(self._files_of, listed), strict=True))
        self._files |= {name: found.get(name, []) for name in new}

    def _files_of(self, name: str) -> list[Wheel]:
        try:
            return indexes.listing(self._context, self._url, name, self._target)
        except IndexProblem as problem:
            if problem.is_absent:
                return []
            raise
