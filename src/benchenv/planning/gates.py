"""Gives each case its gates and its waivers."""

from collections.abc import Callable, Iterator, Sequence

from msgspec.structs import replace

from benchenv.config.gates import Gate, rules_of
from benchenv.config.project import Project
from benchenv.model.gates import GONE, Rule, Waiver
from benchenv.model.notes import Note
from benchenv.model.request import Request
from benchenv.processes.secrets import storable
from benchenv.worker.metrics import by_key
from benchenv.worker.metrics.builtin import OUTPUTS, OWN_MEMORY, PEAK_MEMORY, TIME


def rules_for(request: Request, *levels: Gate) -> dict[str, Rule]:
    """A step of a bisection gates only the metric that it looks for."""
    rules = {storable(name): rule for name, rule in rules_of(*levels).items()}
    if not (name := request.metric):
        return rules
    if name in (TIME.key, OUTPUTS.key):
        return {}
    rule = rules.get(name) or Rule(named=None if name in by_key() else name)
    return {name: rule if request.threshold is None else replace(rule, threshold=request.threshold)}


def for_a_figure(
    rules: dict[str, Rule], figure: str, matches: Callable[[str], bool]
) -> dict[str, Rule]:
    """Such a benchmark has one figure, which `[gate.metrics]` can call by the benchmark's name."""
    kept = (GONE, OWN_MEMORY.key) if figure == PEAK_MEMORY.name else (GONE,)
    found = {name: rule for name, rule in rules.items() if rule.named or name in kept}
    named = (name for name, rule in found.items() if name not in by_key() and matches(name))
    if name := next(named, None):
        found[figure] = found.pop(name)
    return found


def waivers_in_force(project: Project, request: Request) -> list[Waiver]:
    """A bisection has none, since it looks for a change whether or not that is accepted."""
    valid = (each.waiver for each in project.waivers if not (each.has_expired or request.metric))
    return [replace(waiver, reason=storable(waiver.reason)) for waiver in valid]


def expired(project: Project) -> Iterator[Note]:
    for each in (each for each in project.waivers if each.has_expired):
        text = f"the waiver for {each.waiver.case} expired on {each.until}; remove it"
        yield Note("waiver-expired", "info", text)


def unmatched(waivers: Sequence[Waiver], matched: set[Waiver]) -> Iterator[Note]:
    for waiver in (waiver for waiver in waivers if waiver not in matched):
        text = (
            f"the waiver for {waiver.case} is unused, as it matches no case; correct or remove it"
        )
        yield Note("waiver-unmatched", "info", text)
