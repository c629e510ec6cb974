"""One training step under FSDP2: each rank keeps a part of every weight."""

from typing import Any

from _data_parallel import classifier, training_step
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def build(ctx: Any) -> tuple:
    model, mesh = classifier(ctx), init_device_mesh(ctx.device, (ctx.ranks,))
    for part in (*model[1:-1], model):
        fully_shard(part, mesh=mesh)
    return training_step(ctx, model)
