"""Imports modules in a parent, and finds out whether its forks can safely inherit them."""

import contextlib
import importlib
import os
import sys
from collections.abc import Collection, Iterator

from .. import protocol, runtime
from ..measure import placement
from ..outcomes import describe


class _Lookups:
    """An import hook that finds nothing. It also sees an optional import that fails."""

    def __init__(self, names: set[str]) -> None:
        self._names = names

    def find_spec(self, name: str, *_: object) -> None:
        self._names.add(name.partition(".")[0])


@contextlib.contextmanager
def noting_uses(modules: Collection[str], variables: Collection[str]) -> Iterator[list[str]]:
    """Afterwards, the list has those of the modules and variables that the block asked for."""
    looked_up, read, usual = set[str](), set[str](), type(os.environ)

    class Watched(usual):  # type: ignore[valid-type, misc]
        def __getitem__(self, name: str) -> str:
            read.add(name)
            return str(super().__getitem__(name))

    hook, used = _Lookups(looked_up), list[str]()
    sys.meta_path.insert(0, hook)
    os.environ.__class__ = Watched
    try:
        yield used
    finally:
        os.environ.__class__ = usual
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not hook]
    used += sorted(looked_up.intersection(modules) | read.intersection(variables))


def _settings() -> object:
    """What an arm sets before it loads its scenario, and so would undo."""
    if not (torch := sys.modules.get("torch")) or not hasattr(torch, "Tensor"):
        return None
    matmul = torch.get_float32_matmul_precision()
    return matmul, torch.backends.cudnn.allow_tf32, torch.get_num_threads(), torch.initial_seed()


def import_third_party(message: protocol.Import) -> str | None:
    """Returns why the parent is of no use afterwards, or None."""
    if not message.third_party:
        return None
    if "torch" in message.modules:
        runtime.fix_precision(sys.modules["torch"])
    allowed, threads, before = placement.allowed(), placement.thread_count(), _settings()
    placement.confine(message.cpus)  # a module may count the CPUs as it loads
    try:
        with noting_uses([*message.own_modules, *message.helpers], message.own_variables) as used:
            for module, *names in message.third_party:
                importlib.import_module(module)
                __import__(module, fromlist=names)  # a lazy module loads these only now
    except Exception as error:
        return f"raise {describe(error)}"
    placement.confine(allowed)
    if used:
        return f"use {used[0]}, which is not the same for every arm"
    if placement.thread_count() > threads:
        return "start threads"
    return "change torch's settings" if before and _settings() != before else None
