"""Recognises the files that hold passwords, tokens and keys."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from benchenv.processes import secrets

# A run never keeps these files, even if git tracks them.
_NEVER_KEPT = re.compile(
    r"\.env(\..*|rc)?|[._]netrc|\.(pypirc|npmrc|git-credentials)|id_(rsa|dsa|ecdsa|ed25519)"
)
_NAMES = re.compile(
    r".*\.(env|pem|key|p12|pfx|jks|keystore|kdbx|ppk|tfvars|tfstate)|env\.(local|sh)|kaggle\.json"
    r"|gha-creds-.*|\.(pgpass|htpasswd|boto|s3cfg|vault-token)|kubeconfig|(stored_|hf_|\.)?tokens?"
    r"|(.*[._-])?(secrets?|credentials?|creds|passwords?|service[_-]?account|api[_-]?keys?)"
    r"([._-][^.]*)?(\.(json|toml|ya?ml|ini|cfg|conf|txt|csv))?",
    re.IGNORECASE,
)
_FOLDERS = {".aws", ".ssh", ".kube", ".docker", ".gnupg", ".azure", "gcloud"}
_CODE = (".py", ".pyc", ".pyi", ".so", ".c", ".cpp", ".h", ".rs", ".md")
_SETTING = re.compile(
    r"""([A-Za-z_][\w.-]{0,80})["']?[ \t]*[=:][ \t]*(?:"([^"\n]+)"|'([^'\n]+)'|([^\s"',]+))"""
)
_LARGEST = 1_000_000


def is_never_kept(path: Path) -> bool:
    return _NEVER_KEPT.fullmatch(path.name) is not None


def has_credential_name(path: Path) -> bool:
    is_named_so = path.suffix not in _CODE and _NAMES.fullmatch(path.name)
    return bool(is_never_kept(path) or is_named_so or path.parent.name in _FOLDERS)


def _text_of(path: Path) -> str:
    with contextlib.suppress(OSError):
        if path.is_file() and path.stat().st_size <= _LARGEST:
            return path.read_text("utf-8-sig", errors="replace")
    return ""


def _settings_in(text: str, only_quoted: bool = False) -> Iterator[tuple[str, str]]:
    for name, double, single, bare in _SETTING.findall(text):
        if value := double or single or ("" if only_quoted else bare):
            yield name, value


def holds_credentials(path: Path) -> bool:
    """Whether a file holds credentials, judging by its name, link target and content."""
    if has_credential_name(path) or has_credential_name(path.resolve()):
        return True
    text = _text_of(path)
    settings = _settings_in(text, only_quoted=path.suffix in _CODE)
    return secrets.has_a_key(text) or any(secrets.is_secret(*each) for each in settings)


def learn_from(paths: Iterable[Path]) -> None:
    """Learns the secrets in the credential files among these, so that they get redacted."""
    for text in map(_text_of, filter(has_credential_name, paths)):
        settings = list(_settings_in(text))
        named = [*settings, *(("password", word) for word in re.findall(r"password +(\S+)", text))]
        secrets.learn_loosely(named, [*(value for _, value in settings), *text.splitlines()])
