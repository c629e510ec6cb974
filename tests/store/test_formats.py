"""Samples of what users have stored. They are never rewritten: a new format adds a folder."""

import json
import re
import shutil
import typing
from pathlib import Path

import msgspec
import pytest

from benchenv.environments.deps import clones
from benchenv.environments.locks import lock_files
from benchenv.model import records
from benchenv.model.summary import ArmId
from benchenv.store import baselines, journal
from benchenv.store.bisections import Bisection
from benchenv.store.explanations import Explanation, folder_for
from benchenv.store.runs import ResumeState
from support.projects import REPOSITORY, seen

pytestmark = pytest.mark.fast

SAMPLES = sorted((REPOSITORY / "tests/stored").glob("format-*"))


def holds(now, then):
    """Later releases may add keys, and must keep every value."""
    if isinstance(then, dict):
        return all(key in now and holds(now[key], part) for key, part in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == (pytest.approx(then) if isinstance(then, float) else then)


@pytest.fixture(params=SAMPLES, ids=lambda path: path.name)
def sample(request, project, index):
    """A project that has the sample's locks, baseline and run."""
    index.publish("lib", "1.0", code="VALUE = 10")
    for name, place in (("baselines", ".benchenv"), ("run", ".benchenv"), ("constraints", ".")):
        shutil.copytree(request.param / name, project.root / place / name)
    sources = next(request.param.glob("baselines/*/*/*/sources"))
    shutil.copytree(sources, project.root, dirs_exist_ok=True)
    return project.root / ".benchenv/run"


def test_each_format_that_is_written_has_a_sample():
    formats = {
        records.FORMAT,
        records.JOURNAL_FORMAT,
        baselines.FORMAT,
        lock_files.FORMAT,
        clones.FORMAT,
    }
    assert {f"format-{number}" for number in formats} <= {path.name for path in SAMPLES}


def test_a_journal_gives_the_results_and_the_table_that_it_gave_then(project, sample):
    now = json.loads(project.benchenv("report", sample, "--format", "json").stdout)
    assert holds(now, json.loads((sample / "results.json").read_text()))
    table = project.benchenv("report", sample, "--format", "csv").stdout
    assert table == (sample / "speedups.csv").read_text()
    assert "s[n=1]" in project.benchenv("compare", sample, sample, expect=1).stdout


def test_results_are_read_without_their_journal(project, sample):
    (sample / "journal.jsonl").unlink()
    file = (sample / "results.json").rename(sample / "shared.json")
    now = json.loads(project.benchenv("report", file, "--format", "json").stdout)
    assert holds(now, json.loads(file.read_text()))


def test_a_baseline_and_a_run_are_rebuilt_from_their_locks(project, index, sample):
    index.publish("lib", "2.0", code="VALUE = 20")
    project.write("scenarios/_shared.py", "EXTRA = 3")
    assert seen(project.run(), "s[n=1]") == {"baseline": 11, "working": 13}
    again = project.run(sample, command="reproduce", flags=(), expect=1)
    assert seen(again, "s[n=1]") == {"baseline": 11, "working": 12}


def test_the_lock_of_a_git_dep_is_read(project, sample):
    project.configure('deps.lib.git = "../up"')
    assert "git clone" in project.benchenv("clone-deps", "--locked", expect=4).output


@pytest.mark.parametrize(
    ("file", "arguments", "code"),
    [
        (".benchenv/run/journal.jsonl", ["report", ".benchenv/run"], 2),
        (".benchenv/baselines/*/*/*/results.json", ["report", "{file}"], 2),
        (".benchenv/baselines/*/*/*/baseline.json", ["run"], 2),
        ("constraints/t.*.txt", ["provision"], 4),
        ("constraints/deps.json", ["clone-deps"], 4),
    ],
)
def test_a_newer_format_is_named_and_left_as_it_is(project, sample, file, arguments, code):
    (path,) = project.root.glob(file)
    if "deps" in file:
        project.configure('deps.lib.git = "../up"')
    newer = re.sub(r'(format"?:? ?)\d+', r"\g<1>99", path.read_text(), count=1)
    path.write_text(newer)
    ran = project.benchenv(*(word.format(file=path) for word in arguments), expect=code)
    assert "has format 99, and this benchenv reads up to" in ran.output
    assert path.read_text() == newer


def test_a_bisection_an_explanation_and_a_state_are_read_whole():
    kinds = {"bisect.json": Bisection, "explanation.json": Explanation, "resume.json": ResumeState}
    for name, kind in kinds.items():
        files = [folder / name for folder in SAMPLES if (folder / name).exists()]
        assert files
        for file in files:
            read = journal.as_document(journal.read_versioned(file, kind))
            assert holds(json.loads(read), json.loads(file.read_text()))


def test_the_names_of_a_journals_records_never_change():
    tags = {kind.__struct_config__.tag for kind in typing.get_args(records.Entry)}
    assert tags >= {
        *("started", "noted", "doubted", "checked", "collected", "withdrawn", "archived"),
        *("provisioned", "unprovisioned", "stopped", "timed", "prepared", "imported", "used"),
        *("shared", "resumed", "saved", "finished"),
    }


@pytest.mark.parametrize("folder", SAMPLES, ids=lambda path: path.name)
def test_each_line_of_a_stored_journal_is_read_whole(folder):
    lines = (folder / "run/journal.jsonl").read_text().splitlines()
    for line, entry in zip(lines, journal.read(folder / "run"), strict=True):
        assert holds(json.loads(msgspec.json.encode(entry)), json.loads(line))


def test_an_explanation_keeps_the_folder_that_the_first_release_gave_it():
    reference, candidate = ArmId("t", "git:abc", "eager"), ArmId("t", "working", "inductor")
    assert folder_for(Path("run"), "mlp", reference, candidate) == Path(
        "run/explain/mlp.inductor.b665"
    )
