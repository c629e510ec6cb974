"""Reads a package index, for what uv cannot do: list a package's versions, and keep a nightly."""

import contextlib
import hashlib
import ssl
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from benchenv.environments.context import ProvisionContext
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import wheels
from benchenv.environments.packages.wheels import Wheel
from benchenv.errors import ProvisionError
from benchenv.processes.secrets import redact

if TYPE_CHECKING:  # it is slow to import, and most commands read no index
    from unearth import Link
    from unearth.fetchers import PyPIClient

_TIMEOUT = 15


class IndexProblem(ProvisionError):
    """An index could not be read."""

    def __init__(self, url: str, problem: str, status: int | None = None) -> None:
        self.problem = f"{redact(url)} {problem}"
        self.status = status
        remedy = "correct torch-index, or put the wheel in a folder that find-links names"
        if status == 401:
            remedy = "give its login in the URL, in .netrc or in UV_INDEX_NAME_PASSWORD"
        super().__init__(f"the torch index {self.problem}; {remedy}")

    @property
    def is_absent(self) -> bool:
        """Whether it only lacks the package. PyTorch's index answers 403 for that."""
        return self.status in (403, 404)


@contextlib.contextmanager
def _client(context: ProvisionContext, index: str) -> Iterator["PyPIClient"]:
    """Gives an HTTP client with the index's login. Its errors become IndexProblem."""
    import httpx2
    from unearth.auth import MultiDomainBasicAuth
    from unearth.collector import LinkCollectError
    from unearth.fetchers import PyPIClient

    variables = context.sources.variables
    answers: list[httpx2.Response] = []  # unearth's errors do not have the status
    try:
        with PyPIClient(
            trusted_hosts=variables.get("UV_INSECURE_HOST", "").split(),
            verify=ssl.create_default_context(cafile=variables.get("SSL_CERT_FILE")),
            timeout=_TIMEOUT,
            follow_redirects=True,
            auth=MultiDomainBasicAuth(False, [context.sources.with_login(index)]),
            event_hooks={"response": [answers.append]},
        ) as client:
            yield client
    except (
        LinkCollectError,
        httpx2.HTTPError,
        httpx2.InvalidURL,
        ssl.SSLError,
        ValueError,
    ) as error:
        if answers and (last := answers[-1]).is_error:
            answer = f"answers {last.status_code} {last.reason_phrase}"
            raise IndexProblem(index, answer, last.status_code) from None
        raise IndexProblem(index, f"cannot be reached ({error})") from None


def links_on(context: ProvisionContext, index: str, path: str = "") -> list["Link"]:
    """Returns the links on a page of an index. Raises IndexProblem."""
    from unearth import Link, collector

    url = f"{index.rstrip('/')}/{path.lstrip('/')}" if path else index
    if url.startswith("file:") and url.endswith("/"):
        url += "index.html"
    with _client(context, index) as client:
        page = collector.fetch_page(client, Link(url))  # type: ignore[arg-type]
        is_json = "json" in page.content_type
        return list((collector.parse_json_response if is_json else collector.parse_html_page)(page))


def listing(context: ProvisionContext, index: str, name: str, target: Target) -> list[Wheel]:
    """Returns the files of a package that suit the target. Raises ProvisionError."""
    if context.sources.offline:
        raise ProvisionError(f"{name} is in no wheel folder, and --offline forbids {redact(index)}")
    links = links_on(context, index, f"{name}/")
    found = (
        wheels.recognise(unquote(link.filename), link.url, target, _sha256(link)) for link in links
    )
    return [wheel for wheel in found if wheel and wheel.name == name]


def _sha256(link: "Link") -> str | None:
    listed = (link.hash_option or {}).get("sha256")
    return f"sha256:{listed[0]}" if listed else None


def download(
    context: ProvisionContext, index: str, wheel: Wheel, folder: Path, hashes: Collection[str]
) -> None:
    """Saves a wheel in a folder. Raises ProvisionError, also if it has none of the hashes."""
    folder.mkdir(parents=True, exist_ok=True)
    draft, checksum = folder / f".{wheel.filename}.part", hashlib.sha256()
    context.say(f"  Downloading {wheel.filename}")
    try:
        with (
            _client(context, index) as client,
            client.get_stream(wheel.location) as response,
            draft.open("wb") as file,
        ):
            for chunk in response.raise_for_status().iter_bytes(1 << 20):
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
    finally:
        draft.unlink(missing_ok=True)
