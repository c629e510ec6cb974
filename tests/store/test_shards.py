import shutil

import pytest

from benchenv.analysis import statistics
from support.projects import claiming

ROUNDS = ("--rounds", "2", "--time", "0.001")
NAMES = [f"grid[n={n}]" for n in range(4)] + ["slows"]


@pytest.fixture
def project(project, index):
    index.publish("lib", "1.0")
    project.configure(
        'toolchains.a = {requires = "lib", env.COST = "1"}\n'
        'toolchains.b = {requires = "lib", env.COST = "2"}\n'
        'suites.both.toolchains = ["a", "b"]'
    )
    project.scenario("grid", None, claiming(1) + "params.n = [0, 1, 2, 3]")
    project.scenario("slows", None, claiming("int(os.environ['COST'])"))
    return project


def shards(project, count, *arguments, **settings):
    return [
        project.run(*arguments, "--shard", f"{n + 1}/{count}", expect=None, **settings)
        for n in range(count)
    ]


def merge(project, *parts, expect=0):
    return project.run(*(part.folder for part in parts), command="merge", flags=(), expect=expect)


def test_shards_merge_into_the_run_that_one_machine_would_have_made(project):
    parts = shards(project, 2, "both", flags=ROUNDS)
    assert [sorted(part.statuses()) for part in parts] == [NAMES[::2], NAMES[1::2]]
    assert [(part.code, part.json["shard"]) for part in parts] == [(3, [1, 2]), (0, [2, 2])]
    merged = merge(project, *parts[::-1], expect=3)
    for part in parts:
        shutil.rmtree(part.folder)
    whole = project.run("both", flags=ROUNDS, expect=3)
    for key in ("outcome", "sides", "environments", "differences", "means", "shard"):
        assert merged.json[key] == whole.json[key]
    assert [(c["case"], c["ratio"], c["verdict"]) for c in merged.json["comparisons"]] == [
        (c["case"], c["ratio"], c["verdict"]) for c in whole.json["comparisons"]
    ]
    assert all((merged.folder / result["log"]).exists() for result in merged.json["results"])
    assert (merged.folder / "report.html").exists()
    again = project.run(merged.folder, command="reproduce", flags=(), expect=3)
    assert list(again.statuses()) == NAMES


def test_a_shard_takes_the_risk_of_the_whole_run(project):
    project.scenario("grid", None, claiming(1) + f"params.n = {list(range(99))}")
    ran = project.run("both", "--shard", "1/100", flags=ROUNDS)
    assert ran.json["comparisons"][0]["confidence"] == statistics.confidence_among(100) > 0.99


def test_missing_repeated_and_foreign_shards_are_named(project):
    first, _, third = shards(project, 3)
    said = merge(project, first, first, expect=2)
    assert "missing: shard 2/3, 3/3" in said.stderr
    assert "repeated: shard 1/3, in " in said.stderr
    assert not said.folder.exists()
    assert "shards of 1 and of 3" in merge(project, third, *shards(project, 1), expect=2).stderr
    assert "is not a shard" in merge(project, project.run(), expect=2).stderr


def test_shards_that_do_not_belong_together_are_refused(project, index):
    first, second = shards(project, 2)

    def refusal(*flags):
        return merge(
            project, first, project.run("--shard=2/2", *flags, expect=None), expect=2
        ).stderr

    assert "have different flags: --threshold" in refusal("--threshold", "50%")
    assert "different cases: slows" in refusal("--only", "grid")
    assert "different settings: strict" in refusal("--strict")
    index.publish("lib", "2.0")
    project.benchenv("lock", "a", "--upgrade")
    project.scenario("slows", None, claiming(7))
    assert "different locks for a: lib 1.0 -> 2.0" in (said := refusal())
    assert "different sources: scenarios/slows/scenario.toml" in said
    lines = (journal := second.folder / "journal.jsonl").read_text().splitlines(keepends=True)
    journal.write_text("".join(lines[:-2]))
    assert (
        "is unfinished; finish it with --resume" in merge(project, first, second, expect=2).stderr
    )


def test_a_shard_with_no_cases_passes_and_merges(project):
    parts = shards(project, 2, "--only", "slows")
    assert [part.code for part in parts] == [0, 0]
    assert "this shard has no cases" in parts[1].stdout
    assert merge(project, *parts).statuses() == {"slows": "ok"}


def test_a_shard_that_could_not_measure_does_not_hide_among_the_others(project):
    project.configure(
        'pass-env = "CODE"\ndeps.d = {path = "d", build = ["sh", "-c", "exit $CODE"]}'
    )
    project.write("d/file", "")
    declined = project.run("--shard", "1/2", env={"CODE": "77"}, expect=77)
    failed = project.run("--shard", "1/2", env={"CODE": "1"}, expect=4)
    worked = project.run("--shard", "2/2", env={"CODE": "0"})
    assert (
        "could not measure what the others did" in merge(project, declined, worked, expect=2).stderr
    )
    assert merge(project, failed, worked, expect=4).statuses()["slows"] == "pending"


def test_imported_cases_are_dealt_out_with_the_others(project):
    project.configure("toolchains.t.env.COST = 1\nimport.asv = 'b'")
    project.write("b/m.py", "def time_x(): pass\ndef time_y(): pass\ndef time_z(): pass")
    parts = shards(project, 2)
    assert [len(part.statuses()) for part in parts] == [4, 4]
    assert list(merge(project, *parts).statuses()) == [*NAMES, "m.time_x", "m.time_y", "m.time_z"]
    assert project.resume(parts[0].folder).statuses() == parts[0].statuses()


@pytest.mark.parametrize(
    ("arguments", "remedy"),
    [
        ("run --shard 0/4", "with I from 1 to N"),
        ("run --shard 5/4", "with I from 1 to N"),
        ("run --shard 1/2 --slurm 2", "cannot go with --shard"),
        ("baseline --shard 1/2", "one whole run"),
    ],
)
def test_bad_flags(project, arguments, remedy):
    assert remedy in project.benchenv(*arguments.split(), expect=2).stderr


def test_slurms_settings_are_checked_and_its_absence_is_named(project):
    assert "needs sbatch on PATH" in project.run("--slurm=2", env={"PATH": ""}, expect=2).stderr
    project.configure('slurm = {time = 60, partition = "a\\nb", gpus = "x", options.array = "1"}')
    said = project.run(expect=2).stderr
    assert "4 mistakes" in said
    assert "would read 60 differently" in said
