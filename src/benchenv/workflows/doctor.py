"""`benchenv doctor`."""

from pathlib import Path

from benchenv import devices
from benchenv.config.loading import load_project
from benchenv.devices.machine import describe, noise
from benchenv.environments import diagnosis
from benchenv.environments.context import ProvisionContext
from benchenv.errors import Exit, Outcome
from benchenv.model.request import Request
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.secrets import redact
from benchenv.wording import printable


def _show(text: str) -> None:
    print(printable(redact(text)))


def examine(_request: Request) -> Outcome:
    project, facts, known = load_project(Path.cwd()), describe(), devices.load_all()
    context = ProvisionContext(
        project,
        EventLoop(),
        _show,
        lambda _, text: _show(text),
        lambda _: None,
        locked=True,
        offline=True,
    )
    _show(f"machine: {facts['cpu']}, {facts['cpus']} CPUs, {facts['memory'] / 1e9:.0f} GB")
    for device in known:
        for card in device.cards() or ():
            _show(f"  {card['name']}, driver {card['driver']}")
        if absence := device.absence():
            _show(f"  {absence}")
    for name, toolchain in project.toolchains.items():
        found = diagnosis.examine(context, toolchain, known)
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
