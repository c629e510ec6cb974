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
            errands.run(spec, package, file=str(stored), options=options)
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
    spec, weights = workload.spec, sketches.of_tensors(torch, _weights(workload))
    shapes = [(t.dtype, t.shape, t.stride()) for t in workload.dense]
    code = spec.sources, os.environ["TORCH_COMPILE_CACHE_KEY_TAG"]
    case = spec.params, spec.device, spec.dtype, spec.threads, spec.compile_batch, spec.batch
    return hashlib.sha256(repr([weights, shapes, code, case, options]).encode()).hexdigest()[:24]


def _at_batch(built: Built, batch: int) -> Flat:
    spec = built.workload.spec
    params = {name: batch if name == "batch" else value for name, value in spec.params.items()}
    other = Built(dataclasses.replace(spec, batch=batch, params=params), built.scenario).workload
    # Inputs of another size use up other random numbers, and so the weights would differ.
    ours, theirs = _weights(built.workload), _weights(other)
    if [tensor.shape for tensor in ours] != [tensor.shape for tensor in theirs]:
        raise Stop("failed", f"the model's own tensors follow the batch; {_REMEDY}")
    for source, target in zip(ours, theirs, strict=True):
        target.copy_(source)
    return Flat(other)


def _weights(workload: Workload) -> list[Any]:
    """What the package holds, as against what it is given."""
    given = [t for t in workload.captured if not isinstance(t, torch.nn.Parameter)]
    apart = set(map(id, [*workload.inputs, *given]))
    return [tensor for tensor in workload.dense if id(tensor) not in apart]


def package(built: Built, file: str, options: dict[str, Any]) -> None:
    """An errand."""
    spec, flat, dynamic = built.workload.spec, Flat(built.workload), None
    if size := spec.compile_batch:
        # Only two sizes show which dimensions follow the batch.
        other = _at_batch(built, size + (size == spec.batch))
        flat, other = (flat, other) if size == spec.batch else (other, flat)
        dynamic = (_dynamic_dimensions(flat.inputs, [t.shape for t in other.inputs]),)
    try:
        program = torch.export.export(flat, flat.inputs, dynamic_shapes=dynamic, strict=False)
    except Exception as error:
        if not dynamic or "specializ" not in str(error).lower():
            raise
        traceback.print_exc()
        raise Stop("failed", f"the scenario bakes in its batch of {size}; {_REMEDY}") from None
    draft = f"{file}.draft.pt2"
    torch._inductor.aoti_compile_and_package(program, package_path=draft, inductor_configs=options)
    os.replace(draft, file)


def _dynamic_dimensions(inputs: tuple[Any, ...], shapes: list[Any]) -> tuple[Any, ...]:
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
