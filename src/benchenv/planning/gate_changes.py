"""Reports when a change also changes the settings of the gate that judges it."""

from collections.abc import Iterator, Sequence

from benchenv.config.gates import DatedWaiver, rules_of
from benchenv.config.project import Project
from benchenv.config.suites import Suite
from benchenv.model.notes import Note
from benchenv.model.request import Request, setting
from benchenv.planning.cases import PlannedCase
from benchenv.planning.plan import Plan, Reference
from benchenv.wording import brief


def _waiver(given: DatedWaiver) -> str:
    waiver = given.waiver
    size = f"{waiver.share * 100:g}%" if waiver.share else waiver.amount and f"{waiver.amount:g}"
    parts = (waiver.metric, size, given.until and f"until {given.until}")
    return f"{waiver.case} ({', '.join(str(part) for part in parts if part)})"


def _settings(project: Project, suite: Suite, request: Request, p: PlannedCase) -> dict[str, str]:
    scenario = p.scenario
    outputs = setting("outputs", scenario.gate, suite.gate, project.gate)
    found = {
        "threshold": f"{setting('threshold', request, scenario, suite, project) * 100:g}%",
        "gate.outputs": None if outputs is None else str(outputs).lower(),
        "rtol": scenario.rtol,
        "atol": scenario.atol,
        "max-rounds": setting("max_rounds", suite, project),
        "budget": setting("budget", request, suite, project),
        "skip-unchanged": "true" if setting("skip_unchanged", request, suite, project) else None,
        "only": " ".join(suite.only) or None,
        "tags": " ".join(suite.tags) or None,
        "waivers": " ".join(sorted(map(_waiver, project.waivers))) or None,
    }
    for name, rule in rules_of(scenario.gate, suite.gate, project.gate).items():
        share = "" if rule.threshold is None else f"{rule.threshold * 100:g}%"
        found[f"gate.{name}"] = " ".join(filter(None, [rule.better, share])) or "true"
    return {name: "unset" if value is None else str(value) for name, value in found.items()}


def caveats(plan: Plan, reference: Reference, cases: Sequence[PlannedCase]) -> Iterator[Note]:
    past = reference.project
    old_suite = past.suites.get(str(plan.suite.name), plan.suite)
    changes: dict[str, None] = {}
    for planned in {p.scenario.name: p for p in cases}.values():
        old = _settings(past, old_suite, plan.request, planned.on(reference.side))
        new = _settings(plan.project, plan.suite, plan.request, planned)
        for name in old | new:
            if (before := old.get(name, "unset")) != (after := new.get(name, "unset")):
                changes[f"{name} {before} -> {after}"] = None
    if changes:
        text = f"the gate's settings differ from the reference's: {brief(list(changes))}"
        yield Note("gate-changed", "caveat", text)
