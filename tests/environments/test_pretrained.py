"""Pretrained models, with an imitation of huggingface_hub whose hub is a folder."""

import os
import shutil
import time

import pytest

from benchenv.config.loading import load_project
from benchenv.errors import UsageError
from benchenv.worker.process.download import wanted
from support.projects import everything_in, reporting, seen

TOKEN = "s3cr3t-0f-the-hub"
CLIENT = """
import os, pathlib, sys, time

HUB, CACHE = (pathlib.Path(os.environ[name]) for name in ("HF_ENDPOINT", "HF_HUB_CACHE"))

def _commit(name, revision):
    with open(HUB / "requests", "a") as log:
        print(name, file=log)
    if os.environ.get("HF_TOKEN") != (HUB / "token").read_text():
        raise OSError(f"401 for {os.environ.get('HF_TOKEN')}")
    return (HUB / "main").read_text() if revision == "main" else revision

def list_repo_files(name, revision):
    print("sending", os.environ.get("HF_TOKEN"), file=sys.stderr)
    _commit(name, revision)
    return ["model.safetensors", "tf_model.h5"]

def snapshot_download(name, revision, allow_patterns=(), local_files_only=False, **_):
    home = CACHE / name.replace("/", "--")
    if local_files_only:
        return str(home / "snapshots" / (home / revision).read_text())
    time.sleep(float(os.environ.get("HF_DELAY", 0)))
    folder = home / "snapshots" / _commit(name, revision)
    folder.mkdir(parents=True, exist_ok=True)
    (home / revision).write_text(folder.name)
    for file in allow_patterns:
        (folder / file).write_text(folder.name)
    return str(folder)
"""
READS = reporting("int(open(ctx.model_path('a/b') + '/model.safetensors').read())")


@pytest.fixture
def hub(project, index, tmp_path):
    """The scenario s reports the commit of its model. The cache lies inside the project."""
    folder = tmp_path / "hub"
    project.write(folder / "main", "1")
    project.write(folder / "token", TOKEN)
    index.publish("huggingface-hub", "1.0", code=CLIENT)
    project.configure('toolchains.t.requires = ["huggingface-hub"]')
    project.write(".gitignore", "weights/")
    cache = str(project.root / "weights")
    project.variables |= {"HF_ENDPOINT": str(folder), "HF_HUB_CACHE": cache, "HF_TOKEN": TOKEN}
    project.scenario("s", READS, 'models = "a/b"\ntimeout = 2')
    return folder


def test_a_model_is_fetched_once_before_any_timeout_and_its_token_is_stored_nowhere(project, hub):
    first = project.run(env={"HF_DELAY": "2.5"})
    assert (seen(first), first.json["models"]) == ({"working": 1}, {"a/b": "1"})
    assert [path.name for path in project.root.glob("weights/*/*/*/*")] == ["model.safetensors"]
    stored = dict(everything_in(first.folder, project.root / ".benchenv/cache"))
    assert any(b"sending ****" in content for content in stored.values())
    assert not [name for name, content in stored.items() if TOKEN.encode() in content]
    project.commit()
    shutil.rmtree(hub)
    later = project.run("--against", "git:HEAD")
    assert seen(later) == {"git": 1, "working": 1}


def test_a_baseline_and_a_reproduction_keep_their_commit_when_the_hub_moves_on(project, hub):
    saved = project.run(command="baseline")
    project.write(hub / "main", "2")
    shutil.rmtree(project.root / "weights")
    later = project.run("--against", "none")
    assert seen(later) == {"working": 2}
    compared = project.benchenv("compare", saved.folder, later.folder, expect=None)
    assert "different commits of the model a/b" in compared.stdout
    assert seen(project.run("--against", "baseline")) == {"baseline": 1, "working": 1}
    assert seen(project.run(saved.folder, command="reproduce", flags=())) == {"working": 1}
    project.scenario("s", None, 'models = { name = "a/b", revision = "3" }')
    moved = project.run("--against", "baseline")
    assert seen(moved) == {"baseline": 1, "working": 3}
    assert moved.json["models"] == {"a/b": "1", "a/b@3": "3"}


