"""An environment that is ready to run in, and the variables that its processes get."""

import dataclasses
import fnmatch
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchenv.config.toolchains import Toolchain
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError
from benchenv.processes import supervised

_INSPECT_TIMEOUT = 120

# What finds hardware, compilers, schedulers and the network. Anything else could change a result
# without being recorded.
_PASSED = """
    PATH HOME USER LOGNAME SHELL LANG LC_* TZ CI
    CUDA_* CUDAHOSTCXX NVIDIA_* NCCL_* ROCM_* HIP_* ROCR_* TORCH_CUDA_ARCH_LIST
    LD_LIBRARY_PATH DYLD_LIBRARY_PATH LIBRARY_PATH CPATH CC CXX SDKROOT DEVELOPER_DIR MAX_JOBS
    OPENBLAS_CORETYPE OPENBLAS_L2_SIZE SLURM_* HF_* TORCH_HOME XDG_CACHE_HOME
    *_PROXY *_proxy SSL_CERT_* *_CA_BUNDLE
""".split()  # noqa: SIM905


class Inventory(msgspec.Struct, frozen=True):
    python: str
    packages: dict[str, str]
    has_torch: bool


@dataclasses.dataclass(frozen=True)
class Environment:
    id: str
    toolchain: Toolchain
    python: Path
    inventory: Inventory
    lock: Path | None
    lock_text: str | None
    variables: Mapping[str, str]


def clean_variables(shop: Workshop, toolchain: Toolchain, python: Path) -> dict[str, str]:
    patterns = [*_PASSED, *shop.project.pass_env]
    variables = {
        name: value
        for name, value in os.environ.items()
        if any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)
    }
    path = [str(python.parent), variables.get("PATH", os.defpath)]
    return variables | {
        "PATH": os.pathsep.join(path),
        "PYTHONNOUSERSITE": "1",
        "PYTHONUNBUFFERED": "1",
        **toolchain.env,
    }


def cache_variables(cache: Path) -> dict[str, str]:
    """Compiled code suits one environment and one processor, and must not leak between them."""
    folders = {
        "TORCHINDUCTOR_CACHE_DIR": "inductor",
        "TRITON_CACHE_DIR": "triton",
        "TORCH_EXTENSIONS_DIR": "extensions",
        "TMPDIR": "tmp",  # where inductor keeps precompiled headers, whatever else is set
    }
    (cache / "tmp").mkdir(parents=True, exist_ok=True)
    return {variable: str(cache / name) for variable, name in folders.items()}


def inspect(shop: Workshop, python: Path, variables: Mapping[str, str], log: Path) -> Inventory:
    with tempfile.TemporaryDirectory(prefix="benchenv-") as scratch:
        report = Path(scratch, "inventory.json")
        argv = [str(python), "-B", supervised.BOOT, "inventory", str(report)]
        command = supervised.Command(argv, Path(scratch), variables)
        done = supervised.run(shop.reactor, command, log, _INSPECT_TIMEOUT, "it")
        if done.failure or not report.exists():
            cause = done.failure.reason if done.failure else "it is not Python"
            raise ProvisionError(f"{python} does not work as Python 3.10 or newer: {cause}", log)
        inventory = msgspec.json.decode(report.read_bytes(), type=Inventory)
    if tuple(map(int, inventory.python.split(".")[:2])) < (3, 10):
        raise ProvisionError(
            f"{python} is Python {inventory.python}; toolchains need 3.10 or newer"
        )
    return inventory
