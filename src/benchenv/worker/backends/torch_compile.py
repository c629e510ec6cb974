"""Backends that are settings of `torch.compile`."""

from __future__ import annotations

import dataclasses
from typing import Any

from ..workload import Function, Workload
from . import Compiled, coverage
from .capture import also_requiring, capture

_CHOICES = "benchenv_kernel_choices"


def dynamo(workload: Workload) -> Compiled:
    if workload.options.get("coverage"):
        return coverage.measured(workload)
    return capture(workload, backend="eager")


def inductor_options(workload: Workload, options: dict[str, Any]) -> dict[str, Any]:
    if not workload.draws_random:
        return options
    note = "compiled with fallback_random, since inductor's own random numbers cannot be checked"
    workload.notes += [note] * (note not in workload.notes)
    return options | {"fallback_random": True}


def inductor(workload: Workload) -> Compiled:
    return _with_inductor(workload, workload.options)


def _with_inductor(workload: Workload, options: dict[str, Any], **settings: Any) -> Compiled:
    if options.get("freezing"):
        from torch._inductor import config

        config.freezing = True  # dynamo must know it too, or the weights stay inputs
    options = inductor_options(workload, options)
    return capture(workload, backend="inductor", options=options or None, **settings)


def inductor_dynamic(workload: Workload) -> Compiled:
    from torch._inductor.compile_fx import compile_fx

    options = inductor_options(workload, workload.options)
    symbolic: list[Any] = []

    def compile_graph(graph: Any, inputs: list[Any]) -> Any:
        symbolic.extend(value for value in inputs if isinstance(value, workload.torch.SymInt))
        return compile_fx(graph, inputs, config_patches=options)

    return also_requiring(
        capture(workload, backend=compile_graph, dynamic=True),
        lambda: symbolic,
        "inductor-dynamic left no size symbolic, so this would be inductor's time",
    )


def inductor_cudagraphs(workload: Workload) -> Compiled:
    from torch._dynamo.utils import counters
    from torch._inductor import list_mode_options

    torch, seen = workload.torch, {"replay": 0, "capture_begin": 0}
    originals = {name: getattr(torch.cuda.CUDAGraph, name) for name in seen}

    def counting(name: str) -> Function:
        def method(*args: Any, **kwargs: Any) -> Any:
            seen[name] += 1
            return originals[name](*args, **kwargs)

        return method

    # Inductor only logs that it does without a graph, so the replays themselves are counted.
    for name in seen:
        setattr(torch.cuda.CUDAGraph, name, counting(name))
    compiled = _with_inductor(
        workload, {**list_mode_options("reduce-overhead"), **workload.options}
    )
    fn, begin_step = compiled.fn, torch.compiler.cudagraph_mark_step_begin
    notes: list[str] = []

    def call(*args: Any, **kwargs: Any) -> Any:
        begin_step()
        return fn(*args, **kwargs)

    def has_replayed() -> int:
        torch.cuda.CUDAGraph.replay = originals["replay"]  # before anything is timed
        if counters["inductor"]["cudagraph_skips"]:
            notes[:] = ["part of it runs outside CUDA graphs; its log says why"]
        return seen["replay"]

    return also_requiring(
        dataclasses.replace(
            compiled,
            fn=call,
            notes=notes,
            compilations=lambda: compiled.compilations() + seen["capture_begin"],
        ),
        has_replayed,
        "inductor replayed no CUDA graph, so this would be inductor's time; its log says why",
    )


def max_autotune(workload: Workload) -> Compiled:
    from torch._dynamo.utils import counters
    from torch._inductor import list_mode_options, select_algorithm

    def count(choices: list[Any]) -> list[Any]:
        # Inductor's own count stands still when it remembers a winner. This is cached with it.
        counters["inductor"][_CHOICES] += len(choices) > 1
        return choices

    if hasattr(select_algorithm, "add_preprocessing_fn"):
        select_algorithm.add_preprocessing_fn(count)
    spec = workload.spec
    # On the CPU there are kernels to choose from only for weights that are constants.
    freezing = not workload.device.is_accelerator and spec.mode == "inference"
    mode = "max-autotune" if workload.device.has_cuda_graphs else "max-autotune-no-cudagraphs"
    options = {**list_mode_options(mode), "freezing": freezing, **workload.options}
    compiled = also_requiring(
        _with_inductor(workload, options),
        lambda: counters["inductor"][_CHOICES] or counters["inductor"]["select_algorithm_autotune"],
        "max-autotune had no kernels to choose from, so this would be inductor's time",
    )
    note = "max-autotune froze the weights, as it must on the CPU; work on them alone is untimed"
    return dataclasses.replace(compiled, notes=[note] * (freezing and options["freezing"]))
