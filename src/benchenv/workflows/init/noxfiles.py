"""What to add to a noxfile that a project already has."""

import json
from pathlib import Path

import nox.project

from benchenv.files import shown
from benchenv.workflows.init import drafts


def _indented(text: str) -> list[str]:
    return ["", *(f"    {line}".rstrip() for line in text.strip().splitlines()), ""]


def advice(path: Path, source: str | None) -> list[str]:
    """Returns the lines to print."""
    header, _, code = drafts.render("noxfile.py", source=source).rpartition("# ///\n")
    lines = [f"kept {shown(path)}; for benchenv's sessions, add these lines after its imports:"]
    lines += _indented(code)
    if not source:
        return lines
    try:
        own = nox.project.load_toml(path, missing_ok=True)
    except ValueError as error:
        return [*lines, f"Nox cannot read its `# /// script` header: {error}; correct that first"]
    if not own:
        return [*lines, "and these at its top:", *_indented(f"{header}# ///")]
    # Nox stops if a file has two headers.
    listed = [*own.get("dependencies", ["nox"]), f"benchenv @ {source}"]
    action = "replace dependencies with" if "dependencies" in own else "add"
    lines.append(f"and in its `# /// script` header, {action} this line:")
    return lines + _indented(f"# dependencies = {json.dumps(listed, ensure_ascii=False)}")
