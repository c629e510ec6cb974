"""What every step of provisioning shares: the project, the flags, and a way to run uv."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from benchenv.config.project import Project
from benchenv.environments.settings import Sources, read_sources
from benchenv.errors import ProvisionError
from benchenv.processes import supervised
from benchenv.processes.reactor import Reactor

# A CUDA build is several gigabytes, and uv gives up by itself on a connection that stalls.
_UV_TIMEOUT = 3 * 3600


@dataclasses.dataclass
class Workshop:
    project: Project
    reactor: Reactor
    say: Callable[[str], None]  # news of progress
    note: Callable[[str], None]  # what a reader of the results should know too
    locked: bool = False
    offline: bool = False

    @functools.cached_property
    def sources(self) -> Sources:
        found = read_sources(self.project.root)
        return dataclasses.replace(found, offline=found.offline or self.offline)

    def uv(
        self,
        arguments: Sequence[str | Path],
        log: Path,
        doing: str,
        variables: Mapping[str, str] | None = None,
    ) -> str:
        """Runs uv. Its output goes to the log, and is shown only if it fails."""
        argv = [find_uv_bin(), "--no-config", "--color=never", *map(str, arguments)]
        if self.sources.offline:
            argv.insert(1, "--offline")
        env = {**self.sources.variables, "UV_NO_WRAP": "1", **(variables or {})}
        command = supervised.Command(argv, self.project.root, env)
        done = supervised.run(self.reactor, command, log, _UV_TIMEOUT, "uv")
        if done.failure:
            raise ProvisionError(
                f"cannot {doing}: {_cause(done.output) or done.failure.reason}", log
            )
        return done.output


def _cause(output: str) -> str:
    """uv's error, in one line."""
    start = re.search(r"^\s*(error:|\u00d7)", output, re.MULTILINE)
    text = output[start.end() :] if start else output[-400:]
    text = re.sub(r"(?:[\u2500-\u257f\u25b6]+|^\s*(?:cause|Caused by):)", ":", text, flags=re.M)
    line = " ".join(text.partition("hint:")[0].split()).replace(" :", ":")
    return line if len(line) <= 500 else f"{line[:300]} ... {line[-200:]}"
