"""Which build of torch a toolchain means, and where it is published."""

import re

from packaging.version import Version

from benchenv.config.toolchains import Toolchain
from benchenv.environments.settings import Sources
from benchenv.environments.targets import Target

PYTORCH_INDEXES = "https://download.pytorch.org/whl"

# Built against one torch, so they come from where it does. Nothing else may: PyTorch's indexes
# also hold stale copies of ordinary packages.
_WITH_VARIANTS = ("torch", "torchvision", "torchaudio")
FAMILY = (*_WITH_VARIANTS, "triton", "pytorch-triton", "pytorch-triton-rocm", "triton-rocm")


def index_for(toolchain: Toolchain, sources: Sources) -> str:
    if toolchain.torch_index == "pypi":
        return re.sub(r"^[\w.-]+=", "", sources.index)  # uv's form may put a name first
    return toolchain.torch_index or f"{PYTORCH_INDEXES}/{toolchain.accelerator}"


def variant_for(toolchain: Toolchain, target: Target) -> str | None:
    """The local part of the version, such as `cpu`. Builds for PyPI and for macOS have none."""
    untagged = toolchain.torch_index == "pypi" or target.platform.startswith("macos")
    return None if untagged else toolchain.accelerator


def fits(name: str, version: Version, toolchain: Toolchain, target: Target) -> bool:
    """Whether a release of a package can be part of this toolchain."""
    if not toolchain.torch or name not in _WITH_VARIANTS:
        return True
    if version.local != variant_for(toolchain, target):
        return False
    return name != "torch" or Version(version.public) == Version(toolchain.torch)


def exact(name: str, version: Version) -> str:
    # `torch==2.13.0` would be satisfied by any variant, such as 2.13.0+cpu.
    return f"{name}{'===' if name in FAMILY and not version.local else '=='}{version}"


def requirement_for(toolchain: Toolchain, target: Target) -> str:
    assert toolchain.torch
    variant = variant_for(toolchain, target)
    version = Version(toolchain.torch)
    if len(version.release) == 2 and not version.is_prerelease:
        version = Version(f"{version}.0")
    return exact("torch", Version(f"{version}+{variant}") if variant else version)
