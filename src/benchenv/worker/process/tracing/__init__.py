"""Notes the modules that this process loads, the files that it opens and the programs it starts.

Python's audit events work everywhere. The kernel's reports, where there are some, add what C code
and other programs do. Neither can be turned off again, so a traced process is never timed.
"""

import contextlib
import json
import os
import shutil
import sys
from collections.abc import Iterator
from typing import Any

from ... import boot, protocol
from ...measure import code_use
from ..channel import Channel
from . import seccomp

_STARTS = ("subprocess.Popen", "os.exec", "os.posix_spawn")


def start(settings: dict[str, Any], host: Channel) -> None:
    """Starts tracing. Each line of the file has a path, its open flags and whether it existed."""
    descriptor = os.open(settings["file"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(path: Any, flags: int = os.O_RDONLY) -> None:
        with contextlib.suppress(OSError, TypeError, ValueError):
            whole = os.path.join(os.getcwd(), os.fsdecode(path))
            os.write(descriptor, json.dumps([whole, flags, os.path.isfile(whole)]).encode() + b"\n")

    def on_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            note(arguments[0], arguments[2])
        elif event == "import":
            note(arguments[1])  # only an extension's file is given
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            note(arguments[0])
        elif event in (*_STARTS, "os.system"):
            for word in _files_named(arguments[0] if event == "os.system" else arguments[1]):
                note(word)

    for file in _loaded_already():
        note(file)
    sys.addaudithook(on_event)
    host.send(protocol.TraceStarted(), seccomp.listen() if settings["asks_kernel"] else [])
    if settings["installed"] is not None:
        code_use.follow(settings["code_use"], settings["installed"])


def _loaded_already() -> Iterator[str]:
    """Yields the files of loaded modules. For an installed package, only its top module."""
    library = os.path.dirname(os.__file__)
    for name, module in list(sys.modules.items()):
        file = vars(module).get("__file__") if type(module) is type(os) else None
        if not isinstance(file, str) or name.startswith(boot.PACKAGE):
            continue
        is_installed = "/site-packages/" in file or "/dist-packages/" in file
        if (is_installed and "." not in name) or not (is_installed or file.startswith(library)):
            yield file


def _files_named(command: Any) -> Iterator[str]:
    """Yields a command's program and the files in its arguments. The kernel reports the rest."""
    with contextlib.suppress(TypeError, ValueError):
        words = [command] if isinstance(command, str | bytes) else list(command)
        for word in map(os.fsdecode, words):
            yield from filter(os.path.isfile, {word, *word.replace("=", " ").split()})
        if words and (program := shutil.which(os.fsdecode(words[0]))):
            yield program
