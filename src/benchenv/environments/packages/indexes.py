"""Reads a package index directly, for what uv cannot do: pick a nightly by date, and keep it."""

import base64
import hashlib
import html.parser
import http.client
import ssl
import urllib.error
import urllib.request
from collections.abc import Collection
from pathlib import Path
from typing import IO
from urllib.parse import unquote, urljoin, urlsplit

from benchenv.environments.context import ProvisionContext
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import wheels
from benchenv.environments.packages.wheels import Wheel
from benchenv.errors import ProvisionError
from benchenv.processes.secrets import redact

_TIMEOUT = 15
FETCH_ERRORS = (OSError, http.client.HTTPException)
_NETWORK_ERRORS = (urllib.error.URLError, ConnectionError, TimeoutError, http.client.HTTPException)


class _Links(html.parser.HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[str] = []

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == "a" and (link := dict(attrs).get("href")):
            self.found.append(link)


def _open(context: ProvisionContext, url: str) -> IO[bytes]:
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    page = "index.html" if parts.scheme == "file" and url.endswith("/") else ""
    request = urllib.request.Request(parts._replace(netloc=host, fragment="").geturl() + page)
    request.add_header("User-Agent", "benchenv")
    if login:
        token = base64.b64encode(unquote(login).encode()).decode()
        request.add_unredirected_header("Authorization", f"Basic {token}")
    tls = None
    if parts.scheme == "https":
        tls = ssl.create_default_context(cafile=context.sources.variables.get("SSL_CERT_FILE"))
    response: IO[bytes] = urllib.request.urlopen(request, timeout=_TIMEOUT, context=tls)
    return response


def problem(index: str, error: Exception) -> str:
    if isinstance(error, urllib.error.HTTPError):
        return f"{redact(index)} answers {error.code} {error.reason}"
    return f"{redact(index)} cannot be reached ({getattr(error, 'reason', error)})"


def _index_error(index: str, error: Exception) -> ProvisionError:
    return ProvisionError(
        f"the torch index {problem(index, error)}; correct torch-index, or put the wheel in a "
        "folder that find-links names"
    )


def files_on(context: ProvisionContext, page: str) -> list[tuple[str, str]]:
    """Returns the name and URL of each file that a page links to."""
    links = _Links()
    with _open(context, page) as response:
        links.feed(response.read().decode(errors="replace"))
    urls = (urljoin(page, link) for link in links.found)
    return [(unquote(urlsplit(url).path).rpartition("/")[2], url) for url in urls]


def listing(context: ProvisionContext, index: str, name: str, target: Target) -> list[Wheel]:
    """Returns the files of a package that suit the target. Raises ProvisionError."""
    if context.sources.offline:
        raise ProvisionError(f"{name} is in no wheel folder, and --offline forbids {redact(index)}")
    try:
        files = files_on(context, f"{index.rstrip('/')}/{name}/")
    except FETCH_ERRORS as error:
        raise _index_error(index, error) from None
    found = (wheels.recognise(filename, url, target) for filename, url in files)
    return [wheel for wheel in found if wheel and wheel.name == name]


def download(
    context: ProvisionContext, wheel: Wheel, folder: Path, hashes: Collection[str]
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    draft, checksum = folder / f".{wheel.filename}.part", hashlib.sha256()
    context.say(f"  Downloading {wheel.filename}")
    try:
        with _open(context, wheel.location) as response, draft.open("wb") as file:
            while chunk := response.read(1 << 20):
                file.write(chunk)
                checksum.update(chunk)
                context.doing(f"downloading {wheel.name}: {file.tell() / 1e6:.0f} MB")
                context.loop.on_idle()
        if f"sha256:{checksum.hexdigest()}" not in hashes:
            raise ProvisionError(
                f"{wheel.filename} does not have the hash in the lock: it was changed or cut "
                "short; try again, or accept it with `benchenv lock --upgrade`"
            )
        draft.replace(folder / wheel.filename)
    except _NETWORK_ERRORS as error:
        raise _index_error(wheel.location.rpartition("/")[0], error) from None
    finally:
        draft.unlink(missing_ok=True)
