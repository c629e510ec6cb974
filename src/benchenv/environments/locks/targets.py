"""The platform and Python that a lock is for."""

import dataclasses
import platform
import re
import sys

from packaging import tags
from packaging.markers import Marker

from benchenv.config.toolchains import Toolchain
from benchenv.errors import ProvisionError

_UV_NAMES = {
    "linux-x86_64": "x86_64-manylinux_2_{glibc}",
    "linux-aarch64": "aarch64-manylinux_2_{glibc}",
    "macos-arm64": "aarch64-apple-darwin",
    "macos-x86_64": "x86_64-apple-darwin",
}
_UV_GLIBCS = (17, 28, *range(31, 41))  # the minor versions that uv can resolve for
_USUAL_GLIBC = 28  # what torch's wheels need


def this_platform() -> str:
    name = f"{'macos' if sys.platform == 'darwin' else sys.platform}-{platform.machine()}"
    if name not in _UV_NAMES:
        raise ProvisionError(f"locks cannot be made for {name}; use an interpreter toolchain")
    return name


@dataclasses.dataclass(frozen=True)
class Target:
    platform: str
    python: str  # as the toolchain asks for it: "3.11" or "3.11.7"

    @classmethod
    def of(cls, toolchain: Toolchain, platform: str | None = None) -> "Target":
        running = f"{sys.version_info.major}.{sys.version_info.minor}"
        return cls(platform or this_platform(), toolchain.python or running)

    @property
    def minor(self) -> tuple[int, int]:
        major, minor, *_ = self.python.split(".")
        return int(major), int(minor)

    @property
    def full_python(self) -> str:
        """With a patch level, which is a late one unless the toolchain names it."""
        return f"{self.python}.99" if self.python.count(".") == 1 else self.python

    @property
    def suffix(self) -> str:
        return "{}.py{}{}".format(self.platform, *self.minor)

    @property
    def glibc(self) -> int | None:
        """The minor version of this machine's glibc, if the target is this machine."""
        library, version = platform.libc_ver()
        is_known = library == "glibc" and self.platform == f"linux-{platform.machine()}"
        return int(version.split(".")[1]) if is_known else None

    @property
    def uv_platform(self) -> str:
        known = (minor for minor in _UV_GLIBCS if minor <= (self.glibc or _USUAL_GLIBC))
        return _UV_NAMES[self.platform].format(glibc=max(known, default=_UV_GLIBCS[0]))

    def satisfies(self, marker: object) -> bool:
        """Whether a marker applies. One that depends on extras or groups always does."""
        is_mac = self.platform.startswith("macos")
        environment = {
            "python_version": "{}.{}".format(*self.minor),
            "python_full_version": self.full_python,
            "sys_platform": "darwin" if is_mac else "linux",
            "platform_system": "Darwin" if is_mac else "Linux",
            "platform_machine": self.platform.partition("-")[2],
        }
        if not isinstance(marker, str | Marker) or re.search("extra|groups", str(marker)):
            return True
        return Marker(str(marker)).evaluate(environment)

    def _has_glibc_for(self, tag: str) -> bool:
        needed, glibc = re.match(r"manylinux_2_(\d+)", tag), self.glibc
        return needed is None or glibc is None or int(needed[1]) <= glibc

    def accepts(self, wheel_tags: frozenset[tags.Tag]) -> bool:
        system, machine = self.platform.split("-")
        python = "cp{}{}".format(*self.minor)
        platforms = [
            tag.platform
            for tag in wheel_tags
            if tag.platform.startswith(("linux", "manylinux") if system == "linux" else "macosx")
            and tag.platform.endswith((machine, "universal2"))
            and self._has_glibc_for(tag.platform)
        ] or ["none"]
        supported = set(tags.cpython_tags(self.minor, [python], platforms))
        supported.update(tags.compatible_tags(self.minor, python, platforms))
        return not wheel_tags.isdisjoint(supported)
