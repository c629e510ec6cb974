"""Stands in for CuPy: a kernel of one thread is compiled as host C++, and called with ctypes."""

import ctypes
import subprocess
import tempfile
from types import SimpleNamespace

import numpy


def _nothing():
    return None


def _passed(value):
    if isinstance(value, numpy.ndarray):
        return ctypes.c_void_p(value.ctypes.data)
    return numpy.ctypeslib.as_ctypes_type(value.dtype)(value.item())


class RawModule:
    def __init__(self, code):
        with tempfile.TemporaryDirectory() as folder:
            flags = ["-D__device__=", "-D__global__=", "-shared", "-fPIC", "-o", f"{folder}/k.so"]
            subprocess.run(["g++", *flags, "-xc++", "-"], input=code.encode(), check=True)
            self.library = ctypes.CDLL(f"{folder}/k.so")

    def get_function(self, name):
        return lambda _grid, _block, args: self.library[name](*map(_passed, args)) and None

    def get_global(self, name):
        return (ctypes.c_char * 8).in_dll(self.library, name)


asarray, ndarray = numpy.asarray, numpy.ndarray
cuda = SimpleNamespace(Stream=lambda **_: SimpleNamespace(use=_nothing, synchronize=_nothing))
