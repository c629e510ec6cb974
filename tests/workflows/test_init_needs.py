"""What `init` writes for projects as people lay them out."""

import json

import nox.project
import pytest
import tomli

from benchenv import cli
from support.packages import make_wheel

pytestmark = pytest.mark.fast

PACKAGE = '[project]\nname = "lib"\nversion = "1"\n'
BENCHMARK = "\ndef test_speed(benchmark): pass"
ASV = {"benchmarks/__init__.py": "", "benchmarks/a.py": "def time_it(): pass"}


@pytest.fixture
def init(project, tmp_path, monkeypatch, capsys):
    """Runs `init` on some files. Returns its toolchain, with its whole file and its output."""
    (project.root / "benchenv.toml").unlink()
    make_wheel(tmp_path / "wheels", "torch", "2.9.1+cpu")
    monkeypatch.setattr("os.environ", project.variables | {"PIP_NO_INDEX": "1"})
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "wheels"))
    monkeypatch.chdir(project.root)

    def run(files, *flags, expect=0):
        for name, text in files.items():
            project.write(name, text)
        code = cli.main(["init", *flags])
        said = "".join(capsys.readouterr())
        assert code == expect, said
        if code:
            return {"said": said}
        whole = tomli.loads((project.root / "benchenv.toml").read_text())
        return whole["toolchains"]["pinned"] | whole | {"said": said}

    return run


def asv_project(**settings):
    return {"pyproject.toml": PACKAGE, "lib/__init__.py": "", **ASV} | {
        "asv.conf.json": json.dumps(settings)
    }


def test_a_project_without_torch_gets_none_and_an_example_that_runs(init, project):
    found = init({"tool.py": "import json"})
    assert ("torch" in found, found["requires"]) == (False, [])
    assert project.run().statuses() == {"example": "ok"}


@pytest.mark.parametrize(
    ("files", "has_torch"),
    [
        ({}, True),
        ({"model.py": "def f():\n    from torch import nn"}, True),
        ({"requirements.txt": "timm"}, True),
        ({"requirements.txt": "requests"}, False),
        ({"setup.py": "setup(install_requires=['torch'])", "test_a.py": BENCHMARK}, True),
        ({"lib.py": "import torch", "test_a.py": "import lib" + BENCHMARK}, True),
        ({"docs/demo.py": "import torch", "test_a.py": BENCHMARK}, False),
        (asv_project(environment_type="conda", matrix={"pytorch": []}), True),
    ],
)
def test_torch_is_pinned_where_it_is_used(init, files, has_torch):
    assert ("torch" in init(files)) == has_torch


def test_a_flag_asks_for_torch_in_any_project(init):
    assert init({"tool.py": ""}, "--torch", "2.8.0")["torch"] == "2.8.0"


def test_the_parts_of_torch_are_not_packages_to_require(init):
    found = init({"test_a.py": "import functorch, torchgen" + BENCHMARK})
    assert (found["torch"], found["requires"]) == ("2.9.1", ["numpy"])
    assert "functorch" not in found["said"]


def test_no_pin_holds_back_the_next_torch_or_an_update_of_the_projects_own(init):
    frozen = "torch==2.9.1 torchvision==0.24.1+cpu xformers~=0.0.33 triton==3.5.1 einops==0.8"
    files = {"requirements.txt": "\n".join([*frozen.split(), "nvidia-cublas-cu12==12.8"])}
    files["requirements-dev.txt"] = "torchaudio>=2,<2.10"
    found = init(files | {"test_a.py": "import torchaudio" + BENCHMARK})
    expected = ["torchvision", "xformers", "triton", "einops", "torchaudio>=2", "numpy"]
    assert found["requires"] == expected


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", PACKAGE + 'optional-dependencies.test = ["fast-json>=2", "ruff"]'),
        ("pyproject.toml", '[dependency-groups]\ndev = [{include-group = "a"}, "fast-json>=2"]'),
        ("pyproject.toml", 'tool.uv.dev-dependencies = ["fast-json>=2"]'),
        ("pyproject.toml", 'tool.pdm.dev-dependencies.test = ["fast-json>=2"]'),
        ("pyproject.toml", 'tool.hatch.envs.test.dependencies = ["fast-json>=2"]'),
        ("setup.cfg", "[options.extras_require]\ntest =\n  fast-json >= 2  # why\n  ruff"),
        ("setup.py", "A = ['fast-json>=2']\nsetup(extras_require={'test': A + [f()]})"),
        ("tox.ini", "[testenv]\ndeps =\n  -r other.txt\n  fast-json>=2"),
        ("requirements/test.txt", "-r test.txt\nfast-json>=2 \\\n --hash=sha256:0"),
    ],
)
def test_an_import_is_looked_up_in_every_kind_of_list(init, name, text):
    files = {name: text, "requirements-min.txt": "fast-json==0.1"}
    assert init(files | {"test_a.py": "import fast_json" + BENCHMARK})["requires"] == [
        "fast-json>=2"
    ]


