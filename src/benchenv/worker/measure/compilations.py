"""The graph breaks and recompiles of `torch.compile`, with their reasons and places.

Dynamo's own count of graph breaks misses a branch on a tensor, and any break inside a loop.
"""

import contextlib
import linecache
import os
import re
import sys
import zlib
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ..metrics.builtin import GRAPH_BREAKS, RECOMPILES
from ..spec import Spec
from ..verify import provenance

_LONGEST_REASON = 200
_MOST_RECORDS = 100_000
_ADDRESS = re.compile(r"(?: at)? 0x[0-9a-f]{6,}|(?<= )\d{12,}")  # it differs in each process
_RESUMED = re.compile(r"torch_dynamo_resume_in_|_at_\d+$")


class _Frame(NamedTuple):
    file: str
    line: int
    function: str


_Stack = tuple[_Frame, ...]
_breaks: Counter[tuple[_Stack, str]] = Counter()


class _Watcher:
    """An import hook that finds nothing. Importing dynamo for every workload would take seconds."""

    def __init__(self, module: str, name: str, action: Callable[[Any], None]) -> None:
        """Gives `action` that object of the module, now or as soon as it exists."""
        self._module, self._name, self._action, self._is_done = module, name, action, False
        self.find_spec()
        if not self._is_done:
            sys.meta_path.insert(0, self)

    def find_spec(self, *_: object) -> None:
        if not self._is_done and (
            found := getattr(sys.modules.get(self._module), self._name, None)
        ):
            self._is_done = True
            self._action(found)


def watch() -> None:
    """Notes each graph break from now on."""
    _Watcher("torch._dynamo.exc", "Unsupported", _follow)


def around_each(enclose: Callable[[], contextlib.AbstractContextManager[object]]) -> None:
    """Runs each compilation inside a context, wherever the workload starts it."""
    stack = contextlib.ExitStack()

    def attach(handler: Any) -> None:
        # Not as callbacks, which `torch.compiler.reset` would remove.
        start, end = handler.run_start_callbacks, handler.run_end_callbacks

        def on_start(*args: object) -> None:
            start(*args)
            stack.enter_context(enclose())

        def on_end(*args: object) -> None:
            stack.close()
            end(*args)

        handler.run_start_callbacks, handler.run_end_callbacks = on_start, on_end

    _Watcher("torch._dynamo.callback", "callback_handler", attach)


def _follow(kind: Any) -> None:
    add, remove = kind.add_to_stats, kind.remove_from_stats

    def key(error: Any) -> tuple[_Stack, str]:
        frames = ((f.filename, f.lineno, _RESUMED.sub("", f.name)) for f in error.real_stack)
        return tuple(map(_Frame._make, frames)), error.msg

    def add_to_stats(self: Any, *args: Any, **kwargs: Any) -> None:
        _breaks[key(self)] += 1
        add(self, *args, **kwargs)

    def remove_from_stats(self: Any) -> None:  # dynamo has found another way
        _breaks[key(self)] -= 1
        remove(self)

    kind.add_to_stats, kind.remove_from_stats = add_to_stats, remove_from_stats
    if keep := getattr(_utilities(), "set_compilation_metrics_limit", None):
        keep(_MOST_RECORDS)


def _utilities() -> Any:
    return sys.modules.get("torch._dynamo.utils")


def count() -> int:
    """How many frames dynamo has tried to compile."""
    counters = getattr(_utilities(), "counters", None)  # it may be half imported
    return int(counters["frames"]["total"]) if counters else 0


def sites(spec: Spec) -> dict[str, list[dict[str, Any]]]:
    """By the name of the metric that counts them. Empty if dynamo has compiled nothing."""
    if not count():
        return {}
    return {GRAPH_BREAKS.name: _graph_breaks(spec), RECOMPILES.name: _recompiles(spec)}


def _graph_breaks(spec: Spec) -> list[dict[str, Any]]:
    """One `Site` for each chain of calls that leads to a break."""
    seen = (key for key, times in _breaks.items() if times > 0)
    messages = {(stack, message.partition("\n")[0]): message for stack, message in seen}
    # Dynamo meets a break again in each function of the chain, when it compiles that by itself.
    inner = {(stack[n:], title) for stack, title in messages for n in range(1, len(stack))}
    found = []
    for stack, title in (key for key in messages if key not in inner):
        own = [frame for frame in stack if provenance.is_users(spec, frame.file)]
        frame = (own or stack or [_Frame("", 0, "")])[-1]
        code = linecache.getline(frame.file, frame.line).strip()
        found.append(_site(spec, frame, _reason_in(messages[stack, title]), f"{title} {code}"))
    return found


def _reason_in(message: str) -> str:
    title = message.strip().partition("\n")[0]
    explanation = re.search(r"Explanation: (.+?)(?:\. [A-Z]|\.?$)", message, re.MULTILINE)
    return f"{title}: {explanation[1]}" if explanation else title


def _recompiles(spec: Spec) -> list[dict[str, Any]]:
    """One `Site` for each time that a function was compiled again, at the function's first line."""
    found: dict[str, dict[str, Any]] = {}
    for record in getattr(_utilities(), "get_compilation_metrics", list)():
        number = str(getattr(record, "compile_id", None))  # the frame, and its nth compilation
        if re.search(r"/[1-9]\d*$", number) and record.co_filename:
            frame = _Frame(
                record.co_filename, record.co_firstlineno, _RESUMED.sub("", record.co_name)
            )
            said = getattr(record, "recompile_reason", None) or "torch gives no reason"
            reason = re.sub(r"^\d+/\d+: |\s+#.*|\n.*", "", said, flags=re.DOTALL)
            found.setdefault(number, _site(spec, frame, reason, reason))
    return list(found.values())


def _site(spec: Spec, frame: _Frame, reason: str, cause: str) -> dict[str, Any]:
    """Its key has no line number, so it stays the same when the lines above it change."""
    reason, cause = (_ADDRESS.sub("", text) for text in (reason, cause))
    file = os.path.realpath(frame.file) if os.path.isabs(frame.file) else frame.file
    homes = (*spec.dep_modules.values(), *spec.own_folders, spec.root)
    for home in (os.path.realpath(home) + os.sep for home in homes):
        file = file.removeprefix(home)
    file = file.rpartition(f"site-packages{os.sep}")[2]
    return {
        "file": file,
        "line": frame.line,
        "reason": reason[:_LONGEST_REASON],
        "key": zlib.crc32(ascii((file, frame.function, cause)).encode()),
    }
