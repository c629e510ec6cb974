"""Keeps passwords and tokens out of what is stored, since runs get shared."""

import base64
import functools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

BLANK = "****"
_CERTAIN_NAME = re.compile(r"SECRET|PASSW|PASSPHRASE", re.IGNORECASE)
_LIKELY_NAME = re.compile(
    r"TOKEN(?!I[SZ])|CREDENTIAL|API_?KEY|_PWD$"
    r"|(?:^|[_-])(?:KEYS?|JWT|BEARER|AUTH|AUTHORIZATION|PAT|PASS|DSN|COOKIES?|WEBHOOK)(?:$|[_-])",
    re.IGNORECASE,
)
_LOGIN = r"[^/\s\"'<>]{1,2000}(?=@)"
_IN_QUERY = r"[?&][\w-]{0,30}(?i:token|key|sig|signature|credential|password|secret)="
_QUERY_VALUE = r"[^\s&\"'#]+"
_SHORTEST = 6  # a shorter value would blank out ordinary words
_SHORTEST_IN_SOURCES = 12  # blanking by mistake would change the code that a baseline runs
_ORDINARY = re.compile(r"[\d.,]{1,11}|(?i:enabled|disabled|default)")
_WORDLIKE = re.compile(r"[a-z_<>|\[\] -]+")  # such as a tokenizer's EOS_TOKEN

_RANDOM = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+/=-]{16,}")
# Tokens that say what they are: Hugging Face's, GitHub's, GitLab's, OpenAI's, AWS's, Slack's, JWTs.
_TOKEN = re.compile(
    r"\b(?:(?:hf|gh[pousr])_[A-Za-z0-9]{30,}|(?:github_pat_|glpat-|xox[abprs]-)[\w-]{20,}"
    r"|sk-(?:proj-|ant-)[\w-]{30,}|sk-[A-Za-z0-9]{32,}|A[KS]IA[A-Z0-9]{16}\b"
    r"|eyJ[\w-]{8,2000}\.eyJ[\w-]{8,}\.[\w-]+)"
)
_KEY_IN_TEXT = re.compile(
    r"PRIVATE KEY-----|://[^/\s:@]{0,200}:[^/\s@{$]{1,200}@|\b(?:Bearer|Basic) [\w+/=.-]{16,}"
)
_SETTING = re.compile(r"""(?<![\w-])(([\w-]{1,80})["']? *= *["'])([^"'\n]+)""")

_configured: set[tuple[str, str]] = set()
_suspected: set[tuple[str, str]] = set()


def learn(variables: Mapping[str, str], urls: Iterable[str | None] = ()) -> None:
    """Adds the secrets that come from a file of settings, not from the environment."""
    _configured.update(variables.items(), (("", url) for url in urls if url))
    _pattern.cache_clear()


def learn_loosely(settings: Iterable[tuple[str, str]], words: Iterable[str]) -> None:
    """Adds the secrets of a credentials file, where any random-looking word may be one."""
    _configured.update(settings)
    _suspected.update(("KEY", word) for word in map(str.strip, words) if _is_random(word))
    _pattern.cache_clear()


def _is_random(word: str) -> bool:
    """Whether a word looks random. Model names and paths have more separators."""
    return bool(_RANDOM.fullmatch(word) and re.search(r"[A-Za-z0-9]{12}", word))


def is_secret(name: str, value: str) -> bool:
    """Whether a setting in a file is clearly a secret."""
    name = re.sub("(?<=[a-z])(?=[A-Z])", "_", name)  # as in accessKey
    if len(value) < _SHORTEST or _ORDINARY.fullmatch(value) or not _is_secret_name(name):
        return False
    if _CERTAIN_NAME.search(name):
        return True
    return _is_random(value) or (name.isupper() and not _WORDLIKE.fullmatch(value))


def has_a_key(text: str) -> bool:
    return bool(_TOKEN.search(text) or _KEY_IN_TEXT.search(text))


