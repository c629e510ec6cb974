"""Nothing private is kept or overwritten under the default settings."""

import pytest

from support.packages import make_package
from support.projects import everything_in, reporting, seen

PRIVATE = [
    "prod.env",
    "secrets.toml",
    "deploy.pem",
    "kaggle.json",
    ".aws/credentials",
    "gha-creds-0a1b.json",
    "notes.txt",
    "draft.py",
    "scenarios/s/notes.txt",
    "scenarios/s/fetch.sh",
]
KEY = "-----BEGIN PRIVATE KEY-----\nCONFIDENTIAL\n-----END PRIVATE KEY-----"


def holding(text, *folders):
    return [name for name, content in everything_in(*folders) if text.encode() in content]


def kept(ran):
    return {name for name, _ in everything_in(ran.folder / "sources")}


@pytest.mark.parametrize("repository", [True, False])
def test_an_untracked_file_is_kept_only_if_it_was_used_and_holds_no_credentials(
    project, repository
):
    make_package(project, ".", "lib", "from . import fresh")
    project.configure('deps.lib.path = "."')
    read = "[open(f'../../{name}').read() for name in ('prod.env', 'login.yaml', 'db.yaml')]"
    project.scenario("s", reporting("int(open('../../used.txt').read())", f"import lib\n{read}"))
    if repository:
        project.commit()
    for name in PRIVATE:
        project.write(name, "CONFIDENTIAL")
    project.write("login.yaml", "password: CONFIDENTIAL")
    project.write("db.yaml", "url: postgres://admin:CONFIDENTIAL@db.invalid/x")
    project.write("used.txt", "1")
    project.write("lib/fresh.py", "")
    ran = project.run(command="baseline")
    assert holding("CONFIDENTIAL", ran.folder, project.root / ".benchenv/baselines") == []
    assert {"used.txt", "lib/fresh.py"} <= set(ran.json["untracked"])
    assert "used.txt" in ran.stdout
    project.write("used.txt", "2")
    assert seen(project.run()) == {"baseline": 1, "working": 2}
    assert seen(project.run(ran.folder, command="reproduce", flags=())) == {"working": 1}


def test_a_workflow_keeps_no_untracked_file(project):
    project.scenario("s", reporting("int(open('used.txt').read())"))
    project.commit()
    project.write("scenarios/s/used.txt", "1")
    tracked = {"./benchenv.toml", "./scenarios/s/scenario.py"}
    assert kept(project.run()) == {*tracked, "./scenarios/s/used.txt"}
    assert kept(project.run("--tracked-only")) == tracked
    assert kept(project.run(env={"GITHUB_ACTIONS": "true"})) == tracked


def test_merged_shards_keep_what_each_of_them_used(project):
    for name in "st":
        project.scenario(name, reporting("int(open('used.txt').read())"))
    project.commit()
    for name in "st":
        project.write(f"scenarios/{name}/used.txt", "1")
    shards = [project.run("--shard", f"{number}/2").folder for number in (1, 2)]
    merged = project.run(*shards, command="merge", flags=())
    assert merged.json["untracked"] == ["scenarios/s/used.txt", "scenarios/t/used.txt"]
    assert {f"./{name}" for name in merged.json["untracked"]} <= kept(merged)


def test_a_link_to_a_key_and_a_hidden_edit_are_not_kept(project):
    for name, text in (("key", KEY), ("unused", "CONFIDENTIAL"), ("table", "public")):
        (project.root / name).symlink_to(project.write(f"../outside/{name}", text))
    project.write("local.cfg", "")
    read = "[open(f'../../{name}').read() for name in ('key', 'table', 'local.cfg')]"
    project.scenario("s", reporting(1, read))
    project.commit()
    project.git("update-index", "--skip-worktree", "local.cfg")
    project.write("local.cfg", "CONFIDENTIAL")
    saved = project.run(command="baseline")
    compared = project.run("--against", "git:HEAD")
    stored = (saved.folder, compared.folder, project.root / ".benchenv/baselines")
    assert holding("CONFIDENTIAL", *stored) == []
    assert saved.json["untracked"] == ["table"]
    assert seen(project.run("--against", "baseline")) == {"baseline": 1, "working": 1}


def test_secrets_from_files_variables_and_settings_are_blanked(project):
    secrets = {
        "from .env": "tok-dotenv-1",
        "from .env, by its look": "Zq81mPx02LkdW7c5",
        "SLURM_JWT": "jwt-of-slurm-2",
        "MY_APITOKENS": "one3,two3,three3",
        "in the env table": "sk-short-11",
        "by its prefix": "ghp_" + "a1B2" * 9,
    }
    dotenv, random, jwt, tokens, short, _ = secrets.values()
    project.write(".gitignore", ".env")
    project.write("config/.env", f'export SERVICE_TOKEN="{dotenv}"\r\nHANDLE={random}\r\n')
    project.configure(f'pass-env = "MY_*"\ntoolchains.t.env.OPENAI_API_KEY = "{short}"')
    project.scenario(
        "s",
        """
        import os
        print(dict(os.environ), "ghp_" + "a1B2" * 9)
        raise ValueError(" ".join(open("../../config/.env").read().split()))
        """,
    )
    project.commit()
    ran = project.run("--tracked-only", env={"SLURM_JWT": jwt, "MY_APITOKENS": tokens}, expect=1)
    assert "SERVICE_TOKEN" in ran.result("s")["reason"]
    for kind, secret in secrets.items():
        assert holding(secret, ran.folder) == [], kind
        assert secret not in ran.output, kind


def test_nothing_that_is_stored_is_overwritten(project):
    project.scenario("s")
    run = project.run(command="baseline").folder
    (saved,) = project.root.glob(".benchenv/baselines/*/*/*/baseline.json")
    (project.root / "link").symlink_to(run / "journal.jsonl")
    vital = [run / name for name in ("journal.jsonl", "resume.json", "sources/working.tar.gz")]
    for file in (*vital, saved, saved.parents[1] / "current", project.root / "link"):
        before = file.read_bytes()
        assert "would be lost" in project.benchenv("report", run, "--output", file, expect=2).stderr
        assert file.read_bytes() == before
    project.benchenv("report", run, "--format", "html", "--output", run / "report.html")
    mine = project.write("out/sources/working.tar.gz", "mine")
    assert "sources/working.tar.gz" in project.benchenv("run", "--out", "out", expect=2).stderr
    assert mine.read_text() == "mine"
