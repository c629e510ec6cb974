"""What the toolchain of a new project needs, so that its benchmarks run."""

import ast
import dataclasses
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from benchenv.config.toolchains import without_pin
from benchenv.workflows.init import declared, imported
from benchenv.workflows.init.declared import Group, name_of
from benchenv.workflows.init.existing import Existing, fixtures_of
from benchenv.workflows.init.reading import ini_of, syntax_of, table_at, text_of, toml_of
from benchenv.workflows.init.survey import Survey

_PART_OF_TORCH = ("torch", "functorch", "torchgen")
_PROVIDED = (*_PART_OF_TORCH, "pytest", "_pytest", "pytest_benchmark", "asv_runner")
# A name that is only guessed from an import could be a stranger's package.
_WELL_KNOWN = {
    **{name: name for name in ("numpy", "scipy", "pandas", "matplotlib", "einops", "transformers")},
    **{name: name for name in ("torchvision", "torchaudio", "timm", "hypothesis", "setuptools")},
    "pytest_codspeed": "pytest-codspeed",
    "typing_extensions": "typing-extensions",
    "sklearn": "scikit-learn",
    "skimage": "scikit-image",
    "PIL": "pillow",
    "yaml": "pyyaml",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "dateutil": "python-dateutil",
}
_BENCHMARK_TOOLS = {"pytest-benchmark", "pytest-codspeed"}
# benchenv does their work itself, or turns them off.
_REPLACED = re.compile(
    r"asv|asv-runner|virtualenv|py-rattler|python|coverage|"
    r"pip|uv|build|wheel|poetry|hatch|flit|pdm|tox|nox|"
    r"pytest-(benchmark|codspeed|cov|xdist|timeout|randomly|rerunfailures|forked)"
)
_FOR_BENCHMARKS = re.compile(r"bench|codspeed|(?<![a-z])perf(ormance)?(?![a-z])")
_BUILT_FOR_ONE_TORCH = re.compile(r"torch.+|(pytorch-)?triton.*|xformers|flash-attn")
_CUDA_LIBRARY = re.compile(r"nvidia-.+-cu\d+")  # `pip freeze` lists those that torch has chosen
_NEEDS_TORCH = re.compile(r"(.+-)?(py|func)?torch.*|xformers|flash-attn|lightning|timm")
_IMPORTS_TORCH = re.compile(r"^\s*(import|from) (func)?torch\b", re.MULTILINE)


@dataclasses.dataclass
class Needs:
    requires: list[str]
    uses_torch: bool
    unknown: list[str]  # imported modules whose package is not known
    only_conda: list[str]  # packages of asv's matrix whose name on PyPI is not known
    own_source: list[str]  # left out, since a toolchain would not know where they are from


def _lookup_order(groups: list[Group]) -> list[Group]:
    """Where several lists have a package, the one nearest to the benchmarks gives its version."""
    return sorted(groups, key=lambda g: (not _FOR_BENCHMARKS.search(g.name), "test" not in g.name))


def _package_of(module: str, names: Iterable[str]) -> str | None:
    """Returns the package among `names` that has this module."""
    names, word = set(names), canonicalize_name(module)
    usual = (word, _WELL_KNOWN.get(module), f"python-{word}", f"py{word}", f"{word}-python")
    if exact := next((name for name in usual if name in names), None):
        return exact
    longer = [name for name in names if name.startswith(f"{word}-")]
    return longer[0] if len(longer) == 1 and module not in _WELL_KNOWN else None


def _lines_for(name: str, groups: list[Group]) -> Group:
    """Returns the lines of the first list that has a package. They may differ by their markers."""
    for group in groups:
        if lines := tuple(each for each in group.requirements if name_of(each) == name):
            return Group(group.name, lines)
    return Group("", (Requirement(name),))


def _pytest_words(root: Path, files: list[Path]) -> set[str]:
    """Returns the fixtures, marks and settings that the benchmarks use."""
    words: set[str] = set()
    for node in (node for file in files for node in ast.walk(syntax_of(file))):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
            words |= fixtures_of(node)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value).endswith("mark"):
            words.add(node.attr)
    in_pyproject = table_at(toml_of(root / "pyproject.toml"), "tool", "pytest")
    words.update(in_pyproject, table_at(in_pyproject, "ini_options"))
    words.update(table_at(toml_of(root / "pytest.toml"), "pytest"))
    for file in ("pytest.ini", "tox.ini", "setup.cfg"):
        sections = ini_of(root / file)
        words.update(table_at(sections, "pytest"), table_at(sections, "tool:pytest"))
    return words


def _for_pytest(survey: Survey, suites: Existing, groups: list[Group]) -> Iterator[Group]:
    """Yields the lists that are named for benchmarks, pytest's version, and the plugins in use."""
    for group in groups:
        if _FOR_BENCHMARKS.search(group.name) and _is_near(group, survey.root, suites.tests):
            # What it includes is for other tests too, and what the package requires comes with it.
            left_out = {*group.included, *survey.required.names}
            lines = tuple(line for line in group.requirements if name_of(line) not in left_out)
            yield Group(group.name, lines)
    pytest = _lines_for("pytest", groups)
    if any(line.specifier for line in pytest.requirements):
        yield pytest
    words = _pytest_words(survey.root, [*suites.tests, *suites.conftests])
    for name in dict.fromkeys(name for group in groups for name in group.names):
        # As pytest-mock has the fixture mocker, and pytest-asyncio the setting asyncio_mode.
        subject = name.removeprefix("pytest-").replace("-", "_").removesuffix("s")
        if name.startswith("pytest-") and any(subject in word for word in words):
            yield _lines_for(name, groups)


