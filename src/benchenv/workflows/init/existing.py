"""The pytest and asv suites that a project has, found by reading its files."""

import ast
import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path

from benchenv.workflows.init.asv_settings import AsvSettings, read_asv_settings
from benchenv.workflows.init.reading import syntax_of, text_of
from benchenv.workflows.init.survey import Survey

_TESTS = re.compile(r"test_.*\.py|.*_test\.py")  # what pytest collects from a folder
_ASV = re.compile(r"^\s*def (time|peakmem|track)_", re.MULTILINE)
_ASV_SETTINGS = re.compile(r"asv.*\.conf\.jsonc?")
_FIXTURES = ("benchmark", "codspeed_benchmark")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclasses.dataclass
class Existing:
    pytest: list[str]
    asv: list[str]
    tests: list[Path]  # the files that have pytest benchmarks
    conftests: list[Path]  # those that pytest loads for the tests
    asv_files: list[Path]
    asv_settings: list[AsvSettings]


def _functions(module: ast.Module) -> list[_Function]:
    return [node for node in ast.walk(module) if isinstance(node, _Function)]


def _is_fixture(function: _Function) -> bool:
    return "fixture" in " ".join(map(ast.unparse, function.decorator_list))


def fixtures_of(function: _Function) -> set[str]:
    """Returns the fixtures that a test or a fixture asks for."""
    names = {argument.arg for argument in (*function.args.args, *function.args.kwonlyargs)}
    for node in ast.walk(function):
        match node:
            case ast.Call(ast.Attribute(attr="getfixturevalue"), [ast.Constant(str(name))]):
                names.add(name)
    return names


def _measuring_fixtures(conftests: list[Path]) -> set[str]:
    """Returns the names of the benchmark fixtures, and of the fixtures that wrap them."""
    mentioning = (file for file in conftests if "benchmark" in text_of(file))
    fixtures = [f for file in mentioning for f in _functions(syntax_of(file)) if _is_fixture(f)]
    names = set(_FIXTURES)
    while wrappers := {f.name for f in fixtures if fixtures_of(f) & names} - names:
        names |= wrappers
    return names


def _has_benchmarks(file: Path, fixtures: set[str]) -> bool:
    text = text_of(file)
    if not any(name in text for name in fixtures):
        return False
    module = syntax_of(file)
    functions = [f for f in _functions(module) if f.name.startswith("test") or _is_fixture(f)]
    attributes = (node for node in ast.walk(module) if isinstance(node, ast.Attribute))
    has_mark = any(ast.unparse(node).endswith("mark.benchmark") for node in attributes)
    return any(has_mark or fixtures_of(function) & fixtures for function in functions)


def _pytest_paths(found: list[Path], code: list[Path], root: Path) -> Iterator[Path]:
    """Yields each benchmark's folder, or its file if the folder holds other tests too."""
    others = [file for file in code if _TESTS.fullmatch(file.name) and file not in found]
    for file in found:
        is_pure = file.parent != root and not any(file.parent in o.parents for o in others)
        yield file.parent if is_pure and _TESTS.fullmatch(file.name) else file


def _asv_settings(survey: Survey) -> list[AsvSettings]:
    """Where several files have one folder, the shortest name is taken for the usual one."""
    named = (file for file in survey.files if _ASV_SETTINGS.fullmatch(file.name))
    by_folder: dict[Path, AsvSettings] = {}
    for file in sorted(named, key=lambda file: len(file.name)):
        settings = read_asv_settings(file, survey.root)
        by_folder.setdefault(settings.folder, settings)
    return list(by_folder.values())


def _asv_folders(settings: list[AsvSettings], code: list[Path], root: Path) -> Iterator[Path]:
    folders = [each.folder for each in settings]
    usual = root / "benchmarks"
    if not settings and usual / "__init__.py" in code:
        within = (file for file in code if usual in file.parents)
        if any(_ASV.search(text_of(file)) for file in within):
            folders.append(usual)
    yield from (folder for folder in folders if root in folder.parents and folder.is_dir())


def find(survey: Survey) -> Existing:
    root, code = survey.root, survey.code
    conftests = [file for file in code if file.name == "conftest.py"]
    fixtures = _measuring_fixtures(conftests)
    tests = [file for file in code if file not in conftests and _has_benchmarks(file, fixtures)]
    paths = list(dict.fromkeys(_pytest_paths(tests, code, root)))
    outermost = [path for path in paths if not (path.is_dir() and set(paths) & set(path.parents))]
    settings = _asv_settings(survey)
    folders = list(dict.fromkeys(_asv_folders(settings, code, root)))
    return Existing(
        pytest=[str(path.relative_to(root)) for path in outermost],
        asv=[str(folder.relative_to(root)) for folder in folders],
        tests=tests,
        conftests=[f for f in conftests if any(f.parent in test.parents for test in tests)],
        asv_files=[file for file in code if any(folder in file.parents for folder in folders)],
        asv_settings=[each for each in settings if each.folder in folders],
    )