def _is_secret_name(name: str) -> bool:
    return bool(_CERTAIN_NAME.search(name) or _LIKELY_NAME.search(name))


def _values(in_sources: bool) -> Iterator[tuple[str, bool]]:
    """Yields each possible secret, and whether it is certainly one."""
    for name, value in (*os.environ.items(), *_configured, *(() if in_sources else _suspected)):
        if _is_secret_name(name) and not (os.path.isabs(value) and os.path.exists(value)):
            # Logs are written line by line, and a private key has many.
            for part in (value, *value.splitlines()):
                yield part.strip(), bool(_CERTAIN_NAME.search(name))
        for login in re.findall(rf"://([^/\s:@]*:(?!\d+/)\S+)@|https?://({_LOGIN})", value):
            user, colon, password = "".join(login).partition(":")
            yield password if colon else user, bool(colon)
            yield unquote(password), True
            if password:
                yield base64.b64encode(os.fsencode(unquote(f"{user}:{password}"))).decode(), True
        for found in re.findall(f"{_IN_QUERY}({_QUERY_VALUE})", value):
            yield found, False


@functools.cache
def _pattern(in_sources: bool) -> re.Pattern[str]:
    found = set()
    for value, certain in _values(in_sources):
        if in_sources:
            if len(value) >= _SHORTEST_IN_SOURCES and (certain or not _WORDLIKE.fullmatch(value)):
                found.add(os.fsencode(value).decode("latin-1"))
        elif len(value) >= _SHORTEST and not _ORDINARY.fullmatch(value):
            found.update([value, quote(os.fsencode(value), safe="")])
            found.update(spell(value)[1:-1] for spell in (repr, ascii, json.dumps))
    return re.compile("|".join(map(re.escape, sorted(found, key=len, reverse=True))) or r"\A(?!)")


def redact(text: str) -> str:
    text = _TOKEN.sub(BLANK, _pattern(in_sources=False).sub(BLANK, text))
    text = re.sub(f"://{_LOGIN}", f"://{BLANK}", text)
    return re.sub(f"({_IN_QUERY}){_QUERY_VALUE}", rf"\1{BLANK}", text)


def storable(text: str) -> str:
    """Returns text without secrets, and without the lone surrogates that JSON cannot hold."""
    return redact(text).encode(errors="replace").decode()


def cleansed(value: Any) -> Any:
    """Returns a copy of a JSON value, with `storable` applied to all its text."""
    if isinstance(value, dict):
        return {storable(name): cleansed(part) for name, part in value.items()}
    if isinstance(value, list):
        return list(map(cleansed, value))
    return storable(value) if isinstance(value, str) else value


def without_logins(text: str) -> str:
    """Removes logins from URLs. They still work if the credentials come from elsewhere."""
    return re.sub(f"(https?://){_LOGIN}@", r"\1", text)


def _blank_setting(match: re.Match[str]) -> str:
    start, name, value = match.groups()
    is_word = _WORDLIKE.fullmatch(value) and not _CERTAIN_NAME.search(name)
    is_known = _is_secret_name(name) and not is_word and redact(value) == BLANK
    return start + BLANK if is_known else match[0]


def storable_argument(word: str) -> str:
    """Removes secrets from an argument, as carefully as from a source, since it runs again."""
    return scrub(word.encode(errors="replace"), is_settings=True).decode(errors="replace")


def scrub(content: bytes, is_settings: bool) -> bytes:
    """Blanks the known secrets in a file. A settings file also loses those in its URLs."""
    text = content.decode("latin-1")
    if is_settings:
        text = re.sub(f"({_IN_QUERY}){_QUERY_VALUE}", rf"\1{BLANK}", without_logins(text))
        text = _SETTING.sub(_blank_setting, text)
    return _pattern(in_sources=True).sub(BLANK, text).encode("latin-1")
