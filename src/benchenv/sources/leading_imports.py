"""Finds the installed modules that a file imports before any of the user's code has run."""

import ast
import sys
from collections.abc import Generator, Iterator, Sequence
from importlib.util import resolve_name
from pathlib import Path

Import = tuple[str, ...]  # a module, and the names that are taken from it
_Imports = Generator[Import, None, bool]  # returns whether nothing but imports has run


def leading_imports(file: Path, folders: Sequence[Path]) -> list[Import]:
    """`folders` hold the user's modules, whose own leading imports are followed.

    A later import is left out, since the code before it may set a variable that it reads.
    """
    return list(_Search(folders).in_file(file, ""))


class _Search:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._folders = folders
        self._seen: set[Path] = set()

    def in_file(self, file: Path, package: str) -> _Imports:
        if file in self._seen:
            return True
        self._seen.add(file)
        try:
            tree = ast.parse(file.read_bytes())
            for node in tree.body[ast.get_docstring(tree) is not None :]:
                if not isinstance(node, ast.Import | ast.ImportFrom):
                    return False
                for wanted in _imports_of(node, package):
                    if not (yield from self._follow(wanted)):
                        return False
        except (OSError, SyntaxError, ValueError, ImportError, RecursionError):
            return False  # the arm will report it
        return True

    def _follow(self, wanted: Import) -> _Imports:
        module, *names = wanted
        parts = module.split(".")
        home = next((f for f in self._folders if _has_module(f, parts[0])), None)
        if not home:
            if parts[0] not in sys.stdlib_module_names:
                yield wanted
            return True
        chain = [parts[:end] for end in range(1, len(parts) + 1)]
        chain += [[*parts, name] for name in names if _has_module(home.joinpath(*parts), name)]
        for each in chain:
            path = home.joinpath(*each)
            if path.is_dir():
                has_only_imports = yield from self.in_file(path / "__init__.py", ".".join(each))
            else:
                file = path.with_suffix(".py")
                has_only_imports = yield from self.in_file(file, ".".join(each[:-1]))
            if not has_only_imports:
                return False
        return True


def _has_module(folder: Path, name: str) -> bool:
    return name != "*" and ((folder / name).is_dir() or any(folder.glob(f"{name}.*")))


def _imports_of(node: ast.Import | ast.ImportFrom, package: str) -> Iterator[Import]:
    names = [alias.name for alias in node.names]
    if isinstance(node, ast.Import):
        yield from ((name,) for name in names)
    else:
        yield resolve_name("." * node.level + (node.module or ""), package), *names
