"""An ONNX export, run by onnxruntime."""

from __future__ import annotations

import os
import tempfile
import traceback
from typing import Any

import torch

from ..outcomes import Skip, Stop, describe
from ..workload import Workload
from . import Compiled
from .flat import Flat, refuse_reset_state


def onnx(workload: Workload) -> Compiled:
    if workload.draws_random:
        raise Skip("onnxruntime draws other random numbers than eager, so it cannot be checked")
    if workload.keeps_state:
        raise Skip("an ONNX graph cannot change its inputs or keep state, as this workload does")
    if any(tensor.dtype == torch.bfloat16 for tensor in workload.tensors):
        raise Skip("onnxruntime does not compute in bfloat16 on the CPU")
    flat = Flat(workload)
    refuse_reset_state(workload)
    if len(flat.inputs) > len(workload.inputs):
        raise Skip("onnx would take a closure's tensors for constants; pass them in args")
    names = [f"input{index}" for index in range(len(workload.inputs))]
    with tempfile.TemporaryDirectory() as folder, workload.preserved():
        file = os.path.join(folder, "model.onnx")
        try:
            torch.onnx.export(flat, flat.inputs, file, input_names=names, dynamo=True)
        except Exception as error:
            traceback.print_exc()
            # The exporter wraps the cause in several pages of advice.
            cause = describe(error.__cause__ or error)
            raise Stop("failed", f"the ONNX export failed: {cause}") from None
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
