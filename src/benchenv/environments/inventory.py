"""Asks an interpreter what it has."""

import json
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchenv.environments.context import ProvisionContext
from benchenv.errors import ProvisionError
from benchenv.processes import supervised
from benchenv.worker import boot

_INSPECT_TIMEOUT = 600


class Torch(msgspec.Struct, frozen=True):
    """What torch reports about itself when it is imported."""

    version: str | None
    variant: str | None
    commit: str | None
    has_tensors: bool
    has_torchscript: bool


class Inventory(msgspec.Struct, frozen=True):
    python: str
    packages: dict[str, str]
    sites: list[str]
    origins: dict[str, str]  # the file that each module would be imported from
    torch: Torch | None = None
    gpu: str | None = None
    error: str | None = None

    @property
    def has_torch(self) -> bool:
        return self.torch is not None and self.torch.has_tensors


def inspect(
    context: ProvisionContext,
    python: Path,
    variables: Mapping[str, str],
    log: Path,
    *flags: str,
    **question: object,
) -> Inventory:
    """Asks `question` of an interpreter (see worker/process/inventory.py)."""
    with tempfile.TemporaryDirectory(prefix="benchenv-") as scratch:
        report = Path(scratch, "inventory.json")
        argv = [str(python), *flags, boot.SCRIPT, "inventory", str(report), json.dumps(question)]
        command = supervised.Command(argv, Path(scratch), variables)
        timeout = context.project.original.import_timeout or _INSPECT_TIMEOUT
        done = supervised.run(context.loop, command, log, timeout, "it")
        if report.exists():
            inventory = msgspec.json.decode(report.read_bytes(), type=Inventory)
            problem = inventory.error
        else:
            problem = done.failure.reason if done.failure else "it is not Python"
    if problem:
        device = question.get("kernel")
        task = f"run a {str(device).upper()} kernel" if device else "import torch"
        raise ProvisionError(f"{python} cannot {task if question else 'be used'}: {problem}", log)
    if tuple(map(int, inventory.python.split(".")[:2])) < (3, 10):
        raise ProvisionError(
            f"{python} is Python {inventory.python}; toolchains need 3.10 or newer"
        )
    return inventory
