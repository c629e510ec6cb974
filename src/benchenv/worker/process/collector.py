"""Collects an import's benchmarks once for a round, and then forks an arm for each."""

from __future__ import annotations

import gc
import json
import os
import sys
from pathlib import Path
from typing import NoReturn

from ..adapters import ImportSpec, collecting
from ..measure import placement
from ..outcomes import as_stop
from . import tracing, tree
from .channel import Channel
from .parent import Parent


def main(descriptor: str) -> NoReturn:
    runner = Channel.inherited(int(descriptor))
    tree.adopt_orphans()

    def serve(found: collecting.Collected) -> NoReturn:
        listing = json.dumps([vars(entry) for entry in found.entries], default=str)
        Path(order.listing).write_text(listing)
        news = {"pid": os.getpid(), "hindrance": _hindrance(), "notes": found.notes}
        runner.send({"event": "collected", **news})
        gc.freeze()
        Parent(runner).serve()

    try:
        message = runner.receive() or {}
        if trace := message.pop("trace"):
            tracing.start(trace, runner)
        order = ImportSpec(**message)
        collecting.collect(order, serve)
    except BaseException as error:
        stop = as_stop(error)
        runner.send({"event": "failed", "status": stop.status, "reason": stop.reason[:100_000]})
        runner.receive()
    finally:
        os._exit(0)


def _hindrance() -> str | None:
    cuda = getattr(sys.modules.get("torch"), "cuda", None)
    if cuda and getattr(cuda, "is_initialized", bool)():
        return "initialises CUDA"
    return "starts threads" if placement.thread_count() > 1 else None
