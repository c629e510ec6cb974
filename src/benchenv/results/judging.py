"""The verdict on two arms of a case, and what would settle an open one."""

import math
from collections.abc import Mapping

from benchenv.results import contrasts, statistics
from benchenv.results.history import History
from benchenv.results.records import Arm, Case, Settings, Started
from benchenv.results.summary import Axis, Comparison, Who

_UNEVEN = "judged by mean time, since some calls of one arm are much slower than its typical call"


def compare(
    run: Started,
    sides: int,
    case: Case,
    axis: Axis,
    histories: Mapping[Arm, History],
    rounds: list[statistics.Evidence],
) -> Comparison:
    """`histories` holds the reference, then the candidate."""
    settings, (reference, candidate), both = run.settings, histories, histories.values()
    gates = axis != "backend"
    confidence = level = statistics.CONFIDENCE
    if gates:
        # A shard takes the risk of the whole run, so that merging changes no verdict.
        cases = (run.shard or run).cases
        count = len(cases) * len(run.backends) * (sides - 1)
        confidence = statistics.confidence_among(count)
        level = statistics.confidence_each_look(
            confidence, settings.min_rounds, settings.max_rounds
        )
    found = statistics.weigh(rounds, level, case.threshold)
    mismatch = (case.mismatch or contrasts.mismatch(*both)) if gates else None
    verdict = None if settings.quick else "incomparable" if mismatch else found.verdict
    open_ended = gates and verdict == "inconclusive"
    return Comparison(
        case.name,
        axis,
        Who.of(reference),
        Who.of(candidate),
        *found.estimate,
        verdict=verdict,
        gates=gates,
        confidence=confidence,
        threshold=case.threshold,
        rounds=len(rounds),
        reason=mismatch or (_UNEVEN if found.uneven else None),
        advice=_advice(settings, case, rounds, found, level) if open_ended else None,
        **(contrasts.extras(*both) if gates else {}),
    )


def _advice(
    settings: Settings,
    case: Case,
    rounds: list[statistics.Evidence],
    found: statistics.Finding,
    level: float,
) -> str:
    _, low, high = found.estimate
    if low is None or high is None:
        return "one round has no interval; take more rounds"
    ratios = [each.mean if found.uneven else each.typical for each in rounds]
    needed = statistics.rounds_to_settle(ratios, level, case.threshold)
    covering = math.ceil((max(high, 1 / low) - 1) * 200) / 2
    wider = f"it would be the same at --threshold {covering:g}%"
    if needed is None:
        return f"its ratio is too near the threshold for more rounds to help; {wider}"
    if settings.min_rounds == settings.max_rounds:
        key = f"--rounds {needed}"
    elif needed > settings.max_rounds:
        key = f"max-rounds = {needed}"
    else:
        key = f"time for {needed} rounds"
    return f"{key} should settle it" + f"; {wider}" * (covering < 100)
