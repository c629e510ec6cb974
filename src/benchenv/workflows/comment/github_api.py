"""The parts of GitHub's REST API that a comment needs."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from typing import Annotated, Any, TypeVar

import httpx2
import msgspec
from msgspec import Struct

from benchenv.errors import ServiceError, UsageError

T = TypeVar("T")
Sha = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{40,64}\Z")]
_PAGE = 100
_TIMEOUT = 30
_REMEDIES = {
    401: "check GITHUB_TOKEN",
    **dict.fromkeys((403, 404), "give the job `pull-requests: write` and `actions: read`"),
}


class User(Struct):
    login: str


class Repository(Struct):
    id: int
    owner: User


class WorkflowRun(Struct):
    id: int
    run_attempt: int
    workflow_id: int
    event: str
    status: str
    conclusion: str | None
    html_url: str
    head_sha: Sha
    head_branch: str | None
    head_repository: Repository | None  # None once the fork is deleted

    @property
    def order(self) -> tuple[int, int, int]:
        """Grows with each new run, with each attempt, and when an attempt ends."""
        return self.id, self.run_attempt, int(self.status == "completed")

    @property
    def branch(self) -> tuple[int | None, str | None]:
        return self.head_repository.id if self.head_repository else None, self.head_branch


class Head(Struct):
    sha: Sha
    ref: str
    repo: Repository | None


class PullRequest(Struct):
    number: int
    head: Head


class Comment(Struct):
    id: int
    user: User | None
    body: str = ""


class _Runs(Struct):
    workflow_runs: list[WorkflowRun]


def variable(name: str) -> str:
    """Has no default, so that the token goes only where the workflow says."""
    if value := os.environ.get(name):
        return value
    raise UsageError(
        f"{name} is not set; run this command in the workflow that `benchenv init --github` writes"
    )


class GitHub:
    """One repository. Each method raises ServiceError."""

    def __init__(self, client: httpx2.Client) -> None:
        self._client = client

    def open_pull_requests(self, run: WorkflowRun) -> list[PullRequest]:
        """Those from the run's branch. A run from a fork does not list them itself."""
        if not run.head_repository:
            return []
        head = f"{run.head_repository.owner.login}:{run.head_branch}"
        found = self._pages(list[PullRequest], "pulls", state="open", head=head)
        return [p for p in found if p.head.repo and (p.head.repo.id, p.head.ref) == run.branch]

    def runs_like(self, run: WorkflowRun, commit: str) -> list[WorkflowRun]:
        """The newest runs of the same workflow and branch, for a commit."""
        path = f"actions/workflows/{run.workflow_id}/runs"
        query = {"event": run.event, "head_sha": commit, "per_page": _PAGE}
        found = self._ask(_Runs, "GET", path, params=query).workflow_runs
        return [each for each in found if each.branch == run.branch]

    def comments(self, pull: PullRequest) -> Iterator[Comment]:
        return self._pages(list[Comment], f"issues/{pull.number}/comments")

    def add_comment(self, pull: PullRequest, body: str) -> Comment:
        return self._ask(Comment, "POST", f"issues/{pull.number}/comments", json={"body": body})

    def edit_comment(self, comment: Comment, body: str) -> None:
        self._ask(Comment, "PATCH", f"issues/comments/{comment.id}", json={"body": body})

    def _pages(self, kind: type[list[T]], path: str, **query: str) -> Iterator[T]:
        for page in itertools.count(1):
            found = self._ask(kind, "GET", path, params={**query, "per_page": _PAGE, "page": page})
            yield from found
            if len(found) < _PAGE:
                return

    def _ask(self, kind: type[T], method: str, path: str, **details: Any) -> T:
        try:
            answer = self._client.request(method, path, **details)
            if answer.is_success:
                return msgspec.json.decode(answer.content, type=kind)
        except (httpx2.HTTPError, msgspec.DecodeError) as error:
            raise ServiceError(
                f"GitHub gave no usable answer to {method} {path} ({error}); run this job again"
            ) from None
        raise ServiceError(
            f"GitHub answered {answer.status_code} to {method} {path} ({answer.text[:200]}); "
            + _REMEDIES.get(answer.status_code, "run this job again")
        )


@contextlib.contextmanager
def connect() -> Iterator[GitHub]:
    address = f"{variable('GITHUB_API_URL')}/repos/{variable('GITHUB_REPOSITORY')}/"
    headers = {
        "Accept": "application/vnd.github+json",
        "Authorization": f"Bearer {variable('GITHUB_TOKEN')}",
    }
    with httpx2.Client(base_url=address, headers=headers, timeout=_TIMEOUT) as client:
        yield GitHub(client)