def test_imports_are_followed_through_the_projects_own_code(init):
    extras = ["msgpack", "PyYAML", "python-rapidjson", "huge", "typed", "slow-fixture"]
    files = {
        "pyproject.toml": f"{PACKAGE}optional-dependencies.all = {extras}",
        "requirements-test.txt": "pytest-benchmark\nlattice-tools\nruff",
        "src/lib/__init__.py": "try:\n    import huge\nexcept ImportError:\n    pass",
        "src/lib/formats/msgpack.py": "import msgpack\ndef convert():\n    import lattice",
        "tests/conftest.py": "def fixture():\n    import slow_fixture",
        "tests/helper.py": "import yaml\nif TYPE_CHECKING:\n    import typed",
        "tests/test_a.py": "import helper\nfrom lib.formats import msgpack\n"
        "pytest.importorskip('rapidjson')\npytest.importorskip('undeclared')" + BENCHMARK,
    }
    found = init(files)
    assert found["requires"] == ["lattice-tools", "msgpack", "python-rapidjson", "PyYAML"]
    assert "they import" not in found["said"]


def test_a_list_for_benchmarks_and_the_plugins_in_use_are_required(init):
    files = {
        "pytest.ini": "[pytest]\nasyncio_mode = auto",
        "requirements/test.txt": "pytest<9\npytest-asyncio\npytest-mock\npytest-django\npytest-cov",
        "requirements/bench.txt": "-r test.txt\npytest-benchmark\nrival==3",
        "other_benchmarks/requirements.txt": "huge",
        "test_a.py": "def test_speed(benchmark, mocker, cov): pass",
    }
    assert init(files)["requires"] == ["rival==3", "pytest<9", "pytest-asyncio", "pytest-mock"]


@pytest.mark.parametrize(
    "files",
    [
        {"requirements-dev.txt": "inner @ git+https://example.invalid/inner"},
        {"requirements-dev.txt": "--extra-index-url https://example.invalid/simple\ninner"},
        {"requirements.txt": "--find-links wheels\ninner"},
        asv_project(install_command=["pip install -i https://example.invalid/simple inner"]),
    ],
)
def test_a_private_package_is_never_required_from_the_default_index(init, files):
    found = init(files | {"test_a.py": "import inner" + BENCHMARK})
    assert found["requires"] == []
    assert "left out inner, as" in found["said"]


def test_a_source_that_toolchains_know_is_left_to_them(init, project):
    assert init({"requirements.txt": "inner @ git+https://example.invalid/i"})["requires"] == [
        "inner"
    ]
    assert "add deps.inner" in project.benchenv("lock", expect=4).output


@pytest.mark.parametrize(
    "test",
    [
        "@pytest.mark.benchmark\ndef test_it(): pass",
        "pytestmark = [pytest.mark.benchmark()]\ndef test_it(): pass",
        "def test_it(codspeed_benchmark): pass",
        "def test_it(request): request.getfixturevalue('benchmark')",
        "async def test_it(timed): pass",
    ],
)
def test_each_way_to_write_a_pytest_benchmark_is_found(init, test):
    files = {"conftest.py": "@pytest.fixture\ndef timed(benchmark): pass", "a/test_a.py": test}
    assert init(files | {"b/test_b.py": "def test_it(): 'benchmark'"})["import"] == {
        "pytest": ["a"]
    }


