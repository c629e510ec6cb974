"""Which build of torch a toolchain means, and where it is published."""

import datetime
import re

from packaging.version import Version

from benchenv.config.toolchains import Toolchain
from benchenv.environments.settings import Sources
from benchenv.environments.targets import Target

PYTORCH_INDEXES = "https://download.pytorch.org/whl"

# Built against one torch, so they come from where it does. Nothing else may: PyTorch's indexes
# also hold stale copies of ordinary packages.
WITH_VARIANTS = ("torch", "torchvision", "torchaudio")
FAMILY = (*WITH_VARIANTS, "triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm")


def index_for(toolchain: Toolchain, sources: Sources) -> str:
    if toolchain.torch_index == "pypi":
        return re.sub(r"^[\w.-]+=", "", sources.index)  # uv's form may put a name first
    channel = "nightly/" * toolchain.is_nightly
    return toolchain.torch_index or f"{PYTORCH_INDEXES}/{channel}{toolchain.variant}"


def unbound(toolchain: Toolchain) -> tuple[str, ...]:
    """The packages that a dep may not hold back, or the next torch would be its pinned one."""
    return FAMILY if toolchain.moves else ()


def local_tag(toolchain: Toolchain, target: Target) -> str | None:
    """The end of the version, such as `cpu`. Builds for PyPI and for macOS have none."""
    untagged = toolchain.torch_index == "pypi" or target.platform.startswith("macos")
    return None if untagged else toolchain.variant


def day_of(version: Version) -> datetime.date | None:
    try:
        return datetime.date.fromisoformat(str(version.dev))
    except ValueError:
        return None


def fits(name: str, version: Version, toolchain: Toolchain, target: Target) -> bool:
    """Whether a release of a package can be part of this toolchain."""
    if not toolchain.torch or name not in WITH_VARIANTS:
        return True
    if version.local != local_tag(toolchain, target):
        return False
    if name != "torch":
        return version.is_devrelease or not toolchain.is_nightly
    if toolchain.torch == "latest":
        return not version.is_prerelease
    if toolchain.torch.startswith("nightly"):
        return version.is_devrelease and toolchain.torch in (
            "nightly",
            f"nightly:{day_of(version)}",
        )
    return Version(version.public) == Version(toolchain.torch)


def exact(name: str, version: Version) -> str:
    # `torch==2.13.0` would be satisfied by any variant, such as 2.13.0+cpu.
    return f"{name}{'===' if name in FAMILY and not version.local else '=='}{version}"


def pinned_version(toolchain: Toolchain, target: Target) -> Version:
    version = Version(str(toolchain.torch))
    if len(version.release) == 2 and not version.is_prerelease:
        version = Version(f"{version}.0")
    return Version(f"{version}+{tag}") if (tag := local_tag(toolchain, target)) else version
