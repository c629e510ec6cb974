"""Finds NVIDIA GPUs and their driver without touching CUDA, and so before any download."""

import csv
import dataclasses
import os
import re
import subprocess

_TIMEOUT = 30  # without persistence mode, the driver wakes every card to answer

# For each major version of CUDA: the oldest Linux driver, and a variant of torch that uses it.
_DRIVERS = {13: ("580", "cu130"), 12: ("525.60.13", "cu126"), 11: ("450.80.02", "cu118")}


@dataclasses.dataclass(frozen=True)
class Gpu:
    index: str
    uuid: str
    name: str
    driver: str


@dataclasses.dataclass(frozen=True)
class Gpus:
    visible: tuple[Gpu, ...] = ()
    absence: str | None = None  # why there are none


def ask(query: str) -> tuple[list[list[str]], str]:
    """Runs a query of nvidia-smi. Returns the rows, and its whole output for messages."""
    done = subprocess.run(
        ["nvidia-smi", f"--query-{query}", "--format=csv,noheader,nounits"],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=_TIMEOUT,
    )
    rows = csv.reader(done.stdout.splitlines(), skipinitialspace=True)
    return list(rows), done.stdout + done.stderr


def detect() -> Gpus:
    try:
        rows, said = ask("gpu=index,uuid,name,driver_version")
    except OSError:
        return Gpus(absence="no GPU: nvidia-smi is not on PATH, so there is no NVIDIA driver")
    except subprocess.TimeoutExpired:
        return Gpus(absence=f"no GPU: nvidia-smi did not answer within {_TIMEOUT} s")
    found = [Gpu(*row) for row in rows if len(row) == 4 and row[0].isdecimal()]
    if not found:
        said = said.strip().partition("\n")[0]
        return Gpus(absence=f"no GPU: nvidia-smi lists none{f' ({said})' if said else ''}")
    chosen = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible := tuple(found) if chosen is None else _chosen(found, chosen):
        return Gpus(visible)
    return Gpus(absence=f"no GPU: CUDA_VISIBLE_DEVICES={chosen!r} hides all {len(found)}")


def _chosen(found: list[Gpu], setting: str) -> tuple[Gpu, ...]:
    """Reads CUDA_VISIBLE_DEVICES as CUDA does: up to the first word that names no card."""
    visible: list[Gpu] = []
    for word in (word.strip() for word in setting.split(",")):
        if word.startswith("MIG-"):
            return (*visible, dataclasses.replace(found[0], uuid=word))  # a slice of some card
        named = [
            g for g in found if g.index == word or (word[:4] == "GPU-" and g.uuid.startswith(word))
        ]
        if len(named) != 1:
            break
        visible += named
    return tuple(visible)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", version)]


def driver_problem(gpu: Gpu, accelerator: str) -> str | None:
    """Says why the driver cannot run a variant such as cu130, and names one that it can."""
    major = int(accelerator[2:-1]) if accelerator.startswith("cu") else None
    if major not in _DRIVERS or _numbers(gpu.driver) >= _numbers(_DRIVERS[major][0]):
        return None
    usable = [v for oldest, v in _DRIVERS.values() if _numbers(gpu.driver) >= _numbers(oldest)]
    remedy = f', or use accelerator = "{usable[0]}" with the default torch-index' if usable else ""
    return (
        f"{accelerator} needs NVIDIA driver {_DRIVERS[major][0]} or newer, and this one is "
        f"{gpu.driver}; upgrade it{remedy}"
    )
