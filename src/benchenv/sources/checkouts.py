"""Makes git repositories for copies of sources. The user's repository is only read."""

import contextlib
import os
import shutil
from pathlib import Path

from benchenv.errors import ProvisionError
from benchenv.files import shown
from benchenv.sources import git

# What a checkout needs to give the same files, and to fetch those that a partial clone lacks.
_BORROWED = r"^(remote|http|credential|lfs|filter)\.|^core\.(autocrlf|eol|symlinks|sshcommand)$"
_OWN = {
    "core.hooksPath": os.devnull,
    "core.fsmonitor": "false",
    "commit.gpgSign": "false",
    "gc.auto": "0",
    "maintenance.auto": "false",
    "user.name": "benchenv",
    "user.email": "benchenv@example.invalid",
}


def _git(folder: Path, *arguments: str, borrowed: list[str] | None = None) -> str | None:
    """Runs git with our settings. Returns its error message, or None if it succeeded."""
    variables = git.variables()
    # Settings go in variables, since their tokens must reach neither a file nor a command line.
    settings = [*(entry.partition("\n")[::2] for entry in borrowed or ()), *_OWN.items()]
    for number, (name, value) in enumerate(settings, int(variables.get("GIT_CONFIG_COUNT") or 0)):
        variables[f"GIT_CONFIG_KEY_{number}"] = name
        variables[f"GIT_CONFIG_VALUE_{number}"] = value
        variables["GIT_CONFIG_COUNT"] = str(number + 1)
    done = git.run(folder, arguments, variables)
    if not done.returncode:
        return None
    return os.fsdecode(done.stderr).strip().partition("\n")[0] or "failed"


def _inside_git(repository: Path, name: str) -> Path:
    return (repository / str(git.ask(repository, "rev-parse", "--git-path", name))).resolve()


def check_out(repository: Path, commit: str, destination: Path) -> None:
    """Checks out a commit with its submodules, history and tags. Raises ProvisionError."""
    destination.mkdir(parents=True, exist_ok=True)
    hashes = ["--object-format=sha256"] if len(commit) == 64 else []
    _git(destination, "init", "--quiet", "--template=", *hashes)
    own = destination / ".git"
    (own / "objects/info/alternates").write_bytes(bytes(_inside_git(repository, "objects")))
    shallow = _inside_git(repository, "shallow")
    if shallow.exists():
        shutil.copy(shallow, own)
    if tags := git.ask(repository, "show-ref", "--tags"):
        (own / "packed-refs").write_bytes(os.fsencode(tags + "\n"))
    listed = git.ask(repository, "config", "--local", "-z", "--get-regexp", _BORROWED) or ""
    borrowed = list(filter(None, listed.split("\0")))
    problem = _git(destination, "checkout", "--quiet", "--detach", commit, borrowed=borrowed)
    # Some versions of git exit with 0 after failing to write a file.
    if problem or git.ask(destination, "ls-files", "--deleted"):
        raise ProvisionError(
            f"cannot check out {commit[:10]} of {shown(repository)}: "
            f"{problem or 'files are missing'}; fetch all of that commit"
        )
    for entry in (git.ask(destination, "ls-files", "-z", "--stage") or "").split("\0"):
        path = entry.partition("\t")[2]
        if entry.startswith("160000 "):
            _check_out_submodule(repository, path, entry.split()[1], destination / path)
        elif entry.startswith("120000 ") and (destination / path).is_symlink():
            _keep_inside(destination / path, repository, destination)
    # Omit what the user's sparse checkout omits, or the two sides would differ by those files.
    for name in git.left_out(repository):
        _omit(destination, Path(name))


def _omit(destination: Path, name: Path) -> None:
    file = destination / name
    if file.parent.resolve() != destination.resolve() / name.parent or file.is_dir():
        return  # in this commit, a part of its path is a link or a submodule
    file.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        os.removedirs(file.parent)  # which stops at the first that is not empty


def _keep_inside(link: Path, repository: Path, destination: Path) -> None:
    """Redirects an absolute link into the working tree, which would lead to today's code."""
    target = link.readlink()
    if target.is_absolute() and target.is_relative_to(repository):
        own = destination / target.relative_to(repository)
        if own.exists():
            link.unlink()
            link.symlink_to(os.path.relpath(own, link.parent))


def _check_out_submodule(repository: Path, path: str, commit: str, destination: Path) -> None:
    today, stored = repository / path, _inside_git(repository, f"modules/{path}")
    if today.is_dir() and not any(today.iterdir()):
        return None  # the working tree does without it too
    for source, mark in ((today, ".git"), (stored, "objects")):
        if (source / mark).exists() and git.commit_of(source, commit):
            return check_out(source, commit, destination)
    raise ProvisionError(
        f"the submodule {path} lacks the commit {commit[:10]}; fetch it in {shown(today)}"
    )


def adopt(folder: Path) -> None:
    """Commits a copy, so that all its files count as sources and its build can ask git."""
    if shutil.which("git") and not _git(folder, "init", "--quiet", "--template="):
        _git(folder, "add", "--all", "--force")
        _git(folder, "commit", "--quiet", "--allow-empty", "--message=Snapshot")
