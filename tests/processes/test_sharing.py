"""What is stored stays inside its folder, and is fit to be made public."""

import base64

import pytest

from benchenv.processes import logs, secrets
from benchenv.processes.event_loop import EventLoop
from support.projects import FAST, everything_in, files_in, reporting, seen

TOKEN, PASSWORD, OWN = "hf_AbCdEfGh0123456789", "p4ss/w0rd+0123456", "own-Key-0123456789"
PEM = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0B\n-----END KEY-----"
LEAKS = """
import os
print(dict(os.environ), *os.environ.values(), sep="\\n")

def build(ctx):
    token = os.environ["HF_TOKEN"]
    ctx.metric(token + "\\udcff", len(os.environ["OWN_API_KEY"]), token)
    return lambda: {token: 1}
"""


def test_nothing_stored_holds_a_secret_and_the_baseline_still_works(project, index):
    index.publish("lib", "1.0")
    index.login = f"me:{PASSWORD}"
    url = index.url().replace(PASSWORD, PASSWORD.replace("/", "%2F").replace("+", "%2B"))
    project.variables |= {"PIP_INDEX_URL": url, "HF_TOKEN": TOKEN, "HF_PRIVATE_KEY": PEM}
    project.configure(
        f'pass-env = "PIP_*"\n[toolchains.t]\nrequires = "lib"\nenv.OWN_API_KEY = "{OWN}"'
    )
    project.write("requirements-dev.txt", "-i https://ci:abc@127.0.0.1/simple?token=xyzzy")
    project.write("deploy.sh", f"upload --token {TOKEN}")
    project.scenario("s", LEAKS)
    project.commit()
    first = project.run(command="baseline")
    project.scenario("fails", "import os\nraise ValueError(os.environ['HF_TOKEN'])")
    project.scenario("says", None, 'command = "env"')
    second = project.run(expect=1)
    metrics = [r["metrics"]["****?"]["value"] for r in second.json["results"] if r["case"] == "s"]
    assert metrics == [len(OWN)] * 2
    assert "a secret was blanked out in the kept copy of deploy.sh" in second.json["notes"]
    stored = [first.folder, second.folder, *project.root.glob("constraints")]
    found = [*everything_in(*stored, project.root / ".benchenv/baselines")]
    found.append(("the output", (first.output + second.output).encode()))
    basic = base64.b64encode(index.login.encode()).decode()
    for secret in (TOKEN, OWN, "w0rd", PEM.split()[2], basic, "ci:abc", "xyzzy"):
        assert [name for name, content in found if secret.encode() in content] == [], secret


