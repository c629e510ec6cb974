"""A Taylor polycrystal: face-centred cubic grains share one strain, and slip by a power law."""

import itertools
from typing import Any

import torch
from _materials import BULK, SHEAR, directions, expect, hooke
from torch import Tensor, nn

STEPS, STRAIN_STEP, STRENGTH, SLIP_RATE, EXPONENT = 12, 2e-4, 80.0, 2e-5, 3


def slip_systems() -> list[tuple[Tensor, Tensor]]:
    """The twelve {111}<110> systems, as unit normals and directions."""
    planes = [(1, 1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, -1)]
    lines = [(1, 1, 0), (1, -1, 0), (1, 0, 1), (1, 0, -1), (0, 1, 1), (0, 1, -1)]
    pairs = torch.tensor(list(itertools.product(planes, lines)), dtype=torch.float64)
    return [(plane / 3**0.5, line / 2**0.5) for plane, line in pairs if plane @ line == 0]


class Polycrystal(nn.Module):
    def __init__(self, rotations: Tensor) -> None:
        super().__init__()
        dyads = torch.stack([line.outer(plane) for plane, line in slip_systems()])
        turned = torch.einsum("gij,sjk,glk->gsil", rotations, dyads, rotations)
        self.register_buffer("schmid", (turned + turned.mT) / 2)

    def forward(self, strains: Tensor) -> Tensor:
        plastic, history = torch.zeros_like(self.schmid[:, 0]), []
        for strain in strains:
            stress = hooke(strain - plastic)
            resolved = (self.schmid * stress[:, None]).sum((-2, -1), keepdim=True)
            plastic = plastic + (SLIP_RATE * (resolved / STRENGTH) ** EXPONENT * self.schmid).sum(1)
            history.append(stress.mean(0))
        return torch.stack(history)


def build(ctx: Any) -> tuple:
    spins = torch.randn(ctx.batch, 3, 3, dtype=torch.float64)
    ctx.rotations = torch.linalg.matrix_exp(spins - spins.mT)
    ctx.strains = STRAIN_STEP * torch.arange(1, STEPS + 1)[:, None, None].double() * directions(1)
    model = Polycrystal(ctx.rotations).to(ctx.device, ctx.dtype)
    return model, (ctx.strains.to(ctx.device, ctx.dtype),)


def check(ctx: Any, output: Tensor) -> None:
    """Each grain by itself and in its own frame, one slip system at a time."""
    expected, unit, systems = torch.zeros_like(ctx.strains), torch.eye(3).double(), slip_systems()
    for rotation in ctx.rotations:
        distortion = torch.zeros_like(unit)
        for step, strain in enumerate(ctx.strains):
            elastic = rotation.T @ strain @ rotation - (distortion + distortion.T) / 2
            stress = 2 * SHEAR * elastic + (BULK - 2 * SHEAR / 3) * elastic.trace() * unit
            for plane, line in systems:
                slip = SLIP_RATE * (line @ stress @ plane / STRENGTH) ** EXPONENT
                distortion = distortion + slip * line.outer(plane)
            expected[step] += rotation @ stress @ rotation.T / len(ctx.rotations)
    expect(output, expected)
