"""Which versions to compare, given what earlier comparisons found."""

import itertools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from benchenv.store.bisections import Finding

Compare = Callable[[str, str], Finding]
_MOST_RECHECKS = 2


class Boundary(NamedTuple):
    last_good: str
    first_bad: str
    between: list[str]
    confirmed: bool


def _probe(low: int, high: int, untestable: Collection[int]) -> int | None:
    """Picks the middle of the longest testable range, since untestable versions come in groups."""
    groups = itertools.groupby(range(low + 1, high), untestable.__contains__)
    stretches = [list(places) for is_barred, places in groups if not is_barred]
    if not stretches:
        return None
    longest, middle = max(stretches, key=len), (low + high) // 2
    is_open = {middle - 1, middle, middle + 1}.isdisjoint(untestable)
    return middle if is_open else longest[len(longest) // 2]


def search(versions: Sequence[str], untestable: Collection[str], compare: Compare) -> Boundary:
    """The two ends must differ. The same findings lead to the same steps, so it can be resumed."""
    last = len(versions) - 1
    found: dict[int, Finding] = {0: "good", last: "bad"}
    found |= {place: "untestable" for place in range(1, last) if versions[place] in untestable}
    doubted: list[tuple[int, int]] = []
    while True:
        high = min(place for place, finding in found.items() if finding == "bad")
        low = max(place for place in range(high) if found.get(place) == "good")
        barred = {place for place, finding in found.items() if finding == "untestable"}
        if (place := _probe(low, high, barred)) is not None:
            found[place] = compare(versions[0], versions[place])
            continue
        is_news = (low, high) not in doubted
        confirmed = (low, high) == (0, last) or compare(versions[low], versions[high]) == "bad"
        if confirmed or not is_news or len(doubted) == _MOST_RECHECKS:
            return Boundary(versions[low], versions[high], [*versions[low + 1 : high]], confirmed)
        # After one wrong finding, the search ends right beside it. So both are measured again.
        doubted.append((low, high))
        for place in {low, high} - {0, last}:
            del found[place]
