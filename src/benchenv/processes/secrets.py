"""Keeps passwords and tokens out of what is stored, since runs get shared."""

import functools
import os
import re

_SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW|CREDENTIAL|(?:^|_)(?:API)?KEY(?:$|_)", re.IGNORECASE)
_IN_URL = r"(?<=://)[^/\s@]{1,2000}(?=@)|(?<=[?&]token=)[^\s&]+"
_SHORTEST = 8  # a shorter value would blank out ordinary words and numbers


@functools.cache
def _pattern() -> re.Pattern[str]:
    found = {value for name, value in os.environ.items() if _SECRET_NAME.search(name)}
    for value in os.environ.values():
        found.update(re.findall(r"://[^/\s:@]*:([^/\s@]+)@", value))
    literal = sorted((value for value in found if len(value) >= _SHORTEST), key=len, reverse=True)
    return re.compile("|".join([_IN_URL, *map(re.escape, literal)]))


def redact(text: str) -> str:
    return _pattern().sub("****", text)


def without_logins(text: str) -> str:
    """Its URLs still work where credentials come from elsewhere."""
    return re.sub(r"(https?://)[^/\s@]+@", r"\1", text)
