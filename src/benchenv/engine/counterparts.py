"""Finds each case's counterpart on the reference side, and says how the two differ."""

import dataclasses
import os
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from benchenv import trees
from benchenv.config.project import Project
from benchenv.engine.plan import Plan, PlannedCase, Reference, all_cases
from benchenv.engine.snapshots import Snapshot


def attach(plan: Plan, reference: Reference) -> Plan:
    past = reference.project
    # Listed now, before any of today's scenarios is lent to it.
    reference = dataclasses.replace(reference, snapshot=Snapshot.of(past))
    theirs = {p.case.name: p for p in all_cases(past, plan.suite, plan.request)}
    now, then = _Shelf(plan.project), _Shelf(past)
    cases = []
    for planned in plan.cases:
        case, scenario = planned.case, planned.scenario
        if other := theirs.get(case.name):
            case = replace(
                case,
                change=None if now.state(scenario.name) == then.state(scenario.name) else "differs",
                mismatch=case.differs_from(other.case),
                interleave=case.interleave and other.case.interleave,
            )
        else:
            case = replace(case, change="new")
            lent = dataclasses.replace(scenario, folder=then.borrow(scenario.name, now))
            other = PlannedCase(case, lent)
        cases.append(PlannedCase(case, scenario, other))
    here = {planned.case.name for planned in cases}
    return dataclasses.replace(
        plan,
        sides=[reference.side, *plan.sides],
        reference=reference,
        cases=cases,
        gone=[name for name, p in theirs.items() if name not in here and _is_selected(p, plan)],
    )


def _is_selected(planned: PlannedCase, plan: Plan) -> bool:
    tags = plan.suite.tags
    return (not tags or not set(tags).isdisjoint(planned.scenario.tags)) and all(
        not patterns or any(map(planned.matches, patterns))
        for patterns in (plan.suite.only, plan.request.only)
    )


class _Shelf:
    """One side's scenarios folder, by its entries."""

    def __init__(self, project: Project) -> None:
        self.folder = (project.root / project.scenarios_dir).resolve()
        self.entries: dict[str, list[Path]] = {}
        for path in trees.source_files(self.folder, [project.data, project.home]):
            self.entries.setdefault(path.relative_to(self.folder).parts[0], []).append(path)
        scenarios = {s.name for found in project.scenarios.values() for s in found}
        self.helpers = [name for name in self.entries if name not in scenarios and name[0] != "."]
        self._states: dict[str, str] = {}

    def _used(self, scenario: str) -> Iterator[str]:
        """The scenario, and the helpers that its code names, directly or through one another."""
        pending, unused = [scenario], set(self.helpers)
        while pending:
            yield (name := pending.pop())
            files = [p for p in self.entries.get(name, ()) if p.suffix in (".py", ".toml")]
            code = " ".join(path.read_text(errors="replace") for path in files if path.is_file())
            found = [
                h for h in sorted(unused) if re.search(rf"\b{re.escape(Path(h).stem)}\b", code)
            ]
            pending += found
            unused.difference_update(found)

    def state(self, scenario: str) -> str:
        if scenario not in self._states:
            files = (path for name in self._used(scenario) for path in self.entries.get(name, ()))
            self._states[scenario] = trees.fingerprint(files, self.folder)
        return self._states[scenario]

    def borrow(self, scenario: str, today: "_Shelf") -> Path:
        """Copies a scenario here, where its relative paths and imports reach this side's code."""
        folder = self.folder / (f".today.{scenario}" if scenario in self.entries else scenario)
        if not folder.exists():
            origin = (today.folder / scenario).resolve()
            trees.copy(trees.source_files(origin), origin, folder)
            for helper in today.helpers:
                if not os.path.lexists(self.folder / helper):
                    trees.copy(today.entries[helper], today.folder, self.folder)
        return folder
