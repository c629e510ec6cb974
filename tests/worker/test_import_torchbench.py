import shutil

import pytest

from support.packages import make_package
from support.projects import Project
from support.torchbench import LINEAR, make_checkout, with_body

EVAL, TRAIN = "torchbench.linear[test=eval]", "torchbench.linear[test=train]"
OWN_BACKEND = 'backends.own.entry = "own:own"'
# It runs after the model is built, as the user's code would.
PROBE = with_body(
    "import utils; torch.manual_seed(5); assert torch.initial_seed() == 5 and utils.IS_THE_USERS; "
    "return super().eval()",
    "eval(self)",
)


@pytest.fixture(scope="module")
def importing(torch_project):
    """Makes a checkout of these models, and a project that imports it. Its caches are kept."""
    made = Project(torch_project.root.parent / "importing" / "project", torch_project.variables)
    # As an interpreter, so that the shared project keeps its lock.
    python = torch_project.root / ".benchenv/envs/pinned-cpu/bin/python"

    def make(models, settings="", folder="../checkout"):
        shutil.rmtree(made.root / folder, ignore_errors=True)
        toolchain = f'toolchains.a.interpreter = "{python}"'
        made.configure(f'{toolchain}\n{settings}\nimport.torchbench = "{folder}"')
        return made, make_checkout(made, models, folder)

    return make


def test_eval_and_train_run_under_other_backends_and_are_checked(importing):
    project, checkout = importing({"linear": LINEAR}, 'backends.doubling.entry = "own:doubling"')
    project.write(
        "own.py",
        """
        def doubling(workload):
            return lambda *inputs: workload.fn(*(2 * tensor for tensor in inputs))
        """,
    )
    before = set(checkout.rglob("*"))
    ran = project.run("-b", "dynamo", "-b", "ts", "-b", "doubling", "--batch", "5", expect=1)
    assert {(r["case"], r["backend"]): r["status"] for r in ran.json["results"]} == {
        **{(EVAL, backend): "ok" for backend in ("eager", "dynamo", "ts")},
        **{(TRAIN, backend): "ok" for backend in ("eager", "dynamo")},
        (TRAIN, "ts"): "skipped",
        # So the inputs that a backend passes do reach the model.
        **{(case, "doubling"): "wrong" for case in (EVAL, TRAIN)},
    }
    assert ran.result(EVAL)["metrics"]["batch_size"]["value"] == 5
    assert "changes its arguments" not in ran.output
    assert set(checkout.rglob("*")) == before


def test_a_long_training_is_checked_only_at_its_start(importing):
    # From its fourth step on, it differs between any two processes.
    body = "[self.model(*self.inputs).sum().add(n // 3 * os.getpid()).backward() for n in range(5)]"
    project, _ = importing({"long": with_body(body, "train(self)")}, OWN_BACKEND)
    project.write("own.py", "def own(workload):\n    return lambda *inputs: workload.fn(*inputs)")
    ran = project.run("-b", "own", "--only", "test=train")
    assert [result["status"] for result in ran.json["results"]] == ["ok", "ok"]


def test_only_what_cannot_be_installed_or_is_not_implemented_is_skipped(importing):
    models = {
        "probe": PROBE,
        "no_package": "import no_such_package",
        "no_file": with_body("open('/no/such/data')"),
        "no_folder": with_body("assert os.path.exists('/no/such/data'), 'run install.py'"),
        "declines": with_body("raise NotImplementedError('not here')", "eval(self)"),
        "asserts": with_body("assert 1 == 2"),
        "no_kernel": with_body("torch.nn.Module()()", "eval(self)"),
    }
    project, _ = importing(models, 'deps.utils.path = "own"')
    make_package(project, "own", "utils", "IS_THE_USERS = True")
    ran = project.run("--only", "test=eval", expect=1)
    results = {name: ran.result(f"torchbench.{name}[test=eval]") for name in models}
    assert {name: result["status"] for name, result in results.items()} == {
        "probe": "ok",
        **dict.fromkeys(["no_package", "no_file", "no_folder", "declines"], "skipped"),
        **dict.fromkeys(["asserts", "no_kernel"], "failed"),
    }
    assert "no_such_package" in results["no_package"]["reason"]
    assert "its data is missing" in results["no_folder"]["reason"]


def test_a_model_that_breaks_or_changes_on_the_candidate_fails_the_run(importing):
    models = {"linear": LINEAR, "breaking": LINEAR, "removed": LINEAR}
    project, checkout = importing(models, "gate.outputs = true", "vendored")
    project.commit()
    folder = checkout / "torchbenchmark/models"
    shutil.rmtree(folder / "removed")
    project.write(folder / "breaking/__init__.py", "import no_such_package")
    project.write(folder / "linear/__init__.py", LINEAR.replace("0.1 *", "0.2 *"))
    ran = project.run("--against", "git:HEAD", "--only", "test=train", "--allow-skip", expect=1)
    assert "1 arm skipped where" in ran.json["outcome"]
    assert "1 with changed outputs" in ran.json["outcome"]
    assert ran.json["gone"] == ["torchbench.removed[test=train]"]
