"""Which cases belong together: the values of `versus`, and the sizes of a sweep."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from benchenv.model.cases import Case


def others_than(name: str | None, params: Mapping[str, Any]) -> str:
    """Equal for cases that differ only in this parameter."""
    return json.dumps({key: value for key, value in params.items() if key != name}, sort_keys=True)


def groups_of(cases: Iterable[Case]) -> list[list[Case]]:
    """The cases that differ only in their `versus` parameter. Any other case is alone."""
    groups: dict[object, list[Case]] = defaultdict(list)
    for case in cases:
        key = (case.scenario, others_than(case.versus, case.params)) if case.versus else case.name
        groups[key].append(case)
    return list(groups.values())


def swept(cases: Iterable[Mapping[str, Any]], versus: str | None) -> str | None:
    """Of one scenario's parameters, the numeric one that has the most values, if it has several."""
    values: dict[str, set[float]] = defaultdict(set)
    for params in cases:
        for name, value in params.items():
            if type(value) in (int, float) and abs(value) < 1e300:
                values[name].add(value)
    names = [name for name, found in values.items() if len(found) > 1]
    return max(names, key=lambda name: (name != versus, len(values[name])), default=None)
