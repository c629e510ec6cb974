"""What to do when a moving toolchain was resolved to a torch that is not the newest."""

import dataclasses
from collections.abc import Collection, Sequence

from packaging.version import Version

from benchenv.config.toolchains import Toolchain
from benchenv.environments.deps.dep_sources import name_of
from benchenv.environments.locks.compiling import Resolution
from benchenv.environments.packages import nightlies, torch_builds
from benchenv.errors import ProvisionError
from benchenv.wording import brief


@dataclasses.dataclass(frozen=True)
class HeldBack:
    toolchain: Toolchain
    newest: Version
    found: Resolution

    @property
    def _companions(self) -> set[str]:
        """The packages that require torch."""
        return self.found.required_by["torch"]

    def freed(
        self, requirements: Sequence[str], constraints: Sequence[str], under_torch: Collection[str]
    ) -> tuple[list[str], list[str]]:
        """Returns the requirements and constraints under which the companions move with torch."""
        lines = [
            torch_builds.unbounded(line) if name_of(line) in self._companions else line
            for line in requirements
            if name_of(line) != "torch"
        ]
        # Without lower bounds, uv would find versions so old that they accept any torch.
        bounds = [
            f"{name}>={pin.version.public}"
            for name, pin in self.found.pins.items()
            if name != "torch" and name not in under_torch
        ]
        free = {*self._companions, *under_torch}
        kept = [line for line in constraints if name_of(line) not in free]
        return [*lines, torch_builds.exact("torch", self.newest)], [*kept, *bounds]

    def note_or_raise(self, error: ProvisionError, family: Collection[str]) -> str:
        """Returns a note if only the nightlies of torch's family are late, as they often are.

        Raises ProvisionError otherwise, since the run would not be about the newest torch.
        """
        locked, name = self.found.pins["torch"].version, self.toolchain.name
        late = sorted(self._companions.intersection(family))
        day, newest_day = torch_builds.day_of(locked), torch_builds.day_of(self.newest)
        if late and day and newest_day and (newest_day - day).days <= nightlies.OLD_AFTER:
            return f"{name} has the nightly of {day}, since {brief(late)} has none for {newest_day}"
        cause = error.cause.removeprefix(f"cannot lock {name}: ")
        raise ProvisionError(
            f"the newest torch is {self.newest}, but {name} is held back at {locked}: {cause}; "
            "remove what holds it back from this toolchain, or give torch a version",
            error.log,
        )
