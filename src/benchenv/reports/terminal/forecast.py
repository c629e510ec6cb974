"""Estimates the time left from the cases so far."""

import time
from collections.abc import Callable


class Forecast:
    def __init__(self, now: Callable[[], float] = time.monotonic) -> None:
        self._now = now
        self._cases: list[str] = []
        self._later_rounds = 0
        self._costs: dict[str, float] = {}  # what each case should take next time
        self._total_cost = 0.0
        self._first_costs = 0.0
        self._start_up = 0.0
        self._known_ahead = 0.0
        self._unknown_ahead = 0
        self._case: str | None = None
        self._since = now()
        self._one_off = 0.0

    def start_round(self, cases: list[str], later_rounds: int) -> None:
        self._close_case()
        self._later_rounds = later_rounds
        self._cases = cases
        self._known_ahead = sum(self._costs.get(case, 0) for case in cases)
        self._unknown_ahead = sum(case not in self._costs for case in cases)

    def start_case(self, case: str) -> None:
        if self._case is None:
            self._start_up = self._now() - self._since
        self._close_case()
        self._case = case

    def discount(self, seconds: float) -> None:
        """Leaves out time that later rounds will not take again, such as a cold compile."""
        self._one_off += seconds

    def _close_case(self) -> None:
        took, self._since = self._now() - self._since, self._now()
        if self._case is not None:
            if self._case in self._costs:
                self._known_ahead -= self._costs[self._case]
            else:
                self._unknown_ahead -= 1
                self._first_costs += took
            cost = took - self._one_off  # below 0 if it compiled during an earlier case
            self._total_cost += cost - self._costs.get(self._case, 0)
            self._costs[self._case] = cost
        self._case, self._one_off = None, 0.0

    def seconds_left(self) -> float | None:
        if not self._costs:
            return None
        seen = len(self._costs)
        this_round = self._known_ahead + self._unknown_ahead * self._first_costs / seen
        if self._case is None:
            this_round += self._start_up
        each_later = self._start_up + len(self._cases) * max(0, self._total_cost) / seen
        return max(0, this_round - (self._now() - self._since)) + self._later_rounds * each_later
