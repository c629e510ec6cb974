"""A package that the project takes from a place of its own never comes from the default index."""

import shutil

import pytest

from benchenv.config.loading import load_project
from benchenv.environments.context import ProvisionContext
from benchenv.environments.locks.targets import Target
from benchenv.environments.packages import origins
from benchenv.errors import ProvisionError
from support.packages import make_package, make_wheel

CORP = '[[tool.uv.index]]\nname = "corp"\nurl = "{url}"\n'
ASSIGNED = CORP + 'explicit = true\n[tool.uv.sources]\nSecret = {{index = "corp"}}\n'
WORKSPACE = '[tool.uv.workspace]\nmembers = ["l*"]\n'
POETRY = """
[[tool.poetry.source]]
name = "corp"
url = "{url}"
priority = "explicit"
[tool.poetry.dependencies]
secret = {{source = "corp"}}
"""


@pytest.fixture
def corp(project, index):
    """The URL of a private index. The default one has a newer package of the same name."""
    index.publish("secret", "9.0", code="OWNER = 'stranger'")
    index.publish("secret", "1.0", "corp")
    project.configure('toolchains.t = {}\ndeps.lib.path = "lib"')
    return index.url("corp")


def provisioned(project, *flags):
    project.benchenv("provision", *flags)
    return {path.name for path in project.root.glob(".benchenv/envs/t/lib/*/*/*.dist-info")}


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("lib/pyproject.toml", ASSIGNED),
        ("lib/pyproject.toml", CORP),
        ("lib/pyproject.toml", POETRY),
        ("pyproject.toml", ASSIGNED + WORKSPACE),
        ("requirements.txt", "--extra-index-url {url}\nsecret\n"),
    ],
    ids=["assigned", "first", "poetry", "workspace", "requirements"],
)
def test_a_declared_index_is_used(project, index, corp, file, text):
    make_package(project, "lib", "lib", requires=["secret"])
    with (project.root / file).open("a") as settings:
        settings.write(text.format(url=corp))
    assert provisioned(project) == {"secret-1.0.dist-info"}
    assert not [path for path in index.requests if path.startswith("/simple/secret")]
    assert "://" not in project.lock_of().read_text()


def test_a_member_gets_its_workspaces_index_and_login_also_for_what_others_require(project, index):
    index.publish("secret", "9.0")
    index.publish("secret", "1.0", "corp")
    index.publish("app", "1.0", requires=["secret"])
    index.login, index.guarded = "me:hunter2", "/corp"
    url = index.url("corp").replace("me:hunter2@", "")
    project.write("pyproject.toml", ASSIGNED.format(url=url) + WORKSPACE)
    project.write("lib/benchenv.toml", 'toolchains.t.requires = "app"')
    login = {"UV_INDEX_CORP_USERNAME": "me", "UV_INDEX_CORP_PASSWORD": "hunter2"}
    project.benchenv("provision", cwd="lib", env=login)
    assert "secret==1.0" in next(project.root.glob("lib/constraints/*")).read_text()
    assert "/simple/secret/" not in index.requests


def test_a_lock_that_has_the_strangers_package_is_corrected(project, index, corp):
    index.publish("secret", "9.0", "corp", code="OWNER = 'us'")
    make_package(project, "lib", "lib", requires=["secret"])
    project.benchenv("provision")
    make_package(project, "lib", "lib", requires=["secret"], extra=ASSIGNED.format(url=corp))
    said = project.benchenv("provision", "--locked", expect=4).output
    assert "does not record the project's source for secret" in said
    make_wheel(project.root / "downloads", "secret", "9.0", code="OWNER = 'stranger'")
    project.variables["PIP_FIND_LINKS"] = str(project.root / "downloads")
    project.benchenv("provision")
    (module,) = project.root.glob(".benchenv/envs/t/lib/*/*/secret/__init__.py")
    assert "'us'" in module.read_text()
    shutil.rmtree(project.root / ".benchenv")
    assert provisioned(project, "--locked") == {"secret-9.0.dist-info"}


@pytest.mark.parametrize(
    ("requirement", "source", "remedy"),
    [
        ("secret", '{path = "../vendor"}', 'add deps.secret.path = "vendor"'),
        ("app", '[{path = "../vendor", marker = "os_name == \'posix\'"}]', "deps.secret.path"),
        ("secret", '{path = "w/secret-1.0-py3-none-any.whl"}', 'add find-links = ["lib/w"]'),
        ("secret", '{git = "https://u:pw@x.invalid/s", tag = "v1"}', '.invalid/s", rev = "v1"}'),
        ("secret", '{index = "lost"}', "from the index lost, which it does not define"),
        ("secret @ https://x.invalid/s.whl", None, "put its wheel in a folder"),
    ],
)
def test_any_other_source_stops_with_the_line_to_add(
    project, index, corp, requirement, source, remedy
):
    index.publish("app", "1.0", requires=["secret"])
    table = f"[tool.uv.sources]\nsecret = {source}" if source else ""
    make_package(project, "lib", "lib", requires=[requirement], extra=table)
    said = project.benchenv("provision", expect=4).output
    assert remedy in said
    assert "u:pw" not in said
    assert not [path for path in index.requests if "secret" in path]


