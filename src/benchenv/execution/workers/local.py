"""Runs each arm as a process on this machine."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

from benchenv.environments import caches
from benchenv.execution.sides import SideSetup, lacks_artifact
from benchenv.execution.workers import (
    Ancestry,
    Due,
    Job,
    NotLaunched,
    ParentDied,
    Worker,
    renewal,
    specs,
)
from benchenv.execution.workers.arms import LocalWorker
from benchenv.execution.workers.collectors import Collector
from benchenv.execution.workers.parent_pool import ParentPool
from benchenv.execution.workers.ranks import RanksWorker
from benchenv.execution.workers.renewal import Service
from benchenv.execution.workers.side_processes import SideProcesses
from benchenv.files import remove
from benchenv.model.cases import Arm, Side
from benchenv.planning.cases import PlannedCase
from benchenv.processes import interrupts
from benchenv.processes.logs import Log
from benchenv.worker.outcomes import Stop

log = logging.getLogger(__name__)


class LocalLauncher:
    def __init__(self, setups: Mapping[Side, SideSetup], note: Callable[[str, str], None]) -> None:
        self._parents = ParentPool(list(setups.values()), note)
        self.sides = {side: SideProcesses(setup, self._parents) for side, setup in setups.items()}
        self._parents_service, self._collectors_service = Service(), Service()
        self._is_in_lanes = False

    @property
    def _any(self) -> SideSetup:
        return next(iter(self.sides.values())).setup

    def open(self, number: int, sides: Collection[Side] = ()) -> None:
        """Waits until these sides, or all, have a parent. Nothing imports after that."""
        if not self.sides:
            return
        settings, loop = self._any.plan.settings, self._any.loop
        may_need = settings.last_round if len(self.sides) > 1 else settings.min_rounds
        started = loop.clock
        self._parents.open(sides or self.sides.keys(), number, may_need - number)
        if took := loop.clock - started:
            self._parents_service.start_up = took

    def begin_round(self, number: int, due: Due, needs_new_seed: bool) -> None:
        settings, loop = self._any.plan.settings, self._any.loop
        parents, collectors = self._parents_service, self._collectors_service
        collectors.start_up = sum(each.collecting for each in self.sides.values())
        if parents.first_round:
            are_old = renewal.is_due(collectors, number, loop.clock, settings, is_shared=False)
            is_old = renewal.is_due(parents, number, loop.clock, settings, self._parents.is_shared)
            if needs_new_seed or (is_old if self._parents.is_costly else are_old):
                self._close_collectors()
                self._parents.renew()
                parents.first_round = 0
            elif are_old and self._parents.is_shared:
                self._close_collectors()
        self._parents.cases = [planned for planned, _ in due]
        self.open(number, {arm.side for _, arms in due for arm in arms})
        for service in (parents, collectors):
            if not service.first_round:
                service.first_round, service.since = number, loop.clock

    def ancestry(self, planned: PlannedCase) -> Ancestry:
        if not any(specs.forks(planned.on(side), self._any.plan) for side in self.sides):
            return Ancestry()
        seed = self._parents.seed
        if not self._parents.is_shared:
            return Ancestry(seed, seed)
        return Ancestry(seed, self._collectors_service.first_round if planned.case.origin else None)

    def together(self, cases: Due, tasks: Sequence[Callable[[], None]]) -> None:
        # A collection must not disturb a lane. If it fails, it does so again when a case is alone.
        owns = {(arm.side, p.on(arm.side).case.origin): p for p, arms in cases for arm in arms}
        for (side, _), planned in owns.items():
            if self._parents.is_alive(side):
                with contextlib.suppress(Stop):
                    self.sides[side].parent_of(planned.on(side), is_traced=False)
        self._is_in_lanes = True
        try:
            self._any.loop.together(tasks)
        finally:
            self._is_in_lanes = False

    def _has_parent(self, side: Side, own: PlannedCase) -> bool:
        if own.case.origin and specs.forks(own, self._any.plan):
            return self.sides[side].has_collector(own.case.origin)
        return self._parents.is_alive(side)

    def launch(self, job: Job, is_traced: bool = False) -> LocalWorker:
        """A traced arm records the files that it uses, and must not be timed."""
        processes, own = self.sides[job.arm.side], job.planned.on(job.arm.side)
        setup = processes.setup
        if not self._is_in_lanes:
            self.open(job.round, [setup.side])  # again, if an earlier arm killed the parent
        elif not self._has_parent(setup.side, own):
            raise ParentDied("crashed", "the parent interpreter has ended")
        if setup.broken:
            raise NotLaunched(*setup.broken)
        try:
            parent = processes.parent_of(own, is_traced)
            spec = specs.spec_for(setup, job, is_traced)
        except Stop as stop:
            interrupts.await_own_signal(stop)
            raise NotLaunched(stop, setup.log(str(own.case.origin)), True) from None
        except KeyError as error:
            raise NotLaunched(lacks_artifact(error)) from None
        trace, is_of_collector = None, isinstance(parent, Collector)
        if is_traced and not is_of_collector:
            trace = setup.new_trace("arm")
            spec = dataclasses.replace(spec, trace=trace.settings)
        elif is_traced:  # the fork of a traced collector is under that trace already
            trace = processes.traces[str(own.case.origin)]
        caches.repair(setup.environment.variables)
        if spec.prepare:
            remove(Path(spec.workdir))  # a killed attempt may have left it
        if spec.empty_cache:
            remove(Path(spec.empty_cache))
        title = "trace" if is_traced else job.inspection or f"round {job.round}"
        log.debug("%s: starting %s %s on %s", title, own.case.name, spec.backend, setup.side.label)
        output = Log(setup.loop, setup.folder / "logs" / f"{specs.arm_path(job)}.log", title)
        kind = RanksWorker if own.case.ranks else LocalWorker
        worker = kind(setup, job, spec, parent, output, trace)
        worker.side_entry = None if is_of_collector else self._parents.entry_of(setup.side)
        return worker

    @contextlib.contextmanager
    def ending(self, workers: Sequence[Worker]) -> Iterator[None]:
        own = cast(Sequence[LocalWorker], workers)
        with contextlib.ExitStack() as ending:
            for worker in own:
                ending.callback(worker.close)
            for parent in {worker.parent for worker in own}:
                pids = [worker.pid for worker in own if worker.parent is parent and worker.pid]
                ending.enter_context(parent.ending(pids))
            yield

    def clean_up_after(self, arm: Arm, stop: Stop) -> None:
        if stop.status in ("timeout", "crashed"):
            caches.drop_unfinished(self.sides[arm.side].setup.environment.variables)

    def wait(self, done: Callable[[], object]) -> None:
        self._any.loop.wait(done)

    def close(self) -> None:
        self._parents_service.first_round = 0
        try:
            self._close_collectors()
        finally:
            self._parents.close()

    def _close_collectors(self) -> None:
        self._collectors_service.first_round = 0
        with contextlib.ExitStack() as closing:
            for processes in self.sides.values():
                closing.callback(processes.close)
