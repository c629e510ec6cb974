"""Compares two runs that were not measured together."""

from collections.abc import Iterator

from msgspec.structs import replace

from benchenv import machine
from benchenv.errors import UsageError
from benchenv.results import contrasts, statistics
from benchenv.results.outcome import decide
from benchenv.results.records import Arm, Side
from benchenv.results.summary import Comparison, Result, Summary, Who
from benchenv.results.tally import Tally

THRESHOLD = 0.3  # runs of identical code on one shared machine can be this far apart


def _pair_sides(old: Tally, new: Tally) -> dict[Side, Side]:
    """The first run's side for each of the second's that has one."""
    before, after = ([side for side in run.sides if not side.is_past] for run in (old, new))
    if len(before) == len(after) == 1:
        return {after[0]: before[0]}
    if not (shared := {side: side for side in after if side in before}):
        raise UsageError("the runs share no toolchain, and one has several; run each alone")
    return shared


def compare(old: Tally, new: Tally, threshold: float, strict: bool) -> Summary:
    """The second run's summary, with the first as its reference."""
    pairs, earlier = _pair_sides(old, new), {case.name: case for case in old.started.cases}
    cases = new.started.cases
    backends = [backend for backend in new.started.backends if backend in old.started.backends]
    if earlier.keys().isdisjoint(case.name for case in cases):
        raise UsageError("the runs have no case in common; compare two runs of one suite")
    past = {side: Side(was.toolchain, f"run:{old.started.id}") for side, was in pairs.items()}
    sides = [*past.values(), *pairs]
    results: list[Result] = []
    comparisons: list[Comparison] = []
    confidence = statistics.confidence_among(len(cases) * len(backends) * len(pairs))
    for case, side, backend in ((c, s, b) for c in cases for s in pairs for b in backends):
        arm, was = Arm(side, backend), Arm(pairs[side], backend)
        if case.name in earlier:
            results.append(replace(old.result(earlier[case.name], was), source=past[side].source))
        results.append(new.result(case, arm))
        is_timed_twice = case.name in earlier and not case.figure
        if is_timed_twice and results[-2].status == results[-1].status == "ok":
            both = old.histories[case.name, was], new.histories[case.name, arm]
            found = statistics.estimate_apart(both[0].medians, both[1].medians, confidence)
            mismatch = case.differs_from(earlier[case.name]) or contrasts.mismatch(*both)
            verdict = "incomparable" if mismatch else statistics.judge(found, threshold)
            comparisons.append(
                Comparison(
                    case.name,
                    "run",
                    results[-2].who,
                    Who.of(arm),
                    *found,
                    verdict=verdict,
                    gates=True,
                    confidence=confidence,
                    threshold=threshold,
                    rounds=min(len(history.medians) for history in both),
                    reason=mismatch,
                    advice="give both runs more rounds, or measure them together with --against"
                    if verdict == "inconclusive"
                    else None,
                    **contrasts.extras(*both),
                )
            )
    gone = sorted(earlier.keys() - {case.name for case in cases})
    added = {case.name for case in cases} - earlier.keys()
    summary = new.summary()
    settings = replace(summary.settings, strict=strict)
    code, words = decide(
        settings,
        sides,
        summary.complete,
        summary.environment_failures,
        results,
        comparisons,
        gone,
        added,
    )
    return replace(
        summary,
        exit=code,
        outcome=words,
        settings=settings,
        sides=sides,
        backends=backends,
        notes=list(_notes(old, new, threshold)),
        environments=old.summary().environments | summary.environments,
        results=results,
        comparisons=comparisons,
        means=list(contrasts.means(sides, results, comparisons, len(gone))),
        differences=[
            replace(
                contrasts.difference(old.provisioned[was], new.provisioned[side]),
                reference=past[side],
            )
            for side, was in pairs.items()
            if was in old.provisioned and side in new.provisioned
        ],
        scenario_changes={},
        gone=gone,
    )


def _notes(old: Tally, new: Tally, threshold: float) -> Iterator[str]:
    yield (
        "these runs were not measured together, so the intervals miss whatever else changed "
        f"between them; the threshold is {threshold * 100:g}%"
    )
    if differences := machine.differences(old.started.machine, new.started.machine):
        yield f"the machines differ: {'; '.join(differences)}"
    if lone := sorted(set(old.started.backends) ^ set(new.started.backends)):
        yield f"only one of the runs has {', '.join(lone)}"
    if lone := sorted({side.label for side in {*old.sides} ^ {*new.sides} if not side.is_past}):
        yield f"the runs' toolchains differ: {', '.join(lone)}"
    if not old.is_complete:
        yield "the first run did not finish"
