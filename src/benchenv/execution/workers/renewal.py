"""Decides when parents and collectors are replaced. That costs time, and gives a new sample."""

import dataclasses

from benchenv.model.settings import Settings

_FIRST_SEEDS = 3  # so many hash seeds are tried before any verdict
_FEWEST_PARENTS = 10  # that `max_rounds` rounds should have, where only parents count as samples
_WORK_FOR_A_START = 5  # a shared parent is replaced once it has worked this many times its start


@dataclasses.dataclass
class Service:
    """What the present parents, or collectors, have cost and done."""

    first_round: int = 0  # 0: they have served none
    since: float = 0.0
    start_up: float = 0.0  # seconds


def is_due(service: Service, number: int, now: float, settings: Settings, is_shared: bool) -> bool:
    """Whether round `number` needs new ones."""
    rounds, worked = number - service.first_round, now - service.since
    if not is_shared:
        most = max(settings.max_rounds, number) // _FEWEST_PARENTS
        return number <= settings.min_rounds or rounds >= most or worked >= service.start_up
    # No parent gets much more than half of the rounds.
    is_old = rounds >= service.first_round - 1 or worked >= _WORK_FOR_A_START * service.start_up
    return number <= _FIRST_SEEDS or is_old
