"""What it costs the host to launch a kernel of one thread through CuPy."""

import functools
from collections.abc import Callable
from typing import Any

import cupy
import kernels
import numpy


def build(ctx: Any) -> Callable[[], None]:
    kind, count = ctx.params["kind"], ctx.params["count"]
    ctx.stream = cupy.cuda.Stream(non_blocking=True)
    ctx.stream.use()
    ctx.module = cupy.RawModule(code=kernels.source(kind, count))
    scalars = numpy.array(kernels.values(kind, count), kernels.KINDS[kind][1])
    arguments = map(cupy.asarray, scalars.reshape(count, 1)) if kind == "pointer" else scalars
    return functools.partial(ctx.module.get_function("launched"), (1,), (1,), tuple(arguments))


def check(ctx: Any, _output: None) -> None:
    ctx.stream.synchronize()
    total = cupy.ndarray((1,), "int64", ctx.module.get_global("total")).item()
    expected = 1 + sum(kernels.values(ctx.params["kind"], ctx.params["count"]))
    if total != expected:
        raise ValueError(f"the kernel summed its arguments to {total}, not {expected}")
