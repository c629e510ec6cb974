"""A lock's recipe: all that decides which versions are resolved."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from packaging.requirements import Requirement

from benchenv.config.toolchains import Toolchain
from benchenv.environments.deps.dep_sources import DepSource, name_of
from benchenv.environments.locks.targets import Target


def key_of(source: DepSource) -> str:
    return f"dep {source.dep.name}"


def recipe_of(
    toolchain: Toolchain, target: Target, sources: Sequence[DepSource]
) -> dict[str, object]:
    """It has no URL. The hashes decide which files are right."""
    recipe: dict[str, object] = {"python": target.python, "requires": sorted(toolchain.requires)}
    if toolchain.torch:
        recipe["torch"] = toolchain.torch
        recipe["accelerator"] = toolchain.variant
        recipe["torch-build"] = "pypi" if toolchain.torch_index == "pypi" else "pytorch"
    return recipe | requirements_of(sources)


def requirements_of(sources: Sequence[DepSource]) -> dict[str, list[str]]:
    """Returns the deps' part of a recipe."""
    supplied = {source.package for source in sources}

    def without_url(line: str) -> str:
        requirement = Requirement(line)
        if requirement.url:
            requirement.url = None if name_of(line) in supplied else "URL"
        return str(requirement)

    found: dict[str, Sequence[str]] = {}
    for source in (source for source in sources if source.is_package):
        key = key_of(source)
        found |= {key: source.to_run, f"{key}, to build": source.to_build}
        if source.asked_for:
            found[f"{key}, for its backend"] = source.asked_for
    return {key: sorted(set(map(without_url, lines))) for key, lines in found.items()}


def remembered(source: DepSource, recipe: Mapping[str, Any]) -> DepSource:
    """Fills in the requirements that only the dep's build backend knows."""
    key = key_of(source)
    to_run = tuple(recipe.get(key, ())) if source.computes_requirements else source.to_run
    asked_for = tuple(recipe.get(f"{key}, for its backend", ()))
    return dataclasses.replace(source, to_run=to_run, asked_for=asked_for)
