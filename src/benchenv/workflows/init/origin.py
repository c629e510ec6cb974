"""Where this benchenv was installed from. A package of that name on PyPI is not ours."""

import importlib.metadata
import json
import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from benchenv.errors import UsageError
from benchenv.processes.secrets import without_logins

_PACKAGE = Path(__file__).resolve().parents[2]


def installed_from() -> str | None:
    """Returns the URL that benchenv was installed from. An index install records none."""
    for found in importlib.metadata.distributions(name="benchenv"):
        if recorded := found.read_text("direct_url.json"):
            return _url(json.loads(recorded))
    checkout = _PACKAGE.parents[1]
    is_checkout = _PACKAGE.parent.name == "src" and (checkout / "pyproject.toml").is_file()
    return checkout.as_uri() if is_checkout else None


def _url(record: dict[str, Any]) -> str:
    url = without_logins(str(record["url"]))
    if vcs := record.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    hashes = record.get("archive_info", {}).get("hashes", {})
    details = {"sha256": hashes.get("sha256"), "subdirectory": record.get("subdirectory")}
    fragment = "&".join(f"{name}={value}" for name, value in details.items() if value)
    return f"{url}#{fragment}" if fragment else url


def as_url(source: str) -> str:
    if os.path.exists(source):
        return Path(source).resolve().as_uri()
    if not re.fullmatch(r"[\w+]+://[^\s\"'\\]+", source):
        raise UsageError(
            f"--source {without_logins(source)!r} is neither a file nor a URL; "
            "give benchenv's wheel, or a URL such as git+https://HOST/benchenv@COMMIT"
        )
    return without_logins(source)


def local_path(url: str) -> Path | None:
    parts = urlsplit(url)
    return Path(unquote(parts.path)) if parts.scheme.endswith("file") else None
