"""`results.json`."""

import codecs
from pathlib import Path

import msgspec

from benchenv.errors import UsageError, require_format
from benchenv.files import shown
from benchenv.results.journal import Versioned
from benchenv.results.records import FORMAT
from benchenv.results.summary import Summary


def render(summary: Summary) -> str:
    return msgspec.json.format(msgspec.json.encode(summary)).decode() + "\n"


def read(path: Path) -> Summary:
    """For one that was passed on without its journal."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    try:
        require_format(msgspec.json.decode(content, type=Versioned).format, FORMAT, shown(path))
        return msgspec.json.decode(content, type=Summary)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise UsageError(f"{shown(path)} is damaged ({error}); give the run's folder") from None
