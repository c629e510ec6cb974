"""Peak resident memory of this process."""

import contextlib
import resource
import sys

RUSAGE_UNIT = 1 if sys.platform == "darwin" else 1024


def peak() -> int:
    with contextlib.suppress(OSError), open("/proc/self/status", "rb") as status:
        for line in status:
            if line.startswith(b"VmHWM:"):
                return int(line.split()[1]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * RUSAGE_UNIT


def forget_peak() -> None:
    """Resets the peak (on Linux only), so that the compiler's memory is not counted."""
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "wb", buffering=0) as file:
        file.write(b"5")
