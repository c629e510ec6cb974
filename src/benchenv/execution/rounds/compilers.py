"""The arms that are compiling in the background. While there are any, nothing may be timed."""

from collections.abc import Callable

from benchenv.execution.workers.arms import LiveArm
from benchenv.wording import plural


class Compilers:
    def __init__(self, jobs: int, doing: Callable[[str], None]) -> None:
        self._doing = doing
        self.jobs = jobs
        self.served = 0
        self.at_work: dict[LiveArm, Callable[[], None]] = {}

    def add(self, live: LiveArm, collect: Callable[[], None]) -> None:
        self.served += 1
        self.at_work[live] = collect
        live.let_work()

    def await_room(self) -> None:
        self._await_fewer_than(self.jobs)

    def await_all(self) -> None:
        self._await_fewer_than(1)

    def _await_fewer_than(self, count: int) -> None:
        while (due := self._due()) or len(self.at_work) >= count:
            if due:
                self.at_work.pop(due)()
            else:
                self._doing(f"and later cases: {plural(len(self.at_work), 'arm')} compiling")
                next(iter(self.at_work)).loop.wait(self._due)

    def _due(self) -> LiveArm | None:
        return next((live for live in self.at_work if live.needs_attention()), None)
