"""Makes Linux report to the host each file that this process tree opens or executes.

A seccomp filter holds each such system call until the host has read its path. That is slow, and
the filter cannot be removed, so a process with one is never timed.
"""

import ctypes
import os
import re
import struct
import sys
from typing import NamedTuple


class Machine(NamedTuple):
    architecture: int  # as in linux/audit.h
    seccomp: int
    calls: dict[int, str]


MACHINES = {
    "x86_64": Machine(
        0xC000003E, 317, {2: "open", 257: "openat", 437: "openat2", 59: "execve", 322: "execveat"}
    ),
    "aarch64": Machine(
        0xC00000B7, 277, {56: "openat", 437: "openat2", 221: "execve", 281: "execveat"}
    ),
}
_OLDEST_KERNEL = (5, 5)  # the first that can let a held call go on
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER_AT, _ARCHITECTURE_AT = 0, 4
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER = 38, 1, 8


def _program(machine: Machine) -> bytes:
    count = len(machine.calls)
    steps = [
        (_LOAD, 0, 0, _ARCHITECTURE_AT),
        (_JUMP_IF_EQUAL, 0, count + 1, machine.architecture),
        (_LOAD, 0, 0, _NUMBER_AT),
        *((_JUMP_IF_EQUAL, count - index, 0, call) for index, call in enumerate(machine.calls)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    return b"".join(struct.pack("HBBI", *step) for step in steps)


def listen() -> list[int]:
    """Installs the filter, and returns its descriptor if any. Send that before opening a file."""
    system = os.uname()
    machine = MACHINES.get(system.machine) if sys.platform == "linux" else None
    kernel = tuple(map(int, re.findall(r"\d+", system.release)[:2]))
    if not machine or kernel < _OLDEST_KERNEL:
        return []
    library, code = ctypes.CDLL(None), _program(machine)
    instructions = ctypes.create_string_buffer(code)
    header = struct.pack("HP", len(code) // 8, ctypes.addressof(instructions))
    library.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    numbers = map(ctypes.c_long, (machine.seccomp, _SET_MODE_FILTER, _NEW_LISTENER))
    descriptor = library.syscall(*numbers, header)
    return [descriptor] if descriptor >= 0 else []
