"""One arm of one case: gets ready, then times a block whenever it is its turn."""

from __future__ import annotations

import faulthandler
import importlib.util
import os
import signal
import sys
import traceback
from typing import NoReturn

from . import command, placement, provenance, tree
from .call_job import CallJob
from .channel import Channel, Message
from .outcomes import Skip, Stop, describe, judge_exit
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
        job = _make_job(spec)
        answer({**job.get_ready(), "children": tree.has_children()})
        while (order := runner.receive()) and order["do"] == "block":
            answer(job.block(order["calls"]))
        answer(job.finish())
        runner.receive()  # stay, so that the parent finds the whole tree in place
    except BaseException as error:
        stop = _as_stop(error)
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
        command.execute(stage, "the prepare command")
    return command.CommandJob(spec, spec.command) if spec.command else CallJob(spec)


def _is_installed(module: str) -> bool:
    try:
        return module in sys.modules or importlib.util.find_spec(module) is not None
    except ModuleNotFoundError:
        return False


def _as_stop(error: BaseException) -> Stop:
    if isinstance(error, Stop):
        return error
    traceback.print_exc()
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        return judge_exit(error.code or 0, "the scenario, before it was measured,")
    needs_gradients = "does not require grad" in str(error)
    hint = '; if it calls backward, set mode = "step"' * needs_gradients
    return Stop("failed", describe(error) + hint)
