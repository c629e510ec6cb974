"""Shortens a case's later rounds, where its first rounds show that little is lost by that."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from benchenv.analysis.statistics import evidence
from benchenv.model.cases import Arm, Case
from benchenv.model.records import Timing
from benchenv.model.settings import Settings

_FULL_ROUNDS = 3  # these also show what happens only after many calls
_LONGEST_WARM_UP = 0.05
_SHARES = (0.25, 0.5)
_FEWEST_TURNS = 12  # with fewer, one burst of noise moves the median
_ERROR_OF_A_MEDIAN = 1.86  # times the median deviation, over the root of the count

_Blocks = tuple[list[float], list[float]]  # of the reference and the candidate, in one round


class Pace:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.usual_warm_up = min(_LONGEST_WARM_UP, settings.time / 2)
        self._full: dict[tuple[str, Arm], list[_Blocks]] = defaultdict(list)
        self._shares: dict[tuple[str, Arm], float] = {}
        self._settling: dict[tuple[str, Arm], list[float]] = defaultdict(list)

    def warm_up_for(self, case: Case, arms: Sequence[Arm]) -> float:
        """The same for all arms. Noise can only delay an arm's settling, so its best counts."""
        usual = self.usual_warm_up
        seen = [self._settling[case.name, arm] for arm in arms]
        if self._settings.fixed_rounds or any(len(each) < _FULL_ROUNDS for each in seen):
            return usual
        return min(usual, max(usual / 5, *(2 * min(each) for each in seen)))

    def learn_warm_up(self, case: Case, arm: Arm, settled: float) -> None:
        if len(seen := self._settling[case.name, arm]) < _FULL_ROUNDS:
            seen.append(settled)

    def time_for(self, case: Case, arms: Sequence[Arm]) -> float:
        candidates = (arm for arm in arms if arm.side != arms[0].side)
        shares = [self._shares.get((case.name, arm), 1) for arm in candidates]
        return self._settings.time * max(shares, default=1)

    def learn(self, case: Case, number: int, timings: Sequence[Timing]) -> None:
        """Takes a round of full length, whose arms took turns."""
        if self._settings.fixed_rounds:
            return
        references: dict[str, Timing] = {}
        for timing in timings:
            if (reference := references.setdefault(timing.arm.backend, timing)) is timing:
                continue
            full = self._full[case.name, timing.arm]
            full[:] = [*full[1 - _FULL_ROUNDS :], (reference.without_waits, timing.without_waits)]
            if len(full) == _FULL_ROUNDS and number >= self._settings.min_rounds:
                self._shares[case.name, timing.arm] = _share_needed(full, case.threshold)


def _share_needed(rounds: Sequence[_Blocks], threshold: float) -> float:
    limit = math.log1p(threshold)
    turns = [[math.log(c / r) for r, c in zip(*blocks, strict=True)] for blocks in rounds]
    found = [evidence(*blocks, in_turns=True) for blocks in rounds]
    typical = [each.typical for each in found]
    if median(each.mean - each.typical for each in found) > limit:
        return 1  # some calls are slow, and a short round might miss them
    by_round = list(zip(turns, typical, strict=True))
    deviation = median(median(abs(turn - middle) for turn in own) for own, middle in by_round)
    tolerance = max(limit, abs(median(typical)) - limit) / 3
    for share in _SHARES:
        if (count := int(share * median(map(len, turns)))) < _FEWEST_TURNS:
            continue
        # A difference that grows during a round must not be cut off.
        bias = median(median(own[:count]) - middle for own, middle in by_round)
        if max(abs(bias), _ERROR_OF_A_MEDIAN * deviation / math.sqrt(count)) <= tolerance:
            return share
    return 1
