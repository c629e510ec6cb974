"""Which build of torch a toolchain means, and where it is published."""

import datetime

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from benchenv.config import values
from benchenv.config.toolchains import FAMILY, WITH_VARIANTS, Toolchain, without_pin
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages.settings import Sources, bare_url

PYTORCH_INDEXES = "https://download.pytorch.org/whl"


def index_for(toolchain: Toolchain, sources: Sources) -> str:
    if toolchain.torch_index == "pypi":
        return bare_url(sources.index)
    channel = "nightly/" if toolchain.is_nightly else ""
    return toolchain.torch_index or f"{PYTORCH_INDEXES}/{channel}{toolchain.variant}"


def unbounded(requirement: str) -> str:
    """Returns a requirement that any version satisfies."""
    parsed = Requirement(requirement)
    parsed.specifier = SpecifierSet()
    return str(parsed)


def loosened(requirement: str, toolchain: Toolchain) -> str:
    """Returns a dep's requirement without the bounds that exclude the version under test."""
    parsed = Requirement(requirement)
    name = canonicalize_name(parsed.name)
    torch_varies = toolchain.moves or toolchain.varied in FAMILY
    if name == toolchain.varied or (name in FAMILY and torch_varies):
        parsed.specifier = SpecifierSet()
    parsed.url = None  # see origins.py
    return str(without_pin(parsed) if toolchain.varied else parsed)


def local_tag(toolchain: Toolchain, target: Target) -> str | None:
    """Returns the end of torch's version, such as `cpu`. Builds for PyPI and macOS have none."""
    untagged = toolchain.torch_index == "pypi" or target.platform.startswith("macos")
    return None if untagged else toolchain.variant


def is_variant(version: Version, toolchain: Toolchain, target: Target) -> bool:
    """Whether a version is of the toolchain's variant. Older aarch64 wheels do not name theirs."""
    if not version.local and target.platform == "linux-aarch64":
        return True  # the variant is checked when torch is imported
    return version.local == local_tag(toolchain, target)


def day_of(version: Version) -> datetime.date | None:
    try:
        return values.date(version.dev)
    except ValueError:
        return None


def fits(name: str, version: Version, toolchain: Toolchain, target: Target) -> bool:
    """Whether a release of a package can be part of this toolchain."""
    if not toolchain.torch or name not in WITH_VARIANTS:
        return True
    if not is_variant(version, toolchain, target):
        return False
    if name != "torch":
        return version.is_devrelease or not toolchain.is_nightly
    if toolchain.torch == "latest":
        return not version.is_prerelease
    if toolchain.torch.startswith("nightly"):
        names = ("nightly", f"nightly:{day_of(version)}")
        return version.is_devrelease and toolchain.torch in names
    return Version(version.public) == Version(toolchain.torch)


def exact(name: str, version: Version) -> str:
    # `torch==2.13.0` would be satisfied by any variant, such as 2.13.0+cpu.
    return f"{name}{'===' if name in FAMILY and not version.local else '=='}{version}"


def pinned(toolchain: Toolchain, target: Target) -> str:
    """Returns the requirement for a toolchain's version of torch."""
    version = Version(str(toolchain.torch))
    if len(version.release) == 2 and not version.is_prerelease:
        version = Version(f"{version}.0")
    tag = local_tag(toolchain, target)
    if tag and is_variant(version, toolchain, target):
        return f"torch=={version}"  # with or without the variant
    return exact("torch", Version(f"{version}+{tag}") if tag else version)
