"""Perzyna viscoplasticity with two Chaboche back stresses, loaded and then reversed.

Each step is a backward Euler one. It reduces to one equation for the viscous overstress, which
Newton's method solves in a fixed number of iterations, so that the graph has no branches.
"""

import math
from typing import Any

import torch
from _materials import BULK, SHEAR, deviator, directions, expect, hooke, identity, trace
from torch import Tensor

YIELD, DRAG, EXPONENT, STEP_TIME = 200.0, 400.0, 3, 0.05
HARDENING, RECOVERY = (30_000.0, 5_000.0), (200.0, 20.0)
LOADS = (0.15, 0.6, 1.0, 0.2, -0.8)
ITERATIONS = 5


def inner(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum((-2, -1), keepdim=True)


def flow(overstress: Any) -> Any:
    """The plastic strain of one step."""
    return STEP_TIME * (overstress / DRAG) ** EXPONENT


def relative(trial: Tensor, backs: list[Tensor], slip: Any) -> tuple[Tensor, Tensor, list]:
    """The trial stress less the recovered back stresses, its size, and how much of each is left."""
    left = [1 / (1 + recovery * slip) for recovery in RECOVERY]
    shifted = trial - sum(share * back for share, back in zip(left, backs, strict=True))
    return shifted, (1.5 * inner(shifted, shifted) + 1e-20).sqrt(), left


def solve(trial: Tensor, backs: list[Tensor]) -> Tensor:
    excess = (relative(trial, backs, 0.0)[1] - YIELD).clamp(min=0)
    # Both are upper bounds, from which Newton's method descends on a convex residual.
    overstress = excess.minimum(DRAG * (excess / (3 * SHEAR * STEP_TIME)) ** (1 / EXPONENT))
    for _ in range(ITERATIONS):
        slip = flow(overstress)
        shifted, size, left = relative(trial, backs, slip)
        terms = list(zip(HARDENING, RECOVERY, left, backs, strict=True))
        stiffness = 3 * SHEAR + sum(c * share for c, _, share, _ in terms)
        slope = 3 * SHEAR + sum(
            share**2 * (c - 1.5 * gamma * inner(shifted, back) / size)
            for c, gamma, share, back in terms
        )
        rate = EXPONENT * STEP_TIME / DRAG * (overstress / DRAG) ** (EXPONENT - 1)
        residual = overstress + YIELD + stiffness * slip - size
        overstress = (overstress - residual / (1 + slope * rate)).clamp(min=0)
    return flow(overstress)


def stresses(strains: Tensor) -> Tensor:
    plastic = torch.zeros_like(strains[:, 0])
    backs, history = [plastic for _ in HARDENING], []
    for strain in strains.unbind(1):
        trial = 2 * SHEAR * (deviator(strain) - plastic)
        slip = solve(trial, backs)
        shifted, size, left = relative(trial, backs, slip)
        increment = 1.5 * slip * shifted / size
        plastic = plastic + increment
        backs = [
            share * (back + 2 / 3 * c * increment)
            for c, share, back in zip(HARDENING, left, backs, strict=True)
        ]
        history.append(hooke(strain - plastic))
    return torch.stack(history, 1)


def build(ctx: Any) -> tuple:
    peaks = 0.004 + 0.004 * torch.rand(ctx.batch, 1, 1, dtype=torch.float64)
    ctx.peaks = peaks * directions(ctx.batch)
    strains = torch.stack([load * ctx.peaks for load in LOADS], 1)
    return stresses, (strains.to(ctx.device, ctx.dtype),)


def along_one_direction(peak: float) -> list[float]:
    """Von Mises stresses with a sign, from the model's one-dimensional form and bisection."""
    plastic, backs, history = 0.0, [0.0, 0.0], []

    def after(change: float) -> list[float]:
        terms = zip(backs, HARDENING, RECOVERY, strict=True)
        return [(back + c * change) / (1 + gamma * abs(change)) for back, c, gamma in terms]

    for strain in (load * peak for load in LOADS):
        low, high = -1.0, 1.0
        for _ in range(100):
            change = (low + high) / 2
            driving = 3 * SHEAR * (strain - plastic - change) - sum(after(change))
            wanted = math.copysign(flow(max(0, abs(driving) - YIELD)), driving)
            low, high = (change, high) if change < wanted else (low, change)
        plastic, backs = plastic + change, after(change)
        history.append(3 * SHEAR * (strain - plastic))
    return history


def check(ctx: Any, output: Tensor) -> None:
    """The loading is proportional, so each point's stress keeps to one direction."""
    for peak, actual in zip(ctx.peaks[:16], output, strict=False):
        size = math.sqrt(2 / 3 * inner(deviator(peak), deviator(peak)))
        pressure, direction = BULK * trace(peak) * identity(peak), 2 / 3 * deviator(peak) / size
        steps = zip(LOADS, along_one_direction(size), strict=True)
        expect(actual, torch.stack([load * pressure + mises * direction for load, mises in steps]))
