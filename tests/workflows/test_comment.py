import json
import re
import shutil

import pytest
from markdown_it import MarkdownIt

from benchenv.store.journal import as_document
from benchenv.store.runs import RunStore
from support.github import BOT, FORK, TOKEN, GitHub
from support.large_run import large_run
from support.mixed_run import HOSTILE

GITHUB_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


@pytest.fixture
def github(project):
    served = GitHub()
    project.variables |= served.variables | {"GITHUB_EVENT_PATH": "event.json"}
    yield served
    served.close()


@pytest.fixture
def pull(github):
    return github.open_pull()


def uploaded(folder, *size, **settings):
    summary = RunStore(large_run(folder, *size, **settings)).results().summary()
    (folder / "results.json").write_text(as_document(summary))
    return folder


def edit(folder, **values):
    file = folder / "results.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | values))
    return folder


@pytest.fixture
def red(tmp_path):
    return uploaded(tmp_path / "red", 3, rounds=20)


@pytest.fixture
def green(red, tmp_path):
    run = json.loads((red / "results.json").read_text())
    rest = {"results": run["results"][:-2], "comparisons": run["comparisons"][:-1], "means": []}
    return edit(shutil.copytree(red, tmp_path / "green"), exit=0, outcome="2 same", **rest)


@pytest.fixture
def tell(project, github):
    """Runs the command for an event of a run, and returns the headline of each comment."""

    def told(run, folder="missing", *flags):
        project.write("event.json", json.dumps({"workflow_run": run}))
        project.benchenv("comment", folder, *flags)
        headings = (re.search(r"(?m)^## .*?: (.*)", each["body"]) for each in github.comments)
        return [heading[1] for heading in headings if heading]

    return told


@pytest.mark.fast
def test_one_comment_follows_the_pull_request(github, pull, tell, green, red):
    first = github.start_run(pull)
    assert tell(first) == []  # so that the mail about a new comment has a verdict
    assert tell(first | {"status": "completed", "conclusion": "success"}, green) == ["passed"]
    second = github.start_run(pull, "b")
    assert tell(second) == ["not measured yet"]
    assert tell(second | {"status": "completed", "conclusion": "failure"}, red) == ["slower"]
    body = github.comments[0]["body"]
    assert f"For commit {'b' * 40}. [Open the workflow run]({second['html_url']})" in body
    assert "benchenv explain benchenv-run " in body
    assert str(red) not in body


def test_the_verdict_and_the_worst_rows_are_open_and_the_rest_is_folded(
    github, pull, tell, tmp_path
):
    tell(github.start_run(pull, conclusion="failure"), uploaded(tmp_path / "run", 30))
    shown, _, rest = GITHUB_MARKDOWN.render(github.comments[0]["body"]).partition("<details>")
    assert re.match(r"<!--.*-->\n<h2>benchenv run: slower</h2>", shown)
    assert (shown.count("<tr>"), rest.count("<tr>")) == (1 + 10, 1 + 60)
    assert re.search(r"(?s)<tbody>\s*<tr>\s*<td>[^<]*\[n=29\].*?3.0× slower", shown)


@pytest.mark.parametrize(
    ("conclusion", "upload", "headline"),
    [
        ("failure", None, "no verdict"),
        ("success", None, "no verdict"),
        ("failure", "green", "the workflow failed"),
        ("cancelled", "green", "no verdict"),
        ("timed_out", "green", "no verdict"),
        ("action_required", None, "not measured yet"),
    ],
)
def test_no_green_comment_outlives_a_run_that_did_not_pass(
    github, pull, tell, green, conclusion, upload, headline
):
    assert tell(github.start_run(pull, conclusion="success"), green) == ["passed"]
    assert tell(github.start_run(pull, "b", conclusion), green if upload else "missing") == [
        headline
    ]
    assert "passed" not in github.comments[0]["body"]


