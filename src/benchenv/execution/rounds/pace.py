"""Shortens a case's later rounds, where its first rounds show that little is lost by that."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from benchenv.analysis.statistics import Evidence, evidence
from benchenv.model.records import Arm, Case, Settings, Timing

_FULL_ROUNDS = 3  # these also show what happens only after many calls
_SHARES = (0.25, 0.5)
_FEWEST_TURNS = 6


class Pace:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._full: dict[tuple[str, Arm], list[dict[float, Evidence]]] = defaultdict(list)
        self._shares: dict[tuple[str, Arm], float] = {}

    def time_for(self, case: Case, arms: Sequence[Arm]) -> float:
        candidates = (arm for arm in arms if arm.side != arms[0].side)
        shares = [self._shares.get((case.name, arm), 1) for arm in candidates]
        return self._settings.time * max(shares, default=1)

    def learn(self, case: Case, number: int, timings: Sequence[Timing]) -> None:
        """Takes a round of full length, whose arms took turns."""
        if self._settings.fixed_rounds or len(timings) < 2:
            return
        for timing in (each for each in timings[1:] if each.arm.side != timings[0].arm.side):
            key = case.name, timing.arm
            reference = next((t for t in timings if t.arm.backend == timing.arm.backend), timing)
            if reference is timing:
                continue
            self._full[key].append(_by_share(reference.without_waits, timing.without_waits))
            if len(self._full[key]) >= _FULL_ROUNDS and number >= self._settings.min_rounds:
                self._shares[key] = share_needed(self._full[key], case.threshold)


def _by_share(old: list[float], new: list[float]) -> dict[float, Evidence]:
    """What the round would have shown, had it ended after each share of its turns."""
    ends = {share: int(share * len(old)) for share in _SHARES}
    ends = {share: end for share, end in ends.items() if end >= _FEWEST_TURNS} | {1: len(old)}
    return {share: evidence(old[:end], new[:end], in_turns=True) for share, end in ends.items()}


def share_needed(rounds: Sequence[dict[float, Evidence]], threshold: float) -> float:
    limit, whole = math.log1p(threshold), [each[1] for each in rounds]
    if statistics.median(each.mean - each.typical for each in whole) > limit:
        return 1  # some calls are slow, and a short round might miss them
    # A difference that grows during a round must not be cut off. Noise may be.
    tolerance = max(limit / 3, statistics.stdev(each.typical for each in whole) / 2)
    for share in _SHARES:
        if all(share in each for each in rounds):
            gaps = [each[share].typical - each[1].typical for each in rounds]
            is_unbiased = abs(statistics.median(gaps)) <= limit / 6
            if is_unbiased and math.hypot(*gaps) / math.sqrt(len(gaps)) <= tolerance:
                return share
    return 1
