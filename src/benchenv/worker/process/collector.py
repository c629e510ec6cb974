"""Collects an import's benchmarks once, and then forks an arm for each."""

import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from .. import devices, protocol
from ..adapters import collecting
from ..measure import code_use, placement
from ..outcomes import as_stop
from ..spec import ImportSpec
from . import tracing, tree
from .channel import Channel
from .parent import Parent


def main(descriptor: str) -> NoReturn:
    host = Channel.inherited(int(descriptor))
    tree.adopt_orphans()
    spec = host.receive()
    if not isinstance(spec, ImportSpec):
        os._exit(0)

    def serve(found: collecting.Collected) -> NoReturn:
        listing = json.dumps([vars(entry) for entry in found.entries], default=str)
        Path(spec.listing).write_text(listing)
        host.send(protocol.Collected(os.getpid(), _fork_problem(spec), found.notes))
        code_use.freeze_heap()
        Parent(host).serve(protocol.Serving())

    try:
        if spec.trace:
            tracing.start(spec.trace, host)
        collecting.collect(spec, serve)
    except BaseException as error:
        host.send(protocol.Failed.of(as_stop(error)))
        host.receive()
    finally:
        os._exit(0)


def _fork_problem(spec: ImportSpec) -> str | None:
    """Returns what the collection has done that a fork would lose, or None."""
    device = devices.in_use(sys.modules["torch"] if spec.has_torch else None)
    if device.is_accelerator:
        return f"initialises {device.name.upper()}"
    return "starts threads" if placement.thread_count() > 1 else None
