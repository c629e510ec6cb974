"""`benchenv list`."""

import dataclasses
import json
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchenv.config.loading import load_project
from benchenv.config.project import Project
from benchenv.config.toolchains import Toolchain
from benchenv.errors import Exit, Outcome, ProvisionError, UsageError
from benchenv.files import remove
from benchenv.model.request import Request
from benchenv.wording import printable


def show(request: Request, as_json: bool, imported: bool) -> Outcome:
    if not imported and (request.toolchains or request.interpreter):
        raise UsageError("-t and --interpreter say where to collect benchmarks; add --imported")
    project = load_project(Path.cwd())
    listing, outcome = _gather(project), Outcome(Exit.OK)
    if imported and project.imports.origins:
        outcome = _add_imported(listing["cases"], project, request)
    if as_json:
        print(json.dumps(listing, indent=2))
        return outcome
    sections = {
        "toolchains": [(entry["name"], entry["summary"]) for entry in listing["toolchains"]],
        "suites": [(entry["name"], entry["summary"]) for entry in listing["suites"]],
        # Quoted for a shell, so that a name can be pasted after --only.
        "cases": [(shlex.quote(e["name"]), ", ".join(e["tags"])) for e in listing["cases"]],
    }
    for title, rows in sections.items():
        print(f"{title}:" if rows else f"{title}: none")
        width = min(40, max((len(name) for name, _ in rows), default=0))
        for name, detail in rows:
            print(printable(f"  {name:{width}}  {detail}".rstrip()))
    for kind, paths in listing["imports"].items() if not imported else ():
        print(printable(f"{kind} benchmarks, which --imported names: {', '.join(paths)}"))
    print(f"backends: {', '.join(listing['backends'])}")
    return outcome


def _add_imported(cases: list[dict[str, Any]], project: Project, request: Request) -> Outcome:
    """Collects as a run does. The folder of that run is kept only if its logs are needed."""
    # Imported only here, since a plain listing should be quick.
    from benchenv.environments.context import learn_secrets
    from benchenv.execution.run import Execution
    from benchenv.execution.scratch import scratch_for
    from benchenv.planning.plan import make_plan
    from benchenv.reports.terminal import Terminal
    from benchenv.reports.terminal.progress import progress_on
    from benchenv.store.runs import RunStore

    learn_secrets(project)
    plan = make_plan(project, dataclasses.replace(request, tracked_only=True))
    with scratch_for(project) as scratch, progress_on(Terminal(sys.stderr)) as progress:
        folder = Path(tempfile.mkdtemp(".list", dir=scratch.folder.parent))
        results = Execution(plan, RunStore(folder), progress, scratch).collect_only()
    for side, failure in results.unprovisioned.items():
        log = folder / failure.log if failure.log else None
        raise ProvisionError(f"{side.label} could not be made: {failure.reason}", log)
    if not results.is_collected:  # the toolchain is not for this machine
        remove(folder)
        reason = next(iter(results.stopped.values())).reason
        raise ProvisionError(f"{reason}; choose another toolchain with -t")
    failed = {name for (name, _), stop in results.stopped.items() if stop.status != "skipped"}
    for case in results.started.cases:
        if case.origin and case.name not in failed:
            tags = [project.imports.origins[case.origin].kind]
            tags += [f"group:{case.group}"] if case.group else []
            cases.append(
                {"name": case.name, "scenario": case.scenario, "params": case.params, "tags": tags}
            )
    if failed:
        return Outcome(Exit.FAILED, f"{min(failed)} cannot be collected")
    remove(folder)
    return Outcome(Exit.OK)


def _describe(toolchain: Toolchain) -> str:
    if toolchain.interpreter:
        return f"the interpreter {toolchain.interpreter}"
    torch = toolchain.describe_torch()
    return f"Python {toolchain.python}, {torch}" if toolchain.python else torch


def _gather(project: Project) -> dict[str, Any]:
    first = list(project.toolchains)[:1]
    models = (each for model in project.torchbench_models for each in model.scenarios())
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
            for scenario in (*project.scenarios["cpu"], *models)
            for name, params in scenario.expand()
        ],
        "imports": {name: list(found.paths) for name, found in project.imports.origins.items()},
        "backends": list(project.backends),
    }
