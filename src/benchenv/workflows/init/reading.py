"""Reads a project's files without running them. A file that cannot be parsed counts as empty."""

import ast
import configparser
import contextlib
import warnings
from pathlib import Path
from typing import Any

import tomli


def text_of(path: Path) -> str:
    return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else ""


def toml_of(path: Path) -> dict[str, Any]:
    with contextlib.suppress(ValueError):
        return tomli.loads(text_of(path))
    return {}


def ini_of(path: Path) -> dict[str, dict[str, str]]:
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    with contextlib.suppress(configparser.Error):
        parser.read_string(text_of(path))
    return {name: dict(parser[name]) for name in parser.sections()}


def syntax_of(path: Path) -> ast.Module:
    with warnings.catch_warnings(), contextlib.suppress(SyntaxError, ValueError, RecursionError):
        warnings.simplefilter("ignore")
        return ast.parse(text_of(path))
    return ast.Module([], [])


def inside(table: Any, *keys: str) -> Any:
    for key in keys:
        table = table.get(key) if isinstance(table, dict) else None
    return table


def table_at(table: Any, *keys: str) -> dict[str, Any]:
    found = inside(table, *keys)
    return found if isinstance(found, dict) else {}


def setup_arguments(root: Path) -> dict[str, Any]:
    """Returns the arguments of `setup()` in setup.py, as far as the file spells them out."""
    module = syntax_of(root / "setup.py")
    variables: dict[str, Any] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            variables[node.targets[0].id] = _value(node.value, variables)
    return {
        keyword.arg: _value(keyword.value, variables)
        for node in ast.walk(module)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("setup")
        for keyword in node.keywords
        if keyword.arg
    }


def _value(node: ast.AST | None, variables: dict[str, Any]) -> Any:
    match node:
        case ast.Constant(value=value):
            return value
        case ast.Name(id=name):
            return variables.get(name)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item, variables) for item in items]
        case ast.Dict(keys=keys, values=items):
            pairs = zip(keys, items, strict=True)
            return {str(_value(key, variables)): _value(item, variables) for key, item in pairs}
        case ast.BinOp(op=ast.Add(), left=left, right=right):
            parts = (_value(left, variables), _value(right, variables))
            return [item for part in parts if isinstance(part, list) for item in part]
    return None
