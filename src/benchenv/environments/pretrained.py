"""Fetches pretrained models into the user's Hugging Face cache, once."""

import contextlib
import json
import math
import tempfile
from pathlib import Path

import msgspec

from benchenv.environments.context import ProvisionContext
from benchenv.environments.environment import Environment
from benchenv.errors import ProvisionError
from benchenv.files import digest, write_atomically
from benchenv.model.pretrained import HubModel
from benchenv.processes import supervised
from benchenv.worker import boot

_PLACES = (
    "HF_ENDPOINT",
    "HF_HUB_CACHE",
    "HUGGINGFACE_HUB_CACHE",
    "HF_HOME",
    "XDG_CACHE_HOME",
    "HOME",
)


class _Download(msgspec.Struct, frozen=True):
    """What worker/process/download.py reports."""

    folder: str | None = None
    files: list[str] = []
    problem: str | None = None


def fetch(
    context: ProvisionContext,
    environment: Environment,
    model: HubModel,
    log: Path,
    commit: str | None = None,
) -> Path:
    """Returns the model's folder, which is named after its commit. Raises ProvisionError.

    The hub is asked only the first time, so later runs need no network and get the same commit.
    """

    def stamp_of(revision: str) -> Path:
        places = [environment.variables.get(name) for name in _PLACES]
        name = digest([model.name, revision, model.files, places])
        return context.project.original.home / "cache" / "models" / f"{name}.json"

    revision = commit or model.revision
    with contextlib.suppress(OSError, msgspec.DecodeError):
        known = msgspec.json.decode(stamp_of(revision).read_bytes(), type=_Download)
        if known.folder and all(Path(known.folder, name).exists() for name in known.files):
            return Path(known.folder)
    context.doing(f"fetching {model.label}")
    found = _download(context, environment, msgspec.structs.replace(model, revision=revision), log)
    if not found.folder:
        raise ProvisionError(f"cannot fetch {model.label}: {found.problem}", log)
    folder = Path(found.folder)
    if found.problem:
        text = f"{model.label} is taken from the cache as it is there, since {found.problem}"
        context.note("model-from-cache", text)
    else:
        context.say(f"{model.label}: fetched at {folder.name[:12]}")
        for each in {revision, folder.name}:
            write_atomically(stamp_of(each), msgspec.json.encode(found))
    return folder


def _download(
    context: ProvisionContext, environment: Environment, model: HubModel, log: Path
) -> _Download:
    with tempfile.TemporaryDirectory(prefix="benchenv-") as scratch:
        report = Path(scratch, "download.json")
        question = json.dumps(msgspec.structs.asdict(model) | {"offline": context.offline})
        argv = [str(environment.python), boot.SCRIPT, "download", str(report), question]
        variables = {"HF_HUB_DISABLE_PROGRESS_BARS": "1", **environment.variables}
        command = supervised.Command(argv, context.project.root, variables)
        # A download takes as long as the network needs. The hub's client ends a stalled one.
        done = supervised.run(context.loop, command, log, math.inf, "the download")
        if done.failure:
            return _Download(problem=done.failure.reason)
        return msgspec.json.decode(report.read_bytes(), type=_Download)