@pytest.mark.parametrize("commit", ["a", "b"])
def test_an_older_run_does_not_overwrite_a_newer_one(github, pull, tell, green, red, commit):
    old = github.start_run(pull, conclusion="success")
    new = github.start_run(pull, commit, "failure")
    assert tell(old, green) == []
    assert tell(new, red) == ["slower"]
    assert tell(old, green) == ["slower"]
    assert tell(new | {"status": "queued", "conclusion": None}) == ["slower"]
    github.runs.remove(new)  # the list lags behind
    assert tell(old, green) == ["slower"]
    assert len(github.written) == 1


def test_a_second_attempt_replaces_the_first(github, pull, tell, green, red):
    run = github.start_run(pull, conclusion="success")
    first = dict(run)
    tell(run, green)
    run |= {"run_attempt": 2, "status": "in_progress", "conclusion": None}
    assert tell(run) == tell(first, green) == ["not measured yet"]
    run |= {"status": "completed", "conclusion": "failure"}
    assert tell(run, red) == tell(first, green) == ["slower"]


def test_a_late_event_removes_a_verdict_whose_own_event_was_lost(github, pull, tell, green):
    """GitHub keeps only one waiting job for each concurrency group."""
    old = github.start_run(pull, conclusion="success")
    tell(old, green)
    pull["head"]["sha"] = "b" * 40
    assert tell(old, green) == ["not measured"]
    github.start_run(pull, conclusion="failure")
    assert tell(old, green) == ["see the workflow run"]


def test_it_finds_its_own_comment_by_marker_and_author_on_any_page(github, pull, tell, green, red):
    marker = f"<!-- benchenv commit={'a' * 40} run=999 attempt=1 ended=1 -->"
    for _ in range(110):
        github.add_comment(1, "visitor", marker)
        github.add_comment(1, BOT, f"Another workflow quotes {marker}")
    tell(github.start_run(pull, conclusion="success"), green)
    assert tell(github.start_run(pull, conclusion="failure"), red) == ["slower"]
    assert len(github.comments) == 221
    assert all(each["body"].endswith(marker) for each in github.comments[:-1])


def test_only_the_pull_request_of_the_runs_own_branch_gets_it(github, pull, tell, green):
    others = [github.open_pull("other"), github.open_pull(repository=FORK | {"id": 3})]
    run = github.start_run(pull, conclusion="success")
    for other in others:
        github.start_run(other, conclusion="failure")  # of the same commit, and newer
    assert tell(run, green) == ["passed"]
    assert [each["on"] for each in github.comments] == [1]
    pull["state"] = "closed"
    tell(github.start_run(pull, conclusion="failure"))
    tell(run | {"head_repository": None})
    assert len(github.written) == 1


def test_two_pull_requests_from_one_branch_get_no_verdict(github, pull, tell, green):
    github.open_pull()
    assert tell(github.start_run(pull, conclusion="success"), green) == ["see the checks"] * 2


@pytest.mark.fast
def test_uploaded_text_stays_text(github, pull, tell, mixed, tmp_path):
    words = f"@all #1 GH-2 www.x.invalid <!-- </details> [a](b) ![c](d)\n# e {HOSTILE}"
    folder = shutil.copytree(mixed[1].folder, tmp_path / "run")
    edit(folder, outcome=words, suite=words, notes=[words], arguments=["run", f"```\n{words}"])
    tell(github.start_run(pull, conclusion="failure"), folder)
    page = GITHUB_MARKDOWN.render(github.comments[0]["body"]).partition("\n")[2]
    assert "&lt;script&gt;alert(2)&lt;/script&gt;" in page  # the log
    assert (page.count("<h2>"), page.count("<a "), page.count("<details>")) == (1, 1, 5)
    assert not re.search("<(!--|script|img|h1)|\x1b|\x00", page)
    # GitHub makes mentions and links everywhere but in code.
    assert not re.search(r"@|#\d|GH-|www\.", re.sub("(?s)<code.*?</code>", "", page))


