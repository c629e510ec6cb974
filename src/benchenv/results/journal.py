"""The append-only file from which every other output of a run is derived."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from benchenv.errors import UsageError
from benchenv.files import shown
from benchenv.results.records import FORMAT, Entry
from benchenv.trees import RUN_MARK

NAME = RUN_MARK


class _Header(msgspec.Struct):
    format: int


def append(folder: Path, entry: Entry) -> None:
    with (folder / NAME).open("ab") as file:
        file.write(msgspec.json.encode(entry) + b"\n")


def read(folder: Path) -> Iterator[Entry]:
    path = folder / NAME
    if not path.is_file():
        raise UsageError(f"{shown(folder)} is not a run's folder: it has no {NAME}")
    decoder: msgspec.json.Decoder[Entry] = msgspec.json.Decoder(Entry)
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            if not line.endswith(b"\n"):
                return  # torn by a kill; all before it stands
            try:
                if (
                    number == 1
                    and (found := msgspec.json.decode(line, type=_Header).format) > FORMAT
                ):
                    raise UsageError(
                        f"{shown(path)} has format {found}, and this benchenv reads up to "
                        f"{FORMAT}; upgrade benchenv"
                    )
                entry = decoder.decode(line)
            except msgspec.DecodeError as error:
                raise UsageError(f"{shown(path)}: line {number} is damaged: {error}") from None
            yield entry
