"""How imported cases are named and paired, and which of their files count as changed."""

import collections
import io
import types
from pathlib import Path

import numpy
import pytest
from msgspec.structs import replace

from benchenv.config.loading import load_project
from benchenv.model.cases import Case
from benchenv.sources.benchmark_helpers import BenchmarkHelpers
from benchenv.worker.adapters import Entry, Index, parameters
from benchenv.worker.verify import arguments
from benchenv.worker.workload import Workload
from support.projects import Project

pytestmark = pytest.mark.fast


def places(root="/repo/é"):
    spec = {"root": root, "roots": [root], "top": "/repo", "tops": ["/repo"], "dep_modules": {}}
    return parameters.Places(types.SimpleNamespace(**spec, own_folders=[f"{root}/env/site"]))


@pytest.mark.parametrize(
    ("value", "label"),
    [
        (numpy.int64(1000), "1000"),
        ((numpy.float32(0.1), [numpy.True_, numpy.str_("a")]), "(0.1, [True, 'a'])"),
        (Path("/repo/é/data/a.txt"), "PosixPath('data/a.txt')"),
        ("/repo/\\xe9/a-/repo/b", "a-../b"),
        ("/repo/é/env/site/lib/a.txt", "lib/a.txt"),
        ("/repo/é", "."),
        ("/repoer/a /old/repo/a", "/repoer/a /old/repo/a"),
    ],
)
def test_a_label_depends_on_neither_numpy_nor_the_folder(value, label):
    assert parameters.plain(value, places()) == label


def test_a_numpy_number_is_the_same_setting_as_a_plain_one():
    case = Case("c", "c", {"n": 1000}, "cpu", "float32", 1, "step", "complete", 1, 1, origin="asv")
    assert case.differs_from(replace(case, params={"n": "1000"})) is None
    assert "n 100 against 1000" in case.differs_from(replace(case, params={"n": "100"}))


def listed(**values):
    given = [(Entry(f"t[{name}]", "t"), {"x": value}) for name, value in values.items()]
    parameters.identify(given, places())
    return Index([entry for entry, _ in given])


SMALL, LARGE = (types.SimpleNamespace(data=numpy.zeros(n), tags={"a", "b"}) for n in (1, 9))


@pytest.mark.parametrize(
    ("ours", "theirs", "expected"),
    [
        ({"x0": SMALL, "x1": LARGE}, {"x0": LARGE, "x1": SMALL}, "t[x1]"),
        ({"a": collections.OrderedDict(a=1)}, {"other repr": {"a": 1}}, "t[other repr]"),
        ({"default": min, "other": max}, {"default": max, "other": min}, "t[default]"),
        ({"x0": 1}, {"x0": 2}, "t[x0]"),
        ({"new": object(), "old": object()}, {"old": object()}, None),
    ],
)
def test_a_case_is_found_by_its_values_unless_its_name_was_chosen(ours, theirs, expected):
    first = next(iter(listed(**ours).by_name.values()))
    found = listed(**theirs).find(first.name, first.inputs)
    assert (found and found.name) == expected


FILES = {
    "benchenv.toml": 'import.pytest = "tests/speed"\nimport.asv = "suite"',
    "conftest.py": "pytest_plugins = ['tests.fixtures']",
    "lib/__init__.py": "",
    "tests/fixtures.py": "",
    "tests/sizes.py": "open('data/n.json')",
    "tests/data/n.json": "",
    "tests/unit/conftest.py": "",
    "tests/speed/test_a.py": "import lib\nfrom tests.sizes import N",
    "tests/speed/test_b.py": "",
    "suite/a.py": "from .common import N\nfrom lib.version import V",
    "suite/common.py": "from . import deep",
    "suite/deep/__init__.py": "",
    "suite/version.py": "",
}


def test_a_benchmark_differs_if_a_helper_does_but_not_if_the_library_does(tmp_path):
    old, new = (Project(tmp_path / name, {}) for name in ("old", "new"))
    for name, text in FILES.items():
        old.write(name, text)
        new.write(name, text)
    projects, differing = [load_project(side.root) for side in (old, new)], set()
    for name, text in FILES.items():
        new.write(name, f"{text}\n# edited")
        for origin, file in (("pytest", "tests/speed/test_a.py"), ("asv", "suite/a.py")):
            theirs, ours = (BenchmarkHelpers(project, origin) for project in projects)
            if ours.differ(file, theirs, file):
                differing.add(name)
        new.write(name, text)
    unused = {"tests/unit/conftest.py", "tests/speed/test_b.py", "suite/version.py"}
    assert FILES.keys() - differing == {"benchenv.toml", "lib/__init__.py", *unused}


def closure(data):
    return lambda: data.sort()


@pytest.mark.parametrize(
    ("fn", "args", "kwargs", "changed"),
    [
        (list.sort, ([2, 1],), {}, "argument 0"),
        ([2, 1].sort, (), {}, "self"),
        (closure(numpy.array([2, 1])), (), {}, "data"),
        (list, (iter([1]),), {}, "argument 0"),
        (list, ((n for n in [1]),), {}, "argument 0"),
        (io.BytesIO(b"a").read, (), {}, "self"),
        (sorted, ([2, 1],), {}, None),
        (numpy.negative, (numpy.ones(2),), {"out": numpy.zeros(2)}, None),
    ],
)
def test_a_call_that_changes_its_input_is_noted(fn, args, kwargs, changed):
    spec = types.SimpleNamespace(
        mode="inference", output_sample="values", import_spec=None, checkout=None
    )
    workload = Workload(fn, args, kwargs, spec, None, None)
    with arguments.noting_changes(workload, is_first=True):
        fn(*args, **kwargs)
    assert [f"({changed})" in note and "reset" in note for note in workload.notes] == (
        [True] if changed else []
    )


def test_a_lambda_is_known_by_its_code_and_not_by_its_line():
    def identities(text):
        entries = [(Entry(f"t[{n}]", "t"), {"f": f}) for n, f in enumerate(eval(text))]
        parameters.identify(entries, types.SimpleNamespace(removed=str))
        return [entry.inputs for entry, _ in entries]

    before = identities("[lambda: min,\nlambda: max]")
    assert identities("[\nlambda: min,\nlambda: max]") == before
    assert len(set(before)) == 2
