"""GitHub Actions' outputs and annotations, written so that no value can forge another."""

import os
import secrets
from collections.abc import Mapping


def error_annotation(message: str) -> str:
    escaped = message.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
    return f"::error::{escaped}"


def append_outputs(outputs: Mapping[str, str]) -> None:
    if not (path := os.environ.get("GITHUB_OUTPUT")):
        return
    with open(path, "a", encoding="utf-8", errors="surrogateescape", newline="") as file:
        for name, value in outputs.items():
            if value.isprintable() and "<<" not in value:
                file.write(f"{name}={value}\n")
            else:
                delimiter = secrets.token_hex(16)  # no value can be made to hold it
                file.write(f"{name}<<{delimiter}\n{value}\n{delimiter}\n")
