"""The platform and Python that a lock is for."""

import dataclasses
import platform
import sys

from packaging import tags

from benchenv.config.toolchains import Toolchain
from benchenv.errors import ProvisionError

_UV_NAMES = {
    "linux-x86_64": "x86_64-manylinux_2_28",
    "linux-aarch64": "aarch64-manylinux_2_28",
    "macos-arm64": "aarch64-apple-darwin",
    "macos-x86_64": "x86_64-apple-darwin",
}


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
    def suffix(self) -> str:
        return "{}.py{}{}".format(self.platform, *self.minor)

    @property
    def uv_platform(self) -> str:
        return _UV_NAMES[self.platform]

    def accepts(self, wheel_tags: frozenset[tags.Tag]) -> bool:
        system, machine = self.platform.split("-")
        python = "cp{}{}".format(*self.minor)
        platforms = [
            tag.platform
            for tag in wheel_tags
            if tag.platform.startswith(("linux", "manylinux") if system == "linux" else "macosx")
            and tag.platform.endswith((machine, "universal2"))
        ] or ["none"]
        supported = set(tags.cpython_tags(self.minor, [python], platforms))
        supported.update(tags.compatible_tags(self.minor, python, platforms))
        return not wheel_tags.isdisjoint(supported)
