"""One arm of one case: gets ready, then times a block whenever it is its turn."""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import importlib.util
import os
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from ..measure import command, placement
from ..measure.call_job import CallJob
from ..outcomes import PREPARING, Skip, as_stop
from ..spec import Spec
from ..verify import provenance
from . import tracing, tree
from .channel import Channel, Message


def main(descriptor: str) -> NoReturn:
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # how the runner asks where a hung arm is
    arm = Arm(Channel.inherited(int(descriptor)))
    arm.conclude(arm.run)


class Arm:
    def __init__(self, runner: Channel) -> None:
        self.runner = runner
        self.pid = os.getpid()
        self.everywhere = placement.allowed()

    def _answer(self, message: Message) -> None:
        if os.getpid() != self.pid:
            os._exit(0)  # a fork of the scenario's has wandered back here
        self.runner.send(message)

    def conclude(self, work: Callable[[], Message]) -> NoReturn:
        try:
            self._answer(work())
            self.runner.receive()  # stay, so that the parent finds the whole tree in place
        except BaseException as error:
            stop = as_stop(error)
            self._answer(
                {"status": stop.status, "reason": stop.reason[:100_000], "modules": self._modules()}
            )
        finally:
            os._exit(0)

    def _modules(self) -> list[str]:
        """A run that fails must keep what it needs to fail again."""
        with contextlib.suppress(Exception):
            return provenance.loose_modules(self.spec)
        return []

    def run(self) -> Message:
        self.spec = spec = Spec(**(self.runner.receive() or {}))
        if spec.trace:
            tracing.start(spec.trace, self.runner)
        _settle_in(spec)
        if spec.benchmark:
            from ..adapters import collecting

            # The benchmark's own code is in charge, and calls back when it has something to time.
            collecting.with_collected(
                spec, lambda run: self.conclude(functools.partial(run, self.serve))
            )
        job = command.CommandJob(spec, spec.command) if spec.command else CallJob(spec)
        self.serve(job)
        return job.finish()

    def serve(self, job: CallJob | command.CommandJob) -> None:
        """Returns when the turns are over."""
        if self.spec.staged and isinstance(job, CallJob):
            self._answer({})
            placement.confine(self.everywhere)  # or all that compile at once would share its CPUs
            self._answer({**job.compile(), "children": tree.has_children()})
            self.runner.receive()
            placement.confine(self.spec.cpus)
            ready = job.warm_up()
        else:
            ready = job.get_ready()
        self._answer({**ready, "children": tree.has_children()})
        while (order := self.runner.receive()) and order["do"] in ("block", "profile"):
            if order["do"] == "profile" and isinstance(job, CallJob):
                self._answer(job.profile(order["calls"], order["trace"]))
            else:
                self._answer(job.block(order["calls"], order["lead"]))
        if isinstance(job, CallJob):
            job.end_turns()


def _settle_in(spec: Spec) -> None:
    placement.confine(spec.cpus)
    os.chdir(spec.order["root"] if spec.order else spec.folder)
    provenance.tag_compile_caches(spec.code)
    if spec.is_profiled:
        from ..measure import profiling

        profiling.name_kernels()
    for module in spec.needs:
        if not _is_installed(module):
            raise Skip(f"needs {module}, which this toolchain lacks")
    for stage in spec.prepare:
        os.makedirs(spec.workdir, exist_ok=True)
        command.execute(stage, PREPARING)


def _is_installed(module: str) -> bool:
    try:
        return module in sys.modules or importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
