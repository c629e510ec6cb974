"""An ONNX export, run by onnxruntime."""

from __future__ import annotations

import importlib.util
import os
import tempfile
from typing import Any

import torch

from ..outcomes import Skip
from ..workload import Workload
from . import Compiled
from .flat import Flat


def onnx(workload: Workload) -> Compiled:
    for package in ("onnx", "onnxscript", "onnxruntime"):
        if importlib.util.find_spec(package) is None:
            raise Skip(f"onnx needs {package}; add it to the toolchain's requires")
    if workload.draws_random:
        raise Skip("onnxruntime draws other random numbers than eager, so it cannot be checked")
    if workload.keeps_state:
        raise Skip("an ONNX graph cannot change its inputs or keep state, as this workload does")
    if any(tensor.dtype == torch.bfloat16 for tensor in workload.tensors):
        raise Skip("onnxruntime does not compute in bfloat16 on the CPU")
    flat = Flat(workload)
    names = [f"input{index}" for index in range(len(workload.inputs))]
    with tempfile.TemporaryDirectory() as folder, workload.preserved():
        file = os.path.join(folder, "model.onnx")
        torch.onnx.export(flat, tuple(workload.inputs), file, input_names=names, dynamo=True)
        session = _open(file, workload.spec.threads)
    used = [(node.name, names.index(node.name)) for node in session.get_inputs()]

    def run(*tensors: Any) -> Any:
        outputs = session.run(None, {name: tensors[i].detach().numpy() for name, i in used})
        if len(outputs) == 1:
            return torch.from_numpy(outputs[0])
        return tuple(map(torch.from_numpy, outputs))

    return Compiled(flat.unflatten(run))


def _open(file: str, threads: int) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
