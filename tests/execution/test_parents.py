"""Which processes the sides share, and what a parent may import for them."""

import json
import sys

import pytest

from benchenv.sources.leading_imports import leading_imports
from support.packages import make_package, make_wheel
from support.projects import REPOSITORY, reporting, seen

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

HEAD = ("--against", "git:HEAD", "--offline")
TORCH = (
    REPOSITORY / "tests/support/simulated_torch.py"
).read_text() + "version, initial_seed = None, int\n"
OPTIONAL = "try:\n    import lib\nexcept ImportError:\n    lib = None\n"
SCENARIO = """
import other, lib
import json, os, subprocess, sys, sysconfig

def build(ctx):
    ctx.metric("value", lib.VALUE)
    child = subprocess.check_output([sys.executable, "-c", "import lib; print(lib.VALUE)"])
    assert int(child) == lib.VALUE
    assert lib.__file__.startswith(sysconfig.get_path("purelib"))
    assert os.environ["PATH"].startswith(sys.prefix)
    for module in (other, sys.modules.get("torch")):
        assert getattr(module, "lib", lib) is lib
    facts = dict(parent=os.getppid(), seed=os.environ["PYTHONHASHSEED"], heap=id([0] * 3))
    print("facts", json.dumps(facts | dict(is_preloaded=other.PID != os.getpid())))
    return int
"""


def with_two_versions(project, other="", torch=None, settings=""):
    """The committed lib has VALUE = 1, and today's has 2. `other` is a locked package."""
    wheels = project.root.parent / "wheels"
    make_wheel(wheels, "other", "1", code=f"import os\nPID = os.getpid()\n{other}")
    recipe = f'find-links = "{wheels}"\nrequires = "other"\n'
    if torch is not None:
        make_wheel(wheels, "torch", "2.13.0+cpu", code=TORCH + torch)
        recipe += 'torch = "2.13.0"\n'
    project.configure(f'deps.lib.path = "package"\n[toolchains.t]\n{recipe}{settings}')
    make_package(project, "package", "lib", "VALUE = 1")
    project.scenario("s", SCENARIO)
    project.benchenv("lock", "--offline")
    project.commit()
    project.write("package/lib/__init__.py", "VALUE = 2")


def facts(ran):
    """What the arms of the reference saw in each round, and then those of today's side."""
    logs = [(ran.folder / result["log"]).read_text() for result in ran.json["results"]]
    return [
        [
            json.loads(line[6:])
            for line in log.partition("=== round")[2].splitlines()
            if line.startswith("facts")
        ]
        for log in logs
    ]


def test_sides_with_one_lock_are_forks_of_one_parent_and_each_has_its_own_deps(project):
    with_two_versions(project, torch="")
    ran = project.run(*HEAD, "--rounds", "12", expect=None)
    old, new = facts(ran)
    assert seen(ran) == {"git": 1, "working": 2}
    assert [each["parent"] for each in old] == [each["parent"] for each in new]
    assert all(each["is_preloaded"] for each in old + new)
    seeds = [each["seed"] for each in new]
    assert seeds[:3] == ["1", "2", "3"]
    assert max(map(seeds.count, seeds)) <= 6
    timed = [entry for entry in ran.journal if entry["record"] == "timed"]
    assert [(str(each["parent"]), each["sample"]) for each in timed] == [(s, None) for s in seeds]
    assert len({each["heap"] for each in new}) > len(set(seeds)) or len(set(seeds)) > 9


@pytest.mark.parametrize(
    ("other", "note"),
    [
        (OPTIONAL, "since they use lib"),
        ("import lib", "since they raise ModuleNotFoundError"),
        ("import threading as t; t.Thread(target=t.Event().wait, daemon=True).start()", "threads"),
        ("os.path.exists('otherrc')", "look at the current folder"),
        ("import importlib.metadata as m; list(m.distributions(name='LIB'))", "they use lib"),
    ],
    ids=["optional", "required", "threads", "folder", "metadata"],
)
def test_a_package_that_a_fork_could_not_inherit_is_imported_by_each_arm(project, other, note):
    with_two_versions(project, other)
    ran = project.run(*HEAD)
    (old,), (new,) = facts(ran)
    assert seen(ran) == {"git": 1, "working": 2}
    assert (old["parent"], old["is_preloaded"], new["is_preloaded"]) == (
        new["parent"],
        False,
        False,
    )
    assert note in " ".join(ran.json["notes"])


@pytest.mark.parametrize(
    ("torch", "settings", "note"),
    [
        (OPTIONAL, "", "torch's import uses lib"),
        ("import os; os.getenv('TORCH_EXTENSIONS_DIR')", "", "uses TORCH_EXTENSIONS_DIR"),
        (None, 'env.PYTHONPATH = "src"', "PYTHONPATH has a relative entry"),
    ],
    ids=["module", "variable", "path"],
)
def test_each_side_has_its_own_parent_where_sharing_is_not_safe(project, torch, settings, note):
    with_two_versions(project, torch=torch, settings=settings)
    ran = project.run(*HEAD)
    (old,), (new,) = facts(ran)
    assert seen(ran) == {"git": 1, "working": 2}
    assert old["parent"] != new["parent"]
    assert note in " ".join(ran.json["notes"])
    assert [entry["sample"] for entry in ran.journal if entry["record"] == "timed"] == [1]


def test_a_dep_that_acts_when_python_starts_gets_a_parent_of_its_own(project):
    with_two_versions(project)
    project.write("package/sitecustomize/__init__.py", "import lib")
    ran = project.run(*HEAD)
    assert seen(ran) == {"git": 1, "working": 2}
    assert "each side has its own sitecustomize" in " ".join(ran.json["notes"])


def test_what_only_some_cases_import_does_not_reach_the_others(project):
    with_two_versions(project)
    project.scenario("t", "import sys\nassert 'other' not in sys.modules\nbuild = lambda ctx: int")
    assert set(project.run(*HEAD).statuses().values()) == {"ok"}


def test_an_import_never_runs_before_one_that_precedes_it_on_some_side(project):
    wheels = project.root.parent / "wheels"
    make_wheel(wheels, "booster", "1", code="import os; os.environ['BOOST'] = '2'")
    make_wheel(wheels, "engine", "1", code="import os; VALUE = int(os.getenv('BOOST', 1))")
    project.configure(f'[toolchains.t]\nfind-links = "{wheels}"\nrequires = ["booster", "engine"]')
    project.scenario("s", reporting("engine.VALUE", "import booster, engine"))
    project.benchenv("lock", "--offline")
    project.commit()
    project.scenario("s", reporting("engine.VALUE", "import engine"))
    assert seen(project.run(*HEAD)) == {"git": 2, "working": 1}


@pytest.mark.fast
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('"""Words."""\nimport os, a.b\nfrom c import d, e', [("a.b",), ("c", "d", "e")]),
        ("import a, os\nos.environ['X'] = '1'\nimport b", [("a",)]),
        ("import own\nimport b", [("inner",), ("deep",)]),
        ("from only_imports import sub\nimport b", [("first",), ("second",), ("b",)]),
        ("import native\nimport b", []),
        ("import a\n(", []),
        ("from . import a\nimport b", []),
    ],
)
def test_only_imports_that_come_before_all_of_the_users_code_lead(project, code, expected):
    project.write("own/__init__.py", "import inner\nfrom .model import X\nimport later")
    project.write("own/model.py", "import own, deep\nX = 1")
    project.write("only_imports/__init__.py", "import first")
    project.write("only_imports/sub.py", "import second")
    project.write("native.abi3.so", "")
    assert leading_imports(project.write("scenario.py", code), [project.root]) == expected
