"""Finds the cases that the reference side has under other names."""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping

from benchenv.config.placeholders import spell
from benchenv.planning.cases import PlannedCase, grouped
from benchenv.sources import trees
from benchenv.sources.scenario_folders import ScenarioFolder

_LEAST_LIKENESS = 0.6
_WORD = re.compile(r"\w+(?:\.\d+)?|[^\w\s]")


def _words(scenario_folder: ScenarioFolder, scenario: str, but: str = "") -> list[str]:
    files = (
        f for f in scenario_folder.own_files(scenario).values() if trees.is_code(f) and f.is_file()
    )
    texts = (f.read_text(errors="replace") for f in files if f.name != but and f.suffix != ".so")
    return _WORD.findall(" ".join(texts))


def of_scenarios(
    new: Iterable[str], gone: Iterable[str], now: ScenarioFolder, then: ScenarioFolder
) -> dict[str, str]:
    """Maps each new name to an old one whose files are mostly the same, as git does."""
    ours = {name: Counter(itertools.pairwise(_words(now, name))) for name in new}
    theirs = {name: Counter(itertools.pairwise(_words(then, name))) for name in gone}
    likeness = {
        (name, old): 2 * (a & b).total() / max(1, a.total() + b.total())
        for name, a in ours.items()
        for old, b in theirs.items()
    }
    found: dict[str, str] = {}
    for name, old in sorted(likeness, key=lambda pair: (-likeness[pair], pair)):
        if (
            likeness[name, old] >= _LEAST_LIKENESS
            and name not in found
            and old not in found.values()
        ):
            found[name] = old
    return found


def of_cases(
    new: list[PlannedCase], gone: list[PlannedCase], now: ScenarioFolder, then: ScenarioFolder
) -> Iterator[tuple[PlannedCase, PlannedCase]]:
    """Pairs new and old cases of one scenario that agree in the parameters that both have."""
    ours = Counter(_words(now, new[0].scenario.name, but="scenario.toml"))
    theirs = Counter(_words(then, gone[0].scenario.name, but="scenario.toml"))
    added, removed = ours - theirs, theirs - ours
    taken: set[str] = set()
    for today, past in itertools.product(_by_axes(new), _by_axes(gone)):
        shared = sorted(today[0].case.params.keys() & past[0].case.params.keys())
        before = _by_values(past, shared)
        for key, options in _by_values(today, shared).items():
            options = [p for p in options if p.case.name not in taken]
            others = [p for p in before.get(key, ()) if f"past {p.case.name}" not in taken]
            if options and others:
                old = _likeliest(others, options[0], added)
                chosen = _likeliest(options, old, removed)
                taken |= {chosen.case.name, f"past {old.case.name}"}
                yield chosen, old


def _likeliest(options: list[PlannedCase], other: PlannedCase, moved: Counter[str]) -> PlannedCase:
    """Prefers the case whose new parameter has a value that was a constant in the code."""

    def rank(planned: PlannedCase) -> tuple[bool, int]:
        own = (v for name, v in planned.case.params.items() if name not in other.case.params)
        return not planned.case.differs_from(other.case), sum(spell(v) in moved for v in own)

    return max(options, key=rank)


def _by_axes(cases: list[PlannedCase]) -> Iterable[list[PlannedCase]]:
    return grouped(cases, lambda case: frozenset(case.params)).values()


def _by_values(cases: list[PlannedCase], names: list[str]) -> Mapping[str, list[PlannedCase]]:
    return grouped(cases, lambda case: repr([case.params[name] for name in names]))