def _is_near(group: Group, root: Path, tests: list[Path]) -> bool:
    """A requirements file in a folder without these benchmarks is for other programs."""
    folder = (root / group.name).parent
    return folder.name == "requirements" or any(folder in test.parents for test in tests)


def _as_line(requirement: Requirement, group: Group) -> str:
    line = Requirement(str(requirement))
    line.url = None  # which a toolchain reads from the project's own file
    if _BUILT_FOR_ONE_TORCH.fullmatch(name_of(line)):
        # The pinned torch decides its version. A limit here would hold `latest` and `nightly` back.
        line.specifier = SpecifierSet(",".join(str(s) for s in line.specifier if ">" in s.operator))
    elif group.name == "requirements.txt":
        line = without_pin(line)  # a toolchain follows that file, so that an update is measured
    return str(line)


def _uses_torch(survey: Survey, suites: Existing, names: Iterable[str]) -> bool:
    """`names` are the packages and modules that the project and its benchmarks need."""
    if any(_NEEDS_TORCH.fullmatch(name.replace("_", "-")) for name in names):
        return True
    if suites.pytest or suites.asv:
        return False
    # Without benchmarks to go by, any sign will do. An empty folder is a new PyTorch project.
    return (
        not (survey.code or survey.required.requirements)
        or any("torch" in group.names for group in survey.groups)
        or any(survey.locked_versions_of("torch"))
        or any(_IMPORTS_TORCH.search(text_of(file)) for file in survey.code)
    )


def _for_imports(
    survey: Survey, modules: imported.Imported, groups: list[Group]
) -> tuple[list[Group], list[str]]:
    """Returns the requirements that have the modules, and the modules that none has."""
    names = [name for group in groups for name in group.names]
    # Optional imports are many. They count only if they are installed beside the benchmark tool.
    beside = [name for g in groups if _BENCHMARK_TOOLS & set(g.names) for name in g.names]
    # A test may reach any of these by changing sys.path, and an extension has no .py file.
    own = {file.name.partition(".")[0] for file in survey.files}
    own |= {file.parent.name for file in survey.code}
    found, unknown = [], []
    for module in sorted((modules.needed | modules.tried | modules.optional) - set(_PROVIDED)):
        if module in modules.needed or module in modules.tried:
            name = _package_of(module, names) or _WELL_KNOWN.get(module)
        else:
            name = _package_of(module, beside)
        if name and name not in survey.required.names:
            found.append(_lines_for(name, groups))
        elif not name and module in modules.needed - modules.tried - own:
            unknown.append(module)
    return found, unknown


def _for_conda(wanted: Group, groups: list[Group]) -> tuple[Group, list[str]]:
    """The same name on PyPI may be a stranger's package, unless the project lists it too."""
    known = {*_WELL_KNOWN.values(), *(name for group in groups for name in group.names)}
    found = tuple(line for line in wanted.requirements if name_of(line) in known)
    others = [name for name in wanted.names if name not in known and name != "pytorch"]
    return Group(wanted.name, found), [name for name in others if not _REPLACED.fullmatch(name)]


def find(survey: Survey, suites: Existing) -> Needs:
    from_asv = [group for each in suites.asv_settings for group in each.groups]
    groups = [*from_asv, *_lookup_order(survey.groups)]
    chosen = [*([] if survey.package else [survey.required]), *from_asv]
    only_conda = []
    for settings in suites.asv_settings:
        known, others = _for_conda(settings.conda, groups)
        chosen.append(known)
        only_conda += others
    if suites.tests:
        chosen += _for_pytest(survey, suites, groups)
    lines = [(r, g) for g in chosen for r in g.requirements if not _REPLACED.fullmatch(name_of(r))]
    modules = imported.find(survey, [*suites.tests, *suites.asv_files], suites.conftests)
    for_imports, unknown = _for_imports(survey, modules, groups)
    lines += [(line, group) for group in for_imports for line in group.requirements]

    names = [name_of(line) for line, _ in lines]
    names += [name for each in suites.asv_settings for name in each.conda.names]
    used = [*names, *survey.required.names, *modules.needed, *modules.tried]
    uses_torch = _uses_torch(survey, suites, used)
    private = declared.with_unread_source(groups, _WELL_KNOWN.values())
    needs = Needs([], uses_torch, unknown, only_conda, [])
    first_group: dict[str, str] = {}  # two lists may ask for versions that exclude each other
    for line, group in lines:
        name = name_of(line)
        if name in ("torch", survey.package) or (uses_torch and _CUDA_LIBRARY.fullmatch(name)):
            continue
        if name in private:
            needs.own_source.append(name)
        elif first_group.setdefault(name, group.name) == group.name:
            needs.requires.append(_as_line(line, group))
    needs.requires = list(dict.fromkeys(needs.requires))
    needs.own_source = list(dict.fromkeys(needs.own_source))
    return needs
