"""`benchenv comment`: makes the comment say how the newest run of a pull request stands.

It runs after each start and end of the workflow that measures, and not always in that order. So
it asks GitHub what is newest, and never takes the pull request from the uploaded files.
"""

import dataclasses
import re
from pathlib import Path

import msgspec

from benchenv.errors import Exit, Outcome, UsageError
from benchenv.model.request import Request
from benchenv.reports.exports.comment import RUN_FOLDER
from benchenv.workflows.comment import bodies, github_api
from benchenv.workflows.comment.github_api import Comment, GitHub, PullRequest, WorkflowRun

_MARKER = re.compile(r"<!-- benchenv commit=(\w+) run=(\d+) attempt=(\d+) ended=(\d) -->")
_NO_RUN = (0, 0, 0)


class _Event(msgspec.Struct):
    workflow_run: WorkflowRun


def _triggering_run() -> WorkflowRun:
    remedy = "run this command in the workflow that `benchenv init --github` writes"
    file = Path(github_api.variable("GITHUB_EVENT_PATH"))
    try:
        run = msgspec.json.decode(file.read_bytes(), type=_Event).workflow_run
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{file} is not a workflow_run event ({error}); {remedy}") from None
    if run.event != "pull_request":
        raise UsageError(f"the run was started by {run.event}, not by a pull request; {remedy}")
    return run


@dataclasses.dataclass
class _OwnComment:
    """The comment on one pull request. It may not exist yet."""

    github: GitHub
    pull: PullRequest
    author: str
    copies: list[Comment] = dataclasses.field(init=False)
    order: tuple[int, ...] | None = None  # of the run that it shows; None for an older commit

    def __post_init__(self) -> None:
        self.copies = []
        for each in self.github.comments(self.pull):
            # Anyone can write the marker, and other workflows write as the same author.
            if self._is_by_author(each) and (marker := _MARKER.match(each.body)):
                self.copies.append(each)
                if marker[1] == self.pull.head.sha:
                    self.order = tuple(map(int, marker.groups()[1:]))

    def _is_by_author(self, found: Comment) -> bool:
        return found.user is not None and found.user.login.lower() == self.author.lower()

    def replace(self, text: str, run: WorkflowRun | None) -> None:
        for each in self.copies:
            self.github.edit_comment(each, self._body(text, run))

    def add(self, text: str, run: WorkflowRun) -> None:
        added = self.github.add_comment(self.pull, self._body(text, run))
        if added.user and not self._is_by_author(added):
            raise UsageError(
                f"GITHUB_TOKEN writes as {added.user.login}, so the next run would not find this "
                f"comment; add --author {added.user.login}"
            )

    def _body(self, text: str, run: WorkflowRun | None) -> str:
        commit, (number, attempt, ended) = self.pull.head.sha, run.order if run else _NO_RUN
        marker = f"<!-- benchenv commit={commit} run={number} attempt={attempt} ended={ended} -->"
        last = f"For commit {commit}."
        if run:
            last += f" [Open the workflow run]({run.html_url})."
        if RUN_FOLDER in text:
            last += f" Unpack its artifact as `{RUN_FOLDER}` to use the commands."
        return f"{marker}\n{text}\n\n{last}\n"


def _newest_run(github: GitHub, pull: PullRequest, trigger: WorkflowRun) -> WorkflowRun | None:
    # The list can lag behind the event.
    runs = [trigger, *github.runs_like(trigger, pull.head.sha)]
    current = (run for run in runs if run.head_sha == pull.head.sha)
    return max(current, key=lambda run: run.order, default=None)


def _update(own: _OwnComment, trigger: WorkflowRun, folder: Path | None) -> str:
    """`folder` is None if the trigger's results may be those of another pull request."""
    newest = _newest_run(own.github, own.pull, trigger)
    order = newest.order if newest else _NO_RUN
    done = "left as it is"
    if own.copies and (own.order is None or own.order < order):
        # Before any uploaded file is read, so that the old verdict goes even if that kills the job.
        own.replace(bodies.without_results(newest) if newest else bodies.NO_RUN, newest)
        done = "its old verdict is removed"
    is_overtaken = own.order is not None and own.order > order
    if newest is not trigger or trigger.status != "completed" or is_overtaken:
        return done
    text = bodies.with_results(trigger, folder) if folder else bodies.AMBIGUOUS
    if own.copies:
        own.replace(text, trigger)
        return "updated"
    own.add(text, trigger)
    return "added"


def comment(request: Request, author: str) -> Outcome:
    trigger = _triggering_run()
    with github_api.connect() as github:
        pulls = github.open_pull_requests(trigger)
        folder = None if pulls[1:] else Path(request.run).absolute()
        for pull in pulls:
            done = _update(_OwnComment(github, pull, author), trigger, folder)
            print(f"the comment on pull request {pull.number}: {done}")
    if not pulls:
        print(f"no open pull request has the branch of commit {trigger.head_sha}")
    return Outcome(Exit.OK)
