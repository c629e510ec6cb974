"""How much the recorded rounds of identical code vary."""

import statistics as stats
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

from benchenv.analysis import statistics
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
            found[kind_of(entry.case)].append((reference.without_waits, candidate.without_waits))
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
