"""From an edit to an installed package with a C++ extension, beside `uv pip install` in place."""

import os
import shutil
import sys
from pathlib import Path

from _bench import BENCHENV, REPOSITORY, TORCH, Scratch, report, scratch

EDITS = {
    "the first build": "ops.cpp",
    "an edit to the README": "README.md",
    "an edit to a Python module": "fused_ops/__init__.py",
}


def bare_uv(project: Scratch, peer: Path) -> float:
    """It keeps setuptools' build folder, which is quick but overlooks a changed header."""
    uv, python = Path(sys.executable).with_name("uv"), project.program("t", "python")
    options = ["--no-deps", "--no-build-isolation", "--reinstall", "--no-cache"]
    target = ["--target", str(peer.with_name("installed"))]
    return project.time(uv, "pip", "install", "-p", python, *options, *target, peer)


if __name__ == "__main__":
    with scratch() as project:
        os.environ["CCACHE_DISABLE"] = "1"  # the peer has no compiler cache
        folders = project.root / "lib", project.root.with_name("peer")
        for folder in folders:
            shutil.copytree(REPOSITORY / "examples/fused_ops", folder)
            (folder / "README.md").write_text("An example.")
        project.write("benchenv.toml", f'[toolchains.t]\n{TORCH}[deps.fused-ops]\npath = "lib"')
        project.output(*BENCHENV, "provision")
        shutil.rmtree(project.root / ".benchenv/builds")
        for what, name in EDITS.items():
            for folder in folders:
                with (folder / name).open("a") as file:
                    file.write("\n")
            mine, uv = project.time(*BENCHENV, "provision"), bare_uv(project, folders[1])
            report(what, f"{mine:.1f} s / {uv:.1f} s = {mine / uv:.2f}")
