"""The CPU."""

import os
import shutil
import sys
from collections.abc import Mapping

from . import Device


def missing_cpp_compiler(variables: Mapping[str, str]) -> str | None:
    compiler = variables.get("CXX") or ("clang++" if sys.platform == "darwin" else "g++")
    if shutil.which(compiler) or shutil.which(compiler.partition(" ")[0]):
        return None
    return f"it takes a C++ compiler, and {compiler} is missing; install it or set CXX"


class Cpu(Device):
    is_accelerator = False

    def require(self) -> None:
        pass

    def synchronizer(self) -> None:
        return None

    def seed(self, value: int) -> None:
        # torch.manual_seed also visits every kind of device, which costs milliseconds.
        self.torch.default_generator.manual_seed(value)

    def random_state(self) -> list[int]:
        return []

    def take_for_rank(self, place: int, count: int) -> str:
        return "gloo"

    def missing_compiler(self, ahead_of_time: bool = False) -> str | None:
        return missing_cpp_compiler(os.environ)


DEVICE = Cpu
