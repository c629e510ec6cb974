"""One arm of one case: gets ready, then times a block whenever it is its turn."""

from __future__ import annotations

import faulthandler
import importlib.util
import os
import signal
import sys
from typing import NoReturn

from . import command, placement, provenance, tree
from .call_job import CallJob
from .channel import Channel, Message
from .outcomes import PREPARING, Skip, as_stop
from .spec import Spec


def main(descriptor: str) -> NoReturn:
    runner = Channel.inherited(int(descriptor))
    faulthandler.enable()
    faulthandler.register(signal.SIGUSR1)  # how the runner asks where a hung arm is
    pid = os.getpid()

    def answer(message: Message) -> None:
        if os.getpid() != pid:
            os._exit(0)  # a fork of the scenario's has wandered back here
        runner.send(message)

    try:
        spec = Spec(**(runner.receive() or {}))
        everywhere = placement.allowed()
        job = _make_job(spec)
        if spec.staged and isinstance(job, CallJob):
            answer({})
            placement.confine(everywhere)  # or else all that compile at once would share its CPUs
            answer({**job.compile(), "children": tree.has_children()})
            runner.receive()
            placement.confine(spec.cpus)
            ready = job.warm_up()
        else:
            ready = job.get_ready()
        answer({**ready, "children": tree.has_children()})
        while (order := runner.receive()) and order["do"] == "block":
            answer(job.block(order["calls"], order["lead"]))
        answer(job.finish())
        runner.receive()  # stay, so that the parent finds the whole tree in place
    except BaseException as error:
        stop = as_stop(error)
        answer({"status": stop.status, "reason": stop.reason[:100_000]})
    finally:
        os._exit(0)


def _make_job(spec: Spec) -> CallJob | command.CommandJob:
    placement.confine(spec.cpus)
    os.chdir(spec.folder)
    provenance.tag_compile_caches(spec.code)
    for module in spec.needs:
        if not _is_installed(module):
            raise Skip(f"needs {module}, which this toolchain lacks")
    for stage in spec.prepare:
        os.makedirs(spec.workdir, exist_ok=True)
        command.execute(stage, PREPARING)
    return command.CommandJob(spec, spec.command) if spec.command else CallJob(spec)


def _is_installed(module: str) -> bool:
    try:
        return module in sys.modules or importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False