def test_a_model_that_cannot_be_fetched_fails_only_its_cases_unless_it_is_cached(project, hub):
    project.scenario("other")
    project.scenario("needy", READS, 'models = "a/b"\nneeds = "absent"')
    project.scenario("unnamed", READS)
    wrong = {"HF_TOKEN": "an0ther-s3cr3t-t0ken"}
    ran = project.run(env=wrong, expect=1)
    assert ran.statuses() == {"s": "failed", "other": "ok", "needy": "skipped", "unnamed": "failed"}
    assert "cannot fetch a/b: OSError: 401 for ****; check its name" in ran.result("s")["reason"]
    assert 'add models = ["a/b"]' in ran.result("unnamed")["reason"]
    project.benchenv("provision", "--models", env=wrong, expect=4)
    assert "a/b: fetched" in project.benchenv("provision", "--models").output
    shutil.rmtree(project.root / ".benchenv/cache/models")
    (hub / "requests").unlink()
    assert "a/b is taken from the cache" in project.run("--only", "s", "--offline").stdout
    assert not (hub / "requests").exists()


def test_one_command_compares_with_another_version_of_one_package(project, index):
    index.publish("helper", "1.0")
    for version in ("1", "2"):
        index.publish("lib", version, requires=["helper"])
    project.configure('toolchains.t.requires = ["lib==1"]')
    project.scenario("s", reporting("int(lib.__version__)", "import lib"))
    project.benchenv("lock")
    index.publish("helper", "2.0")

    def compare(other, **settings):
        return project.run("-t", "t", "-t", f"t+{other}", **settings)

    def differences(other):
        return compare(other).json["differences"][0]["packages"]

    assert differences("lib=latest") == {"lib": ["1", "2"]}
    index.publish("lib", "3", requires=["helper"])
    yesterday = time.time() - 86400
    for lock in (project.lock_of("t"), project.lock_of("t+lib=latest")):
        os.utime(lock, (yesterday, yesterday))
    assert differences("lib=latest") == {"lib": ["1", "3"]}
    project.benchenv("lock", "--upgrade")
    assert differences("Lib==latest") == {"lib": ["1", "3"]}
    assert "both sides have lib 1" in compare("lib=1").stdout.splitlines()[-1]
    assert "both sides have lib 1" in project.run("-t", "t+lib=1", "-t", "t").stdout
    project.commit()
    assert "have lib 1" not in project.run("-t", "t+lib=1", "--against", "git:HEAD").stdout
    assert "t has no package lob" in compare("lob=latest", expect=4).output
    assert "write it as in" in compare("lib=new", expect=2).output
    assert len(list(project.root.glob("constraints/*"))) == 1


@pytest.mark.fast
def test_only_one_format_of_the_weights_is_fetched():
    others = ["tf_model.h5", "pytorch_model.bin", "onnx/config.json", "coreml/a/weight.bin"]
    needed = ["config.json", "model.safetensors", "2_Dense/pytorch_model.bin"]
    assert wanted([*others, *needed], []) == needed
    assert wanted([*others, *needed], ["onnx/*"]) == ["onnx/config.json"]
    with pytest.raises(ValueError, match="no file that matches"):
        wanted(needed, ["*.gguf"])


@pytest.mark.fast
@pytest.mark.parametrize(
    "models",
    [
        '"https://hub.invalid/a/b"',
        '"a/b@main"',
        '"../a"',
        '["a/b", {name = "a/b", revision = "x"}]',
        "{}",
        "3",
    ],
)
def test_a_wrong_name_is_refused_when_it_is_read(project, models):
    project.scenario("s", toml=f"models = {models}")
    with pytest.raises(UsageError, match=r"scenario\.toml: models: "):
        load_project(project.root)
