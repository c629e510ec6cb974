"""Reads which packages a TorchBench model needs. Its install.py is never run."""

import ast
import functools
import re
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path

from packaging.utils import canonicalize_name

from benchenv.config.imports.torchbench import Model
from benchenv.environments.locks.project_locks import requirement_lines
from benchenv.errors import ProvisionError
from benchenv.files import shown

_FILE = "requirements.txt"
_NAMED_FILE = re.compile(r"""["']([\w./-]*requirements[\w.-]*\.txt)["']""")
_PACKAGES = {
    "yaml": "pyyaml",
    "cv2": "opencv-python",
    "cpuinfo": "py-cpuinfo",
    "pynvml": "nvidia-ml-py",
}
_UNLISTED = ("torchvision", "torchaudio")  # TorchBench expects these to come with torch


@functools.cache
def needs_of(model: Model) -> list[str]:
    """Returns its own requirements, and those of the checkout's that its code imports.

    The checkout's whole list serves a hundred models and the tools around them.
    """
    checkout = model.checkout
    files, imported = _reached(checkout, ".".join(model.folder.relative_to(checkout).parts))
    wanted = {canonicalize_name(_PACKAGES.get(name, name)) for name in imported}
    wanted.add(canonicalize_name("numpy"))  # it is imported inside the function that seeds
    shared = (*_lines(checkout / _FILE), *_UNLISTED)
    found = {line for line in shared if canonicalize_name(re.split(r"[^\w.-]", line)[0]) in wanted}
    frameworks = {file.parent for file in files if file.parent.parent.name == "framework"}
    installer = model.folder / "install.py"
    named = (
        _NAMED_FILE.findall(installer.read_text(errors="replace")) if installer.is_file() else []
    )
    own = [model.folder / name for name in (_FILE, *named)]
    for file in (*own, *(folder / _FILE for folder in frameworks)):
        found.update(_lines(file))
    return sorted(found)


def _lines(file: Path) -> list[str]:
    try:
        return list(filter(None, requirement_lines(file))) if file.is_file() else []
    except (OSError, ValueError) as error:
        raise ProvisionError(
            f"{shown(file)} cannot be read ({error}); fix it, or leave its model out with "
            "torchbench-models"
        ) from None


def _reached(checkout: Path, module: str) -> tuple[set[Path], set[str]]:
    """Returns the checkout's files that importing a module runs, and what else they import."""
    files, others, pending, seen = set[Path](), set[str](), [module], {""}
    while pending:
        if (name := pending.pop()) in seen:
            continue
        seen.add(name)
        parent, path = name.rpartition(".")[0], checkout.joinpath(*name.split("."))
        pending.append(parent)
        for file, package in ((path / "__init__.py", name), (path.with_suffix(".py"), parent)):
            if file.is_file():
                files.add(file)
                pending += _imports(file, package)
        if not (parent or path.is_dir()):
            others.add(name)
    return files, others


@functools.cache
def _imports(file: Path, package: str) -> list[str]:
    try:
        return list(_imports_in(ast.parse(file.read_bytes()).body, package))
    except (OSError, SyntaxError, ValueError, ImportError, RecursionError):
        return []  # the arm will report it


def _imports_in(statements: list[ast.stmt], package: str) -> Iterator[str]:
    """Leaves out imports in a function or under a condition, which a run may never need."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.With):
            yield from _imports_in(node.body, package)
