"""`torch.compile`, with proof that it captured something and never fell back to eager."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from ..outcomes import Skip, Stop
from ..workload import Workload
from . import Compiled


def capture(workload: Workload, **settings: Any) -> Compiled:
    torch, name = workload.torch, workload.spec.backend
    if not hasattr(torch, "compile"):
        raise Skip(f"torch {torch.__version__} has no torch.compile")
    from torch._dynamo import config
    from torch._dynamo.utils import counters

    # Left alone, dynamo answers both of these by quietly running eager.
    config.suppress_errors = False
    for limit in ("fail_on_recompile_limit_hit", "fail_on_cache_limit_hit"):
        if hasattr(config, limit):
            setattr(config, limit, True)
    counters.clear()

    def verify() -> None:
        if any(
            "_limit" in cause or "ecompile limit" in cause for cause in counters["unimplemented"]
        ):
            raise Stop("failed", f"{name} hit its recompile limit and fell back to eager")
        if not counters["stats"]["unique_graphs"]:
            raise Skip(f"{name} captured no graph, so this would be eager's time")

    def cache_state() -> str | None:
        if counters["inductor"]["fxgraph_cache_miss"]:
            return "cold"
        return "warm" if counters["inductor"]["fxgraph_cache_hit"] else None

    return Compiled(
        torch.compile(workload.fn, **settings),
        verify,
        lambda: counters["frames"]["total"],
        cache_state,
        metrics=lambda: {
            "graphs": (counters["stats"]["unique_graphs"], ""),
            "graph_breaks": (sum(counters["graph_break"].values()), ""),
        },
    )


def also_requiring(compiled: Compiled, holds: Callable[[], object], otherwise: str) -> Compiled:
    """Skips the arm unless a further proof holds."""

    def verify() -> None:
        compiled.verify()
        if not holds():
            raise Skip(otherwise)

    return dataclasses.replace(compiled, verify=verify)
