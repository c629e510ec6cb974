"""Reads TOML tables into dataclasses, and gathers every mistake on the way."""

import dataclasses
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import tomli

from benchenv.config import values
from benchenv.config.values import Parser, Written
from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.wording import suggest

T = TypeVar("T")
_LARGEST = 10_000_000
_DEEPEST = 50


@dataclasses.dataclass(frozen=True)
class Place:
    """The location of a key in a file, with the list that collects all mistakes."""

    file: Path
    mistakes: list[str]
    keys: tuple[str, ...] = ()

    def __truediv__(self, key: str) -> "Place":
        return Place(self.file, self.mistakes, (*self.keys, key))

    def at(self, cause: str) -> str:
        return ": ".join([*filter(None, (shown(self.file), ".".join(self.keys))), cause])

    def complain(self, cause: str) -> None:
        self.mistakes.extend(map(self.at, cause.splitlines()))

    def parse(self, parser: Parser[T], value: Any) -> T | None:
        try:
            return parser(value)
        except ValueError as error:
            self.complain(str(error))
            return None

    def table(self, value: Any) -> Mapping[str, Any]:
        """Returns the value if it is a table. Otherwise complains, and returns an empty one."""
        return self.parse(values.table, value) or {}


def raise_mistakes(mistakes: list[str]) -> None:
    """Raises one UsageError that lists the mistakes, if there are any."""
    unique = list(dict.fromkeys(mistakes))
    if len(unique) == 1:
        raise UsageError(unique[0])
    if unique:
        raise UsageError("\n  ".join([f"{len(unique)} mistakes:", *unique]))


def key(parser: Parser[Any], default: Any = None) -> Any:
    """Declares a dataclass field that is read from the TOML key of the same name."""
    return dataclasses.field(default_factory=lambda: default, metadata={"parser": parser})


def _check_depth(value: Any, depth: int) -> None:
    if depth > _DEEPEST:
        raise RecursionError
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            _check_depth(part, depth + 1)


def _odd_character_near(error: tomli.TOMLDecodeError) -> str:
    """Names a character that looks like valid TOML, as in text copied from a web page."""
    before = error.doc[error.pos - error.colno + 1 : error.pos]
    # A curly quote that should end a string is noticed only at the end of the line.
    quotes = [each for each in before if unicodedata.category(each) in ("Pi", "Pf")]
    here = error.doc[error.pos : error.pos + 1]
    for character in (here, *(reversed(quotes) if here in ("", "\n") else ())):
        if not character.isascii():
            return f"; that line has {values.character_name(character)}: delete or retype it"
    return ""


def load(place: Place) -> dict[str, Any] | None:
    try:
        if not place.file.is_file() or place.file.stat().st_size > _LARGEST:
            place.complain(f"expected a file of at most {_LARGEST / 1e6:g} MB")
            return None
        table = tomli.loads(place.file.read_text(encoding="utf-8-sig"), parse_float=Written)
        _check_depth(table, 0)
        return table
    except RecursionError:
        place.complain(f"its lists and tables are nested over {_DEEPEST} deep; flatten them")
    except UnicodeDecodeError:
        place.complain("this file is not UTF-8; save it as UTF-8")
    except tomli.TOMLDecodeError as error:
        place.complain(f"not valid TOML: {error}{_odd_character_near(error)}")
    except ValueError as error:
        place.complain(f"not valid TOML: {error}")
    except OSError as error:
        place.complain(f"cannot be read: {error.strerror}")
    return None


def table_of(kind: type[T]) -> Parser[T]:
    """Returns a parser that reads a table into the given dataclass."""

    def parse(value: Any) -> T:
        place = Place(Path(), [])
        found = read_keys(kind, values.table(value), place)
        if place.mistakes:
            raise ValueError("\n".join(each.removeprefix(place.at("")) for each in place.mistakes))
        return kind(**found)

    return parse


def read_keys(
    kind: type[Any], table: Mapping[str, Any], place: Place, nested: Iterable[str] = ()
) -> dict[str, Any]:
    """Returns a table's valid values, by field name. Keys in `nested` are left unparsed."""
    parsers: dict[str, Parser[Any]] = {name: lambda value: value for name in nested}
    for field in dataclasses.fields(kind):
        if "parser" in field.metadata:
            parsers[field.name.replace("_", "-")] = field.metadata["parser"]
    found: dict[str, Any] = {}
    spellings: dict[str, str] = {}
    for spelled, value in table.items():
        name = spelled.lower().replace("_", "-")
        if name not in parsers:
            odd = next((each for each in spelled if not each.isascii()), None)
            remark = f", with {values.character_name(odd)} in it" if odd else ""
            (place / spelled).complain(f"unknown key{remark}; {suggest(name, parsers)}")
        elif spellings.setdefault(name, spelled) != spelled:
            (place / spelled).complain(f"already given as {spellings[name]!r}; keep one of them")
        elif (parsed := (place / spelled).parse(parsers[name], value)) is not None:
            found[name.replace("-", "_")] = parsed
    return found
