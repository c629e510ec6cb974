"""`benchenv doctor`."""

from argparse import Namespace
from pathlib import Path

from benchenv.cli import Outcome
from benchenv.config.loading import load_project
from benchenv.devices import nvidia
from benchenv.devices.machine import describe, noise
from benchenv.environments import diagnosis
from benchenv.environments.context import ProvisionContext
from benchenv.errors import Exit
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.secrets import redact
from benchenv.wording import printable


def _show(text: str) -> None:
    print(printable(redact(text)))


def examine(_options: Namespace) -> Outcome:
    project, facts, gpus = load_project(Path.cwd()), describe(), nvidia.detect()
    context = ProvisionContext(
        project, EventLoop(), _show, _show, lambda _: None, locked=True, offline=True
    )
    _show(f"machine: {facts['cpu']}, {facts['cpus']} CPUs, {facts['memory'] / 1e9:.0f} GB")
    for line in [f"{g.name}, driver {g.driver}" for g in gpus.visible] or [str(gpus.absence)]:
        _show(f"  {line}")
    for name, toolchain in project.toolchains.items():
        found = diagnosis.examine(context, toolchain, gpus)
        _show(f"toolchain {name}: {found.state}")
        for remark in found.remarks:
            _show(f"  {remark}")
        if usable := [backend for backend, lack in found.backends.items() if not lack]:
            _show(f"  backends: {', '.join(usable)}")
        for lack in dict.fromkeys(filter(None, found.backends.values())):
            _show(
                f"  not {', '.join(b for b, its in found.backends.items() if its == lack)}: {lack}"
            )
    sources = noise(facts)
    _show("noise:" if sources else "noise: no load, governor or CPU quota that would add any")
    for source in sources:
        _show(f"  {source}")
    return Outcome(Exit.OK)
