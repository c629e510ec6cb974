"""Collects an import's benchmarks once for a round, and then forks an arm for each."""

from __future__ import annotations

import gc
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from .. import devices, protocol
from ..adapters import collecting
from ..measure import placement
from ..outcomes import as_stop
from ..spec import ImportSpec
from . import tracing, tree
from .channel import Channel
from .parent import Parent


def main(descriptor: str) -> NoReturn:
    runner = Channel.inherited(int(descriptor))
    tree.adopt_orphans()
    order = runner.receive()
    if not isinstance(order, ImportSpec):
        os._exit(0)

    def serve(found: collecting.Collected) -> NoReturn:
        listing = json.dumps([vars(entry) for entry in found.entries], default=str)
        Path(order.listing).write_text(listing)
        runner.send(protocol.Collected(os.getpid(), _fork_problem(order), found.notes))
        gc.freeze()
        Parent(runner).serve()

    try:
        if order.trace:
            tracing.start(order.trace, runner)
        collecting.collect(order, serve)
    except BaseException as error:
        runner.send(protocol.Failed.of(as_stop(error)))
        runner.receive()
    finally:
        os._exit(0)


def _fork_problem(spec: ImportSpec) -> str | None:
    """Says what the collection has done that a fork would lose."""
    device = devices.in_use(sys.modules["torch"] if spec.has_torch else None)
    if device.is_accelerator:
        return f"initialises {device.name.upper()}"
    return "starts threads" if placement.thread_count() > 1 else None
