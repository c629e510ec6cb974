"""Reports what an interpreter is, and what it can really import."""

from __future__ import annotations  # it must load on an old Python too, to report the version

import importlib.metadata
import importlib.util
import json
import platform
import re
import site
import sys
from typing import Any

from ..outcomes import describe


def main(path: str, question: str) -> None:
    """Writes the inventory to `path`. `question` may ask for `torch`, `modules` or a `kernel`."""
    asked = json.loads(question)
    packages: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        if name := distribution.metadata["Name"]:
            # The first on the path is the one that gets imported.
            packages.setdefault(re.sub(r"[-_.]+", "-", name).lower(), distribution.version)
    origins = {module: _origin(module) for module in ["torch", *asked.get("modules", ())]}
    inventory: dict[str, Any] = {
        "python": platform.python_version(),
        "packages": dict(sorted(packages.items())),
        "sites": [entry for entry in site.getsitepackages() if entry in sys.path],
        "origins": {module: origin for module, origin in origins.items() if origin},
    }
    try:
        if origins["torch"] and asked.get("torch"):
            inventory["torch"] = _describe_torch()
        if origins["torch"] and asked.get("kernel"):
            from .. import devices  # only now, since it does not load on an old Python

            device = devices.load(asked["kernel"], importlib.import_module("torch"))
            inventory["gpu"] = device.run_test_kernel()
    except Exception as error:
        sys.excepthook(*sys.exc_info())
        inventory["error"] = describe(error)
    with open(path, "w", encoding="utf-8") as file:
        json.dump(inventory, file)


def _origin(module: str) -> str | None:
    found = importlib.util.find_spec(module)
    return found.origin if found else None


def _describe_torch() -> dict[str, Any]:
    import torch

    build = getattr(torch, "version", None)
    variant = "cpu" if build else None
    if cuda := getattr(build, "cuda", None):
        variant = "cu" + "".join(cuda.split(".")[:2])
    elif hip := getattr(build, "hip", None):
        variant = "rocm" + ".".join(hip.split(".")[:2])
    elif getattr(build, "xpu", None):
        variant = "xpu"
    return {
        "version": str(getattr(torch, "__version__", "")) or None,
        "variant": variant,
        "commit": getattr(build, "git_version", None),
        "has_tensors": hasattr(torch, "Tensor"),
        "has_torchscript": hasattr(getattr(torch, "jit", None), "trace"),
    }
