"""The append-only file from which every other output of a run is derived."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from benchenv.errors import UsageError, require_format
from benchenv.files import naming, shown
from benchenv.model.records import FORMAT, JOURNAL_FORMAT, Entry
from benchenv.sources.trees import JOURNAL_FILE

NAME = JOURNAL_FILE
T = TypeVar("T")


class Versioned(msgspec.Struct):
    """All that can be read of a stored file before its format is known."""

    format: int


def read_versioned(path: Path, kind: type[T], remedy: str = "start again") -> T:
    """Reads a JSON file. Raises UsageError if it is damaged, or is from a later release."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        require_format(msgspec.json.decode(content, type=Versioned).format, FORMAT, shown(path))
        return msgspec.json.decode(content, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{shown(path)} is damaged ({error}); {remedy}") from None


def as_document(value: msgspec.Struct) -> str:
    return msgspec.json.format(msgspec.json.encode(value)).decode() + "\n"


def append(folder: Path, entry: Entry) -> None:
    with naming(folder / NAME), (folder / NAME).open("ab") as file:
        file.write(msgspec.json.encode(entry) + b"\n")


def drop_torn_line(folder: Path) -> None:
    """Removes a half-written last line, which would make the next one unreadable."""
    with (folder / NAME).open("r+b") as file:
        file.truncate(sum(len(line) for line in file if line.endswith(b"\n")))


def read(folder: Path) -> Iterator[Entry]:
    path = folder / NAME
    if not path.is_file():
        raise UsageError(f"{shown(folder)} is not a run's folder: it has no {NAME}")
    decoder: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n"):
                return  # a kill has cut this line, and the lines before it are whole
            try:
                if number == 1:
                    found = msgspec.json.decode(line, type=Versioned).format
                    require_format(found, JOURNAL_FORMAT, shown(path))
                entry = decoder.decode(line)
            except (msgspec.DecodeError, UnicodeDecodeError) as error:
                raise UsageError(
                    f"{shown(path)}: line {number} is damaged ({error}); restore the file, or cut "
                    "it off before that line"
                ) from None
            yield entry
