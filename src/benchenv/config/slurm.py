"""The `[slurm]` table."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from benchenv.config import values
from benchenv.config.tables import key

_SET_BY_BENCHENV = ("array", "job-name", "output", "error", "chdir", "wrap", "wait")


def _word(value: Any) -> str:
    """Parses a value that becomes part of one line in a batch script."""
    word = str(value) if type(value) is int else values.text(value)
    if not word.isprintable():
        raise ValueError(f"expected one line of text, not {value!r}")
    return word


def _gpus(value: Any) -> str:
    word = _word(value)
    if not re.fullmatch(r"([\w.-]+:)?\d+", word):
        raise ValueError(f'expected a number, or a type and a number as in "a100:1", not {value!r}')
    return word


def _option(spelled: str, value: Any) -> tuple[str, str | bool]:
    name = spelled.removeprefix("--").replace("_", "-")
    if not re.fullmatch(r"[a-z][a-z-]+", name):
        raise ValueError(f"{spelled!r} is not the long name of one of sbatch's flags")
    if name in _SET_BY_BENCHENV:
        raise ValueError(f"benchenv sets {name} itself; remove it")
    return name, value if isinstance(value, bool) else _word(value)


def _time(value: Any) -> float:
    if re.fullmatch(r"[\d.:\s-]+", str(value)):
        raise ValueError(
            f'Slurm and benchenv would read {value!r} differently; give a unit, as in "90m" or "2h"'
        )
    return values.duration(value)


@dataclasses.dataclass(frozen=True)
class Slurm:
    partition: str | None = key(_word)
    account: str | None = key(_word)
    gpus: str | None = key(_gpus)
    cpus: int | None = key(values.count)
    memory: int | None = key(values.size)
    time: float = key(_time, 3600.0)
    exclusive: bool = key(values.boolean, True)
    options: Mapping[str, str | bool] = key(lambda value: values.each_entry(_option, value), {})
