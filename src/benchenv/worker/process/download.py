"""Downloads one model with the toolchain's own huggingface_hub, and reports where it lies."""

import fnmatch
import json
import os
import traceback
from pathlib import Path
from typing import Any

from ..outcomes import describe

_OF_OTHER_FRAMEWORKS = (
    *("*.h5", "*.msgpack", "*.ot", "*.tflite", "*.gguf", "*.onnx", "*.onnx_data"),
    *("onnx/*", "openvino/*", "coreml/*", "original/*"),
)
_PICKLED_WEIGHTS = (".bin", ".pt", ".pth", ".ckpt")


def wanted(listed: list[str], patterns: list[str]) -> list[str]:
    """Many repositories hold the same weights in several formats. Raises ValueError."""

    def matching(globs: Any) -> list[str]:
        return [name for name in listed if any(fnmatch.fnmatchcase(name, glob) for glob in globs)]

    if patterns:
        if unmatched := [pattern for pattern in patterns if not matching([pattern])]:
            raise ValueError(f"it has no file that matches {unmatched[0]!r}")
        return matching(patterns)
    left_out = set(matching(_OF_OTHER_FRAMEWORKS))
    converted = {os.path.dirname(name) for name in matching(["*.safetensors"])}
    return [
        name
        for name in listed
        if name not in left_out
        and not (name.endswith(_PICKLED_WEIGHTS) and os.path.dirname(name) in converted)
    ]


def _download(name: str, revision: str, files: list[str], offline: bool) -> dict[str, Any]:
    try:
        import huggingface_hub as hub
    except ImportError:
        return {"problem": "the toolchain lacks huggingface_hub; add it to requires"}
    problem = "--offline was given"
    try:
        if not offline:
            files = wanted(hub.list_repo_files(name, revision=revision), files)
            patterns = [file.replace("[", "[[]") for file in files]
            folder = hub.snapshot_download(name, revision=revision, allow_patterns=patterns)
            return {"folder": folder, "files": files}
    except ValueError as error:
        return {"problem": f"{error}; correct it under models"}
    except Exception as error:
        traceback.print_exc()
        problem = describe(error)
    try:
        folder = hub.snapshot_download(
            name, revision=revision, local_files_only=True, ignore_patterns=["*"]
        )
    except Exception:
        return {"problem": f"{problem}; check its name, the network, and HF_TOKEN if it is private"}
    return {"folder": folder, "problem": problem}


def main(report: str, question: str) -> None:
    Path(report).write_text(json.dumps(_download(**json.loads(question))))
