"""`benchenv list`."""

import json
from pathlib import Path
from typing import Any

from benchenv.config.loading import load_project
from benchenv.config.project import Project
from benchenv.config.toolchains import Toolchain
from benchenv.errors import Exit, Outcome
from benchenv.model.request import Request
from benchenv.wording import printable


def show(_request: Request, as_json: bool) -> Outcome:
    listing = _gather(load_project(Path.cwd()))
    if as_json:
        print(json.dumps(listing, indent=2))
        return Outcome(Exit.OK)
    sections = {
        "toolchains": [(entry["name"], entry["summary"]) for entry in listing["toolchains"]],
        "suites": [(entry["name"], entry["summary"]) for entry in listing["suites"]],
        "cases": [(entry["name"], ", ".join(entry["tags"])) for entry in listing["cases"]],
    }
    for title, rows in sections.items():
        print(f"{title}:" if rows else f"{title}: none")
        width = min(40, max((len(name) for name, _ in rows), default=0))
        for name, detail in rows:
            print(printable(f"  {name:{width}}  {detail}".rstrip()))
    for kind, paths in listing["imports"].items():
        print(printable(f"{kind} benchmarks, which a run collects: {', '.join(paths)}"))
    print(f"backends: {', '.join(listing['backends'])}")
    return Outcome(Exit.OK)


def _describe(toolchain: Toolchain) -> str:
    if toolchain.interpreter:
        return f"the interpreter {toolchain.interpreter}"
    torch = toolchain.describe_torch()
    return f"Python {toolchain.python}, {torch}" if toolchain.python else torch


def _gather(project: Project) -> dict[str, Any]:
    first = list(project.toolchains)[:1]
    return {
        "toolchains": [
            {
                "name": name,
                "python": found.python,
                "torch": found.torch,
                "summary": _describe(found),
            }
            for name, found in project.toolchains.items()
        ],
        "suites": [
            {
                "name": name,
                "toolchains": suite.toolchains or first,
                "backends": list(dict.fromkeys(["eager", *suite.backends])),
                "summary": suite.description or ", ".join(suite.backends or ["eager"]),
            }
            for name, suite in project.suites.items()
        ],
        "cases": [
            {"name": name, "scenario": scenario.name, "params": params, "tags": scenario.tags}
            for scenario in project.scenarios["cpu"]
            for name, params in scenario.expand()
        ],
        "imports": {name: list(found.paths) for name, found in project.imports.origins.items()},
        "backends": list(project.backends),
    }