def test_the_matrix_of_asv_becomes_the_toolchain(init):
    settings = """{
        "project_url": "https://example.invalid", /* "matrix": {"no": []} */
        "matrix": {
            "req": {"scipy": [], "six": ["1.15", "1.16"], "pip+emcee": [null, ""], "no": null},
            "env": {"FAST": "1", "OMP_NUM_THREADS": "8"},  // a comment
            "env_nobuild": {"MODE": ["a", null], "PYTHONHASHSEED": ["0"]},
        },
    }"""
    found = init(asv_project() | {"asv.conf.json": settings})
    assert found["requires"] == ["scipy", "six==1.16", "emcee"]
    assert (found["env"], found["deps"]["lib"]["env"]) == (
        {"FAST": "1", "MODE": "a"},
        {"FAST": "1"},
    )


def test_without_a_matrix_the_last_included_environment_is_used(init):
    included = [{"python": "3.10", "six": "1.0"}, {"python": "3.12", "req": {"six": ""}}]
    included.append({"sys_platform": "win32", "pywin32": ""})
    assert init(asv_project(matrix={}, include=included))["requires"] == ["six"]


def test_a_conda_name_is_not_taken_for_a_name_on_pypi(init):
    matrix = {"scipy": [], "numpy": ["2.1"], "libblas": [], "pip+emcee": []}
    found = init(asv_project(environment_type="rattler", matrix=matrix))
    assert found["requires"] == ["emcee", "scipy", "numpy==2.1.*"]
    assert "asv takes libblas from conda" in found["said"]


def test_the_commands_of_asv_are_followed_or_named(init):
    build = [
        "python -m pip install build poetry cython>=3 --only-binary numba",
        "PIP_NO_BUILD_ISOLATION=false WITH_C=1 python -mpip wheel -w {build_cache_dir} {build_dir}",
        "make generated",
    ]
    install = "in-dir={env_dir} python -mpip install {wheel_file}[fast] -r {conf_dir}/more.txt"
    found = init(asv_project(build_command=build, install_command=install) | {"more.txt": "six"})
    assert found["requires"] == ["cython>=3", "six"]
    assert found["deps"]["lib"] == {"path": ".", "extras": ["fast"], "env": {"WITH_C": "1"}}
    assert found["said"].count(" runs `") == found["said"].count("runs `make generated`") == 1


def test_of_several_settings_for_one_folder_the_plainest_is_used(init):
    files = {
        "asv_cpu.conf.json": "{matrix: {six: []}}",
        "asv_cuda.conf.json": "{matrix: {cupy: []}}",
    }
    found = init(ASV | files)
    assert (found["import"], found["requires"]) == ({"asv": ["benchmarks"]}, ["six"])


def test_settings_that_asv_cannot_read_are_named(init, project):
    said = init(ASV | {"asv.conf.json": '{\n"matrix" {}}'}, expect=2)["said"]
    assert "asv.conf.json cannot be read: line 2" in said
    assert not (project.root / "benchenv.toml").exists()


@pytest.mark.parametrize(
    "files",
    [
        {"setup.py": "setup(name='My_Lib', python_requires='>=3.14', install_requires=['six'])"},
        {
            "setup.py": "setup()",
            "setup.cfg": "[metadata]\nname = My_Lib\n"
            "[options]\npython_requires = >=3.14\ninstall_requires =\n  six",
        },
    ],
)
def test_the_metadata_of_setuptools_is_read(init, files):
    found = init(files | {"test_a.py": "import six" + BENCHMARK})
    assert (list(found["deps"]), found["python"], found["requires"]) == (["my-lib"], "3.14", [])
    assert "six" not in found["said"]


@pytest.mark.parametrize(
    ("own", "kept"),
    [('dependencies = [\n#   "nox>=2025", "six",\n# ]', ["nox>=2025", "six"]), ("a = 1", ["nox"])],
)
def test_a_noxfile_with_a_header_is_not_told_to_get_a_second(init, project, own, kept):
    files = {"noxfile.py": f"# /// script\n# {own}\n# ///\nimport nox"}
    said = init(files, "--source", "https://example.invalid/b.whl")["said"]
    (line,) = [line.strip() for line in said.splitlines() if line.startswith("    #")]
    edited = project.write("noxfile.py", f"# /// script\n{line}\n# ///\n")
    expected = [*kept, "benchenv @ https://example.invalid/b.whl"]
    assert nox.project.load_toml(edited)["dependencies"] == expected
