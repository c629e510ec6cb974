"""Makes sure that a time belongs to the code and the device that it will be recorded under."""

import hashlib
import itertools
import os
import re
import sys
from pathlib import Path

from .. import boot
from ..outcomes import Stop
from ..spec import Spec

# These drive a GPU without torch's allocator, where we cannot watch them.
_OTHER_GPU_LIBRARIES = ("cupy", "numba.cuda", "pycuda", "jax", "warp", "tensorrt")


def check_imports(spec: Spec) -> None:
    """Raises Stop if a dep came from another copy, so that both sides would run the same code."""
    for name, home in spec.dep_modules.items():
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and not os.path.realpath(file).startswith(os.path.realpath(home) + os.sep):
            raise Stop(
                "failed",
                f"{name} was imported from {file}, not from this side's build of it; "
                "remove what puts that copy on the path",
            )


def loose_modules(spec: Spec, since: int = 0) -> list[str]:
    """Returns the files of imported modules outside Python and the environment, from `since` on."""
    folders = (*spec.own_folders, os.path.dirname(os.__file__), boot.FOLDER)
    own = tuple(name + os.sep for folder in folders for name in (folder, os.path.realpath(folder)))
    # From the end, since in a fork even looking at an older module copies its page.
    count = max(0, len(sys.modules) - since)
    newest = list(itertools.islice(reversed(sys.modules.values()), count))
    # Not getattr, which would wake a lazy module.
    files = [vars(module).get("__file__") for module in newest if type(module) is type(os)]
    loose = {os.path.realpath(f) for f in files if isinstance(f, str) and not f.startswith(own)}
    return sorted(file for file in loose if os.path.isfile(file) and not file.startswith(own))


def is_users(spec: Spec, file: str) -> bool:
    """Whether a file is the project's or a dep's, and not Python's, a package's or benchenv's."""
    path = os.path.realpath(file)

    def is_in(*folders: str) -> bool:
        return path.startswith(tuple(os.path.realpath(each) + os.sep for each in folders))

    if is_in(*(os.path.join(home, name) for name, home in spec.dep_modules.items())):
        return True
    others = (sys.prefix, os.path.dirname(os.__file__), boot.FOLDER)
    return os.path.isabs(file) and f"site-packages{os.sep}" not in path and not is_in(*others)


def code_key(spec: Spec, since: int = 0) -> str:
    """Returns a digest of the scenario, its helpers and the user's other imported code."""
    files = map(Path, loose_modules(spec, since))
    contents = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    return hashlib.sha256(repr([spec.code, contents]).encode()).hexdigest()[:32]


def tag_compile_caches(key: str) -> None:
    """Adds a key to torch's compile caches, which miss edits inside a custom operator."""
    os.environ["TORCH_COMPILE_CACHE_KEY_TAG"] = key
    config = sys.modules.get("torch.compiler.config")
    if hasattr(config, "cache_key_tag"):
        config.cache_key_tag = key  # type: ignore[union-attr]


def bypasses_torch(spec: Spec, excused: set[str]) -> bool:
    """Whether the scenario drives the GPU without torch. `excused` are the backend's modules."""
    if any(name in sys.modules and name not in excused for name in _OTHER_GPU_LIBRARIES):
        return True
    # Torch imports cuda.bindings by itself, so only the scenario's code can tell.
    scenarios = os.path.realpath(os.path.dirname(spec.folder)), os.path.realpath(spec.folder)
    code = (Path(file).read_bytes() for file in loose_modules(spec) if file.startswith(scenarios))
    return any(re.search(rb"(?m)^\s*(from|import) cuda\b", text) for text in code) or any(
        module.partition(".")[0] in ("cuda", *_OTHER_GPU_LIBRARIES) for module in spec.needs
    )
