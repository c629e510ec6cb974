import dataclasses
import itertools
import json
import os
import subprocess
import sys
import tarfile
import textwrap
import time
from pathlib import Path

import psutil

from support import forks

REPOSITORY = Path(__file__).parents[2]
FAST = ("--rounds", "1", "--time", "0.005")
LONGEST_COMMAND = 900
NOWHERE = "http://127.0.0.1:9"  # the discard port, on which nothing listens

TRIVIAL = """
def build(ctx):
    return lambda: None
"""

# Takes as long as its toolchain's COST variable, or its own default, says.
SPIN = """
import os, time

def build(ctx):
    seconds = float(os.environ.get("COST", {seconds}))
    def spin():
        end = time.perf_counter() + seconds
        while time.perf_counter() < end:
            pass
    return spin
"""


def ordinary_variables():
    hidden = ("CI", "BENCHENV_", "GITHUB_", "NOX_", "FORCE_COLOR", "PYTEST_")
    hidden += ("PYTHONDONTWRITEBYTECODE",)  # or every command would compile benchenv anew
    return {name: value for name, value in os.environ.items() if not name.startswith(hidden)}


def sealed_variables(cache):
    """None of this machine's package settings, and no way out of it."""
    kept = {
        name: value
        for name, value in ordinary_variables().items()
        if not name.startswith(("PIP_", "UV_")) and not name.lower().endswith("_proxy")
    }
    return kept | {
        "PIP_CONFIG_FILE": os.devnull,
        "UV_CACHE_DIR": str(cache),
        "UV_HTTP_RETRIES": "0",
        "UV_PYTHON_DOWNLOADS": "never",
        "XDG_CONFIG_HOME": str(cache / "no-config"),
        "XDG_CONFIG_DIRS": str(cache / "no-config"),
        "HTTPS_PROXY": NOWHERE,
        "NO_PROXY": "127.0.0.1",
        "GIT_CONFIG_GLOBAL": os.devnull,
    }


@dataclasses.dataclass
class Ran:
    code: int
    stdout: str
    stderr: str
    folder: Path | None = None

    @property
    def output(self):
        return self.stdout + self.stderr

    @property
    def json(self):
        return json.loads((self.folder / "results.json").read_text())

    @property
    def journal(self):
        lines = (self.folder / "journal.jsonl").read_text().splitlines()
        return [json.loads(line) for line in lines]

    def checked(self, expect):
        assert "Traceback" not in self.output, self.output
        assert expect is None or self.code == expect, self.output
        return self

    def result(self, case, **keys):
        keys = {"case": case, "backend": "eager", **keys}
        (found,) = [r for r in self.json["results"] if keys.items() <= r.items()]
        return found

    def statuses(self):
        return {result["case"]: result["status"] for result in self.json["results"]}

    def log(self, case, **keys):
        return (self.folder / self.result(case, **keys)["log"]).read_text()


class Project:
    def __init__(self, root, variables):
        self.root = root
        self.variables = variables
        self._runs = 0
        root.mkdir(parents=True, exist_ok=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def configure(self, text):
        self.write("benchenv.toml", text)

    def scenario(self, name, code=TRIVIAL, toml=None):
        if code is not None:
            self.write(f"scenarios/{name}/scenario.py", code)
        if toml is not None:
            self.write(f"scenarios/{name}/scenario.toml", toml)

    def start(self, *argv, cwd=".", env=None):
        return subprocess.Popen(
            [sys.executable, "-m", *map(str, argv)],
            cwd=self.root / cwd,
            env=self.variables | (env or {}),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def finish(self, process, folder=None, expect=None):
        try:
            stdout, stderr = process.communicate(timeout=LONGEST_COMMAND)
        finally:
            process.kill()
        return Ran(process.returncode, stdout, stderr, folder).checked(expect)

    def benchenv(self, *arguments, expect=0, folder=None, cwd=".", env=None):
        variables = self.variables | (env or {})
        if not forks.suits(variables, ordinary_variables()):
            return self.finish(self.start("benchenv", *arguments, cwd=cwd, env=env), folder, expect)
        found = forks.run(list(map(str, arguments)), self.root / cwd, variables, LONGEST_COMMAND)
        return Ran(*found, folder).checked(expect)

    def nox(self, *arguments, expect=0, **settings):
        return self.finish(self.start("nox", *arguments, **settings), expect=expect)

    def new_folder(self):
        self._runs += 1
        return self.root.parent / f"{self.root.name}-run{self._runs}"

    def run(self, *arguments, command="run", flags=FAST, expect=0, **settings):
        folder = self.new_folder()
        words = [command, *flags, *arguments, "--out", folder]
        return self.benchenv(*words, expect=expect, folder=folder, **settings)

    def resume(self, folder, *flags, command="run", expect=0, **settings):
        words = [command, *flags, "--resume", folder]
        return self.benchenv(*words, expect=expect, folder=folder, **settings)

    def installed(self, *arguments, **settings):
        """The packages of the one toolchain that a run uses."""
        self.scenario("true", None, 'command = "true"')
        ran = self.run("--only", "true", *arguments, **settings)
        (environment,) = ran.json["environments"].values()
        return environment["packages"]

    def lock_of(self, name="t"):
        (path,) = [
            path
            for folder in ("constraints", ".benchenv/locks")
            for path in self.root.glob(f"{folder}/{name}.*.txt")
        ]
        return path

    def git(self, *arguments, cwd="."):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
        return subprocess.run(
            ["git", *identity, "-c", "protocol.file.allow=always", *map(str, arguments)],
            cwd=self.root / cwd,
            env=self.variables,
            check=True,
            capture_output=True,
            text=True,
        ).stdout.strip()

    def commit(self):
        if not (self.root / ".git").exists():
            self.git("init", "-q", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", "Change")
        return self.git("rev-parse", "HEAD")


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def processes_in(folder):
    """The live processes that work inside a folder. They are only looked at."""
    return [
        process
        for process in psutil.process_iter(["cwd", "status"])
        if process.info["cwd"]
        and Path(process.info["cwd"]).is_relative_to(folder)
        and process.info["status"] != psutil.STATUS_ZOMBIE
    ]


def seen(ran, case="s"):
    """The metric called value, by the kind of source that reported it."""
    return {
        result["source"].partition(":")[0]: result["metrics"]["value"]["value"]
        for result in ran.json["results"]
        if result["case"] == case and result["status"] == "ok"
    }


def reporting(expression, preamble=""):
    return f"{preamble}\ndef build(ctx):\n    ctx.metric('value', {expression})\n    return int\n"


def claiming(seconds):
    """A command that reports its own time, so that its verdict owes nothing to this machine."""
    code = (
        f"import os; open(os.environ['BENCHENV_METRICS'], 'w').write(str({{'seconds': {seconds}}})"
    )
    return (
        f"command = {json.dumps(['{python}', '-S', '-c', code + '.replace(chr(39), chr(34)))'])}\n"
    )


def everything_in(*folders):
    """The name and content of each file, and of each file in an archive."""
    for path in itertools.chain.from_iterable(folder.rglob("*") for folder in folders):
        if path.name.endswith(".tar.gz"):
            with tarfile.open(path) as archive:
                yield from ((m.name, archive.extractfile(m).read()) for m in archive if m.isfile())
        elif path.is_file() and not path.is_symlink():
            yield str(path), path.read_bytes()


def files_in(folder):
    paths = (path for path in folder.rglob("*") if ".benchenv" not in path.parts and path.is_file())
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}
