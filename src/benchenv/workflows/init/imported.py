"""The modules from outside the project that its benchmarks import."""

import ast
import dataclasses
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from benchenv.workflows.init.reading import syntax_of
from benchenv.workflows.init.survey import Survey

_NEVER_RUN = re.compile(r"(\w+\.)?TYPE_CHECKING|__name__ == '__main__'")
_SOURCE_FOLDERS = ("", "src", "lib", "python")


@dataclasses.dataclass
class Imported:
    needed: set[str] = dataclasses.field(default_factory=set)  # a benchmark fails without these
    tried: set[str] = dataclasses.field(default_factory=set)  # a benchmark's file asks for these
    optional: set[str] = dataclasses.field(default_factory=set)  # other code may import these


@dataclasses.dataclass(frozen=True)
class _Import:
    module: str
    level: int = 0  # the number of leading dots
    is_guarded: bool = False  # by `if`, `try` or `with`
    is_in_function: bool = False


def _imports(node: ast.AST, guarded: bool = False, in_function: bool = False) -> Iterator[_Import]:
    children = list(ast.iter_child_nodes(node))
    match node:
        case ast.Import(names=names):
            yield from (_Import(each.name, 0, guarded, in_function) for each in names)
        case ast.ImportFrom(module=module, names=names, level=level):
            paths = (f"{module or ''}.{each.name}".strip(".") for each in names)  # or attributes
            yield from (_Import(path, level, guarded, in_function) for path in paths)
        case ast.Call(ast.Attribute(attr="importorskip" | "find_spec"), [ast.Constant(name), *_]):
            yield _Import(str(name), 0, True, in_function)
        case ast.Assign([ast.Name("pytest_plugins")], value):
            named = (each for each in ast.walk(value) if isinstance(each, ast.Constant))
            yield from (_Import(str(each.value), 0, guarded, in_function) for each in named)
        case ast.If(test=test, orelse=otherwise) if _NEVER_RUN.fullmatch(ast.unparse(test)):
            children = list(otherwise)
        case ast.If() | ast.Try() | ast.With():
            guarded = True
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            in_function = True
    for child in children:
        # An expression can be nested too deeply for recursion, and holds no import statement.
        if not isinstance(child, ast.BinOp):
            yield from _imports(child, guarded, in_function)


def _own_files(found: _Import, file: Path, search_path: list[Path], code: set[Path]) -> list[Path]:
    """Returns the project's files that an import runs."""
    starts = list(file.parents)[found.level - 1 : found.level] if found.level else search_path
    for path in starts:
        files = [path / "__init__.py"] if found.level else []
        for part in found.module.split("."):
            path = path / part
            files += [path / "__init__.py", path.parent / f"{part}.py"]
        if existing := [each for each in files if each in code]:
            return existing
    return []


def find(survey: Survey, benchmarks: list[Path], conftests: list[Path]) -> Imported:
    """Follows imports through the project's own code, since that may need one of its extras."""
    root, code, found = survey.root, set(survey.code), Imported()
    folders = dict.fromkeys(f for file in benchmarks for f in file.parents if root in f.parents)
    packages = [f / "__init__.py" for f in folders if f / "__init__.py" in code]
    # pytest and asv put the folder above a benchmark's package on the path.
    search_path = [f for f in folders if f / "__init__.py" not in code]
    search_path += [root / name for name in _SOURCE_FOLDERS]
    files = list(dict.fromkeys([*benchmarks, *conftests, *packages]))
    for file in files:  # which grows
        is_benchmark = file in benchmarks
        for each in _imports(syntax_of(file)):
            is_certain = not each.is_guarded and (is_benchmark or not each.is_in_function)
            top = each.module.partition(".")[0]
            if own := _own_files(each, file, search_path, code):
                if is_certain or is_benchmark:
                    files += [other for other in own if other not in files]
            elif not each.level and top.isidentifier() and top not in sys.stdlib_module_names:
                uncertain = found.tried if is_benchmark else found.optional
                (found.needed if is_certain else uncertain).add(top)
    return found
