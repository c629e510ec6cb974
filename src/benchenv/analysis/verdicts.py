"""The verdict on the times of two arms, and advice if there is none."""

import math
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from benchenv.analysis import differences, statistics, waivers
from benchenv.analysis.arm_samples import ArmSamples
from benchenv.model.cases import Arm, Case
from benchenv.model.records import Doubted, Outputs, Screened, Started
from benchenv.model.settings import Settings
from benchenv.model.summary import ArmId, Axis, Comparison
from benchenv.worker.metrics.builtin import OUTPUTS

_RISK_PAST_MAX_ROUNDS = 0.2
_UNEVEN = "judged by mean time, since some calls of one arm are much slower than its typical call"
_WAITS = "judged with its waits for a CPU, since it waits longer than the reference"
_OTHER_WORK = "its outputs changed, so less time is no speed-up"


def compare(
    run: Started,
    sides: int,
    case: Case,
    axis: Axis,
    arms: Iterable[Arm],
    rounds: list[statistics.Evidence],
) -> Comparison:
    """By time alone. `arms` holds the reference, then the candidate."""
    settings, (reference, candidate) = run.settings, arms
    gates = axis not in ("backend", "param")
    confidence = level = statistics.CONFIDENCE
    if gates:
        # A shard counts the cases of all shards, so that merging changes no verdict.
        cases = (run.shard or run).cases
        count = len(cases) * len(run.backends) * (sides - 1)
        confidence = statistics.confidence_among(count)
        level = _level(confidence, settings, len(rounds))
    elif axis == "param":  # it too is looked at after each round
        level = statistics.confidence_each_look(level, settings.min_rounds, settings.max_rounds)
    found = statistics.weigh(statistics.samples(rounds), level, case.threshold)
    verdict = None if settings.quick or case.figure else found.verdict
    open_ended = axis != "backend" and verdict == "inconclusive"
    advice = _advice(settings, case, rounds, found, level) if open_ended else None
    if advice and run.format == 1:
        advice += _as_stored_in_format_1(found.estimate, case.threshold)
    return Comparison(
        case.name,
        axis,
        ArmId.of(reference),
        ArmId.of(candidate),
        *found.estimate,
        verdict=verdict,
        gates=gates,
        confidence=confidence,
        threshold=case.threshold,
        rounds=len(rounds),
        reason=_UNEVEN if found.uneven else _WAITS if found.waits else None,
        advice=advice,
        figure=case.figure,
    )


def _level(confidence: float, settings: Settings, rounds: int) -> float:
    """The confidence of one look. Few cases go past `max_rounds`, so those get less of the risk."""
    first, last, risk = settings.min_rounds, settings.max_rounds, 1 - confidence
    if settings.case_time and rounds <= last:
        confidence = 1 - (1 - _RISK_PAST_MAX_ROUNDS) * risk
    elif settings.case_time:
        confidence, first, last = 1 - _RISK_PAST_MAX_ROUNDS * risk, last, settings.last_round
    return statistics.confidence_each_look(confidence, first, last)


def across_sides(
    found: Comparison,
    case: Case,
    settings: Settings,
    samples: Sequence[ArmSamples],
    outputs: Outputs | None,
    doubts: Sequence[Doubted] = (),
) -> Comparison:
    """Adds outputs and doubts to a comparison of two sides. Either can change its verdict."""
    found = replace(found, outputs=_gated(outputs, case))
    certain = [doubt.reason for doubt in doubts if not doubt.hides_only]
    if reason := case.mismatch or next(iter(certain), None) or differences.mismatch(*samples):
        return replace(found, verdict="incomparable", reason=reason, advice=None, undecided=True)
    if doubts and found.verdict != "slower":
        # An inconclusive one takes further rounds, which may yet show that it is slower.
        verdict = found.verdict if found.verdict == "inconclusive" else "incomparable"
        return replace(found, verdict=verdict, reason=doubts[0].reason, advice=None, undecided=True)
    if found.verdict == "faster" and found.has_changed_outputs:
        return replace(found, verdict="incomparable", reason=_OTHER_WORK)
    is_cut_short = settings.budget and found.rounds < settings.min_rounds
    if found.verdict == "inconclusive" and (is_cut_short or not settings.fixed_rounds):
        is_wide = statistics.allows_a_large_slowdown(found.high, found.threshold)
        return replace(found, undecided=is_wide)
    return found


def with_screening(found: Comparison, screened: Screened | None) -> Comparison:
    if not screened:
        return found
    if not screened.is_unchanged:
        return replace(found, screening=screened.reason)
    if found.reason:  # a doubt that came up after its round
        return found
    return replace(
        found, verdict="unchanged", advice=None, undecided=False, screening=screened.reason
    )


def _gated(outputs: Outputs | None, case: Case) -> Outputs | None:
    if not outputs or outputs.state != "changed" or not case.gates_outputs:
        return outputs
    reason = waivers.reason_for(case, OUTPUTS.key)
    return replace(outputs, gates=not reason, waived=reason)


def _as_stored_in_format_1(found: statistics.Estimate, threshold: float) -> str:
    """Format 1 advised a wider threshold. That is kept, unless it could hide a large slowdown."""
    if not (found.low and found.high) or statistics.allows_a_large_slowdown(found.high, threshold):
        return ""
    covering = math.ceil((max(found.high, 1 / found.low) - 1) * 200) / 2
    return f"; it would be the same at --threshold {covering:g}%"


def _advice(
    settings: Settings,
    case: Case,
    rounds: list[statistics.Evidence],
    found: statistics.Finding,
    level: float,
) -> str:
    ratios = [each.mean if found.uneven else each.typical for each in statistics.samples(rounds)]
    needed = statistics.rounds_to_settle(ratios, level, case.threshold) if ratios[1:] else None
    needed = needed and math.ceil(needed * len(rounds) / len(ratios))
    if len(rounds) < settings.max_rounds and settings.budget:
        return "the budget may end a run before it has a verdict; raise budget"
    key = "--rounds {}" if settings.min_rounds == settings.max_rounds else "max-rounds = {}"
    if found.estimate.high is None:
        return f"one round has no interval; try {key.format(statistics.CONFIRMING)}"
    if needed and needed > settings.max_rounds:
        return f"{key.format(needed)} should settle it"
    if needed:
        return f"time for {needed} rounds should settle it"
    if statistics.is_narrow(found.estimate, case.threshold):
        return "its ratio is too near the threshold for more rounds to help"
    return (
        "its rounds vary too much; raise time, stop other work on this machine, or make every "
        "call do the same work"
    )
