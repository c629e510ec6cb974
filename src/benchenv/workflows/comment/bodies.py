"""What the comment says about a workflow run. The files that it uploaded are not trusted."""

import logging
from pathlib import Path

from benchenv.errors import UsageError
from benchenv.model.summary import Summary
from benchenv.reports.exports import comment
from benchenv.reports.report import Report
from benchenv.store import journal
from benchenv.workflows.comment.github_api import WorkflowRun

_log = logging.getLogger(__name__)
_MOST_MEGABYTES = 50  # 2,000 cases on two sides take about 5
_NO_VERDICT = "no verdict"

NO_RUN = comment.notice("not measured", "The benchmarks have not run for the newest commit.")
AMBIGUOUS = comment.notice(
    "see the checks",
    "Several pull requests are open from this branch, and GitHub does not say which of them a run "
    "belongs to. The step summary of this pull request's own check has its results.",
)


def without_results(run: WorkflowRun) -> str:
    """All that is known from GitHub alone."""
    if run.status != "completed":
        return comment.notice("not measured yet", "The benchmarks are waiting or running.")
    if run.conclusion == "action_required":
        return comment.notice("not measured yet", "The workflow waits for a maintainer's approval.")
    if run.conclusion in ("success", "failure"):
        return comment.notice("see the workflow run", f"It ended with {run.conclusion}.")
    ending = (run.conclusion or "unknown").replace("_", " ")
    return comment.notice(_NO_VERDICT, f"The workflow did not finish: {ending}. Run it again.")


def with_results(run: WorkflowRun, folder: Path) -> str:
    if run.conclusion not in ("success", "failure"):
        return without_results(run)
    try:
        summary = _read(folder / "results.json")
        if run.conclusion == "failure" and not summary.exit:
            words = "The uploaded results do not explain why. See its log."
            return comment.notice("the workflow failed", words)
        return comment.render(Report(summary, folder))
    except UsageError as error:
        return comment.notice(_NO_VERDICT, str(error).replace(f"{folder}/", ""))
    except Exception:
        # A pull request can upload any values, such as a ratio of 0 or a run without sides.
        _log.debug("the results cannot be shown", exc_info=True)
        return comment.notice(_NO_VERDICT, "The uploaded results are not valid. See the run's log.")


def _read(file: Path) -> Summary:
    if file.is_symlink() or not file.is_file():
        raise UsageError("The workflow uploaded no results. See its log.")
    if file.stat().st_size > _MOST_MEGABYTES * 1e6:
        raise UsageError(f"The results take over {_MOST_MEGABYTES} MB. See the step summary.")
    return journal.read_versioned(file, Summary, "see the step summary")
