"""Follows which line of the user's code and which torch module are running."""

import os
import sys
import weakref
from collections import Counter
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from .places import Files

MOST_STEPS = 100_000  # in `build`, and in each call
_MOST_LATE_VISITS = 5
_MODULE_CALL = {"_call_impl": os.path.join("torch", "nn", "modules", "module.py")}
_GRAPH = "a captured graph"
_COMPILERS = {
    "_compile": os.path.join("torch", "_dynamo", "convert_frame.py"),
    "compile_fx_inner": os.path.join("torch", "_inductor", "compile_fx.py"),  # a backward pass
}


class Position(NamedTuple):
    path: str = ""
    line: int = 0
    modules: tuple[int, ...] = ()  # indexes into `Follower.modules`, outermost first
    is_compiling: bool = False


COMPILING = Position(is_compiling=True)
_NOWHERE = Position()


class Follower:
    """Calls `moved` whenever the position changes."""

    def __init__(self, files: Files, moved: Callable[[Position], None]) -> None:
        self.modules: list[tuple[weakref.ref[Any], str]] = []  # each with its class's name
        self.was_cut_short = False
        self._files, self._moved = files, moved
        self._indexes: dict[int, int] = {}  # by a module's id
        self._stack: list[tuple[FrameType | None, Position]] = []
        self._steps, self._reported = 0, _NOWHERE
        self._late_visits: Counter[Position] = Counter()

    def start(self) -> None:
        self._stack, self._steps = [(None, _NOWHERE)], 0
        self._late_visits.clear()
        sys.settrace(self._trace)

    def stop(self) -> None:
        sys.settrace(None)
        self._stack, self._reported = [(None, _NOWHERE)], _NOWHERE
        self._moved(_NOWHERE)

    def _trace(self, frame: FrameType, event: str, _value: object) -> Any:
        # Dynamo compiles a function that is given a tensor or a module, so helpers get neither.
        top, here = self._stack[-1]
        if event == "call":
            if here.is_compiling or not (entered := self._enter(frame, here)):
                return None
            self._stack.append((frame, entered))
        elif frame is not top or event == "exception":
            return self._trace
        elif event == "line":
            self._stack[-1] = (frame, Position(here.path, frame.f_lineno or 0, here.modules))
        else:
            self._stack.pop()
        position = self._stack[-1][1]
        self._steps += 1
        if self._steps > MOST_STEPS and not position.is_compiling:
            # Each move costs time and memory. The lines after a long loop still matter.
            self._late_visits[position] += 1
            if self._late_visits[position] > _MOST_LATE_VISITS:
                self.was_cut_short, position = True, _NOWHERE
        if position != self._reported:
            self._reported = position
            self._moved(position)
        return self._trace

    def _enter(self, frame: FrameType, here: Position) -> Position | None:
        """Returns the position in a new frame, or None if the frame is not to be followed."""
        path, name = frame.f_code.co_filename, frame.f_code.co_name
        if name in _COMPILERS and path.endswith(_COMPILERS[name]):
            frame.f_trace_lines = False
            return COMPILING
        if name in _MODULE_CALL and path.endswith(_MODULE_CALL[name]):
            frame.f_trace_lines = False
            module = frame.f_locals["self"]
            index = self._indexes.get(id(module))
            if index is None or self.modules[index][0]() is not module:  # ids are used again
                index = self._indexes[id(module)] = len(self.modules)
                kind = type(module._modules.get("_orig_mod", module))  # inside torch.compile's
                is_generated = kind.__module__ == "torch.fx.graph_module"
                self.modules.append(
                    (weakref.ref(module), _GRAPH if is_generated else kind.__name__)
                )
            return Position(here.path, here.line, (*here.modules, index))
        if self._files.name(path):
            return Position(path, frame.f_lineno or 0, here.modules)
        return None
