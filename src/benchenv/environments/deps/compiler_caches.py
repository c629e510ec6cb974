"""Sends a build's compiler calls through ccache or sccache, if one is installed."""

import os
import platform
import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from benchenv.environments.variables import without_spaces
from benchenv.files import remove

_CACHES = ("ccache", "sccache")
_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "nvcc")


def with_cache(
    variables: Mapping[str, str], wrappers: Path, cache: Path, key: str
) -> dict[str, str]:
    """Returns a build's variables. Builds with different keys never share an object file.

    Each build system has its own setting for a compiler cache, but all of them search PATH.
    """
    path = variables["PATH"]
    program = next(filter(None, (shutil.which(name, path=path) for name in _CACHES)), None)
    if not program:
        return dict(variables)
    remove(wrappers)
    wrappers.mkdir(parents=True)
    wrappers = without_spaces(wrappers)
    found = {"CCACHE_DIR": str(cache / "ccache"), "SCCACHE_DIR": str(cache / "sccache")}
    found |= {n: v for n, v in os.environ.items() if n.startswith(("CCACHE_", "SCCACHE_"))}
    found |= {**variables, "CCACHE_NAMESPACE": key, "SCCACHE_C_CUSTOM_CACHE_BUSTER": key}
    if sys.platform == "linux":
        # A server of our own, since the trace cannot see what one that is already running reads.
        found["SCCACHE_SERVER_UDS"] = f"\\x00benchenv-{os.getpid()}"
    for name in (*_COMPILERS, *(f"{platform.machine()}-linux-gnu-{n}" for n in ("gcc", "g++"))):
        _wrap(shutil.which(name, path=path), program, path, wrappers)
    for name in ("CC", "CXX"):
        chosen = shutil.which(variables.get(name, ""), path=path)
        if wrapper := _wrap(chosen, program, path, wrappers / name):
            found[name] = str(wrapper)
    return found | {"PATH": os.pathsep.join([str(wrappers), path])}


def _wrap(compiler: str | None, program: str, path: str, folder: Path) -> Path | None:
    if not compiler or Path(compiler).resolve().name in _CACHES:
        return None
    wrapper = folder / Path(compiler).name
    folder.mkdir(exist_ok=True)
    # Our folder leaves PATH, or a compiler that is itself a script would call the cache again.
    command = shlex.join([program, compiler])
    wrapper.write_text(f'#!/bin/sh\nPATH={shlex.quote(path)} exec {command} "$@"\n')
    wrapper.chmod(0o755)
    return wrapper
