"""One training step under DistributedDataParallel: each rank has the whole model."""

from typing import Any

from _data_parallel import classifier, training_step
from torch.nn.parallel import DistributedDataParallel


def build(ctx: Any) -> tuple:
    return training_step(ctx, DistributedDataParallel(classifier(ctx)))
