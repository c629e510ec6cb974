"""An environment that is ready to run in, and the variables that its processes get."""

import contextlib
import dataclasses
import fnmatch
import json
import os
import re
import stat
import tempfile
from collections.abc import Mapping
from pathlib import Path

import msgspec

from benchenv.config.toolchains import Toolchain
from benchenv.environments.workshop import Workshop
from benchenv.errors import ProvisionError
from benchenv.files import digest
from benchenv.processes import supervised

_INSPECT_TIMEOUT = 600
_LONGEST_TMPDIR = 60

# What finds hardware, compilers, schedulers and the network. Anything else could change a result
# without being recorded.
_PASSED = """
    PATH HOME USER LOGNAME SHELL LANG LC_* TZ CI
    CUDA_* CUDAHOSTCXX NVIDIA_* NCCL_* ROCM_* HIP_* ROCR_* TORCH_CUDA_ARCH_LIST TRITON_*_PATH
    LD_LIBRARY_PATH DYLD_LIBRARY_PATH LIBRARY_PATH CPATH CC CXX SDKROOT DEVELOPER_DIR MAX_JOBS
    OPENBLAS_CORETYPE OPENBLAS_L2_SIZE SLURM_* HF_* TORCH_HOME XDG_CACHE_HOME
    *_PROXY *_proxy SSL_CERT_* *_CA_BUNDLE
""".split()  # noqa: SIM905


class Torch(msgspec.Struct, frozen=True):
    """What an imported torch says of itself."""

    version: str | None
    variant: str | None
    commit: str | None
    has_tensors: bool
    has_torchscript: bool


class Inventory(msgspec.Struct, frozen=True):
    python: str
    packages: dict[str, str]
    sites: list[str]
    origins: dict[str, str]  # the file that each module would be imported from
    torch: Torch | None = None
    gpu: str | None = None
    error: str | None = None

    @property
    def has_torch(self) -> bool:
        return self.torch is not None and self.torch.has_tensors


class BuiltDep(msgspec.Struct, frozen=True):
    inputs: dict[str, str]
    glance: str
    sources: str
    artifacts: dict[str, str]
    commit: str | None = None
    package: str | None = None
    modules: list[str] = []
    requires: tuple[str, ...] = ()


@dataclasses.dataclass(frozen=True)
class Environment:
    identity: str
    toolchain: Toolchain
    python: Path
    inventory: Inventory
    locks: Mapping[str, str]  # the text of each, by file name; the toolchain's own comes first
    cache: Path
    variables: Mapping[str, str]
    wheels: tuple[Path, ...] = ()  # those that their index will not keep
    deps: Mapping[str, BuiltDep] = dataclasses.field(default_factory=dict)
    deps_site: Path | None = None

    @property
    def id(self) -> str:
        return f"{self.toolchain.name}-{self.identity}"

    @property
    def artifacts(self) -> dict[str, str]:
        return {name: path for dep in self.deps.values() for name, path in dep.artifacts.items()}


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
        "CUPY_CACHE_DIR": "cupy",
        "TORCH_EXTENSIONS_DIR": "extensions",
        "TMPDIR": "tmp",  # where inductor keeps precompiled headers, whatever else is set
    }
    (cache / "tmp").mkdir(parents=True, exist_ok=True)
    variables = {variable: str(plainly(cache) / name) for variable, name in folders.items()}
    # A socket's path has about 100 bytes, and a DataLoader hangs if TMPDIR leaves it no room.
    if len(os.fsencode(variables["TMPDIR"])) > _LONGEST_TMPDIR:
        variables["TMPDIR"] = str(_shortcut(cache / "tmp"))
    return variables


def plainly(folder: Path) -> Path:
    """A way to it with no space or quote, at which inductor would split its compiler's command."""
    return _shortcut(folder) if re.search(r"""[\s'"\\]""", str(folder)) else folder


def shortcuts() -> Path:
    return Path(f"/tmp/benchenv-{os.getuid()}")


def _shortcut(folder: Path) -> Path:
    links = shortcuts()
    link = links / digest(folder)
    with contextlib.suppress(OSError):
        links.mkdir(mode=0o700, exist_ok=True)
        status = links.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            with contextlib.suppress(FileExistsError):
                link.symlink_to(folder)
            return link
    return folder


def inspect(
    shop: Workshop,
    python: Path,
    variables: Mapping[str, str],
    log: Path,
    *flags: str,
    **question: object,
) -> Inventory:
    with tempfile.TemporaryDirectory(prefix="benchenv-") as scratch:
        report = Path(scratch, "inventory.json")
        argv = [
            str(python),
            *flags,
            supervised.BOOT,
            "inventory",
            str(report),
            json.dumps(question),
        ]
        command = supervised.Command(argv, Path(scratch), variables)
        timeout = shop.project.host.import_timeout or _INSPECT_TIMEOUT
        done = supervised.run(shop.reactor, command, log, timeout, "it")
        if report.exists():
            inventory = msgspec.json.decode(report.read_bytes(), type=Inventory)
            trouble = inventory.error
        else:
            trouble = done.failure.reason if done.failure else "it is not Python"
    if trouble:
        task = "run a CUDA kernel" if question.get("kernel") else "import torch"
        raise ProvisionError(f"{python} cannot {task if question else 'be used'}: {trouble}", log)
    if tuple(map(int, inventory.python.split(".")[:2])) < (3, 10):
        raise ProvisionError(
            f"{python} is Python {inventory.python}; toolchains need 3.10 or newer"
        )
    return inventory