@pytest.mark.parametrize("size", [logs.KEPT, 2 * logs.KEPT, 3 * logs.KEPT, 6 * logs.KEPT])
def test_no_part_of_a_secret_survives_where_a_log_is_cut(tmp_path, size):
    secrets.learn({"MY_TOKEN": TOKEN})
    log = logs.Log(EventLoop(), tmp_path / "log", "title")
    with open(log.inlet, "wb", buffering=0, closefd=False) as inlet:
        for _ in range(size // (len(TOKEN) * 99)):
            inlet.write(TOKEN.encode() * 99)
            log.recent()
    log.close()
    text = (tmp_path / "log").read_text().removeprefix("=== title")
    assert set("".join(line for line in text.splitlines() if "left out" not in line)) == {"*"}


@pytest.mark.parametrize("repository", [True, False])
def test_a_baseline_leaves_out_what_git_ignores(project, repository):
    project.write(".gitignore", "*.key\nprivate/")
    for name in ("a.key", "private/notes.txt", "scenarios/s/b.key"):
        project.write(name, "CONFIDENTIAL")
    (project.root / "link").symlink_to("a.key")
    project.write("kept.txt", "")
    project.scenario("s", reporting(1, "open('../../kept.txt').close(); open('b.key').close()"))
    if repository:
        project.commit()
    ran = project.run(command="baseline")
    found = dict(everything_in(ran.folder, project.root / ".benchenv/baselines"))
    assert "./kept.txt" in found
    assert [name for name, content in found.items() if b"CONFIDENTIAL" in content] == []


def test_names_and_parameters_cannot_lead_out_of_the_runs_folder(project, tmp_path):
    wild = ["../../../../out", str(tmp_path / "out"), "..", ".", "", "a/b", "A/B", "x" * 5000]
    project.scenario(
        "s",
        "def build(ctx):\n    (ctx.workdir / 'mark').touch(exist_ok=False)\n    return int",
        f"cases = [{{name = '../../../named'}}, {{name = 'nul'}}]\nparams.'../p' = {wild}",
    )
    before = files_in(tmp_path)
    ran = project.run()
    assert len(list(ran.folder.glob("work/*/*/mark"))) == len(ran.statuses()) == 2 * len(wild)
    new = {path for path in files_in(tmp_path).keys() - before if "uv-cache" not in path.parts}
    assert [path for path in new if ran.folder not in path.parents] == [project.lock_of("default")]


@pytest.mark.parametrize(
    "setting",
    [
        'suites.s.table.file = "../up.csv"',
        'suites.s.table.file = "/tmp/up.csv"',
        'toolchains."../up" = {}',
        'deps."../up".path = "."',
        'deps.d = {path = ".", artifacts.a = " /etc/passwd"}',
        'suites.s.against = "baseline:../up"',
    ],
)
def test_a_name_that_is_a_path_is_refused(project, setting):
    project.configure(setting)
    project.scenario("s")
    assert "benchenv.toml: " in project.run(expect=2).stderr


def test_clean_follows_no_link_and_keeps_what_it_did_not_make(project, tmp_path):
    project.scenario("s")
    project.run()
    precious = project.write(tmp_path / "elsewhere/cache/precious", "")
    own = project.write(".benchenv/notes.txt", "")
    (project.root / ".benchenv/envs/default/link").symlink_to(precious.parent)
    (project.root / ".benchenv/envs/default/lib").chmod(0o500)
    (project.root / ".benchenv/wheels").symlink_to(precious.parent)
    refused = project.benchenv("run", *FAST, "--out", ".benchenv/cache/run", expect=2)
    assert "which clean deletes" in refused.stderr
    assert "left .benchenv/wheels" in project.benchenv("clean").stdout
    assert not (project.root / ".benchenv/envs").exists()
    assert own.exists()
    (project.root / ".benchenv").rename(tmp_path / "aside")
    (project.root / ".benchenv").symlink_to(tmp_path / "elsewhere")
    assert "follows no link" in project.benchenv("clean", expect=2).stderr
    assert precious.exists()


@pytest.mark.parametrize(
    ("helper", "preamble"),
    [
        ("_lib/deep.py", "from _lib.deep import X"),
        ("_by_name.py", "import importlib; X = importlib.import_module('_by' + '_name').X"),
        ("other/shared.py", "from other.shared import X"),
    ],
)
def test_an_edit_to_a_shared_helper_is_never_missed(project, helper, preamble):
    key = "int(os.environ['TORCH_COMPILE_CACHE_KEY_TAG'][:8], 16)"
    project.scenario("other")
    project.scenario("s", reporting("X", preamble))
    project.scenario("key", reporting(key, "import os"))
    project.write(f"scenarios/{helper}", "X = 1")
    project.run(command="baseline")
    project.write(f"scenarios/{helper}", "X = 2")
    ran = project.run()
    assert seen(ran) == {"baseline": 1, "working": 2}
    assert ran.json["scenario_changes"]["s"] == "differs"
    assert len(set(seen(ran, "key").values())) == (2 if helper[0] == "_" else 1)


def test_a_secret_is_found_escaped_or_at_the_end_of_a_long_reason(project):
    project.configure('pass-env = "DB_*"\ntoolchains.t.env.HF_TOKEN = "short-0ne"')
    project.variables |= {"DB_PASSWORD": 'bäck\\sl"ash', "DB_URL": "pg://u:in/url9@db.invalid/x"}
    project.variables |= {"HF_KEY": TOKEN, "TOKENIZER": "meta/Llama-3-8B"}
    show = "e = dict(os.environ); print(e, json.dumps(e))  # meta/Llama-3-8B"
    project.scenario("s", f"import json, os\n{show}\nraise OSError('x' * 330 + e['HF_KEY'] * 9)")
    found = dict(everything_in(project.run(expect=1).folder))
    for part in (b"short-0ne", b"ck\\", b"url9", TOKEN[:6].encode()):
        assert [name for name, content in found.items() if part in content] == []
    assert b"meta/Llama-3-8B" in found["./scenarios/s/scenario.py"]


def test_a_baseline_says_that_it_lacks_an_ignored_helper_of_a_command(project):
    project.write(".gitignore", "_local.py")
    project.write("scenarios/_local.py", "")
    project.scenario("s", None, 'command = ["{python}", "../_local.py"]')
    project.commit()
    assert "scenarios/_local.py" in project.run(command="baseline").stdout
    project.write("scenarios/_local.py", "# edited")
    assert "_local.py has changed since" in project.run(expect=5).json["outcome"]
