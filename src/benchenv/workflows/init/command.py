"""`benchenv init`: writes what a project lacks, and changes no file that it has."""

import contextlib
import os
from pathlib import Path

import tomli
from packaging.utils import canonicalize_name
from packaging.version import Version

from benchenv.config.loading import configuration_in, read_settings
from benchenv.config.project import LOCKS, Project
from benchenv.config.tables import Place, raise_mistakes
from benchenv.config.toolchains import Toolchain
from benchenv.environments.locks.targets import this_platform
from benchenv.errors import Exit, Outcome
from benchenv.files import shown
from benchenv.model.request import Request
from benchenv.processes.secrets import without_logins
from benchenv.wording import brief, printable
from benchenv.workflows.environments import provision_context
from benchenv.workflows.init import drafts, existing, origin, pin
from benchenv.workflows.init.survey import Survey, text_of

_GITHUB_PLATFORM = "linux-x86_64"
_SUBFOLDER = "benchmarks/"  # setuptools never takes this folder for a package


def _say(text: str) -> None:
    print(printable(text))


def _has_scenarios(folder: Path) -> bool:
    return any(folder.glob("*/scenario.py")) or any(folder.glob("*/scenario.toml"))


def _folder(name: str, survey: Survey) -> str:
    """Returns where a folder goes: at the top, unless its name is taken or breaks a build."""
    path = survey.root / name
    if _has_scenarios(path) or any(path.glob(LOCKS)):
        return name
    return _SUBFOLDER + name if survey.discovers_packages or os.path.lexists(path) else name


def _configuration(
    blank: Project, torch: Version | None, torch_index: str | None, github: bool
) -> str:
    survey = Survey(blank.root)
    found = existing.find(survey)
    own = [] if survey.package else survey.required
    lines = [str(r) for r in own if not r.url and canonicalize_name(r.name) != "torch"]
    toolchain = Toolchain(
        "pinned",
        python=survey.python,
        torch_index=torch_index and without_logins(torch_index),
        requires=tuple(dict.fromkeys([*lines, *found.requires])),
    ).requiring(["numpy"])  # torch warns without it
    with provision_context(blank, Request()) as context:
        toolchain, why = pin.choose(context, survey, toolchain, torch)
    _say(f"pinned {toolchain.describe_torch()}, {why}, on Python {survey.python}")
    if survey.package:
        _say(f"found the package {survey.package}, which each run builds from source")
    for kind, paths in (("pytest-benchmark", found.pytest), ("asv", found.asv)):
        if paths:
            _say(f"found {kind} benchmarks in {brief(paths)}")
    if found.unknown:
        _say(f"they import {brief(found.unknown, 10)}; if a run lacks one, add it to requires")
    platforms = [this_platform(), _GITHUB_PLATFORM] if github else [this_platform()]
    return drafts.render(
        "benchenv.toml",
        platforms=list(dict.fromkeys(platforms)),
        scenarios=_folder("scenarios", survey),
        constraints=_folder("constraints", survey),
        toolchain=toolchain,
        package=survey.package,
        existing=found,
    )


def _create(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError), path.open("x", encoding="utf-8") as file:
        file.write(text)
        return _say(f"wrote {shown(path)}")
    return _say(f"kept {shown(path)}")


def _noxfile(path: Path, source: str | None) -> None:
    text = drafts.render("noxfile.py", source=source)
    if not os.path.lexists(path) or "benchenv" in text_of(path):
        _create(path, text)
    else:
        _say(f"kept {shown(path)}; for benchenv's sessions, add these lines to it:")
        print("".join(f"\n    {line}".rstrip(" ") for line in text.splitlines()), end="\n\n")
    if not source:
        _say("note: only a Nox that has benchenv can run the noxfile, as no --source is known")
    elif origin.local_path(source):
        _say("note: the noxfile takes benchenv from this machine; others need a URL in its header")


def _workflows(project: Project, source: str | None) -> None:
    workflows = drafts.Workflows(project, source)
    for path, text in workflows.texts().items():
        _create(path, text)
    if not workflows.reachable_source:
        _say("note: set BENCHENV_SOURCE in the workflows to a URL that GitHub can reach")
    if _GITHUB_PLATFORM not in (project.platforms or [this_platform()]):
        _say(f'note: add "{_GITHUB_PLATFORM}" to platforms, for GitHub\'s runners')
    if project.suites and not project.sole_suite:
        _say("note: the workflows use no suite; to have one, name it after `benchenv run`")
    lock = f"benchenv lock {next(iter(project.toolchains))}"
    _say(f"the workflows need locks: after `{lock}`, commit {project.constraints_dir}/")


def init(
    _request: Request,
    torch: Version | None,
    torch_index: str | None,
    github: bool,
    source: str | None,
) -> Outcome:
    root = Path.cwd()
    source = origin.as_url(source) if source else origin.installed_from()
    found = configuration_in(root)
    place, table = found or (Place(root / "benchenv.toml", []), {})
    text = ""
    if not found:
        text = _configuration(read_settings(place, {}, root), torch, torch_index, github)
    project = read_settings(place, table or tomli.loads(text), root)
    raise_mistakes(place.mistakes)
    if found:
        _say(f"kept {shown(place.file)}" + (", with the torch that it pins" if torch else ""))
    else:
        _create(place.file, text)
    folder = project.scenarios_folder
    if not _has_scenarios(folder) and not (found and project.imports.origins):
        _create(folder / "example/scenario.py", drafts.render("scenario.py"))
    _noxfile(root / "noxfile.py", source)
    if github:
        _workflows(project, source)
    _say("next: benchenv run")
    return Outcome(Exit.OK)
