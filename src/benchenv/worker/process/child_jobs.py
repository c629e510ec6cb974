"""Work on a scenario that must happen in another process than the arm's.

The child builds the scenario afresh. It is the arm's child, so the arm's limits cover it.
"""

from __future__ import annotations

import faulthandler
import importlib
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from .. import boot
from ..building import Built
from ..outcomes import Stop, as_stop, judge_exit
from ..spec import Spec

_POLL = 0.5


def run(
    spec: Spec, function: Callable[..., None], is_late: Callable[[], bool] = bool, **arguments: Any
) -> None:
    """Calls `function(built, **arguments)` there. Raises Stop unless it returns."""
    order = {
        "spec": vars(spec),
        "entry": [function.__module__, function.__name__],
        "arguments": arguments,
    }
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "job.json")
        file.write_text(json.dumps(order))
        process = subprocess.Popen(
            [sys.executable, boot.SCRIPT, "child_jobs", file], cwd=spec.folder
        )
        while process.returncode is None:
            try:
                process.wait(_POLL)
            except subprocess.TimeoutExpired:
                if is_late():
                    process.kill()
                    process.wait()
                    raise Stop("timeout", "it passed its time limit") from None
        outcome = json.loads(file.read_text())
    if "spec" in outcome:
        raise judge_exit(process.returncode, "its process")
    if outcome:
        raise Stop(**outcome)


def main(file: str) -> NoReturn:
    faulthandler.enable()
    order, outcome = json.loads(Path(file).read_text()), {}
    try:
        built = Built(Spec(**order["spec"]))
        module, name = order["entry"]
        getattr(importlib.import_module(module), name)(built, **order["arguments"])
    except BaseException as error:
        stop = as_stop(error)
        outcome = vars(stop)
    Path(file).write_text(json.dumps(outcome))
    os._exit(0)  # a thread of the scenario's would hold up an orderly exit
