"""Reads a Python file as definitions, each with the names that it mentions."""

import ast
import copy
import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Named = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_BENCHMARK = re.compile(r"test|(time|timeraw|track|peakmem|mem)_|(setup|teardown)(_\w+)?$")
_WORD = re.compile(r"[^\W\d]\w*")


@dataclasses.dataclass(eq=False)
class Code:
    """A function, a class, or the other statements of a module."""

    file: Path
    name: str
    nodes: Sequence[ast.AST]
    lines: range = range(0)

    def overlaps(self, other: "Code") -> bool:
        return self.lines.start < other.lines.stop and other.lines.start < self.lines.stop

    @property
    def is_benchmark_or_fixture(self) -> bool:
        decorators = (each for node in self.nodes for each in getattr(node, "decorator_list", ()))
        is_fixture = any("fixture" in ast.unparse(each).partition("(")[0] for each in decorators)
        return is_fixture or bool(_BENCHMARK.match(self.name))

    def _walk(self) -> Iterator[ast.AST]:
        return (node for top in self.nodes for node in ast.walk(top))

    @functools.cached_property
    def names(self) -> set[str]:
        """The names of the variables, attributes and imports in it."""
        found, plain = set[str](), set[ast.AST]()
        for node in self._walk():  # a call comes before its parts
            match node:
                case ast.Call(func=ast.Name(id="getattr"), args=[_, ast.Constant(), *_]):
                    plain.add(node.func)  # it takes one attribute, which `words` has
                case ast.Call(func=ast.Attribute(attr="eval"), args=[]):
                    plain.add(node.func)  # a model's eval() runs no text
                case ast.Name(id=name) | ast.Attribute(attr=name) if node not in plain:
                    found.add(name)
                case ast.alias(name=name):
                    found.update(name.split("."))
        return found

    @functools.cached_property
    def words(self) -> set[str]:
        """The words in its strings, since a library may look those up. Docstrings are left out."""
        unused = {node.value for node in self._walk() if isinstance(node, ast.Expr)}
        values = (n.value for n in self._walk() if isinstance(n, ast.Constant) and n not in unused)
        return {word for value in values if isinstance(value, str) for word in _WORD.findall(value)}

    @functools.cached_property
    def imports(self) -> set[str]:
        """The parts of every name that it imports. Any of them may be a module."""
        statements = (n for n in self._walk() if isinstance(n, ast.Import | ast.ImportFrom))
        names = (
            f"{getattr(node, 'module', None) or ''}.{alias.name}"
            for node in statements
            for alias in node.names
        )
        return {part for name in names for part in name.split(".")}


class SourceFile:
    def __init__(self, path: Path) -> None:
        """Raises OSError, SyntaxError or ValueError."""
        self._path, self._tree = path, ast.parse(path.read_bytes())
        body = self._tree.body
        self.definitions = list(map(self._code, _definitions(self._tree)))
        self.statements = Code(path, path.name, [node for node in body if _may_call(node)])
        self.whole = Code(path, path.name, body, range(2**31))

    def _code(self, node: ast.stmt | ast.expr) -> Code:
        first = min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))
        lines = range(first, (node.end_lineno or node.lineno) + 1)
        return Code(self._path, getattr(node, "name", "a lambda"), [node], lines)

    @functools.cached_property
    def _by_line(self) -> dict[int, list[Code]]:
        found = defaultdict(list)
        for node in ast.walk(self._tree):
            if isinstance(node, _Named | ast.Lambda | ast.GeneratorExp):
                code = self._code(node)
                found[code.lines.start].append(code)
        return found

    def functions_at(self, line: int, name: str) -> list[Code]:
        """The code that Python knows by this first line and name."""
        if name in ("<module>", "<listcomp>", "<setcomp>", "<dictcomp>"):
            return []  # `statements` has it, or the function around it
        if not (found := self._by_line.get(line)):
            return [self.whole]
        # A class's body runs at import, and its methods do not.
        return [code for code in found if not isinstance(code.nodes[0], ast.ClassDef)]

    def changed_functions(self, earlier: "SourceFile") -> list[Code] | None:
        """The functions and methods whose bodies differ. None if anything else differs too."""
        if _outline(self._tree) != _outline(earlier._tree):
            return None
        pairs = zip(_functions(self._tree), _functions(earlier._tree), strict=True)
        return [self._code(new) for new, old in pairs if ast.dump(new) != ast.dump(old)]


def _definitions(holder: ast.AST) -> Iterator[_Named]:
    """Those that bind a global name, even under an `if`, a `try` or a `global` statement."""
    for node in ast.iter_child_nodes(holder):
        if isinstance(node, _Named):
            yield node
            if any(isinstance(each, ast.Global) for each in ast.walk(node)):
                yield from (each for each in ast.walk(node) if isinstance(each, _Named))
        else:
            yield from _definitions(node)


def _may_call(node: ast.stmt) -> bool:
    match node:
        case ast.Assign(targets=[ast.Name(id="__all__")], value=ast.List() | ast.Tuple()):
            return False
        case ast.If(test=test, orelse=[]) if ast.unparse(test) == "__name__ == '__main__'":
            return False
    return not isinstance(node, _Named | ast.Import | ast.ImportFrom)


def _functions(holder: ast.Module | ast.ClassDef) -> Iterator[_Function]:
    for node in holder.body:
        if isinstance(node, ast.ClassDef):
            yield from _functions(node)
        elif isinstance(node, _Function):
            yield node


def _outline(tree: ast.Module) -> str:
    """All that takes effect at import, or can be read from a function without calling it."""
    tree = copy.deepcopy(tree)
    for function in _functions(tree):
        yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(function))
        function.body = [ast.Expr(ast.Constant(f"{yields} {ast.get_docstring(function, False)}"))]
    return ast.dump(tree)
