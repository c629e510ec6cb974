"""Reads the GPU's state, between timings and never during one."""

import math
import os
import subprocess
import time

from benchenv.devices import nvidia
from benchenv.model.records import GpuReading
from benchenv.processes.secrets import storable

_STATE = "index,uuid,name,driver_version,clocks.sm,clocks.max.sm,clocks.mem,temperature.gpu"
# Drivers from 535 on have the first name.
_REASONS = ("clocks_event_reasons.active", "clocks_throttle_reasons.active")
# NVML's bits. An idle card, or clocks that someone has set, do not count as throttling.
_THROTTLING = {
    0x04: "its power cap",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power brake",
}
# Microseconds since the driver was loaded. Not every driver has them.
_COUNTERS = {
    "sw_power_cap": 0x04,
    "sw_thermal_slowdown": 0x20,
    "hw_thermal_slowdown": 0x40,
    "hw_power_brake_slowdown": 0x80,
}
_NOTABLE_SHARE = 0.05


def _rows(query: str) -> list[list[str]]:
    """Returns no rows if nvidia-smi fails, since the measurement can do without them."""
    try:
        return [row for row in nvidia.ask(query)[0] if len(row) == query.count(",") + 1]
    except (OSError, subprocess.TimeoutExpired):
        return []


def _number(word: str) -> float | None:
    try:
        return float(word) if math.isfinite(float(word)) else None
    except ValueError:
        return None  # [N/A], [Not Supported] and the like


def _counters() -> dict[str, list[float | None]]:
    names = ",".join(f"clocks_event_reasons_counters.{name}" for name in _COUNTERS)
    return {uuid: list(map(_number, row)) for uuid, *row in _rows(f"gpu=uuid,{names}")}


def _causes(word: str, bits: int) -> list[str] | None:
    try:
        bits |= int(word, 16)
    except ValueError:
        if not bits:
            return None
    return list(dict.fromkeys(cause for bit, cause in _THROTTLING.items() if bits & bit))


class NvidiaMonitor:
    """It is made while no arm is alive, so any process on a card belongs to someone else."""

    def __init__(self, first: nvidia.Gpu) -> None:
        self._first = first
        self._processes = _rows("compute-apps=gpu_uuid,process_name")
        self._used = {uuid: _number(used) for uuid, used in _rows("gpu=uuid,memory.used")}

    def before_turns(self) -> None:
        """The card is idle when it is read later, so only these counters show all throttling."""
        self._before, self._since = _counters(), time.monotonic()

    def _counted(self, uuid: str) -> int:
        least = _NOTABLE_SHARE * (time.monotonic() - self._since) * 1e6
        before, after = self._before.get(uuid, ()), _counters().get(uuid, ())
        return sum(
            bit
            for bit, old, new in zip(_COUNTERS.values(), before, after, strict=False)
            if old is not None and new is not None and new - old > least
        )

    def after_turns(self, card: str | None) -> GpuReading | None:
        """`card` is the UUID that an arm reported."""
        rows = next(filter(None, (_rows(f"gpu={_STATE},{name}") for name in _REASONS)), [])
        found = [row for row in rows if card and row[1].endswith(card)]
        found += [row for row in rows if row[0] == self._first.index]
        if not found:
            return None
        _, uuid, name, driver, sm, max_sm, memory, celsius, reasons = found[0]
        programs = [os.path.basename(program) for gpu, program in self._processes if gpu == uuid]
        taken = self._used.get(uuid)
        return GpuReading(
            name=name,
            driver=driver,
            sm_mhz=_number(sm),
            max_sm_mhz=_number(max_sm),
            memory_mhz=_number(memory),
            celsius=_number(celsius),
            throttling=_causes(reasons, self._counted(uuid)),
            others=sorted(map(storable, programs)),
            others_memory=None if taken is None else int(taken * 2**20),
        )
