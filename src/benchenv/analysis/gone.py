"""The cases that the reference side has and today's side lacks."""

import difflib
from collections.abc import Sequence

from benchenv.analysis import waivers
from benchenv.model.cases import Case
from benchenv.model.gates import GONE
from benchenv.model.summary import Gone

_MOST_GUESSES = 20  # each is compared with every new case


def judged(gone: Sequence[Case], new: Sequence[Case]) -> list[Gone]:
    found = []
    for place, case in enumerate(gone):
        gates = GONE in case.gates
        waived = waivers.reason_for(case, GONE) if gates else None
        likely = _likely_name(case, new, len(gone)) if place < _MOST_GUESSES else None
        found.append(Gone(case.name, gates, waived, likely))
    return found


def _likely_name(case: Case, new: Sequence[Case], gone: int) -> str | None:
    if len(new) == gone == 1:
        return new[0].name
    # The cases of one imported file have a long start in common, which would make all look alike.
    names = {each.name.removeprefix(each.file or ""): each.name for each in new}
    close = difflib.get_close_matches(case.name.removeprefix(case.file or ""), names, n=1)
    return names[close[0]] if close else None
