"""Writes config.mk, which points the Makefile at the torch of the Python that runs this."""

import os
import shlex
import sys
from pathlib import Path

import torch

home = Path(torch.__file__).parent
libraries = ["-ltorch_cpu", "-lc10"]
if architecture := os.environ.get("GPU_ARCHITECTURE"):
    built_for = (torch._C._cuda_getArchFlags() or "").split() if torch.version.cuda else []
    # Code for an earlier card of the same generation runs too: sm_86 serves the sm_89 of an L4.
    usable = {
        f"sm_{number}" for number in range(int(architecture) // 10 * 10, int(architecture) + 1)
    }
    if usable.isdisjoint(built_for):
        sys.exit(f"error: torch {torch.__version__} has no code for sm_{architecture}")
    libraries.insert(0, "-ltorch_cuda")

compiling = [
    f"-I{home}/include",
    f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
]
# Nothing names a symbol of torch_cuda, which registers its kernels as it is loaded.
linking = [f"-L{home}/lib", f"-Wl,-rpath,{home}/lib", "-Wl,--no-as-needed", *libraries]
Path("config.mk").write_text(
    f"TORCH_FLAGS = {shlex.join(compiling)}\nTORCH_LIBRARIES = {shlex.join(linking)}\n"
)
