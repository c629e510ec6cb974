"""What collection is like for every adapter, and how an arm finds its benchmark again."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import math
import os
import re
import sys
from collections.abc import Callable, Iterator
from importlib import machinery
from pathlib import PurePath
from typing import Any, NoReturn

from .. import runtime
from ..loading import load_afresh
from ..outcomes import Stop, with_remedy
from ..protocol import Finished
from ..spec import ImportSpec, Spec
from ..verify import provenance
from . import Entry
from .jobs import Serve, Stage

_LONGEST_VALUE = 100


@dataclasses.dataclass
class Collected:
    entries: list[Entry]
    runners: dict[str, Callable[[Stage], Finished]]  # by name
    notes: list[str] = dataclasses.field(default_factory=list)


Then = Callable[[Collected], NoReturn]


@dataclasses.dataclass
class _Held:
    found: Collected
    threads: int | None  # as the suite's own code asked for
    since: int  # how many modules there were before
    dep_modules: dict[str, str]


_held: _Held | None = None  # which forks inherit


@dataclasses.dataclass
class _DepsFirst:
    """A suite often puts its project's folder on the path, where nothing has been built."""

    homes: dict[str, str]

    def find_spec(self, name: str, *_: object) -> machinery.ModuleSpec | None:
        home = self.homes.get(name)
        return machinery.PathFinder.find_spec(name, [home]) if home else None


@contextlib.contextmanager
def _on_one_thread(torch: Any, asked: list[int]) -> Iterator[None]:
    """A module may compute as it is imported, and a thread pool does not survive a fork."""
    set_threads = torch.set_num_threads
    set_threads(1)
    torch.set_num_threads = asked.append
    try:
        yield
    finally:
        torch.set_num_threads = set_threads


def collect(order: ImportSpec, then: Then, only: str | None = None) -> NoReturn:
    os.chdir(order.root)
    os.makedirs(order.scratch, exist_ok=True)
    # So that a skip condition can ask for a GPU, and a fork still use it.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    # A suite that lies inside its package is imported along with it, from this side's sources.
    around = {part for path in order.paths for part in PurePath(path).parts}
    homes = {name: home for name, home in order.dep_modules.items() if name not in around}
    sys.meta_path.insert(0, _DepsFirst(homes))
    load_afresh(order.top, but=order.own_folders)
    sys.path.append(order.root)
    torch = importlib.import_module("torch") if order.has_torch else None
    since, asked = len(sys.modules), list[int]()
    with contextlib.ExitStack() as importing:
        if torch:
            runtime.fix_precision(torch)
            importing.enter_context(_on_one_thread(torch, asked))
        runtime.seed(torch, "cpu")

        def hold(found: Collected) -> NoReturn:
            global _held
            importing.close()
            _held = _Held(found, asked[-1] if asked else None, since, homes)
            then(found)

        importlib.import_module(f"{__package__}.for_{order.kind}").collect(order, only, hold)
    raise AssertionError("an adapter never returns")


def with_collected(spec: Spec, then: Callable[[Callable[[Serve], Finished]], NoReturn]) -> NoReturn:
    """An arm that is no fork of a collector has to collect its benchmark itself."""
    run = functools.partial(_run, spec)
    if _held:
        then(run)
    collect(ImportSpec(**(spec.import_spec or {})), lambda _: then(run), spec.benchmark)


def _run(spec: Spec, serve: Serve) -> Finished:
    assert _held
    if not (runner := _held.found.runners.get(str(spec.benchmark))):
        hiding = (e.stop for e in _held.found.entries if e.stop and e.hides(str(spec.benchmark)))
        raise Stop(
            *next(
                hiding, ["failed", "it is no longer collected; give it a name that stays the same"]
            )
        )
    spec = dataclasses.replace(spec, dep_modules=_held.dep_modules)
    torch = runtime.configure(spec)
    if torch and _held.threads:
        torch.set_num_threads(_held.threads)
    provenance.tag_compile_caches(provenance.code_key(spec, _held.since))
    runtime.seed(torch, spec.device)
    return runner(Stage(spec, torch, serve, _held.since))


def why_not_loaded(error: BaseException) -> str:
    while not isinstance(error, ImportError | SyntaxError) and error.__cause__:
        error = error.__cause__
    return with_remedy(error)


def plain(value: Any) -> Any:
    """A parameter as JSON that reads the same in every process."""
    if type(value) in (bool, type(None)) or (type(value) is int and abs(value) < 2**63):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, str):
        text = str.__str__(value)
    elif isinstance(value, set | frozenset):
        text = f"{{{', '.join(sorted(str(plain(part)) for part in value))}}}"
    elif isinstance(name := getattr(value, "__name__", None), str):
        text = name
    else:
        text = re.sub(r" (object )?at 0x[0-9a-fA-F]+", "", repr(value))
        text = type(value).__name__ if "\n" in text else text
    text = text.encode(errors="replace").decode()
    return text if len(text) <= _LONGEST_VALUE else f"{text[:_LONGEST_VALUE]}..."
