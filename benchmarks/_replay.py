"""Judges recorded rounds again, under other settings."""

import math
import random
import statistics as stats
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from benchenv.analysis import statistics
from benchenv.analysis.statistics import Evidence
from benchenv.model import records
from benchenv.store import journal

Blocks = tuple[list[float], list[float]]


def kind_of(case: str) -> str:
    return case.rstrip("0123456789")


def rounds_in(runs: Iterable[Path]) -> dict[str, list[Blocks]]:
    """Both sides' blocks in every round, by the kind of workload."""
    found = defaultdict(list)
    for entry in (entry for run in runs for entry in journal.read(run)):
        if isinstance(entry, records.Timed):
            reference, candidate = entry.timings
            found[kind_of(entry.case)].append((reference.blocks, candidate.blocks))
    return found


def noise(rounds: Sequence[Blocks]) -> tuple[float, float]:
    """The spread of the rounds' ratios, and the part of it that more blocks would shrink."""
    whole = [statistics.round_log_ratio(*blocks) for blocks in rounds]
    gaps = [
        statistics.round_log_ratio(a[: len(a) // 2], b[: len(a) // 2])
        - statistics.round_log_ratio(a[len(a) // 2 :], b[len(a) // 2 :])
        for a, b in rounds
    ]
    return stats.stdev(whole), stats.stdev(gaps) / 2


class Replay:
    """Draws each case's rounds independently, which gives a run the most chances to err."""

    def __init__(self, rounds: Mapping[str, Sequence[Blocks]]) -> None:
        self.rng = random.Random(0)
        self.pools = {
            kind: [statistics.evidence(*blocks, in_turns=True) for blocks in found]
            for kind, found in rounds.items()
        }

    def verdict(
        self, kind: str, cases: int, slowdown: float = 0, threshold: float = 0.03, most: int = 30
    ) -> str:
        level = statistics.confidence_each_look(statistics.confidence_among(cases), 3, most)
        shift, seen = math.log1p(slowdown), []
        for typical, mean in self.rng.choices(self.pools[kind], k=most):
            seen.append(Evidence(typical + shift, mean + shift))
            if len(seen) >= 3:
                found = statistics.weigh(seen, level, threshold)
                if not statistics.needs_more(found.verdict, len(seen)):
                    return found.verdict
        is_wide = statistics.allows_a_large_slowdown(found.estimate.high, threshold)
        return "undecided" if is_wide else "inconclusive"

    def smallest_caught(self, kind: str, most: int) -> float:
        """The slowdown that is called slower 9 times in 10 at a threshold of 0.5%."""
        for tenths in range(6, 200):
            found = [self.verdict(kind, 10, tenths / 1000, 0.005, most) for _ in range(100)]
            if found.count("slower") >= 90:
                return tenths / 1000
        return math.inf
