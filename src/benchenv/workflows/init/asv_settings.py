"""What asv.conf.json says about the environment of an asv suite."""

import dataclasses
import os
import re
import shlex
from pathlib import Path
from typing import Any

import json5

from benchenv.config.values import as_list
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.workflows.init import declared
from benchenv.workflows.init.declared import Group
from benchenv.workflows.init.reading import table_at, text_of

_NOT_PACKAGES = ("req", "env", "env_nobuild", "python", "environment_type")
_CONDA = ("conda", "mamba", "rattler")
# benchenv sets the hash seed and the threads itself, and it does not install with pip.
_NOT_COPIED = re.compile(r"PYTHONHASHSEED|\w+_NUM_THREADS|(PIP|UV)_\w+")
_PIP_INSTALL = re.compile(r"(?:\s|^|-m)pip3? install\s(.*)")
_PLAIN_BUILD = re.compile(r"(\s|^|-m)(pip3? wheel|uv build)\b|-m ?build\b|setup\.py (build|bdist)")
_BUILD_OPTION = re.compile(r"\s(-C|--config-setting|--build-option|--global-option)")
_OWN_PACKAGE = re.compile(r"(?:\{\w+\}|\.)[^\[]*\[(.*)\]")
_TAKES_VALUE = ("-c", "-f", "-i", "-C", "-t", "--no-binary", "--only-binary", "--upgrade-strategy")


@dataclasses.dataclass
class AsvSettings:
    file: Path
    folder: Path  # of the benchmarks
    groups: list[Group] = dataclasses.field(default_factory=list)  # what pip installs
    conda: Group = dataclasses.field(default_factory=lambda: Group("conda", ()))
    extras: list[str] = dataclasses.field(default_factory=list)
    env: dict[str, str] = dataclasses.field(default_factory=dict)
    build_env: dict[str, str] = dataclasses.field(default_factory=dict)
    other_commands: list[str] = dataclasses.field(default_factory=list)  # which benchenv lacks


def read_asv_settings(file: Path, root: Path) -> AsvSettings:
    """Raises UsageError if asv could not read the file either."""
    try:
        table = table_at(json5.loads(text_of(file)))
        folder = os.path.normpath(file.parent / str(table.get("benchmark_dir") or "benchmarks"))
        settings = AsvSettings(file, Path(folder))
        _read_matrix(settings, table)
        for key in ("build_command", "install_command"):
            for command in as_list(table.get(key) or []):
                _read_command(settings, str(command), root)
    except ValueError as error:
        cause = str(error).replace("<string>:", "line ")
        raise UsageError(f"{shown(file)} cannot be read: {cause}; correct it") from None
    return settings


def _last_values(section: dict[str, Any]) -> dict[str, str]:
    """A toolchain is one column of the matrix. In asv, null means "without", and [] means "any"."""
    chosen = {}
    for name, values in section.items():
        given = [str(value) for value in as_list(values) or [""] if value is not None]
        if given:
            chosen[name] = given[-1]
    return chosen


def _copied(variables: dict[str, str]) -> dict[str, str]:
    return {
        name: value
        for name, value in variables.items()
        if name.isidentifier() and not _NOT_COPIED.fullmatch(name)
    }


def _read_matrix(settings: AsvSettings, table: dict[str, Any]) -> None:
    # Each entry of `include` is a whole environment, and some projects have only those.
    included = [table_at(entry) for entry in as_list(table.get("include"))]
    for_any_system = [entry for entry in included if "sys_platform" not in entry]
    matrix = table_at(table, "matrix") or next(reversed(for_any_system), {})
    packages = {name: values for name, values in matrix.items() if name not in _NOT_PACKAGES}
    for_pip: list[str] = []
    for_conda: list[str] = []
    for name, version in _last_values(packages | table_at(matrix, "req")).items():
        if table.get("environment_type") in _CONDA and not name.startswith("pip+"):
            for_conda.append(f"{name}=={version.removesuffix('.*')}.*" if version else name)
        else:
            for_pip.append(name.removeprefix("pip+") + (f"=={version}" if version else ""))
    settings.groups.append(declared.group_of("matrix", for_pip))
    settings.conda = declared.group_of("matrix", for_conda)
    settings.build_env |= _copied(_last_values(table_at(matrix, "env")))
    settings.env |= settings.build_env | _copied(_last_values(table_at(matrix, "env_nobuild")))


def _read_command(settings: AsvSettings, command: str, root: Path) -> None:
    words = shlex.split(command)
    while words and (prefix := re.fullmatch(r"([\w-]+)=(.*)", words[0])):
        if "{" not in prefix[2]:  # asv's placeholders name folders that only asv has
            settings.build_env |= _copied({prefix[1]: prefix[2]})
        del words[0]
    line = shlex.join(words)
    if installing := _PIP_INSTALL.search(line):
        _read_install(settings, installing[1], root)
    if _BUILD_OPTION.search(command) or not (installing or _PLAIN_BUILD.search(line)):
        settings.other_commands.append(command)


def _read_install(settings: AsvSettings, arguments: str, root: Path) -> None:
    words, lines = shlex.split(arguments), []
    for before, word in zip(["", *words], words, strict=False):
        if before in ("-r", "--requirement"):
            name = word.replace("{conf_dir}", str(settings.file.parent))
            file = root / name.replace("{build_dir}", str(root))
            if file.is_relative_to(root):
                settings.groups.append(declared.file_group(root, file))
        elif own := _OWN_PACKAGE.fullmatch(word):
            settings.extras += re.findall(r"[\w.-]+", own[1])
        elif before not in _TAKES_VALUE:
            lines.append(word)
    settings.groups.append(declared.group_of("commands", lines, declared.source_options(arguments)))
