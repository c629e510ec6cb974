"""The stopping rule: which arms of a case need another round."""

import math
from collections import defaultdict
from collections.abc import Callable

from benchenv.analysis.results import RunResults
from benchenv.analysis.statistics import CONFIRMING, allows_a_large_slowdown, needs_more
from benchenv.model.cases import Arm, Case
from benchenv.model.records import Screened
from benchenv.model.summary import ArmId, Comparison
from benchenv.worker.metrics import by_key

_SURPRISE = 1.2  # one round of equal code is seldom further from 1 than this


def arms_due(
    results: RunResults, case: Case, number: int, suffices: Callable[[Comparison], bool]
) -> list[Arm]:
    """Returns the arms to measure in the case's round `number`, given the results so far.

    Up to `min_rounds`, that is every arm that works. Later, it is the arms of each gating
    comparison that has no verdict yet, unless `suffices` accepts it.
    """
    settings, screened = results.started.settings, results.screened.get(case.name)
    if number > settings.last_round or (screened and screened.is_unchanged):
        return []
    working = [
        arm
        for arm in results.arms
        if arm.side in results.provisioned and (case.name, arm) not in results.stopped
    ]
    if number > 1 and (not case.is_judged or all(arm.side.is_past for arm in working)):
        return []  # there is nothing left to compare them with
    if number <= settings.min_rounds:
        return working
    undecided = set()
    for found in (found for found in results.comparisons(case) if found.gates):
        is_open = needs_more(found.verdict, results.count_samples(found)) and not suffices(found)
        if number <= settings.max_rounds:
            is_open = is_open or _has_open_metric(results, found, case)
        if is_open and (number <= settings.max_rounds or _gains_from_more(results, found)):
            undecided |= {found.reference, found.candidate}
    return [arm for arm in working if ArmId.of(arm) in undecided]


def values_due(results: RunResults, group: list[Case], number: int) -> dict[str, list[Arm]]:
    """As `arms_due`, for the cases that differ only in their `versus` parameter."""
    run, due = results.started, defaultdict(list)
    if number > run.settings.max_rounds:
        return {}
    for side in (s for s in results.sides if s in results.provisioned and not s.is_past):
        ways = results.ways.working(run, group, side)
        if number > run.settings.min_rounds:
            undecided = results.ways.undecided(run, group, side)
            # The other backends are checked against eager, also after a resumption.
            undecided |= {(name, Arm(side, "eager")) for name, _ in undecided}
            ways = [way for way in ways if way in undecided]
        elif results.sides[1:] and len({name for name, _ in ways}) < 2:
            continue  # it has its time already, and there is no other value
        for name, arm in ways:
            due[name].append(arm)
    return due


def _has_open_metric(results: RunResults, found: Comparison, case: Case) -> bool:
    """Whether a gate on a metric that each round samples needs another round."""
    if not case.gates:
        return False
    for key, change in results.with_metrics(found, case, only_gates=True).metrics.items():
        metric = by_key().get(key)
        if not (metric and (metric.inspection or metric.judged_by == "outputs")):
            is_exact = metric and metric.judged_by == "count" and change.low == change.high
            is_unconfirmed = change.has_moved and change.samples < CONFIRMING and not is_exact
            if change.verdict == "inconclusive" or is_unconfirmed:
                return True
    return False


def _gains_from_more(results: RunResults, found: Comparison) -> bool:
    """Whether a case should go past `max_rounds`: it is cheap, and a verdict is within reach."""
    settings, spent = results.started.settings, results.done.spent.get(found.case, 0)
    if not (settings.case_time and found.high) or spent >= settings.case_time:
        return False
    if allows_a_large_slowdown(found.high, found.threshold):
        return True
    margin, limit = math.log(found.high / found.ratio), math.log1p(found.threshold)
    used = max(spent / settings.case_time, found.rounds / settings.last_round)
    room = max(limit, abs(math.log(found.ratio)) + margin / 3)  # the change may prove larger
    # Below half of the threshold, only a ratio near the threshold keeps a case open.
    return margin > limit / 2 and margin * math.sqrt(used) < room


def _has_other_figures(found: Comparison) -> bool:
    return any(each.samples and each.difference for each in found.metrics.values())


def confirmed(screened: Screened, case: Case, results: RunResults) -> Screened:
    """Keeps a case that seems unchanged, if its first round says otherwise."""
    if not screened.is_unchanged:
        return screened
    gating = [found for found in results.comparisons(case) if found.gates]
    if not gating or results.doubts_about(case.name):
        reason = "its sides could not be compared in the first round"
    elif any(_has_other_figures(results.with_metrics(c, case, only_gates=True)) for c in gating):
        reason = "its sides' metrics differed in the first round"
    elif any(not 1 / _SURPRISE < found.ratio < _SURPRISE for found in gating):
        reason = "its sides' times differed in the first round"
    elif any((case.name, found.candidate.side) not in results.checked for found in gating):
        reason = "its sides' outputs differed in the first round"
    else:
        return screened
    return Screened(case.name, False, reason)
