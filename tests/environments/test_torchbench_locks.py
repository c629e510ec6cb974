import json

import pytest

from benchenv.environments.locks.lock_files import read_lock
from support.torchbench import make_checkout

CONFIGURATION = '[toolchains.t]\nrequires = "own"\n[import]\ntorchbench = "../checkout"\n'


def needing(text):
    return {"requirements.txt": text}


def test_models_are_listed_without_being_imported(project):
    make_checkout(project, dict.fromkeys(["Alpha", "beta", "gamma"], "raise SystemExit(9)"))
    make_checkout(project, {"alpha": ""}, "../other")
    project.configure(
        '[import]\ntorchbench = ["../checkout", "../other"]\ntorchbench-models = ["a*", "beta"]'
    )
    cases = json.loads(project.benchenv("list", "--json").stdout)["cases"]
    models = ("torchbench.Alpha", "torchbench.beta", "torchbench-2.alpha")
    assert [case["name"] for case in cases] == [
        f"{model}[test={test}]" for model in models for test in ("eval", "train")
    ]


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ('torchbench = "nowhere"', "give the top folder of a checkout"),
        ('torchbench-models = "a"', "it needs a checkout"),
        ('torchbench = "../checkout"\ntorchbench-models = "alpa"', "did you mean 'alpha'"),
    ],
)
def test_a_bad_table_is_explained(project, keys, words):
    make_checkout(project, {"alpha": ""})
    project.configure(f"[import]\n{keys}")
    assert words in project.benchenv("list", expect=2).stderr


def test_the_lock_has_what_the_chosen_models_need(project, index):
    for name in ("own", "numpy", "pyyaml", "imported", "listed", "nested", "framework-need"):
        index.publish(name, "1.0")
    index.publish("imported", "2.0")
    model = {
        "__init__.py": "from . import net\nfrom ...util.framework.kit import factory",
        "net.py": "import yaml\ndef rarely():\n    import unused",
        "tool.py": "import unused",
        "requirements.txt": "listed  # a comment\ntorch>=1",
        "install.py": "install('inner/requirements.txt')",
        "inner/requirements.txt": "nested",
    }
    shared = "numpy\npyyaml\nimported==1.0\nunused\n"
    checkout = make_checkout(project, {"a": model, "b": needing("unused")}, requirements=shared)
    project.write(checkout / "torchbenchmark/util/framework/kit/factory.py", "import imported")
    project.write(checkout / "torchbenchmark/util/framework/kit/requirements.txt", "framework-need")
    project.configure(f'{CONFIGURATION}torchbench-models = "a"')
    project.benchenv("lock")
    lock = read_lock(project.lock_of())
    assert lock.versions == dict.fromkeys(
        ["own", "numpy", "pyyaml", "imported", "listed", "nested", "framework-need"], "1.0"
    )
    assert not lock.left_out
    project.write(checkout / "torchbenchmark/models/a/requirements.txt", "listed<2")
    assert "torchbench.a" in project.benchenv("provision", "--locked", expect=4).output


def test_a_model_that_cannot_be_locked_is_skipped_and_costs_the_others_nothing(project, index):
    for name, version in (("own", "1"), ("own", "2"), ("numpy", "1"), ("lib", "1"), ("lib", "2")):
        index.publish(name, version)
    index.publish("modern", "1", requires=["lib>=2"])
    models = {
        "absent": needing("no-such-package"),
        "against_a_model": needing("lib==1"),
        "against_the_toolchain": needing("own==1"),
        "by_url": needing(f"thing @ {index.url('elsewhere')}/thing.whl"),
        "fine": needing("modern"),
        "own_index": needing(f"--extra-index-url {index.url('elsewhere')}\nlib"),
        "relative": needing("-e ."),
    }
    make_checkout(project, models)
    project.configure(CONFIGURATION.replace('"own"', '"own>=2"'))
    said = project.benchenv("lock").output
    lock, text = read_lock(project.lock_of()), project.lock_of().read_text()
    assert lock.versions == {"own": "2", "numpy": "1", "lib": "2", "modern": "1"}
    assert set(lock.left_out) == {f"torchbench.{name}" for name in models if name != "fine"}
    assert "left out torchbench.absent" in said
    assert "://" not in text
    assert not any("elsewhere" in path for path in index.requests)
    ran = project.run("--only", "absent", "--only", "by_url", "--locked", expect=77)
    assert "no-such-package" in ran.result("torchbench.absent[test=eval]")["reason"]
    assert "URL" in ran.result("torchbench.by_url[test=train]")["reason"]
