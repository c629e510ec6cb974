"""The pytest-benchmark and asv suites that a project has, found by reading its files."""

import ast
import dataclasses
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv.sources import trees
from benchenv.workflows.init.survey import Survey, text_of

_TESTS = re.compile(r"test_.*\.py|.*_test\.py")  # what pytest collects from a folder
_ASV = re.compile(r"^\s*def (time|peakmem|track)_", re.MULTILINE)
_PROVIDED = ("torch", "pytest", "_pytest", "pytest_benchmark", "asv_runner")
# A name that is only guessed from an import could be a stranger's package.
_WELL_KNOWN = {
    **{name: name for name in ("numpy", "scipy", "pandas", "einops", "transformers")},
    **{name: name for name in ("torchvision", "torchaudio", "hypothesis")},
    "sklearn": "scikit-learn",
    "PIL": "pillow",
    "yaml": "pyyaml",
}


@dataclasses.dataclass
class Existing:
    pytest: list[str]
    asv: list[str]
    requires: list[str]  # what they import, beyond the project's own requirements
    unknown: list[str]  # imported modules whose package is not known


def _nodes(file: Path) -> list[ast.AST]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return list(ast.walk(ast.parse(file.read_bytes())))
    except (SyntaxError, ValueError, RecursionError):
        return []


def _uses_fixture(file: Path) -> bool:
    return b"benchmark" in file.read_bytes() and any(
        isinstance(node, ast.FunctionDef)
        and (
            node.name.startswith("test")
            or "fixture" in " ".join(map(ast.unparse, node.decorator_list))
        )
        and any(a.arg == "benchmark" for a in (*node.args.args, *node.args.kwonlyargs))
        for node in _nodes(file)
    )


def _pytest_paths(found: list[Path], code: list[Path], root: Path) -> Iterator[Path]:
    """Yields each benchmark's folder, or its file if the folder holds other tests too."""
    others = [file for file in code if _TESTS.fullmatch(file.name) and file not in found]
    for file in found:
        is_pure = file.parent != root and not any(file.parent in o.parents for o in others)
        yield file.parent if is_pure and _TESTS.fullmatch(file.name) else file


def _asv_folders(files: list[Path], code: list[Path], root: Path) -> Iterator[Path]:
    settings = [file for file in files if file.name in ("asv.conf.json", "asv.conf.jsonc")]
    # A pattern, because asv's JSON may have comments.
    named = r'^(?:(?!//).)*"benchmark_dir"\s*:\s*"([^"]*)"'
    folders = []
    for file in settings:
        match = re.search(named, text_of(file), re.MULTILINE)
        folders.append(Path(os.path.normpath(file.parent / (match[1] if match else "benchmarks"))))
    usual = root / "benchmarks"
    if not settings and usual / "__init__.py" in code:
        inside = (file for file in code if usual in file.parents)
        if any(_ASV.search(text_of(file)) for file in inside):
            folders.append(usual)
    yield from (folder for folder in folders if root in folder.parents and folder.is_dir())


def _imported(files: list[Path]) -> Iterator[str]:
    for node in (node for file in files for node in _nodes(file)):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def find(survey: Survey) -> Existing:
    root = survey.root
    files = [file for file in trees.source_files(root) if file.is_file()]
    # A submodule's benchmarks are another project's.
    nested = [f for f in {p for file in files for p in file.parents} if root in f.parents]
    nested = [folder for folder in nested if (folder / ".git").exists()]
    files = [file for file in files if not any(folder in file.parents for folder in nested)]
    code = [file for file in files if file.suffix == ".py"]
    tests = [file for file in code if file.name != "conftest.py" and _uses_fixture(file)]
    paths = list(dict.fromkeys(_pytest_paths(tests, code, root)))
    folders = list(dict.fromkeys(_asv_folders(files, code, root)))
    loaded = [
        file
        for file in code
        if file in tests
        or any(folder in file.parents for folder in folders)
        or (file.name == "conftest.py" and any(file.parent in test.parents for test in tests))
    ]
    own = {part for file in code for part in file.relative_to(root).with_suffix("").parts}
    modules = sorted(set(_imported(loaded)) - own - sys.stdlib_module_names - set(_PROVIDED))
    required = {canonicalize_name(found.name) for found in survey.required}
    known = {canonicalize_name(r.name): str(r) for r in reversed(survey.mentioned) if not r.url}
    outermost = [path for path in paths if not (path.is_dir() and set(paths) & set(path.parents))]
    found = Existing(
        pytest=[str(path.relative_to(root)) for path in outermost],
        asv=[str(folder.relative_to(root)) for folder in folders],
        requires=[],
        unknown=[],
    )
    for module in modules:
        name = canonicalize_name(_WELL_KNOWN.get(module, module))
        if name in required or name == survey.package:
            continue
        if line := known.get(name) or _WELL_KNOWN.get(module):
            found.requires.append(line)
        else:
            found.unknown.append(module)
    return found
