"""Parsers for single values. Each returns a clean value, or raises ValueError with the remedy."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from benchenv.wording import suggest

T = TypeVar("T")
Parser = Callable[[Any], T]
Command = tuple[str, ...]

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_BYTES = {"b": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgt", start=1)
    for suffix, base in (("b", 1000), ("ib", 1024), ("", 1024))
}
_PLATFORMS = ("linux-x86_64", "linux-aarch64", "macos-arm64", "macos-x86_64")
_DTYPES = ("float32", "float64", "float16", "bfloat16")
_DTYPE_ALIASES = {"fp32": "float32", "fp64": "float64", "fp16": "float16", "bf16": "bfloat16"}


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or "\0" in value:
        raise ValueError(f"expected some text in quotes, not {value!r}")
    return value.strip()


def name(value: Any) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", text(value)):
        raise ValueError(
            f"{value!r} is not a usable name; use up to 64 letters, digits, '-', '_' and '.'"
        )
    return text(value)


def boolean(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false without quotes, not {value!r}")
    return value


def count(value: Any) -> int:
    if isinstance(value, str) and value.strip().isdecimal():
        value = int(value)
    if not is_number(value) or not 1 <= value <= 10**9 or value != int(value):
        raise ValueError(f"expected a whole number from 1 to 1000000000, not {value!r}")
    return int(value)


def tolerance(value: Any) -> float:
    if not is_number(value) or not 0 <= value < math.inf:
        raise ValueError(f"expected a number of 0 or more, such as 1e-3, not {value!r}")
    return float(value)


def duration(value: Any) -> float:
    """Seconds, from 90, "90s", "1.5m" or "1h30m"."""
    seconds = math.nan
    spelled = str(value).strip().lower()
    part = rf"({_NUMBER})\s*({'|'.join(sorted(_SECONDS, key=len, reverse=True))})\s*"
    if re.fullmatch(_NUMBER, spelled):
        seconds = float(spelled)
    elif re.fullmatch(f"(?:{part})+", spelled):
        seconds = sum(float(amount) * _SECONDS[unit] for amount, unit in re.findall(part, spelled))
    if not 0 < seconds < math.inf:
        raise ValueError(
            f'{value!r} is not a length of time above zero; write 90, "90s", "1.5m" or "1h30m"'
        )
    return seconds


def percentage(value: Any) -> float:
    """A fraction, from "5%"."""
    spelled = str(value).strip().lower()
    if re.fullmatch(_NUMBER, spelled):
        raise ValueError(
            f"{spelled} could mean {spelled}% or {float(spelled) * 100:g}%; "
            f'write it with a percent sign, as in "3%"'
        )
    match = re.fullmatch(rf"({_NUMBER})\s*%", spelled)
    if not match or not 0 < float(match[1]) < math.inf:
        raise ValueError(f'{value!r} is not a percentage above zero; write it as in "3%"')
    return float(match[1]) / 100


def size(value: Any) -> int:
    """Bytes, from "512MB" or "2 GiB"."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]+)", str(value).strip().lower())
    amount = float(match[1]) * _BYTES.get(match[2], 0) if match else 0
    if not 1 <= amount < math.inf:
        raise ValueError(f'{value!r} is not a size with a unit; write it as in "512MB" or "2GiB"')
    return int(amount)


def choice(what: str, options: Iterable[str]) -> Parser[str]:
    known = tuple(options)

    def parse(value: Any) -> str:
        if (word := text(value).lower().replace("_", "-")) not in known:
            raise ValueError(f"unknown {what} {value!r}; {suggest(word, known)}")
        return word

    return parse


device = choice("device", ("cpu", "cuda", "mps"))
mode = choice("mode", ("inference", "train", "step"))


def dtype(value: Any) -> str:
    word = text(value).lower().removeprefix("torch.")
    others = ("complex64", "complex128", "int8", "int16", "int32", "int64", "uint8", "bool")
    return choice("dtype", _DTYPES + others)(_DTYPE_ALIASES.get(word, word))


def many(parse: Parser[T]) -> Parser[tuple[T, ...]]:
    """A list, without repeats. A lone value stands for a list of one."""

    def parse_all(value: Any) -> tuple[T, ...]:
        parsed, mistakes = [], []
        for item in value if isinstance(value, list) else [value]:
            try:
                parsed.append(parse(item))
            except ValueError as error:
                mistakes.append(str(error))
        if mistakes:
            raise ValueError("\n".join(mistakes))
        return tuple(dict.fromkeys(parsed))

    return parse_all


def command(value: Any) -> Command:
    if isinstance(value, str) and len(value.split()) == 1:
        value = [value]
    if not isinstance(value, list) or not value:
        raise ValueError(
            f'a command runs with no shell, so list its words, as in ["{{python}}", "run.py"]; '
            f"got {value!r}"
        )
    for word in value:
        if not (is_number(word) or (isinstance(word, str) and "\0" not in word)):
            raise ValueError(f"each word of a command must be text, not {word!r}")
    return tuple(str(word) for word in value)


def commands(value: Any) -> tuple[Command, ...]:
    if isinstance(value, list) and all(isinstance(item, list) for item in value):
        return tuple(command(item) for item in value)
    return (command(value),)


def table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, dict):
        raise ValueError(f"expected a table of keys and values, not {value!r}")
    return value


def plain(value: Any) -> Any:
    """A value that survives the trip to a worker as JSON."""
    if isinstance(value, list | dict):
        for item in value.values() if isinstance(value, dict) else value:
            plain(item)
    elif not isinstance(value, str | int) and not (is_number(value) and math.isfinite(value)):
        raise ValueError(f"{value} is not text, a finite number or a boolean; put it in quotes")
    return value


def variables(value: Any) -> Mapping[str, str]:
    for variable, setting in table(value).items():
        if not re.fullmatch(r"[A-Za-z_]\w*", variable):
            raise ValueError(f"{variable!r} is not the name of an environment variable")
        if not (is_number(setting) or (isinstance(setting, str) and "\0" not in setting)):
            raise ValueError(f"the value of {variable} must be text in quotes, not {setting!r}")
    return {variable: str(setting) for variable, setting in value.items()}


def platform(value: Any) -> str:
    if (word := text(value).lower().replace("x86-64", "x86_64")) not in _PLATFORMS:
        raise ValueError(f"unknown platform {value!r}; {suggest(word, _PLATFORMS)}")
    return word
