"""The stopping rule: which arms of a case need another round."""

from collections.abc import Callable

from benchenv.analysis.results import RunResults
from benchenv.analysis.statistics import needs_more
from benchenv.model.records import Arm, Case
from benchenv.model.summary import ArmId, Comparison


def arms_due(
    results: RunResults, case: Case, number: int, suffices: Callable[[Comparison], bool]
) -> list[Arm]:
    """Returns the arms to measure in round `number`, given the results so far.

    Up to `min_rounds`, that is every arm that works. Later, it is the arms of each gating
    comparison that has no verdict yet, unless `suffices` accepts it.
    """
    settings = results.started.settings
    if number > settings.max_rounds or results.done.rounds.get(case.name, 0) >= number:
        return []
    working = [
        arm
        for arm in results.arms
        if arm.side in results.provisioned and (case.name, arm) not in results.stopped
    ]
    if number > 1 and (case.figure or all(arm.side.is_past for arm in working)):
        return []  # there is nothing left to compare them with
    if number <= settings.min_rounds:
        return working
    undecided = set()
    for found in results.comparisons(case):
        if found.gates and needs_more(found.verdict, found.rounds) and not suffices(found):
            undecided |= {found.reference, found.candidate}
    return [arm for arm in working if ArmId.of(arm) in undecided]
