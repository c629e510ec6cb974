"""Where packages come from, by pip's and uv's own settings.

uv does not read pip's, and would read more of its own than should shape a locked environment. So
both are gathered here, and uv is given only the result.
"""

import configparser
import dataclasses
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tomli

from benchenv.errors import ProvisionError
from benchenv.files import absolute

PYPI = "https://pypi.org/simple"

# These say how to fetch and store, never what to install or where.
_UV_OPTIONS = (
    "cache-dir",
    "no-cache",
    "link-mode",
    "native-tls",
    "system-certs",
    "keyring-provider",
    "index-strategy",
    "python-downloads",
    "python-install-mirror",
)
_UV_VARIABLES = (
    *(f"UV_{option.upper().replace('-', '_')}" for option in _UV_OPTIONS),
    "UV_CONCURRENT_",
    "UV_HTTP_",
    "UV_INSECURE_HOST",
    "UV_PYTHON_INSTALL_DIR",
)
_FOREIGN = ("UV_", "PIP_", "PYTHON", "VIRTUAL_ENV", "CONDA_PREFIX")


@dataclasses.dataclass(frozen=True)
class Sources:
    index: str
    extra_indexes: tuple[str, ...]
    find_links: tuple[str, ...]
    no_index: bool
    offline: bool
    variables: dict[str, str]  # uv's whole environment

    def index_arguments(self) -> list[str]:
        if self.no_index:
            return ["--no-index"]
        return [f"--default-index={self.index}", *(f"--index={url}" for url in self.extra_indexes)]


def read_sources(root: Path) -> Sources:
    """Reads pip's and uv's settings for a project. Raises ProvisionError for a broken file."""
    pip, uv = _pip_settings(), _uv_settings(root)
    variables = {name: value for name, value in os.environ.items() if not name.startswith(_FOREIGN)}
    if certificates := pip.get("cert"):
        variables.setdefault("SSL_CERT_FILE", os.path.expanduser(certificates))
    if hosts := [*pip.get("trusted-host", "").split(), *uv.get("allow-insecure-host", [])]:
        variables["UV_INSECURE_HOST"] = " ".join(hosts)
    if pip.get("extra-index-url") and not uv["index"]:
        variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # which is how pip reads them
    for option in uv.keys() & _UV_OPTIONS:
        value = str(uv[option]).lower() if isinstance(uv[option], bool) else str(uv[option])
        variables[f"UV_{option.upper().replace('-', '_')}"] = value
    for name, value in os.environ.items():
        is_login = name.startswith("UV_INDEX_") and name.endswith(("_USERNAME", "_PASSWORD"))
        if value and (is_login or name.startswith(_UV_VARIABLES)):
            variables[name] = value
    pip_links = pip.get("find-links", "")
    # pip splits this at spaces, but someone who names one folder with a space in it means that.
    split_links = [pip_links] if os.path.isdir(pip_links) else pip_links.split()
    return Sources(
        index=uv.get("default-index") or pip.get("index-url") or PYPI,
        extra_indexes=tuple(dict.fromkeys([*uv["index"], *pip.get("extra-index-url", "").split()])),
        find_links=tuple(dict.fromkeys([*uv["find-links"], *map(absolute, split_links)])),
        no_index=_is_true(uv.get("no-index")) or _is_true(pip.get("no-index")),
        offline=_is_true(os.environ.get("UV_OFFLINE") or uv.get("offline")),
        variables=variables,
    )


def bare_url(index: str) -> str:
    """Removes the `name=` that uv allows before an index's URL."""
    return re.sub(r"^[\w.-]+=", "", index)


def _is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "yes", "on")


def _config_homes() -> tuple[list[Path], Path]:
    system = (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
    user = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return [Path(folder) for folder in system], Path(user)


def _pip_files() -> list[Path]:
    """Returns pip's settings files. A later one overrides an earlier one."""
    if (chosen := os.environ.get("PIP_CONFIG_FILE")) == os.devnull:
        return []
    system, user = _config_homes()
    files = [*(folder / "pip/pip.conf" for folder in system), Path("/etc/pip.conf")]
    if not (chosen and os.path.exists(chosen)):
        mac = Path.home() / "Library/Application Support"
        files += [Path.home() / ".pip/pip.conf", user / "pip/pip.conf", mac / "pip/pip.conf"]
    files += [Path(prefix, "pip.conf") for prefix in (sys.base_prefix, sys.prefix)]
    return [*files, Path(chosen)] if chosen else files


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_pip_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise ProvisionError(f"pip's settings cannot be read: {error}") from None
    found = [
        item
        for section in ("global", "install")
        if parser.has_section(section)
        for item in parser.items(section)
    ]
    found += [(name[4:], value) for name, value in os.environ.items() if name.startswith("PIP_")]
    return {name.lower().replace("_", "-"): value for name, value in found if value}


def _uv_tables(root: Path) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields uv's settings tables with their folders. A later one overrides an earlier one."""
    system, user = _config_homes()
    files = [Path("/etc/uv/uv.toml"), *(folder / "uv/uv.toml" for folder in (*system, user))]
    nearest = (f / "uv.toml" for f in (root, *root.parents) if (f / "uv.toml").is_file())
    files += [root / "pyproject.toml", next(nearest, root / "uv.toml")]
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        files = [Path(chosen).absolute()]
    elif _is_true(os.environ.get("UV_NO_CONFIG")):
        files = []
    for file in filter(os.path.isfile, files):
        try:
            table = tomli.loads(file.read_text(encoding="utf-8-sig"))
        except ValueError as error:
            raise ProvisionError(f"uv's settings in {file} cannot be read: {error}") from None
        if file.name == "pyproject.toml":
            table = table.get("tool", {}).get("uv", {})
        yield file.parent, table
        yield file.parent, table.get("pip", {})


def _uv_settings(root: Path) -> dict[str, Any]:
    found: dict[str, Any] = {}
    indexes: list[str] = []
    links: list[str] = []
    for base, table in _uv_tables(root):
        found |= table
        if "cache-dir" in table:
            found["cache-dir"] = absolute(table["cache-dir"], base)
        if "index-url" in table:
            found["default-index"] = table["index-url"]
        links[:0] = [absolute(link, base) for link in table.get("find-links", [])]
        indexes[:0] = table.get("extra-index-url", [])
        for index in reversed(table.get("index", [])):
            url = absolute(index.get("url", ""), base)
            named = f"{index['name']}={url}" if "name" in index else url
            if index.get("explicit"):
                continue  # it serves only the packages that the user's own project assigns to it
            if index.get("format") == "flat":
                links.insert(0, url)
            elif index.get("default"):
                found["default-index"] = named
            else:
                indexes.insert(0, named)
    variable = os.environ.get
    if default := variable("UV_DEFAULT_INDEX") or variable("UV_INDEX_URL"):
        found["default-index"] = default
    indexes[:0] = f"{variable('UV_INDEX', '')} {variable('UV_EXTRA_INDEX_URL', '')}".split()
    links[:0] = [absolute(link) for link in variable("UV_FIND_LINKS", "").split(",") if link]
    return found | {"index": indexes, "find-links": links}