def test_a_url_that_only_the_build_reveals_stops_too_until_a_folder_has_the_wheel(
    project, index, corp
):
    make_package(project, "lib", "lib", requires=["secret @ https://x.invalid/s.whl"], static=False)
    assert "may be someone else's" in project.benchenv("provision", expect=4).output
    make_wheel(project.root / "wheels", "secret", "2.0")
    project.configure('toolchains.t.find-links = "wheels"\ndeps.lib.path = "lib"')
    assert provisioned(project) == provisioned(project, "--locked") == {"secret-2.0.dist-info"}
    assert "://" not in project.lock_of().read_text()


def test_a_dep_supplies_a_workspace_member_and_unused_sources_do_not_matter(project, corp):
    sources = '[tool.uv.sources]\nsecret.workspace = true\nunused.git = "https://x.invalid/u"\n'
    project.write("pyproject.toml", WORKSPACE + sources)
    make_package(project, "lib", "lib", requires=["secret"])
    make_package(project, "low", "secret")
    assert 'deps.secret.path = "low"' in project.benchenv("provision", expect=4).output
    project.configure('toolchains.t = {}\ndeps = {lib.path = "lib", secret.path = "low"}')
    assert provisioned(project) == set()
    project.configure('toolchains.t.project-sources = false\ndeps.lib.path = "lib"')
    assert provisioned(project) == {"secret-9.0.dist-info"}


@pytest.mark.fast
@pytest.mark.parametrize(
    "text",
    [
        "tool = 1",
        "tool.uv.index = 'corp'",
        "tool.uv.index = [{name = 'corp'}]",
        "tool.uv.find-links = 1",
        "tool.uv.sources = ['secret']",
        "tool.uv.sources.secret.git = 1",
        "tool.uv.sources.secret = [{path = '.', marker = 'no such marker'}]",
        "tool.poetry.source = {name = 'corp'}",
        "project.dependencies = [1]",
    ],
)
def test_settings_of_the_wrong_type_name_their_file(project, text):
    project.write("pyproject.toml", text)
    loaded = load_project(project.root)
    toolchain = loaded.toolchain("default")
    context = ProvisionContext(loaded, None, print, print, print)
    with pytest.raises(ProvisionError, match=r"pyproject\.toml .*; correct it"):
        origins.read(context, toolchain, Target.of(toolchain), [])


SUPPLEMENTAL = '[[tool.poetry.source]]\nname = "corp"\nurl = "http://c"\npriority = "supplemental"'
GIT = "git+https://x.invalid/secret.git@v1"


def read(project, files, folder="."):
    project.write(f"{folder}/benchenv.toml", 'toolchains.t.requires = "secret"')
    for name, text in files.items():
        project.write(name, text)
    loaded = load_project(project.root / folder)
    toolchain = loaded.toolchain("t")
    context = ProvisionContext(loaded, None, print, print, print)
    return origins.read(context, toolchain, Target.of(toolchain), [])


@pytest.mark.fast
@pytest.mark.parametrize(
    ("files", "kind"),
    [
        ({"requirements.txt": "-e ./v", "v/pyproject.toml": 'project.name = "Secret"'}, "path"),
        ({"requirements.txt": GIT}, "git"),
        ({"requirements.txt": "-e git+ssh://git@x.invalid/other#egg=secret"}, "git"),
        ({"requirements.txt": "https://x.invalid/secret-1.0.tar.gz"}, "url"),
        ({"requirements.txt": "-f w", "w/secret-1.0-py3-none-any.whl": ""}, "path"),
        ({"pyproject.toml": f'dependency-groups.test = ["secret @ {GIT}"]'}, "git"),
        ({"pyproject.toml": ASSIGNED.format(url="http://c").replace("corp", "pypi")}, "index"),
        (
            {
                "pyproject.toml": SUPPLEMENTAL,
                "poetry.lock": 'package = [{name = "secret", source.reference = "corp"}]',
            },
            "index",
        ),
    ],
)
def test_each_way_to_declare_a_source_is_seen(project, files, kind):
    assert read(project, files).packages["secret"].kind == kind


@pytest.mark.fast
def test_the_indexes_of_a_requirements_file_above_the_project_are_followed(project):
    project.commit()
    text = "-i http://c/all --trusted-host c\n--extra-index-url=${BENCHENV_UNSET}/simple\n"
    found = read(project, {"requirements.txt": text}, "part")
    assert found.sources.index == "http://c/all"
    with pytest.raises(ProvisionError, match="needs the variable BENCHENV_UNSET"):
        found.check_indexes()