def test_no_file_outside_the_upload_is_shown(github, pull, tell, tmp_path, green):
    folder, outside = uploaded(tmp_path / "run", 4, failing=3), tmp_path / "outside"
    outside.write_text("not for the comment")
    results = json.loads((folder / "results.json").read_text())["results"]
    failed = [result for result in results if result["status"] == "failed"]
    failed[0]["log"], failed[1]["log"] = str(outside), "../outside"
    (folder / "2.log").unlink()
    (folder / "2.log").symlink_to(outside)
    assert tell(github.start_run(pull, None, "failure"), edit(folder, results=results)) == [
        "failed"
    ]
    assert "not for the comment" not in github.comments[0]["body"]
    (folder / "results.json").unlink()
    (folder / "results.json").symlink_to(green / "results.json")
    assert tell(github.start_run(pull, None, "success"), folder) == ["no verdict"]


@pytest.mark.parametrize(
    ("values", "size", "cause"),
    [
        ({}, 1000, "is damaged"),
        ({}, 51_000_000, "over 50 MB"),
        ({"format": 99}, None, "upgrade benchenv"),
        ({"sides": [], "backends": []}, None, "not valid"),
    ],
)
def test_an_upload_that_cannot_be_read_is_no_verdict(
    github, pull, tell, green, values, size, cause
):
    tell(github.start_run(pull, conclusion="success"), green)
    with (edit(green, **values) / "results.json").open("r+b") as file:
        file.truncate(size or file.seek(0, 2))
    assert tell(github.start_run(pull, "b", "success"), green) == ["no verdict"]
    assert cause in github.comments[0]["body"]
    assert "see the workflow run" in github.written[1]  # before the upload was read


def test_a_huge_run_fits_and_closes_each_fold(github, pull, tell, tmp_path):
    long = "\u202e*" * 50_000
    folder = uploaded(tmp_path / "run", 600, failing=300)
    edit(folder, outcome=long, suite=long, notes=[long] * 30)
    assert tell(github.start_run(pull, conclusion="failure"), folder) == ["failed"]
    body = github.comments[0]["body"]
    assert 50_000 < len(body.encode()) < 65_536
    page = GITHUB_MARKDOWN.render(body)
    assert page.count("<details>") == page.count("</details>")
    cut = re.findall(r"And \d+ more (\w+), in report.html", page)
    assert cut == ["failures", "notes", "commands", "rows"]


def test_another_account_must_be_named(github, pull, tell, green, project):
    github.login, run = "my-app[bot]", github.start_run(pull, conclusion="success")
    project.write("event.json", json.dumps({"workflow_run": run}))
    assert "add --author my-app[bot]" in project.benchenv("comment", green, expect=2).stderr
    assert tell(github.start_run(pull), green, "--author", "my-app[bot]") == ["not measured yet"]


def test_each_error_names_its_remedy(github, pull, green, project):
    def error(code, **env):
        ran = project.benchenv("comment", green, env=env, expect=code)
        assert TOKEN not in ran.output
        return ran.stderr

    run = github.start_run(pull, conclusion="success")
    project.write("event.json", json.dumps({"pull_request": pull}))
    assert "is not a workflow_run event" in error(2)
    project.write("event.json", json.dumps({"workflow_run": run | {"event": "push"}}))
    assert "started by push" in error(2)
    project.write("event.json", json.dumps({"workflow_run": run}))
    for name in (*github.variables, "GITHUB_EVENT_PATH"):
        assert f"{name} is not set; run this command in" in error(2, **{name: ""})
    assert "check GITHUB_TOKEN" in error(4, GITHUB_TOKEN="another-token")
    github.refusal = 403
    assert "pull-requests: write" in error(4)
    github.close()
    assert "run this job again" in error(4)
    assert github.comments == []
