"""A backend that replaces `torch.matmul` with tiled C++: it generates, then compiles, then loads.

Its source and library stay in the arm's work folder. COMPILER_BIN names a folder to take the
compiler from.
"""

import ctypes
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

# The type of the values, and the one that they are summed in.
TYPES = {
    torch.float16: ("_Float16", "float"),
    torch.float32: ("float", "float"),
    torch.float64: ("double", "double"),
}
FLAGS = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]


def generate(left: Tensor, right: Tensor, tile: list[int]) -> str:
    (m, k), n, (value, total) = left.shape, right.shape[1], TYPES[left.dtype]
    return (
        f"using Value = {value};\nusing Sum = {total};\n"
        f"constexpr long M = {m}, N = {n}, K = {k};\n"
        "constexpr int TileM = {}, TileN = {}, TileK = {};\n".format(*map(int, tile))
    ) + Path(__file__).with_name("matmul.cpp").read_text()


def compiler(workload: Any) -> list[str]:
    program, *flags = shlex.split(os.environ.get("CXX") or "c++")
    if folder := os.environ.get("COMPILER_BIN"):
        folder = os.path.join(workload.spec.root, folder)
        if not (found := shutil.which(name := os.path.basename(program), path=folder)):
            raise FileNotFoundError(f"COMPILER_BIN has no {name}; correct it, or set CXX")
    elif not (found := shutil.which(program)):
        workload.skip(f"it takes a C++ compiler, and {program} is missing; install it or set CXX")
    return [str(found), *flags]


def matrices(workload: Any, types: Collection[torch.dtype]) -> tuple[Tensor, ...]:
    operands = workload.args
    if workload.fn is not torch.matmul or {(x.dim(), x.is_contiguous()) for x in operands} != {
        (2, True)
    }:
        workload.skip("only torch.matmul of two row-major matrices has a tiled kernel")
    if operands[0].dtype not in types:
        workload.skip(f"there is no tiled kernel for {operands[0].dtype}")
    return operands


def tiled(workload: Any) -> Callable[[Tensor, Tensor], Tensor]:
    operands = matrices(workload, TYPES)
    source, library = workload.workdir / "matmul.cpp", workload.workdir / "matmul.so"
    if not library.exists():
        source.write_text(generate(*operands, workload.options["tile"]))
        draft = library.with_suffix(".draft")
        if code := subprocess.call([*compiler(workload), *FLAGS, source, "-o", draft]):
            raise RuntimeError(f"the compiler exited with {code}, so nothing was profiled")
        draft.rename(library)
    kernel, threads = ctypes.CDLL(str(library)).matmul, torch.get_num_threads()
    kernel.argtypes, kernel.restype = [*[ctypes.c_void_p] * 3, ctypes.c_int], None

    def matmul(left: Tensor, right: Tensor) -> Tensor:
        product = left.new_empty(len(left), right.shape[1])
        kernel(left.data_ptr(), right.data_ptr(), product.data_ptr(), threads)
        return product

    return matmul
