"""Picks the cases that a suite and `--only` ask for."""

import re
from collections.abc import Sequence

from benchenv.config.placeholders import spell
from benchenv.config.project import Project
from benchenv.config.suites import Suite
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.model.request import Request
from benchenv.planning.cases import PlannedCase, imported_case
from benchenv.wording import printable, suggest
from benchenv.worker.adapters import Entry


def select_ahead(
    cases: list[PlannedCase], project: Project, suite: Suite, request: Request
) -> list[PlannedCase]:
    """Only a toolchain can list an import's cases, so until then each import has a placeholder."""
    origins = project.imports.origins.values()
    if not origins or _names_only_scenarios(cases, suite, request):
        return select(cases, project, suite, request)
    levels = (project, suite, request)
    placeholders = [
        imported_case(Entry(origin.name, origin.name), origin, levels) for origin in origins
    ]
    return [*selected_among(cases, suite, request), *placeholders]


def _names_only_scenarios(cases: list[PlannedCase], suite: Suite, request: Request) -> bool:
    def names_one(pattern: str) -> bool:
        head = pattern.partition("[")[0]
        return any(head == planned.case.scenario for planned in cases)

    if suite.tags and not any(re.fullmatch("pytest|asv|group:.*", tag) for tag in suite.tags):
        return True
    return any(
        patterns and all(map(names_one, patterns)) for patterns in (suite.only, request.only)
    )


def selected_among(cases: list[PlannedCase], suite: Suite, request: Request) -> list[PlannedCase]:
    """Selects from a part of a project's cases, so a pattern that matches none is no error."""
    cases, requested = _tagged(cases, suite), set[str]()
    for patterns in (suite.only, request.only):
        cases, named = _narrow(cases, patterns)
        requested |= named
    return [p for p in cases if p.case.name in requested or not p.is_on_request]


def _tagged(cases: list[PlannedCase], suite: Suite) -> list[PlannedCase]:
    return [p for p in cases if not suite.tags or set(suite.tags) & set(p.scenario.tags)]


def select(
    cases: list[PlannedCase], project: Project, suite: Suite, request: Request
) -> list[PlannedCase]:
    """Selects from all cases. Raises UsageError for a tag or pattern that matches nothing."""
    if not cases:
        raise UsageError(
            f"there are no scenarios in {shown(project.scenarios_folder)}; "
            "add a folder there with a scenario.py that defines build(ctx)"
        )
    where = project.place / "suites" / str(suite.name)
    tags = {tag for planned in cases for tag in planned.scenario.tags}
    for tag in (tag for tag in suite.tags if tag not in tags):
        raise UsageError(
            (where / "tags").at(f"no scenario has the tag {tag!r}; {suggest(tag, tags)}")
        )
    tagged, scope = _tagged(cases, suite), f" in the suite {suite.name}" if suite.name else ""
    _require_matches(tagged, suite.only, (where / "only").at(""), "")
    _require_matches(_narrow(tagged, suite.only)[0], request.only, "--only ", scope)
    if not (chosen := selected_among(cases, suite, request)):
        raise UsageError("every case is on-request; name some with --only")
    return chosen


def _require_matches(
    cases: list[PlannedCase], patterns: Sequence[str], origin: str, scope: str
) -> None:
    """Every pattern must match, or a renamed scenario would be left out unnoticed."""
    for pattern in patterns:
        if not any(planned.matches(pattern) for planned in cases):
            names = [p.case.name if "[" in pattern else p.case.scenario for p in cases]
            if "=" in pattern and "[" not in pattern:
                pairs = (pair for p in cases for pair in p.case.params.items())
                names = [f"{name}={spell(value)}" for name, value in pairs] or names
            raise UsageError(
                f"{origin}{pattern!r} matches no case{scope}; {suggest(pattern, names)}"
            )


def _narrow(
    cases: list[PlannedCase], patterns: Sequence[str]
) -> tuple[list[PlannedCase], set[str]]:
    """Returns the matching cases, and the names of the on-request ones that a pattern asks for."""
    chosen: set[str] = set()
    requested: set[str] = set()
    for pattern in patterns:
        found = [planned for planned in cases if planned.matches(pattern)]
        if "*" in pattern or "?" in pattern:  # a name may have these too
            found = [p for p in found if pattern in (p.case.name, printable(p.case.name))] or found
        chosen.update(planned.case.name for planned in found)
        if all(planned.is_on_request for planned in found):
            requested.update(planned.case.name for planned in found)
    return [planned for planned in cases if not patterns or planned.case.name in chosen], requested
