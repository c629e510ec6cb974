"""Gives a new rank its CPUs, torchrun's variables and the default process group."""

import dataclasses
import datetime
import importlib
import os
import socket
from typing import Any

from .. import devices
from ..outcomes import Skip
from ..spec import Spec
from . import agree, own_file

LOOPBACK = "127.0.0.1"
_MOST_ON_A_CPU = 8
_NEVER = datetime.timedelta(days=1)  # the host enforces the arm's timeout, and knows of its pauses


def on_each_node(spec: Spec) -> int:
    return (spec.ranks or 1) // spec.nodes


def _cpu_count(spec: Spec) -> int:
    return len(spec.cpus) or os.cpu_count() or 1


def crowding(spec: Spec) -> str | None:
    """Says so if the ranks of this machine have to share CPUs. Raises Skip if there are too few."""
    count, cpus = on_each_node(spec), _cpu_count(spec)
    words = f"{count} ranks share {cpus} CPU{'s' * (cpus > 1)}"
    if count > _MOST_ON_A_CPU * cpus:
        raise Skip(f"{words}, and the limit is {_MOST_ON_A_CPU} on each; use fewer ranks")
    if spec.params.get("threads") == spec.threads > spec_of(0, spec).threads:
        raise Skip(f"{words}, which is too few for {spec.threads} threads each")
    return f"{words}, so the time includes their waits for one" if count > cpus else None


def fewer_threads(spec: Spec) -> str | None:
    """Says so if a rank has fewer threads than the report states for the run."""
    threads = spec_of(0, spec).threads
    return f"each rank has {threads} of the threads" if threads < spec.threads else None


def spec_of(rank: int, spec: Spec) -> Spec:
    """The arm's spec as one rank gets it. Its threads have an equal share of the CPUs.

    It is not confined to that share. Gloo's threads spin while they wait for one another, so on
    one CPU a small collective takes many times longer than it does under torchrun.
    """
    share = _cpu_count(spec) // on_each_node(spec)
    return dataclasses.replace(
        spec,
        rank=rank,
        threads=max(1, min(spec.threads, share)),
        reference=spec.reference and own_file(spec.reference, rank),
        observation=spec.observation and own_file(spec.observation, rank),
    )


def join(spec: Spec, address: str) -> None:
    """`address` is the one under which the other ranks reach this machine."""
    os.environ.update(_variables(spec))
    # The kernel chooses the port, and it stays taken for as long as the arm lives.
    descriptor, port = None, 0
    if spec.rank == 0:
        server = socket.socket()
        server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.bind((address, 0))
        port = server.getsockname()[1]
        if spec.has_torch:  # otherwise the scenario may listen there
            server.listen(socket.SOMAXCONN)
        descriptor = server.detach()
    address, port = agree(address if spec.rank == 0 else ""), agree(port)
    os.environ.update(MASTER_ADDR=address, MASTER_PORT=str(port))
    if spec.has_torch:
        _make_group(spec, address, port, descriptor)


def _variables(spec: Spec) -> dict[str, str]:
    count = on_each_node(spec)
    node, place = divmod(spec.rank, count)
    found: dict[str, object] = {
        **dict.fromkeys(("RANK", "ROLE_RANK"), spec.rank),
        **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), spec.ranks),
        **dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), spec.threads),
        "LOCAL_RANK": place,
        "LOCAL_WORLD_SIZE": count,
        "GROUP_RANK": node,
        "GROUP_WORLD_SIZE": spec.nodes,
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": "benchenv",
        "TORCHELASTIC_RESTART_COUNT": 0,
        "TORCHELASTIC_MAX_RESTARTS": 0,
    }
    if int(os.environ.get("OPENBLAS_NUM_THREADS") or 0) > spec.threads:
        found["OPENBLAS_NUM_THREADS"] = spec.threads
    if spec.inspection:  # torch keeps a record of the last collectives, which looks like a leak
        found["TORCH_FR_BUFFER_SIZE"] = 0
    if spec.nodes == 1:
        names = (name for _, name in socket.if_nameindex() if name in ("lo", "lo0"))
        found |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), next(names, "lo"))
    return {name: str(value) for name, value in found.items()}


def _make_group(spec: Spec, address: str, port: int, server: int | None) -> None:
    torch: Any = importlib.import_module("torch")
    distributed, device = torch.distributed, devices.load(spec.device, torch)
    device.require()
    if not distributed.is_available():
        raise Skip(f"ranks need torch.distributed, which this torch {torch.__version__} lacks")
    backend = device.take_for_rank(spec.rank % on_each_node(spec), on_each_node(spec))
    try:
        # Left to itself, the store would listen on every address of the machine.
        store = distributed.TCPStore(
            address, port, spec.ranks, spec.rank == 0, _NEVER, master_listen_fd=server
        )
    except TypeError:
        raise Skip(f"ranks need a newer torch than {torch.__version__}") from None
    distributed.init_process_group(
        backend, store=store, rank=spec.rank, world_size=spec.ranks, timeout=_NEVER
    )
