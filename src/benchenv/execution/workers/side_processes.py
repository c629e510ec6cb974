"""The processes that start one side's arms: its parent and its collectors."""

import contextlib

from benchenv.execution.sides import SideSetup
from benchenv.execution.workers.collectors import Collector
from benchenv.execution.workers.parent_pool import ParentPool
from benchenv.execution.workers.parents import Parent
from benchenv.execution.workers.specs import can_fork, forks
from benchenv.planning.cases import PlannedCase
from benchenv.processes.traces import Trace
from benchenv.worker import protocol

_LEAST_COLLECTION_TIMEOUT = 30


class SideProcesses:
    def __init__(self, setup: SideSetup, parents: ParentPool) -> None:
        self.setup = setup
        self.traces: dict[str, Trace] = {}  # of the traced collectors, by import
        self.collecting = 0.0  # the seconds that its collectors took to start
        self._parents = parents
        self._collectors: dict[tuple[str, bool], Collector] = {}  # by import, and whether traced

    def has_collector(self, origin: str) -> bool:
        known = self._collectors.get((origin, False))
        return bool(known and known.is_alive())

    def collector(self, origin: str, is_traced: bool = False) -> Collector:
        """The collector of an import, which is started if necessary. Raises Stop."""
        setup, plan, known = self.setup, self.setup.plan, self._collectors.get((origin, is_traced))
        if known and known.is_alive():
            return known
        if known:
            self._collectors.pop((origin, is_traced)).close()
        if is_traced:
            self.close_traced_collector(origin)
            self.traces[origin] = setup.new_trace(origin)
        variables, started = None if can_fork(plan) else setup.variables(), setup.loop.clock
        start = protocol.StartChild("collector", variables, self._parents.entry_of(setup.side))
        made = Collector(setup.loop, self._parents.of(setup.side), setup.log(origin), start)
        self._collectors[origin, is_traced] = made
        timeout = plan.project.import_timeout or max(plan.timeout, _LEAST_COLLECTION_TIMEOUT)
        made.collect(setup.import_spec(origin), timeout, self.traces[origin] if is_traced else None)
        self.collecting += 0 if is_traced else setup.loop.clock - started
        return made

    def close_traced_collector(self, origin: str) -> None:
        if collector := self._collectors.pop((origin, True), None):
            collector.close()
        if trace := self.traces.pop(origin, None):
            trace.close()

    def parent_of(self, planned: PlannedCase, is_traced: bool) -> Parent:
        if planned.case.origin and forks(planned, self.setup.plan):
            return self.collector(planned.case.origin, is_traced)
        return self._parents.of(self.setup.side)

    def close(self) -> None:
        self.collecting = 0.0
        with contextlib.ExitStack() as closing:
            for trace in self.traces.values():
                closing.callback(trace.close)
            while self._collectors:
                closing.callback(self._collectors.popitem()[1].close)
