"""An AOTInductor package: compiled at one batch in another process, loaded and run at another."""

from __future__ import annotations

import dataclasses
import fcntl
import hashlib
import os
import shutil
import traceback
from pathlib import Path
from typing import Any

import torch

from .. import errands, sketches
from ..building import Built
from ..outcomes import Skip, Stop, describe
from ..spec import Spec
from ..workload import Workload
from . import Compiled
from .flat import Flat
from .torch_compile import inductor_options

_CHECK_INPUTS = "AOTI_RUNTIME_CHECK_INPUTS"
_REMEDY = "take the batch from the inputs' shapes, or set static-batch = true"


def aoti(workload: Workload) -> Compiled:
    spec = workload.spec
    if not hasattr(torch._inductor, "aoti_load_package") or not hasattr(
        torch.export.Dim, "DYNAMIC"
    ):
        raise Skip(f"torch {torch.__version__} cannot make AOTInductor packages")
    flat, options = Flat(workload), inductor_options(workload, workload.options)
    stored = Path(spec.cache, "aoti", f"{_key(workload, options)}.pt2")
    stored.parent.mkdir(parents=True, exist_ok=True)
    with stored.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # another side or run may want the same package
        if not (is_reused := stored.exists()):
            shapes = [list(tensor.shape) for tensor in flat.inputs]
            smaller = _at_batch(spec, spec.compile_batch or spec.batch)
            errands.run(
                smaller, package, file=str(stored), shapes=shapes, batch=spec.batch, options=options
            )
    shutil.copyfile(stored, own := workload.workdir / "model.pt2")
    dynamic = spec.compile_batch is not None
    # A loaded package reads this once. So one copy checks its inputs, and another is timed.
    os.environ[_CHECK_INPUTS] = "1"
    try:
        with workload.preserved():
            torch._inductor.aoti_load_package(str(own))(*flat.inputs)
    except RuntimeError as error:
        raise Stop("failed", f"the package refuses batch {spec.batch}: {describe(error)}") from None
    os.environ[_CHECK_INPUTS] = "0"
    size = f"at batch {spec.compile_batch}" if dynamic else f"for batch {spec.batch} only"
    return Compiled(
        flat.unflatten(_boxed(torch._inductor.aoti_load_package(str(own)))),
        cache_state=lambda: "warm" if is_reused else "cold",
        notes=[f"compiled {size}: {Path(*own.parts[-4:])}"],
        hint=f"; it was compiled {size}, so if that is baked in, {_REMEDY}" * dynamic,
    )


def _boxed(model: Any) -> Any:
    """Its own call parses its signature each time, which the flat inputs do not need."""
    run = model.loader.run

    def call(*tensors: Any) -> Any:
        outputs = run(list(tensors))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return call


def _key(workload: Workload, options: dict[str, Any]) -> str:
    """The weights are in the package, and may come from files that are no sources."""
    spec, inputs = workload.spec, set(map(id, workload.inputs))
    weights = sketches.of_tensors(torch, [t for t in workload.dense if id(t) not in inputs])
    shapes = [(t.dtype, t.shape, t.stride()) for t in workload.inputs]
    code = spec.sources, os.environ["TORCH_COMPILE_CACHE_KEY_TAG"]
    case = spec.params, spec.device, spec.dtype, spec.threads, spec.compile_batch, spec.batch
    return hashlib.sha256(repr([weights, shapes, code, case, options]).encode()).hexdigest()[:24]


def _at_batch(spec: Spec, batch: int) -> Spec:
    params = {name: batch if name == "batch" else value for name, value in spec.params.items()}
    return dataclasses.replace(spec, batch=batch, params=params)


def package(
    built: Built, file: str, shapes: list[list[int]], batch: int, options: dict[str, Any]
) -> None:
    """An errand, in which the scenario is built at the batch to compile at."""
    spec, flat = built.workload.spec, Flat(built.workload)
    dynamic = None
    if spec.compile_batch:
        if batch == spec.batch:  # only another size shows which dimensions follow it
            other = Flat(Built(_at_batch(spec, batch + 1)).workload)
            shapes = [list(tensor.shape) for tensor in other.inputs]
        dynamic = (_dynamic_dimensions(flat.inputs, shapes),)
    try:
        with built.workload.preserved():
            program = torch.export.export(flat, flat.inputs, dynamic_shapes=dynamic, strict=False)
    except Exception as error:
        if not dynamic or "specializ" not in str(error).lower():
            raise
        traceback.print_exc()
        raise Stop(
            "failed", f"the scenario bakes in its batch of {spec.batch}; {_REMEDY}"
        ) from None
    draft = f"{file}.draft.pt2"
    torch._inductor.aoti_compile_and_package(program, package_path=draft, inductor_configs=options)
    os.replace(draft, file)


def _dynamic_dimensions(inputs: tuple[Any, ...], shapes: list[list[int]]) -> tuple[Any, ...]:
    if [tensor.dim() for tensor in inputs] != list(map(len, shapes)):
        raise Stop(
            "failed", f"the number of inputs or of their dimensions follows the batch; {_REMEDY}"
        )
    found = tuple(
        {axis: torch.export.Dim.DYNAMIC for axis, n in enumerate(shape) if tensor.size(axis) != n}
        for tensor, shape in zip(inputs, shapes, strict=True)
    )
    if not any(found):
        raise Stop(
            "failed", "no input's shape follows ctx.batch; use it, or set static-batch = true"
        )
    return found
