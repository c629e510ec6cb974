"""Files as people write them give the clean file's result, and limits are refused at once."""

import json

import pytest

from benchenv.config.loading import load_project
from benchenv.errors import UsageError
from support.projects import Project, reporting

pytestmark = pytest.mark.fast

CLEAN = """
timeout = 5400
threshold = "5%"
[toolchains.t]
find-links = ["wheels"]
accelerator = "cpu"
env = {VERSION = "3.10"}
[suites.s]
toolchains = ["t"]
tags = ["fast"]
device = "cpu"
against = "none"
"""
SLOPPY = """
Timeout = "1h30m"
threshold = "5 %"
[toolchains.t]
find_links = "wheels"
accelerator = "CPU"
env = {VERSION = 3.10}
[suites.s]
toolchains = "t"
tags = "fast"
device = "CPU"
against = "None"
"""
CODE = reporting("len(os.environ['VERSION'] + 'é')", "import os")


def essence(ran):
    results = [(r["case"], r["status"], r["metrics"]["value"]) for r in ran.json["results"]]
    return results, ran.journal[0]["cases"], ran.json["settings"]


def test_a_sloppy_project_gives_the_clean_ones_result(project, tmp_path):
    project.configure(CLEAN)
    project.scenario("größe 模型", CODE, 'tags = ["fast"]\ntimeout = 90\nparams.n = [1]')
    sloppy = Project(tmp_path / "my prøject (2)", project.variables)
    for name, text in {
        "benchenv.toml": SLOPPY,
        "scenarios/größe 模型/scenario.py": CODE,
        "scenarios/größe 模型/scenario.toml": 'tags = "Fast"\ntimeout = "1.5m"\nparams.n = 1',
        "scenarios/README.md": "",
        "scenarios/.DS_Store": "",
        "scenarios/__pycache__/x.pyc": "",
        "scenarios/removed/__pycache__/scenario.cpython-311.pyc": "",
    }.items():
        sloppy.write(name, "").write_bytes(f"\ufeff{text}".replace("\n", "\r\n").encode())
    sloppy.commit()
    decomposed = "gro\u0308ße*"
    ran = sloppy.run("s", "--only", decomposed, cwd="scenarios/größe 模型", env={"LC_ALL": "C"})
    assert essence(ran) == essence(project.run("s"))
    assert len(sloppy.run("s", "--against", "git:HEAD").json["comparisons"]) == 1


GRID = "".join(f"params.{name} = {list(range(10))}\n" for name in "abcdefghi")
HALF = "".join(f"params.{name} = {list(range(40))}\n" for name in "abc")


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"scenarios/S/scenario.py": ""}, "only in case"),
        ({"scenarios/vision/net/scenario.py": ""}, "not looked for in subfolders"),
        ({"scenarios/s/scenario.toml": 'tags = "a, b"'}, "one tag or several"),
        ({"scenarios/s/scenario.toml": "[cases]\nn = 1"}, "two brackets"),
        ({"scenarios/c/scenario.toml": 'command = "{python}"\nparams.python = 1'}, "is both"),
        ({"pyproject.toml": "[tool.bench-env]"}, "write [tool.benchenv]"),
        ({"benchenv.toml": None, "BenchEnv.toml": ""}, "rename it to benchenv.toml"),
        ({"scenarios/s/scenario.toml": GRID}, "1,000,000,000 cases and the limit is 100,000"),
        (
            {
                "scenarios/s/scenario.toml": HALF,
                "scenarios/t/scenario.toml": HALF + "command = 'x'",
            },
            "128,000 cases in all",
        ),
        ({"scenarios/s/scenario.toml": f"params.x = '{'x' * 10_001}'"}, "10,000 characters"),
        ({"scenarios/s/scenario.toml": "params.x = " + "[" * 5000 + "]" * 5000}, "50 deep"),
        ({"benchenv.toml": "#" * 10_000_001}, "at most 10 MB"),
        ({"benchenv.toml": "max-rounds = 10_001"}, "from 1 to 10000"),
        ({"benchenv.toml": "time = '366d'"}, "365 days"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_ambiguous_or_over_a_limit_is_named(project, files, expected):
    project.scenario("s")
    for name, text in files.items():
        (project.root / name).unlink() if text is None else project.write(name, text)
    assert expected in project.benchenv("list", expect=2).stderr


def test_one_mistake_hides_no_other_in_its_key_or_its_file(project):
    project.configure('toolchains.t.env = {"a b" = 1, "c d" = 2}')
    toml = 'timeout = "soon"\ncommand = ["run", "{sise}"]\nparams.size = 1'
    project.scenario("c", None, toml)
    project.scenario("s", toml='params = {batch = [0, "x"], dtype = "flaot32"}')
    (project.root / "scenarios/linked").symlink_to("../nowhere")
    assert "8 mistakes" in project.benchenv("list", expect=2).stderr


def test_a_number_in_a_command_keeps_its_spelling(project):
    project.scenario("s", None, 'command = ["echo", 3.10, "{x}"]\nparams.x = 0.50')
    assert "3.10 0.5\n" in project.run().log("s[x=0.5]")
    assert json.loads(project.benchenv("list", "--json").stdout)["cases"][0]["params"] == {"x": 0.5}


@pytest.mark.parametrize(
    ("line", "named"),
    [
        ("timeout\u00a0= 5", "U+00A0 NO-BREAK SPACE"),
        ("timeout =\u00a05", "U+00A0 NO-BREAK SPACE"),
        ("\u200btimeout = 5", "U+200B ZERO WIDTH SPACE"),
        ("timeout \uff1d 5", "U+FF1D FULLWIDTH EQUALS SIGN"),
        ("timeout = \u201c5s\u201d", "U+201C LEFT DOUBLE QUOTATION MARK"),
        ('timeout = "5s\u201d', "U+201D RIGHT DOUBLE QUOTATION MARK"),
        ('"time\u00adout" = 5', "U+00AD SOFT HYPHEN"),
        ('suites.s.description = "caf\u00e9 \u201cau lait\u201d" oops', None),
    ],
)
def test_a_character_that_only_looks_right_is_named(project, line, named):
    project.configure(f"# caf\u00e9\n{line}\n")
    with pytest.raises(UsageError, match=r"benchenv\.toml") as raised:
        load_project(project.root)
    assert named in str(raised.value) if named else "U+" not in str(raised.value)


def test_a_description_may_be_blank(project):
    project.configure('suites.a.description = ""\nsuites.b.description = " "')
    assert [suite.description for suite in load_project(project.root).suites.values()] == ["", ""]
