"""Finds which of the user's functions a traced arm has run, and which it could still call."""

import contextlib
import dataclasses
import functools
import gc
import json
import linecache
import os
import sys
import threading
import traceback
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

from .. import boot
from ..process import tree
from . import placement

_CACHED = type(functools.cache(int))
_DOUBTS = {
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.posix_spawn", "os.exec"), "starts another process"
    ),
    **dict.fromkeys(
        ("_thread.start_new_thread", "_thread.start_joinable_thread"), "starts a thread"
    ),
    **dict.fromkeys(("sys.setprofile", "sys.monitoring.register_callback"), "uses a profiler"),
}


@dataclasses.dataclass
class CodeUse:
    """A function is given by its file, its first line and its name."""

    ran: list[tuple[str, int, str]]
    held: list[tuple[str, int, str]]  # by something other than the name that defined it
    loaded: list[str]  # as modules
    read_as_text: list[str]  # as TorchScript and Triton do
    doubt: str | None


class _Follower:
    def __init__(self, file: str, installed: list[str]) -> None:
        import cProfile  # it sees every call, and adds no Python frames

        self._file = file
        folders = (*installed, os.path.dirname(os.__file__), boot.FOLDER)
        self._foreign = ("<", *(folder + os.sep for folder in folders))
        self._doubt: str | None = None
        self._texts: set[str] = set()
        self._profile = cProfile.Profile(subcalls=False, builtins=False)
        self._profile.enable()
        sys.addaudithook(self._on_event)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        self._doubt = self._doubt or _DOUBTS.get(event)
        if event == "open" and str(arguments[0]).endswith(".py") and not _is_importing():
            self._texts.add(os.path.abspath(arguments[0]))

    def _own(self, codes: Iterable[object]) -> list[tuple[str, int, str]]:
        found = (code for code in codes if isinstance(code, CodeType) and self._is_own(code))
        return sorted({(code.co_filename, code.co_firstlineno, code.co_name) for code in found})

    def _is_own(self, code: CodeType) -> bool:
        return not code.co_filename.startswith(self._foreign)

    def save(self) -> None:
        if tree.has_children() or placement.children_time():
            self._doubt = _DOUBTS["os.exec"]
        # Finding what is held breaks the user's modules, and the arm has yet to finish.
        if (pid := os.fork()) == 0:
            try:
                with open(self._file, "w", encoding="utf-8") as file:
                    json.dump(vars(self._find()), file)
            except Exception:
                traceback.print_exc()
            finally:
                os._exit(0)
        with contextlib.suppress(ChildProcessError):
            os.waitpid(pid, 0)

    def _find(self) -> CodeUse:
        doubt = self._doubt
        self._profile.disable()
        called = [entry.code for entry in self._profile.getstats()]
        if threading.Thread.start.__code__ in called:  # not every Python has the audit event
            doubt = doubt or _DOUBTS["_thread.start_new_thread"]
        ran = self._own(called)
        modules = {
            file: module
            for module in (*sys.modules.values(), *gc.get_objects())
            if issubclass(type(module), ModuleType)
            # Not vars(), which would wake a lazy module.
            if isinstance(file := _names_in(module).get("__file__"), str)
            if not file.startswith(self._foreign)
        }
        attached = [each for module in modules.values() for each in self._undefine(module)]
        gc.collect()
        held = self._own(map(_code_of, gc.get_objects()))
        del attached
        texts = [
            file for file in {*self._texts, *linecache.cache} if not file.startswith(self._foreign)
        ]
        return CodeUse(ran, held, list(modules), texts, doubt)

    def _undefine(self, module: ModuleType) -> Iterator[object]:
        """Removes the module's functions and classes. Yields what was attached to them."""
        names = _names_in(module)
        for name, value in list(names.items()):
            if name == "__getattr__":
                continue  # Python calls it for any name that the module lacks
            if issubclass(type(value), type) and value.__name__ == name:
                del names[name]
                own = f"{value.__qualname__}."
                yield from (v for v in vars(value).values() if not _full_name(v).startswith(own))
            elif (inner := self._unwrapped(value)) and inner.__code__.co_name == name:
                del names[name]
                attributes = [v for key, v in vars(value).items() if key != "__wrapped__"]
                yield inner.__defaults__, inner.__kwdefaults__, inner.__closure__, attributes
                if type(value) is _CACHED:
                    yield [
                        v
                        for v in gc.get_referents(value)
                        if v is not inner and v is not vars(value)
                    ]

    def _unwrapped(self, value: object) -> FunctionType | None:
        """The function itself, or the one inside a decorator such as `torch.no_grad()`."""
        if type(value) is _CACHED or (
            type(value) is FunctionType and not self._is_own(value.__code__)
        ):
            value = vars(value).get("__wrapped__")
        return value if type(value) is FunctionType else None


def _is_importing() -> bool:
    """Whether the file that is being opened is for an import, or for benchenv itself."""
    library = os.path.dirname(os.__file__)
    for frame, _ in traceback.walk_stack(sys._getframe(2)):
        file = frame.f_code.co_filename
        if not file.startswith(library) or "-packages" in file:
            return file.startswith(("<frozen importlib", boot.FOLDER)) or "/_pytest/" in file
    return False


def _names_in(module: object) -> dict[str, Any]:
    return object.__getattribute__(module, "__dict__")  # type: ignore[no-any-return]


def _full_name(member: Any) -> str:
    return str(getattr(member.fget if type(member) is property else member, "__qualname__", ""))


def _code_of(value: object) -> CodeType | None:
    if type(value) is FunctionType:
        return value.__code__
    return value.gi_code if type(value) is GeneratorType else None


_follower: _Follower | None = None  # the arms of a traced collector inherit it


def follow(file: str, installed: list[str]) -> None:
    """`installed` are the folders whose code is the same on both sides."""
    global _follower
    _follower = _Follower(file, installed)


def save() -> None:
    if _follower:
        _follower.save()


def freeze_heap() -> None:
    """Hides the present objects from the garbage collector, unless `save` must find them."""
    if not _follower:
        gc.freeze()
