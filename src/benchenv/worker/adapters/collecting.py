"""The steps of collection that all adapters share, and how an arm finds its benchmark again."""

import contextlib
import dataclasses
import functools
import importlib
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from importlib import machinery
from pathlib import PurePath
from typing import Any, NoReturn

from .. import boot, runtime
from ..building import load_afresh
from ..outcomes import Stop, describe, remedy_for
from ..protocol import Finished
from ..spec import ImportSpec, Spec
from ..verify import provenance
from . import Entry, Index
from .jobs import ArmContext, Serve


@dataclasses.dataclass
class Collected:
    entries: list[Entry]
    runners: dict[str, Callable[[ArmContext], Finished]]  # by name
    notes: list[str] = dataclasses.field(default_factory=list)


Then = Callable[[Collected], NoReturn]


@dataclasses.dataclass
class _Collection:
    found: Collected
    index: Index
    threads: int | None  # the count that the suite's own code asked for
    modules_before: int  # how many modules were imported before the suite
    dep_modules: dict[str, str]


_collection: _Collection | None = None  # forked arms inherit it


@dataclasses.dataclass
class _DepsFirst:
    """Imports deps from their builds, even if a suite puts the unbuilt sources on the path."""

    homes: dict[str, str]

    def find_spec(self, name: str, *_: object) -> machinery.ModuleSpec | None:
        home = self.homes.get(name)
        return machinery.PathFinder.find_spec(name, [home]) if home else None


@contextlib.contextmanager
def _on_one_thread(torch: Any, asked: list[int]) -> Iterator[None]:
    """Keeps torch on one thread during imports, because a thread pool does not survive a fork."""
    set_threads = torch.set_num_threads
    set_threads(1)
    torch.set_num_threads = asked.append
    try:
        yield
    finally:
        torch.set_num_threads = set_threads


def collect(spec: ImportSpec, then: Then, only: str | None = None) -> NoReturn:
    os.chdir(spec.root)
    os.makedirs(spec.scratch, exist_ok=True)
    # With this, a skip condition can check for a GPU, and a fork can still use the GPU.
    os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
    # A suite that lies inside its package is imported along with it, from this side's sources.
    around = {part for path in spec.paths for part in PurePath(path).parts}
    homes = {name: home for name, home in spec.dep_modules.items() if name not in around}
    sys.meta_path.insert(0, _DepsFirst(homes))
    load_afresh(spec.top, but=spec.own_folders)
    sys.path.append(spec.root)
    torch = importlib.import_module("torch") if spec.has_torch else None
    modules_before = len(sys.modules)
    asked: list[int] = []
    with contextlib.ExitStack() as importing:
        if torch:
            runtime.fix_precision(torch)
            importing.enter_context(_on_one_thread(torch, asked))
        runtime.seed(torch, "cpu")

        def hold(found: Collected) -> NoReturn:
            global _collection
            importing.close()
            threads = asked[-1] if asked else None
            _collection = _Collection(found, Index(found.entries), threads, modules_before, homes)
            then(found)

        importlib.import_module(f"{__package__}.for_{spec.kind}").collect(spec, only, hold)
    raise AssertionError("an adapter never returns")


def with_collected(spec: Spec, then: Callable[[Callable[[Serve], Finished]], NoReturn]) -> NoReturn:
    """Calls `then` with the arm's benchmark. Collects it first, unless a collector has done so."""
    run = functools.partial(_run, spec)
    if _collection:
        then(run)
    collect(ImportSpec(**(spec.import_spec or {})), lambda _: then(run), spec.benchmark)


def _run(spec: Spec, serve: Serve) -> Finished:
    assert _collection
    name, found = str(spec.benchmark), _collection.found
    entry = _collection.index.find(name, spec.benchmark_inputs)
    if not (entry and (runner := found.runners.get(entry.name))):
        stops = (each.stop for each in found.entries if each.stop and each.hides(name))
        gone = ["failed", "it is no longer collected; give it a name that stays the same"]
        status, reason = next(stops, gone)
        raise Stop(status, reason)
    spec = dataclasses.replace(spec, dep_modules=_collection.dep_modules)
    torch = runtime.configure(spec)
    if torch and _collection.threads:
        torch.set_num_threads(_collection.threads)
    provenance.tag_compile_caches(provenance.code_key(spec, _collection.modules_before))
    runtime.seed(torch, spec.device)
    return runner(ArmContext(spec, torch, serve, _collection.modules_before))


def why_not_loaded(error: BaseException) -> str:
    """Returns the error's own words, the line of the suite that raised it, and a remedy."""
    while not isinstance(error, ImportError | SyntaxError) and error.__cause__:
        error = error.__cause__
    root = os.getcwd() + os.sep
    frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename.startswith(root)]
    own = [f for f in frames if "-packages/" not in f.filename and boot.FOLDER not in f.filename]
    where = f" ({own[-1].filename.removeprefix(root)}:{own[-1].lineno})" if own else ""
    return describe(error) + where + remedy_for(error)
