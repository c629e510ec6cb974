"""Reports what an interpreter is, and what it has installed, without importing any of it."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import platform
import re


def main(path: str) -> None:
    packages: dict[str, str] = {}
    for distribution in importlib.metadata.distributions():
        if name := distribution.metadata["Name"]:
            # The first on the path is the one that gets imported.
            packages.setdefault(re.sub(r"[-_.]+", "-", name).lower(), distribution.version)
    torch = importlib.util.find_spec("torch")
    inventory = {
        "python": platform.python_version(),
        "packages": dict(sorted(packages.items())),
        "has_torch": bool(torch and torch.origin),
    }
    with open(path, "w", encoding="utf-8") as file:
        json.dump(inventory, file)
