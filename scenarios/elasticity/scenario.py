"""Linear isotropic elasticity, stepped through a history of strains."""

from typing import Any

import torch
from _materials import POISSON, YOUNG, directions, expect, hooke
from torch import Tensor

STEPS = 6


def stresses(strains: Tensor) -> Tensor:
    stress, last, history = torch.zeros_like(strains[:, 0]), torch.zeros_like(strains[:, 0]), []
    for strain in strains.unbind(1):
        stress, last = stress + hooke(strain - last), strain
        history.append(stress)
    return torch.stack(history, 1)


def build(ctx: Any) -> tuple:
    ctx.strains = 1e-4 * directions(ctx.batch * STEPS).view(ctx.batch, STEPS, 3, 3).cumsum(1)
    return stresses, (ctx.strains.to(ctx.device, ctx.dtype),)


def check(ctx: Any, output: Tensor) -> None:
    """The closed form with Lamé's constants, which has no history."""
    lame = YOUNG * POISSON / ((1 + POISSON) * (1 - 2 * POISSON))
    volumetric = torch.einsum("bskk,ij->bsij", ctx.strains, torch.eye(3, dtype=torch.float64))
    expect(output, lame * volumetric + YOUNG / (1 + POISSON) * ctx.strains)
