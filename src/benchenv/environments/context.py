"""What every step of provisioning shares: the project, the flags, and a way to run uv."""

import contextlib
import dataclasses
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from uv import find_uv_bin

from benchenv.config.project import Project
from benchenv.environments.packages.settings import Sources, read_sources
from benchenv.errors import Declined, ProvisionError
from benchenv.processes import credentials, supervised
from benchenv.processes.event_loop import EventLoop
from benchenv.processes.secrets import learn, redact
from benchenv.sources import git

# A CUDA build is several gigabytes, and uv gives up by itself on a connection that stalls.
_UV_TIMEOUT = 3 * 3600
_MOST_IN_A_FOLDER = 2000


def _loose_files(project: Project) -> Iterator[Path]:
    """Yields the files among which a project may keep its .env files and the like."""
    top = git.top_of(project.root)
    listed = [*git.tracked(top), *git.untracked_and_ignored(top)]
    yield from listed
    # Git lists an ignored folder as a whole, and it may be a data set or an environment.
    folders = [path for path in listed if path.is_dir()] if git.is_versioned(top) else [top]
    for folder, pattern in itertools.product(folders, ("*", "*/*", "*/*/*")):
        if not folder.is_relative_to(project.data):
            yield from itertools.islice(folder.glob(pattern), _MOST_IN_A_FOLDER)


def learn_secrets(project: Project) -> None:
    """Learns the secrets in a project's files. Call it before anything is logged or copied."""
    if not project.replica:
        credentials.learn_from(_loose_files(project))
    for toolchain in project.toolchains.values():
        learn(toolchain.env, [toolchain.torch_index, *toolchain.find_links])
    for dep in project.deps.values():
        learn(dep.env, [dep.git])
    for hardware in project.hardware.values():
        learn(hardware.env)
    with contextlib.suppress(ProvisionError):  # reported later, when the settings are needed
        found = read_sources(project.original.root)
        learn({}, [found.index, *found.extra_indexes, *found.find_links, *found.named.values()])


@dataclasses.dataclass
class ProvisionContext:
    project: Project
    loop: EventLoop
    say: Callable[[str], None]  # prints a line of progress
    note: Callable[[str, str], None]  # takes the code and the text of a note for the results
    doing: Callable[[str], None]  # sets the status line
    locked: bool = False
    offline: bool = False
    keeps_lock: bool = False  # keeps a nightly's lock though the day has changed

    @functools.cached_property
    def sources(self) -> Sources:
        found = read_sources(self.project.original.root)
        return dataclasses.replace(found, offline=found.offline or self.offline)

    def uv_argv(self, arguments: Sequence[str | Path]) -> list[str]:
        offline = ["--offline"] if self.sources.offline else []
        return [find_uv_bin(), "--no-config", "--color=never", *offline, *map(str, arguments)]

    def uv(
        self,
        arguments: Sequence[str | Path],
        log: Path,
        task: str,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        env = {**self.sources.variables, **(variables or {})}
        command = supervised.Command(self.uv_argv(arguments), self.project.root, env)
        self.run(command, log, _UV_TIMEOUT, task)

    def run(self, command: supervised.Command, log: Path, timeout: float, task: str) -> None:
        """Runs a tool, logs its output and shows its latest line. Raises ProvisionError."""
        unfinished = ""

        def show(output: str) -> None:
            nonlocal unfinished
            *lines, unfinished = re.split(r"[\r\n]", unfinished[-2000:] + output)
            for line in filter(None, (redact(line).strip() for line in lines)):
                self.doing(f"{task}: {line}")
                if re.fullmatch(r"Downloading \S+ \((\d\d+\.\dM|[\d.]+G)iB\)", line):
                    self.say(f"  {line}")

        self.doing(task)
        command = dataclasses.replace(command, env={**command.env, "UV_NO_WRAP": "1"})
        name = Path(command.argv[0]).name
        done = supervised.run(self.loop, command, log, timeout, name, show)
        if failure := done.failure:
            ended_by_us = failure.status == "timeout" or "memory limit" in failure.reason
            said = "" if ended_by_us else _cause(done.output, from_uv=name == "uv")
            parts = [said] if name == "uv" and said else [failure.reason, said]
            kind = Declined if failure.status == "skipped" else ProvisionError
            raise kind(f"cannot {task}: {': '.join(filter(None, parts))}", log)


def _cause(output: str, from_uv: bool) -> str:
    """Returns the line of a failed tool's output that most likely says why it failed."""
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    start = re.search(r"^\s*(error:|\u00d7)", output, re.MULTILINE)
    if from_uv and start and not re.search(r"\[std(out|err)\]", output):
        text = output[start.end() :].partition("hint:")[0]
        text = re.sub(r"[\u2500-\u257f\u25b6]+|^\s*(?:cause|Caused by):", ":", text, flags=re.M)
        line = " ".join(text.split()).replace(" :", ":")
        return line if len(line) <= 500 else f"{line[:300]} ... {line[-200:]}"
    compiler = [line for line in lines if re.search(r":\d+: (fatal )?error\b", line)]
    error_line = re.compile(r"(\w+\.)*\w*(Error|Exception|error|fatal):")
    others = list(filter(error_line.match, lines))
    return [*compiler[:1], *others[-1:], *lines[-1:], ""][0][:300]
