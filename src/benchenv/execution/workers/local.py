"""Runs each arm as a process on this machine."""

import contextlib
import dataclasses
import logging
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

from benchenv.environments import caches
from benchenv.execution.sides import SideSetup, lacks_artifact
from benchenv.execution.workers import Due, Job, NotLaunched, Worker, specs
from benchenv.execution.workers.arms import LocalWorker
from benchenv.execution.workers.side_processes import SideProcesses
from benchenv.files import remove
from benchenv.model.records import Arm, Side
from benchenv.processes import interrupts
from benchenv.processes.logs import Log
from benchenv.worker.outcomes import Stop

log = logging.getLogger(__name__)


class LocalLauncher:
    def __init__(self, setups: Mapping[Side, SideSetup]) -> None:
        self.sides = {side: SideProcesses(setup) for side, setup in setups.items()}

    @contextlib.contextmanager
    def round(self, number: int, due: Due) -> Iterator[None]:
        """The parents import at the same time, and all have finished before anything is timed."""
        wanted = [self.sides[side] for side in {arm.side for _, arms in due for arm in arms}]
        with contextlib.ExitStack() as closing:
            for processes in random.sample(wanted, len(wanted)):
                closing.callback(processes.close)
                processes.cases = [planned for planned, _ in due]
                processes.open(number)
            for processes in wanted:
                processes.await_parent(number)
            yield

    def launch(self, job: Job, is_traced: bool = False) -> LocalWorker:
        """A traced arm records the files that it uses, and must not be timed."""
        processes, own = self.sides[job.arm.side], job.planned.on(job.arm.side)
        setup = processes.setup
        processes.open(job.round)  # again, if an earlier arm killed the parent
        processes.await_parent(job.round)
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
        trace = None
        if is_traced and parent is processes.parent:
            trace = setup.new_trace("arm")
            spec = dataclasses.replace(spec, trace=trace.settings)
        elif is_traced:  # the fork of a traced collector is under that trace already
            trace = processes.traces[str(own.case.origin)]
        caches.repair(setup.environment.variables)
        if spec.prepare:
            remove(Path(spec.workdir))  # a killed attempt may have left it
        title = "trace" if is_traced else f"round {job.round}"
        log.debug("%s: starting %s %s on %s", title, own.case.name, spec.backend, setup.side.label)
        output = Log(setup.loop, setup.folder / "logs" / f"{specs.arm_path(job)}.log", title)
        return LocalWorker(setup, job, spec, parent, output, trace)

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
        next(iter(self.sides.values())).setup.loop.wait(done)

    def close(self) -> None:
        with contextlib.ExitStack() as closing:
            for processes in self.sides.values():
                closing.callback(processes.close)
