"""`results.json`."""

import msgspec

from benchenv.results.summary import Summary


def render(summary: Summary) -> str:
    return msgspec.json.format(msgspec.json.encode(summary)).decode() + "\n"
